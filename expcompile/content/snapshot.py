"""Where an experiment's program lies."""

from pathlib import Path

from expcompile.config.words import expanded
from expcompile.content.experiment import Experiment


def code_folder(experiment: Experiment) -> Path:
    program = experiment.program
    workdir = Path(expanded(program.workdir))
    return (workdir / expanded(program.script)).parent if program.script else workdir
