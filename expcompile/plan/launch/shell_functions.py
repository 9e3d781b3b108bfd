"""A step's shell functions in one script: what they are called, and which of them run in shells of their own."""

from typing import NamedTuple

from expcompile.plan.launch.containers import folder_of
from expcompile.plan.launch.environment import IMAGE_VARIABLES, Exports, names_in
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.requeue import requeue_signals
from expcompile.plan.plan import Plan
from expcompile.yaml.words import Expression, Word, shown, word, words

_PYXIS_OPTIONS = word(Expression("${container_options[@]}"))


class Call(NamedTuple):
    """A function that runs in a new bash: on other nodes, in a container, or both."""

    code: str
    functions: list[str]  # whose text that bash needs, besides the helpers that these call
    srun: list[Word]  # its options; empty when there is no srun


class Preflight(NamedTuple):
    function: str
    checks: list[Check]
    is_inside: bool  # the container
    call: Call | None  # None if the script's own shell runs it


class Entry(NamedTuple):
    """How the script gets into a container."""

    function: str
    paths: list[Word]  # to mount
    variables: list[str]  # whose values on the host must win over the image's
    set_up: str | None  # the function that runs first inside


class Body(NamedTuple):
    step: LaunchPlan
    suffix: str  # of its functions' names
    rendezvous: list[Word]  # the command that sets MASTER_PORT, if any
    exports: Exports
    worker_exports: Exports  # made after `exports`, by each of a stage's workers
    is_pinned: bool  # to GPUs that are chosen when it starts
    entry: Entry | None
    preflights: list[Preflight]
    supervise: str  # the function that runs the launch
    task: Call | None  # None if the script's own shell starts the launcher
    requeue_signals: list[str]


def plan_body(
    plan: Plan,
    step: LaunchPlan,
    requeues: bool,
    is_pinned: bool,
    shared_exports: int | None = None,
    supervise: str | None = None,
) -> Body:
    """A stage with workers gives the last two."""
    environment = step.environment
    suffix = "" if plan.kind == "single" else f"_{step.id}"
    split = len(environment.exports) if shared_exports is None else shared_exports
    unwanted = (environment.mask, environment.default_mask) if is_pinned else None
    entry = _entry(plan, step, suffix)
    return Body(
        step=step,
        suffix=suffix,
        rendezvous=_rendezvous(step),
        exports=[pair for pair in environment.exports[:split] if pair != unwanted],
        worker_exports=environment.exports[split:],
        is_pinned=is_pinned and environment.mask is not None,
        entry=entry,
        preflights=_preflights(step, suffix, entry),
        supervise=supervise or ("supervise_with_requeue" if requeues else "supervise"),
        task=_call(step, f"task{suffix}", [shown(name) for name in (step.launch.set_up or [])[:1]], step.srun, entry),
        requeue_signals=requeue_signals(step.config),
    )


def early_entry(plan: Plan, step: LaunchPlan, checks: list[Check]) -> Entry | None:
    """For the checks before queueing, if the container needs no job, no download and no sweep's value to start."""
    container = step.container
    if container is None or container.family != "apptainer" or all(check.kind != "image" for check in checks):
        return None
    mounted = [container.image, *container.paths, *(mount.spelled for mount in container.mounts)]
    holes = {slot.variable.name for slot in step.sweep_variables.values()}
    return _entry(plan, step, "") if holes.isdisjoint(names_in(mounted)) else None


def _entry(plan: Plan, step: LaunchPlan, suffix: str) -> Entry | None:
    container, environment = step.container, step.environment
    if container is None:
        return None
    paths = [needed.path for needed in plan.config.paths] if step.stage else []
    for stage in (other.stage for other in plan.launch_plans if step.stage and other.stage):
        paths += [*stage.needs, *map(folder_of, stage.creates)]

    inner = [*(value for _, value in environment.inner_exports), *(item.value for item in environment.inner_set_up)]
    read = names_in([*step.launch.logged, *inner, *(value for check in step.checks for value in check.arguments)])
    names = [*(name for name, _ in environment.exports), *step.config.variables, *read, "PYTHONUNBUFFERED"]
    if environment.mask == "HIP_VISIBLE_DEVICES":
        names.append("ROCR_VISIBLE_DEVICES")
    own = IMAGE_VARIABLES.union(name for name, _ in environment.inner_exports)
    passed = [name for name in names if name not in own and not name.startswith(("EXPCOMPILE_", "MASTER_", "SLURM"))]
    function = "describe_container" if step.layout.pyxis else "in_container"
    set_up = f"set_up_container{suffix}" if inner else None
    return Entry(function + suffix, container.automatic(paths), list(dict.fromkeys(passed)), set_up)


def _rendezvous(step: LaunchPlan) -> list[Word]:
    if step.srun:
        return words("find_master", *filter(None, [step.config.profile.site.master_suffix]))
    return words("find_port") if step.launch.needs_port else []


def _preflights(step: LaunchPlan, suffix: str, entry: Entry | None) -> list[Preflight]:
    nodes = step.layout.nodes
    every_node = words(f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1")
    every_node += words("--kill-on-bad-exit=0", "--wait=0", "--export=ALL")  # so that each node has its say
    found = []
    for is_inside, name in ((False, "preflight"), (True, "preflight_container")):
        if checks := [check for check in step.checks if step.is_inside(check) == is_inside]:
            helpers = [f"check_{check.kind}" for check in checks]
            helpers += ["check_variables"] if any(check.variables for check in checks) else []
            srun = every_node if nodes > 1 or (is_inside and step.layout.pyxis) else []
            call = _call(step, name + suffix, helpers, srun, entry if is_inside else None)
            found.append(Preflight(name + suffix, checks, is_inside, call))
    return found


def _call(step: LaunchPlan, function: str, helpers: list[str], srun: list[Word], entry: Entry | None) -> Call | None:
    if entry is None:
        return Call(function, [function, *helpers], srun) if srun else None
    functions = [function, *helpers]
    if entry.set_up:
        kinds = {item.kind for item in step.environment.inner_set_up}
        functions += [entry.set_up, *(["activate_conda"] if "conda" in kinds else ["fail"] if kinds else [])]
    if step.layout.pyxis:
        return Call(f"restore_variables; {function}", [*functions, "restore_variables"], [*srun, _PYXIS_OPTIONS])
    assert step.container
    functions += ["restore_variables"] if step.container.family == "shifter" else []
    functions += [entry.function, f"{step.container.family}_options", *(["mount_paths"] if entry.paths else [])]
    return Call(f"{entry.function} {function}", functions, srun)
