"""The scripts of a plan. A local run and a Slurm job are rendered from the same templates."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import bad_input
from expcompile.permissions import closed_for
from expcompile.plan.launch.directives import Directives, folder_name
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.shell_functions import early_entry, plan_body
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import local_job_script, slurm_job_scripts
from expcompile.plan.shared_machine import dispatcher_settings, shares_machine
from expcompile.plan.tasks import Task, array_range, arrays_of, table
from expcompile.script import helpers
from expcompile.script.jinja import library, render
from expcompile.script.record import equivalent_file, plan_record
from expcompile.script.record_comment import record_comment
from expcompile.settings.slurm_conf import array_size, slurm_conf
from expcompile.yaml.words import literal

if TYPE_CHECKING:
    from expcompile.script.stage_views import StageView

_BRIEF_START = r"(?ms)^# Run folder: a requeued job.*?^write_status RUNNING.*?\n"
_NO_OPTIONS: dict[str, Any] = {"brief": False, "by_hand": None, "requeue": None, "monitors": [], "has_checks": False}


class ByHand(NamedTuple):
    """What a printed script needs to make its own run folder."""

    prefix: str  # of the folder's path
    code_folder: str
    record_comment: str
    has_table: bool = False
    is_array: bool = False
    dispatcher_beside: bool = False  # gpu_utility.sh is a file next to the script


def saved_files(plan: Plan, job: JobScript, slurm: bool, templates: str | None) -> dict[str, str]:
    """The script that `submit` or `run` saves in a run folder, and the file that it sources, if any."""
    if plan.loops:
        return {job.script: _blocks_script(plan, job, templates)}
    context = _context(plan, job, slurm, templates, None)
    beside = {"task.sh": render("helpers.sh.j2", templates, **context)} if context["flat"] else {}
    return {job.script: _render_job(slurm, templates, context), **beside}


def local_files(plan: Plan, templates: str | None, dispatcher_beside: bool = False) -> dict[str, str]:
    """The printed script for a machine without Slurm."""
    script = _printed(plan, local_job_script(plan), False, templates, plan.table_rows, dispatcher_beside)
    return {"script.sh": script, **(dispatcher_file(templates) if dispatcher_beside else {})}


def dispatcher_file(templates: str | None) -> dict[str, str]:
    return {"gpu_utility.sh": "#!/bin/bash\n" + library("gpu_utility.sh", templates)}


def _blocks_script(plan: Plan, job: JobScript, templates: str | None, dispatcher_beside: bool = False) -> str:
    """The script of a shell file that is cut into blocks."""
    record, copy = plan_record(plan, [job]), plan.snapshot and plan.snapshot.copy
    comment = record_comment(record, equivalent_file(plan, with_content=False))
    private = privately(record.closed)
    names = [*helpers.BLOCKS, *["lib/private.sh"] * bool(private), *["lib/snapshot.sh"] * bool(copy)]
    context = {
        "path": record.source,
        "source": os.path.basename(record.source or ""),
        "loops": plan.loops,
        "config": plan.config,
        "copy": copy,
        "local": dispatcher_settings(plan.config.settings.launch),
        "by_hand": _by_hand(plan, comment, dispatcher_beside),
        "privately": private,
        "helpers": [*names, _dispatcher(dispatcher_beside)],
    }
    return render("blocks.sh.j2", templates, **_NO_OPTIONS | context)


def for_retry(script: str) -> dict[str, str]:
    """The files with which a brief script can be handed its run folder. Any other script needs none."""
    fingerprint = re.search(r'(?m)^    printf -v text .* "fingerprint=(\w+)"', script)
    if not (fingerprint and (start := re.search(_BRIEF_START, script))):
        return {}
    handed = render("saved_start.sh.j2", None, fingerprint=fingerprint[1])
    task = render("helpers.sh.j2", None, **_NO_OPTIONS, helpers=[*helpers.CORE, "lib/after_setup.sh"])
    return {"submit.sh": script[: start.start()] + handed + script[start.end() :], "task.sh": task}


def _printed(
    plan: Plan,
    job: JobScript,
    slurm: bool,
    templates: str | None,
    rows: Sequence[Task],
    dispatcher_beside: bool = False,
) -> str:
    if plan.loops:
        return _blocks_script(plan, job, templates, dispatcher_beside)
    record = plan_record(plan, [job._replace(script="submit.sh")])
    first = job.launch_plans[0]
    holds_content = not (rows or first.hydra_file) and bool(
        literal(first.config_text or ()) and first.config.content.entries
    )
    comment = record_comment(record, equivalent_file(plan, with_content=not holds_content), holds_content)
    by_hand = _by_hand(plan, comment, dispatcher_beside)._replace(has_table=bool(rows), is_array=job.mode == "array")
    array: Directives = {"array": array_range(len(rows), job.pack, job.max_parallel)} if by_hand.is_array else {}
    context = _context(plan, job, slurm, templates, by_hand)
    return _render_job(slurm, templates, context | {"table": table(rows), "directives": job.directives | array})


def _by_hand(plan: Plan, comment: str, dispatcher_beside: bool) -> ByHand:
    prefix = os.path.join(plan.config.output_dir, folder_name(plan.config.settings.name))
    return ByHand(prefix, plan.code_folder, comment, dispatcher_beside=dispatcher_beside)


def _render_job(slurm: bool, templates: str | None, context: dict[str, Any]) -> str:
    return render("sbatch.sh.j2" if slurm else "script.sh.j2", templates, **context)


def _context(plan: Plan, job: JobScript, slurm: bool, templates: str | None, by_hand: ByHand | None) -> dict[str, Any]:
    settings, first = plan.config.settings, job.launch_plans[0]
    dispatches = not slurm and shares_machine(plan)
    requeue = first.config.settings.launch.requeue if slurm else None
    stages = _stage_views(job)
    private = privately(closed_for([plan.config, *(each.config for each in plan.launch_plans)], plan.config.output_dir))
    bodies = [
        plan_body(plan, view.launch_plan, dispatches, view.shared_exports is not None, view.shared_exports)
        for view in stages.values()
    ] or [plan_body(plan, each, dispatches, dispatches or job.pack > 1, None) for each in job.launch_plans]
    # A user's blocks may count on being in a function, and on the full bookkeeping.
    can_be_flat = not (plan.table_rows or templates or dispatches)
    is_brief = bool(can_be_flat and by_hand and slurm and not (requeue or private or plan.snapshot))
    names = [
        *([helpers.STATUS] if is_brief else helpers.CORE),
        *(["lib/private.sh"] if private else []),
        *(["lib/array_folder.sh"] if by_hand and by_hand.is_array else []),
        *(["lib/snapshot.sh"] if plan.snapshot else []),
        *(["lib/requeue.sh", "lib/rank_warning.sh"] if requeue else []),
        *helpers.for_tasks(plan, job, dispatches),
        *(name for each in job.launch_plans for name in helpers.for_launch(each)),
        *([_dispatcher(bool(by_hand and by_hand.dispatcher_beside))] if dispatches else []),
    ]
    return {
        "name": settings.name,
        "description": settings.description,
        "settings": settings,
        "source": os.path.basename(plan.config.document.file),
        "directives": job.directives,
        "plan": plan,
        "job": job,
        "bodies": bodies,
        "launch_plans": [body.launch_plan for body in bodies],
        "stages": stages,
        "fingerprint": first.fingerprint,
        "by_hand": by_hand,
        "brief": is_brief,
        "flat": is_brief or (can_be_flat and not (by_hand or first.container)),
        "privately": private,
        "requeue": requeue,
        "monitors": ["requeue"] if requeue else [],
        "local": dispatcher_settings(settings.launch) if dispatches else None,
        "has_checks": any(each.checks for each in job.launch_plans),
        "has_container": any(each.container for each in job.launch_plans),
        "helpers": list(dict.fromkeys(names)),
    }


def _dispatcher(is_beside: bool) -> str:
    return "lib/dispatcher_beside.sh" if is_beside else "lib/gpu_utility.sh"


def privately(closed: int) -> str:
    """What stands before a command that writes the experiment's text, if its file is private."""
    return f"privately {'g' * bool(closed & 0o070)}{'o' * bool(closed & 0o007)} " if closed else ""


def _stage_views(job: JobScript) -> dict[str, StageView]:
    if not job.launch_plans[0].stage:
        return {}
    from expcompile.script.stage_views import stage_views

    return stage_views(job)


def render_preflight(plan: Plan, checks: list[list[Check]], templates: str | None) -> str:
    """A script that makes each launch plan's early checks and reports them for a program to read."""
    first: dict[str, int] = {}  # a sweep's launch plans are often alike in this, and a container takes a while to start
    for number, (launch_plan, own) in enumerate(zip(plan.launch_plans, checks, strict=True)):
        first.setdefault(
            repr((launch_plan.config.program.workdir, launch_plan.environment, launch_plan.container, own)), number
        )
    launch_plans = {number: plan.launch_plans[number] for number in first.values()}
    entries = {number: early_entry(plan, launch_plan, checks[number]) for number, launch_plan in launch_plans.items()}
    names = helpers.for_checks(check for number in launch_plans for check in checks[number])
    names += (name for number, each in launch_plans.items() if entries[number] for name in helpers.for_container(each))
    context = {"launch_plans": launch_plans, "checks": checks, "entries": entries, "helpers": dict.fromkeys(names)}
    return render("preflight.sh.j2", templates, **context)


def render_environment(launch_plan: LaunchPlan, templates: str | None) -> str:
    """The set-up and the exports alone, for a job that submitit writes."""
    if launch_plan.container:
        message = "an executor's functions cannot run in `env.container`, since this Python pickles them"
        fix = "Use `submit()`, or load the file with the override `env.container=null`."
        raise bad_input("unsupported", message, launch_plan.config.at("env.container"), fix)
    names = dict.fromkeys(helpers.for_set_up(launch_plan))
    return render("environment.sh.j2", templates, launch_plan=launch_plan, helpers=names)


def slurm_scripts(plan: Plan, templates: str | None) -> dict[str, str]:
    """Printed scripts: one, unless a sweep's points differ in resources or are too many for an array."""
    size = max(1, array_size(slurm_conf() if plan.is_swept else "", plan.config.profile.site.max_array_size))
    scripts: list[str] = []
    for job in slurm_job_scripts(plan, chained=False):
        ids = [launch_plan.id for launch_plan in job.launch_plans]
        chunks = arrays_of(plan.tasks, ids, size, job.pack) if job.mode == "array" else [plan.table_rows]
        scripts += _scripts_for(chunks, plan, job, templates)
    if len(scripts) == 1:
        return {"submit.sh": scripts[0]}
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
            script = _printed(plan, job, True, templates, chunk)
            rendered[len(chunk)] = script, table(chunk)
            yield script
