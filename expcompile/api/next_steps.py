"""What to type after a run that did not succeed. Each line ends in a whole command, ready to paste."""

import math
import re
from typing import Any

from expcompile.api.run import Status
from expcompile.files import read_text
from expcompile.plan.tasks import Task
from expcompile.runs.control import resume_command, ways_to_confirm
from expcompile.runs.folder import RunFolder
from expcompile.runs.hydra_batches import is_batch
from expcompile.runs.rehearsal import NOT_STARTED, is_rehearsal
from expcompile.runs.states import UNCONFIRMED, TaskStatus
from expcompile.script.quoting import quote
from expcompile.settings.sbatch_options import clock, megabytes, seconds

_OF_THE_SET_UP = re.compile(r"cannot (activate|load the module)|env\.setup failed|conda")


def next_steps(run: RunFolder, status: Status) -> list[str]:
    overall, reference = status.overall, status.run.reference
    tasks = {f"{run.folder}/{task.folder}": task for task in run.tasks()}
    failed = [(tasks[state.folder], state) for state in status.failed_tasks if state.folder in tasks]
    whole = Task("", "", "", "", ""), overall
    retry, resume = f"expcompile retry {reference}", resume_command(run, reference)
    if run.has_project_moved:
        retry = resume
    for task, state in (pair for pair in failed or [whole] if pair[1].state == UNCONFIRMED):
        return [f"Next: expcompile logs {reference}{_log_choice(task, state)}", *ways_to_confirm(state)]
    if more := _doubled_limits(run, [whole] if run.has_one_job else failed):
        # A rerun keeps its code, which `--resume` would exchange for today's. The Hydra launcher's run may refuse that.
        if (run.record.snapshot and not run.record.snapshot_follows) or is_batch(run):
            resume = retry
        return [f"Next: {resume} {' '.join(map(quote, more))}", f"Or, with the same limits: {retry}"]
    # A run of the Hydra launcher, or of a mapping, has no file to edit.
    after_edit = [f"Or, after editing the experiment file: {resume}"] if run.record.source else []
    if is_rehearsal(run):
        return [f"Next: expcompile logs {reference}"]
    if overall.detail.startswith(NOT_STARTED):
        return [f"Next: expcompile logs {reference} --rehearsal", f"Then: {retry}", *after_edit]
    if overall.state == "CANCELLED":
        return [f"Next: {retry}"]
    if "not started" in overall.detail or overall.state != "FAILED":
        return [f"Next: {retry}", *after_edit]
    task, first = failed[0] if failed else whole
    logs = f"Next: expcompile logs {reference}{_log_choice(task, first)}"
    if _OF_THE_SET_UP.search(first.detail) and not first.detail.startswith(("exit status", "rank ")):
        how = "in the experiment file, and" if after_edit else "by adding overrides such as env.conda_env=NAME to"
        return [logs, f"Then correct `env` {how}: {resume}"]
    return [logs, f"Then: {retry}", *after_edit]


def _doubled_limits(run: RunFolder, failed: list[tuple[Task, TaskStatus]]) -> list[str]:
    """Overrides that give twice the time or memory to the jobs that ran out of it."""
    options = {id: script.options for script in run.record.scripts for id in script.launch_ids}
    is_wrapped = re.search(r"(?m)^['\"]?expcompile['\"]? *:", read_text(f"{run.folder}/config.yaml") or "")
    wanted: dict[str, float] = {}
    for task, state in failed:
        option, limit = _limit(state, options.get(task.launch_id, run.record.scripts[0].options))
        if not option or not 0 < limit < math.inf or f"slurm.{option}=" in task.label:
            continue
        # A dot in a stage's name would read as a further key, so such a stage goes by its position.
        stage = str(int(task.launch_id.split("_")[1]) - 1) if "." in task.stage else task.stage
        key = f"{'expcompile.' if is_wrapped else ''}{stage and f'launch.stages.{stage}.'}slurm.{option}"
        wanted[key] = max(wanted.get(key, 0), 2 * limit)
    return [
        f"{key}={clock(limit) if key.endswith('time') else f'{math.ceil(limit)}M'}" for key, limit in wanted.items()
    ]


def _limit(state: TaskStatus, options: dict[str, Any]) -> tuple[str, float]:
    if state.state == "TIMEOUT":
        return "time", seconds(str(options.get("time", ""))) or 60 * math.ceil((state.elapsed or 0) / 60)
    option = next((name for name in ("mem", "mem-per-cpu", "mem-per-gpu") if name in options), "")
    if state.state == "OUT_OF_MEMORY" and option:
        return option.replace("-", "_"), megabytes(str(options[option]))
    return "", 0


def _log_choice(task: Task, state: TaskStatus) -> str:
    if not task.folder:
        return f" --rank {rank[1]}" if (rank := re.match(r"rank (\d+)", state.detail)) else ""
    worker = f" --worker {task.params['worker']}" if task.parent else ""
    point = f" --point {task.point_id}" if task.folder.startswith("points/") else ""
    return point + (f" --stage {quote(task.stage)}{worker}" if task.stage else "")
