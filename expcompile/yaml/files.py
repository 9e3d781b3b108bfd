"""Reading a file that a user wrote."""

import os
import re
import sys

import yaml

from expcompile.errors import Location, bad_input, did_you_mean
from expcompile.files import list_folder
from expcompile.phrases import path_to_paste

MAX_BYTES = 2 * 1024 * 1024
STDIN = "<stdin>"


class _Decoder(yaml.reader.Reader):
    """Reads UTF-8, or UTF-16 with a byte-order mark. Shell scripts may hold control characters that YAML forbids."""

    NON_PRINTABLE = re.compile("\0")  # type: ignore[misc]


def read_bytes(path: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        folder, name = os.path.split(path)
        starter = f", or write a starter: `expcompile init {path_to_paste(path)}`" * name.endswith((".yaml", ".yml"))
        fix = did_you_mean(name, list_folder(folder or "."), f"Check the path{starter}.")
        raise bad_input("unreadable-file", "no such file", Location(path), fix) from None
    except OSError as error:
        message = f"cannot read the file: {error.strerror}"
        raise bad_input("unreadable-file", message, Location(path), "Name a file that you can read.") from None


def read_text(path: str) -> str:
    return decode(read_bytes(path), STDIN if path == "-" else path)


def decode(data: bytes, file: str) -> str:
    """Text with `\\n` line ends."""
    if len(data) > MAX_BYTES:
        message = f"the file is over the limit of {MAX_BYTES >> 20} MiB"
        raise bad_input("too-large", message, Location(file), "Keep bulk data in a file that the config names.")
    try:
        text: str = _Decoder(data).buffer[:-1]  # it ends the text with a NUL
    except yaml.reader.ReaderError as error:
        at = Location(file, data.count(b"\n", 0, data.index(0) if error.character == 0 else error.position) + 1)
        message = f"the file is not UTF-8 text (byte 0x{error.character:02x})"
        fix = (
            "Save it as UTF-8, or convert it: iconv -f ENCODING -t UTF-8 FILE, with an ENCODING such as GBK or LATIN1."
        )
        raise bad_input("encoding", message, at, fix) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
