"""What a pipeline asks of Slurm: one allocation for all its stages, or a job for each."""

import math
import re
from collections.abc import Iterator

from expcompile.errors import ConfigError, Problem, warning
from expcompile.lint.checks import REQUEST_CHECKS
from expcompile.lint.skipping import kept
from expcompile.plan.gres import resources
from expcompile.plan.launch.directives import GPU_OPTIONS, Directives, plan_directives
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.pipeline.workers import lanes
from expcompile.plan.plan import JobScript, Plan
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.sbatch_options import Options, clock, megabytes, seconds, setting_of
from expcompile.yaml.nodes import find

_ADDED_UP = ("nodes", "ntasks-per-node", "cpus-per-task", "mem", "time")
_NEED_A_GPU = (*GPU_OPTIONS, "cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq")
_DEVICES = ("gpu", "dcu", "npu")


def _is_own(whole: ResolvedConfig, stage: ResolvedConfig, key: str) -> bool:
    """What a stage inherits is the very node that the file has."""
    node = find(stage.document.meta, key.split("."))
    return node is not None and node is not find(whole.document.meta, key.split("."))


def inherited_options(whole: ResolvedConfig, stage: ResolvedConfig) -> Options:
    """The stage's `slurm`. GPUs that the file asks for by hand keep their type, but take the stage's count."""
    options, launch = dict(stage.settings.slurm), stage.settings.launch
    gpus = launch.num_gpus
    inherited = {
        name: str(value) for name, value in options.items() if value and not _is_own(whole, stage, setting_of(name))
    }
    if not any(_is_own(whole, stage, key) for key in ("launch.num_gpus", "launch.num_nodes")):
        return options
    for name, value in inherited.items():
        if name in ("nodes", "ntasks", "ntasks-per-node") or (name in _NEED_A_GPU and not gpus):
            del options[name]
        elif name in ("gpus", "gpus-per-node"):
            options[name] = re.sub(r"\d+$", str(gpus * (launch.num_nodes if name == "gpus" else 1)), value)
        elif name == "gres":
            options[name] = ",".join(filter(None, (_with_gpus(item, gpus) for item in value.split(","))))
    return options


def _with_gpus(item: str, gpus: int) -> str:
    device = next((resource for resource in resources(item) if resource.name in _DEVICES), None)
    return item if device is None else f"{device}:{gpus}" if gpus else ""


def one_allocation(plan: Plan) -> JobScript:
    """A request that is large enough for each stage in turn."""
    whole, launch_plans = plan.config, plan.launch_plans
    tasks = max(launch_plan.layout.tasks_per_node for launch_plan in launch_plans)
    nodes = max(launch_plan.layout.nodes for launch_plan in launch_plans)
    gpus = max((gpu + 1 for launch_plan in launch_plans for lane in lanes(launch_plan) for gpu in lane), default=0)
    layout = launch_plans[0].layout._replace(launcher="srun", nodes=nodes, processes_per_node=tasks)
    directives = plan_directives(whole, layout, gpus)
    largest = whole.settings.replace(launch=whole.settings.launch.replace(num_gpus=gpus, num_nodes=nodes))
    job = launch_plans[0]._replace(config=whole._replace(settings=largest), layout=layout, directives=directives)
    if errors := kept((p for check in REQUEST_CHECKS for p in check(job) if p.severity == "error"), whole):
        raise ConfigError(*(p._replace(message=f"{p.message} for the largest stage") for p in errors))
    _make_room(directives, whole, launch_plans, tasks)
    return JobScript("submit.sh", launch_plans, directives, gpus)


def _make_room(directives: Directives, whole: ResolvedConfig, launch_plans: list[LaunchPlan], tasks: int) -> None:
    """A stage's own CPUs, memory and time are for each of its workers; the file's are for the job."""

    def own(option: str) -> list[tuple[LaunchPlan, str]]:
        setting = (one for one in launch_plans if _is_own(whole, one.config, setting_of(option)))
        return [(one, str(value)) for one in setting if (value := one.directives.get(option))]

    cpus = [int(count) * one.layout.tasks_per_node * len(lanes(one)) for one, count in own("cpus-per-task")]
    with_srun = (one for one in launch_plans if one.srun)
    cpus += [int(one.directives.get("cpus-per-task", 0)) * one.layout.tasks_per_node for one in with_srun]
    if max(cpus, default=0) > tasks * int(directives.get("cpus-per-task", 0)) and "cpus-per-gpu" not in directives:
        directives["cpus-per-task"] = str(math.ceil(max(cpus) / tasks))
    memory = max((megabytes(size) * len(lanes(launch_plan)) for launch_plan, size in own("mem")), default=0)
    is_settled = directives.get("mem") == "0" or "mem-per-cpu" in directives or "mem-per-gpu" in directives
    if memory > megabytes(str(directives.get("mem", 0))) and not is_settled:
        directives["mem"] = f"{math.ceil(memory)}M"
    rounds = {one.id: math.ceil((one.stage.workers or 1) / len(lanes(one))) for one in launch_plans if one.stage}
    duration = sum((seconds(limit) or 0) * rounds[launch_plan.id] for launch_plan, limit in own("time"))
    if duration > (seconds(str(directives.get("time", 0))) or math.inf):
        directives["time"] = "UNLIMITED" if math.isinf(duration) else clock(duration)


def ignored_in_one_allocation(plan: Plan) -> Iterator[Problem]:
    whole = plan.config
    for stage in (launch_plan.config for launch_plan in plan.launch_plans):
        for option, value in stage.settings.slurm.items():
            differs = option not in _ADDED_UP and whole.settings.slurm.get(option) != value
            if differs and _is_own(whole, stage, setting_of(option)):
                message = f"a stage's own `{setting_of(option)}` has no effect in one allocation"
                yield warning("stage-option", message, stage.at(setting_of(option)), "`submit` gives each stage a job.")


def stage_job_script(launch_plan: LaunchPlan) -> JobScript:
    """A stage's own job, which is an array if the stage has workers."""
    stage, directives = launch_plan.stage, dict(launch_plan.directives)
    assert stage
    directives["job-name"] = f"{directives.get('job-name', launch_plan.config.settings.name)}.{stage.name}"
    script = f"submit_{stage.name}.sh"
    if not stage.workers:
        return JobScript(script, [launch_plan], directives, launch_plan.gpus, "stage")
    is_per_gpu = launch_plan.gpus and launch_plan.config.profile.terms.cpus_per_gpu
    if "cpus-per-task" in directives and "cpus-per-task" not in launch_plan.config.settings.slurm and not is_per_gpu:
        # The site's default is a whole node's CPUs, which the workers would share on one machine too.
        directives["cpus-per-task"] = str(max(1, int(directives["cpus-per-task"]) // len(lanes(launch_plan))))
    return JobScript(script, [launch_plan], directives, launch_plan.gpus, "array", max_parallel=stage.max_parallel)
