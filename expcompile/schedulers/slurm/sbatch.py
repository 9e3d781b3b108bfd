"""Handing a run's scripts to Slurm. Should one get there twice, only the job that claims a task runs it."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from expcompile.attempts import Job
from expcompile.errors import SlurmError, SlurmUnreachableError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.plan.tasks import Task, array_range, arrays_of, table
from expcompile.record import SavedScript
from expcompile.runs.folder import RunFolder, file_mode
from expcompile.schedulers import Notify
from expcompile.schedulers.local import processes
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import Queue
from expcompile.settings.sbatch_options import FROM_THE_SHELL
from expcompile.settings.slurm_conf import cluster_name

if TYPE_CHECKING:
    from expcompile.schedulers.slurm.graph import Array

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


def sbatch_environment(options: Mapping[str, object], notify: Notify) -> dict[str, str]:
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


def refuse_what_queues_no_job(options: Iterable[str]) -> None:
    if option := next((option for option in options if option in _QUEUES_NO_JOB), None):
        raise UsageError(f"with `{option}` in the `slurm` section, sbatch would not queue this script; remove it")


def queue_tasks(run: RunFolder, waiting: Sequence[Task], after: Sequence[str], lock: int, notify: Notify) -> None:
    """Queues the `waiting` tasks, or the whole run if it has one job. Every step is recorded before it is taken."""
    scripts = run.record.scripts
    refuse_what_queues_no_job(option for script in scripts for option in script.options)
    if "wait" in scripts[0].options:
        notify("ignoring `wait` in the `slurm` section; pass --wait instead")
    if variable := commands.clean_environment().get("SLURM_CLUSTERS"):
        run.record = run.record._replace(clusters_variable=variable)
    clusters = _clusters(run, scripts[0])
    if others := {job.partition(";")[2] for job in after} - {*(clusters or cluster_name()).split(","), ""}:
        raise UsageError(f"a job cannot wait for one on another cluster; set `slurm.clusters: {others.pop()}`")
    if after and clusters and not all(";" in job for job in after) and clusters != cluster_name():
        raise UsageError(f"a job on {clusters} cannot wait for one on this cluster")
    size = 1
    if any(script.mode == "array" for script in scripts):
        size = commands.max_array_size(run.record.max_array_size, clusters.partition(",")[0])
    if size < 1:
        raise SlurmError("this cluster allows no job arrays (MaxArraySize is 0)")
    if run.record.kind == "study":
        _queue_study(run, waiting, [job.partition(";")[0] for job in after], size, lock, notify)
        return
    queued: dict[str, list[str]] = {}  # job ids, by the folder of a job's first task or of that task's parent
    for number, script in enumerate(scripts):
        for tasks in [[]] if script.mode == "whole" else arrays_of(waiting, script.launch_ids, size, script.pack):
            earlier = [folder for folder in (tasks[0].after if tasks else ()) if folder in queued]
            implied = {folder for other in earlier for folder in run.record.stages[other]}
            needs = [id for folder in earlier if folder not in implied for id in queued[folder]]
            job = Job(script=number, after=needs or [job.partition(";")[0] for job in after])
            id = _queue(run, job._replace(cluster=_clusters(run, script)), tasks, lock, notify)
            queued.setdefault(tasks[0].parent or tasks[0].folder if tasks else "", []).append(id)


def _queue_study(
    run: RunFolder, waiting: Sequence[Task], after: list[str], size: int, lock: int, notify: Notify
) -> None:
    from expcompile.schedulers.slurm.graph import arrays_for, let_each_wait_alone

    ids: list[str] = []
    for array in arrays_for(waiting, run.record.scripts, size):
        script = run.record.scripts[array.script]
        job = Job(script=array.script, after=[ids[n] for n in array.earlier] or after, cluster=_clusters(run, script))
        ids.append(_queue(run, job, list(array.tasks.values()), lock, notify, array, array.dependencies(ids)))
        let_each_wait_alone(ids[-1], array, str(script.options.get("job-name", "")), run.attempt.jobs[-1].cluster)


def _clusters(run: RunFolder, script: SavedScript) -> str:
    """Where sbatch may send the job. A run's later jobs follow its first, since they may have to wait for it."""
    chosen = next((job.cluster for job in run.attempt.jobs if job.cluster), None)
    own = str(script.options.get("clusters", ""))
    if chosen and (not own or own == "all" or chosen in own.split(",")):
        return chosen
    return own or run.record.clusters_variable


def _queue(
    run: RunFolder,
    job: Job,
    tasks: list[Task],
    lock: int,
    notify: Notify,
    array: "Array | None" = None,
    waits: Sequence[str] = (),
) -> str:
    """`array` and `waits` are for a study, whose arrays have gaps and wait for parts of others."""
    script, before, attempt = run.record.scripts[job.script], run.attempt.jobs, len(run.record.attempts)
    options = _log_options(run, script) + [f"--clusters={job.cluster}"] * bool(job.cluster)
    if array:
        options.append(f"--array={array.indices}" + f"%{script.max_parallel}" * bool(script.max_parallel))
    elif script.mode == "array":
        options.append(f"--array={array_range(len(tasks), script.pack, script.max_parallel)}")
    waits = [*waits] or [f"afterok:{':'.join(job.after)}"] * bool(job.after)
    stages = [run.record.scripts[one.script].file.partition("+")[0] for one in (*before[-1:], job)]
    if script.max_parallel and before and not (run.record.stages and len(set(stages)) > 1):
        waits.append(f"afterany:{before[-1].id}")  # an array's own limit covers only that array
    if waits:
        own = [str(script.options["dependency"])] if "dependency" in script.options else []
        options += [f"--dependency={','.join(waits + own)}", "--kill-on-invalid-dep=yes"]
    job = job._replace(table=f"queue/{attempt}-{len(before) + 1}.tsv" if tasks else "")
    path, rows = f"{run.folder}/{script.file}", job.table and f"{run.folder}/{job.table}"
    text = read_text(path) or ""
    amended = _WITHHOLDING.sub("", text)
    if run.record.format_1_scripts:
        from expcompile.runs.format_1 import with_claim

        amended = with_claim(amended)
    run.attempt = run.attempt._replace(jobs=[*before, job])
    try:
        if amended != text:
            mode, path = os.stat(path).st_mode & 0o777, f"{run.folder}/queue/{script.file}"
            write_atomic(path, amended, mode)
        if rows:
            write_atomic(rows, array.table() if array else table(tasks), file_mode(rows, run.record))
        run.save()
        command = ["sbatch", "--parsable", *options, path, run.folder, rows, str(attempt)]
        # A second try is safe only for a script that claims its work.
        tries = _TRIES if re.search("/claim|begin_task", amended) else 1
        id, _, cluster = _sbatch(run, job, command, tries, lock, notify).partition(";")
    except SlurmUnreachableError:
        raise
    except (SlurmError, UsageError) as error:
        run.attempt = run.attempt._replace(jobs=before)
        with contextlib.suppress(OSError):
            os.unlink(rows)
        raise (refusal(error) if isinstance(error, SlurmError) else error) from None
    job = job._replace(id=id, cluster=job.cluster and (cluster or job.cluster))
    run.attempt = run.attempt._replace(jobs=[*before, job])
    return id


def _log_options(run: RunFolder, script: SavedScript) -> list[str]:
    """Slurm fails a job silently when its log's folder is missing."""
    if "\\" in run.folder:
        raise UsageError(f"Slurm cannot write logs under a path with a backslash: {run.folder}")
    own = {option: str(script.options.get(option, "")) for option in ("output", "error")}
    if own["output"].startswith("/"):
        folders, options = [os.path.dirname(path) for path in own.values() if path], []
    else:
        name = {"whole": "log", "stage": "slurm/%j", "array": "slurm/%A_%a"}[script.mode]
        stem = f"{run.folder.replace('%', '%%')}/{name}"
        folders = [os.path.dirname(own["error"])] if own["error"] else []
        options = [f"--output={stem}.out", *([f"--error={stem}.err"] if name == "log" and not own["error"] else [])]
        os.makedirs(os.path.dirname(f"{run.folder}/{name}"), exist_ok=True)
    for folder in folders:
        folder = folder.replace("%u", os.environ.get("USER", "%u"))
        folder = folder.replace("%x", str(script.options.get("job-name", "%x")))
        if "%" not in folder:
            os.makedirs(folder, exist_ok=True)
    return options


def _sbatch(run: RunFolder, job: Job, command: list[str], tries: int, lock: int, notify: Notify) -> str:
    """sbatch can fail after the controller has accepted the job, so no failure is believed without a look."""
    environment = sbatch_environment(run.record.scripts[job.script].options, notify)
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
            if id := Queue(job.cluster, [os.getuid()]).unrecorded_job(run, job):
                return id
            if not silence:
                raise
            break  # the first try may yet arrive
        for _ in range(_LOOKS):
            queue = Queue(job.cluster, [os.getuid()])
            if queue.silence:
                raise SlurmUnreachableError(queue.silence)
            if id := queue.unrecorded_job(run, job):
                return id
            time.sleep(1)
    assert silence
    raise silence
