"""The program's own words: what runs, how it gets its config, and its arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from expcompile.hydra_app.detection import GLOBAL_PACKAGE
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.program import modules_of
from expcompile.yaml.nodes import Map
from expcompile.yaml.words import Var, Word, literal, word, words
from expcompile.yaml.writer import to_template

UNIT_DIR = Var("EXPCOMPILE_UNIT_DIR")
CONFIG_FILE = "hydra_config.yaml"


class SweepVariable(NamedTuple):
    """A sweep's value that the script fills in."""

    variable: Var
    is_text: bool
    is_word: bool = False  # text that needs no quotes in an override


SweepVariables = Mapping[str, SweepVariable]  # by the interpolation that stands for each


class ProgramCommand(NamedTuple):
    target: list[Word]  # `SCRIPT`, `-m MODULE`, or a command
    arguments: list[Word]
    is_python: bool


def config_with_slots(content: Map, sweep_variables: SweepVariables, fills_text: bool = False) -> Word:
    slots = {name: word('"', s.variable, '"') if s.is_text else word(s.variable) for name, s in sweep_variables.items()}
    return to_template(content, slots, fills_text)


def config_text(config: ResolvedConfig, sweep_variables: SweepVariables) -> Word:
    header = GLOBAL_PACKAGE if config.hydra and not config.hydra.whole else ""
    return word(header, *config_with_slots(config.content, sweep_variables, config.is_plain_yaml))


def plan_program(
    config: ResolvedConfig, sweep_variables: SweepVariables, processes: int, config_path: Path | None = None
) -> ProgramCommand:
    """With `config_path`, the words stand alone; without, they refer to the run folder."""
    launch, found = config.settings.launch, config.program
    target = [found.script] if found.script else words("-m", launch.module) if launch.module else [*launch.command]

    arguments, own = list(config.flags), launch.args
    if found.style == "file":
        path = word(str(config_path)) if config_path else word(UNIT_DIR, f"/{CONFIG_FILE}")
        flag = launch.config_flag
        arguments = [word(flag, *path)] if flag.endswith("=") or not flag else [word(flag), path]
    elif config.hydra:
        from expcompile.plan.launch.hydra_command import hydra_arguments

        arguments, own = hydra_arguments(config, sweep_variables, processes, config_path), ()
    is_first = own and arguments and starts_with_subcommand(config)
    return ProgramCommand(target, [*own, *arguments] if is_first else [*arguments, *own], not launch.command)


def starts_with_subcommand(config: ResolvedConfig) -> bool:
    """Such as LightningCLI's `fit`, which must come before its flags, unless the config has a section for it."""
    launch = config.settings.launch
    first = literal(launch.args[0]) if launch.args else None
    if not first or first.startswith("-") or first in config.content.entries:
        return False
    from expcompile.source.parsers import Parser

    parser = Parser(modules_of(config.program, launch.command), launch.parser)
    if not parser.library and first in ("fit", "validate", "test", "predict"):  # an installed one shows no source
        return any(config.content.section(key).entries for key in ("trainer", "model", "data"))
    return parser.library in ("jsonargparse", "fire", "typer", "tyro", "transformers")
