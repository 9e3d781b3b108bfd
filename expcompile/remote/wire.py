"""What the two ends say to each other. A message is a marked line of JSON, and then the bytes that it announces.

Whatever lacks the mark is a banner or a profile's chatter. Nothing is pickled, so a host can run no code on the client.
"""

import importlib
import json
import os
import re
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from expcompile import errors

MARK = b"\x1eexpcompile "
BLOCK = 1 << 18  # the most bytes in one message


class Message(NamedTuple):
    kind: str
    value: Any
    body: bytes


class Wire:
    def __init__(self, source: IO[bytes], target: IO[bytes]) -> None:
        self.source, self.target = source, target
        self.chatter = b""  # the end of it

    def send(self, kind: str, value: Any = None, body: bytes = b"", flush: bool = True) -> None:
        self.target.write(b"\n%s%s\n%s" % (MARK, json.dumps([kind, len(body), _plain(value)]).encode(), body))
        if flush:
            self.target.flush()

    def receive(self) -> Message:
        """Raises EOFError if the link ends first."""
        while (line := self.source.readline()).endswith(b"\n"):
            if line.startswith(MARK):
                kind, size, value = json.loads(line[len(MARK) :], object_hook=_typed)
                if len(body := self.source.read(size)) == size:
                    return Message(kind, value, body)
            elif line.strip():
                self.chatter = (self.chatter + line)[-1000:]
        raise EOFError


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, errors.ExpcompileError):
        kind = next(kind for kind in type(value).__mro__ if kind.__module__ == errors.__name__)
        parts = value.problems if isinstance(value, errors.ConfigError) else [str(value)]
        return {"$": f"{errors.__name__}.{kind.__name__}", "of": _plain(parts)}
    if hasattr(value, "_fields"):
        return {"$": f"{type(value).__module__}.{type(value).__name__}", "of": list(map(_plain, value))}
    if isinstance(value, Mapping):
        if "$" in value or not all(isinstance(key, str) for key in value):
            return {"$": "dict", "of": _plain(list(value.items()))}
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    try:
        return list(map(_plain, value))
    except TypeError:
        raise errors.UsageError(f"a {type(value).__name__} cannot pass between two machines") from None


def _typed(data: dict[str, Any]) -> Any:
    """Only our own named tuples and errors are built."""
    if "$" not in data:
        return data
    if data["$"] == "dict":
        return dict(data["of"])
    module, _, name = data["$"].rpartition(".")
    if re.fullmatch(r"expcompile(?!\.ui)(\.[a-z]\w*)+", module):
        kind = getattr(importlib.import_module(module), name)
        if isinstance(kind, type) and (issubclass(kind, errors.ExpcompileError) or hasattr(kind, "_fields")):
            return kind(*data["of"])
    raise errors.UsageError(f"the other machine sent a {data['$']}, which is not ours")
