"""Where a running task's ranks are. The shell functions are those that the watchdog uses."""

import os
import subprocess
from collections.abc import Iterator

from expcompile.errors import UsageError
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import TaskStatus
from expcompile.runs.status import status_of
from expcompile.schedulers import scheduler_of
from expcompile.script.jinja import render

MAX_TASKS = 8
_NO_HOOK = (
    "A Python gives its stack if its run has `launch.watchdog` or a snapshot of the code, "
    "and if it reads PYTHONPATH. Has the program started yet?"
)


def stacks(run: RunFolder, only: str | None) -> Iterator[str]:
    """Of each running task, or of those whose folder has the name `only`."""
    status = status_of(run)
    tasks = [task for task in status.tasks if not only or only in task.folder.removeprefix(run.folder).split("/")]
    if not tasks:
        raise UsageError(f"{run.id} has no point, stage or worker `{only}`; `expcompile status` lists them")
    if not (running := [task for task in tasks if task.state == "RUNNING"]):
        raise UsageError(f"{only or run.id} is {tasks[0].state if only else status.overall.state}, so it has no stacks")
    for task in running[:MAX_TASKS]:
        heading = f"==> {os.path.relpath(task.folder, run.folder)} <==\n" if status.rows else ""
        yield heading + _stacks_of(run, task)
    if running[MAX_TASKS:]:
        yield f"{len(running) - MAX_TASKS:,} more tasks are running; choose one with --task.\n"


def _stacks_of(run: RunFolder, task: TaskStatus) -> str:
    nodes, environment = scheduler_of(run).reach(run, task)
    folder = run.origin + task.folder.removeprefix(run.folder)
    code = render("lib/stacks.sh", None) + 'cd "$1" 2>/dev/null; print_stacks "$2" "$3"'
    command = ["bash", "-c", code, "bash", run.record.workdir, folder, str(nodes)]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    text = done.stdout.decode(errors="replace")
    if text.startswith("no Python"):
        return text + (done.stderr.decode(errors="replace") or f"{_NO_HOOK}\n")
    return text
