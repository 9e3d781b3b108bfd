"""The scripts of a plan. A local run and a Slurm job are rendered from the same templates."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import bad_input
from expcompile.plan.launch.directives import Directives, folder_name
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.shell_functions import Body, early_entry, plan_body
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import slurm_job_scripts
from expcompile.plan.shared_machine import dispatcher_settings, shares_machine
from expcompile.plan.tasks import Task, array_range, arrays_of, table
from expcompile.script.jinja import render
from expcompile.script.library import Library
from expcompile.script.record import equivalent_file, fixed_record
from expcompile.settings.slurm_conf import array_size, slurm_conf

if TYPE_CHECKING:
    from expcompile.script.stages import StageView

_HELPERS = "\0"  # stands for the helpers until it is known which ones the script calls; no user's text holds it


class Layout(NamedTuple):
    """How a script is to be started, which decides the helpers that it holds."""

    slurm: bool
    standalone: bool = True  # it can make its own run folder, so it carries its table and record
    dispatcher_beside: bool = False  # gpu_utility.sh is a file next to it


def render_script(
    plan: Plan, part: JobScript, layout: Layout, templates: str | None, units: Sequence[Task] = ()
) -> str:
    """`units` are the rows that a standalone script runs."""
    settings, first = plan.config.settings, part.launch_plans[0]
    # The run's config.yaml is the settings followed by the content, which a script should hold only once.
    is_plain = plan.kind == "single" and first.config_text and not first.hydra_file
    reuses_config = bool(is_plain and first.config.content.entries)
    dispatches = not layout.slurm and shares_machine(plan)
    requeue = first.config.settings.launch.requeue if layout.slurm else None
    stages = _stage_views(plan, part)
    bodies = [_stage_body(plan, view, bool(requeue)) for view in stages.values()]
    bodies = bodies or [plan_body(plan, step, bool(requeue), dispatches or part.pack > 1) for step in part.launch_plans]
    record = fixed_record(plan, [part._replace(script="submit.sh")])
    uses = {
        "pin.sh": not dispatches,  # the dispatcher pins points itself
        "dispatcher": dispatches,
        "lanes": not dispatches,
        "new_run.sh": layout.standalone,
        "own_folder": layout.standalone,
        "given_folder": not layout.standalone,
        "requeue": bool(requeue),
        "units": plan.kind != "single",
        "dispatcher_beside": layout.dispatcher_beside,
        "snapshot": plan.snapshot is not None,
        "setup_code": any(step.config.settings.env.setup for step in part.launch_plans),
    }
    helpers = Library(templates, leave_out=[name for name, is_used in uses.items() if not is_used])
    script = render(
        "sbatch.sh.j2" if layout.slurm else "script.sh.j2",
        templates,
        plan=plan,
        part=part,
        bodies=bodies,
        steps=[body.step for body in bodies],
        stages=stages,
        layout=layout,
        name=settings.name,
        description=settings.description,
        settings=settings,
        source=os.path.basename(plan.config.document.file),
        directives=_directives(part, layout, len(units)),
        run_prefix=os.path.join(plan.config.output_dir, folder_name(settings.name)),
        record=record,
        privately=privately(record.get("closed", 0)),
        record_json=json.dumps(record)[:-1],
        settings_yaml=equivalent_file(plan, with_content=not reuses_config) if layout.standalone else "",
        reuses_config=reuses_config,
        table=table(units),
        requeue=requeue,
        dispatches=dispatches,
        local=dispatcher_settings(settings.launch),
        helpers=_HELPERS,
        with_helpers=helpers.with_helpers,
    )
    return script.replace(_HELPERS, helpers.text_for(script))


def privately(closed: int) -> str:
    """What stands before a command that writes the experiment's text, if its file is private."""
    return f"privately {'g' * bool(closed & 0o070)}{'o' * bool(closed & 0o007)} " if closed else ""


def _stage_views(plan: Plan, part: JobScript) -> dict[str, StageView]:
    if plan.kind != "pipeline":
        return {}
    from expcompile.script.stages import stage_views

    return stage_views(plan, part)


def _stage_body(plan: Plan, view: StageView, requeues: bool) -> Body:
    has_workers = bool(view.step.stage and view.step.stage.workers)
    shared_exports = view.shared_exports if has_workers else None
    return plan_body(plan, view.step, requeues, has_workers, shared_exports, view.supervise)


def _directives(part: JobScript, layout: Layout, units: int) -> Directives:
    if part.mode != "array" or not layout.standalone:
        return part.directives
    return part.directives | {"array": array_range(units, part.pack, part.max_parallel)}


def render_preflight(plan: Plan, checks: list[list[Check]], templates: str | None) -> str:
    """A script that makes each step's early checks and reports them for a program to read."""
    first: dict[str, int] = {}  # a sweep's steps are often alike in this, and a container takes a while to start
    for number, (step, own) in enumerate(zip(plan.launch_plans, checks, strict=True)):
        first.setdefault(repr((step.config.program.workdir, step.environment, step.container, own)), number)
    steps = {number: plan.launch_plans[number] for number in first.values()}
    entries = {number: early_entry(plan, step, checks[number]) for number, step in steps.items()}
    return render("preflight.sh.j2", templates, steps=steps, checks=checks, entries=entries)


def render_environment(step: LaunchPlan, templates: str | None) -> str:
    """The set-up and the exports alone, for a job that submitit writes."""
    if step.container:
        message = "an executor's functions cannot run in `env.container`, since this Python pickles them"
        fix = "Use `submit()`, or load the file with the override `env.container=null`."
        raise bad_input("unsupported", message, step.config.at("env.container"), fix)
    return render("environment.sh.j2", templates, step=step)


def slurm_scripts(plan: Plan, templates: str | None) -> dict[str, str]:
    """Standalone scripts: one, unless a sweep's points differ in resources or are too many for an array."""
    size = max(1, array_size(slurm_conf() if plan.kind == "sweep" else "", plan.config.profile.site.max_array_size))
    scripts: list[str] = []
    for part in slurm_job_scripts(plan, chained=False):
        steps = [step.id for step in part.launch_plans]
        chunks = arrays_of(plan.tasks, steps, size, part.pack) if part.mode == "array" else [plan.table_rows]
        scripts += _scripts_for(chunks, plan, part, templates)
    if len(scripts) == 1:
        return {"submit.sh": scripts[0]}
    files = {f"submit_{number}.sh": script for number, script in enumerate(scripts, 1)}
    sweep = plan.config.settings.launch.sweep
    in_turn = bool(sweep and sweep.max_parallel)
    quiet = any("quiet" in step.directives for step in plan.launch_plans)  # sbatch would print no job id
    submit_all = render("submit_all.sh.j2", templates, scripts=list(files), in_turn=in_turn, quiet=quiet)
    return {**files, "submit_all.sh": submit_all}


def _scripts_for(chunks: list[list[Task]], plan: Plan, part: JobScript, templates: str | None) -> Iterator[str]:
    """Scripts for as many rows differ only in their tables, and a large sweep has hundreds."""
    rendered: dict[int, tuple[str, str]] = {}
    for chunk in chunks:
        if len(chunk) in rendered:
            script, its_table = rendered[len(chunk)]
            yield script.replace(its_table, table(chunk))
        else:
            script = render_script(plan, part, Layout(slurm=True), templates, chunk)
            rendered[len(chunk)] = script, table(chunk)
            yield script
