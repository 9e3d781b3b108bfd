"""From a document to a plan, and from a plan to the scripts that each destination needs."""

from collections.abc import Sequence

from expcompile.errors import UsageError
from expcompile.lint.checks import check_jobs
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.tasks import Task
from expcompile.resolve.config import resolve
from expcompile.settings.experiment_file import Document
from expcompile.yaml.nodes import Seq, find, is_null


def make_plan(
    base: Document,
    overrides: Sequence[str] = (),
    multirun: bool = False,
    start: str | None = None,
    only: str | None = None,
    force: bool = False,
) -> Plan:
    """`multirun` sweeps the overrides that have several values; `start` and `only` name a stage."""
    document = base.with_overrides(overrides)
    stages = find(document.meta, ("launch", "stages"))
    is_swept = multirun or not is_null(find(document.meta, ("launch", "sweep")))
    if not is_null(stages) and not (isinstance(stages, Seq) and not stages.items):
        if is_swept:
            from expcompile.plan.pipeline.study import plan_study

            plan = plan_study(base, overrides, multirun, start, only, force)._replace(remembered={"multirun": multirun})
        else:
            from expcompile.plan.pipeline.planner import plan_pipeline

            plan = plan_pipeline(document, start, only, force)
        if start or only:
            return plan._replace(remembered={**plan.remembered, "from_stage": start or only, "only_stage": only})
        return plan
    if start or only:
        raise UsageError("--from and --only are for a file with `launch.stages`")
    if stages:
        base, document = (d.with_meta(("launch", "stages"), None) for d in (base, document))
    if is_swept:
        from expcompile.plan.sweep.planner import plan_sweep

        return plan_sweep(base, overrides, multirun)._replace(force=force, remembered={"multirun": multirun})
    config = resolve(document)
    if config.hydra and config.hydra.asks_for_sweep:
        return make_plan(base, overrides, multirun=True, force=force)
    launch_plan = plan_one_launch(config, "experiment")
    task = Task("", launch_plan.id, launch_plan.fingerprint, str(launch_plan.gpus), config.settings.name)
    return Plan("single", config, [launch_plan], [task], force=force)


def local_job_script(plan: Plan) -> JobScript:
    job = JobScript("submit.sh", plan.launch_plans, {}, 0)
    check_jobs(plan, [job])
    return job


def slurm_job_scripts(plan: Plan, chained: bool) -> list[JobScript]:
    """`chained` gives each stage of a pipeline a job of its own."""
    if plan.study:
        from expcompile.plan.pipeline.study import study_job_scripts

        jobs = study_job_scripts(plan)
    elif plan.is_swept:
        from expcompile.plan.sweep.planner import sweep_job_scripts

        jobs = sweep_job_scripts(plan)
    elif plan.stages:
        from expcompile.plan.pipeline.allocation import one_allocation, stage_job_script

        jobs = list(map(stage_job_script, plan.stages)) if chained else [one_allocation(plan)]
    else:
        jobs = [JobScript("submit.sh", [only], only.directives, only.gpus) for only in plan.launch_plans]
    check_jobs(plan, jobs)
    return jobs
