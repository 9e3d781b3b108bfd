"""Finding the metric files in a folder."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from expcompile.results.readers import kind_of, mlflow

MAX_ENTRIES = 50_000  # that are looked at below one folder, the nearest first
_MLFLOW_RUN = re.compile(r"/[0-9a-f]{32}/metrics$")
_NO_METRICS = {"__pycache__", "site-packages", "node_modules", "artifacts", "media"}


class MetricFile(NamedTuple):
    path: str
    kind: str  # the name of its reader
    modified: float
    size: int
    start: int = 0  # what lies before this byte is an older run's
    until: float = math.inf  # and what MLflow logged after this time is a later one's


def stated(path: str, kind: str) -> Iterator[MetricFile]:
    with contextlib.suppress(OSError):
        names = mlflow.metric_files(path) if kind == "mlflow" else [path]
        if facts := list(map(os.stat, names)):
            yield MetricFile(path, kind, max(one.st_mtime for one in facts), sum(one.st_size for one in facts))


def _runs_in(database: str, run_id: str = "") -> list[MetricFile]:
    try:
        runs = mlflow.runs_in(database, run_id)
    except ValueError:  # the reader will say why
        runs = [(run_id, os.path.getmtime(database), 0)]
    return [MetricFile(f"{database}/{id}", "mlflow database", logged, count) for id, logged, count in runs]


def files_at(path: str, is_named: bool = False) -> Iterator[MetricFile]:
    """A file, an MLflow run, or all that a folder or an MLflow database holds."""
    if _MLFLOW_RUN.search(path):
        yield from stated(path, "mlflow")
    elif os.path.isdir(path):
        yield from files_in(path)
    elif os.path.isfile(os.path.dirname(path)):
        yield from _runs_in(*os.path.split(path))
    elif not os.path.isfile(path):
        return
    elif path.endswith((".db", ".sqlite")):
        yield from _runs_in(path)
    elif kind := kind_of(os.path.basename(path), is_named):
        yield from stated(path, kind)


def files_in(top: str, skipped: Collection[str] = ()) -> Iterator[MetricFile]:
    """It follows no link, and enters no other run's folder. `skipped` are names in `top` itself."""
    folders, room = deque([top]), MAX_ENTRIES
    while folders and room > 0:
        folder = folders.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, MAX_ENTRIES // 10))
        except OSError:
            continue
        room -= len(entries)
        if folder != top and {"submit.sh", "record.json"} <= {entry.name for entry in entries}:
            continue
        for entry in entries:
            name = entry.name
            if name[0] == "." or name in _NO_METRICS or (folder == top and name in skipped) or entry.is_symlink():
                continue
            if name == "mlflow.db" or (name == "metrics" and _MLFLOW_RUN.search(entry.path)):
                yield from files_at(entry.path)
            elif entry.is_dir():
                folders.append(entry.path)
            elif (kind := kind_of(name)) and entry.is_file():
                yield from stated(entry.path, kind)
