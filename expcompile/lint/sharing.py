"""Tasks that cannot share a machine, a job or its GPUs as the file asks."""

from collections.abc import Iterator, Sequence

from expcompile.errors import Problem, warning
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import JobScript, Plan


def workers_and_gpus(launch_plan: LaunchPlan) -> Iterator[Problem]:
    stage, node, each = launch_plan.stage, launch_plan.stage_node, launch_plan.gpus
    if not (stage and node and stage.workers):
        return
    if launch_plan.srun:
        at = launch_plan.config.at("launch.num_nodes" if launch_plan.layout.nodes > 1 else "launch.launcher")
        fix = "A worker runs on one node; `submit` spreads the workers over the cluster."
        yield Problem("unsupported", "a worker cannot use srun or several nodes", at, fix)
    have, need = len(stage.gpu_ids), stage.workers * each
    allowed = launch_plan.config.settings.launch.local.gpu_ids
    if allowed and (outside := [gpu for gpu in stage.gpu_ids if gpu not in allowed]):
        message = f"the stage's `gpu_ids` has GPU {outside[0]}, which `launch.local.gpu_ids` leaves out"
        yield Problem("conflict", message, node.where("gpu_ids"), "Make them agree, or remove the stage's.")
    elif have and not each:
        message = f"`gpu_ids` has no effect, since the stage `{stage.name}` uses no GPU"
        yield warning("stage-option", message, node.where("gpu_ids"), "Check `num_gpus` and `device`.")
    elif have and have != need and (not stage.max_parallel or have < each):
        message = f"`gpu_ids` lists {have}, but {stage.workers} `workers` need {need} GPUs"
        fix = "Make them agree, or set `max_parallel` so that workers queue for the GPUs."
        if each > 1:
            fix += f" The stage's `num_gpus` ({each}) is for each worker."
        yield Problem("bad-stage", message, node.where("gpu_ids"), fix)


def sharing_under_pyxis(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, stage = launch_plan.config, launch_plan.stage
    sweep = config.settings.launch.sweep
    key = "workers" if stage and stage.workers else "pack" if sweep and sweep.pack > 1 else ""
    if key and launch_plan.layout.pyxis:
        message = f"`{key}` cannot be used with Pyxis: it shares out a job's GPUs without srun, which Pyxis needs"
        fix = f"Remove `{key}`, or use another runtime."
        yield Problem("unsupported", message, config.at("env.container.runtime"), fix)


def shared_jobs(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    for job in jobs:
        for config, uses_srun in ((each.config, each.srun) for each in job.launch_plans):
            if uses_srun and plan.is_swept and not job.on_slurm:
                message = "points that use srun or several nodes cannot share one machine"
                fix = "Use `submit`" + (", or give the stage one node and another launcher." if plan.study else ".")
                yield Problem("unsupported", message, config.at("launch.num_nodes", "launch.launcher"), fix)
            if job.pack > 1 and (uses_srun or config.settings.launch.requeue):
                why = "use srun or several nodes" if uses_srun else "requeue, since they share one job"
                at = config.at("launch.sweep.pack")
                yield Problem("unsupported", f"packed points cannot {why}", at, "Remove `pack`.")
        for one in job.launch_plans if plan.study and not job.on_slurm else ():
            if one.stage and one.stage.gpu_ids and one.stage_node:
                message = "a swept pipeline's workers take the GPUs that are free, so they cannot have `gpu_ids`"
                yield Problem("unsupported", message, one.stage_node.where("gpu_ids"), "Use `launch.local.gpu_ids`.")
        if plan.stages and job.on_slurm and job.mode == "whole" and plan.config.settings.launch.requeue:
            message = "a pipeline cannot have `requeue` in one allocation, where its stages share one time limit"
            fix = "`expcompile submit` gives each stage and worker a job that requeues by itself."
            yield Problem("unsupported", message, plan.config.at("launch.requeue"), fix)
