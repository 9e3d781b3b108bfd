"""The shell functions of one launch: which of them run in a new bash, and what each of those needs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from expcompile.plan.launch.environment import Exports, names_in
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.plan import Plan
from expcompile.resolve.config import ResolvedConfig, framework_of
from expcompile.yaml.words import Word, shown, word, words

if TYPE_CHECKING:
    from expcompile.plan.launch.container_entry import Entry

_SAMPLER = ("sample_usage", "_usage_loop", "_usage_sums")
_INLINE_CHECKS = ("path", "script", "mount", "program", "runtime")  # the macro `check` writes these without a function


class Call(NamedTuple):
    """A function that runs in a new bash: on other nodes, in a container, or both."""

    code: str
    functions: list[str]  # whose text that bash needs
    srun: list[Word]  # its options; empty when there is no srun


class Preflight(NamedTuple):
    function: str
    checks: list[Check]
    is_inside: bool  # the container
    call: Call | None  # None if the script's own shell runs it


class Body:
    """What the templates need of one launch. `shared_exports` is how many a stage makes once for all its workers."""

    def __init__(
        self,
        plan: Plan,
        launch_plan: LaunchPlan,
        dispatches: bool,
        is_pinned: bool,
        shared_exports: int | None,
        samples: bool = False,
    ) -> None:
        environment, stage = launch_plan.environment, launch_plan.stage
        self.launch_plan = launch_plan
        split = len(environment.exports) if shared_exports is None else shared_exports
        unwanted = (environment.mask, environment.default_mask) if is_pinned else None
        self.exports = [pair for pair in environment.exports[:split] if pair != unwanted]
        self.exports += _for_the_hook(plan, launch_plan)
        self.worker_exports = environment.exports[split:]  # made after `exports`, by each of a stage's workers
        self.is_pinned = is_pinned and environment.mask is not None  # to GPUs that are chosen when it starts
        # It waits by itself where no dispatcher has started it.
        self.waits_for_gpus = dispatches and not (plan.is_swept or launch_plan.srun or (stage and stage.workers))
        self.config_files = ["hydra_config.yaml"] if launch_plan.config_text else []  # written in its task's folder
        self.config_files += [f"conf/{launch_plan.hydra_file}"] if launch_plan.hydra_file else []
        self.entry = _entry(plan, launch_plan)
        self.preflights = _preflights(launch_plan, self.entry)
        self.requeue_signals = _requeue_signals(launch_plan.config)
        self.recovery = _recovery_calls(launch_plan)  # for its watchdog and its checkpoint

        set_up = list(map(shown, (launch_plan.launch.set_up or [])[:1]))
        task = _call(launch_plan, "task", set_up, launch_plan.srun, self.entry)
        device = launch_plan.config.settings.launch.device
        self.sampler = f"sample_usage {device} {launch_plan.gpus}" if samples and environment.mask else ""
        if self.sampler and task and task.srun:
            task = task._replace(code=f"{self.sampler} srun; {task.code}", functions=[*task.functions, *_SAMPLER])
        self.task = task  # None if the script's own shell starts the launcher


def _for_the_hook(plan: Plan, launch_plan: LaunchPlan) -> Exports:
    """What templates/snapshot/expcompile_training.py cannot find out by itself."""
    launch = launch_plan.config.settings.launch
    skipped = [name for name in ("separate-trainings", "no-resume", "shared-checkpoints") if name in launch.skip_checks]
    told = {"EXPCOMPILE_UNCHECKED": ",".join(skipped), "EXPCOMPILE_REQUEUE": "yes" if launch.requeue else ""}
    return [(name, word(value)) for name, value in told.items() if value and plan.snapshot]


def _recovery_calls(launch_plan: LaunchPlan) -> list[tuple[str, list[Word]]]:
    if not launch_plan.config.settings.launch.recovers:
        return []
    from expcompile.plan.launch.recovery import recovery_calls

    return recovery_calls(launch_plan)


def _requeue_signals(config: ResolvedConfig) -> list[str]:
    """A rank is asked to checkpoint with the first of these that it has a handler for."""
    if not (requeue := config.settings.launch.requeue):
        return []
    if requeue.signal:
        return [requeue.signal.upper()]
    # Lightning always handles TERM, and saves nothing on it.
    return ["USR1", "USR2"] if framework_of(config) == "lightning" else ["USR1", "USR2", "TERM"]


def check_functions(checks: Iterable[Check]) -> list[str]:
    """The functions of templates/checks that these checks call."""
    kinds: list[str] = []
    for check in checks:
        kinds += ["variables"] if check.variables else []
        kinds += [] if check.kind in _INLINE_CHECKS else [check.kind]
        kinds += ["gpu_count"] if check.kind in ("nvidia_gpus", "amd_gpus", "ascend_gpus") else []
    return [f"check_{kind}" for kind in dict.fromkeys(kinds)]


def early_entry(plan: Plan, launch_plan: LaunchPlan, checks: list[Check]) -> "Entry | None":
    """For the checks before queueing, if the container needs no job, no download and no sweep's value to start."""
    container = launch_plan.container
    if container is None or container.family != "apptainer" or all(check.kind != "image" for check in checks):
        return None
    mounted = [container.image, *container.paths, *(mount.spelled for mount in container.mounts)]
    return _entry(plan, launch_plan) if set(launch_plan.variable_names).isdisjoint(names_in(mounted)) else None


def _entry(plan: Plan, launch_plan: LaunchPlan) -> "Entry | None":
    if launch_plan.container is None:
        return None
    from expcompile.plan.launch.container_entry import plan_entry

    return plan_entry(plan, launch_plan, launch_plan.container)


def _preflights(launch_plan: LaunchPlan, entry: "Entry | None") -> list[Preflight]:
    nodes = launch_plan.layout.nodes
    every_node = words(f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1")
    every_node += words("--kill-on-bad-exit=0", "--wait=0", "--export=ALL")  # so that each node has its say
    found = []
    for is_inside, name in ((False, "preflight"), (True, "preflight_container")):
        if checks := [check for check in launch_plan.checks if launch_plan.is_inside(check) == is_inside]:
            srun = every_node if nodes > 1 or (is_inside and launch_plan.layout.pyxis) else []
            call = _call(launch_plan, name, ["report", *check_functions(checks)], srun, entry if is_inside else None)
            found.append(Preflight(name, checks, is_inside, call))
    return found


def _call(launch_plan: LaunchPlan, name: str, uses: list[str], srun: list[Word], entry: "Entry | None") -> Call | None:
    functions = [name, *uses]
    if entry is None:
        return Call(name, functions, srun) if srun else None
    from expcompile.plan.launch.container_entry import call_inside

    return call_inside(launch_plan, entry, Call(name, functions, srun))
