"""Edits to configs that no fingerprint shows: those that a Hydra app composed, and files that a value names."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from expcompile.errors import ConfigError, Location, UsageError
from expcompile.files import read_text
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.code_versions import code_run_by
from expcompile.runs.folder import RunFolder, read_status
from expcompile.script.quoting import quote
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
    own_file = os.path.realpath(plan.config.document.file)
    names = {launch_plan.id: _names(launch_plan) for launch_plan in plan.launch_plans}

    @cache
    def written(copy: str) -> set[str]:
        return {*(read_text(f"{copy}/.expcompile/written") or "").split("\n")}

    @cache
    def times() -> list[tuple[float, float]]:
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
        # A snapshot sees only Python's writes.
        has_command = any(launch_plan.config.settings.launch.command for launch_plan in plan.launch_plans)
        return path != own_file and not (has_command and may_be_output(path))

    @cache
    def may_be_output(path: str) -> bool:
        changed = os.path.getmtime(path)
        return any(start <= changed <= end for start, end in times())

    def require_unsaved(paths: Iterable[str], task: Task) -> None:
        """A task that ran in place has left nothing to compare with, so only the user can tell."""
        if not (start := read_status(run.folder_of(task)).start):
            return
        for path in (path for path in map(os.path.realpath, paths) if os.path.isfile(path) and path != own_file):
            if os.path.getmtime(path) > start and not may_be_output(path):
                raise UsageError(
                    f"{path} was saved after {run.id} ran, and that run kept no snapshot to compare it with.\n"
                    "If you changed its values, add --force to start clean. "
                    f"If not, type `touch -d @{int(run.record.created) - 1} {quote(path)}` and resume again."
                )

    def differs(launch_plan: LaunchPlan, task: Task) -> bool:
        if not (own := [*names[launch_plan.id], *(value for value in task.values if value.endswith(_SUFFIXES))]):
            return False
        copy, workdir = copies.get(code_run_by(run, task)), expanded(launch_plan.config.program.workdir)
        if copy is None:
            require_unsaved((os.path.join(workdir, os.path.expanduser(name)) for name in own), task)
        return copy is not None and any(was_edited(copy, workdir, name) for name in own)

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
