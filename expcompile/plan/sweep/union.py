"""Several sweeps of one file as one sweep, in which each piece of work is one point."""

from collections.abc import Collection, Sequence

from expcompile.plan.fingerprint import fingerprint_of, inputs, with_values
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.sweep.hydra_sweep import JOB_VARIABLES
from expcompile.plan.tasks import Task


def union(plans: Sequence[Plan], listed: Collection[str]) -> tuple[Plan, list[set[str]]]:
    """Also gives the folders that each plan's points have in it. A folder that is `listed` always stays."""
    if len(plans) == 1:
        return plans[0], [{task.folder for task in plans[0].tasks}]
    launch_plans: dict[str, LaunchPlan] = {}
    tasks: dict[str, Task] = {}
    work: dict[str, tuple[int, str]] = {}
    folders: list[set[str]] = []
    for number, plan in enumerate(plans):
        same, texts = {}, {}
        for one in plan.launch_plans:
            same[one.id] = launch_plans.setdefault(_text(one), one._replace(id=f"point_{len(launch_plans) + 1}"))
            texts[one.id] = inputs(one.config, one.layout.processes)
        folders.append(set())
        for task in plan.tasks:
            launch_plan = same[task.launch_id]
            variable_names = zip(launch_plan.sweep_variables.items(), task.values, strict=False)
            values = [(text, swept.variable.name, swept.is_text, value) for (text, swept), value in variable_names]
            # `seed=1 lr=0.1` is the point `seed=1` of a sweep whose file had that `lr`.
            resources = repr((launch_plan.directives, launch_plan.environment.set_up))
            key = fingerprint_of(with_values(texts[task.launch_id], values), resources)
            first, folder = work.setdefault(key, (number, task.folder))
            if first == number or task.folder in listed or task.folder in tasks:
                folder = task.folder
                tasks.setdefault(folder, task._replace(launch_id=launch_plan.id))
            folders[-1].add(folder)
    used = {task.launch_id for task in tasks.values()}
    kept = [launch_plan for launch_plan in launch_plans.values() if launch_plan.id in used]
    whole = plans[-1]._replace(config=plans[0].config, launch_plans=kept, tasks=list(tasks.values()))
    if JOB_VARIABLES.keys() <= kept[0].sweep_variables.keys():
        rows = enumerate(whole.tasks)  # each plan has numbered its own points from 0
        whole = whole._replace(tasks=[u._replace(values=(*u.values[:-2], str(n), u.point_id)) for n, u in rows])
    return whole, folders


def _text(one: LaunchPlan) -> str:
    """All that a script holds of a launch plan."""
    parts = (one.sweep_variables, one.layout, one.environment, one.container, one.launch, one.directives, one.srun)
    return repr((one.fingerprint, one.config_text, *parts, one.config.program.workdir))
