"""Queueing a rehearsal, and the real jobs behind it.

Slurm counts a job's age from the moment at which it may start. A dependency or a hold puts that moment off, unless
the cluster has PriorityFlags=ACCRUE_ALWAYS (`job_independent` and `acct_policy_handle_accrue_time` in slurmctld).
So where age counts and the job must wait anyway, it gets no dependency, and a failed rehearsal cancels it instead.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import ExpcompileError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.phrases import counted, path_to_paste
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.request import read_request
from expcompile.plan.tasks import Task
from expcompile.record import SavedScript
from expcompile.runs import control
from expcompile.runs.folder import CANCELLED, RunFolder, create_run
from expcompile.runs.rehearsal import REHEARSALS, is_owed, is_rehearsal, rehearsal_of, written_state
from expcompile.runs.status import status_of
from expcompile.schedulers import StartOptions
from expcompile.schedulers.slurm.cluster_info import Cluster
from expcompile.schedulers.slurm.live_check import expected_start
from expcompile.schedulers.slurm.sbatch import queue_tasks
from expcompile.schedulers.slurm.scheduler import SCHEDULER
from expcompile.settings.sbatch_options import seconds

if TYPE_CHECKING:
    from expcompile.runs.submission import CompiledRun

_STOPS = "stops.txt"  # the jobs that a failure cancels
_HOLD = "hold.txt"  # `launch.rehearsal.hold`, for a retry


class CompiledRehearsal(NamedTuple):
    run: CompiledRun
    folder: str  # that will hold its run folder and its output
    folders: list[str]  # to make
    notes: list[str]


def compile_rehearsal(real: Plan, templates: str | None, live: bool) -> CompiledRehearsal:
    """With `live`, the cluster is asked where it fits."""
    from expcompile.plan.rehearsal.planner import VARIABLE, settings_of
    from expcompile.runs.submission import compile_run
    from expcompile.schedulers.slurm.debug_queue import placed_rehearsal
    from expcompile.script.jinja import render

    folder = f"{real.config.output_dir}/{REHEARSALS}/{os.urandom(4).hex()}"
    plan, job, length, folders, notes = placed_rehearsal(real, f"{folder}/output", live)
    compiled = compile_run(plan, SCHEDULER, templates, job)
    script = render(
        "rehearsal.sh.j2",
        templates,
        name=plan.config.settings.name,
        directives=job.directives,
        seconds=length,
        status_file=os.path.join(plan.tasks[0].folder if job.mode == "array" else "", "status.txt"),
        variable=VARIABLE,
        folder=f"{folder}/output",
    )
    files = compiled.files | {"job.sh": compiled.files["submit.sh"], "submit.sh": script}
    if (hold := settings_of(real).hold) is not None:
        files[_HOLD] = f"{hold}\n".lower()
    record = compiled.record._replace(source=None, snapshot_follows=plan.config.settings.launch.snapshot is None)
    return CompiledRehearsal(compiled._replace(files=files, record=record), folder, folders, notes)


def queue_rehearsed(run: RunFolder, tasks: Sequence[Task], lock: int, options: StartOptions) -> None:
    """As `queue_tasks`, behind a new rehearsal or, for a retry, one that has not passed yet."""
    if is_rehearsal(run) and os.path.exists(f"{run.folder}/{_STOPS}"):
        raise UsageError(f"{run.id} is a rehearsal; retry or resume the real run, which rehearses again")
    rehearsal = _started(run, options.rehearsal, options) if options.rehearsal else _started_again(run, options)
    if not rehearsal:
        queue_tasks(run, tasks, options.after, lock, options.notify)
        return
    before, script = run.attempt.jobs, rehearsal.record.scripts[0]
    try:
        job = rehearsal.attempt.jobs[0]
        where = [f"the {key} `{script.options[key]}`" for key in ("partition", "qos") if key in script.options]
        size = counted(read_request(script.options, 0).nodes, "node")
        options.notify(f"rehearsal: job {job.id}, on {size}{' in ' * bool(where)}{' and '.join(where)}")
        holds, why = _holds(run, rehearsal, bool(options.after))
        options.notify(why)
        after = [job.id + f";{job.cluster}" * bool(job.cluster)] if holds else []
        queue_tasks(run, tasks, [*options.after, *after], lock, options.notify)
    finally:
        with contextlib.suppress(ExpcompileError):  # the error to report is the real job's
            write_atomic(f"{rehearsal.folder}/{_STOPS}", "".join(f"{job.id}\n" for job in run.attempt.jobs if job.id))
            if run.attempt.jobs == before == []:
                control.cancel(rehearsal)


def _started(run: RunFolder, compiled: CompiledRehearsal, options: StartOptions) -> RunFolder:
    from expcompile.files import make_ignored
    from expcompile.runs.code_copies import with_code

    plan, files, record = compiled.run
    made = [compiled.folder]
    try:
        make_ignored(os.path.dirname(compiled.folder))
        os.mkdir(compiled.folder, 0o777 & ~record.closed)
        for folder in (f"{compiled.folder}/output", *compiled.folders):
            os.makedirs(folder, exist_ok=True)
        record = with_code(record, plan.snapshot, 1, made)
        record = record._replace(created=time.time(), attempts=[control.new_attempt(SCHEDULER)])
        rehearsal = create_run(f"{compiled.folder}/rehearsal", files, record)
    except (OSError, UsageError):
        for folder in made:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    _note(run, rehearsal)
    with rehearsal.lock() as lock:
        try:
            control.launch(rehearsal, plan.tasks, lock, StartOptions(options.notify, options.after))
        except ExpcompileError as error:
            raise type(error)(f"the rehearsal was not queued: {rehearsal.attempt.error}") from None
    for note in compiled.notes:
        options.notify(note)
    return rehearsal


def _started_again(run: RunFolder, options: StartOptions) -> RunFolder | None:
    """A resume, which leaves its mark on the attempt before, has decided for itself whether to rehearse."""
    attempts = run.record.attempts
    last = run.attempt if run.attempt.jobs or not attempts[1:] else attempts[-2]
    if last.compiled_as or not is_owed(run, last) or not (rehearsal := rehearsal_of(run, last)):
        return None
    _note(run, rehearsal)
    is_ending = os.path.exists(f"{rehearsal.folder}/{CANCELLED}") or written_state(rehearsal) not in ("", "RUNNING")
    status = control.wait(rehearsal, timeout=60) if is_ending else status_of(rehearsal)
    if status.overall.state == "COMPLETED":
        return None
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{rehearsal.folder}/{_STOPS}")
    if is_ending or status.overall.has_ended:
        control.retry(rehearsal, lambda note: None)  # the real run's retry has said the same
    else:
        rehearsal.attempt = rehearsal.attempt._replace(jobs=list(status.jobs))
    way_round = f"expcompile submit --resume {path_to_paste(run.folder)} --no-rehearse"
    options.notify(
        "its rehearsal has not passed, so it goes first" + f"; without it: {way_round}" * bool(run.record.source)
    )
    return rehearsal


def _note(run: RunFolder, rehearsal: RunFolder) -> None:
    name = os.path.relpath(os.path.realpath(rehearsal.folder), os.path.realpath(os.path.dirname(run.folder)))
    run.attempt = run.attempt._replace(rehearsal=name)
    run.save()


def _holds(run: RunFolder, rehearsal: RunFolder, is_after: bool) -> tuple[bool, str]:
    """Whether the real jobs get a dependency on the rehearsal, and what that means for them."""
    chosen = (read_text(f"{rehearsal.folder}/{_HOLD}") or "").strip()
    cluster, script = Cluster(), run.record.scripts[0]
    is_known = bool(cluster.config) and "clusters" not in script.options and not run.record.clusters_variable
    counts_age = "multifactor" in cluster.setting("PriorityType") and cluster.setting("PriorityWeightAge") != "0"
    if chosen != "false" and is_known and (not counts_age or "ACCRUE_ALWAYS" in cluster.setting("PriorityFlags")):
        return True, "the job waits for it, which costs no priority on this cluster"
    can_tell = is_known and not is_after and "dependency" not in script.options  # or both may start at one moment
    if chosen == "true" or not (chosen or (can_tell and _ends_first(cluster, rehearsal.record.scripts[0], script))):
        return True, "the job waits for it, and Slurm counts the job's age only from then"
    return False, "the job keeps gaining priority; a failed rehearsal cancels it, unless it has started by then"


def _ends_first(cluster: Cluster, rehearsal: SavedScript, real: SavedScript) -> bool:
    """Whether Slurm expects the rehearsal to be over before the real job can start.

    Its estimate lets every waiting job go first, so a job that would fit on idle nodes may well start before that.
    """
    partition = real.options.get("partition") or os.environ.get("SBATCH_PARTITION") or cluster.default_partition
    listed = cluster.ask("the idle nodes", "sinfo", "--noheader", f"--partition={partition}", "--format=%T %D")
    idle = sum(map(int, re.findall(r"(?m)^idle~? (\d+)$", listed or "")))
    if listed is None or idle >= read_request(real.options, 0).nodes:
        return False
    first, second = (expected_start(cluster, JobScript("", [], one.options, 0, one.mode)) for one in (rehearsal, real))
    try:
        length = timedelta(seconds=seconds(str(rehearsal.options["time"])) or 0)
        return datetime.fromisoformat(first) + length < datetime.fromisoformat(second)
    except (ValueError, OverflowError):
        return False
