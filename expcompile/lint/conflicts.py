"""Requests that contradict themselves. Every compile comes through here, so each check is cheap."""

import re
from collections.abc import Iterator

from expcompile.errors import Location, Problem, warning
from expcompile.phrases import counted
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.environment import MASKS
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.sbatch_options import seconds, setting_of
from expcompile.yaml.nodes import find
from expcompile.yaml.words import literal, word

# sbatch refuses each pair, or silently follows one of the two.
_EXCLUSIVE = (
    ("mem", "mem-per-cpu"),
    ("mem", "mem-per-gpu"),
    ("mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-node", "ntasks-per-gpu"),
    ("gpus-per-task", "ntasks-per-gpu"),
    ("gpus-per-socket", "ntasks-per-gpu"),
    ("core-spec", "thread-spec"),
    ("exclusive", "oversubscribe"),
    ("requeue", "no-requeue"),
    ("quiet", "verbose"),
)


def _place(config: ResolvedConfig, *options: str) -> Location:
    """Of these options, the one that the user is likeliest to mend: an override, else the last in the file."""
    places = [config.origins[key] for key in map(setting_of, options) if key in config.origins]
    rank = {"override": 2, "file": 1}
    return max(places, key=lambda at: (rank.get(at.origin, 0), at.line), default=config.at("slurm"))


def sbatch_options(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, directives = launch_plan.config, launch_plan.directives
    for first, second in _EXCLUSIVE:
        if first in directives and second in directives:
            given, fix = config.settings.slurm.get(first), "Keep one; set the other to null."
            if first == "requeue" and not given:
                continue  # `requeue_options` says it better
            if not given:
                fix = f"expcompile adds `--{first}` by itself; `{setting_of(first)}: null` leaves it out."
            message = f"`{setting_of(first)}` and `{setting_of(second)}` exclude each other"
            yield Problem("sbatch-conflict", message, _place(config, first, second), fix)
    least, most = (seconds(str(directives.get(option, 0))) for option in ("time-min", "time"))
    if least and most and least > most:
        message = f"`slurm.time_min` is {directives['time-min']}, but `slurm.time` is only {directives['time']}"
        yield Problem("sbatch-conflict", message, _place(config, "time-min"), "Lower the one, or raise the other.")
    if "gpus-per-socket" in directives and not {"sockets-per-node", "extra-node-info"} & directives.keys():
        message = "`slurm.gpus_per_socket` needs `slurm.sockets_per_node`"
        yield Problem("sbatch-conflict", message, _place(config, "gpus-per-socket"), "Set that too.")
    if "array" in directives:
        message = "expcompile makes its own `slurm.array`; the tasks of this one would share a run folder and a status"
        fix = "Use `launch.sweep`, whose `max_parallel` limits how many points run at once, or a stage's `workers`."
        yield Problem("conflict", message, _place(config, "array"), fix)


def nodes_and_tasks(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, layout, directives = launch_plan.config, launch_plan.layout, launch_plan.directives
    if directives.get("nodes", str(layout.nodes)) != str(layout.nodes):
        message = f"`slurm.nodes` is {directives['nodes']}, but `launch.num_nodes` is {layout.nodes}"
        fix = "Set `launch.num_nodes`, and remove `slurm.nodes`."
        yield Problem("conflict", message, config.at("slurm.nodes"), fix)
    starts_own_tasks = config.settings.launch.command and not layout.uses_srun  # such as mpirun
    tasks = {"ntasks-per-node": layout.tasks_per_node, "ntasks": layout.nodes * layout.tasks_per_node}
    for option, started in tasks.items():
        if option not in directives:
            continue
        asked, at = int(directives[option]), _place(config, option)
        room = layout.nodes * int(directives.get("ntasks-per-node", asked))
        runs_as = f"the launcher `{layout.launcher}` runs as {counted(started, 'task')}"
        message = f"`{setting_of(option)}` is {asked}, but {runs_as}"
        fix = "Remove it. For a task for each process, set `launch.launcher: srun` and `launch.procs_per_node`."
        if asked < started:
            yield Problem("conflict", message, at, fix)
        elif asked > room:
            message = f"`slurm.ntasks` is {asked}, but `launch.num_nodes` and `--ntasks-per-node` leave room for {room}"
            yield Problem("conflict", message, at, f"{fix} If the program starts tasks, set `slurm.ntasks_per_node`.")
        elif asked > started and not starts_own_tasks and not _is_shared(config):
            yield warning("idle-resources", message, at, fix)


def _is_shared(config: ResolvedConfig) -> bool:
    """Whether the request serves more than this one launch: other stages, or packed points."""
    sweep = config.settings.launch.sweep
    return config.document.is_stage or bool(sweep and sweep.pack > 1)


def _gpus_given(config: ResolvedConfig, layout: ProcessLayout, directives: Directives) -> Iterator[tuple[str, int]]:
    """Each option by which the file itself asks for GPUs, with the number that it gives the whole job."""
    tasks = int(directives.get("ntasks", layout.nodes * int(directives.get("ntasks-per-node", 1))))
    times = {"gres": layout.nodes, "gpus-per-node": layout.nodes, "gpus-per-task": tasks, "gpus": 1}
    for option, value in config.settings.slurm.items():
        if option in times and value:
            from expcompile.plan.gres import GPU_NAMES, asked_by

            if counts := [resource.amount for resource in asked_by(option, str(value)) if resource.name in GPU_NAMES]:
                yield option, sum(counts) * times[option]


def gpus(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, layout, directives = launch_plan.config, launch_plan.layout, launch_plan.directives
    launch = config.settings.launch
    for option, total in _gpus_given(config, layout, directives):
        at, used = _place(config, option), launch.num_gpus * layout.nodes
        message = f"`{setting_of(option)}` gives the job {counted(total, 'GPU')}, but `launch.num_gpus` comes to {used}"
        fix = f"Make them agree, or remove `{setting_of(option)}`: `launch.num_gpus` asks for GPUs by itself."
        if total < used:
            yield Problem("conflict", message, at, fix)
        elif total > used and at.origin != "site" and not _is_shared(config):
            yield warning("idle-resources", message, at, fix)
        is_bound = option == "gpus-per-task" and layout.tasks_per_node > 1 and "gpu-bind" not in directives
        if is_bound and at.origin != "site":
            message = "`slurm.gpus_per_task` hides a node's GPUs from each other, which breaks NCCL's peer-to-peer"
            yield warning("hidden-gpus", message, at, "Remove it, or set `slurm.gpu_bind: none`.")
    asks = launch.num_gpus or any(option.startswith(("gres", "gpus")) for option in directives)
    if "mem-per-gpu" in directives and not asks and not _is_shared(config):
        message = "`slurm.mem_per_gpu` is set, but `launch.num_gpus` is 0"
        yield Problem("conflict", message, _place(config, "mem-per-gpu"), "Set `slurm.mem` instead.")
    mask = MASKS.get(launch.device, "")
    visible = literal(config.settings.env.vars.get(mask) or ())
    if visible and (count := len(visible.split(","))) < launch.num_gpus:
        message = f"`env.vars.{mask}` names {counted(count, 'GPU')}, but `launch.num_gpus` is {launch.num_gpus}"
        yield warning("hidden-gpus", message, config.at(f"env.vars.{mask}"), "Remove it, or name them all.")


def threads(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, layout, directives = launch_plan.config, launch_plan.layout, launch_plan.directives
    launch = config.settings.launch
    each = literal(config.settings.env.vars.get("OMP_NUM_THREADS", word(str(launch.omp_num_threads))) or ()) or ""
    if "cpus-per-task" in directives:
        key, cpus = "slurm.cpus_per_task", int(directives["cpus-per-task"])
        cpus *= layout.tasks_per_node if layout.uses_srun else int(directives.get("ntasks-per-node", 1))
    else:
        key, cpus = "slurm.cpus_per_gpu", int(directives.get("cpus-per-gpu", 0)) * launch.num_gpus
    if each.isdecimal() and len(each) < 10 and 0 < cpus < (threads := int(each) * layout.processes_per_node):
        message = (
            f"each node runs {threads} threads ({layout.processes_per_node} x {each}), "
            f"but `{key}` gives it {counted(cpus, 'CPU')}"
        )
        at = config.at("env.vars.OMP_NUM_THREADS", "launch.omp_num_threads", key, "launch")
        fix = f"Raise `{key}`" + (", or lower `launch.omp_num_threads`." if int(each) > 1 else ".")
        yield warning("too-many-threads", message, at, fix)


def requeue_options(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, directives = launch_plan.config, launch_plan.directives
    requeue = config.settings.launch.requeue
    if not requeue:
        return
    if "no-requeue" in directives:
        message = "`slurm.no_requeue` forbids what `launch.requeue` does"
        yield Problem("conflict", message, _place(config, "no-requeue"), "Remove one of them.")
    if not re.match(r"(?i)R?BR?:(SIG)?(USR1|10)\b", str(directives.get("signal", "B:USR1"))):
        message = "`slurm.signal` replaces the signal that `launch.requeue` waits for"
        fix = "Remove it, and set `launch.requeue.signal_before`."
        yield Problem("conflict", message, _place(config, "signal"), fix)
    if 0 < (seconds(str(directives.get("time", 0))) or 0) <= requeue.signal_before:
        message = f"the job is told to stop {requeue.signal_before} s before the end, and `slurm.time` is no longer"
        at = config.at("launch.requeue.signal_before", "launch.requeue")
        yield warning("early-signal", message, at, "Raise `slurm.time`, or lower `launch.requeue.signal_before`.")


def idle_gpus(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, count = launch_plan.config, launch_plan.gpus
    node = find((config.hydra and config.hydra.composed) or config.content, ("trainer", "accelerator"))
    if node and node.text == "cpu" and count and "launch.num_gpus" in config.origins and not _is_shared(config):
        message = f"`trainer.accelerator` is cpu, but `launch.num_gpus` is {count}"
        fix = "Set `trainer.accelerator` to gpu, or `launch.num_gpus` to 0."
        yield warning("idle-resources", message, config.at("launch.num_gpus"), fix)


def python_environment(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, env = launch_plan.config, launch_plan.config.settings.env
    named = [f"env.{key}" for key in ("conda_env", "venv", "uv") if getattr(env, key)]
    named += ["env.container"] if env.uv and env.container else []
    if named[1:]:
        message = f"`{named[0]}` and `{named[1]}` both name the Python environment"
        yield Problem("conflict", message, config.at(named[1]), "Keep one; set the other to null.")
