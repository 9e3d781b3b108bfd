"""Which running tasks have shown no sign of life for long."""

import contextlib
import os
import time
from collections.abc import Iterator
from itertools import islice

from expcompile.runs.states import RunStatus, TaskStatus

LONG = 30 * 60  # seconds
MAX_FILES = 5000  # of one task


def _changes(folder: str) -> Iterator[float]:
    """When its files changed; the logs come first. templates/lib/watchdog.sh.j2 passes over the same names."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("wandb", "attempts", "starts") and name[0] != "."]
        for name in sorted(files, key=lambda name: not name.startswith("log.")):
            with contextlib.suppress(OSError):
                if name[0] != "." and not name.endswith(("record.json", "ended.json")):  # `status` writes these
                    yield os.path.getmtime(f"{parent}/{name}")


def silent_for(task: TaskStatus) -> float:
    """In seconds; 0 unless that is long."""
    now, newest = time.time(), task.start
    if task.state != "RUNNING" or newest is None or now - newest < LONG:
        return 0
    for changed in islice(_changes(task.folder), MAX_FILES):
        if now - (newest := max(newest, changed)) < LONG:
            return 0
    return now - newest


def with_silence(status: RunStatus) -> RunStatus:
    def marked(task: TaskStatus, text: str) -> TaskStatus:
        return task._replace(detail="; ".join(filter(None, (text, task.detail))))

    def text(silence: float) -> str:
        return f"silent for {silence // 3600:.0f}:{silence // 60 % 60:02.0f} h" if silence else ""

    silences = [silent_for(task) for task in status.tasks]
    if not (count := sum(map(bool, silences))):
        return status
    overall = f"{count:,} {text(min(filter(None, silences)))}" if status.rows else text(silences[0])
    tasks = [marked(task, text(silence)) for task, silence in zip(status.tasks, silences, strict=True)]
    return status._replace(overall=marked(status.overall, overall), tasks=tasks)
