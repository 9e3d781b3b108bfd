"""From a document to a plan, and from a plan to the scripts that each destination needs."""

from __future__ import annotations

from collections.abc import Sequence

from expcompile.errors import ConfigError, Location, UsageError, bad_input
from expcompile.lint.site_rules import site_problems
from expcompile.plan.launch.launch_plan import plan_step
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
    document = base.with_overrides(overrides)
    stages = find(document.meta, ("launch", "stages"))
    if not is_null(stages) and not (isinstance(stages, Seq) and not stages.items):
        from expcompile.hydra_app.composition import composing_once
        from expcompile.plan.pipeline.planner import Selection, plan_pipeline

        if multirun:
            raise bad_input("unsupported", "a pipeline cannot be swept", Location(base.file), "Run it once a value.")
        with composing_once():
            plan = plan_pipeline(document, Selection(start, only, force))
        return plan._replace(remembered={"from_stage": start or only, "only_stage": only}) if start or only else plan
    if start or only:
        raise UsageError("--from and --only are for a file with `launch.stages`")
    if stages:
        base, document = (d.with_meta(("launch", "stages"), None) for d in (base, document))
    if multirun or not is_null(find(document.meta, ("launch", "sweep"))):
        from expcompile.hydra_app.composition import composing_once
        from expcompile.plan.sweep.planner import plan_sweep

        with composing_once():
            return plan_sweep(base, overrides, multirun)._replace(force=force, remembered={"multirun": multirun})
    experiment = resolve(document)
    if experiment.hydra and experiment.hydra.asks_for_sweep:
        return make_plan(base, overrides, multirun=True, force=force)
    launch_plan = plan_step(experiment, "experiment")
    task = Task("", launch_plan.id, launch_plan.fingerprint, str(launch_plan.gpus), experiment.settings.name)
    return Plan("single", experiment, [launch_plan], [task], force=force)


def local_job_script(plan: Plan) -> JobScript:
    for step in plan.launch_plans:
        if plan.kind == "sweep" and step.srun:
            message = "points that use srun or several nodes cannot share one machine"
            raise bad_input(
                "unsupported", message, step.config.at("launch.num_nodes", "launch.launcher"), "Use `submit`."
            )
    _require_own_checkpoints(plan, shares_a_job=True)
    return JobScript("submit.sh", plan.launch_plans, {}, 0)


def slurm_job_scripts(plan: Plan, chained: bool) -> list[JobScript]:
    """`chained` gives each stage of a pipeline a job of its own."""
    if plan.kind == "sweep":
        from expcompile.plan.sweep.planner import sweep_parts

        parts = sweep_parts(plan)
    elif plan.kind == "pipeline":
        from expcompile.plan.pipeline.allocation import chained_parts, one_allocation

        parts = chained_parts(plan) if chained else [one_allocation(plan)]
    else:
        parts = [JobScript("submit.sh", plan.launch_plans, plan.launch_plans[0].directives, plan.launch_plans[0].gpus)]
    problems = [p for part in parts for p in site_problems(part.launch_plans[0].config, part.directives, part.gpus)]
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    _require_own_checkpoints(plan, shares_a_job=any(part.pack > 1 for part in parts))
    for step in (step for step in plan.launch_plans if step.config.settings.launch.requeue):
        from expcompile.lint.trainers import require_resuming

        require_resuming(step.config, step.layout, step.variable_names, step.directives)
    return parts


def _require_own_checkpoints(plan: Plan, shares_a_job: bool) -> None:
    if plan.config.settings.launch.stages is None and plan.tasks[1:]:
        from expcompile.lint.shared_checkpoints import require_own_checkpoints

        require_own_checkpoints(plan, shares_a_job)
