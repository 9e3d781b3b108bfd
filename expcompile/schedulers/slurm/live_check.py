"""Holding a plan against the live cluster, before anything is queued.

`sbatch --test-only` is the judge, since a site's plug-ins can rewrite a request in ways that no query shows. The
other queries explain a refusal, and find the limits that Slurm enforces only by never starting the job.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from expcompile.errors import ConfigError, Problem, SlurmError, did_you_mean, warning
from expcompile.lint.site_rules import place_of
from expcompile.lint.skipping import kept
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import slurm_job_scripts
from expcompile.plan.request import read_request
from expcompile.schedulers.slurm import cluster_limits
from expcompile.schedulers.slurm.cluster_info import Cluster
from expcompile.schedulers.slurm.cluster_limits import Breach, JobRequest
from expcompile.schedulers.slurm.sbatch import refusal, sbatch_environment
from expcompile.script.quoting import directive
from expcompile.settings.sbatch_options import seconds, setting_of

# A test also fails while the nodes that would do are out of service, though sbatch would queue the job.
_PASSING = re.compile(r"are busy|temporarily|Required node not available|not available now", re.IGNORECASE)
_MAY_PASS = re.compile(r"configuration is not available|Required partition not available", re.IGNORECASE)
_ARRAY_KEYS = ("launch.sweep", "launch.stages")
_NO_BEARING = ("job-name", "output", "error")


class Live(NamedTuple):
    problems: list[Problem]
    notes: list[str]  # the expected start, the GPU-hours, and what was skipped


class _Trial(NamedTuple):
    """What `sbatch --test-only` said; all empty if it could not be asked."""

    start: str = ""
    partition: str = ""
    refusal: SlurmError | None = None


def check_live(plan: Plan) -> Live:
    try:
        scripts = slurm_job_scripts(plan, chained=True)
    except ConfigError as error:
        return Live(list(error.problems), [])
    cluster, problems, trials = Cluster(), [], []
    tried = set()
    for script in scripts:
        request = (script.mode == "array", *(item for item in script.directives.items() if item[0] not in _NO_BEARING))
        if request not in tried:
            tried.add(request)
            trial = _try(cluster, script)
            problems += kept(_problems(cluster, script, trial), script.launch_plans[0].config)
            trials.append(trial)
    tasks = Counter(task.launch_id for task in plan.tasks)
    counts = [max(1, math.ceil(sum(tasks[one.id] for one in script.launch_plans) / script.pack)) for script in scripts]
    notes: list[str] = []
    if not any(problem.severity == "error" for problem in problems):
        problems += kept(_queue_warnings(cluster, scripts[0], trials[0], sum(counts)), plan.config)
        arrays = (count for script, count in zip(scripts, counts, strict=True) if script.mode == "array")
        notes += _notes(cluster, plan, trials, sum(counts), max(arrays, default=0))
    notes += cluster.notes()
    return Live(list({(problem.message, problem.at): problem for problem in problems}.values()), notes)


def problems_of(cluster: Cluster, script: JobScript) -> list[Problem]:
    return _problems(cluster, script, _try(cluster, script))


def expected_start(cluster: Cluster, script: JobScript) -> str:
    """Empty if Slurm does not say."""
    return _try(cluster, script).start


def _try(cluster: Cluster, script: JobScript) -> _Trial:
    lines = [f"#SBATCH {directive(*option)}\n" for option in script.directives.items() if option[0] != "quiet"]
    text = f"#!/bin/bash\n{''.join(lines)}:\n"
    command = ["sbatch", "--test-only", *(["--array=0"] if script.mode == "array" else [])]
    try:
        _, said = cluster.call("`sbatch --test-only`", command, _environment(script), text)
    except SlurmError as error:
        return _Trial(refusal=error)
    start, partition = re.search(r"to start at (\S+)", said), re.search(r"in partition (\S+)", said)
    return _Trial(start[1] if start else "", partition[1] if partition else "")


def _environment(script: JobScript) -> dict[str, str]:
    return sbatch_environment(script.directives, lambda message: None) | {"SLURM_TIME_FORMAT": "standard"}


def _option(script: JobScript, name: str) -> str:
    return str(script.directives.get(name) or _environment(script).get(f"SBATCH_{name.upper()}", ""))


def _job(script: JobScript, trial: _Trial) -> JobRequest:
    request = read_request(script.directives, script.gpus)
    if not trial.refusal and (least := seconds(_option(script, "time-min"))):
        request = request._replace(time=least)
    return JobRequest(request, *(_option(script, name) for name in ("account", "qos", "constraint")))


def _problems(cluster: Cluster, script: JobScript, trial: _Trial) -> list[Problem]:
    config, job = script.launch_plans[0].config, _job(script, trial)
    is_here = "clusters" not in script.directives  # the queries describe only this cluster
    breaches = list(_breaches(cluster, script, job, trial)) if is_here else []
    said = f"sbatch says: {trial.refusal}" if trial.refusal else ""
    if trial.refusal and not breaches:
        named = (name for name in script.directives if re.search(rf"(?i)\b{re.escape(name)}\b", str(trial.refusal)))
        at = place_of(config, *(key for name in named for key in (setting_of(name), f"slurm.extra.{name}")))
        if _PASSING.search(said) or (_MAY_PASS.search(said) and (not is_here or _has_outage(cluster))):
            message = "the job could not start on the nodes that are in service now"
            return [warning("live-unavailable", message, at, said)]
        return [Problem("live-refused", "Slurm refuses the job", at, f"sbatch says: {refusal(trial.refusal)}")]

    is_certain = trial.refusal or (trial.start and _sees_every_rule(cluster))
    if trial.start and breaches:
        said = f"Slurm would queue the job, but {'never' if is_certain else 'may never'} start it."
    problems = []
    for breach in breaches:
        fits = "" if breach.keys == _ARRAY_KEYS else cluster_limits.where_it_fits(cluster, job)
        fix = "\n".join(filter(None, (breach.fix, fits, said if breach is breaches[-1] else "")))
        at = place_of(config, *breach.keys)
        problems.append(Problem("live-limit", breach.message, at, fix, "error" if is_certain else "warning"))
    return problems


def _sees_every_rule(cluster: Cluster) -> bool:
    """A plug-in may lower what the job asks for, and a QOS may lift a partition's limit."""
    has_accounts = not cluster.enforces("limits") or bool(cluster.qos and cluster.associations)
    return bool(cluster.config) and has_accounts and not cluster.rewrites_jobs


def _has_outage(cluster: Cluster) -> bool:
    if not cluster.nodes or not cluster.partitions:
        return True
    is_down = any(partition.fields.get("State") == "DOWN" for partition in cluster.partitions.values())
    return is_down or not all(kind.in_service for kinds in cluster.nodes.values() for kind in kinds)


def _breaches(cluster: Cluster, script: JobScript, job: JobRequest, trial: _Trial) -> Iterator[Breach]:
    if script.mode == "array" and cluster.max_array_size == 0:  # any other size only makes `submit` split the array
        yield Breach(_ARRAY_KEYS, "this needs a job array, but the cluster allows none (MaxArraySize is 0)")
    partitions = cluster.partitions
    if partitions is None:
        return
    names = [name for name in _option(script, "partition").split(",") if name]
    if trial.partition and len(names) < 2:
        names = [trial.partition]
    elif not names and cluster.default_partition and not cluster.rewrites_jobs:
        names = [cluster.default_partition]
    said = str(trial.refusal or "").lower()
    if unknown := [name for name in names if name not in partitions]:
        if "invalid partition" in said:  # otherwise it is one that we may not see
            fix = did_you_mean(unknown[0], partitions)
            yield Breach(("slurm.partition",), f"this cluster has no partition `{unknown[0]}`", fix)
        return
    check = cluster_limits.all_breaches if trial.refusal else cluster_limits.policy_breaches
    found = [[b for b in check(cluster, job, partitions[name]) if _is_confirmed(b, said)] for name in names]
    if all(found) or (trial.refusal and cluster.setting("EnforcePartLimits") == "ALL"):
        yield from (breach for breaches in found for breach in breaches)


def _is_confirmed(breach: Breach, said: str) -> bool:
    """Sites rename accounts, QOS and features, so these need sbatch's word too."""
    word = {"slurm.account": "account", "slurm.qos": "qos", "slurm.constraint": "feature|configuration"}
    return len(breach.keys) > 1 or bool(re.search(word.get(breach.keys[0], ""), said))


def _notes(cluster: Cluster, plan: Plan, trials: list[_Trial], jobs: int, largest_array: int) -> Iterator[str]:
    if started := [trial for trial in (trials[:1] if plan.stages else trials) if trial.start]:
        first = min(started, key=lambda trial: trial.start)
        where = f" in the partition `{first.partition}`" if first.partition else ""
        yield f"expected start: {first.start.replace('T', ' ')}{where}"
    if (size := cluster.max_array_size) and largest_array > size:
        yield f"an array holds {size:,} jobs here, so `submit` splits these {largest_array:,} into several"
    if (hours := plan.gpu_hours()) is None:
        yield "GPU-hours: not known without a time limit"
    elif hours:
        number = f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
        yield f"GPU-hours: at most {number}{f', in {jobs:,} jobs' if jobs > 1 else ''}"


def _queue_warnings(cluster: Cluster, script: JobScript, trial: _Trial, jobs: int) -> Iterator[Problem]:
    """Only a warning, since a resumed run queues fewer."""
    if jobs > 1 and "clusters" not in script.directives and (found := (cluster.partitions or {}).get(trial.partition)):
        quotas = cluster_limits.quotas(cluster, _job(script, trial), found)
        quota = next((quota for quota in quotas if "jobs" in quota.totals), None)
        if quota and jobs > quota.totals["jobs"]:
            message = f"this makes {jobs:,} jobs, but {quota.owner} lets you queue {quota.totals['jobs']:,.0f}"
            at = script.launch_plans[0].config.at(*_ARRAY_KEYS)
            yield warning(
                "live-queue",
                message,
                at,
                "The rest is queued as room comes free. `launch.sweep.pack` puts several points in one job.",
            )
