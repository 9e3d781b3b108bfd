"""The scalars in a TensorBoard event file."""

from __future__ import annotations

import contextlib
import functools
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

from expcompile.results.curves import Curve, Curves
from expcompile.results.readers.protobuf import fields

_LARGEST = 1 << 16  # a longer event holds a picture or a graph
_TENSORS = {1: ("<f", 5), 2: ("<d", 6)}  # by dtype: the format, and the field that lists the values


def read_events(path: str, start: int, is_finished: bool) -> Curves:
    found: dict[bytes, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    with open(path, "rb") as file:
        for record in _records(file, start):
            with contextlib.suppress(ValueError, TypeError, struct.error):
                event = dict(fields(record))
                step = int(event.get(2, 0))
                for _, item in fields(event.get(5, b"")):
                    value = dict(fields(item))
                    if (scalar := _scalar(value)) is not None:
                        steps, values = found[bytes(value.get(1, b""))]
                        steps.append(step - (step >> 63 << 64))
                        values.append(scalar)
    if set(found[b"hp_metric"][1]) <= {-1}:  # Lightning's placeholder
        del found[b"hp_metric"]
    return {tag.decode(errors="replace"): Curve(*columns) for tag, columns in found.items()}


def _scalar(value: dict[int, bytes]) -> float | None:
    if 2 in value:
        return float(struct.unpack("<f", value[2])[0])
    tensor = dict(fields(value.get(8, b"")))
    plugin = dict(fields(dict(fields(value.get(9, b""))).get(1, b""))).get(1, b"scalars")
    if plugin != b"scalars" or tensor.get(1) not in _TENSORS or tensor.get(2):  # the second is its shape
        return None
    layout, listed = _TENSORS[tensor[1]]
    return float(struct.unpack(layout, tensor.get(4) or tensor.get(listed, b""))[0])


def _records(file: BinaryIO, start: int) -> Iterator[bytes]:
    """Each has its length and that length's checksum before it, and its own checksum after it."""
    if start:
        file.seek(start)
        data = file.read(128 * _LARGEST)
        heads = (head for head in re.finditer(rb"(?s)(?=(..\0{6})(....))", data) if _checksum(head[1]) == head[2])
        if not (first := next(heads, None)):
            return
        file.seek(start + first.start())
    while len(head := file.read(12)) == 12 and _checksum(head[:8]) == head[8:]:
        size = int.from_bytes(head[:8], "little")
        if size > _LARGEST:
            file.seek(size + 4, 1)
        elif len(record := file.read(size + 4)) == size + 4:
            yield record[:-4]


@functools.lru_cache(4096)
def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TensorFlow does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
