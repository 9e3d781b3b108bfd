"""What runs asked for, and what they used."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from expcompile.api.run import Run
from expcompile.phrases import say
from expcompile.runs.folder import DamagedRunError
from expcompile.runs.rehearsal import rehearsals_of
from expcompile.runs.status import statuses
from expcompile.usage.changes import Change as Change
from expcompile.usage.changes import duration as duration
from expcompile.usage.changes import size as size
from expcompile.usage.jobs import JobUsage, jobs_of
from expcompile.usage.summary import GpuHours as GpuHours
from expcompile.usage.summary import PartUsage as PartUsage
from expcompile.usage.summary import RunUsage as RunUsage
from expcompile.usage.summary import accounted, summed_up
from expcompile.usage.summary import gpu_hours as gpu_hours


def usage_of(runs: Iterable[Run], *, since: float | None = None, notify: Callable[[str], None] = say) -> list[RunUsage]:
    """Asks Slurm once, however many runs there are. Jobs that ended before the time `since` are left out.

    `notify` is told if sacct gives no answer, and of a run that cannot be read. It is an error if none can be.
    """
    found, damaged = statuses([run._run.reload() for run in runs])
    start = since or -math.inf
    found = [one for one in found if not one.overall.has_ended or (one.overall.end or math.inf) >= start]
    rehearsals = {status.run: rehearsals_of(status.run) for status in found}
    others = {status.run: status for status in statuses([run for own in rehearsals.values() for run in own])[0]}
    rows = accounted([*rehearsals, *others], None, notify)

    def recent(jobs: Iterable[JobUsage]) -> list[JobUsage]:
        return [job for job in jobs if job.start + (job.seconds or 0) >= start]

    result = []
    for status in found:
        try:
            jobs = recent(jobs_of(status.run, rows[status.run], status))
            own = (run for run in rehearsals[status.run] if run in others)
            trials = recent(
                job._replace(part="rehearsal") for run in own for job in jobs_of(run, rows[run], others[run])
            )
        except DamagedRunError as error:
            damaged.append(error)
            continue
        if jobs or trials or not status.overall.has_ended or status.run.attempt.started >= start:
            result.append(summed_up(status, jobs, trials))
    if damaged and not result:
        raise damaged[0]
    for problem in damaged:
        notify(f"warning: {problem}")
    return result
