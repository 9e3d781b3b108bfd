"""The wire format of Protocol Buffers. The few fields that are needed do not justify TensorBoard's or W&B's classes."""

from collections.abc import Iterator
from typing import Any


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise ValueError("a record is damaged")


def fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value: an int for a varint, and bytes for the others."""
    at, end = 0, len(data)
    try:
        while at < end:
            key, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
            if key & 7 in (0, 2):
                size, at = (data[at], at + 1) if data[at] < 0x80 else _varint(data, at)
                if not key & 7:
                    yield key >> 3, size
                    continue
            else:
                size = {1: 8, 5: 4}[key & 7]
            yield key >> 3, data[at : at + size]
            at += size
    except LookupError:
        raise ValueError("a record is damaged") from None
