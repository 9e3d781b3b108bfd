"""`launch.sweep.stop_after`: a sweep whose first points all fail in the same way starts no more."""

import os

from expcompile.diagnosis.endings import recorded_end
from expcompile.diagnosis.groups import cause_of, likeness
from expcompile.files import write_atomic
from expcompile.phrases import counted, say
from expcompile.runs.folder import RunFolder, file_mode
from expcompile.runs.verdict import stop_file, stopped_because
from expcompile.schedulers.slurm.commands import call

_NOT_THE_SWEEP_S = ("hardware", "preempted", "cancelled")  # these say nothing of the other points


def stop_if_hopeless(run: RunFolder, count: int) -> None:
    """The verdict is given once. An empty file says that the sweep goes on. Points that have started are left alone."""
    tasks = run.tasks()
    ended = [state for task in tasks if (state := recorded_end(run, task))]
    causes = [cause_of(run, state) for state in ended if state.has_stopped]
    causes = [cause for cause in causes if cause.group not in _NOT_THE_SWEEP_S]
    if os.path.exists(stop_file(run)):
        return
    mode = file_mode(stop_file(run), run.record)
    if any(state.state == "COMPLETED" for state in ended) or len(set(map(likeness, causes))) > 1:
        os.close(os.open(stop_file(run), os.O_CREAT | os.O_WRONLY, mode))
    elif len(causes) >= count and not all(run.status_file(task).state for task in reversed(tasks)):
        write_atomic(stop_file(run), f"its first {counted(len(causes), 'point')} failed in the same way", mode)
        say(f"stopping the sweep, since {stopped_because(run)}")
        if ids := [job.id for job in run.attempt.jobs if job.id and not run.has_one_job]:
            call(["scancel", "--quiet", "--state=PENDING", *ids])
