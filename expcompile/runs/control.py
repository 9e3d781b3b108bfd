"""Starting another attempt at a run, cancelling it, and waiting for it."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from expcompile.attempts import Attempt
from expcompile.errors import ExpcompileError, JobFailedError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.plan.tasks import Task, downstream
from expcompile.runs.change import FolderChange, await_change, clear_up
from expcompile.runs.folder import CANCELLED, EXIT_UNKNOWN, STATUS, TABLE, RunFolder, read_status
from expcompile.runs.states import UNCONFIRMED, UNKNOWN, RunStatus, TaskStatus
from expcompile.runs.status import status_of
from expcompile.runs.verdict import stop_file, stopped_because
from expcompile.schedulers import Notify, Scheduler, StartOptions, scheduler_of
from expcompile.schedulers.local.procfs import HOST
from expcompile.settings.slurm_conf import cluster_name

before_launch: list[Callable[[str], None]] = []  # each is told the run's folder before anything is queued


def new_attempt(scheduler: Scheduler) -> Attempt:
    cluster = cluster_name() if scheduler.has_queue else None
    return Attempt(scheduler.name, time.time(), HOST, by_hand=False, starting=True, cluster=cluster)


def launch(run: RunFolder, waiting: Sequence[Task], lock: int, options: StartOptions) -> None:
    """Carries out the record's last attempt. What went wrong is recorded too."""
    count, quoted = (read_text(f"{run.folder}/{TABLE}") or "").count("\n"), shlex.quote(run.folder)
    run.attempt = run.attempt._replace(folder=run.folder, task_count=count)
    try:
        for observer in before_launch:
            observer(run.folder)
        scheduler_of(run).submit(run, waiting, lock, options)
    except (ExpcompileError, OSError) as error:
        run.attempt = run.attempt._replace(error=str(error))
        ids = [job.id for job in run.attempt.jobs]
        if not all(ids) and isinstance(error, SlurmError):
            note = f"Slurm may yet accept it: `expcompile status {quoted}` will tell, and `retry` never doubles it."
        elif any(ids):
            note = f"Already queued: {', '.join(filter(None, ids))}. `expcompile retry {quoted}` queues the rest."
        else:
            note = f"Nothing was started. The run is kept in {run.folder}."
        raise (type(error) if isinstance(error, SlurmError) else UsageError)(f"{error}\n{note}") from None
    finally:
        run.attempt = run.attempt._replace(starting=False)
        try:
            run.save()
        except UsageError as error:
            options.notify(f"{error}; `expcompile status {quoted}` will still find the job")


def settled_status(run: RunFolder) -> RunStatus:
    """For a command that will change the run: an error if the status is unknown, and `run` learns its jobs' ids."""
    if not run.is_locked():
        await_change(run)
    status = status_of(run, strict=True)
    if status.overall.state == UNKNOWN:
        raise _unknown(status.overall)
    run.attempt = run.attempt._replace(jobs=list(status.jobs))
    return status


def require_ended(status: RunStatus) -> None:
    if not status.overall.has_ended:
        raise UsageError(f"{status.run.id} is {status.overall.state}; wait for it, or cancel it first")


def require_confirmed(tasks: Iterable[TaskStatus]) -> None:
    """Such a task may have finished, so only its user can say whether it is to run again."""
    for task in (task for task in tasks if task.state == UNCONFIRMED):
        raise UsageError("\n".join([f"{task.folder}: {task.detail}. Read its log.", *ways_to_confirm(task)]))


def require_exported(run: RunFolder, names: Iterable[str]) -> None:
    """A new shell that lacks one would give the program its default, and so another experiment."""
    if unset := [name for name in names if run.record.variables[name] and name not in os.environ]:
        raise UsageError(f"{run.id} got {', '.join(unset)} from your shell. Export the same here, or the new value.")


def _require_own_inputs(run: RunFolder, waiting: Sequence[Task]) -> None:
    """The `creates` paths of a finished stage lie outside the run, where another run may have made them anew."""
    running = {task.parent or task.folder for task in waiting}
    finished = {top for task in waiting for top in task.after} - running
    tops = finished and finished | running
    notes = {top: text.splitlines() for top in tops if (text := read_text(f"{run.folder}/{top}/.created"))}
    own = {"", *(lines[0] for lines in notes.values())}  # a later stage may write the same path
    for top in sorted(finished & notes.keys()):
        makers = ((read_text(marker) or "").rstrip("\n") for marker in notes[top][1:])
        if any(maker not in own and f"/{run.id}/" not in f"{maker}/" for maker in makers):
            stage = os.path.basename(top)
            resume = f"expcompile {scheduler_of(run).command} --resume {shlex.quote(run.folder)}"
            raise UsageError(
                f"another run has written over what the stage `{stage}` of {run.id} created.\n"
                f"Make it again in a new run, with the values of this one and `--only {stage}`.\n"
                f"Or repeat that stage and all after it: {resume} --from {stage} --force"
            )


def resume_command(run: RunFolder, reference: str, changed: Collection[str] = ()) -> str:
    """With the variables that compiling read, which the shell that it is pasted into may lack."""
    from expcompile.script.quoting import quote

    read = ((name, value) for name, value in run.record.env_read.items() if name not in changed)
    variables = [f"{name}={quote(value)}" for name, value in read if value is not None]
    flags = ["--only", quote(stage)] if (stage := run.record.only_stage) else []
    flags += ["--no-preflight"] if run.record.no_preflight else []
    return " ".join([*variables, "expcompile", scheduler_of(run).command, "--resume", reference, *flags])


def ways_to_confirm(task: TaskStatus) -> list[str]:
    return [
        f"If it finished: sed -i s/=RUNNING/=COMPLETED/ {shlex.quote(f'{task.folder}/{STATUS}')}",
        f"If not, so that it can be retried: rm {shlex.quote(f'{task.folder}/{EXIT_UNKNOWN}')}",
    ]


def _unknown(status: TaskStatus) -> ExpcompileError:
    return (SlurmUnreachableError if status.is_out_of_reach else UsageError)(status.detail)


def start_again(
    change: FolderChange, scheduler: Scheduler, waiting: Sequence[Task], lock: int, options: StartOptions
) -> None:
    """Starts a new attempt, with `change` and the record as it is in memory. If nothing starts, nothing is changed."""
    run = change.run
    parents = {f"{run.folder}/{task.parent}" for task in waiting if task.parent}
    change.set_aside([run.folder, *map(run.folder_of, waiting), *parents])
    run.attempt = run.attempt._replace(starting=False)
    run.record = run.record._replace(attempts=[*run.record.attempts, new_attempt(scheduler)])

    def require_no_job(status: RunStatus) -> None:
        require_ended(status)
        if live := next(iter(status.live_jobs.values()), None):
            raise UsageError(f"job {live[0]} of {run.id} is still in the queue; wait for it, or cancel the run first")
        _require_own_inputs(run, waiting)

    _apply_and_launch(change, require_no_job, waiting, lock, options)


def _apply_and_launch(
    change: FolderChange, check: Callable[[RunStatus], None], waiting: Sequence[Task], lock: int, options: StartOptions
) -> None:
    """The status is taken anew, after `change` has listed the claims that it frees: their jobs must be gone."""
    run, jobs = change.run, change.run.attempt.jobs

    def look() -> None:
        status = settled_status(RunFolder(run.folder))
        check(status)
        queued = {id.partition("_")[0] for entries in status.queued.values() for id in entries}
        run.attempt = run.attempt._replace(earlier_jobs=sorted(queued - set(run.job_ids())))

    change.apply(look)
    try:
        launch(run, waiting, lock, options)
    except BaseException:
        if run.attempt.jobs == jobs and not run.attempt.pid:
            change.undo()
        raise
    finally:
        clear_up(run.folder)


def retry(run: RunFolder, notify: Notify, attached: bool = False, overrides: Sequence[str] = ()) -> bool:
    """Runs the saved scripts again, for what failed or never ran. False if there is nothing to run."""
    from expcompile.runs.code_copies import renew_code
    from expcompile.runs.new_request import change_request, read_overrides
    from expcompile.script.scripts import for_retry

    asked = read_overrides(run, overrides)

    def ask_anew(change: FolderChange) -> None:
        for stage, request in asked.items():
            change_request(change, stage, request)

    with run.lock() as lock:
        status = settled_status(run)
        if status.overall.state == "COMPLETED":
            return False
        require_confirmed(status.tasks)
        if run.has_project_moved:
            workdir, resume = run.record.workdir, resume_command(run, shlex.quote(run.folder))
            raise UsageError(f"{run.id} ran in {workdir}, and its scripts fit only there. `{resume}` runs it here")
        for note in _edits_since_compiling(run):
            notify(note)
        tasks, options = run.tasks(), StartOptions(notify, awaited_jobs(run), attached)
        if not status.overall.has_ended and run.has_independent_jobs:
            return _retry_while_others_run(status, lock, options, ask_anew)
        require_ended(status)
        left = {task.folder for task in status.tasks if task.has_stopped}
        stopped = {task.parent or task.folder for task in tasks if run.folder_of(task) in left}
        # What comes after a task that runs again has read its output, so it runs again too.
        later = downstream({task.parent or task.folder: task.after for task in tasks}, stopped)
        waiting = [task for task in tasks if run.folder_of(task) in left or (task.parent or task.folder) in later]
        _note_variables(run, waiting, notify)
        renew_code(change := FolderChange(run), notify)
        for name, text in for_retry(read_text(f"{run.folder}/submit.sh") or "").items():
            change.write(name, text)
        ask_anew(change)
        start_again(change, scheduler_of(run), waiting, lock, options)
        return True


def _retry_while_others_run(
    status: RunStatus, lock: int, options: StartOptions, ask_anew: Callable[[FolderChange], None]
) -> bool:
    """The tasks that have stopped join the attempt that is under way."""
    from expcompile.runs.code_copies import renew_code

    run = status.run
    if os.path.exists(f"{run.folder}/{CANCELLED}"):
        raise UsageError(f"{run.id} is being cancelled; wait for its end")
    if not (folders := {task.folder for task in status.tasks if task.has_stopped}):
        return False

    def require_stopped(status: RunStatus) -> None:
        if not folders <= {task.folder for task in status.tasks if task.has_stopped}:
            raise UsageError(f"a point of {run.id} has just started again; try once more")

    waiting = [task for task in run.tasks() if run.folder_of(task) in folders]
    change = FolderChange(run)
    change.set_aside(folders)
    if stopped_because(run):  # or the retried points would not start either
        change.set_aside([run.folder], [os.path.basename(stop_file(run))])
    ask_anew(change)
    _note_variables(run, waiting, options.notify)
    renew_code(change, options.notify, [task.folder for task in waiting])
    run.attempt = run.attempt._replace(jobs=[job for job in run.attempt.jobs if job.id], error="", starting=True)
    _apply_and_launch(change, require_stopped, waiting, lock, options)
    return True


def _note_variables(run: RunFolder, retried: Sequence[Task], notify: Notify) -> None:
    """Records what the retried tasks get from this shell, and says what differs."""
    from expcompile.permissions import OWNER_ONLY, close
    from expcompile.script.record import variable_digests
    from expcompile.settings.secrets import is_private

    require_exported(run, then := run.record.variables)
    now = variable_digests(then, run.record.workdir)
    if changed := [name for name in now if now[name] != then[name]]:
        _require_no_work(run, changed)
    earlier = run.record.other_variables(now, (task.folder for task in {*run.tasks()} - {*retried}))
    run.record = run.record._replace(variables=now, earlier_variables=earlier)
    for name in changed:
        if is_private(name, os.environ.get(name)):
            close(run.folder, OWNER_ONLY)
        notify(f"{name} has changed since {run.id} was started; the retry gets it as it is here")


def _require_no_work(run: RunFolder, changed: list[str]) -> None:
    """A retry keeps the folder, whose checkpoints and finished tasks would be reported for the new values."""
    from expcompile.runs.changed_configs import command_to_pass_over, not_compared

    folders = (Path(run.folder_of(task)) for task in run.tasks())
    starts = (read_status(str(start)) for folder in folders for start in (folder, *folder.glob("attempts/*")))
    has_worked = any(start.state and not start.cause.startswith("preflight failed") for start in starts)
    if has_worked and (names := sorted({*changed} - not_compared(run))):
        raise UsageError(
            f"{run.id} began its work with another {', '.join(names)} than your shell has. Set that back to retry.\n"
            f"If it changes no result, type this and retry: {command_to_pass_over(run, names)}\n"
            f"Or start clean with the new value: {resume_command(run, shlex.quote(run.folder), names)}"
        )


def _edits_since_compiling(run: RunFolder) -> Iterator[str]:
    from expcompile.settings.extends import bases_of

    def is_newer(path: str | Path) -> bool:
        try:
            return os.path.getmtime(path) > os.path.getmtime(run.path / "config.yaml")
        except OSError:
            return False

    resume = f"`expcompile {scheduler_of(run).command} --resume {shlex.quote(run.folder)}`"
    source = run.record.source
    for file in filter(is_newer, [source or "", *bases_of(read_text(f"{run.folder}/config.yaml") or "")]):
        yield f"{file} was saved after this run was compiled; `retry` ignores that, and {resume} does not"
    places = map(Path, run.record.config_paths)
    configs = (path for place in places for path in (sorted(place.glob("*.yaml")) if place.is_dir() else [place]))
    if edited := next((path for path in configs if str(path) != source and is_newer(path)), None):
        yield (
            f"warning: {edited} was saved after this run was compiled, and the app reads it as it is now; "
            f"{resume} also runs again what had finished before"
        )


def cancel(run: RunFolder, task_folder: str | None = None) -> bool:
    """Ends the run, or one task of it. False if it had already ended."""
    with run.lock():
        status, scheduler = status_of(run, strict=True), scheduler_of(run)
        target = next((task for task in status.rows if task.folder == task_folder), status.overall)
        if target.state == UNKNOWN and not target.is_out_of_reach:
            raise _unknown(target)
        if task_folder and not target.has_ended and not scheduler.has_queue:
            raise UsageError("the points of a local sweep are cancelled together: cancel the run")
        # The marker also stops a job that Slurm has accepted but does not show yet.
        marker = f"{task_folder or run.folder}/{CANCELLED}"
        is_unlisted = not task_folder and not all(job.id for job in status.jobs)
        marks = (is_unlisted or not target.has_ended) and not os.path.exists(marker)
        if marks:
            with contextlib.suppress(UsageError):  # a full disk must not keep a job alive
                write_atomic(marker, "")
        try:
            scheduler.cancel(status, target)
        except SlurmError:
            with contextlib.suppress(OSError):
                os.unlink(marker if marks else "")
            raise
        return not target.has_ended


def wait(run: RunFolder, each_time: Callable[[], None] = lambda: None, timeout: float | None = None) -> RunStatus:
    """Until the run has ended, or `timeout` has passed. A silent controller is waited out."""
    started, next_look, said, has_shell = time.monotonic(), 0.0, "", False
    while True:
        each_time()
        waited = time.monotonic() - started
        had_shell, has_shell = has_shell, bool(scheduler_of(run).shell_of(run))
        if waited >= next_look or (had_shell and not has_shell):
            status = status_of(run)
            if status.overall.has_ended or (timeout is not None and waited >= timeout):
                each_time()
                return status
            if status.overall.state == UNKNOWN and status.overall.detail != said:
                print(f"expcompile: still waiting; {(said := status.overall.detail)}", file=sys.stderr)
            next_look = min(waited + poll_interval(waited), timeout or float("inf"))
        time.sleep(0.01 if has_shell and waited < 2 else 0.1)


def poll_interval(waited: float) -> float:
    """Short jobs are noticed quickly, and long ones do not burden the controller."""
    return min(30, 0.2 + waited / 8)


def dependencies(run: RunFolder) -> list[str]:
    """The jobs to wait for, so as to start after `run` has succeeded."""
    status = status_of(run)
    if failed := next((task for task in (status.overall, *status.tasks) if task.has_stopped), None):
        raise JobFailedError(f"{run.id} did not succeed ({failed.state}), so nothing can start after it")
    if status.overall.state == UNKNOWN:
        raise _unknown(status.overall)
    return scheduler_of(run).jobs_to_wait_for(status)


def still_awaited(run: RunFolder) -> list[str]:
    """The runs that `--after` named, until a task has started. Another attempt must wait for them too."""
    if not run.record.after_runs or _has_started(run):
        return []
    return [folder for folder in run.record.after_runs if RunFolder.at(folder)]


def _has_started(run: RunFolder) -> bool:
    folders = (Path(run.folder_of(task)) for task in run.tasks())
    return any((folder / STATUS).exists() or any(folder.glob(f"attempts/*/{STATUS}")) for folder in folders)


def awaited_jobs(run: RunFolder) -> list[str]:
    try:
        return [job for folder in still_awaited(run) for job in dependencies(RunFolder(folder))]
    except JobFailedError as error:
        resume = f"expcompile submit --resume {shlex.quote(run.folder)} --after RUN"
        raise JobFailedError(f"{error}. Retry that run first, or name another: `{resume}`") from None
