"""A stage's workers: how many run at once, and on which GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from expcompile.errors import Problem, warning
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.yaml.nodes import Map
from expcompile.yaml.words import Var, variables, word

WORKER = {f"worker:{name}": word(Var(f"EXPCOMPILE_WORKER_{name.upper()}")) for name in ("id", "count", "gpu")}
WORKER_VARIABLES = frozenset(variables(WORKER.values()))


def lanes(step: LaunchPlan) -> list[tuple[int, ...]]:
    """The GPUs of each worker that runs at once. A stage without workers is one lane."""
    stage, each = step.stage, step.gpus
    if not stage or not stage.workers:
        return [tuple(range(each))]
    count = min(stage.workers, stage.max_parallel or stage.workers)
    if stage.gpu_ids and each:
        count = min(count, len(stage.gpu_ids) // each)
    ids = stage.gpu_ids or range(count * each)
    return [tuple(ids[lane * each : (lane + 1) * each]) for lane in range(count)]


def worker_exports_start(step: LaunchPlan) -> int:
    """How many of the stage's exports come before the first that differs between workers."""
    exports = step.environment.exports
    varying = (index for index, (_, value) in enumerate(exports) if WORKER_VARIABLES.intersection(variables([value])))
    return next(varying, len(exports))


def worker_problems(step: LaunchPlan, node: Map) -> Iterator[Problem]:
    """`node` is the stage as it was written."""
    stage, each = step.stage, step.gpus
    if not stage or not stage.workers:
        return
    if step.srun:
        at = step.config.at("launch.num_nodes" if step.layout.nodes > 1 else "launch.launcher")
        fix = "A worker runs on one node; `submit` spreads the workers over the cluster."
        yield Problem("unsupported", "a worker cannot use srun or several nodes", at, fix)
    have, need = len(stage.gpu_ids), stage.workers * each
    allowed = step.config.settings.launch.local.gpu_ids
    if allowed and (outside := [gpu for gpu in stage.gpu_ids if gpu not in allowed]):
        message = f"the stage's `gpu_ids` has GPU {outside[0]}, which `launch.local.gpu_ids` leaves out"
        yield Problem("conflict", message, node.where("gpu_ids"), "Make them agree, or remove the stage's.")
    elif have and not each:
        message = f"`gpu_ids` has no effect, since the stage `{stage.name}` uses no GPU"
        yield warning("stage-option", message, node.where("gpu_ids"), "Check `num_gpus` and `device`.")
    elif have and have != need and (not stage.max_parallel or have < each):
        message = f"`gpu_ids` lists {have}, but {stage.workers} `workers` need {need} GPUs"
        fix = "Make them agree, or set `max_parallel` so that shards queue for the GPUs."
        if each > 1:
            fix += f" The stage's `num_gpus` ({each}) is for each worker."
        yield Problem("bad-stage", message, node.where("gpu_ids"), fix)
