"""The text of `expcompile why`."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from expcompile.diagnosis.groups import Failure
from expcompile.diagnosis.tasks import Cause
from expcompile.phrases import counted

_MOST_GROUPS, _MOST_NAMES = 10, 4


def heading(cause: Cause) -> str:
    if cause.sure:
        return cause.title
    if cause.kind in ("collective_timeout", "lost_peer"):
        return f"not sure; all that is known is that {cause.title}"
    return "not sure; no known kind of failure fits" if cause.kind == "unknown" else f"not sure; perhaps {cause.title}"


def report(failures: Sequence[Failure], total: int, noun: str) -> str:
    """`total` is how many tasks the run lists, each of which is called a `noun`."""
    blocks = ["\n".join(_block(failure, total, noun)) for failure in failures[:_MOST_GROUPS]]
    if rest := failures[_MOST_GROUPS:]:
        blocks.append(f"And {counted(len(rest), 'more cause')}; --json lists them all.")
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", "\n\n".join(blocks))  # a log must not drive the terminal


def _block(failure: Failure, total: int, noun: str) -> Iterator[str]:
    cause, tasks = failure.cause, failure.tasks
    yield f"Cause: {heading(cause)}"
    if tasks[0].label:
        names = "; ".join(task.label for task in tasks[:_MOST_NAMES]) + ("; ..." if tasks[_MOST_NAMES:] else "")
        yield f"  {len(tasks):,} of {counted(total, noun)}: {names}"
    if failure.shared:
        shared = " ".join(f"{key}={','.join(map(_value, values))}" for key, values in failure.shared.items())
        yield f"  All have {shared}. {failure.passed or 'No'} such point{'s' * (failure.passed > 1)} completed."
    yield f"  {cause.summary}"
    if cause.node and cause.node not in cause.summary and cause.group in ("hardware", "host_memory"):
        yield f"  First to fail: {'' if cause.rank is None else f'rank {cause.rank} on '}{cause.node}"
    if cause.witnesses:
        ranks = f"rank{'s' * (len(cause.witnesses) > 1)} {_ranges(cause.witnesses)}"
        yield f"  Witnesses, which only lost a connection or timed out: {ranks}"
    if cause.lines:
        yield f"  In {min(os.path.relpath(cause.file), cause.file, key=len)}:" if cause.file else "  In the logs:"
        yield from (f"    | {line}" for line in cause.lines)
    if cause.advice:
        yield "  What to do: " + cause.advice.replace("=NODE`", f"={cause.node or 'NODE'}`")


def _value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _ranges(numbers: Sequence[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
