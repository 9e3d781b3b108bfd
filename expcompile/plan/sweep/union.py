"""Several sweeps of one file as one sweep, in which each piece of work is one point."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from expcompile.plan.fingerprint import inputs, with_values
from expcompile.plan.launch.launch_plan import LaunchPlan, digest
from expcompile.plan.plan import Plan
from expcompile.plan.sweep.hydra_sweep import JOB_SLOTS
from expcompile.plan.tasks import Task


def union(plans: Sequence[Plan], listed: Collection[str]) -> tuple[Plan, list[set[str]]]:
    """Also gives the folders that each plan's points have in it. A folder that is `listed` always stays."""
    if len(plans) == 1:
        return plans[0], [{unit.folder for unit in plans[0].tasks}]
    steps: dict[str, LaunchPlan] = {}
    units: dict[str, Task] = {}
    work: dict[str, tuple[int, str]] = {}
    folders: list[set[str]] = []
    for number, plan in enumerate(plans):
        same = {
            step.id: steps.setdefault(_text(step), step._replace(id=f"point_{len(steps) + 1}"))
            for step in plan.launch_plans
        }
        texts = {step.id: inputs(step.config, step.layout.processes) for step in plan.launch_plans}
        folders.append(set())
        for unit in plan.tasks:
            step = same[unit.launch_id]
            holes = zip(step.sweep_variables.items(), unit.values, strict=False)
            values = [(text, slot.variable.name, slot.is_text, value) for (text, slot), value in holes]
            # `seed=1 lr=0.1` is the point `seed=1` of a sweep whose file had that `lr`.
            key = digest(with_values(texts[unit.launch_id], values), repr((step.directives, step.environment.set_up)))
            first, folder = work.setdefault(key, (number, unit.folder))
            if first == number or unit.folder in listed or unit.folder in units:
                folder = unit.folder
                units.setdefault(folder, unit._replace(launch_id=step.id))
            folders[-1].add(folder)
    used = {unit.launch_id for unit in units.values()}
    kept = [step for step in steps.values() if step.id in used]
    whole = plans[-1]._replace(config=plans[0].config, launch_plans=kept, tasks=list(units.values()))
    if JOB_SLOTS.keys() <= kept[0].sweep_variables.keys():
        rows = enumerate(whole.tasks)  # each plan has numbered its own points from 0
        whole = whole._replace(tasks=[u._replace(values=(*u.values[:-2], str(n), u.point_id)) for n, u in rows])
    return whole, folders


def _text(step: LaunchPlan) -> str:
    """All that a script holds of it."""
    parts = (
        step.sweep_variables,
        step.layout,
        step.environment,
        step.container,
        step.launch,
        step.directives,
        step.srun,
    )
    return repr((step.fingerprint, step.config_text, *parts, step.config.program.workdir))
