"""Finding the program, and how it takes its config."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from expcompile.errors import Location, PreflightError, Problem, bad_input, warning
from expcompile.hydra_app.detection import HydraApp, inspect_source, module_source
from expcompile.resolve.layers import Layers
from expcompile.settings.interpolation import NeedsValue
from expcompile.settings.meta_keys import PROGRAM_KEYS, ProgramKeys
from expcompile.settings.sections import Record
from expcompile.source.modules import Module, program_modules, read_module
from expcompile.yaml.nodes import Map, find, is_null
from expcompile.yaml.words import Word, absolute, expanded, shown, variables, word


class FoundProgram(NamedTuple):
    workdir: Word
    script: Word | None
    script_reason: str
    style: str
    style_reason: str
    app: HydraApp
    config_mode: str | None
    key: str = ""  # tells it from the file's other programs and subcommands


def find_program(layers: Layers, warnings: list[Problem]) -> FoundProgram:
    document, launch = layers.document, layers.meta.section("launch")
    keys: ProgramKeys = (
        layers.peek(Record(ProgramKeys), "launch", node=launch.only(*ProgramKeys.fields)) or ProgramKeys()
    )
    named = [key for key in PROGRAM_KEYS if getattr(keys, key)]
    if len(named) > 1:
        message = f"`launch.{named[0]}` and `launch.{named[1]}` both name the program"
        raise bad_input("conflict", message, launch.where(named[1]), "Keep one; set the other to null.")

    def beside_its_file(path: Word, key: str) -> Word:
        return absolute(path, word(str(document.folder_of(launch.entries[key].at))))

    workdir = beside_its_file(keys.workdir, "workdir") if keys.workdir else word(str(document.cwd))
    if not is_null(launch.entries.get("stages")) and not document.is_stage:
        return FoundProgram(workdir, None, "each stage names its own", "none", "it is a pipeline", HydraApp(), None)

    if named:
        script, script_reason = keys.script and beside_its_file(keys.script, "script"), f"`launch.{named[0]}` names it"
    else:
        script, script_reason = _default_script(layers, warnings)
    here = Path(expanded(workdir))
    code = document.as_run(here)
    source = here / expanded(script) if script else module_source(keys.module, code) if keys.module else None
    source = source and document.as_run(source)
    app = inspect_source(source, code) if keys.config_style in (None, "hydra") else None

    if keys.config_style:
        style, reason = keys.config_style, "`launch.config_style` says so"
    elif app:
        style, reason = "hydra", "the program's source uses @hydra.main"
    elif document.is_stage:
        style, reason = "none", "a stage gets only its `args`"
    elif keys.command:
        style, reason = "none", "the program is a `command`"
    elif document.content.entries or layers.changes:
        style, reason = _style_for_content(launch, script, source, named)
    else:
        style, reason = "none", "there is no content"
    app = app or HydraApp(source)
    if keys.config_dir:
        folder = Path(os.path.normpath(here / os.path.expanduser(keys.config_dir)))
        app = app._replace(config_dir=document.as_run(folder))
        if not os.path.isdir(app.config_dir or ""):
            message = f"`launch.config_dir` is not a folder: {app.config_dir}"
            raise bad_input("bad-value", message, launch.entries["config_dir"].at, "It is relative to `workdir`.")
    if keys.config_name:
        app = app._replace(config_name=keys.config_name.removesuffix(".yaml"))
    first = getattr(find(launch, ("args", 0)), "text", None)
    key = " ".join(
        filter(None, (keys.module, *map(shown, (keys.script or (), *keys.command)), keys.config_name, first))
    )
    return FoundProgram(workdir, script or None, script_reason, style, reason, app, keys.config_mode, key)


def modules_of(program: FoundProgram, command: Iterable[Word]) -> Iterator[Module]:
    """A `command` may name a Python file too, as in `[accelerate, launch, train.py]`."""
    workdir = Path(expanded(program.workdir))
    files = (workdir / text for text in map(expanded, command) if text.endswith(".py"))
    return program_modules(program.app.source or next(files, None), workdir)


def _style_for_content(launch: Map, script: Word | None, source: Path | None, named: list[str]) -> tuple[str, str]:
    if "config_flag" in launch.entries:
        return "file", "`launch.config_flag` is set"
    if swept := [name for name in variables([script or ()]) if name.startswith("point_")]:
        raise NeedsValue(swept[0])
    if not os.path.isfile(source or "") and named and (node := launch.entries[named[0]]).text not in ("??", "???"):
        message = f"`{source or node.text}` is not found here, so it is not known how it takes its config"
        fix = "Correct the name. If it is only on the cluster, set `launch.config_style` to hydra, flags or file."
        raise PreflightError(Problem("missing-program", message, node.at, fix))
    text = module.text if (module := read_module(source)) else ""
    if ("HfArgumentParser(" in text or "TrlParser(" in text) and not re.search(r"['\"]-c['\"]", text):
        return "flags", "the program's source uses HfArgumentParser"
    return "file", "there is content, and no @hydra.main in the program"


def _default_script(layers: Layers, warnings: list[Problem]) -> tuple[Word, str]:
    folder = layers.document.folder
    places = [place / "train.py" for place in (folder.parent.parent, folder, folder.parent)]
    found = next((place for place in places if os.path.isfile(layers.document.as_run(place))), None)
    if found is None:
        message = f"no program is named, and there is no {places[0]}"
        fix = "Set `launch.script`, `launch.module` or `launch.command`."
        warnings.append(warning("missing-program", message, Location(layers.document.file), fix))
    return word(str(found or places[0])), "no program is named, so it is the project's train.py"
