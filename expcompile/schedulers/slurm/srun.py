"""A small job that srun asks for and waits for. It needs no folder that the nodes share, and ends with its caller."""

from __future__ import annotations

import shutil
from collections.abc import Mapping

from expcompile.errors import SlurmError
from expcompile.schedulers import Notify
from expcompile.schedulers.slurm.sbatch import sbatch_environment
from expcompile.settings.sbatch_options import FROM_THE_SHELL

_OF_A_BATCH_JOB = frozenset(
    """array batch begin chdir deadline dependency error export export-file get-user-env hold ignore-pbs input
    kill-on-invalid-dep mail-type mail-user no-requeue open-mode output parsable quiet requeue signal time-min wait
    wait-all-nodes""".split()  # noqa: SIM905
)


def srun_request(directives: Mapping[str, str | bool], notify: Notify) -> tuple[list[str], dict[str, str]]:
    """The command that asks for what sbatch would, and its environment."""
    if not shutil.which("srun"):
        raise SlurmError("`srun` is not on the PATH, so this machine cannot talk to Slurm")
    environment = sbatch_environment(directives, notify)
    options = {option: environment[name] for option, name in FROM_THE_SHELL.items() if name in environment}
    wanted = ((option, value) for option, value in {**options, **directives}.items() if option not in _OF_A_BATCH_JOB)
    return [
        "srun",
        *(f"--{option}" if value is True else f"--{option}={value}" for option, value in wanted),
    ], environment
