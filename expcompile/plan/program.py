"""The program's own words: what runs, how it gets its config, and its arguments."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from expcompile.config.nodes import Map
from expcompile.config.words import Var, Word, expanded, literal, word, words
from expcompile.content.experiment import Experiment
from expcompile.content.hydra_app import GLOBAL_PACKAGE, GROUP, PRIMARY
from expcompile.content.overrides import Change, hydra_quoted
from expcompile.content.snapshot import MODULE_RUNNER, Snapshot
from expcompile.content.writing import to_template
from expcompile.errors import UsageError, bad_input

UNIT_DIR = Var("EXPCOMPILE_UNIT_DIR")
CONFIG_FILE = "hydra_config.yaml"


class Slot(NamedTuple):
    """A sweep's value that the script fills in."""

    variable: Var
    is_text: bool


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


def plan_program(
    experiment: Experiment, slots: Slots, processes: int, snapshot: Snapshot | None, config_path: Path | None = None
) -> Program:
    """With `config_path`, the words stand alone; without, they refer to the run folder."""
    launch, found = experiment.settings.launch, experiment.program
    target = [found.script] if found.script else words("-m", launch.module) if launch.module else [*launch.command]
    if snapshot and launch.module:
        target = words(snapshot.workdir / MODULE_RUNNER, launch.module)
    elif snapshot:
        target = [snapshot.moved(item, found.workdir) for item in target]
        if target == [found.script] and Path(expanded(target[0])).exists():
            message = f"the snapshot leaves out {expanded(target[0])}"
            fix = "The script must lie in the repository, not be ignored, and have no variable in its path."
            raise bad_input("snapshot", message, experiment.at("launch.snapshot"), fix)

    arguments = list(experiment.flags)
    if found.style == "file":
        path = word(str(config_path)) if config_path else word(UNIT_DIR, f"/{CONFIG_FILE}")
        flag = launch.config_flag
        arguments = [word(flag, *path)] if flag.endswith("=") or not flag else [word(flag), path]
    elif experiment.hydra:
        arguments = _hydra_flags(experiment, snapshot, config_path)
        arguments += _hydra_output(experiment, processes, config_path)
        arguments += [_override_word(change, slots) for change in experiment.hydra.changes]
    return Program(target, [*arguments, *launch.args], not launch.command)


def _hydra_flags(experiment: Experiment, snapshot: Snapshot | None, config_path: Path | None) -> list[Word]:
    assert experiment.hydra
    launch, app, whole = experiment.settings.launch, experiment.hydra.app, experiment.hydra.whole
    flags = []
    if launch.config_dir and app.config_dir:
        flags += words("--config-path", snapshot.moved_folder(app.config_dir) if snapshot else app.config_dir)
    if launch.config_name and not whole:
        flags += words("--config-name", app.config_name)
    if config_path is None:
        folder, group, name = word(UNIT_DIR, "/conf"), GROUP, PRIMARY if whole else "run"
    else:
        folder, group, name = (word(str(config_path.parents[not whole])), config_path.parent.name, config_path.stem)
        if config_path.suffix != ".yaml" or not (whole or re.fullmatch(r"[\w-]+", group + name, re.ASCII)):
            raise UsageError(
                f"Hydra cannot load {config_path}: it needs a .yaml file, named, like its folder, "
                "with letters, digits, `_` and `-`. Leave the path out to have one written."
            )
    return [
        *flags,
        word("--config-dir"),
        folder,
        *(words("--config-name", name) if whole else words(f"+{group}={name}")),
    ]


def _hydra_output(experiment: Experiment, processes: int, config_path: Path | None) -> list[Word]:
    """One output folder for all ranks, where each would otherwise pick its own by the clock."""
    assert experiment.hydra
    folder = f"{config_path.with_suffix('')}_output" if config_path else f"${{oc.env:{UNIT_DIR.name}}}/hydra"
    wanted = {"hydra.run.dir": hydra_quoted(folder)}
    if processes > 1:
        wanted["hydra.output_subdir"] = hydra_quoted(".hydra/rank${oc.env:RANK,0}")
    given = {change.key for change in experiment.hydra.changes}
    given |= {(literal(argument) or "").partition("=")[0] for argument in experiment.settings.launch.args}
    return words(*(f"{key}={value}" for key, value in wanted.items() if key not in given))


def _override_word(change: Change, slots: Slots) -> Word:
    slot = slots.get(change.value.text or "") if change.value else None
    if slot is None:
        return word(change.text)
    quote = "'" if slot.is_text else ""
    return word(f"{change.prefix}{change.key}={quote}", slot.variable, quote)
