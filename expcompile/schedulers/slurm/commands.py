"""Slurm's commands, with a time limit, and with a refusal told apart from silence."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence

from expcompile.errors import SlurmError, SlurmUnreachableError, UsageError
from expcompile.runs.states import QueueEntry
from expcompile.settings.sbatch_options import seconds
from expcompile.settings.slurm_conf import array_size

_NO_ANSWER = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection (refused|reset)|connect failure|Transport endpoint"
    r"|Communication \w+ failure|Unexpected message|Protocol authentication|in standby mode|configuration source",
    re.IGNORECASE,
)
_SEPARATOR = "\x1f"
# Variables that would change a command's options, or describe the job that we are called from.
_FOREIGN = re.compile(r"(SLURMD?|SRUN|SBATCH|SQUEUE|SACCT|SCANCEL|SCONTROL|SINFO|PMIX?)_")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# Variables that would change what a command prints or returns, or which cluster it asks.
_RESHAPING = ("SLURM_CLUSTERS", "SLURM_BITSTR_LEN", "SLURM_EXIT_ERROR", "SLURM_DEBUG_FLAGS", "SLURM_JSON", "SLURM_YAML")


def clean_environment() -> dict[str, str]:
    kept = _KEPT if "SLURM_JOB_ID" in os.environ else (*_KEPT, *(n for n in os.environ if n.startswith("SLURM_")))
    return {name: value for name, value in os.environ.items() if name in kept or not _FOREIGN.match(name)}


def time_limit(default: float = 60) -> float:
    """How many seconds one of Slurm's commands may take."""
    text = os.environ.get("EXPCOMPILE_SLURM_TIMEOUT", "").strip()
    found = re.fullmatch(r"(?i)(\d*\.?\d+) *(ms|s|sec(?:ond)?s?|m|min(?:ute)?s?|h|hours?)?", text)
    unit = ((found and found[2]) or "s").lower()
    scale = 0.001 if unit == "ms" else {"s": 1, "m": 60, "h": 3600}[unit[0]]
    limit = float(found[1]) * scale if found else seconds(text) if text else default
    if not limit:
        raise UsageError(f"EXPCOMPILE_SLURM_TIMEOUT is `{text}`, but must be a time above zero, such as 30, 30s or 2m")
    return min(limit, 86400)


def call(
    arguments: Sequence[str],
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    inherit: Sequence[int] = (),
    stdin: str = "",
) -> subprocess.CompletedProcess[str]:
    timeout = timeout or time_limit()
    own = {name: value for name, value in clean_environment().items() if name not in _RESHAPING}
    try:
        done = subprocess.run(
            arguments,
            input=stdin,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            env={**own, "SLURM_TIME_FORMAT": "standard"} if environment is None else environment,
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
        # Slurm refuses with 1, or with 255 for a bad option. Any other status is a signal's or a wrapper's.
        is_refusal = done.returncode in (1, 2, 255) and done.stderr.strip() and not _NO_ANSWER.search(said)
        raise (SlurmError if is_refusal else SlurmUnreachableError)(said)
    return done


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _not_an_answer(done: subprocess.CompletedProcess[str], text: str) -> SlurmUnreachableError:
    return SlurmUnreachableError(f"`{done.args[0]}` gave no proper answer: {' '.join(text.split())[:200]}")


def queue(users: Iterable[int], cluster: str = "") -> dict[str, QueueEntry]:
    """Every job of these users that the controller remembers, by id; an array's tasks as `ID_INDEX`."""
    fields = _SEPARATOR.join(("%i", "%T", "%N", "%r", "%S", "%j", "%o"))
    options = ["--noheader", "--all", "--array", "--states=all", f"--user={','.join(map(str, users))}"]
    done = call(["squeue", *options, *_on(cluster), f"--format={fields}"])
    lines = [line for line in done.stdout.split("\n") if line.strip() and not line.startswith("CLUSTER: ")]
    rows = [line.split(_SEPARATOR) for line in lines]
    jobs = {row[0]: QueueEntry(*row[1:]) for row in rows if len(row) == 7 and re.fullmatch("[A-Z_]+", row[1])}
    # A site's wrapper may add a banner to a list. Where there is no list, other text is all that was said.
    if not jobs and (lines or re.search(r"(?i)error|fail|fatal|denied", done.stderr) or _NO_ANSWER.search(done.stderr)):
        raise _not_an_answer(done, " ".join(lines) or done.stderr)
    return jobs


def job_states(id: str, users: Collection[int], cluster: str = "") -> set[str] | None:
    """The controller's states for a job of these users, or for its array's tasks. None if scontrol may not be used."""
    try:
        done = call(["scontrol", *_on(cluster), "--oneliner", "show", "job", id])
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return set()
        if re.search("not on the PATH|ermission denied", str(error)):
            return None
        raise
    if not (found := re.findall(r"(?m)^JobId=.* UserId=\S*\((\d+)\) .*? JobState=(\w+)", done.stdout)):
        raise _not_an_answer(done, done.stdout or done.stderr)
    return {state for user, state in found if int(user) in users}


def accounting(ids: Iterable[str], cluster: str = "") -> dict[str, str]:
    """The states that sacct knows; an array's tasks that never started stand together as `ID_`.

    Some sites have no accounting, so only silence is an error.
    """
    command = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State", *_on(cluster)]
    try:
        done = call([*command, f"--jobs={','.join(ids)}"], timeout=time_limit(15))
    except SlurmUnreachableError:
        raise
    except SlurmError:
        return {}
    states = dict(re.findall(r"(?m)^(\d+(?:_\d*)?)[^|\n]*\|([A-Z_]+)", done.stdout))
    if not states and (said := (done.stdout + done.stderr).strip()):
        raise _not_an_answer(done, said)
    return states


def cancel(ids: Sequence[str], cluster: str = "", name: str = "") -> None:
    """With `name`, a job that has another is left alone."""
    done = call(["scancel", "--quiet", *_on(cluster), *([f"--name={name}"] if name else []), *ids])
    if "<html" in done.stdout.lower() or _NO_ANSWER.search(done.stderr):
        raise _not_an_answer(done, done.stdout + done.stderr)


def max_array_size(default: int, cluster: str = "") -> int:
    try:
        config = call(["scontrol", *_on(cluster), "show", "config"]).stdout
    except SlurmUnreachableError:
        raise
    except SlurmError:
        return default
    return array_size(config, default)
