"""Site profiles: their format, finding one, and the bundled ones."""
