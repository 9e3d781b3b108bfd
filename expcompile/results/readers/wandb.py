"""A W&B run on disk. Its `.wandb` file is a LevelDB log of all that it sent, or would have sent if it is offline."""

from __future__ import annotations

import contextlib
import json
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from expcompile.results.curves import Curves, joined
from expcompile.results.readers.protobuf import fields
from expcompile.results.readers.rows import Row, curves_of_rows
from expcompile.results.readers.text import summary

_BLOCK, _HEAD = 32768, 7  # the file and each chunk have a head of that size
_FULL, _FIRST, _LAST = 1, 2, 4
_HISTORY, _SUMMARY = 2, 3


def read_wandb(path: str, start: int, is_finished: bool) -> Curves:
    by_hand: Row = {}  # what the program has put into `run.summary`, and not logged again since

    def rows(file: BinaryIO) -> Iterator[Row]:
        for record in _records(file, start):
            parts = dict(fields(record))
            if _SUMMARY in parts:
                by_hand.update(_items(parts[_SUMMARY]))
            elif _HISTORY in parts:
                yield (row := _items(parts[_HISTORY]))
                for name in by_hand.keys() & row.keys():
                    del by_hand[name]

    with open(path, "rb") as file:
        return joined(curves_of_rows(rows(file)), summary(by_hand))


def _items(message: bytes) -> Row:
    """Each has a key or the parts of a nested key, and a value in JSON."""
    row = {}
    for item in (list(fields(item)) for field, item in fields(message) if field == 1):
        name = b".".join(text for field, text in item if field in (1, 2)).decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError):
            row[name] = json.loads(dict(item)[16].decode())
    media = tuple(name.removesuffix("_type") for name in row if name.endswith("._type"))
    return {name: value for name, value in row.items() if not name.startswith(media)}


def _records(file: BinaryIO, start: int) -> Iterator[bytes]:
    """A record is cut into chunks, none of which crosses the end of a block."""
    file.seek(start - start % _BLOCK)
    at = _HEAD * (start < _BLOCK)
    chunks: list[bytes] = []
    while block := file.read(_BLOCK):
        while at + _HEAD <= len(block):
            checksum, size, kind = struct.unpack_from("<IHB", block, at)
            chunk = block[at + _HEAD : (at := at + _HEAD + size)]
            if zlib.crc32(chunk, zlib.crc32(bytes([kind]))) != checksum:
                chunks = []
                break
            chunks = [chunk] if kind in (_FULL, _FIRST) else chunks and [*chunks, chunk]
            if chunks and kind in (_FULL, _LAST):
                yield b"".join(chunks)
        at = 0
