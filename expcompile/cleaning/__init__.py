"""Finding what an output folder holds, deciding what may go, and deleting it. When in doubt, a thing is kept."""
