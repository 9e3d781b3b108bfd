"""The program's own words: what runs, how it gets its config, and its arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from expcompile.config.nodes import Map
from expcompile.config.words import Var, Word, literal, word, words
from expcompile.content.experiment import Experiment
from expcompile.content.hydra_app import GLOBAL_PACKAGE, GROUP, PRIMARY
from expcompile.content.writing import to_template

UNIT_DIR = Var("EXPCOMPILE_UNIT_DIR")
CONFIG_FILE = "hydra_config.yaml"


class Slot(NamedTuple):
    """A sweep's value that the script fills in."""

    variable: Var
    is_text: bool
    is_word: bool = False  # text that needs no quotes in an override


Slots = Mapping[str, Slot]  # by the interpolation that stands for each


class Program(NamedTuple):
    target: list[Word]  # `SCRIPT`, `-m MODULE`, or a command
    arguments: list[Word]
    is_python: bool


def config_with_slots(content: Map, slots: Slots) -> Word:
    holes = {name: word('"', s.variable, '"') if s.is_text else word(s.variable) for name, s in slots.items()}
    return to_template(content, holes)


def config_text(experiment: Experiment, slots: Slots) -> Word:
    header = GLOBAL_PACKAGE if experiment.hydra and not experiment.hydra.whole else ""
    return word(header, *config_with_slots(experiment.content, slots))


def hydra_file(experiment: Experiment) -> str:
    """Where, below the folder given as `--config-dir`, Hydra looks for the content."""
    return f"{PRIMARY}.yaml" if experiment.hydra and experiment.hydra.whole else f"{GROUP}/run.yaml"


def plan_program(experiment: Experiment, slots: Slots, processes: int, config_path: Path | None = None) -> Program:
    """With `config_path`, the words stand alone; without, they refer to the run folder."""
    launch, found = experiment.settings.launch, experiment.program
    target = [found.script] if found.script else words("-m", launch.module) if launch.module else [*launch.command]

    arguments = list(experiment.flags)
    if found.style == "file":
        path = word(str(config_path)) if config_path else word(UNIT_DIR, f"/{CONFIG_FILE}")
        flag = launch.config_flag
        arguments = [word(flag, *path)] if flag.endswith("=") or not flag else [word(flag), path]
    elif experiment.hydra:
        from expcompile.plan.hydra_command import hydra_arguments

        return Program(target, hydra_arguments(experiment, slots, processes, config_path), not launch.command)
    if arguments and _starts_with_subcommand(experiment):
        return Program(target, [*launch.args, *arguments], not launch.command)
    return Program(target, [*arguments, *launch.args], not launch.command)


def _starts_with_subcommand(experiment: Experiment) -> bool:
    """Such as LightningCLI's `fit`, which must come before its flags, unless the config has a section for it."""
    launch = experiment.settings.launch
    first = literal(launch.args[0]) if launch.args else None
    if not first or first.startswith("-") or first in experiment.content.entries:
        return False
    from expcompile.content.parsers import Parser
    from expcompile.content.sources import modules_of

    parser = Parser(modules_of(experiment.program, launch.command), launch.parser)
    return parser.library in ("jsonargparse", "fire", "typer", "tyro", "transformers")
