"""The half of the dry start that runs in the job's own Python, which may be 3.8 and need not have expcompile.

So it imports only the standard library and its own modules, and all of them before the program starts.
"""
