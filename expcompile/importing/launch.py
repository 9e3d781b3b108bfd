"""An invocation as `launch` keys and `env.container`. Values still have their holes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from expcompile.importing.directives import Directives
from expcompile.importing.invocation import Invocation
from expcompile.importing.options import CommandOption
from expcompile.importing.report import Untranslatable
from expcompile.importing.request import JobRequest
from expcompile.importing.values import Hole, Pattern, Value, WordCount, holes, number, shown, value
from expcompile.importing.variables import RENDEZVOUS
from expcompile.importing.yaml_values import needs_shell
from expcompile.phrases import counted
from expcompile.yaml.words import split

_RANK_SOURCES = {"RANK": "${SLURM_PROCID}", "LOCAL_RANK": "${SLURM_LOCALID}"}
_GENERATED = {
    "srun": "nodes ntasks ntasks-per-node kill-on-bad-exit wait jobid unbuffered",
    "torchrun": """nnodes nproc-per-node node-rank master-addr master-port rdzv-backend rdzv-endpoint rdzv-id rdzv-conf
        standalone local-addr use-env module no-python""",
    "accelerate": """num-machines num-processes machine-rank main-process-ip main-process-port rdzv-backend rdzv-conf
        same-network multi-gpu cpu module no-python""",
    "deepspeed": """num-nodes num-gpus num-accelerators node-rank master-addr master-port hostfile launcher no-ssh
        no-ssh-check force-multi no-local-rank module no-python""",
}
# Where another launcher stands between srun and the ranks, srun still reads these from its environment.
_SRUN_VARIABLES = {
    "cpu-bind": "SLURM_CPU_BIND",
    "gpu-bind": "SLURM_GPU_BIND",
    "mem-bind": "SLURM_MEM_BIND",
    "distribution": "SLURM_DISTRIBUTION",
    "hint": "SLURM_HINT",
    "mpi": "SLURM_MPI_TYPE",
    "label": "SLURM_LABELIO",
}


class ContainerCall(NamedTuple):
    runtime: str
    image: Value
    mounts: list[Value]
    args: list[Value]


@dataclass
class ImportedLaunch:
    launcher: str
    processes: int  # on each node
    uses_srun: bool
    device: str = ""
    launcher_args: list[Value] = field(default_factory=list)
    prefix: list[Value] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)
    python: Value = ("python",)
    kind: str = "command"
    program: list[Value] = field(default_factory=lambda: [("true",)])
    variables: dict[str, Value] = field(default_factory=dict)
    container: ContainerCall | None = None
    folder: Value = ()  # where the container runs the program, if it says
    left_out: list[CommandOption] = field(default_factory=list)
    by_default: list[CommandOption] = field(default_factory=list)  # counts that were taken from `${NAME:-default}`

    @property
    def tasks_per_node(self) -> int:
        return self.processes if self.launcher == "srun" else 1

    @property
    def provided(self) -> set[str]:
        """The variables that the ranks get from the launcher, whatever the script had set."""
        names = {*RENDEZVOUS, *_RANK_SOURCES, "WORLD_SIZE", "LOCAL_WORLD_SIZE"}
        return set() if self.launcher == "python" else names

    def holes(self) -> list[Hole]:
        container = [self.container.image, *self.container.mounts, *self.container.args] if self.container else []
        words = [*self.launcher_args, *self.prefix, self.python, *self.program, *self.variables.values()]
        return holes(*words, *container)


def plan_launch(found: Invocation, request: JobRequest, directives: Directives, at: int) -> ImportedLaunch:
    launcher = found.launcher.replace("torch.distributed.launch", "torchrun")
    tasks = _tasks_per_node(found, request, launcher)
    target = found.program[0] if found.program else ()
    may_be_options = needs_shell(target) and (isinstance(target[-1], Hole) or "/" not in shown(target))
    is_pattern = any(isinstance(part, Pattern) for part in target)
    if not found.program or any(map(needs_shell, found.prefix)) or may_be_options or is_pattern:
        raise Untranslatable("only the job can know the command")
    launch = ImportedLaunch(
        launcher=launcher or ("python" if found.srun is None else "srun"),
        processes=_processes(found, request, launcher) if launcher else tasks,
        uses_srun=request.nodes > 1 or (found.srun is not None and not launcher),
        prefix=found.prefix,
        python=as_path(found.python),
        kind=found.kind,
        program=[as_path(found.program[0]), *found.program[1:]],
        variables=dict(found.variables),
    )
    given = _by_name(found.launcher_options)
    for option in (*found.launcher_options, *(found.srun or ())):
        is_count = re.match("n(nodes|odes|proc|tasks|um-)", option.name)
        if is_count and any(hole.words == WordCount.LIKELY_ONE for hole in holes(option.value or ())):
            launch.by_default.append(option)
    launch.device = "cpu" if "cpu" in given else "dcu" if request.is_dcu else ""
    for option in found.launcher_options:
        if option.name in _GENERATED[launcher].split() or (option.name, option.value) == ("gpu-ids", ("all",)):
            continue
        if option.name in ("include", "exclude", "gpu-ids"):
            raise Untranslatable(f"`--{option.name}` chooses the GPUs")
        if any(hole.is_code or hole.in_task for hole in holes(*option.words)):
            launch.left_out.append(option)
        else:
            launch.launcher_args += option.words
    is_old = found.launcher == "torch.distributed.launch" and "use-env" not in given
    if is_old or (launcher == "deepspeed" and "no-local-rank" not in given):
        rank = Hole("${LOCAL_RANK}", at, "LOCAL_RANK", words=WordCount.ONE, in_task=True)
        launch.program.insert(1, ("--local-rank=" if is_old else "--local_rank=", rank))
    _srun_options(launch, found, directives, request)
    _container(launch, found, directives, request)
    for name, setting in reversed(found.task_variables.items()):
        if name not in launch.provided and any(hole.in_task for hole in holes(setting)):
            _set_in_task(launch, name, setting)
        else:
            launch.variables[name] = setting
    return launch


def as_path(word: Value) -> Value:
    """A file that must exist. If its variable is unset or holds several words, preflight says so."""
    return tuple(p._replace(splits=False, checked=False, is_path=True) if isinstance(p, Hole) else p for p in word)


def _by_name(options: Iterable[CommandOption] | None) -> dict[str, CommandOption]:
    return {option.name: option for option in options or ()}


def _count(options: dict[str, CommandOption], name: str, default: int) -> int:
    if name not in options:
        return default
    count = number(options[name].value or ())
    if count is None or count < 1:
        raise Untranslatable(f"only the job can know the number in `{' '.join(map(shown, options[name].words))}`")
    return count


def _tasks_per_node(found: Invocation, request: JobRequest, launcher: str) -> int:
    if found.srun is None:
        if request.nodes > 1 and launcher != "deepspeed":
            raise Untranslatable(f"without srun, it starts on only one of the job's {request.nodes} nodes")
        return 1
    given = _by_name(found.srun)
    each = _count(given, "ntasks-per-node", 0)
    tasks = _count(given, "ntasks", each * request.nodes or request.tasks)
    if _count(given, "nodes", request.nodes) != request.nodes or tasks % request.nodes:
        raise Untranslatable("its tasks are not spread evenly over all of the job's nodes")
    if launcher and tasks != request.nodes:
        raise Untranslatable(f"srun starts {tasks // request.nodes} copies of {launcher} on each node")
    return tasks // request.nodes


def _processes(found: Invocation, request: JobRequest, launcher: str) -> int:
    given, gpus = _by_name(found.launcher_options), request.gpus
    if launcher == "torchrun":
        nodes = _count(given, "nnodes", 1)
        by_gpus = "nproc-per-node" in given and shown(given["nproc-per-node"].value or ()) in ("gpu", "auto")
        each = gpus if by_gpus and gpus else _count(given, "nproc-per-node", 1)
    elif launcher == "accelerate":
        if "config-file" in given and "num-processes" not in given:
            raise Untranslatable("accelerate's own config file says how many processes start")
        nodes = _count(given, "num-machines", 1)
        each, left = divmod(_count(given, "num-processes", nodes * max(1, gpus)), nodes)
        if left:
            raise Untranslatable("its processes are not spread evenly over the nodes")
    else:
        nodes = _count(given, "num-nodes", request.nodes if "hostfile" in given else 1)
        each = _count(given, "num-gpus", _count(given, "num-accelerators", max(1, gpus)))
    if nodes != request.nodes:
        raise Untranslatable(f"{launcher} is told of {counted(nodes, 'node')}, but the job has {request.nodes}")
    return each


def _srun_options(launch: ImportedLaunch, found: Invocation, directives: Directives, request: JobRequest) -> None:
    for option in found.srun or ():
        text = shown(option.value or ())
        inherited = option.name in directives and str(directives[option.name].value) == (text or "True")
        if option.name == "cpus-per-task":
            inherited = number(option.value or ()) == request.cpus
        if option.name in ("multi-prog", "chdir", "input") or (option.name == "export" and text.upper() != "ALL"):
            raise Untranslatable(f"srun is given `--{option.name}`")
        if inherited or option.name in (*_GENERATED["srun"].split(), "export") or "container-" in option.name:
            continue
        if option.name in ("output", "error"):
            launch.left_out.append(option)
        elif launch.launcher == "srun":
            launch.launcher_args += option.words
        elif option.name in _SRUN_VARIABLES:
            launch.variables[_SRUN_VARIABLES[option.name]] = option.value or ("1",)
        else:
            launch.left_out.append(option)


def _container(launch: ImportedLaunch, found: Invocation, directives: Directives, request: JobRequest) -> None:
    pyxis = [option for option in found.srun or () if "container-" in option.name]
    if pyxis and found.runtime:
        raise Untranslatable("it runs one container within another")
    image, mounts, args = found.image, [], []
    if found.runtime == "shifter" and "image" in directives:
        image = (str(directives["image"].value),)
    for option in pyxis or found.runtime_options:
        if option.name in ("image", "container-image") and option.value:
            image = option.value
        elif option.name in ("bind", "container-mounts", "volume") and option.value:
            mounts += split(option.value, ";" if option.name == "volume" else ",")
        elif option.name in ("nv", "rocm") and request.gpus:
            launch.device = launch.device or ("rocm" if option.name == "rocm" else "")
        else:
            args += option.words
            if option.name in ("pwd", "cwd", "container-workdir", *["workdir"] * (found.runtime == "shifter")):
                launch.folder = option.value or ()
    if pyxis or found.runtime:
        if not image:
            raise Untranslatable("it does not name the container's image")
        launch.container = ContainerCall(found.runtime or "pyxis", as_path(image), list(map(as_path, mounts)), args)


def _set_in_task(launch: ImportedLaunch, name: str, given: Value) -> None:
    launch.prefix = [("env",), value(f"{name}=", *given), *launch.prefix[launch.prefix[:1] == [("env",)] :]]


def keep_own_ranks(launch: ImportedLaunch, exported: dict[str, Value], request: JobRequest) -> None:
    """A program that starts its own processes may count its world otherwise than srun's tasks do.

    One that is given no rank must get none: many libraries would join independent copies into one training.
    """
    own = {name: launch.variables.pop(name) for name in sorted(launch.provided & launch.variables.keys())}
    sizes = {"WORLD_SIZE": request.nodes * launch.processes, "LOCAL_WORLD_SIZE": launch.processes}
    if launch.launcher != "srun":
        return
    if unset := [name for name in (*_RANK_SOURCES, *sizes) if name not in exported | own]:
        launch.wrapper = ["env", *(word for name in unset for word in ("-u", name))]
    for name, given in (exported | own).items():
        if name in RENDEZVOUS:
            continue
        is_tasks_own = shown(given) == _RANK_SOURCES.get(name) and holes(given)[0].in_task
        if number(given) != sizes[name] if name in sizes else not is_tasks_own:
            _set_in_task(launch, name, given)
