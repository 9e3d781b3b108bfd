"""Handing a run's scripts to Slurm. Should one get there twice, only the job that claims a unit runs it."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from expcompile.errors import SlurmError, SlurmUnreachableError, UsageError
from expcompile.plan.tasks import Task, array_range, arrays_of, table
from expcompile.runs.folder import RunFolder, file_mode, read_text, write_atomic
from expcompile.schedulers.local import processes
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import Queue
from expcompile.settings.sbatch_options import FROM_THE_SHELL
from expcompile.settings.slurm_conf import cluster_name

_TRIES = 2
_LOOKS = 3  # at the queue, a second apart, before a job that got no answer counts as not accepted
_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# sbatch would print no job id, or return only when the job has ended. No other option undoes these.
_WITHHOLDING = re.compile(r"(?m)^#SBATCH --(quiet|wait)\n")
_QUEUES_NO_JOB = ("test-only", "help", "usage", "version", "wrap")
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
    environment = processes.inherited_environment(commands.clean_environment())
    environment.pop("SLURM_EXIT_ERROR", None)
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


def queue_run(run: RunFolder, waiting: list[Task], after: Sequence[str], lock: int, notify: Notify) -> None:
    """Queues the `waiting` units, or the whole run if it has one job. Every step is recorded before it is taken."""
    parts = run.record["parts"]
    if option := next((option for part in parts for option in _QUEUES_NO_JOB if option in part["options"]), None):
        raise UsageError(f"with `{option}` in the `slurm` section, sbatch would not queue this script; remove it")
    if "wait" in parts[0]["options"]:
        notify("ignoring `wait` in the `slurm` section; pass --wait instead")
    if variable := commands.clean_environment().get("SLURM_CLUSTERS"):
        run.record["clusters_variable"] = variable  # for a retry from another shell
    clusters = _clusters(run, parts[0])
    if others := {job.partition(";")[2] for job in after} - {*(clusters or cluster_name()).split(","), ""}:
        raise UsageError(f"a job cannot wait for one on another cluster; set `slurm.clusters: {others.pop()}`")
    if after and clusters and not all(";" in job for job in after) and clusters != cluster_name():
        raise UsageError(f"a job on {clusters} cannot wait for one on this cluster")
    size = 1
    if any(part["mode"] == "array" for part in parts):
        size = commands.max_array_size(run.record["max_array_size"], clusters.partition(",")[0])
    if size < 1:
        raise SlurmError("this cluster allows no job arrays (MaxArraySize is 0)")
    needs = [job.partition(";")[0] for job in after]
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


def _clusters(run: RunFolder, part: dict[str, Any]) -> str:
    """Where sbatch may send the job. A run's later jobs follow its first, since they may have to wait for it."""
    chosen = next((job["cluster"] for job in run.attempt["jobs"] if job.get("cluster")), None)
    own = part["options"].get("clusters")
    if chosen and (not own or own == "all" or chosen in own.split(",")):
        return str(chosen)
    return str(own or run.record.get("clusters_variable", ""))


def _queue_chunk(
    run: RunFolder, number: int, units: list[Task], needs: list[str], follows: str | None, lock: int, notify: Notify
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
    job: dict[str, Any] = {"id": None, "part": number, "table": rows_file, "after": needs}
    if clusters := _clusters(run, part):
        job["cluster"] = clusters
        options.append(f"--clusters={clusters}")
    script, rows = f"{run.folder}/{part['script']}", f"{run.folder}/{rows_file}" if rows_file else ""
    text = read_text(script) or ""
    jobs.append(job)
    try:
        if (amended := _with_claim(_WITHHOLDING.sub("", text))) != text:
            mode, script = os.stat(script).st_mode & 0o777, f"{run.folder}/queue/{part['script']}"
            write_atomic(script, amended, mode)
        if rows:
            write_atomic(rows, table(units), file_mode(rows, run.record))
        run.save()
        command = ["sbatch", "--parsable", *options, script, run.folder, rows, str(len(run.record["attempts"]))]
        # A second try is safe only for a script that claims its work.
        answer = _sbatch(run, job, command, _TRIES if "claim_unit" in amended else 1, lock, notify)
    except SlurmUnreachableError:
        raise
    except (SlurmError, UsageError) as error:
        jobs.remove(job)
        with contextlib.suppress(OSError):
            os.unlink(rows)
        raise (refusal(error) if isinstance(error, SlurmError) else error) from None
    job["id"], _, cluster = answer.partition(";")
    if clusters and cluster:
        job["cluster"] = cluster
    return str(job["id"])


def _with_claim(script: str) -> str:
    """The scripts that are saved in a format 1 run folder do not claim their work."""
    opening = re.search(r"(?m)^begin_unit\(\) \{.*\n", script)
    if "claim_unit" in script or not opening:
        return script
    from expcompile.script.library import Library

    start = f"unit_run=$1 unit_attempt=$3 unit_claimed=''\n{Library(None).function('claim_unit')}\n\n"
    return script.replace(opening[0], f'{start}{opening[0]}    claim_unit "$1"\n')


def _log_options(run: RunFolder, part: dict[str, Any]) -> list[str]:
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


def _sbatch(run: RunFolder, job: dict[str, Any], command: list[str], tries: int, lock: int, notify: Notify) -> str:
    """sbatch can fail after the controller has accepted the job, so no failure is believed without a look."""
    environment = sbatch_environment(run.record["parts"][job["part"]]["options"], notify)
    silence = None
    for _ in range(tries):
        try:
            done = commands.call(command, environment, inherit=[lock])
            if answer := re.search(r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?$", done.stdout):
                for line in done.stderr.splitlines():
                    notify(line)
                return f"{answer[1]};{answer[2] or ''}"
            raise SlurmUnreachableError(f"sbatch printed no job id: {done.stdout.strip()[:200]}")
        except SlurmUnreachableError as error:
            silence = error
            notify(f"{error}; looking for the job in the queue")
        except SlurmError:
            if id := Queue(job.get("cluster", ""), [os.getuid()]).unrecorded_job(run, job):
                return id
            if not silence:
                raise
            break  # the first try may yet arrive
        for _ in range(_LOOKS):
            queue = Queue(job.get("cluster", ""), [os.getuid()])
            if queue.silence:
                raise SlurmUnreachableError(queue.silence)
            if id := queue.unrecorded_job(run, job):
                return id
            time.sleep(1)
    assert silence
    raise silence
