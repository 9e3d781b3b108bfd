"""What the output folders hold, what each thing needs, and why some must stay."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from expcompile.cleaning.contents import Names, look_through, output_in
from expcompile.errors import ExpcompileError
from expcompile.files import read_text
from expcompile.results.ownership import rivals
from expcompile.runs.change import OLD_OUTPUT, is_half_done
from expcompile.runs.folder import STARTED, RunFolder
from expcompile.runs.lock import is_locked
from expcompile.runs.lookup import is_run_folder
from expcompile.runs.rehearsal import with_rehearsals
from expcompile.runs.states import UNKNOWN, RunStatus
from expcompile.runs.status import statuses
from expcompile.runs.uv_environment import BUILT
from expcompile.schedulers.local import procfs

RUN, REHEARSAL, CODE, OLD, ENV, LEFTOVER = "run", "rehearsal", "code", "old output", "environment", "leftover"
DELETING = ".deleting-"  # a folder gets this name first, so that no half of a run is ever seen
_STORES = {".rehearsals": REHEARSAL, ".snapshots": CODE, OLD_OUTPUT: OLD, ".envs": ENV}


@dataclass(eq=False)
class Found:
    """A folder. It stays whatever is chosen if it has an `obstacle`."""

    path: str
    kind: str
    state: str = ""
    changed: float = 0
    size: int = 0
    obstacle: str = ""
    run: RunFolder | None = None
    nested: list[RunFolder] = field(default_factory=list)  # the runs within its folder
    needs: set[Found] = field(default_factory=set)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def runs(self) -> list[RunFolder]:
        return [self.run, *self.nested] if self.run else self.nested


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def listed(place: str) -> Iterator[Found]:
    """Only what expcompile made. Links are listed too, since they keep what they lead to."""
    for entry in _entries(place):
        if entry.name in _STORES and not entry.is_symlink():
            for inner in _entries(entry.path):
                if inner.is_dir(follow_symlinks=False) and (kind := _kind(inner, _STORES[entry.name])):
                    yield Found(inner.path, kind)
        elif entry.is_symlink():
            yield Found(entry.path, RUN, "LINK", obstacle="it is a link")
        elif entry.is_dir() and (kind := _kind(entry, RUN)):
            yield Found(entry.path, kind)


def _kind(entry: os.DirEntry[str], kind: str) -> str:
    if entry.name.startswith("."):
        return LEFTOVER if entry.name.startswith(DELETING) else ""
    if kind == CODE:
        return kind if os.path.isfile(f"{entry.path}/.expcompile/digest") else ""
    if kind == REHEARSAL:  # which holds a run folder, and that run's output
        return kind if any(is_run_folder(inner.path) for inner in _entries(entry.path)) else ""
    if kind == ENV:
        return kind if re.fullmatch(r"\w+-[0-9a-f]{12}", entry.name) else ""
    if kind == OLD:
        return kind if entry.name.rpartition("-")[2].isdigit() else ""
    return kind if is_run_folder(entry.path) or os.path.exists(f"{entry.path}/{STARTED}") else ""


def survey(places: Sequence[str]) -> list[Found]:
    everything = [found for place in places for found in listed(place)]
    by_name: dict[str, list[Found]] = {}
    for found in everything:
        if found.kind == RUN and not found.obstacle:
            found.run = RunFolder.at(found.path)
            found.state, found.obstacle = ("", "") if found.run else ("DAMAGED", "its record cannot be read")
        paths = [attempt.folder for attempt in found.run.record.attempts if attempt.folder] if found.run else []
        for name in {found.name, *(os.path.basename(was) for was in paths if not os.path.lexists(was))}:  # if renamed
            by_name.setdefault(name, []).append(found)
    names = Names(by_name)
    for found in everything:
        named, own = _look_at(found, names), own_names(found.run)
        found.needs |= {other for name in named for other in by_name[name] if other.kind != RUN or name not in own}
        found.needs.discard(found)
        if found.kind == OLD:
            for owner in by_name.get(found.name.rpartition("-")[0], ()):
                owner.needs.add(found)
    _add_unnamed_needs([(found, found.run) for found in everything if found.run])
    holders = {found.run: found for found in everything if found.run}
    for run, rival in rivals(holders):
        holders[run].needs.add(holders[rival])
    note_states(everything, holds_locks=False)
    return everything


def own_names(run: RunFolder | None) -> set[str]:
    """A copy of a run names the original, but does not need it."""
    return {os.path.basename(attempt.folder) for attempt in run.record.attempts} if run else set()


def _look_at(found: Found, names: Names) -> set[str]:
    with contextlib.suppress(OSError):
        found.changed = os.lstat(found.path).st_mtime
        if found.state == "LINK":
            return names.within(os.readlink(found.path)) | names.at_the_top(found.path)
    contents = look_through(found.path, Names(()) if found.kind == ENV else names, found.kind in (CODE, ENV))
    if found.kind == LEFTOVER:
        found.size = contents.size
        return set()
    found.size, found.nested = contents.size, list(filter(None, map(RunFolder.at, contents.nested_runs)))
    found.obstacle = found.obstacle or contents.obstacle
    if len(found.nested) < len(contents.nested_runs):
        found.obstacle = "the record of a run within it cannot be read"
    if f"{os.getcwd()}/".startswith(f"{found.path}/"):
        found.obstacle = "you are in it"
    if found.kind == CODE and not found.obstacle:
        is_printed = (read_text(f"{found.path}/.expcompile/digest") or "").strip() == found.name
        found.obstacle = "a printed script runs it" if is_printed else output_in(found.path)
    if found.kind == ENV:
        found.obstacle = found.obstacle or _environment_in_use(found.path)
        return set()
    return contents.names.union(*map(names.at_the_top, contents.nested_runs))


def _environment_in_use(venv: str) -> str:
    """By what has no run folder to name it."""
    if is_locked(f"{venv}.lock"):
        return "it is being built"
    store, name = os.path.split(venv)
    if Names([name]).at_the_top(f"{os.path.dirname(store)}/.submitit"):
        return "an `executor()` has used it, and its functions may still run"
    project = read_text(f"{venv}/{BUILT}")
    same = [entry for entry in _entries(store) if project and read_text(f"{entry.path}/{BUILT}") == project]
    if same and max(same, key=lambda entry: entry.stat().st_mtime).name == name:
        return "it is the project's latest, which the next run or a printed script may use"
    return ""


def _add_unnamed_needs(runs: list[tuple[Found, RunFolder]]) -> None:
    """A job that waited for another run's; and the other folders of a sweep that was printed as several scripts."""
    by_job: dict[str, list[Found]] = {}
    printed: dict[str, list[tuple[Found, set[str], str | None]]] = {}
    for found, run in runs:
        for id in run.job_ids():
            by_job.setdefault(id, []).append(found)
        if run.record.attempts[0].by_hand and run.record.kind == "sweep":
            with contextlib.suppress(ExpcompileError):
                points = {task.folder for task in run.tasks()}
                printed.setdefault(run.record.name, []).append((found, points, run.record.source))
    for found, run in runs:
        awaited = {id for attempt in run.record.attempts for job in attempt.jobs for id in job.after}
        found.needs |= {other for id in awaited - set(run.job_ids()) for other in by_job.get(id, ())}
    for group in printed.values():
        for found, points, source in group:
            found.needs |= {
                other for other, its, its_source in group if its_source == source and its.isdisjoint(points)
            }


def note_states(everything: Sequence[Found], holds_locks: bool) -> None:
    """Gives an obstacle to all that is not known to have ended."""
    runs = [run for found in everything for run in found.runs]

    def busy() -> set[RunFolder]:
        return {run for run in runs if is_half_done(run.folder) or (not holds_locks and run.is_locked())}

    changing = busy()  # before and after, since the strict status takes a run that is being started for one that failed
    asked = statuses(runs, strict=True)[0]
    known = {status.run: status for status in (asked if holds_locks else with_rehearsals(asked))}
    changing |= busy() | {run for run in runs if run.refresh()}
    marked = procfs.marked()
    for found in everything:
        for run in found.runs:
            status = known.get(run)
            why = "a command is starting or changing it" if run in changing else _why_live(status, marked)
            found.obstacle = (why if run is found.run or not why else f"{run.folder}: {why}") or found.obstacle
            if run is found.run or found.kind == REHEARSAL:
                found.state = "PENDING" if run in changing else status.overall.state if status else "DAMAGED"
                ended = status.overall.end or found.changed if status and status.overall.has_ended else time.time()
                found.changed = max(run.attempt.started, ended if status else found.changed)


def _why_live(status: RunStatus | None, marked: list[procfs.Marked]) -> str:
    if not status:
        return "its files cannot be read"
    if status.silence or status.overall.state == UNKNOWN:
        return f"it may not have ended: {status.silence or status.overall.detail}"
    if not all(task.has_ended for task in (status.overall, *status.tasks)):
        return "it has not ended"
    if jobs := next(iter(status.live_jobs.values()), None):
        return f"job {jobs[0]} is still in the queue"
    if processes := procfs.started_by([status.run.folder], marked):
        return f"its process {min(processes)} still runs"
    return ""
