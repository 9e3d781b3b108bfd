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
    record: RunRecord = _reader(RunRecord)(data)
    return record


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """Turns JSON into that type. A null counts as a missing field, so `X | None` is read as `X`."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is list:
        return lambda data: list(map(_reader(arguments[0]), _checked(list, data)))
    if type(None) in arguments:
        return _reader(arguments[0])
    if hasattr(kind, "_fields"):
        fields = typing.get_type_hints(kind, globals())
        return lambda data: kind(
            **{k: _reader(fields[k])(v) for k, v in _checked(dict, data).items() if v is not None and k in fields}
        )
    return functools.partial(_checked, int | float if kind is float else origin)


def _checked(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r} is no {kind}")
    return data
