"""How a script's shell functions get into the launch's container."""

from typing import NamedTuple

from expcompile.plan.launch.containers import ContainerPlan
from expcompile.plan.launch.environment import IMAGE_VARIABLES, names_in
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.shell_functions import Call
from expcompile.plan.plan import Plan
from expcompile.yaml.words import Expression, Word, folder_of, shown, word

_PYXIS_OPTIONS = word(Expression("${container_options[@]}"))


class Entry(NamedTuple):
    """How the script gets into a container."""

    function: str
    paths: list[Word]  # to mount
    variables: list[str]  # whose values on the host must win over the image's
    set_up: str | None  # the function that runs first inside


def plan_entry(plan: Plan, launch_plan: LaunchPlan, container: ContainerPlan) -> Entry:
    environment = launch_plan.environment
    paths = [needed.path for needed in plan.config.paths] if launch_plan.stage else []
    for stage in (other.stage for other in plan.launch_plans if launch_plan.stage and other.stage):
        paths += [*stage.needs, *map(folder_of, stage.creates)]

    inner = [*(value for _, value in environment.inner_exports), *(item.value for item in environment.inner_set_up)]
    checked = (value for check in launch_plan.checks for value in check.arguments)
    read = names_in([*launch_plan.launch.logged, *inner, *checked])
    read = [*read, *(shown(check.arguments[0]) for check in launch_plan.checks if check.kind == "variables")]
    names = [*(name for name, _ in environment.exports), *launch_plan.config.variables, *read, "PYTHONUNBUFFERED"]
    if environment.mask == "HIP_VISIBLE_DEVICES":
        names.append("ROCR_VISIBLE_DEVICES")
    own = IMAGE_VARIABLES.union(name for name, _ in environment.inner_exports)
    passed = [name for name in names if name not in own and not name.startswith(("EXPCOMPILE_", "MASTER_", "SLURM"))]
    function = "describe_container" if launch_plan.layout.pyxis else "in_container"
    set_up = "set_up_container" if inner else None
    return Entry(function, container.automatic(paths), list(dict.fromkeys(passed)), set_up)


def call_inside(launch_plan: LaunchPlan, entry: Entry, call: Call) -> Call:
    name, functions, srun = call
    if entry.set_up:
        kinds = {item.kind for item in launch_plan.environment.inner_set_up}
        functions += [entry.set_up, *(["fail"] if kinds else []), *(["activate_conda"] if "conda" in kinds else [])]
    if launch_plan.layout.pyxis:
        return Call(f"restore_variables; {name}", [*functions, "restore_variables"], [*srun, _PYXIS_OPTIONS])
    assert launch_plan.container
    functions += ["save_variables", "restore_variables"] if launch_plan.container.family == "shifter" else []
    functions += [entry.function, f"{launch_plan.container.family}_options", *(["mount_paths"] if entry.paths else [])]
    return Call(f"{entry.function} {name}", functions, srun)
