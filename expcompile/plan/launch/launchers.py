"""The words with which each launcher starts the program's ranks."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from expcompile.plan.launch.environment import RANK_VARIABLES, Environment, Exports, inlined, names_in
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.plan.launch.program import UNIT_DIR, ProgramCommand
from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.words import Expression, Var, Word, literal, word, words

RANK_SCRIPT = word(UNIT_DIR, "/rank.sh")
_NODE, _ADDRESS, _PORT = Var("SLURM_NODEID"), Var("MASTER_ADDR"), Var("MASTER_PORT")
_LOCAL_PORT = _PORT._replace(default=word("29500"))  # a script finds a free one; a printed command cannot
# argparse takes a program's own flag for an ambiguous abbreviation if it starts two of the launcher's.
_TORCHRUN_OPTIONS = """nnodes nproc-per-node rdzv-backend rdzv-endpoint rdzv-id rdzv-conf standalone max-restarts
    monitor-interval start-method event-log-handler role module no-python run-path log-dir redirects tee
    local-ranks-filter duplicate-stdout-filters duplicate-stderr-filters node-rank master-addr master-port
    local-addr logs-specs numa-binding signals-to-handle shutdown-timeout virtual-local-rank"""
_DEEPSPEED_OPTIONS = """help hostfile include exclude num-nodes num-gpus master-port master-addr node-rank launcher
    launcher-args module no-python no-local-rank no-ssh no-ssh-check save-pid enable-each-rank-log
    bind-cores-to-rank bind-core-list ssh-port log-level"""
_ACCELERATE_MODES = {"config-file", "multi-gpu", "use-fsdp", "use-deepspeed", "use-megatron-lm"}


class LaunchCommand(NamedTuple):
    command: list[Word]  # what each task runs
    logged: list[Word]  # the same in a script, where each rank also gets a log of its own
    programs: list[Word]  # that must be on the PATH
    exports: Exports  # set just before it, in each task
    needs_port: bool = False  # even without srun
    needs_hostfile: bool = False
    set_up: list[Word] | None = None  # the shell function that each task calls first, and its arguments
    hides_failures: bool = False  # the launcher may exit 0 though a rank did not
    has_guard: bool = False  # templates/lib/value_guard.py watches the program

    @property
    def logs_ranks(self) -> bool:
        return RANK_SCRIPT in (*self.logged, *(value for _, value in self.exports))


class _Request:
    """The settings that shape the command, with the variables that differ between ranks written out."""

    def __init__(
        self, config: ResolvedConfig, layout: ProcessLayout, program: ProgramCommand, environment: Environment
    ) -> None:
        launch = config.settings.launch
        # Defaults, so that one file, with `${RANK}` in its wrapper, runs as one process too.
        counts = {"LOCAL_WORLD_SIZE": layout.processes_per_node}  # which deepspeed does not set
        counts |= {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1} if layout.processes == 1 else {}
        is_set = layout.launcher in ("srun", "torchrun")
        known = {} if is_set else {name: word(Var(name, word(str(count)))) for name, count in counts.items()}
        self.variables = {name: inlined(value, known) for name, value in environment.per_rank.items()}  # of each rank

        def written_out(values: Iterable[Word]) -> list[Word]:
            return [inlined(value, known | self.variables) for value in values]

        self.layout, self.python, self.mask, self.gpus = layout, launch.python, environment.mask, launch.num_gpus
        self.program = program._replace(target=written_out(program.target), arguments=written_out(program.arguments))
        self.prefix, self.wrapper = written_out(launch.prefix), written_out(launch.wrapper)
        self.options = written_out(launch.launcher_args)  # the user's, for the launcher
        self.resumes = bool(launch.resume)  # the rank script may add arguments
        self.written = [name for name, value in config.settings.env.vars.items() if value is not None]  # in the file
        self.written += [f"NCCL_{key.upper().removeprefix('NCCL_')}" for key in config.settings.nccl]
        if layout.nodes == 1 and layout.launcher in ("accelerate", "deepspeed") and "MASTER_ADDR" in self.written:
            self.variables["MASTER_ADDR"] = word(_ADDRESS)  # they would give 127.0.0.1

    @property
    def rank(self) -> list[Word]:
        """What one rank runs."""
        assignments = [word(name, "=", *value) for name, value in self.variables.items()]
        python = [self.python] if self.program.is_python else []
        before = [word("env"), *assignments] if assignments else []
        return [*before, *self.wrapper, *python, *self.program.target, *self.program.arguments]

    @property
    def is_plain_python(self) -> bool:
        """A launcher can start it as a script or a module."""
        late = RANK_VARIABLES.intersection(names_in(self.rank))
        return self.program.is_python and not (self.wrapper or self.variables or late)

    def in_rank(self, command: list[Word]) -> list[Word]:
        """With the variables that the launcher sets left for the rank to fill."""
        from expcompile.plan.launch.late_variables import deferred

        return deferred(command, RANK_VARIABLES, self.resumes)

    def start(self, command: str, module: str) -> list[Word]:
        """The command on the PATH need not belong to the interpreter that the file names."""
        return words(*command.split()) if self.python == word("python") else [self.python, *words("-m", module)]

    def programs(self, *launcher: Word) -> list[Word]:
        """A prefix such as `uv run` brings its own PATH, so only it can be looked for."""
        own = [*launcher, *self.wrapper[:1], self.python if self.program.is_python else self.program.target[0]]
        return list(dict.fromkeys(self.prefix[:1] or own))


def plan_launch(
    config: ResolvedConfig, layout: ProcessLayout, program: ProgramCommand, environment: Environment
) -> LaunchCommand:
    launch = config.settings.launch
    planned = _LAUNCHERS[layout.launcher](_Request(config, layout, program, environment))
    # The rank script passes on a warning or a checkpoint, and keeps each start's output apart.
    if (launch.requeue or launch.recovers) and not planned.logs_ranks:
        return planned._replace(logged=[RANK_SCRIPT, *planned.logged])
    return planned


def option_name(argument: Word) -> str:
    """`--rdzv_id=1` gives `rdzv-id`, and what is no long option gives nothing."""
    flag = (literal(argument[:1]) or "").partition("=")[0]
    return flag[2:].replace("_", "-") if flag.startswith("--") else ""


def _abbreviates(argument: Word, options: str) -> bool:
    name = option_name(argument)
    return bool(name) and any(option.startswith(name) and option != name for option in options.split())


def _python(request: _Request) -> LaunchCommand:
    command = [*request.prefix, *request.rank]
    return LaunchCommand(command, command, request.programs(), [])


def _srun(request: _Request) -> LaunchCommand:
    command = [*request.prefix, *request.rank]
    ranks = {"RANK": "SLURM_PROCID", "LOCAL_RANK": "SLURM_LOCALID", "WORLD_SIZE": "SLURM_NTASKS"}
    exports = [(name, word(Var(source))) for name, source in ranks.items()]
    exports.append(("LOCAL_WORLD_SIZE", word(str(request.layout.processes_per_node))))
    return LaunchCommand(command, [RANK_SCRIPT, *command], request.programs(), exports)


def _torchrun(request: _Request) -> LaunchCommand:
    layout, start = request.layout, request.start("torchrun", "torch.distributed.run")
    size = words(f"--nnodes={layout.nodes}", f"--nproc_per_node={layout.processes_per_node}")
    # The static rendezvous: under c10d, torchrun would choose the ranks' address, port and order by itself.
    if layout.nodes > 1:
        options = [size[0], word("--node_rank=", _NODE), size[1], word("--rdzv_id=", Var("SLURM_JOB_ID"))]
        options += [word("--master_addr=", _ADDRESS), word("--master_port=", _PORT)]
    elif {"MASTER_ADDR", "MASTER_PORT"}.intersection(request.written):
        address = _ADDRESS._replace(default=word("127.0.0.1"))
        options = [*size, word("--master_addr=", address), word("--master_port=", _LOCAL_PORT)]
    else:
        options = [word("--standalone"), *size]
    end = words("--") if any(_abbreviates(item, _TORCHRUN_OPTIONS) for item in request.rank) else []
    launch = _through_torch(request, start, options, "-m", "--no-python", end)
    return launch._replace(needs_port=word("--standalone") not in options)


def _accelerate(request: _Request) -> LaunchCommand:
    layout, start = request.layout, request.start("accelerate launch", "accelerate.commands.launch")
    given = set(map(option_name, request.options))
    options = words(f"--num_machines={layout.nodes}", f"--num_processes={layout.processes}")
    if layout.processes == 1:
        options += [] if request.gpus or given & _ACCELERATE_MODES else words("--cpu")
    elif not given & _ACCELERATE_MODES:
        options.insert(0, word("--multi_gpu"))  # on CPUs too: with `--cpu`, only MPI starts several ranks
    if layout.nodes == 1:
        options.append(word("--main_process_port=", _LOCAL_PORT))  # 0 means a free one only from accelerate 1.7
    else:
        options += [
            word("--machine_rank=", _NODE),
            word("--main_process_ip=", _ADDRESS),
            word("--main_process_port=", _PORT),
            word("--rdzv_backend=static"),
        ]
        if given & {"config-file", "use-deepspeed"}:
            options.append(word("--deepspeed_multinode_launcher=standard"))  # its default would use ssh
    if layout.processes > 1:
        launch = _through_torch(request, start, options, "--module", "--no_python", [])
        return launch._replace(needs_port=True, hides_failures=True)  # a config file can make it start one process
    target = _as_python(request, "--module") if request.is_plain_python else [word("--no_python"), *request.rank]
    command = [*request.prefix, *start, *options, *request.options, *target]
    return LaunchCommand(command, command, request.programs(start[0]), [], needs_port=True)


def _as_python(request: _Request, module_flag: str, end: Iterable[Word] = ()) -> list[Word]:
    target, arguments = request.program.target, request.program.arguments
    if target[0] == word("-m"):
        return [word(module_flag), *end, *target[1:], *arguments]
    return [*end, *target, *arguments]


def _through_torch(
    request: _Request, start: list[Word], options: list[Word], module_flag: str, no_python: str, end: list[Word]
) -> LaunchCommand:
    """torchrun and accelerate both leave the ranks to torch.distributed.run."""
    head, programs = [*request.prefix, *start, *options, *request.options], request.programs(start[0])
    if request.is_plain_python:
        command = [*head, *map(_without_macros, _as_python(request, module_flag, end))]
        return LaunchCommand(
            command, command, programs, [("PYTHON_EXEC", RANK_SCRIPT), ("EXPCOMPILE_PYTHON", request.python)]
        )
    head = [*head, word(no_python), *end]
    rank = list(map(_without_macros, request.in_rank(request.rank)))
    return LaunchCommand([*head, *rank], [*head, RANK_SCRIPT, *rank], programs, [])


def _without_macros(argument: Word) -> Word:
    """torch reads each argument as a string.Template, in which `$$` and `$local_rank` mean something."""
    macro = r"\$(?=\$|\{?local_rank)|(?<=\$)\$"
    return word(*(re.sub(macro, "$$", part) if isinstance(part, str) and "$" in part else part for part in argument))


def _deepspeed(request: _Request) -> LaunchCommand:
    layout, start = request.layout, request.start("deepspeed", "deepspeed.launcher.runner")
    if layout.nodes == 1:
        options = [word(f"--num_gpus={layout.processes_per_node}"), word("--master_port=", _LOCAL_PORT)]
    else:
        options = [
            word("--hostfile=", UNIT_DIR, "/hostfile"),
            word("--no_ssh"),
            word("--node_rank=", _NODE),
            word("--master_addr=", _ADDRESS),
            word("--master_port=", _PORT),
        ]
    if request.mask:  # deepspeed replaces the mask with 0..n-1, which may be someone else's GPUs
        given = word(Var(request.mask, word(",".join(map(str, range(request.gpus))))))
        request.variables = {request.mask: given} | request.variables
    # `--` would get past only the first of deepspeed's two parsers.
    hidden = [
        word(Expression("--"), str(item[0])[2:], *item[1:]) if _abbreviates(item, _DEEPSPEED_OPTIONS) else item
        for item in request.rank
    ]
    rank = request.in_rank(hidden)
    head = [*request.prefix, *start, *options, word("--no_local_rank"), *request.options]
    is_plain = request.is_plain_python and hidden == request.rank
    return LaunchCommand(
        [*head, *(_as_python(request, "--module") if is_plain else [word("--no_python"), *rank])],
        [*head, word("--no_python"), RANK_SCRIPT, *rank],
        request.programs(start[0]),
        [],
        needs_port=True,
        needs_hostfile=layout.nodes > 1,
        set_up=words("read_deepspeed_env", *request.written) if layout.nodes > 1 else None,
        hides_failures=True,  # it takes a signal's negative status for success
    )


_LAUNCHERS: dict[str, Callable[[_Request], LaunchCommand]] = {
    "python": _python,
    "srun": _srun,
    "torchrun": _torchrun,
    "accelerate": _accelerate,
    "deepspeed": _deepspeed,
}
