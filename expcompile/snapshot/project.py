"""Where an experiment's program lies."""

from pathlib import Path

from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.words import expanded


def code_folder(experiment: ResolvedConfig) -> Path:
    program = experiment.program
    workdir = Path(expanded(program.workdir))
    return (workdir / expanded(program.script)).parent if program.script else workdir
