"""Each task's metrics boiled down to one value each, and remembered in the run folder until its files change."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from typing import Any, NamedTuple

from expcompile.errors import UsageError
from expcompile.files import read_text, write_atomic
from expcompile.results.curves import Curves, Reading
from expcompile.results.metrics import Sources
from expcompile.runs.folder import RunFolder, file_mode

CACHE = ".results.json"
_FORMAT = 1  # raise it when a reader changes what it gives

Summary = dict[str, Reading]


class Best(NamedTuple):
    """The step at which this metric reaches its `min` or `max`."""

    metric: str
    goal: str


def _summary(curves: Curves, best: Best | None) -> Summary:
    if not best or best.metric not in curves:
        return {name: curve.last for name, curve in curves.items()}
    chosen = curves[best.metric].best(best.goal)
    readings = {name: curve.last if chosen.step is None else curve.at(chosen.step) for name, curve in curves.items()}
    return {name: reading for name, reading in readings.items() if reading} | {best.metric: chosen}


class Summaries:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._path, self._has_changed = run, f"{run.folder}/{CACHE}", False
        self._known: dict[str, Any] = {}
        with contextlib.suppress(ValueError, TypeError):
            self._known = dict(json.loads(read_text(self._path) or ""))

    def of(self, folder: str, sources: Sources, best: Best | None, notes: list[str]) -> Summary:
        facts = (_FORMAT, sorted(sources.files.items()), [p.pattern for p in sources.patterns], sources.is_finished)
        stamp, question = hashlib.blake2s(ascii(facts).encode(), digest_size=8).hexdigest(), " ".join(best or ["last"])
        entry = self._known.get(folder)
        if not isinstance(entry, dict) or entry.get("stamp") != stamp:
            entry = {"stamp": stamp}
        if question not in entry:
            problems: list[str] = []
            entry[question] = _summary(sources.read(problems), best)
            notes += problems
            if not problems:  # which may pass
                self._known[folder], self._has_changed = entry, True
        return {name: Reading(*reading) for name, reading in entry[question].items()}

    def save(self) -> None:
        """Reading needs no right to write, and puts nothing into another user's run."""
        with contextlib.suppress(OSError, UsageError):
            if self._has_changed and os.stat(self._run.folder).st_uid == os.getuid():
                write_atomic(self._path, json.dumps(self._known), file_mode(CACHE, self._run.record))
