"""Edits to configs that no fingerprint shows: those that a Hydra app composed, and files that a value names."""

import os
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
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

NOT_COMPARED = "not_compared.txt"  # in a run folder: the files and variables that its user has vouched for
_OUTPUT_KEY = re.compile(r"(?i)(^-o|(^|[_.-])(out|output|save))([_-]?(file|path|json|to))?$")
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
        if not was_edited(hydra.app.config_dir) or not isinstance(saved := saved_by_hydra(folder, "config.yaml"), Map):
            return False
        return not _agree(saved.without("description"), hydra.composed.without("description"))

    return differs


def saved_by_hydra(folder: str, name: str) -> Node | None:
    texts = (read_text(f"{folder}/hydra/{place}/{name}") for place in (".hydra", ".hydra/rank0"))
    return parsed(next(filter(None, texts), ""))


def parsed(text: str) -> Node | None:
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
        found = (read_status(run.folder_of(task)) for task in run.tasks())
        return [(own.start, (own.end or own.start) + 1) for own in found if own.start]

    @cache
    def may_be_output(path: str) -> bool:
        changed = os.path.getmtime(path)
        return any(start <= changed <= end for start, end in times())

    def who_wrote(path: str, if_edited: str) -> UsageError:
        return UsageError(
            f"{path} was saved while {run.id} ran, and nothing shows who saved it.\nIf you changed its values, "
            f"{if_edited}. If the program writes it, type `{command_to_pass_over(run, [path])}` and resume again."
        )

    @cache
    def was_edited(copy: str, path: str) -> bool:
        old = os.path.normpath(os.path.join(then, os.path.relpath(path, now)))
        if not os.path.isfile(copy + old) or old in written(copy):
            return False
        if os.path.samefile(copy + old, path) or _values(copy + old) == _values(path):
            return False
        # A snapshot can miss the writes of a program other than Python, such as one that is linked statically.
        if may_be_output(path) and any(one.config.settings.launch.command for one in plan.launch_plans):
            raise who_wrote(path, f"type `touch {quote(path)}` and resume again")
        return True

    def require_unsaved(path: str, task: Task) -> None:
        """A task that ran in place has left nothing to compare with, so only the user can tell."""
        if not (start := read_status(run.folder_of(task)).start):
            return
        if os.path.getmtime(path) <= max([start, *(moment for moment in launches if moment < start + 1)]):
            return
        if not may_be_output(path):
            raise UsageError(
                f"{path} was saved after {run.id} ran, and that run kept no snapshot to compare it with.\n"
                "If you changed its values, add --force to start clean. "
                f"If not, type `touch -d @{int(run.record.created) - 1} {quote(path)}` and resume again."
            )
        raise who_wrote(path, "add --force to start clean")

    @cache
    def real(workdir: str, name: str) -> str:
        return os.path.realpath(os.path.join(workdir, os.path.expanduser(name)))

    def differs(launch_plan: LaunchPlan, task: Task) -> bool:
        workdir, named = expanded(launch_plan.config.program.workdir), names[launch_plan.id]
        keys = {value: key for key, value in task.params.items() if _is_config(value)}
        named = [*named, *((keys.get(value, ""), value) for value in task.values if _is_config(value))]
        paths = {real(workdir, name) for key, name in named if not _OUTPUT_KEY.search(key)}
        if not (files := sorted(filter(os.path.isfile, paths - passed_over))):
            return False
        if copy := copies.get(code_run_by(run, task)):
            return any(was_edited(copy, path) for path in files)
        for path in files:
            require_unsaved(path, task)
        return False

    stages = [(one.stage, expanded(one.config.program.workdir)) for one in plan.launch_plans if one.stage]
    passed_over = {real(workdir, expanded(path)) for stage, workdir in stages for path in stage.creates}
    passed_over |= {os.path.realpath(plan.config.document.file), *not_compared(run)}
    # A task's start is in whole seconds. These are exact.
    launches = [attempt.started for attempt in run.record.attempts]
    launches += [path.stat().st_mtime for path in run.path.glob("git.txt")]
    return differs


def not_compared(run: RunFolder) -> set[str]:
    return {*(read_text(f"{run.folder}/{NOT_COMPARED}") or "").split("\n")}


def command_to_pass_over(run: RunFolder, names: list[str]) -> str:
    return f"printf '%s\\n' {' '.join(map(quote, names))} >>{quote(f'{run.folder}/{NOT_COMPARED}')}"


def _names(launch_plan: LaunchPlan) -> list[tuple[str, str]]:
    """Each with its key, or the argument before it."""
    config = launch_plan.config
    launch, hydra = config.settings.launch, config.hydra
    words = list(map(expanded, (*launch.command, *config.flags, *launch.args, *launch.launcher_args)))
    named = [
        (before if before.startswith("-") and "=" not in before else "", text)
        for before, text in pairwise(["", *words])
    ]
    if config.program.style in ("file", "hydra"):
        named += [(str(path[-1]), node.text) for path, node in strings((hydra and hydra.composed) or config.content)]
    return [(text.rpartition("=")[0] or key, text.rpartition("=")[2]) for key, text in named if _is_config(text)]


def _is_config(value: object) -> bool:
    return isinstance(value, str) and value.endswith(_SUFFIXES) and "\0" not in value


def _values(path: str) -> str:
    """The file without its layout and comments, where it reads as YAML or JSON."""
    tree = parsed(text := read_text(path) or "")
    return repr(to_python(tree)) if tree and tree.text is None else text
