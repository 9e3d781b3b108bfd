"""Text files as lines, whatever their line ends or compression."""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, cast

from expcompile.errors import Location, bad_input

MAX_LINE = 16 * 2**20
LIMIT = f"{MAX_LINE // 2**20} MiB"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as file:
        stream = file
        if file.peek(2).startswith(b"\x1f\x8b"):
            stream = cast(io.BufferedReader, gzip.GzipFile(fileobj=file))
        with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
            yield text


def lines(text: TextIO, file: str) -> Iterator[str]:
    """Lines with their ends. Only the last can lack one, which is how a torn write shows."""
    number = 0
    while line := text.readline(MAX_LINE + 1):
        number += 1
        if len(line) > MAX_LINE:
            message = f"the line is longer than the limit of {LIMIT}"
            raise bad_input("experts-limit", message, Location(file, number), "Write one row on each line.")
        # Joined files carry marks in the middle; a crash on NFS leaves zeros; DOS ends with ^Z.
        yield line.lstrip("\ufeff").rstrip("\0\x1a")
