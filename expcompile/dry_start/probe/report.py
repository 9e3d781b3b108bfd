"""What the probe tells expcompile: a line of JSON for each fact, sent at once, since it may be killed."""

from __future__ import annotations

import json
import os
from typing import Any

MARK = "@expcompile "
_channel: list[int] = []
# An `error` is certain. A `note` says what could not be decided, and a `detail` is a note that only `check` prints.
levels: list[str] = []


def open_channel() -> None:
    """What the program prints is thrown away."""
    _channel.append(os.dup(1))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def send(kind: str, **fields: Any) -> None:
    data = f"\n{MARK}{json.dumps({'kind': kind, **fields}, default=str)}\n".encode()
    while data:
        data = data[os.write(_channel[0], data) :]


def found(level: str, code: str, message: str, **where: Any) -> None:
    """`where` is a `file` and `line`, or a `case` with a `flag` or `key`. A `word` has near matches in `choices`."""
    levels.append(level)
    send("finding", level=level, code=code, message=message, **where)


def summary(error: BaseException) -> str:
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__
