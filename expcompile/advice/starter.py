"""A first experiment file that fits a project."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from expcompile.advice.project_facts import programs, python_environment, text_of
from expcompile.advice.starter_frameworks import Ties, framework_ties
from expcompile.errors import ConfigError
from expcompile.hydra_app.composition import group_options
from expcompile.hydra_app.detection import HydraApp, inspect_source
from expcompile.lint.trainers import yaml_lines
from expcompile.phrases import one_line
from expcompile.resolve.config import resolve
from expcompile.settings.experiment_file import from_bytes
from expcompile.settings.meta_keys import META_KEYS
from expcompile.sites.profiles import choose_profile
from expcompile.source.modules import program_modules
from expcompile.source.parsers import Parser
from expcompile.yaml.references import escape
from expcompile.yaml.writer import scalar

_CONFIG_FLAGS = ("-c", "--config", "--cfg", "--config-file", "--config_file", "--config-path", "--config_path")
_MOST_HINTS = 6
_USES_GPUS = r"torch|lightning|jax|tensorflow|keras|transformers|accelerate|deepspeed|cuda"


def starter(project: Path, file: Path, script: Path | None = None) -> str:
    """The text of an experiment that will be saved as `file`."""
    script = script or next(iter(programs(project)), None)
    draft = _text(project, file, script, Ties())
    try:
        document = from_bytes(draft.encode(errors="replace"), str(file))._replace(cwd=project)
        return _text(project, file, script, framework_ties(resolve(document)))
    except ConfigError:
        return draft  # `check` says what is wrong with the app's config


def _text(project: Path, file: Path, script: Path | None, ties: Ties) -> str:
    style, content = _handover(project, script, ties)
    name = project.name if file.stem == "experiment" and project.name else file.stem
    lines = [
        f"# Check it: expcompile check {one_line(file.name)}. `run` starts it here, and `submit` on Slurm.",
        f"name: {_value(name)}",
        "launch:",
        *(f"  {line}" for line in (*_program(project, file, script), *style, *_size(project, script, ties))),
        "  # preflight: [PATH]  # files that must exist, looked for before the queue",
        *_environment(project, ties.variables),
        *_slurm(project),
        "",
        *content,
        *yaml_lines(ties.content),
        *(f"# {one_line(note)}" for note in ties.notes),
    ]
    return "\n".join(lines) + "\n"


def _value(value: object) -> str:
    if not isinstance(value, str):
        return scalar(value)
    return value if re.fullmatch(r"\.\.?(/[\w./-]*)?|\.venv", value, re.ASCII) else scalar(escape(value))


def _program(project: Path, file: Path, script: Path | None) -> Iterator[str]:
    if script is None:
        yield 'script: "???"  # the Python file to run, from this file\'s folder'
    elif module := _module_of(project, script):
        yield f"module: {_value(module)}"
    else:
        yield f"script: {_value(os.path.relpath(script, file.parent))}"
    if file.parent != project:
        yield f"workdir: {_value(os.path.relpath(project, file.parent))}"
    if _uses_uv(project):
        return
    if (project / "pixi.lock").exists():
        yield "prefix: [pixi, run]"
    elif (project / "poetry.lock").exists() and not python_environment(project):
        yield "prefix: [poetry, run]"


def _uses_uv(project: Path) -> bool:
    return (project / "uv.lock").exists() and (project / "pyproject.toml").exists()


def _module_of(project: Path, script: Path) -> str:
    """A file with relative imports starts only with `python -m`."""
    if not script.is_relative_to(project) or not (script.stem == "__main__" or "\nfrom ." in f"\n{text_of(script)}"):
        return ""
    parts = script.relative_to(project).with_suffix("").parts
    is_source_folder = parts[0] == "src" and parts[2:] and not (project / "src" / "__init__.py").exists()
    return ".".join(parts[1:] if is_source_folder else parts).removesuffix(".__main__") if parts[1:] else ""


def _size(project: Path, script: Path | None, ties: Ties) -> Iterator[str]:
    code = text_of(script) if script else ""
    listed = "".join(text_of(project / name) for name in ("requirements.txt", "pyproject.toml", "environment.yml"))
    if not ties.framework and re.search(r"(?m)^\s*(import|from) accelerate\b", code):
        yield "launcher: accelerate"
    yield "num_nodes: 1"
    if ties.on_cpu:
        yield "num_gpus: 0  # on each node; the program's `accelerator` is cpu, so change both"
        yield from [f"procs_per_node: {ties.devices}"] if ties.devices > 1 else []
    elif not code or ties.framework or re.search(_USES_GPUS, code + listed):
        yield f"num_gpus: {ties.devices}  # on each node"
    else:
        yield "num_gpus: 0  # on each node"


def _environment(project: Path, variables: Mapping[str, str]) -> Iterator[str]:
    lines = []
    if _uses_uv(project):
        lines.append("uv: true  # built from uv.lock; or {extras: [NAME], groups: [NAME]}")
    elif not (project / "pixi.lock").exists():
        lines += [f"{found[0]}: {_value(found[1])}"] if (found := python_environment(project)) else []
    if modules := [name for name in os.environ.get("LOADEDMODULES", "").split(":") if name]:
        lines.append(f"modules: [{', '.join(map(_value, modules))}]  # those that were loaded")
    if variables:
        lines += ["vars:  # Lightning reads these", *(f"  {name}: {value}" for name, value in variables.items())]
    yield from ["env:", *(f"  {line}" for line in lines)] if lines else ["# env: {conda_env: NAME, modules: [NAME]}"]


def _slurm(project: Path) -> Iterator[str]:
    profile = choose_profile(None, None, "", project)
    yield "slurm:  # any sbatch option" + (
        f"; the site `{profile.name}` adds its own" if profile.name != "generic" else ""
    )
    yield "  time: 1h"
    required = [option.replace("-", "_") for option in profile.site.required]
    defaults = getattr(profile.site.defaults, "entries", {}).get("slurm")
    given = {"time", *(str(key).replace("-", "_") for key in getattr(defaults, "entries", ()))}
    yield from (f'  {option}: "???"  # the site requires it' for option in required if option not in given)
    if "partition" not in (*given, *required):
        yield "  # partition: NAME"


def _handover(project: Path, script: Path | None, ties: Ties) -> tuple[list[str], list[str]]:
    """The `launch` lines that say how the program takes its settings, and the content."""
    if app := inspect_source(script):
        return [], list(_hydra_hints(app))
    modules = list(program_modules(script, project))
    parser = Parser(modules)
    options = parser.options()
    heading = "# Every key from here on becomes `--key value`."
    uses_cli = any("LightningCLI" in module.text for module in modules)
    if calls := [call for m in modules if uses_cli for call in m.calls if m.full_name(call.func).endswith("CLI")]:
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in calls[0].keywords}
        style = ["config_style: flags", *([] if given.get("run") == "False" else ["args: [fit]"])]
        config = "# config: FILE" if calls[0].args or "model_class" in given else 'config: "???"'
        return style, [heading, f"{config}  # a config file of LightningCLI's; the keys below it win"]
    # `-c` may as well be short for `--count`.
    config_names = {name for option in options if {*option.names} <= {*_CONFIG_FLAGS} for name in option.names}
    if flag := next((flag for flag in _CONFIG_FLAGS if flag in config_names), None):
        style = ["config_style: file", f"config_flag: {scalar(flag)}"]
        return style, ["# Every key from here on is written to the config file that the program is given."]
    if not options and not parser.library:
        return [], ["# Any other key is written to a file, which the program is given as `-c PATH`."]
    # A flag that is spelt like a meta key keeps its dashes, and so stays content.
    dashed = {option.flag.removeprefix("--"): option for option in options if option.flag.startswith("-")}
    flags = {scalar(option.flag if key in META_KEYS else key): option for key, option in dashed.items()}
    flags = {key: option for key, option in flags.items() if key not in ties.content}
    words = [option.flag for option in options if option.required and not option.flag.startswith("-")]
    style = ["config_style: flags"]
    style += [f"args: [{', '.join(scalar('???') for _ in words)}]  # {one_line(', '.join(words))}"] if words else []
    needed = [f'{key}: "???"' for key, option in flags.items() if option.required]
    hints = [f"# {key}: {_value(o.default)}" for key, o in flags.items() if isinstance(o.default, str | int | float)]
    return style, [heading, *needed, *hints[:_MOST_HINTS]]


def _hydra_hints(app: HydraApp) -> Iterator[str]:
    yield f"# Every key from here on goes into the app's config{f' `{app.config_name}`' if app.config_name else ''}."
    primary = text_of(app.config_dir / f"{app.config_name}.yaml") if app.config_dir and app.config_name else ""
    chosen = re.findall(r"(?m)^ *- +([\w/]+): *([\w.?-]+)", primary)
    groups = [(group, option, group_options(app, group)) for group, option in chosen if group != "hydra"]
    groups = [(group, option, options) for group, option, options in groups if set(options) - {option}]
    if mandatory := [(group, options) for group, option, options in groups if option == "???" and options]:
        yield "defaults:"
        yield from (f"  - {group}: {scalar(options[0])}  # {_listed(options)}" for group, options in mandatory)
    elif groups:
        yield "# defaults:"
        yield from (f"#   - {group}: {option}  # {_listed(options)}" for group, option, options in groups[:_MOST_HINTS])
    values = re.findall(r"(?m)^(?!name:|description:|env:)(\w+): +([^\s#&*|>\[{][^#\n]*?) *(?:#.*)?$", primary)
    yield from (f'{key}: "???"' for key, value in values if value == "???")
    yield from [one_line(f"# {key}: {value}") for key, value in values if value != "???"][:_MOST_HINTS]


def _listed(options: list[str]) -> str:
    return one_line(", ".join(options[:_MOST_HINTS])) + (", ..." if options[_MOST_HINTS:] else "")
