"""One MLflow run: its `metrics` folder in a file store, or `DATABASE/RUN_ID` in an SQLite store.

A later job can take a run up again by its id, so what was logged after `until` is left out.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from expcompile.results.curves import Curve, Curves

_TAIL = 512


def metric_files(folder: str) -> list[str]:
    """A metric's name may have slashes, which make folders."""
    return [f"{parent}/{name}" for parent, _, names in sorted(os.walk(folder)) for name in sorted(names)]


def read_folder(path: str, start: int, until: float) -> Curves:
    """A line has a time, a value and a step. With a `start`, only the end of each file is read."""
    curves = {}
    for name in metric_files(path):
        with open(name, "rb") as file:
            skipped = file.seek(max(0, os.path.getsize(name) - _TAIL) if start else 0)
            lines = [line.split() for line in file.read().split(b"\n")[bool(skipped) : -1]]
        if rows := [row for row in lines if len(row) > 2 and int(row[0]) <= until * 1000]:
            curves[os.path.relpath(name, path)] = Curve([int(row[2]) for row in rows], [row[1] for row in rows])
    return curves


def _query(database: str, query: str, *values: object) -> list[Any]:
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True, timeout=2)) as store:
            return store.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise ValueError(str(error)) from None


def runs_in(database: str, run_id: str = "") -> list[tuple[str, float, int]]:
    """Of one run or of all: the id, when it last logged, and how much."""
    query = f"SELECT run_uuid, max(timestamp) / 1e3, count(*) FROM metrics WHERE run_uuid {'=' if run_id else '!='} ?"
    return _query(database, f"{query} GROUP BY run_uuid", run_id)


def read_database(path: str, start: int, until: float) -> Curves:
    database, run_id = os.path.split(path)
    table = "latest_metrics" if start else "metrics"
    query = (
        f"SELECT key, step, value, is_nan FROM {table} WHERE run_uuid = ? AND timestamp <= ? ORDER BY timestamp, step"
    )
    found: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for name, step, value, is_nan in _query(database, query, run_id, until * 1000):
        found[name][0].append(step)
        # It stores an infinity as the largest float, which must not win.
        found[name][1].append(math.nan if is_nan else value * math.inf if abs(value) > 1.79e308 else value)
    return {name: Curve(*columns) for name, columns in found.items()}
