"""Changes that a fingerprint of format 1 does not show: to variables, and to a structured config's defaults."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.hydra_app.composition import is_choice
from expcompile.plan.fingerprint import job_variables
from expcompile.plan.launch.environment import names_in
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.runs.changed_configs import command_to_pass_over, not_compared, parsed, saved_by_hydra
from expcompile.runs.folder import RunFolder, read_status
from expcompile.source.modules import program_modules
from expcompile.yaml.nodes import Map, Scalar, to_python, walk
from expcompile.yaml.words import expanded, variables

_OF_THE_ACCOUNT = {"HOME", "USER", "LOGNAME"}
_NOT_SAVED = r"(defaults|hydra):|\w+: (\w+\.)?(ClassVar|InitVar)"  # fields that are not in the config
_COMPUTED = object()


def had_other_values(run: RunFolder, launch: LaunchPlan, folder: str) -> bool:
    """Of a task whose fingerprint is unchanged. A `UsageError` if only the user can tell."""
    if not read_status(folder).start:
        return False
    return (_was_app_edited(run, launch) and _had_other_defaults(launch, folder)) or _had_other_variables(
        run, launch, folder
    )


def _was_app_edited(run: RunFolder, launch: LaunchPlan) -> bool:
    if not ((hydra := launch.config.hydra) and hydra.app.store):
        return False
    modules = program_modules(hydra.app.source, Path(expanded(launch.config.program.workdir)))
    files = [*(module.path for module in modules), *_config_files(hydra.app.config_dir)]
    return any(file.stat().st_ctime > run.record.created for file in files)


def _config_files(folder: Path | None) -> list[Path]:
    return [file for file in folder.rglob("*.yaml") if file.is_file()] if folder else []


def _had_other_variables(run: RunFolder, launch: LaunchPlan, folder: str) -> bool:
    """Their values show in a stage's fingerprint, in what compiling read, and in Hydra's overrides."""
    names = {*job_variables(launch.config)} - _OF_THE_ACCOUNT - not_compared(run)
    if launch.stage:
        names -= {*variables(launch.launch.command), *launch.config.variables}
    for name in names & run.record.env_read.keys():
        if run.record.env_read[name] == os.environ.get(name):
            names.remove(name)
        elif name in os.environ:
            return True
    saved = saved_by_hydra(folder, "overrides.yaml") if names else None
    given = dict(str(override).partition("=")[::2] for override in (to_python(saved) if saved else None) or ())
    for argument in launch.config.settings.launch.args:
        key, _, value = expanded(argument).partition("=")
        if key in given and (read := {*names_in([argument])}) <= names & os.environ.keys() and read:
            if given[key] != value:
                return True
            names -= read
    if names:
        raise UsageError(
            f"{run.id} read {', '.join(sorted(names))} from your shell, and the expcompile that started it kept no "
            f"record of that.\nIf your shell has the same now, type `{command_to_pass_over(run, sorted(names))}` and "
            "resume again. If not, add --force to start clean."
        )
    return False


def _had_other_defaults(launch: LaunchPlan, folder: str) -> bool:
    """Whether Hydra saved a value that no default gives today, or lacked a field that has been added."""
    hydra = launch.config.hydra
    if not (hydra and hydra.app.store and isinstance(saved := saved_by_hydra(folder, "config.yaml"), Map)):
        return False
    own = {path for path, node in walk(launch.config.content) if not isinstance(node, Map)}  # which no default gives
    own |= {change.path for change in hydra.overrides if change.prefix == "~" or not is_choice(hydra.app, change)}
    classes, others = _defaults(hydra.app.store.source)
    for file in _config_files(hydra.app.config_dir):
        for path, node in walk(tree) if (tree := parsed(read_text(str(file)) or "")) else ():
            others[path[-1] if path else ""].append(node.value if isinstance(node, Scalar) else _COMPUTED)

    def differences(values: dict[Any, Any], at: tuple[Any, ...]) -> Iterator[bool]:
        fitting = [fields for fields in classes if fields.keys() <= values.keys() or values.keys() <= fields.keys()]
        most = max((len(fields.keys() & values.keys()) for fields in fitting), default=0)
        fitting = [fields for fields in fitting if len(fields.keys() & values.keys()) == most > 0]
        for key, value in values.items():
            if (*at, key) in own or "${" in str(value if not isinstance(value, dict) else ""):
                continue
            if isinstance(value, dict):
                yield from differences(value, (*at, key))
            elif defaults := [fields[key] for fields in fitting if key in fields] + others[key]:
                yield not any(_may_give(default, value) for default in defaults)
        is_of_a_class = not at or any(not others[key] and (*at, key) not in own for key in values)
        added = ([key for key in fields if key not in values and (*at, key) not in own] for fields in fitting)
        yield is_of_a_class and bool(fitting) and all(added)

    return any(differences(to_python(saved), ()))


def _defaults(source: tuple[str, ...]) -> tuple[list[dict[str, object]], defaultdict[object, list[object]]]:
    """From `Store.source`: the fields of each class, and by name the values that calls and dicts give."""
    parts = [(name, ast.parse(code).body[0]) for name, _, code in (line.partition(": ") for line in source)]
    plain = [(name, part.value) for name, part in parts if isinstance(part, ast.Expr)]  # constants and bases
    constants = dict(plain)
    classes, others = defaultdict[str, dict[str, object]](dict), defaultdict[object, list[object]](list)

    def value_of(node: ast.expr | None) -> object:
        if isinstance(node, ast.Call) and re.search(r"\bfield$", ast.unparse(node.func)):
            node = next((word.value for word in node.keywords if str(word.arg).startswith("default")), None)
        node = node.body if isinstance(node, ast.Lambda) else node
        try:
            return ast.literal_eval(constants.get(node.id, node) if isinstance(node, ast.Name) else node or "")
        except (ValueError, TypeError, SyntaxError):
            return _COMPUTED

    for name, part in parts:
        if isinstance(part, ast.AnnAssign) and not re.match(_NOT_SAVED, ast.unparse(part)):
            classes[name][ast.unparse(part.target)] = value_of(part.value)
        for node in ast.walk(part):
            if isinstance(node, ast.Call):
                for word in node.keywords:
                    others[word.arg].append(value_of(word.value))
            if isinstance(node, ast.Dict):
                for key, value in zip(node.keys, node.values, strict=True):
                    others[value_of(key)].append(value_of(value))
    for name, base in plain * len(classes):  # as often as a class can have ancestors
        if inherited := classes.get(ast.unparse(base)):
            classes[name] = inherited | classes[name]
    calls = (node for _, part in parts for node in ast.walk(part) if isinstance(node, ast.Call) and node.args)
    for name in (name for call in calls for name in classes.get(ast.unparse(call.func), ())):
        others[name].append(_COMPUTED)  # given by position
    return list(classes.values()), others


def _may_give(default: object, saved: object) -> bool:
    """OmegaConf converts a default to its field's type."""
    if default is _COMPUTED or default == "???" or "${" in str(default):
        return True
    if isinstance(default, list | tuple):
        return isinstance(saved, list) and len(saved) == len(default) and all(map(_may_give, default, saved))
    is_converted = type(default) is not type(saved) and None not in (default, saved) and isinstance(default, str)
    return default == saved or str(default) == saved or is_converted
