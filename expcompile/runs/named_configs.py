"""Holding the config files that a task's values name, such as `deepspeed: ds.json`, against the copies that it read."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

from expcompile.errors import ConfigError, Location
from expcompile.files import read_text
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.code_versions import code_run_by
from expcompile.runs.folder import RunFolder, read_status
from expcompile.yaml.nodes import strings, to_python
from expcompile.yaml.reader import parse
from expcompile.yaml.words import expanded

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".gin")


def read_other_files(run: RunFolder, plan: Plan) -> Callable[[LaunchPlan, Task], bool]:
    """Asked for each task. No fingerprint can: only running shows which of these files are output."""
    store = f"{os.path.dirname(run.folder)}/.snapshots"
    copies = {v.digest: f"{store}/{os.path.basename(v.snapshot)}" for v in run.record.code_versions if v.snapshot}
    now, then = map(os.path.realpath, (expanded(plan.config.program.workdir), run.record.workdir))
    names = {launch_plan.id: _names(launch_plan) for launch_plan in plan.launch_plans}

    @cache
    def written(copy: str) -> set[str]:
        return {*(read_text(f"{copy}/.expcompile/written") or "").split("\n")}

    @cache
    def times() -> list[tuple[float, float]]:
        """When the tasks ran whose writes a snapshot does not see, since they need not be Python."""
        if not any(launch_plan.config.settings.launch.command for launch_plan in plan.launch_plans):
            return []
        found = (read_status(run.folder_of(task)) for task in run.tasks())
        return [(own.start, (own.end or own.start) + 1) for own in found if own.start]

    @cache
    def was_edited(copy: str, workdir: str, name: str) -> bool:
        path = os.path.realpath(os.path.join(workdir, os.path.expanduser(name)))
        old = os.path.normpath(os.path.join(then, os.path.relpath(path, now)))
        if not (os.path.isfile(copy + old) and os.path.isfile(path)) or old in written(copy):
            return False
        if os.path.samefile(copy + old, path) or _values(copy + old) == _values(path):
            return False
        is_own = path == os.path.realpath(plan.config.document.file)
        return not is_own and not any(start <= os.path.getmtime(path) <= end for start, end in times())

    def differs(launch_plan: LaunchPlan, task: Task) -> bool:
        if not (own := [*names[launch_plan.id], *(value for value in task.values if value.endswith(_SUFFIXES))]):
            return False
        copy, workdir = copies.get(code_run_by(run, task)), launch_plan.config.program.workdir
        return copy is not None and any(was_edited(copy, expanded(workdir), name) for name in own)

    return differs


def _names(launch_plan: LaunchPlan) -> list[str]:
    config = launch_plan.config
    launch, hydra = config.settings.launch, config.hydra
    texts = list(map(expanded, (*launch.command, *config.flags, *launch.args, *launch.launcher_args)))
    if config.program.style in ("file", "hydra"):
        texts += [node.text for _, node in strings((hydra and hydra.composed) or config.content)]
    return [text.rpartition("=")[2] for text in texts if text.endswith(_SUFFIXES) and "\0" not in text]


def _values(path: str) -> str:
    """The file without its layout and comments, where it reads as YAML or JSON."""
    text = read_text(path) or ""
    try:
        tree = parse(text, Location(""), [])
    except ConfigError:
        return text
    return repr(to_python(tree)) if tree and tree.text is None else text
