"""Starting another attempt at a run, cancelling it, and waiting for it."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from expcompile.errors import ExpcompileError, JobFailedError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.plan.unit import Unit
from expcompile.runs import processes, slurm
from expcompile.runs.folder import STATUS, Run, read_status, write_whole
from expcompile.runs.sbatch import Notify, queue_run
from expcompile.runs.states import UNKNOWN, RunStatus
from expcompile.runs.status import status_of, statuses, unit_status

_LEFT_BY_AN_ATTEMPT = (STATUS, "log.out", "log.err", "ranks", "cancelled")


def new_attempt(where: str) -> dict[str, object]:
    return {"where": where, "started": time.time(), "host": processes.HOST, "starting": True, "jobs": []}


def launch(
    run: Run, waiting: list[Unit], lock: int, notify: Notify, after: Sequence[str] = (), attached: bool = False
) -> None:
    """Carries out the record's last attempt. What went wrong is recorded too."""
    attempt = run.attempt
    try:
        if attempt["where"] == "local":
            attempt["pid"] = processes.start(run, attached)
        else:
            queue_run(run, waiting, after, lock, notify)
    except (ExpcompileError, OSError) as error:
        attempt["error"] = str(error)
        queued = [job["id"] for job in attempt["jobs"] if job["id"]]
        if any(not job["id"] for job in attempt["jobs"]) and isinstance(error, SlurmError):
            note = f"Slurm may yet accept it: `expcompile status {run.id}` will tell, and `retry` never doubles it."
        elif queued:
            note = f"Already queued: {', '.join(queued)}. `expcompile retry {run.id}` queues the rest."
        else:
            note = f"Nothing was started. The run is kept in {run.folder}."
        raise (type(error) if isinstance(error, SlurmError) else UsageError)(f"{error}\n{note}") from None
    finally:
        attempt["starting"] = False
        try:
            run.save()
        except UsageError as error:
            notify(f"{error}; `expcompile status` will still find the job")


def settled_status(run: Run) -> RunStatus:
    """The run's status, with an error if it cannot be known. Call it with the lock held."""
    if run.reload().attempt.get("starting"):
        run.attempt["starting"] = False  # we hold the lock, so whoever was starting it is gone
    found, damaged = statuses([run])
    if damaged:
        raise damaged[0]
    if found[0].overall.state == UNKNOWN:
        raise (SlurmUnreachableError if run.attempt["where"] == "slurm" else UsageError)(found[0].overall.detail)
    return found[0]


def set_aside(run: Run, folders: Iterable[str], names: Sequence[str] = _LEFT_BY_AN_ATTEMPT) -> None:
    """Moves what the last attempt left into `attempts/N`, so that it cannot be taken for the next one's."""
    for folder in folders:
        old = f"{folder}/attempts/{len(run.record['attempts'])}"
        for name in names:
            if os.path.lexists(f"{folder}/{name}"):
                os.makedirs(old, exist_ok=True)
                os.replace(f"{folder}/{name}", f"{old}/{name}")


def start_again(
    run: Run,
    where: str,
    waiting: list[Unit],
    lock: int,
    notify: Notify,
    after: Sequence[str] = (),
    attached: bool = False,
) -> None:
    folders = [f"{run.folder}/{unit.folder}" for unit in waiting]
    stages = {os.path.dirname(f"{run.folder}/{unit.folder}") for unit in waiting if unit.folder.count("/") == 2}
    set_aside(run, [run.folder, *folders, *stages])
    run.record["attempts"].append(new_attempt(where))
    run.save()
    launch(run, waiting, lock, notify, after, attached)


def unfinished(run: Run, units: list[Unit], stale: Collection[str] = ()) -> list[Unit]:
    """What is left to run. Once a stage runs again, so do all after it, since they read its output."""
    waiting = [u for u in units if u.fingerprint in stale or unit_status(run, u).get("state") != "COMPLETED"]
    if run.record["kind"] != "pipeline" or not waiting:
        return waiting
    first = waiting[0].step
    last_of_first = max(index for index, unit in enumerate(units) if unit.step == first)
    return [*(unit for unit in waiting if unit.step == first), *units[last_of_first + 1 :]]


def retry(run: Run, notify: Notify, attached: bool = False) -> bool:
    """Runs the recorded scripts again, for what failed or never ran. False if there is nothing to run."""
    with run.lock() as lock:
        status = settled_status(run)
        if status.overall.state == "COMPLETED" and status.units:
            return False
        for note in _edits_since_compiling(run):
            notify(note)
        if status.overall.has_ended:
            start_again(run, run.attempt["where"], unfinished(run, run.units()), lock, notify, attached=attached)
            return True
        if run.record["kind"] != "sweep" or run.attempt["where"] != "slurm":
            raise UsageError(f"{run.id} is {status.overall.state}; wait for it, or cancel it first")
        # A sweep's other points go on; these join the same attempt.
        stopped = {state.folder for state in status.units if state.has_ended and state.state != "COMPLETED"}
        waiting = [unit for unit in run.units() if f"{run.folder}/{unit.folder}" in stopped]
        set_aside(run, stopped)
        run.attempt["jobs"] = [job for job in run.attempt["jobs"] if job["id"]]
        run.attempt.pop("error", None)
        launch(run, waiting, lock, notify)
        return bool(waiting)


def _edits_since_compiling(run: Run) -> Iterator[str]:
    def is_newer(path: str | Path) -> bool:
        try:
            return os.path.getmtime(path) > os.path.getmtime(run.path / "config.yaml")
        except OSError:
            return False

    resume = f"`--resume {run.id}` with `{'run' if run.attempt['where'] == 'local' else 'submit'}`"
    if (source := run.record.get("source")) and is_newer(source):
        yield f"{source} was saved after this run was compiled; `retry` ignores that, and {resume} does not"
    places = map(Path, run.record.get("config_paths", ()))
    configs = (path for place in places for path in (sorted(place.glob("*.yaml")) if place.is_dir() else [place]))
    if edited := next((path for path in configs if str(path) != source and is_newer(path)), None):
        yield (
            f"warning: {edited} was saved after this run was compiled, and the app reads it as it is now; "
            f"{resume} also runs again what had finished before"
        )


def cancel(run: Run, unit_folder: str | None = None) -> bool:
    """Ends the run, or one point of it. False if it had already ended."""
    with run.lock():
        status = settled_status(run)
        state = next((s for s in status.units if s.folder == unit_folder), status.overall)
        if not state.has_ended and (unit_folder is None or run.attempt["where"] == "slurm"):
            with contextlib.suppress(UsageError):  # a full disk must not keep a job alive
                write_whole(f"{unit_folder or run.folder}/cancelled", "")
        if run.attempt["where"] == "local":
            if unit_folder and not state.has_ended:
                raise UsageError("the points of a local sweep are cancelled together: cancel the run")
            if not unit_folder:
                pid = run.attempt.get("pid") or int(read_status(run.folder).get("pid", 0))
                processes.stop(run.folder, pid, run.attempt["started"])
        elif not state.has_ended:
            # Later jobs first, or cancelling an earlier one would let them start.
            jobs = run.attempt["jobs"]
            slurm.cancel(state.job.split(",")[::-1], {job.get("cluster", "") for job in jobs})
        return not state.has_ended


def wait(run: Run, each_time: Callable[[], None] = lambda: None, timeout: float | None = None) -> RunStatus:
    """Until the run has ended, or `timeout` has passed. A silent controller is waited out."""
    started, next_look, said = time.monotonic(), 0.0, ""
    while True:
        each_time()
        waited = time.monotonic() - started
        local_pid = run.attempt.get("pid") if run.attempt["where"] == "local" else None
        is_over = local_pid and not processes.is_alive(local_pid, run.attempt["started"])
        if waited >= next_look or (is_over and run.attempt["host"] == processes.HOST):
            status = status_of(run)
            if status.overall.has_ended or (timeout is not None and waited >= timeout):
                each_time()
                return status
            if status.overall.state == UNKNOWN and status.overall.detail != said:
                print(f"expcompile: still waiting; {(said := status.overall.detail)}", file=sys.stderr)
            next_look = min(waited + poll_interval(waited), timeout or float("inf"))
        time.sleep(0.01 if local_pid and waited < 2 else 0.1)


def poll_interval(waited: float) -> float:
    """Short jobs are noticed quickly, and long ones do not burden the controller."""
    return min(30, max(0.25, waited / 20))


def dependencies(run: Run) -> list[str]:
    """The jobs to wait for so as to start after `run` has succeeded."""
    status = status_of(run)
    states = [status.overall, *status.units]
    if failed := next((s for s in states if s.has_ended and s.state != "COMPLETED"), None):
        raise JobFailedError(f"{run.id} did not succeed ({failed.state}), so nothing can start after it")
    if status.overall.state == UNKNOWN:
        raise SlurmUnreachableError(status.overall.detail)
    if run.attempt["where"] == "local" and not status.overall.has_ended:
        raise UsageError(f"{run.id} runs outside Slurm; `expcompile wait` for it first")
    active = [s for s in status.units or states if not s.has_ended] or [s for s in states if not s.has_ended]
    if not all(state.job for state in active):
        raise UsageError(f"{run.id} is still being submitted; try again in a moment")
    return list(dict.fromkeys(state.job.partition("_")[0] for state in active))
