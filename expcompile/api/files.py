"""Reading the user's files, and writing what is made from them."""

import os

from expcompile.files import write_atomic
from expcompile.yaml.files import STDIN, decode, read_text

__all__ = ["STDIN", "decode", "read_text", "write_derived"]


def write_derived(path: str, text: str, source: str, mode: int = 0o666) -> int:
    """The new file is no more open than `source`, whose secrets it may hold. Returns what is left of `mode`."""
    from expcompile.permissions import closed_bits

    mode &= ~closed_bits([source], os.path.dirname(path))
    write_atomic(path, text, mode)
    return mode
