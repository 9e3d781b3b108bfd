"""Each task's metrics boiled down to one value each, and remembered in the run folder until its files change."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from expcompile.errors import UsageError
from expcompile.files import read_text, write_atomic
from expcompile.results.curves import Curves, Reading
from expcompile.results.files import MetricFile
from expcompile.results.metrics import Sources
from expcompile.results.readers.text import end_has_every_column
from expcompile.results.side_by_side import side_by_side
from expcompile.runs.folder import RunFolder, file_mode

CACHE = ".results.json"
_FORMAT = 3  # raise it when a reader changes what it gives
_END = 16 << 10
_BYTES_TO_SHARE = 16 << 20  # among several processes

Summary = dict[str, Reading]


class Best(NamedTuple):
    """The step at which this metric reaches its `min` or `max`."""

    metric: str
    goal: str


def _summary(curves: Curves, best: Best | None) -> Summary:
    if not best or best.metric not in curves:
        return {name: curve.last for name, curve in curves.items()}
    ranked = curves[best.metric]
    if (chosen := ranked.best(best.goal)).step is None:
        return _summary(curves, None) | {best.metric: chosen}
    # Row numbers and steps are not comparable.
    alike = {name: c for name, c in curves.items() if c.is_numbered == ranked.is_numbered or len(c.steps) == 1}
    readings = {name: curve.at(chosen.step) for name, curve in alike.items()}
    return {name: reading for name, reading in readings.items() if reading} | {best.metric: chosen}


def _end_of(file: MetricFile) -> MetricFile:
    """Where only the last values are wanted, most of a long table need not be parsed."""
    start = file.size - _END
    is_enough = file.kind == "csv" and start > file.start + 2 * _END and end_has_every_column(file.path, start)
    return file._replace(start=start) if is_enough else file


class Summaries:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._path = run, f"{run.folder}/{CACHE}"
        self._known: dict[str, Any] = {}
        with contextlib.suppress(ValueError, TypeError):
            self._known = dict(json.loads(read_text(self._path) or ""))

    def _entry(self, folder: str, sources: Sources) -> dict[str, Any]:
        """The answers that still hold, by question."""
        facts = (_FORMAT, sorted(sources.files.items()), [p.pattern for p in sources.patterns], sources.is_finished)
        stamp, known = hashlib.blake2s(ascii(facts).encode(), digest_size=8).hexdigest(), self._known.get(folder)
        return known if isinstance(known, dict) and known.get("stamp") == stamp else {"stamp": stamp}

    def of_all(self, sources: Mapping[str, Sources], best: Best | None) -> Iterator[tuple[Summary, list[str]]]:
        """For each folder, its summary and what could not be read. A process holds one task's rows at a time."""
        question, problems = " ".join(best or ["last"]), {}
        entries = {folder: self._entry(folder, own) for folder, own in sources.items()}
        unread = [folder for folder, entry in entries.items() if question not in entry]

        def read(folder: str) -> tuple[Summary, list[str]]:
            notes: list[str] = []
            own = sources[folder]
            files = own.files if best else {_end_of(file): stage for file, stage in own.files.items()}
            return _summary(own._replace(files=files).read(notes), best), notes

        is_much = sum(file.size for folder in unread for file in sources[folder].files) > _BYTES_TO_SHARE
        for folder, (summary, notes) in zip(unread, (side_by_side if is_much else map)(read, unread), strict=True):
            entries[folder], problems[folder] = entries[folder] | {question: summary}, notes
            if not notes:  # which may pass
                self._known[folder] = entries[folder]
        if not all(problems.values()):
            self._save()
        for folder, entry in entries.items():
            yield {name: Reading(*reading) for name, reading in entry[question].items()}, problems.get(folder, [])

    def _save(self) -> None:
        """Reading needs no right to write, and puts nothing into another user's run."""
        with contextlib.suppress(OSError, UsageError):
            if os.stat(self._run.folder).st_uid == os.getuid():
                write_atomic(self._path, json.dumps(self._known), file_mode(CACHE, self._run.record))
