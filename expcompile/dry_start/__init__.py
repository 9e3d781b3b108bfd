"""The dry start: the program is loaded in the job's own environment, and stopped before it works."""
