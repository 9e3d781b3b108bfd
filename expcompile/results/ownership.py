"""Which task wrote a metric file.

A file in a task's folder is its own. Elsewhere, points share `lightning_logs` or `mlruns`, and runs write over each
other. There the task must have noted the file as it opened it (templates/snapshot/expcompile_metrics.py), or its config
must name the place. And no other task may have written to it since. In doubt, a file is nobody's.
"""

from __future__ import annotations

import contextlib
import glob
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from expcompile.files import read_text
from expcompile.plan.tasks import Task
from expcompile.results.files import MetricFile, files_at, files_in
from expcompile.results.readers import MLFLOW_READERS, NAMED_FOR_ONE_RUN
from expcompile.runs.folder import CLAIM, STATUS, DamagedRunError, RunFolder, StatusFile, read_status
from expcompile.runs.states import TaskStatus
from expcompile.runs.status import status_of

if TYPE_CHECKING:
    from expcompile.results.settings import Settings

NOTED = "opened.tsv"
_OURS = ("attempts", "claim", "ranks", "conf", "code", "queue", "slurm", "points", "search")
_CLOCKS_DIFFER = 2  # seconds, between two file servers


class Claim(NamedTuple):
    """That a task may have written a file, from this time on."""

    file: MetricFile
    since: float
    why: str  # `noted` by the job, `named` by the user, or in a `folder` that is named


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


class Owners:
    """The tasks of one run, among those of all the runs beside it. `files` are named besides `launch.results`."""

    def __init__(self, run: RunFolder, files: tuple[str, ...] = ()) -> None:
        self.run, self._files = run, files
        self._claims: dict[str, list[Claim]] = {}
        self._places: dict[tuple[str, bool], list[MetricFile]] = {}
        self.left_out: dict[str, str] = {}  # why, by path

    @cached_property
    def settings(self) -> Settings:
        from expcompile.results.settings import Settings

        return Settings(self.run)

    @cached_property
    def config_text(self) -> str:
        return " ".join([read_text(f"{self.run.folder}/config.yaml") or "", *self.run.record.overrides])

    def listed(self, key: str) -> list[str]:
        """From `launch.results`. Most files have none, and need not be parsed."""
        return self.settings.listed(key) if re.search(r"results[\"']?\s*[:.=]", self.config_text) else []

    @cached_property
    def _names_files(self) -> bool:
        return bool(self._files or self.listed("files"))

    def files_of(self, task: Task, status: TaskStatus | None = None) -> list[MetricFile]:
        """Without a `status`, a task that has recorded no end is taken to be running."""
        found = {file.path: file for file in self._own_files(self.run.folder_of(task))}
        for claim in self._claims_of(task, bool(found)):
            if (doubt := self._doubt(claim, task, status)) is None:
                is_open = claim.file.kind in MLFLOW_READERS
                until = _end(self.run.folder_of(task), status) + _CLOCKS_DIFFER if is_open else math.inf
                found[claim.file.path] = claim.file._replace(until=until)
            elif doubt:
                self.left_out[claim.file.path] = doubt
        return list(found.values())

    def _own_files(self, folder: str) -> Iterator[MetricFile]:
        return files_in(folder, (*_OURS, "stages") if self.run.record.stages else _OURS)

    def shared_files(self, tasks: list[Task], claimed: set[str]) -> list[MetricFile]:
        """What a pipeline's stages wrote into the run's folder or the point's, which they all see."""
        places = sorted({task.folder.partition("stages/")[0] for task in tasks}) if self.run.record.stages else []
        places = [place for place in places if place] or places  # a stage that gathers may write beside the points
        folders = [f"{self.run.folder}/{place}".rstrip("/") for place in places]
        parents = {task.parent for task in tasks if task.parent}
        files = [file for folder in folders for file in self._own_files(folder)]
        files += [file for parent in sorted(parents) for file in files_in(f"{self.run.folder}/{parent}", _OURS)]
        return [file for file in files if not {file.path, os.path.realpath(file.path)} & claimed]

    def _doubt(self, claim: Claim, task: Task, status: TaskStatus | None) -> str | None:
        """None if the file is the task's. Empty if it is plainly another's, which needs no word."""
        file, folder, is_noted = claim.file, self.run.folder_of(task), claim.why == "noted"
        if not claim.since or (is_noted and file.kind in NAMED_FOR_ONE_RUN):
            return None
        if file.modified > _end(folder, status) + _CLOCKS_DIFFER * is_noted:
            return "" if claim.why == "folder" else "something wrote to it after the point or run had ended"
        for owners, rival, other in self._all_claims[file.path]:
            its_folder = owners.run.folder_of(rival)
            if its_folder == folder or (owners is self and _is_one_row(task, rival)):
                continue
            would_have_noted = is_noted and other.why != "noted" and _takes_notes(its_folder)
            if not would_have_noted and owners._end_of(rival) >= claim.since:
                is_others = claim.why == "folder" and other.why == "noted"
                return "" if is_others else "another point or run may have written to it too"
        return None

    def _end_of(self, task: Task) -> float:
        folder = self.run.folder_of(task)
        return _end(folder, self._statuses.get(folder) if _status_file(folder).end is None else None)

    @cached_property
    def _statuses(self) -> dict[str, TaskStatus]:
        return {task.folder: task for task in status_of(self.run).tasks}

    @cached_property
    def _all_claims(self) -> dict[str, list[tuple[Owners, Task, Claim]]]:
        """By path, those of every task that was still running when this run began."""
        index = defaultdict(list)
        beside = glob.glob(f"{glob.escape(os.path.dirname(self.run.folder))}/*")
        live = (folder for folder in beside if _end(folder, None) >= self.run.record.created)
        others = filter(None, (RunFolder.at(folder) for folder in live if folder != self.run.folder))
        for owners in (self, *(Owners(run, self._files) for run in others)):
            with contextlib.suppress(DamagedRunError):
                for task in owners.run.tasks():
                    folder = owners.run.folder_of(task)
                    if owners is self or _end(folder, None) >= self.run.record.created:
                        for claim in owners._claims_of(task):
                            index[claim.file.path].append((owners, task, claim))
        return index

    def _claims_of(self, task: Task, has_own_files: bool | None = None) -> list[Claim]:
        if task.folder not in self._claims:
            folder = self.run.folder_of(task)
            notes = self._notes(folder)
            claims = [_as_noted(file, *note) for path, note in notes.items() for file in files_at(path)]
            has_own_files = any(self._own_files(folder)) if has_own_files is None else has_own_files
            guesses = not claims and not (has_own_files and _takes_notes(folder))
            by_path = {claim.file.path: claim for claim in claims}
            for claim in self._named(task, guesses) if guesses or self._names_files else ():
                note = notes.get(claim.file.path)
                by_path.setdefault(claim.file.path, _as_noted(claim.file, *note) if note else claim)
            self._claims[task.folder] = list(by_path.values())
        return self._claims[task.folder]

    def _notes(self, folder: str) -> dict[str, tuple[float, int]]:
        """By path: since when the task has written to it, and from which byte."""
        first: dict[str, tuple[float, int]] = {}
        for line in (read_text(f"{folder}/{NOTED}") or "").split("\n")[:-1]:
            with contextlib.suppress(ValueError):
                time, size, path = line.split("\t", 2)
                if path not in first or not int(size):  # what was there before it was emptied does not matter
                    first[path] = float(time), int(size)
        notes, inside = {self._today(path): note for path, note in first.items()}, first and os.path.realpath(folder)
        return {path: note for path, note in notes.items() if not path.startswith(f"{inside}/")}

    def _today(self, path: str) -> str:
        """Output moves from the snapshot to the project, and the project may have moved with its runs."""
        if (in_copy := re.fullmatch(r".*/\.snapshots/[^/]+(/.*)", path)) and not _exists(path):
            path = in_copy[1]
        if self.run.origin != self.run.folder:
            moved = os.path.normpath(f"{self.run.folder}/{os.path.relpath(path, self.run.origin)}")
            path = moved if _exists(moved) else path
        return os.path.realpath(path)

    def _named(self, task: Task, guesses: bool) -> Iterator[Claim]:
        folder = self.run.folder_of(task)
        own, inside = _status_file(folder), f"{os.path.realpath(folder)}/"
        if own.start is None:
            return
        claimed = _modified(f"{folder}/{CLAIM}")  # status.txt has only whole seconds
        since = claimed if own.start < claimed < own.start + 1 else own.start
        for place, is_named, why in self._places_of(task, own.job, guesses):
            if (key := (os.path.realpath(place), is_named)) not in self._places:
                self._places[key] = list(files_at(*key))
            for file in self._places[key]:
                if file.path.startswith(inside):
                    yield Claim(file._replace(path=f"{folder}/{file.path.removeprefix(inside)}"), 0, why)
                elif file.modified >= since:
                    yield Claim(file, since, why if file.path == key[0] else "folder")

    def _places_of(self, task: Task, job: str, guesses: bool) -> Iterator[tuple[str, bool, str]]:
        """Each path, whether the user has named it, and the reason for a claim to it."""
        folder, settings = self.run.folder_of(task), self.settings
        if guesses and job.isdigit() and self.run.record.fingerprint:
            yield f"{self.workdir}/lightning_logs/version_{job}", False, "folder"
        for text in settings.filled(settings.output_paths, task, job) if guesses else ():
            place = os.path.normpath(os.path.join(self.workdir, re.sub(r"^(file:(//)?|sqlite:///)", "", text)))
            if not f"{self.workdir}/".startswith(f"{place.rstrip('/')}/"):  # all kinds of things lie in the project
                yield place, False, "folder"
        for text in settings.filled(settings.named_files(self._files), task, job):
            if "${" in text:
                self.left_out[text] = "only the job could fill that in"
            for base in (folder, f"{folder}/hydra", self.workdir):
                yield from ((path, True, "folder") for path in glob.glob(os.path.join(glob.escape(base), text)))
                yield os.path.join(base, text), True, "named"

    @cached_property
    def workdir(self) -> str:
        return self._today(self.run.record.workdir)


def rivals(runs: Iterable[RunFolder]) -> Iterator[tuple[RunFolder, RunFolder]]:
    """Each run and another without whose folder it would be given a file that both have written."""
    writers = defaultdict(list)
    for owners in map(Owners, runs):
        with contextlib.suppress(DamagedRunError):
            for task in owners.run.tasks():
                for path, (since, _) in owners._notes(owners.run.folder_of(task)).items():
                    writers[path].append((owners, task, since))
    for path, own in writers.items():
        if len({owners for owners, _, _ in own}) > 1 and (modified := _modified(path)):
            with contextlib.suppress(DamagedRunError):
                spans: dict[RunFolder, tuple[float, float]] = {}
                for owners, task, since in own:
                    first, last = spans.get(owners.run, (math.inf, 0))
                    spans[owners.run] = min(first, since), max(last, owners._end_of(task))
                for run, (since, end) in spans.items():
                    if modified <= end + _CLOCKS_DIFFER:
                        yield from ((run, other) for other in spans if other is not run and spans[other][1] >= since)


def _is_one_row(task: Task, other: Task) -> bool:
    """As all stages of a pipeline are, and those of one point of a study."""
    return bool(task.stage) and task.folder.partition("stages/")[0] == other.folder.partition("stages/")[0]


def _as_noted(file: MetricFile, since: float, start: int) -> Claim:
    return Claim(file._replace(start=start if start <= file.size else 0), since, "noted")


def _exists(path: str) -> bool:
    """A run in an MLflow database has a path below that file."""
    return os.path.exists(path) or os.path.isfile(os.path.dirname(path))


def _takes_notes(folder: str) -> bool:
    """It ran in a snapshot."""
    return os.path.exists(f"{folder}/code.txt")


def _status_file(folder: str) -> StatusFile:
    try:
        return read_status(folder)
    except DamagedRunError:
        return StatusFile()


def _end(folder: str, status: TaskStatus | None) -> float:
    """By the file server's clock where that is known, since the metric files' times are too."""
    if _status_file(folder).end is not None:
        return _modified(f"{folder}/{STATUS}")
    if not status or not status.has_ended:
        return math.inf
    signs = (_modified(f"{folder}/{name}") for name in (STATUS, NOTED, "log.out", "log.err"))
    return max((status.end or 0) + 1, *signs)
