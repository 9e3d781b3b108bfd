"""Starting another attempt at a run, cancelling it, and waiting for it."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from expcompile.errors import ExpcompileError, JobFailedError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.plan.tasks import Task
from expcompile.runs.change import Change, await_change, clear_up
from expcompile.runs.folder import CANCELLED, UNITS, RunFolder, read_text, write_atomic
from expcompile.runs.states import ENDED, UNKNOWN, RunStatus, State
from expcompile.runs.status import OUTLIVED, status_of, unit_status
from expcompile.runs.variables import note_retry
from expcompile.schedulers.local import processes, procfs
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import array_of, cluster_of, clusters_of
from expcompile.schedulers.slurm.sbatch import Notify, queue_run
from expcompile.settings.slurm_conf import cluster_name


def new_attempt(where: str) -> dict[str, object]:
    attempt = {"where": where, "started": time.time(), "host": procfs.HOST, "starting": True, "jobs": []}
    if where == "local":
        return attempt
    commands.time_limit()  # a mistake there is refused before anything is written
    return attempt | {"cluster": cluster_name()}


def launch(
    run: RunFolder, waiting: list[Task], lock: int, notify: Notify, after: Sequence[str] = (), attached: bool = False
) -> None:
    """Carries out the record's last attempt. What went wrong is recorded too."""
    attempt = run.attempt
    attempt.update(folder=run.folder, units=(read_text(f"{run.folder}/{UNITS}") or "").count("\n"))
    try:
        if attempt["where"] == "local":
            processes.start(run, attached)
        else:
            queue_run(run, waiting, after, lock, notify)
    except (ExpcompileError, OSError) as error:
        attempt["error"] = str(error)
        quoted = shlex.quote(run.folder)
        queued = [job["id"] for job in attempt["jobs"] if job["id"]]
        if any(not job["id"] for job in attempt["jobs"]) and isinstance(error, SlurmError):
            note = f"Slurm may yet accept it: `expcompile status {quoted}` will tell, and `retry` never doubles it."
        elif queued:
            note = f"Already queued: {', '.join(queued)}. `expcompile retry {quoted}` queues the rest."
        else:
            note = f"Nothing was started. The run is kept in {run.folder}."
        raise (type(error) if isinstance(error, SlurmError) else UsageError)(f"{error}\n{note}") from None
    finally:
        attempt["starting"] = False
        try:
            run.save()
        except UsageError as error:
            notify(f"{error}; `expcompile status {shlex.quote(run.folder)}` will still find the job")


def settled_status(run: RunFolder) -> RunStatus:
    """The run's status, with an error if it cannot be known. Call it with the lock held."""
    if not run.is_locked():
        await_change(run)
    status = status_of(run, strict=True)
    if status.overall.state == UNKNOWN:
        raise _unknown(status.overall)
    return status


def _unknown(state: State) -> ExpcompileError:
    return (SlurmUnreachableError if _is_silence(state) else UsageError)(state.detail)


def _is_silence(state: State) -> bool:
    return state.state == UNKNOWN and state.detail.startswith("Slurm is out of reach")


def _live_jobs(status: RunStatus) -> dict[str, list[str]]:
    """By cluster. Among them may be jobs that the record lacks."""
    return {
        cluster: live
        for cluster, jobs in status.jobs.items()
        if (live := sorted({array_of(id) for id, job in jobs.items() if job.state not in ENDED}, key=int))
    }


def start_again(
    run: RunFolder,
    where: str,
    waiting: list[Task],
    lock: int,
    notify: Notify,
    after: Sequence[str] = (),
    attached: bool = False,
    change: Change | None = None,
) -> None:
    """Starts a new attempt, with `change` and the record as it is in memory. If nothing starts, nothing is changed."""
    change = change or Change(run)
    folders = [f"{run.folder}/{unit.folder}" for unit in waiting]
    stages = {os.path.dirname(f"{run.folder}/{unit.folder}") for unit in waiting if unit.folder.count("/") == 2}
    change.set_aside([run.folder, *folders, *stages])
    run.attempt.update({"starting": False} if "starting" in run.attempt else {})
    run.record["attempts"].append(new_attempt(where))

    def refuse_unless_ended(status: RunStatus) -> None:
        if not status.overall.has_ended:
            raise UsageError(f"{run.id} is {status.overall.state}; wait for it, or cancel it first")
        if live := next(iter(_live_jobs(status).values()), None):
            raise UsageError(f"job {live[0]} of {run.id} is still in the queue; wait for it, or cancel the run first")

    _apply_and_launch(change, refuse_unless_ended, lambda: launch(run, waiting, lock, notify, after, attached))


def _apply_and_launch(change: Change, check: Callable[[RunStatus], None], start: Callable[[], None]) -> None:
    """The status is taken anew, after `change` has listed the claims that it frees: their jobs must be gone."""
    run, queued = change.run, len(change.run.attempt["jobs"])

    def look() -> None:
        status = settled_status(RunFolder(run.folder))
        check(status)
        if others := {array_of(id) for jobs in status.jobs.values() for id in jobs} - set(run.job_ids()):
            run.attempt["earlier_jobs"] = sorted(others)

    change.apply(look)
    try:
        start()
    except BaseException:
        if len(run.attempt["jobs"]) == queued and (run.attempt["where"] == "slurm" or "pid" not in run.attempt):
            change.undo()
        raise
    finally:
        clear_up(run.folder)


def unfinished(run: RunFolder, units: list[Task]) -> list[Task]:
    """What is left to run. Once a stage runs again, so do all after it, since they read its output."""
    waiting = [u for u in units if unit_status(run, u).get("state") != "COMPLETED"]
    if run.record["kind"] != "pipeline" or not waiting:
        return waiting
    first = waiting[0].launch_id
    last_of_first = max(index for index, unit in enumerate(units) if unit.launch_id == first)
    return [*(unit for unit in waiting if unit.launch_id == first), *units[last_of_first + 1 :]]


def retry(run: RunFolder, notify: Notify, attached: bool = False) -> bool:
    """Runs the recorded scripts again, for what failed or never ran. False if there is nothing to run."""
    from expcompile.snapshot import store

    with run.lock() as lock:
        status = settled_status(run)
        if status.overall.state == "COMPLETED":
            return False
        for note in _edits_since_compiling(run):
            notify(note)
        if status.overall.has_ended:
            units = run.units()
            if run.record["kind"] == "sweep":  # Slurm may know of an end that a point could not record
                units = [unit for unit, state in zip(units, status.units, strict=True) if state.state != "COMPLETED"]
            note_retry(run, waiting := unfinished(run, units), notify)
            store.renew(change := Change(run), notify)
            start_again(run, run.attempt["where"], waiting, lock, notify, (), attached, change)
            return True
        if run.record["kind"] != "sweep" or run.attempt["where"] != "slurm":
            raise UsageError(f"{run.id} is {status.overall.state}; wait for it, or cancel it first")
        return _retry_points(status, lock, notify)


def _retry_points(status: RunStatus, lock: int, notify: Notify) -> bool:
    """A sweep's other points go on; these join the same attempt."""
    from expcompile.snapshot import store

    run = status.run
    if os.path.exists(f"{run.folder}/{CANCELLED}"):
        raise UsageError(f"{run.id} is being cancelled; wait for its end")

    def stopped(status: RunStatus) -> set[str]:
        return {state.folder for state in status.units if state.has_ended and state.state != "COMPLETED"}

    if not (folders := stopped(status)):
        return False

    def refuse_unless_stopped(status: RunStatus) -> None:
        if not folders <= stopped(status):
            raise UsageError(f"a point of {run.id} has just started again; try once more")

    waiting = [unit for unit in run.units() if f"{run.folder}/{unit.folder}" in folders]
    change = Change(run)
    change.set_aside(folders)
    note_retry(run, waiting, notify)
    store.renew(change, notify, [unit.folder for unit in waiting])
    run.attempt["jobs"] = [job for job in run.attempt["jobs"] if job["id"]]
    run.attempt.pop("error", None)
    run.attempt["starting"] = True
    _apply_and_launch(change, refuse_unless_stopped, lambda: launch(run, waiting, lock, notify))
    return True


def _edits_since_compiling(run: RunFolder) -> Iterator[str]:
    def is_newer(path: str | Path) -> bool:
        try:
            return os.path.getmtime(path) > os.path.getmtime(run.path / "config.yaml")
        except OSError:
            return False

    resume = f"`expcompile {'run' if run.attempt['where'] == 'local' else 'submit'} --resume {shlex.quote(run.folder)}`"
    if (source := run.record.get("source")) and is_newer(source):
        yield f"{source} was saved after this run was compiled; `retry` ignores that, and {resume} does not"
    places = map(Path, run.record.get("config_paths", ()))
    configs = (path for place in places for path in (sorted(place.glob("*.yaml")) if place.is_dir() else [place]))
    if edited := next((path for path in configs if str(path) != source and is_newer(path)), None):
        yield (
            f"warning: {edited} was saved after this run was compiled, and the app reads it as it is now; "
            f"{resume} also runs again what had finished before"
        )


def cancel(run: RunFolder, unit_folder: str | None = None) -> bool:
    """Ends the run, or one point of it. False if it had already ended."""
    with run.lock():
        status = status_of(run, strict=True)
        state = next((s for s in status.units if s.folder == unit_folder), status.overall)
        if state.state == UNKNOWN and not _is_silence(state):
            raise _unknown(state)
        is_local, marker = run.attempt["where"] == "local", f"{unit_folder or run.folder}/{CANCELLED}"
        if is_local and unit_folder and not state.has_ended:
            raise UsageError("the points of a local sweep are cancelled together: cancel the run")
        # The marker also stops a job that Slurm has accepted but does not show yet.
        is_unlisted = not unit_folder and not all(job["id"] for job in run.attempt["jobs"])
        marks = (is_unlisted or not state.has_ended) and not os.path.exists(marker)
        if marks:
            with contextlib.suppress(UsageError):  # a full disk must not keep a job alive
                write_atomic(marker, "")
        try:
            _cancel_jobs(status, state)
        except SlurmError:
            with contextlib.suppress(OSError):
                os.unlink(marker if marks else "")
            raise
        if not unit_folder and (is_local or not state.has_ended):
            _stop_processes(status)
        return not state.has_ended


def _cancel_jobs(status: RunStatus, state: State) -> None:
    """Later jobs first, or cancelling an earlier one would let them start."""
    run, is_whole = status.run, state is status.overall
    if run.attempt["where"] == "local":
        return
    live = _live_jobs(status) if is_whole else {}
    active = [s for s in (status.units if is_whole else ()) if not s.has_ended] or [state] * (not state.has_ended)
    ids = {array_of(id) if is_whole else id for s in active for id in s.job.split(",") if id}
    jobs = {job["id"]: job for job in run.attempt["jobs"]}
    groups: dict[tuple[str, str], list[str]] = {}
    for id in sorted(ids, key=lambda id: -int(array_of(id))):
        job = jobs.get(array_of(id))
        # Where squeue cannot say whose the id is today, scancel checks the name.
        name = run.record["parts"][job["part"]]["options"].get("job-name", "") if job and _is_silence(state) else ""
        groups.setdefault((cluster_of(run, job) if job else min(clusters_of(run)), name), []).append(id)
    for cluster, others in live.items():
        groups.setdefault((cluster, ""), []).extend(id for id in reversed(others) if id not in ids)
    for (cluster, name), group in groups.items():
        if group:
            commands.cancel(group, cluster, name)


def _stop_processes(status: RunStatus) -> None:
    """Those of a local run, and those on this machine that have outlived their Slurm job."""
    run = status.run
    if not run.is_at(run.origin):
        return  # a copy
    if run.attempt["where"] == "local":
        processes.stop(
            run.paths_of(run.folder), processes.shell_of(run) if run.attempt["host"] == procfs.HOST else None
        )
    for state in (status.overall, *status.units):
        if state.detail == OUTLIVED:
            processes.stop(run.paths_of(state.folder))


def wait(run: RunFolder, each_time: Callable[[], None] = lambda: None, timeout: float | None = None) -> RunStatus:
    """Until the run has ended, or `timeout` has passed. A silent controller is waited out."""
    started, next_look, said, has_shell = time.monotonic(), 0.0, "", False
    while True:
        each_time()
        waited = time.monotonic() - started
        is_here = run.attempt["where"] == "local" and run.attempt["host"] == procfs.HOST
        had_shell, has_shell = has_shell, is_here and bool(processes.shell_of(run))
        if waited >= next_look or (had_shell and not has_shell):
            status = status_of(run)
            if status.overall.has_ended or (timeout is not None and waited >= timeout):
                each_time()
                return status
            if status.overall.state == UNKNOWN and status.overall.detail != said:
                print(f"expcompile: still waiting; {(said := status.overall.detail)}", file=sys.stderr)
            next_look = min(waited + poll_interval(waited), timeout or float("inf"))
        time.sleep(0.01 if is_here and waited < 2 else 0.1)


def poll_interval(waited: float) -> float:
    """Short jobs are noticed quickly, and long ones do not burden the controller."""
    return min(30, max(0.25, waited / 20))


def dependencies(run: RunFolder) -> list[str]:
    """The jobs to wait for so as to start after `run` has succeeded, as `ID` or `ID;CLUSTER`."""
    status = status_of(run)
    states = [status.overall, *status.units]
    if failed := next((s for s in states if s.has_ended and s.state != "COMPLETED"), None):
        raise JobFailedError(f"{run.id} did not succeed ({failed.state}), so nothing can start after it")
    if status.overall.state == UNKNOWN:
        raise _unknown(status.overall)
    if run.attempt["where"] == "local" and not status.overall.has_ended:
        raise UsageError(f"{run.id} runs outside Slurm; wait for it first: `expcompile wait {shlex.quote(run.folder)}`")
    active = [s for s in status.units or states if not s.has_ended] or [s for s in states if not s.has_ended]
    if not all(state.job for state in active):
        raise UsageError(f"{run.id} is still being submitted; try again in a moment")
    cluster = min(clusters_of(run))
    return list(dict.fromkeys(array_of(state.job) + (f";{cluster}" if cluster else "") for state in active))
