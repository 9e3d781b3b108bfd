"""Edits to configs that no fingerprint shows: those that a Hydra app composed, and files that a value names."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from expcompile.errors import ConfigError, Location
from expcompile.files import read_text
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.code_versions import code_run_by
from expcompile.runs.folder import RunFolder, read_status
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, strings, to_python
from expcompile.yaml.reader import parse
from expcompile.yaml.words import expanded

_SAVED = ("hydra/.hydra/config.yaml", "hydra/.hydra/rank0/config.yaml")
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".gin")


def ran_another_config(run: RunFolder, plan: Plan) -> Callable[[LaunchPlan, str], bool]:
    """Asked for each task. A fingerprint misses an edit that a job saw and that was then undone."""

    @cache
    def was_edited(folder: Path) -> bool:
        return any(path.lstat().st_ctime > run.record.created for path in folder.rglob("*.yaml"))

    def differs(launch_plan: LaunchPlan, folder: str) -> bool:
        hydra = launch_plan.config.hydra
        if not (hydra and hydra.composed and hydra.app.inspectable and hydra.app.config_dir):
            return False
        texts = (read_text(f"{folder}/{name}") for name in _SAVED)
        if not was_edited(hydra.app.config_dir) or not isinstance(saved := _parsed(next(filter(None, texts), "")), Map):
            return False
        return not _agree(saved.without("description"), hydra.composed.without("description"))

    return differs


def _parsed(text: str) -> Node | None:
    try:
        return parse(text, Location(""), [])
    except ConfigError:
        return None


def _agree(saved: Node, today: Node) -> bool:
    """Interpolations are left to the fingerprint, since compiling fills some in and a sweep adds some."""
    if any(isinstance(node, Scalar) and "${" in node.text for node in (saved, today)):
        return True
    if isinstance(saved, Map) and isinstance(today, Map):
        own, other = saved.entries, today.entries
        return own.keys() == other.keys() and all(_agree(own[key], other[key]) for key in own)
    if isinstance(saved, Seq) and isinstance(today, Seq):
        return len(saved.items) == len(today.items) and all(map(_agree, saved.items, today.items))
    return repr(to_python(saved)) == repr(to_python(today))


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
    tree = _parsed(text := read_text(path) or "")
    return repr(to_python(tree)) if tree and tree.text is None else text
