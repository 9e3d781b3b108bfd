"""Requests that contradict themselves. Every compile comes through here, so each check is cheap."""

from __future__ import annotations

import re
from collections.abc import Iterator

from expcompile.errors import Location, Problem, warning
from expcompile.lint.amounts import small_amounts
from expcompile.lint.likely_mistakes import content_counts, near_misses, secrets
from expcompile.lint.parents import parents
from expcompile.phrases import counted
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.environment import MASKS
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.plan.request import GPU_NAMES, asked_by
from expcompile.resolve.config import ResolvedConfig, framework_of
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


def conflicts(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> list[Problem]:
    """Errors here stop every command; warnings are printed."""
    checks = (_options, _nodes_and_tasks, _trainings, _gpus, _threads, _requeue)
    return [
        *(problem for check in checks for problem in check(experiment, shape, directives)),
        *near_misses(experiment.document),
        *content_counts(experiment, shape),
        *secrets(experiment),
        *small_amounts(experiment, directives),
        *parents(experiment),
    ]


def _place(experiment: ResolvedConfig, *options: str) -> Location:
    """Of these options, the one that the user is likeliest to mend: an override, else the last in the file."""
    places = [experiment.origins[key] for key in map(setting_of, options) if key in experiment.origins]
    rank = {"override": 2, "file": 1}
    return max(places, key=lambda at: (rank.get(at.origin, 0), at.line), default=experiment.at("slurm"))


def _options(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    for first, second in _EXCLUSIVE:
        if first in directives and second in directives:
            given, fix = experiment.settings.slurm.get(first), "Keep one; set the other to null."
            if first == "requeue" and not given:
                continue  # `_requeue` says it better
            if not given:
                fix = f"expcompile adds `--{first}` by itself; `{setting_of(first)}: null` leaves it out."
            message = f"`{setting_of(first)}` and `{setting_of(second)}` exclude each other"
            yield Problem("sbatch-conflict", message, _place(experiment, first, second), fix)
    least, most = (seconds(str(directives.get(option, 0))) for option in ("time-min", "time"))
    if least and most and least > most:
        message = f"`slurm.time_min` is {directives['time-min']}, but `slurm.time` is only {directives['time']}"
        yield Problem("sbatch-conflict", message, _place(experiment, "time-min"), "Lower the one, or raise the other.")
    if "gpus-per-socket" in directives and not {"sockets-per-node", "extra-node-info"} & directives.keys():
        message = "`slurm.gpus_per_socket` needs `slurm.sockets_per_node`"
        yield Problem("sbatch-conflict", message, _place(experiment, "gpus-per-socket"), "Set that too.")
    if "array" in directives:
        message = "expcompile makes its own `slurm.array`; the tasks of this one would share a run folder and a status"
        fix = "Use `launch.sweep`, whose `max_parallel` limits how many points run at once, or a stage's `workers`."
        yield Problem("conflict", message, _place(experiment, "array"), fix)


def _nodes_and_tasks(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    if directives.get("nodes", str(shape.nodes)) != str(shape.nodes):
        message = f"`slurm.nodes` is {directives['nodes']}, but `launch.num_nodes` is {shape.nodes}"
        fix = "Set `launch.num_nodes`, and remove `slurm.nodes`."
        yield Problem("conflict", message, experiment.at("slurm.nodes"), fix)
    starts_own_tasks = experiment.settings.launch.command and not shape.uses_srun  # such as mpirun
    for option, started in (("ntasks-per-node", shape.tasks_per_node), ("ntasks", shape.nodes * shape.tasks_per_node)):
        if option not in directives:
            continue
        asked, at = int(directives[option]), _place(experiment, option)
        room = shape.nodes * int(directives.get("ntasks-per-node", asked))
        message = (
            f"`{setting_of(option)}` is {asked}, but the launcher `{shape.launcher}` runs as {counted(started, 'task')}"
        )
        fix = "Remove it. For a task for each process, set `launch.launcher: srun` and `launch.procs_per_node`."
        if asked < started:
            yield Problem("conflict", message, at, fix)
        elif asked > room:
            message = f"`slurm.ntasks` is {asked}, but `launch.num_nodes` and `--ntasks-per-node` leave room for {room}"
            yield Problem("conflict", message, at, f"{fix} If the program starts tasks, set `slurm.ntasks_per_node`.")
        elif asked > started and not starts_own_tasks and not _is_shared(experiment):
            yield warning("idle-resources", message, at, fix)


def _trainings(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    if shape.processes > 1 and framework_of(experiment):
        from expcompile.lint.trainers import separate_trainings

        yield from separate_trainings(experiment, shape)
    content = (experiment.hydra and experiment.hydra.composed) or experiment.content
    node, gpus = find(content, ("trainer", "accelerator")), experiment.settings.launch.num_gpus
    if node and node.text == "cpu" and gpus and "launch.num_gpus" in experiment.origins and not _is_shared(experiment):
        message = f"`trainer.accelerator` is cpu, but `launch.num_gpus` is {gpus}"
        fix = "Set `trainer.accelerator` to gpu, or `launch.num_gpus` to 0."
        yield warning("idle-resources", message, experiment.at("launch.num_gpus"), fix)


def _is_shared(experiment: ResolvedConfig) -> bool:
    """Whether the request serves more than this one launch: other stages, or packed points."""
    sweep = experiment.settings.launch.sweep
    return experiment.document.is_stage or bool(sweep and sweep.pack > 1)


def _gpus_given(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[tuple[str, int]]:
    """Each option by which the file itself asks for GPUs, with the number that it gives the whole job."""
    tasks = int(directives.get("ntasks", shape.nodes * int(directives.get("ntasks-per-node", 1))))
    times = {"gres": shape.nodes, "gpus-per-node": shape.nodes, "gpus-per-task": tasks, "gpus": 1}
    for option, value in experiment.settings.slurm.items():
        asked = asked_by(option, str(value)) if option in times and value else ()
        if counts := [resource.amount for resource in asked if resource.name in GPU_NAMES]:
            yield option, sum(counts) * times[option]


def _gpus(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    launch = experiment.settings.launch
    for option, total in _gpus_given(experiment, shape, directives):
        at, used = _place(experiment, option), launch.num_gpus * shape.nodes
        message = f"`{setting_of(option)}` gives the job {counted(total, 'GPU')}, but `launch.num_gpus` comes to {used}"
        fix = f"Make them agree, or remove `{setting_of(option)}`: `launch.num_gpus` asks for GPUs by itself."
        if total < used:
            yield Problem("conflict", message, at, fix)
        elif total > used and at.origin != "site" and not _is_shared(experiment):
            yield warning("idle-resources", message, at, fix)
        if (
            option == "gpus-per-task"
            and shape.tasks_per_node > 1
            and at.origin != "site"
            and "gpu-bind" not in directives
        ):
            message = "`slurm.gpus_per_task` hides a node's GPUs from each other, which breaks NCCL's peer-to-peer"
            yield warning("hidden-gpus", message, at, "Remove it, or set `slurm.gpu_bind: none`.")
    asks = launch.num_gpus or any(option.startswith(("gres", "gpus")) for option in directives)
    if "mem-per-gpu" in directives and not asks and not _is_shared(experiment):
        message = "`slurm.mem_per_gpu` is set, but `launch.num_gpus` is 0"
        yield Problem("conflict", message, _place(experiment, "mem-per-gpu"), "Set `slurm.mem` instead.")
    mask = MASKS.get(launch.device, "")
    visible = literal(experiment.settings.env.vars.get(mask) or ())
    if visible and (count := len(visible.split(","))) < launch.num_gpus:
        message = f"`env.vars.{mask}` names {counted(count, 'GPU')}, but `launch.num_gpus` is {launch.num_gpus}"
        yield warning("hidden-gpus", message, experiment.at(f"env.vars.{mask}"), "Remove it, or name them all.")


def _threads(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    launch = experiment.settings.launch
    each = literal(experiment.settings.env.vars.get("OMP_NUM_THREADS", word(str(launch.omp_num_threads))) or ()) or ""
    if "cpus-per-task" in directives:
        key, cpus = "slurm.cpus_per_task", int(directives["cpus-per-task"])
        cpus *= shape.tasks_per_node if shape.uses_srun else int(directives.get("ntasks-per-node", 1))
    else:
        key, cpus = "slurm.cpus_per_gpu", int(directives.get("cpus-per-gpu", 0)) * launch.num_gpus
    if re.fullmatch(r"[0-9]{1,9}", each) and 0 < cpus < (threads := int(each) * shape.processes_per_node):
        message = (
            f"each node runs {threads} threads ({shape.processes_per_node} x {each}), "
            f"but `{key}` gives it {counted(cpus, 'CPU')}"
        )
        at = experiment.at("env.vars.OMP_NUM_THREADS", "launch.omp_num_threads", key, "launch")
        fix = f"Raise `{key}`" + (", or lower `launch.omp_num_threads`." if int(each) > 1 else ".")
        yield warning("too-many-threads", message, at, fix)


def _requeue(experiment: ResolvedConfig, shape: ProcessLayout, directives: Directives) -> Iterator[Problem]:
    requeue = experiment.settings.launch.requeue
    if not requeue:
        return
    if "no-requeue" in directives:
        message = "`slurm.no_requeue` forbids what `launch.requeue` does"
        yield Problem("conflict", message, _place(experiment, "no-requeue"), "Remove one of them.")
    if not re.match(r"(?i)R?BR?:(SIG)?(USR1|10)\b", str(directives.get("signal", "B:USR1"))):
        message = "`slurm.signal` replaces the signal that `launch.requeue` waits for"
        fix = "Remove it, and set `launch.requeue.signal_before`."
        yield Problem("conflict", message, _place(experiment, "signal"), fix)
    if 0 < (seconds(str(directives.get("time", 0))) or 0) <= requeue.signal_before:
        message = f"the job is told to stop {requeue.signal_before} s before the end, and `slurm.time` is no longer"
        at = experiment.at("launch.requeue.signal_before", "launch.requeue")
        yield warning("early-signal", message, at, "Raise `slurm.time`, or lower `launch.requeue.signal_before`.")
