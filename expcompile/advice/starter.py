"""A first experiment file that fits a project."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from expcompile.advice.survey import Option, options_of, programs, text_of
from expcompile.config.nodes import Map
from expcompile.config.settings import META_KEYS
from expcompile.config.sites import choose_profile
from expcompile.content.composing import CannotCompose, compose, group_options
from expcompile.content.hydra_app import HydraApp, inspect_source
from expcompile.content.interpolation import escape
from expcompile.content.writing import scalar
from expcompile.errors import ConfigError, Location
from expcompile.phrases import one_line

_CONFIG_FLAGS = ("-c", "--config", "--cfg", "--config-file", "--config_file", "--config-path", "--config_path")
_MOST_HINTS = 6
_LIGHTNING = re.compile(r"(?m)^\s*(import|from) (pytorch_)?lightning\b")


def starter(project: Path, file: Path, script: Path | None = None) -> str:
    """The text of an experiment that will be saved as `file`."""
    script = script or next(iter(programs(project)), None)
    code = text_of(script) if script else ""
    style, content = _handover(script, code)
    trainer = _lightning_trainer(script, code)
    name = project.name if file.stem == "experiment" and project.name else file.stem
    lines = [
        f"# Check it: expcompile check {one_line(file.name)}. `run` starts it here, and `submit` on Slurm.",
        f"name: {_value(name)}",
        "launch:",
        *(f"  {line}" for line in (*_program(project, file, script), *style, *_size(project, code, trainer))),
        "  # preflight: [PATH]  # files that must exist, looked for before the queue",
        *_environment(project),
        *_slurm(project),
        "",
        *content,
        *_tied_counts(trainer),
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
    if (project / "uv.lock").exists():
        yield "prefix: [uv, run]"
    elif (project / "pixi.lock").exists():
        yield "prefix: [pixi, run]"
    elif (project / "poetry.lock").exists() and not _venv(project):
        yield "prefix: [poetry, run]"


def _module_of(project: Path, script: Path) -> str:
    """A file with relative imports starts only with `python -m`."""
    if not script.is_relative_to(project) or not (script.stem == "__main__" or "\nfrom ." in f"\n{text_of(script)}"):
        return ""
    parts = script.relative_to(project).with_suffix("").parts
    is_source_folder = parts[0] == "src" and parts[2:] and not (project / "src" / "__init__.py").exists()
    return ".".join(parts[1:] if is_source_folder else parts).removesuffix(".__main__") if parts[1:] else ""


def _lightning_trainer(script: Path | None, code: str) -> Map:
    """The `trainer` section of a Hydra app that uses Lightning; otherwise empty."""
    app = inspect_source(script)
    if app and app.config_dir and _LIGHTNING.search(code):
        with contextlib.suppress(ConfigError, CannotCompose):
            return compose(app, None, False).tree.section("trainer")
    return Map({}, Location(""), {})


def _tied_counts(trainer: Map) -> list[str]:
    ties = {"devices": "procs_per_node", "num_nodes": "num_nodes"}
    lines = [f"  {key}: ${{launch.{setting}}}" for key, setting in ties.items() if key in trainer.entries]
    return ["trainer:  # Lightning's counts follow those of `launch`", *lines] if lines else []


def _size(project: Path, code: str, trainer: Map) -> Iterator[str]:
    needs = code + "".join(
        text_of(project / name) for name in ("requirements.txt", "pyproject.toml", "environment.yml")
    )
    if not _LIGHTNING.search(code) and re.search(r"(?m)^\s*(import|from) accelerate\b", code):
        yield "launcher: accelerate"
    yield "num_nodes: 1"
    if getattr(trainer.entries.get("accelerator"), "text", None) == "cpu":
        yield "num_gpus: 0  # on each node; the app's `trainer.accelerator` is cpu, so change both"
    elif not code or re.search(r"torch|lightning|jax|tensorflow|keras|transformers|accelerate|deepspeed|cuda", needs):
        yield "num_gpus: 1  # on each node"
    else:
        yield "num_gpus: 0  # on each node"


def _venv(project: Path) -> str:
    return next((name for name in (".venv", "venv", "env") if (project / name / "pyvenv.cfg").exists()), "")


def _environment(project: Path) -> Iterator[str]:
    declared = "".join(text_of(project / f"environment.{suffix}") for suffix in ("yml", "yaml"))
    named = re.search(r"(?m)^name: *['\"]?([\w.-]+)", declared)
    active = os.environ.get("CONDA_DEFAULT_ENV", "base")
    lines = []
    if not any((project / name).exists() for name in ("uv.lock", "pixi.lock")):
        if venv := _venv(project):
            lines.append(f"venv: {_value(venv)}")
        elif named or active != "base":
            lines.append(f"conda_env: {_value(named[1] if named else active)}")
    if modules := [name for name in os.environ.get("LOADEDMODULES", "").split(":") if name]:
        lines.append(f"modules: [{', '.join(map(_value, modules))}]  # those that were loaded")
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


def _handover(script: Path | None, code: str) -> tuple[list[str], list[str]]:
    """The `launch` lines that say how the program takes its settings, and the content."""
    if app := inspect_source(script):
        return [], list(_hydra_hints(app))
    options = options_of(code)
    if flag := next((flag for flag in _CONFIG_FLAGS for option in options if flag in _config_names(option)), None):
        style = ["config_style: file", f"config_flag: {scalar(flag)}"]
        return style, ["# Every key from here on is written to the config file that the program is given."]
    if not options:
        return [], ["# Any other key is written to a file, which the program is given as `-c PATH`."]
    flags = {max(option.names, key=len): option for option in options if option.names[0].startswith("-")}
    words = [option.names[0] for option in options if option.required and not option.names[0].startswith("-")]
    style = ["config_style: flags"]
    style += [f"args: [{', '.join(scalar('???') for _ in words)}]  # {one_line(', '.join(words))}"] if words else []
    needed = [f'{_flag_key(flag)}: "???"' for flag, option in flags.items() if option.required]
    hints = [
        f"# {_flag_key(flag)}: {_value(option.default)}" for flag, option in flags.items() if option.default is not None
    ]
    heading = "# Every key from here on becomes `--key value`."
    return style, [heading, *needed, *hints[:_MOST_HINTS]]


def _config_names(option: Option) -> list[str]:
    """`-c` may as well be short for `--count`."""
    return option.names if all(name in _CONFIG_FLAGS for name in option.names) else []


def _flag_key(flag: str) -> str:
    """A flag that is spelt like a meta key keeps its dashes, and so stays content."""
    key = flag.removeprefix("--")
    return scalar(flag if key in META_KEYS else key)


def _hydra_hints(app: HydraApp) -> Iterator[str]:
    yield f"# Every key from here on is laid over the app's config{f' `{app.config_name}`' if app.config_name else ''}."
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
