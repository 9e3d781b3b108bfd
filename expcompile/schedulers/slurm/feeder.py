"""A run with more jobs than the user may queue. A short job of the run's own queues more as room comes free.

The tasks that wait for room are listed in a file. Each feeder job queues its successor before any task, so that the
successor has a place. Should a task be queued twice, only the job that claims it runs it.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Sequence

from expcompile.errors import ExpcompileError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.plan.tasks import Task
from expcompile.runs.folder import CANCELLED, RunFolder, file_mode
from expcompile.runs.states import ENDED, UNKNOWN
from expcompile.runs.status import status_of
from expcompile.runs.verdict import stopped_because
from expcompile.schedulers import Notify
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import FEEDER, Queue, array_of, backlog_file, cluster_of
from expcompile.schedulers.slurm.sbatch import queue_tasks, sbatch_environment
from expcompile.script.quoting import directive, quote
from expcompile.settings.sbatch_options import seconds

_MINUTES = 10  # a feeder's time limit, and its wait when no job's end can wake it
_NOT_FOR_A_FEEDER = "output|error|input|dependency|signal|mail-.*|time-min|begin|hold|.*requeue|export.*|quiet|wait"
_CODE = "import sys; sys.path[:0] = sys.argv[3:]; from expcompile.schedulers.slurm.feeder import main; main()"


def is_over_limit(error: SlurmError) -> bool:
    """Slurm names the limit, as in QOSMaxSubmitJobPerUserLimit or AssocGrpSubmitJobsLimit."""
    return not isinstance(error, SlurmUnreachableError) and bool(re.search(r"(Max|Grp)SubmitJob", str(error)))


def take_over(
    run: RunFolder, tasks: Sequence[Task], first: int, after: Sequence[str], lock: int, notify: Notify
) -> bool:
    """After sbatch has refused some of `tasks`, whose jobs start at number `first`. False if no feeder finds room."""
    queued = _tasks_of_jobs(run, first)
    left = [task for task in tasks if task.folder not in queued]
    is_fed = bool(_waiting_feeders(run))
    feeder = "" if is_fed else _queue_feeder(run, after)
    if not (is_fed or feeder) and (freed := _free_a_place(run, first)):
        left, feeder = [*freed, *left], _queue_feeder(run, after)
    if not (is_fed or feeder):
        return False
    earlier = _backlog(run)
    _keep(run, [*earlier, *left])
    if feeder:
        unfinished = {task.parent or task.folder for task in tasks}
        try:
            left = _fill(run, left, unfinished, after, lock)
        except ExpcompileError:
            _dismiss(run, feeder)
            raise
        _keep(run, [*earlier, *left])
        # Two feeders would leave no room for a task.
        places = max(len(tasks) - len(left), sum(_live_jobs(run).values()) if first else 0)
        if places < 2 and any(unfinished.isdisjoint(task.after) for task in left):
            _dismiss(run, feeder)
            return False
        _wake_later(run, feeder, after)
    notify(f"you may not queue so many jobs, so {len(left):,} wait for room; a job of the run will queue them")
    return True


def main() -> None:
    """The feeder job."""
    folder, attempt = sys.argv[1], int(sys.argv[2])
    for pause in (5, 20, 60, 0):  # another command may hold the lock, or the controller be silent
        try:
            with (run := RunFolder(folder)).lock() as lock:
                if len(run.record.attempts) != attempt or os.path.exists(f"{folder}/{CANCELLED}") or _feed(run, lock):
                    return
        except ExpcompileError as error:
            print(f"expcompile: {error}", flush=True)
            if not os.path.isdir(folder) or not isinstance(error, SlurmUnreachableError | UsageError):
                sys.exit(1)
        time.sleep(pause)
    commands.call(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])  # which needs no new place


def _feed(run: RunFolder, lock: int) -> bool:
    """False if other jobs have left no room for a successor."""
    status = status_of(run, strict=True)
    if status.overall.state == UNKNOWN:
        raise SlurmUnreachableError(status.overall.detail)
    run.attempt = run.attempt._replace(jobs=[job for job in status.jobs if job.id])
    states = {task.folder: task for task in status.tasks}
    unfinished, stopped = set[str](), set[str]()
    for task in run.tasks():
        if (own := states[run.folder_of(task)]).state != "COMPLETED":
            (stopped if own.has_stopped else unfinished).add(task.parent or task.folder)
    left = []
    for task in [] if stopped_because(run) else _backlog(run):
        if stopped.intersection(task.after):
            stopped.add(task.parent or task.folder)
            run.attempt = run.attempt._replace(error="a job that it waited for did not succeed")
        elif not ((own := states[run.folder_of(task)]).has_ended or own.job):
            left.append(task)
    feeder = ""
    if left and not (feeder := next(iter(_waiting_feeders(run)), "") or _queue_feeder(run, ())):
        return False
    try:
        before, left = left, _fill(run, left, unfinished, (), lock)
        is_stuck = left == before and any(unfinished.isdisjoint(task.after) for task in left)
        if is_stuck and not (_live_jobs(run) or _has_other_jobs(run)):
            raise SlurmError("you may not queue a task beside two feeder jobs")
    except SlurmError as error:
        if not isinstance(error, SlurmUnreachableError):  # it would be refused again
            run.attempt = run.attempt._replace(error=str(error))
            _dismiss(run, feeder)
        raise
    finally:
        run.save()
    _keep(run, left)
    if left:
        _wake_later(run, feeder, (), is_stuck)
    elif feeder:
        _dismiss(run, feeder)
    return True


def _fill(run: RunFolder, tasks: list[Task], unfinished: set[str], after: Sequence[str], lock: int) -> list[Task]:
    """Queues those that wait for nothing, as far as they fit, and gives the rest. Only sbatch knows every limit."""
    ready = [task for task in tasks if unfinished.isdisjoint(task.after)]
    first, pack = len(run.attempt.jobs), max(script.pack for script in run.record.scripts)
    jobs, least = -(-len(ready) // pack), 1
    while ready and jobs >= least:
        try:
            queue_tasks(run, ready[: jobs * pack], after, lock, lambda message: None)
            least = max(least, jobs // 4)  # crumbs would each need a feeder of their own
        except SlurmError as error:
            if not is_over_limit(error):
                raise
            jobs //= 2
        queued = _tasks_of_jobs(run, first)
        ready, tasks = ([task for task in own if task.folder not in queued] for own in (ready, tasks))
    return tasks


def _tasks_of_jobs(run: RunFolder, first: int) -> set[str]:
    return {task.folder for job in run.attempt.jobs[first:] for task in run.tasks(job.table)}


def _backlog(run: RunFolder) -> list[Task]:
    folders = set((read_text(backlog_file(run)) or "").split("\n"))
    return [task for task in run.tasks() if task.folder in folders]


def _keep(run: RunFolder, tasks: Sequence[Task]) -> None:
    """The record first, so that a reader finds each task in one of the two."""
    run.save()
    path = backlog_file(run)
    write_atomic(path, "".join(f"{task.folder}\n" for task in tasks), file_mode(path, run.record))


def _cluster(run: RunFolder) -> str:
    if run.attempt.jobs:
        return cluster_of(run, run.attempt.jobs[0])
    return str(run.record.scripts[0].options.get("clusters", "")).partition(",")[0] or run.record.clusters_variable


def _on(run: RunFolder) -> list[str]:
    return [f"--clusters={cluster}"] if (cluster := _cluster(run)) else []


def _queue(run: RunFolder) -> Queue:
    if (queue := Queue(_cluster(run), [os.getuid()])).silence:
        raise SlurmUnreachableError(queue.silence)
    return queue


def _waiting_feeders(run: RunFolder) -> list[str]:
    return [id for id, job in _queue(run).jobs_of(run).items() if FEEDER in job.script and job.state == "PENDING"]


def _has_other_jobs(run: RunFolder) -> bool:
    queue = _queue(run)
    own = queue.jobs_of(run)
    return any(id not in own and job.state not in ENDED for id, job in queue.jobs.items())


def _queue_feeder(run: RunFolder, after: Sequence[str]) -> str:
    """Its id, or nothing if the queue is full. It asks for what a task does, since the site is known to run that."""
    options = {k: v for k, v in run.record.scripts[0].options.items() if not re.fullmatch(_NOT_FOR_A_FEEDER, k)}
    if (seconds(str(options.get("time", ""))) or 1e9) > _MINUTES * 60:
        options["time"] = str(_MINUTES)
    words = [sys.executable, "-c", _CODE, run.folder, str(len(run.record.attempts)), *filter(os.path.isabs, sys.path)]
    lines = ["#!/bin/bash", *(f"#SBATCH {directive(*option)}" for option in options.items())]
    lines += ["# Queues more of this run's tasks.", "exec " + " ".join(map(quote, words)), ""]
    path = run.folder + FEEDER
    write_atomic(path, "\n".join(lines), file_mode(path, run.record))
    command = ["sbatch", "--parsable", "--requeue", "--export=ALL", f"--begin=now+{_MINUTES}minutes", *_on(run)]
    command += [f"--output={run.folder.replace('%', '%%')}/queue/feeder.log", "--open-mode=append"]
    command += [f"--dependency={_all_of(after)}", "--kill-on-invalid-dep=yes"] if after else []
    try:
        said = commands.call([*command, path], sbatch_environment(options, lambda message: None)).stdout
    except SlurmError as error:
        if is_over_limit(error):
            return ""
        raise
    if not (answer := re.search(r"(?m)^(?:Submitted batch job )?(\d+)", said)):
        raise SlurmUnreachableError(f"sbatch printed no job id: {said.strip()[:200]}")
    return answer[1]


def _all_of(after: Sequence[str]) -> str:
    return "afterok:" + ":".join(job.partition(";")[0] for job in after)


def _live_jobs(run: RunFolder) -> dict[str, int]:
    """With the number of tasks that each was given."""
    live = {array_of(id) for id, job in _queue(run).jobs_of(run).items() if job.state not in ENDED}
    return {job.id: len(run.tasks(job.table)) for job in run.attempt.jobs if job.id in live}


def _wake_later(run: RunFolder, feeder: str, after: Sequence[str], is_stuck: bool = False) -> None:
    """When either of the two largest arrays has ended, so that one slow task does not leave the queue empty."""
    sizes = _live_jobs(run)
    waits = [f"afterany:{id}" for id in sorted(sizes, key=lambda id: -sizes[id])[:2]]
    if waits or not is_stuck:  # otherwise only other work holds the queue
        dependency = ",".join([_all_of(after), *waits[:1]]) if after else "?".join(waits)
        with contextlib.suppress(SlurmError):  # then it starts by the clock
            change = [f"JobId={feeder}", f"Dependency={dependency}", "StartTime=now"]
            commands.call(["scontrol", *_on(run), "update", *change])


def _dismiss(run: RunFolder, feeder: str) -> None:
    with contextlib.suppress(SlurmError):
        commands.cancel([feeder], _cluster(run))


def _free_a_place(run: RunFolder, first: int) -> list[Task]:
    """Takes the last job back out of the queue, unless it has started. Gives its tasks."""
    for job in run.attempt.jobs[first:][-1:]:
        script, table = run.record.scripts[job.script], f"{run.folder}/{job.table}"
        rows = (read_text(table) or "").split("\n")[:-1]
        index = (len(rows) - 1) // script.pack
        kept, tasks = rows[: index * script.pack], run.tasks(job.table)
        id = f"{job.id}_{index}" if script.mode == "array" else job.id
        commands.call(["scancel", "--quiet", "--state=PENDING", *_on(run), id])
        if (entry := _queue(run).jobs.get(id)) and entry.state != "CANCELLED":
            break
        write_atomic(table, "".join(f"{row}\n" for row in kept), file_mode(table, run.record))
        return tasks[len(list(filter(None, kept))) :]
    return []
