"""What the last runs of an experiment say of the request that it makes now. Only `check` asks."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from expcompile.errors import ExpcompileError, Problem, warning
from expcompile.plan.launch.directives import GPU_OPTIONS, folder_name
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.planner import slurm_job_scripts
from expcompile.settings.experiment_file import Document, from_file
from expcompile.yaml.nodes import Scalar, dotted, walk

if TYPE_CHECKING:
    from expcompile.runs.folder import RunFolder
    from expcompile.usage.changes import Change

_OPENED, _USED = 20, 5  # of the latest runs
_MOST_TASKS = 2000  # over the runs that are used, since each task's status is read
_PATIENCE = 3  # seconds for sacct, which is asked only once for each job that has ended
_PROGRAM = ("script", "module", "command", "args", "sweep", "stages", "procs_per_node")
# A run that differs in anything else, such as a trial with `steps=10`, says nothing of what this one needs.
_COSTS_THE_SAME = re.compile(
    r"(^|[._])(seeds?|lr|learning_rate|weight_decay|wd|dropout|momentum|slurm|max_parallel)(\.|$)"
)


def from_earlier_runs(plan: Plan, may_ask: bool) -> list[Problem]:
    """Without `may_ask`, only files are read. A damaged run is no problem of the file."""
    prefix = f"{folder_name(plan.config.settings.name)}_"
    with contextlib.suppress(OSError, ExpcompileError), os.scandir(plan.config.output_dir) as entries:
        found = [entry for entry in entries if re.fullmatch(rf"{re.escape(prefix)}\d[\d.+-]*", entry.name)]
        newest = sorted(found, key=lambda entry: entry.stat(follow_symlinks=False).st_mtime)[-_OPENED:]
        return list(_problems(plan, [entry.path for entry in newest], may_ask)) if newest else []
    return []


def _problems(plan: Plan, folders: list[str], may_ask: bool) -> Iterator[Problem]:
    from expcompile.runs.folder import RunFolder
    from expcompile.runs.states import ENDED
    from expcompile.usage.changes import changes_for
    from expcompile.usage.jobs import JobUsage, jobs_of, request_of
    from expcompile.usage.summary import accounted

    opened = sorted(filter(None, map(RunFolder.at, folders)), key=lambda run: run.attempt.started, reverse=True)
    alike = (run for run in opened if (run.attempt.task_count or 0) <= _MOST_TASKS and _is_alike(run, plan))
    runs = list(itertools.islice(alike, min(_USED, _MOST_TASKS // len(plan.tasks))))
    rows = accounted(runs, _PATIENCE if may_ask else 0, lambda note: None)
    history = {run: jobs_of(run, rows[run], None) for run in runs}
    scripts = slurm_job_scripts(plan, chained=True)
    for script in scripts:
        stage = script.launch_plans[0].stage
        request, ids = request_of(script.directives), {launch.id for launch in script.launch_plans}
        part = stage.name if stage else script.script if scripts[1:] else ""
        jobs: list[JobUsage] = []
        is_done = False
        for run, all_jobs in history.items():
            own = [job for job in all_jobs if job.part == part and job.gpus == request.gpus * request.nodes]
            own = [job for job in own if job.nodes == request.nodes and job.state in (*ENDED, "REQUEUED")]
            tasks = (task for task in run.tasks() if task.launch_id in ids)
            has_finished = all(run.status_file(task).state == "COMPLETED" for task in tasks)
            if own and (has_finished or not is_done):  # a success makes the failures before it stale
                jobs, is_done = [*own, *jobs], is_done or has_finished
        is_done = is_done and all(job.state == "COMPLETED" for job in jobs if job.is_latest)
        changes = changes_for(jobs, script.directives, is_done, script.pack == 1)
        yield from (problem for change in changes for problem in _as_problem(change, script.launch_plans[0]))


def _as_problem(change: Change, launch: LaunchPlan) -> Iterator[Problem]:
    origin, is_gpu = launch.config.origins.get(change.key), change.key == "launch.num_gpus"
    is_chosen = origin and origin.origin != "site"
    if (
        is_chosen or is_gpu or change.is_more or change.key == "slurm.time"
    ):  # a site may hand out CPUs and memory itself
        code = "unused-gpu" if is_gpu else "limit-exceeded" if change.is_more else "oversized-request"
        stage, key = f"stage `{launch.stage.name}`" if launch.stage else "", change.key
        message = f"{stage and f'{stage} of '}{change.run}{change.reason.removeprefix('it')}"
        fix = f"Set `{key.removeprefix('launch.') if stage else key}: {change.value}`{stage and f' in {stage}'}."
        if is_gpu and any(launch.config.settings.slurm.get(option) for option in ("gres", *GPU_OPTIONS)):
            fix += " Ask for no more than that under `slurm`."
        yield warning(code, message, origin if is_chosen else launch.config.at(), fix)


def _is_alike(run: RunFolder, plan: Plan) -> bool:
    """Whether it did as much work as the plan would."""
    try:
        if run.record.name != plan.config.settings.name or run.record.kind != plan.kind:
            return False
        if {task.fingerprint for task in run.tasks()} == {task.fingerprint for task in plan.tasks}:
            return True
        then = from_file(f"{run.folder}/config.yaml").with_overrides(run.record.overrides)
    except ExpcompileError:
        return False
    return _work(then) == _work(plan.config.document)


def _work(document: Document) -> dict[str, object]:
    trees = (*walk(document.content), *walk(document.meta.section("launch").only(*_PROGRAM), ("launch",)))
    values: dict[str, object] = {dotted(path): node.text for path, node in trees if isinstance(node, Scalar)}
    for override in (override for override in document.content_overrides if isinstance(override, str)):
        key, _, value = override.lstrip("+").partition("=")
        values[key] = value
    return {key: value for key, value in values.items() if not _COSTS_THE_SAME.search(key)}
