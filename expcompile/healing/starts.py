"""The record of each start of a task that has `launch.retry`. The job writes it, in the task's `starts/JOB.N/`."""

import contextlib
import json
import os
from typing import NamedTuple

from expcompile.files import list_folder, read_text, write_atomic
from expcompile.phrases import one_line
from expcompile.runs.states import RunStatus


class Start(NamedTuple):
    """One start of a task's job. Once the job has started again, `folder` holds its ranks' logs and its stacks."""

    folder: str
    job: str
    restarts: int  # before it
    nodes: str
    start: float
    end: float | None = None
    cause: str = ""
    group: str = ""  # of causes, as `launch.retry.on` names it
    node: str = ""  # at fault
    action: str = ""  # what was done about it, or why nothing was
    retried: bool = False  # it counts towards `launch.retry.max`
    refused: str = ""  # Slurm's answer, if it did not grant what the next start needs

    def save(self) -> None:
        fields = {name: value for name, value in self._asdict().items() if name != "folder"}
        write_atomic(f"{self.folder}/start.json", json.dumps(fields, indent=1) + "\n")


def starts_of(task_folder: str) -> list[Start]:
    """Oldest first."""
    found = []
    for folder in (f"{task_folder}/starts/{name}" for name in list_folder(f"{task_folder}/starts")):
        with contextlib.suppress(ValueError, TypeError):  # its node went down while it was written
            found.append(Start(folder, **json.loads(read_text(f"{folder}/start.json") or "")))
    return sorted(found, key=lambda start: start.start)


def history(status: RunStatus, most: int = 10) -> list[str]:
    """A line for each of the last starts that fell short."""
    lines = [
        one_line(f"{task.label} start {start.restarts + 1} on {start.nodes}: {start.cause}; {start.action}").lstrip()
        for task in status.tasks
        if task.restarts or task.state not in ("COMPLETED", "RUNNING")
        for start in starts_of(task.folder)
        if start.cause and start.job == task.job
    ]
    return lines[-most:] + [f"and {len(lines) - most:,} more, in each task's starts/"] * (len(lines) > most)


def set_aside(task_folder: str, start: Start) -> None:
    for name in ("ranks", "stacks.txt"):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{task_folder}/{name}", f"{start.folder}/{name}")
