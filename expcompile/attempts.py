"""What starting a run adds to its record: each attempt, its jobs and its code. And reading a whole record."""
# ruff: noqa: RUF012 (a record is replaced, never changed)

import functools
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from expcompile.record import RunRecord


class Commit(NamedTuple):
    commit: str
    dirty: bool  # a tracked file differs from the commit


class CodeVersion(NamedTuple):
    """The code that an attempt got."""

    attempt: int
    git: Commit | None = None
    snapshot: str | None = None
    digest: str = ""


class Job(NamedTuple):
    """One call of sbatch. It is recorded before the call, so it has no `id` until sbatch has answered."""

    id: str = ""
    script: int = 0  # its place in the record's `scripts`
    table: str = ""  # the file that lists its tasks
    after: list[str] = []  # the jobs that must succeed first
    cluster: str = ""


class Attempt(NamedTuple):
    """One start of a run: the first, a retry or a resume."""

    where: str  # the scheduler's name
    started: float
    host: str
    by_hand: bool = True  # plain sbatch or bash started the script
    starting: bool = False
    folder: str = ""  # the run folder's path then
    task_count: int | None = None
    error: str = ""  # why it did not start
    cluster: str | None = None
    jobs: list[Job] = []
    earlier_jobs: list[str] = []  # in the queue for this folder before the attempt began
    rehearsal: str = ""  # its run folder, from the folder that holds this one
    pid: int | None = None
    pid_start: int | None = None
    compiled_as: RunRecord | None = None  # the record that a resume replaced


def record_from_json(data: object) -> RunRecord:
    """Raises TypeError if a field is missing or has the wrong type."""
    record: RunRecord = _read(RunRecord, data)
    return record


def _read(kind: Any, data: Any) -> Any:
    """JSON as that named tuple. A null counts as a missing field."""
    if not isinstance(data, dict):
        raise TypeError(f"{data!r} is no {kind}")
    values = {}
    for name, expected, inner in _fields(kind):
        if (value := data.get(name)) is None:
            continue
        if not isinstance(value, expected):
            raise TypeError(f"{value!r} is no {expected}")
        values[name] = value if inner is None else inner(value)
    return kind(**values)


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any, Callable[[Any], Any] | None]]:
    return [(name, *_reader(hint)) for name, hint in typing.get_type_hints(kind, globals()).items()]


def _reader(hint: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """The type that JSON has for it, and what reads the values within. `X | None` is read as `X`."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if type(None) in arguments:
        return _reader(arguments[0])
    if origin is list:
        return list, functools.partial(_items, *_reader(arguments[0]))
    if hasattr(hint, "_fields"):
        return dict, functools.partial(_read, hint)
    return int | float if hint is float else origin, None


def _items(expected: Any, inner: Callable[[Any], Any] | None, items: list[Any]) -> list[Any]:
    for item in items:
        if not isinstance(item, expected):
            raise TypeError(f"{item!r} is no {expected}")
    return list(map(inner, items)) if inner else items
