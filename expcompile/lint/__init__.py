"""Mistakes that a valid file can hold, and the catalogue of all problem codes."""
