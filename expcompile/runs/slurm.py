"""Slurm's commands, with a time limit, and with a refusal told apart from silence."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from expcompile.config.slurm_conf import array_size
from expcompile.errors import SlurmError, SlurmUnreachableError

_NO_ANSWER = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|connect failure|Transport endpoint"
    r"|Communication \w+ failure|Unexpected message|Protocol authentication|in standby mode|configuration source",
    re.IGNORECASE,
)
_SEPARATOR = "\x1f"
# Variables that would change a command's options, or describe the job that we are called from.
_FOREIGN = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "PMI_", "PMIX_")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Job(NamedTuple):
    state: str
    nodes: str = ""
    reason: str = ""
    start: str = ""
    name: str = ""
    script: str = ""


def clean_environment() -> dict[str, str]:
    kept = _KEPT if "SLURM_JOB_ID" in os.environ else (*_KEPT, *(n for n in os.environ if n.startswith("SLURM_")))
    return {name: value for name, value in os.environ.items() if name in kept or not name.startswith(_FOREIGN)}


def call(
    arguments: Sequence[str],
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    inherit: Sequence[int] = (),
    stdin: str = "",
) -> subprocess.CompletedProcess[str]:
    timeout = timeout or float(os.environ.get("EXPCOMPILE_SLURM_TIMEOUT") or 60)
    try:
        done = subprocess.run(
            arguments,
            input=stdin,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            env={**clean_environment(), "SLURM_TIME_FORMAT": "standard"} if environment is None else environment,
            timeout=timeout,
            pass_fds=inherit,
        )
    except FileNotFoundError:
        raise SlurmError(f"`{arguments[0]}` is not on the PATH, so this machine cannot talk to Slurm") from None
    except subprocess.TimeoutExpired as expired:
        said = os.fsdecode(expired.stderr or b"").strip()
        if "temporarily unable to accept" in said:
            raise SlurmError(f"{said}\nThe queue is full (MaxJobCount).") from None
        raise SlurmUnreachableError(f"`{arguments[0]}` gave no answer in {timeout:g} s") from None
    if done.returncode:
        said = done.stderr.strip() or f"`{arguments[0]}` ended with status {done.returncode}"
        raise (SlurmUnreachableError if done.returncode < 0 or _NO_ANSWER.search(said) else SlurmError)(said)
    return done


def _on(clusters: Iterable[str]) -> list[str]:
    return [f"--clusters={names}"] if (names := ",".join(sorted(filter(None, clusters)))) else []


def queue(users: Iterable[int], clusters: Iterable[str] = ()) -> dict[str, Job]:
    """Every job of these users that the controller remembers, by id; an array's tasks as `ID_INDEX`."""
    fields = _SEPARATOR.join(("%i", "%T", "%N", "%r", "%S", "%j", "%o"))
    options = ["--noheader", "--all", "--array", "--states=all", f"--user={','.join(map(str, users))}"]
    lines = call(["squeue", *options, *_on(clusters), f"--format={fields}"]).stdout.split("\n")
    return {row[0]: Job(*row[1:]) for row in (line.split(_SEPARATOR) for line in lines) if len(row) == 7}


def accounting(ids: Iterable[str]) -> dict[str, str]:
    """The states that sacct knows; an array's tasks that never started stand together as `ID_`.

    Some sites have no accounting, so only silence is an error.
    """
    command = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
    try:
        lines = call([*command, f"--jobs={','.join(ids)}"], timeout=15).stdout.splitlines()
    except SlurmUnreachableError:
        raise
    except SlurmError:
        return {}
    return {id.partition("[")[0]: state.partition(" ")[0] for id, _, state in (line.partition("|") for line in lines)}


def cancel(ids: Sequence[str], clusters: Iterable[str] = ()) -> None:
    call(["scancel", "--quiet", *_on(clusters), *ids])


def max_array_size(default: int) -> int:
    try:
        config = call(["scontrol", "show", "config"]).stdout
    except SlurmUnreachableError:
        raise
    except SlurmError:
        return default
    return array_size(config, default)
