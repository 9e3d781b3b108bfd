"""The scripts of a plan. A local run and a Slurm job are rendered from the same templates."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from expcompile.errors import bad_input
from expcompile.permissions import closed_for
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.shell_functions import Body, early_entry
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import local_job_script, slurm_job_scripts
from expcompile.plan.tasks import Task, array_range, arrays_of, table
from expcompile.script import helpers
from expcompile.script.jinja import render
from expcompile.script.record import equivalent_file, plan_record
from expcompile.script.record_comment import record_comment
from expcompile.settings.slurm_conf import array_size, slurm_conf
from expcompile.yaml.words import literal


class ByHand(NamedTuple):
    """What a printed script needs to make its own run folder."""

    prefix: str  # of the folder's path
    record_comment: str
    table: str  # units.tsv
    dispatcher_beside: bool  # gpu_utility.sh is a file next to the script


def saved_files(plan: Plan, job: JobScript, slurm: bool, templates: str | None) -> dict[str, str]:
    """The script that `submit` or `run` saves in a run folder, and the file that it sources, if any."""
    closed = closed_for([plan.config, *(one.config for one in job.launch_plans)], plan.config.output_dir)
    template, context = _layout(plan, job, slurm, templates, None, closed)
    beside = {"task.sh": render("helpers.sh.j2", templates, **context)} if context["flat"] else {}
    return {job.script: render(template, templates, **context), **beside}


def local_files(plan: Plan, templates: str | None, dispatcher_beside: bool = False) -> dict[str, str]:
    """The printed script for a machine without Slurm."""
    beside = {"gpu_utility.sh": f"#!/bin/bash\n{render('lib/gpu_utility.sh', templates)}"} if dispatcher_beside else {}
    return {"script.sh": _printed(plan, local_job_script(plan), templates, plan.table_rows, bool(beside)), **beside}


def for_retry(script: str) -> dict[str, str]:
    """The files with which a brief script can be handed its run folder. Any other script needs none."""
    fingerprint = re.search(r'(?m)^    printf -v text .* "fingerprint=(\w+)"', script)
    if not (fingerprint and (start := re.search(r"(?ms)^# Run folder: a requeued.*?^write_status RUN.*?\n", script))):
        return {}
    handed = render("saved_start.sh.j2", None, fingerprint=fingerprint[1])
    names = [*helpers.CORE, "lib/after_setup.sh"]
    task = render("helpers.sh.j2", None, helpers=names, brief=False, by_hand=None, monitors=[], launch_plans=[])
    return {"submit.sh": script[: start.start()] + handed + script[start.end() :], "task.sh": task}


def _printed(plan: Plan, job: JobScript, templates: str | None, rows: Sequence[Task], beside: bool = False) -> str:
    config, is_alone = plan.config, not (rows or plan.loops)
    is_plain = is_alone and config.content.entries and not (job.launch_plans[0].hydra_file or config.is_plain_yaml)
    holds_content = bool(is_plain and literal(job.launch_plans[0].config_text or ()))
    settings = equivalent_file(plan, with_content=not holds_content)
    record = plan_record(plan, [job._replace(script="submit.sh")])
    comment = record_comment(record, settings, holds_content)
    by_hand = ByHand(os.path.join(config.output_dir, folder_name(config.settings.name)), comment, table(rows), beside)
    if job.mode == "array":
        job = job._replace(directives=job.directives | {"array": array_range(len(rows), job.pack, job.max_parallel)})
    template, context = _layout(plan, job, job.on_slurm, templates, by_hand, record.closed)
    return render(template, templates, **context)


def _layout(
    plan: Plan, job: JobScript, slurm: bool, templates: str | None, by_hand: ByHand | None, closed: int
) -> tuple[str, dict[str, Any]]:
    """The template, and what it is given."""
    settings, each = plan.config.settings, job.launch_plans
    local = None
    if not slurm:
        from expcompile.plan.shared_machine import dispatcher_settings, shares_machine

        local = dispatcher_settings(settings.launch) if shares_machine(plan) else None
    dispatches = local is not None
    requeue = each[0].config.settings.launch.requeue if slurm else None
    stages, bodies = {}, []
    samples = not by_hand if settings.launch.sample_usage is None else settings.launch.sample_usage
    if plan.stages:
        from expcompile.script.stage_views import stage_view

        stages = {one.id: stage_view(one, is_alone=job.mode != "whole" or bool(plan.study)) for one in each}
    for one in each:
        shared = view.shared_exports if (view := stages.get(one.id)) else None
        is_pinned = shared is not None or (dispatches and plan.is_swept) if view else dispatches or job.pack > 1
        bodies.append(Body(plan, view.launch_plan if view else one, dispatches, is_pinned, shared, samples))
    # A user's blocks may count on being in a function, and on the full bookkeeping.
    can_be_flat = not (plan.table_rows or templates or dispatches)
    recovers = any(one.config.settings.launch.recovers for one in each)
    is_brief = bool(can_be_flat and by_hand and slurm and not (requeue or recovers or closed or plan.snapshot))
    names = helpers.for_job(plan, job, dispatches, requeues=bool(requeue), private=bool(closed), by_hand=bool(by_hand))
    if any(body.sampler for body in bodies) or (plan.loops and samples and settings.launch.num_gpus):
        names.append("lib/usage.sh")
    return "blocks.sh.j2" if plan.loops else "sbatch.sh.j2" if slurm else "script.sh.j2", {
        "name": settings.name,
        "description": settings.description,
        "settings": settings,
        "source": os.path.basename(plan.config.document.file),
        "path": os.path.abspath(plan.config.document.path),
        "directives": job.directives,
        "plan": plan,
        "job": job,
        "bodies": bodies,
        "launch_plans": each,
        "stages": stages,
        "by_hand": by_hand,
        "brief": is_brief,
        "flat": is_brief or (can_be_flat and not (by_hand or each[0].container)),
        # This stands before a command that writes the experiment's text, if its file is private.
        "privately": f"privately {'g' * bool(closed & 0o070)}{'o' * bool(closed & 0o007)} " if closed else "",
        "requeue": requeue,
        "monitors": ["watchdog"] * ("lib/watchdog.sh.j2" in names) + ["requeue"] * bool(requeue),
        "local": local,
        "helpers": dict.fromkeys([*(helpers.CORE[:1] if is_brief else helpers.CORE), *names]),
    }


def render_preflight(plan: Plan, checks: list[list[Check]], templates: str | None) -> str:
    """A script that makes each launch plan's early checks and reports them for a program to read."""
    first: dict[str, int] = {}  # a sweep's launch plans are often alike in this, and a container is slow to start
    for number, (one, own) in enumerate(zip(plan.launch_plans, checks, strict=True)):
        first.setdefault(repr((one.config.program.workdir, one.environment, one.container, own)), number)
    launch_plans = {number: plan.launch_plans[number] for number in first.values()}
    entries = {number: early_entry(plan, launch_plan, checks[number]) for number, launch_plan in launch_plans.items()}
    names = helpers.for_checks(check for number in launch_plans for check in checks[number])
    names += (
        name for number, each in launch_plans.items() if entries[number] for name in helpers.for_environment(each)
    )
    context = {"launch_plans": launch_plans, "checks": checks, "entries": entries, "helpers": dict.fromkeys(names)}
    return render("preflight.sh.j2", templates, **context)


def render_environment(launch_plan: LaunchPlan, templates: str | None) -> str:
    """The set-up and the exports alone, for a job that submitit writes."""
    if launch_plan.container:
        message = "an executor's functions cannot run in `env.container`, since this Python pickles them"
        fix = "Use `submit()`, or load the file with the override `env.container=null`."
        raise bad_input("unsupported", message, launch_plan.config.at("env.container"), fix)
    return render("environment.sh.j2", templates, launch_plan=launch_plan, helpers=helpers.for_environment(launch_plan))


def slurm_scripts(plan: Plan, templates: str | None) -> dict[str, str]:
    """Printed scripts: one, unless a sweep's points differ in resources or are too many for an array."""
    if plan.study:
        message = (
            "a swept pipeline is several job arrays that wait for each other, so no one script can be given to sbatch"
        )
        fix = "Use `expcompile submit`. For one machine, `expcompile script` prints one script."
        raise bad_input("unsupported", message, plan.config.at("launch.sweep", "launch.stages"), fix)
    size = max(1, array_size(slurm_conf(), plan.config.profile.site.max_array_size)) if plan.is_swept else 1
    scripts: list[str] = []
    for job in slurm_job_scripts(plan, chained=False):
        ids = [launch_plan.id for launch_plan in job.launch_plans]
        chunks = arrays_of(plan.tasks, ids, size, job.pack) if job.mode == "array" else [plan.table_rows]
        scripts += _scripts_for(chunks, plan, job, templates)
    if len(scripts) == 1:
        return {"submit.sh": scripts[0]}
    if plan.search:
        message = f"a printed search is one job array, which holds {size:,} jobs here"
        raise bad_input("too-large", message, plan.config.at("launch.sweep.search.trials"), "Use `expcompile submit`.")
    files = {f"submit_{number}.sh": script for number, script in enumerate(scripts, 1)}
    sweep = plan.config.settings.launch.sweep
    in_turn = bool(sweep and sweep.max_parallel)
    quiet = any("quiet" in launch_plan.directives for launch_plan in plan.launch_plans)  # sbatch would print no job id
    submit_all = render("submit_all.sh.j2", templates, scripts=list(files), in_turn=in_turn, quiet=quiet)
    return {**files, "submit_all.sh": submit_all}


def _scripts_for(chunks: list[list[Task]], plan: Plan, job: JobScript, templates: str | None) -> Iterator[str]:
    """Scripts for as many rows differ only in their tables, and a large sweep has hundreds."""
    rendered: dict[int, tuple[str, str]] = {}
    for chunk in chunks:
        if len(chunk) in rendered:
            script, its_table = rendered[len(chunk)]
            yield script.replace(its_table, table(chunk))
        else:
            script = _printed(plan, job, templates, chunk)
            rendered[len(chunk)] = script, table(chunk)
            yield script
