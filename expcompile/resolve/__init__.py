"""From layers (the site, the file, overrides) to one resolved config."""
