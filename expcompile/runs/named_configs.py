"""Holding the config files that a task's values name, such as `deepspeed: ds.json`, against the copies that it read."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

from expcompile.errors import ConfigError, Location
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder, read_status, read_text
from expcompile.yaml.nodes import strings, to_python
from expcompile.yaml.reader import parse
from expcompile.yaml.words import expanded

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".gin")


def read_other_files(run: RunFolder, plan: Plan) -> Callable[[LaunchPlan, Task], bool]:
    """Tells it for a task. No fingerprint can: only running shows which of these files are output."""
    store = f"{os.path.dirname(run.folder)}/.snapshots"
    versions = run.record.get("code_versions", ())
    copies = {v["digest"]: f"{store}/{os.path.basename(v['snapshot'])}" for v in versions if v["snapshot"]}
    now, then = map(os.path.realpath, (expanded(plan.config.program.workdir), run.record.get("workdir", "/")))
    names = {step.id: _names(step) for step in plan.launch_plans}

    @cache
    def written(copy: str) -> set[str]:
        return {*(read_text(f"{copy}/.expcompile/written") or "").split("\n")}

    @cache
    def times() -> list[tuple[float, float]]:
        """When the tasks ran whose writes a snapshot does not see, since they need not be Python."""
        if not any(step.config.settings.launch.command for step in plan.launch_plans):
            return []
        found = (read_status(f"{run.folder}/{folder}") for folder in [unit.folder for unit in run.units()] or [""])
        return [(float(own["start"]), float(own.get("end", own["start"])) + 1) for own in found if "start" in own]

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

    def differs(step: LaunchPlan, unit: Task) -> bool:
        if not (own := [*names[step.id], *(value for value in unit.values if value.endswith(_SUFFIXES))]):
            return False
        folder = f"{run.folder}/{unit.folder}"
        # Workers that share a job note it in their stage's folder.
        starts = read_text(f"{folder}/code.txt") or read_text(f"{os.path.dirname(folder)}/code.txt") or " "
        copy, workdir = copies.get(starts.splitlines()[-1].partition(" ")[0]), step.config.program.workdir
        return copy is not None and any(was_edited(copy, expanded(workdir), name) for name in own)

    return differs


def _names(step: LaunchPlan) -> list[str]:
    experiment = step.config
    launch, hydra = experiment.settings.launch, experiment.hydra
    texts = list(map(expanded, (*launch.command, *experiment.flags, *launch.args, *launch.launcher_args)))
    if experiment.program.style in ("file", "hydra"):
        texts += [node.text for _, node in strings((hydra and hydra.composed) or experiment.content)]
    return [text.rpartition("=")[2] for text in texts if text.endswith(_SUFFIXES) and "\0" not in text]


def _values(path: str) -> str:
    """The file without its layout and comments, where it reads as YAML or JSON."""
    text = read_text(path) or ""
    try:
        tree = parse(text, Location(""), [])
    except ConfigError:
        return text
    return repr(to_python(tree)) if tree and tree.text is None else text
