"""From a plan to a run that has started: a new folder, or an earlier one that is resumed."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import UsageError
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import local_job_script, slurm_job_scripts
from expcompile.plan.tasks import Task, table
from expcompile.runs import control
from expcompile.runs.folder import UNITS, RunFolder, create_run
from expcompile.runs.lookup import remember
from expcompile.schedulers.slurm.sbatch import Notify
from expcompile.script.record import equivalent_file, fixed_record
from expcompile.script.scripts import Layout, render_script
from expcompile.snapshot import store
from expcompile.yaml.words import shown

if TYPE_CHECKING:
    from expcompile.runs.resume_plan import Resume


class Compiled(NamedTuple):
    """What goes into a run folder. `units` is None when the script lists them itself, as it runs."""

    plan: Plan
    files: dict[str, str | bytes]
    record: dict[str, Any]
    units: list[Task] | None


def compile_run(plan: Plan, where: str, templates: str | None) -> Compiled:
    if not any(step.checks for step in plan.launch_plans):
        plan = plan._replace(remembered={**plan.remembered, "no_preflight": True})
    plan = store.for_run(plan)
    parts = slurm_job_scripts(plan, chained=True) if where == "slurm" else [local_job_script(plan)]
    step = next((step for step in plan.launch_plans if step.srun), None)
    if step and where == "local" and "SLURM_JOB_ID" not in os.environ:
        need = f"{step.layout.nodes} nodes" if step.layout.nodes > 1 else "srun"
        is_choice = step.layout.nodes == 1 and step.layout.launcher == "srun"
        key = ".".join(
            (*plan.config.document.meta_path, "launch", *(["stages", step.stage.name] if step.stage else []))
        )
        instead = f". To run it here, pass {key}.launcher=torchrun" if is_choice else ""
        fix = "give the same arguments to `expcompile submit`, or run it inside `salloc`"
        raise UsageError(f"this experiment needs {need}: {fix}{instead}")
    record = fixed_record(plan, parts) | ({"templates": os.path.abspath(templates)} if templates else {})
    return Compiled(plan, _files(plan, parts, where, templates), record, plan.table_rows)


def start(
    compiled: Compiled,
    where: str,
    notify: Notify,
    resume: Resume | None = None,
    after: Sequence[str] = (),
    attached: bool = False,
) -> RunFolder:
    experiment, record = compiled.plan.config, compiled.record
    name, output_dir = experiment.settings.name, experiment.output_dir
    if resume:
        from expcompile.runs.restart import restart

        return restart(resume, compiled, where, notify, after, attached)
    store.begin(record, compiled.plan)
    record |= {"created": time.time(), "attempts": [control.new_attempt(where)]}
    run = create_run(os.path.join(output_dir, folder_name(name)), compiled.files, record)
    remember(os.path.dirname(run.folder))
    with run.lock() as lock:
        control.launch(run, compiled.units or [], lock, notify, after, attached)
    return run


def _files(plan: Plan, parts: list[JobScript], where: str, templates: str | None) -> dict[str, str | bytes]:
    layout = Layout(where == "slurm", standalone=plan.kind == "single")
    files: dict[str, str | bytes] = {part.script: render_script(plan, part, layout, templates) for part in parts}
    files["config.yaml"] = plan.config.document.data or equivalent_file(plan, with_content=True)
    if plan.kind != "single":
        files[UNITS] = table(plan.tasks)
    if plan.kind == "single" and plan.launch_plans[0].config_text:
        files["hydra_config.yaml"] = shown(plan.launch_plans[0].config_text)
    return files
