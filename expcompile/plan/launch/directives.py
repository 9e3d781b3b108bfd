"""What the job asks of Slurm: its `#SBATCH` options, and those of its srun."""

import math
import os
import re

from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.words import Var, Word, expanded, word, words

Directives = dict[str, "str | bool"]

GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_ORDER = (
    "job-name",
    "account",
    "partition",
    "qos",
    "nodes",
    "ntasks-per-node",
    "cpus-per-task",
    "gres",
    *GPU_OPTIONS,
    "time",
)


def folder_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    safe = re.sub(r"[^\w.-]+", "_", name).lstrip(".-").encode()[:120].decode(errors="ignore")
    return safe or "experiment"


def _resource_names(gres: str) -> set[str]:
    from expcompile.plan.gres import resources

    return {resource.name for resource in resources(gres)}


def plan_directives(config: ResolvedConfig, layout: ProcessLayout, gpus: int) -> Directives:
    """`gpus` is for each node, and may be for several points or workers."""
    settings, terms = config.settings, config.profile.terms
    given = dict(settings.slurm)
    options: dict[str, str | bool | None] = {
        "job-name": settings.name,
        "nodes": str(layout.nodes),
        "ntasks-per-node": str(layout.tasks_per_node),
        "output": f"{folder_name(settings.name)}-%j.out",
    }
    cpus = terms.cpus_per_gpu * gpus if terms.cpus_per_gpu and gpus else terms.cpus_per_node
    if cpus and not given.get("cpus-per-gpu"):
        options["cpus-per-task"] = str(max(1, cpus // layout.tasks_per_node))
    option, _, pattern = (terms.gpu_request or "gres=gpu:{count}").partition("=")
    asked = _resource_names(str(gres)) if (gres := given.get("gres")) else set()
    is_asked_for = asked & {"gpu", "dcu", pattern.partition(":")[0]} or any(map(given.get, GPU_OPTIONS))
    if gpus and not is_asked_for:
        per_task = math.ceil(gpus / layout.tasks_per_node)
        options[option] = pattern.format(count=gpus, total=gpus * layout.nodes, per_task=per_task)
        if option == "gres" and given.get("gres"):
            given["gres"] = f"{options[option]},{given['gres']}"
    if requeue := settings.launch.requeue:
        options |= {"requeue": True, "signal": f"B:USR1@{requeue.signal_before}"}
    if settings.launch.retry:
        options["requeue"] = True
    # Slurm itself requeues a job whose node fails, and would otherwise empty its log.
    options["open-mode"] = "append"
    for option in ("output", "error", "input", "chdir"):
        if isinstance(path := given.get(option), str):
            given[option] = os.path.join(expanded(config.program.workdir), os.path.expanduser(path))
    options |= given
    return {name: value for name in (*_ORDER, *options) if (value := options.get(name))}


def plan_srun(config: ResolvedConfig, layout: ProcessLayout, directives: Directives, whole_job: bool) -> list[Word]:
    """A stage shares its allocation with others, so it cannot take the job's CPU count for its own."""
    terms, tasks = config.profile.terms, layout.tasks_per_node
    options = words(f"--nodes={layout.nodes}", f"--ntasks={layout.nodes * tasks}", f"--ntasks-per-node={tasks}")
    if cpus := word(str(directives.get("cpus-per-task", ""))):
        # From 22.05 to 23.11 srun does not inherit this from sbatch.
        options.append(word("--cpus-per-task=", *((Var("SLURM_CPUS_PER_TASK", cpus),) if whole_job else cpus)))
    own = [*words(*terms.rank_srun_options), *config.settings.launch.launcher_args] if layout.launcher == "srun" else []
    return [*options, *words("--kill-on-bad-exit=1", "--export=ALL", *terms.srun_options), *own]
