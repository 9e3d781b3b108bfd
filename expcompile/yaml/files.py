"""A file's bytes to text, however the file was saved."""

from __future__ import annotations

import codecs
import os
import sys
from itertools import pairwise

from expcompile.errors import Location, bad_input, did_you_mean
from expcompile.phrases import path_to_paste

MAX_BYTES = 2 * 1024 * 1024
STDIN = "<stdin>"

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        folder, name = os.path.split(path)
        try:
            beside = os.listdir(folder or ".")
        except OSError:
            beside = []
        starter = f", or write a starter: `expcompile init {path_to_paste(path)}`" * name.endswith((".yaml", ".yml"))
        fix = did_you_mean(name, beside, f"Check the path{starter}.")
        raise bad_input("unreadable-file", "no such file", Location(path), fix) from None
    except OSError as error:
        message = f"cannot read the file: {error.strerror}"
        raise bad_input("unreadable-file", message, Location(path), "Name a file that you can read.") from None


def read_text(path: str) -> str:
    return decode(read_bytes(path), STDIN if path == "-" else path)


def decode(data: bytes, file: str) -> str:
    """Text with `\\n` line ends. Legacy encodings cannot be told apart, so they are refused, not guessed."""
    if len(data) > MAX_BYTES:
        message = f"the file is over the limit of {MAX_BYTES >> 20} MiB"
        raise bad_input("too-large", message, Location(file), "Keep bulk data in a file that the config names.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        encoding = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        at = Location(file, data.count(b"\n", 0, error.start) + 1)
        if encoding != "utf-8":
            raise bad_input("encoding", f"the file is not valid {encoding.upper()}", at, "Save it as UTF-8.") from None
        likely = _likely_encoding(data)
        message = f"the file is not UTF-8 (byte 0x{data[error.start]:02x}); it looks like {likely}"
        fix = f"Save it as UTF-8, or convert it: iconv -f {likely.replace('-', '')} -t UTF-8 FILE"
        raise bad_input("encoding", message, at, fix) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _likely_encoding(data: bytes) -> str:
    try:
        data.decode("gb2312")  # GBK proper also accepts most Latin-1 text
    except UnicodeDecodeError:
        high = [byte > 0x7F for byte in data]
        paired = sum(a and b for a, b in pairwise(high))
        return "GBK" if paired * 2 > sum(high) else "Latin-1"
    return "GBK"
