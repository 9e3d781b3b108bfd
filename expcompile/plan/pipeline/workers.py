"""A stage's workers: how many run at once, and on which GPUs."""

from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.yaml.words import Var, variables, word

WORKER = {f"worker:{name}": word(Var(f"EXPCOMPILE_WORKER_{name.upper()}")) for name in ("id", "count", "gpu")}
WORKER_VARIABLES = frozenset(variables(WORKER.values()))


def lanes(launch_plan: LaunchPlan) -> list[tuple[int, ...]]:
    """The GPUs of each worker that runs at once. A stage without workers is one lane."""
    stage, each = launch_plan.stage, launch_plan.gpus
    if not stage or not stage.workers:
        return [tuple(range(each))]
    count = min(stage.workers, stage.max_parallel or stage.workers)
    if stage.gpu_ids and each:
        count = min(count, len(stage.gpu_ids) // each)
    ids = stage.gpu_ids or range(count * each)
    return [tuple(ids[lane * each : (lane + 1) * each]) for lane in range(count)]
