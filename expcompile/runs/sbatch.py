"""Handing a run's scripts to Slurm, each exactly once."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from expcompile.config.sbatch_options import FROM_THE_SHELL
from expcompile.errors import SlurmError, SlurmUnreachableError, UsageError
from expcompile.plan.unit import Unit, array_range, arrays_of, table
from expcompile.runs import processes, slurm
from expcompile.runs.folder import Run, write_whole
from expcompile.runs.status import unrecorded_job

_TRIES = 2
_LOOKS = 3  # at the queue, a second apart, before a job that got no answer counts as not accepted
_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_HINTS = {
    "partition": "`sinfo -s` lists the partitions; set `slurm.partition`.",
    "account": "`sacctmgr show associations user=$USER` lists your accounts; set `slurm.account`.",
    "qos": "Check `slurm.qos`, and how many jobs it lets you queue.",
    "time limit": "Lower `slurm.time`, or choose another partition.",
    "generic resource": "The site spells its GPU request differently; try `expcompile site detect`.",
    "node configuration|node count|memory|cpu|processors": "No node fits; compare the request with `sinfo -Nl`.",
    "unrecognized option": "This Slurm does not have that option.",
}

Notify = Callable[[str], None]


def sbatch_environment(options: dict[str, Any], notify: Notify) -> dict[str, str]:
    """Ours, less what would change the request or describes the job that we are called from."""
    environment = processes.inherited_environment(slurm.clean_environment())
    if "SLURM_JOB_ID" in os.environ:
        environment = {name: value for name, value in environment.items() if name not in _MASKS}
    gaps = {variable: option for option, variable in FROM_THE_SHELL.items() if option not in options}
    for name in sorted(name for name in os.environ if name.startswith("SBATCH_")):
        if name in gaps:
            environment[name] = os.environ[name]
            notify(f"using {name}={os.environ[name]}, since the file sets no `slurm.{gaps[name]}`")
        else:
            notify(f"ignoring {name}; options belong in the file's `slurm` section")
    return environment


def refusal(error: SlurmError) -> SlurmError:
    hint = next((hint for words, hint in _HINTS.items() if re.search(words, str(error), re.IGNORECASE)), "")
    return type(error)(f"{error}\n{hint}".strip())


def queue_run(run: Run, waiting: list[Unit], after: Sequence[str], lock: int, notify: Notify) -> None:
    """Queues the `waiting` units, or the whole run if it has one job. Every step is recorded before it is taken."""
    parts = run.record["parts"]
    size = slurm.max_array_size(run.record["max_array_size"]) if any(p["mode"] == "array" for p in parts) else 1
    if size < 1:
        raise SlurmError("this cluster allows no job arrays (MaxArraySize is 0)")
    needs = list(after)
    previous = next((job["id"] for job in reversed(run.attempt["jobs"])), None)
    for number, part in enumerate(parts):
        chunks = [[]] if part["mode"] == "whole" else arrays_of(waiting, part["steps"], size, part["pack"])
        queued: list[str] = []
        for chunk in chunks:
            # An array's own limit covers only that array, so the next waits for it.
            follows = previous if part["max_parallel"] and (queued or run.record["kind"] == "sweep") else None
            previous = _queue_chunk(run, number, chunk, needs, follows, lock, notify)
            queued.append(previous)
        if run.record["kind"] == "pipeline" and queued:
            needs = queued


def _queue_chunk(
    run: Run, number: int, units: list[Unit], needs: list[str], follows: str | None, lock: int, notify: Notify
) -> str:
    part, jobs = run.record["parts"][number], run.attempt["jobs"]
    rows_file = f"queue/{len(run.record['attempts'])}-{len(jobs) + 1}.tsv" if units else None
    options = _log_options(run, part)
    if part["mode"] == "array":
        options.append(f"--array={array_range(len(units), part['pack'], part['max_parallel'])}")
    waits = [f"afterok:{':'.join(needs)}"] * bool(needs) + [f"afterany:{follows}"] * bool(follows)
    if waits:
        own = part["options"].get("dependency")
        options += [f"--dependency={','.join([*waits, own] if own else waits)}", "--kill-on-invalid-dep=yes"]
    arguments = [f"{run.folder}/{part['script']}", run.folder]
    if rows_file:
        write_whole(f"{run.folder}/{rows_file}", table(units))
        arguments.append(f"{run.folder}/{rows_file}")
    job: dict[str, Any] = {"id": None, "part": number, "table": rows_file, "after": needs}
    jobs.append(job)
    run.save()
    try:
        answer = _sbatch_once(run, ["sbatch", "--parsable", *options, *arguments], part["options"], lock, notify)
    except SlurmUnreachableError:
        raise
    except SlurmError as error:
        jobs.remove(job)
        raise refusal(error) from None
    job["id"], _, cluster = answer.partition(";")
    if part["options"].get("clusters"):
        job["cluster"] = cluster
    return str(job["id"])


def _log_options(run: Run, part: dict[str, Any]) -> list[str]:
    """Slurm fails a job silently when its log's folder is missing."""
    if "\\" in run.folder:
        raise UsageError(f"Slurm cannot write logs under a path with a backslash: {run.folder}")
    own = {option: part["options"].get(option, "") for option in ("output", "error")}
    if own["output"].startswith("/"):
        folders, options = [os.path.dirname(path) for path in own.values() if path], []
    else:
        name = {"whole": "log", "stage": "slurm/%j", "array": "slurm/%A_%a"}[part["mode"]]
        stem = f"{run.folder.replace('%', '%%')}/{name}"
        folders = [os.path.dirname(own["error"])] if own["error"] else []
        options = [f"--output={stem}.out", *([f"--error={stem}.err"] if name == "log" and not own["error"] else [])]
        os.makedirs(os.path.dirname(f"{run.folder}/{name}"), exist_ok=True)
    for folder in folders:
        folder = folder.replace("%u", os.environ.get("USER", "%u")).replace("%x", part["options"].get("job-name", "%x"))
        if "%" not in folder:
            os.makedirs(folder, exist_ok=True)
    return options


def _sbatch_once(run: Run, command: list[str], options: dict[str, Any], lock: int, notify: Notify) -> str:
    """A controller under load may accept a job and still report a time-out, so we look before trying again."""
    environment = sbatch_environment(options, notify)
    for tries_left in reversed(range(_TRIES)):
        try:
            done = slurm.call(command, environment, inherit=[lock])
            if answer := re.search(r"(?m)^(?:Submitted batch job )?(\d+(?:;\S+)?)$", done.stdout):
                for line in done.stderr.splitlines():
                    notify(line)
                return answer[1]
            raise SlurmUnreachableError(f"sbatch printed no job id: {done.stdout.strip()}")
        except SlurmUnreachableError as silence:
            notify(f"{silence}; looking for the job in the queue")
            for _ in range(_LOOKS):
                if id := unrecorded_job(run, slurm.queue([os.getuid()], [options.get("clusters", "")])):
                    return id
                time.sleep(1)
            if not tries_left:
                raise
    raise AssertionError("unreachable")
