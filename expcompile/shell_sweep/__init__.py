"""A bash file's own loops, run as a sweep."""
