"""`--on HOST`: the project is copied to the host, and the same expcompile runs there. See `host.py` first."""
