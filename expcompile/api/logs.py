"""The end of a log without its secrets, for the web page."""

from expcompile.diagnosis.safe_text import safe_tail

__all__ = ["safe_tail"]
