"""The public API. The command line, the web page and the Hydra launcher use nothing below this package."""
