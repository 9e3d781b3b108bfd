"""From a plan to a run that has started: a new folder, or an earlier one that is resumed."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.permissions import close, private_values
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.tasks import table
from expcompile.record import RunRecord
from expcompile.runs import control
from expcompile.runs.change import FolderChange
from expcompile.runs.code_copies import NEWER, return_output, with_code
from expcompile.runs.duplicates import finished_elsewhere
from expcompile.runs.folder import TABLE, RunFolder, create_run
from expcompile.runs.lookup import remember
from expcompile.schedulers import Scheduler, StartOptions
from expcompile.script.record import equivalent_file, plan_record
from expcompile.script.scripts import saved_files
from expcompile.snapshot import store
from expcompile.yaml.words import shown

if TYPE_CHECKING:
    from expcompile.runs.resume import Work
    from expcompile.runs.resume_plan import Resume


class CompiledRun(NamedTuple):
    """What goes into a run folder."""

    plan: Plan
    files: dict[str, str | bytes]
    record: RunRecord


def compile_run(plan: Plan, scheduler: Scheduler, templates: str | None, only: JobScript | None = None) -> CompiledRun:
    """`only` is one job for the whole plan, in place of those that the scheduler would choose."""
    if not any(launch.checks or launch.config.settings.launch.skip_checks for launch in plan.launch_plans):
        plan = plan._replace(remembered={**plan.remembered, "no_preflight": True})
    plan = store.for_run(plan)
    scripts = [only._replace(launch_plans=plan.launch_plans)] if only else scheduler.job_scripts(plan)
    files: dict[str, str | bytes] = {}
    for script in scripts:
        files |= saved_files(plan, script, scheduler.has_queue, templates)
    files["config.yaml"] = plan.config.document.data or equivalent_file(plan, with_content=True)
    if plan.table_rows or plan.loops:
        files[TABLE] = table(plan.table_rows)
    elif plan.launch_plans[0].config_text:
        files["hydra_config.yaml"] = shown(plan.launch_plans[0].config_text)
    record = plan_record(plan, scripts)._replace(templates=templates and os.path.abspath(templates))
    return CompiledRun(plan, files, record._replace(gpus=plan.launch_plans[0].gpus if record.fingerprint else None))


def start(compiled: CompiledRun, scheduler: Scheduler, options: StartOptions, resume: Resume | None) -> RunFolder:
    plan = compiled.plan
    record = compiled.record._replace(snapshot_follows=plan.config.settings.launch.snapshot is None)
    if not resume:
        run = _create(plan, compiled.files, record._replace(attempts=[control.new_attempt(scheduler)]))
        with run.lock() as lock:
            _date_copy(run, plan)
            control.launch(run, plan.tasks, lock, options)
        if scheduler.has_queue and (note := finished_elsewhere(run)):
            options.notify(note)
        if record.closed and (private := private_values(plan)):
            options.notify(f"only you can read this run's folder, since it depends on {', '.join(private)}")
        return run

    from expcompile.runs.resume import left_to_run

    with (run := resume.run).lock() as lock:
        if (work := left_to_run(resume, plan)) is None:
            options.notify(f"{run.id} has already finished with these values")
            _keep_overrides(run, compiled)
            return run
        change = _compile_into(run, compiled._replace(record=record), work)
        control.start_again(change, scheduler, work.waiting, lock, options)
        _date_copy(run, plan)
    for note in work.notes:
        options.notify(note)
    return run


def _date_copy(run: RunFolder, plan: Plan) -> None:
    """`--resume` and `retry` tell an edit by its time. One that came after the text was read is newer than the copy."""
    with contextlib.suppress(OSError):
        if 0 < (saved := plan.config.document.saved) < os.stat(plan.config.document.path).st_ctime_ns:
            os.utime(f"{run.folder}/config.yaml", ns=(saved, saved))


def _keep_overrides(run: RunFolder, compiled: CompiledRun) -> None:
    """They change nothing now, but the next resume builds on them. `rerun` lays them over the run's own file."""
    old, new = run.record, compiled.record
    is_same_file = read_text(f"{run.folder}/config.yaml") == os.fsdecode(compiled.files["config.yaml"])
    if old.overrides != new.overrides and is_same_file and not old.format_1_scripts:
        close(run.folder, new.closed)
        old = old._replace(overrides=new.overrides, sweeps=new.sweeps, multirun=new.multirun)
        run.record = old._replace(closed=old.closed | new.closed)
        run.save()


def _create(plan: Plan, files: dict[str, str | bytes], record: RunRecord) -> RunFolder:
    made: list[str] = []
    record = with_code(record, plan.snapshot, 1, made)._replace(created=time.time())
    if "git" in plan.remembered:  # a rerun keeps the earlier run's code, also for a retry
        versions = [version._replace(git=plan.remembered["git"]) for version in record.code_versions]
        record = record._replace(git=plan.remembered["git"], code_versions=versions, snapshot_follows=False)
    try:
        run = create_run(os.path.join(plan.config.output_dir, folder_name(record.name)), files, record)
    except UsageError:
        for copy in made:
            shutil.rmtree(copy, ignore_errors=True)
        raise
    remember(os.path.dirname(run.folder))
    return run


def _compile_into(run: RunFolder, compiled: CompiledRun, work: Work) -> FolderChange:
    """The change that puts today's scripts and record into an earlier run's folder."""
    change, old, new = FolderChange(run), run.record, compiled.record
    replaced = {*control.still_awaited(run)} - {*new.after_runs} if new.after_runs else ()
    return_output(run)
    close(run.folder, new.closed)
    for path, target in work.moves.items():
        change.move(path, target)
    change.set_aside([run.folder], [NEWER, *(script.file for script in old.scripts)])
    new = new._replace(
        created=old.created,
        attempts=[*old.attempts[:-1], run.attempt._replace(compiled_as=old._replace(attempts=[], code_versions=[]))],
        stages=work.stages,
        closed=new.closed | old.closed,
        templates=new.templates or old.templates,
        clusters_variable=old.clusters_variable,
        earlier_variables=old.other_variables(new.variables, (task.folder for task in {*work.table} - {*work.waiting})),
        code_versions=old.code_versions,
        after_runs=sorted({*new.after_runs, *old.after_runs} - {*replaced}),
    )
    run.record = with_code(new, compiled.plan.snapshot, len(old.attempts) + 1, change.made)
    for name, data in {**compiled.files, **work.files}.items():
        change.write(name, table(work.table) if name == TABLE else data)
    return change
