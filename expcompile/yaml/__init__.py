"""One YAML tree with positions: its reader, its writer, and the `${...}` references in it."""
