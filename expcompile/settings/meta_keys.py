"""The meta keys. These declarations validate files, and make the JSON Schema and the key reference."""

from expcompile.settings.arguments import Arguments, WordList
from expcompile.settings.check_names import CheckName
from expcompile.settings.field_types import (
    Choice,
    JobPath,
    JobText,
    ListOf,
    MappingOf,
    Number,
    Raw,
    Schema,
    Switch,
    Text,
    Verbatim,
)
from expcompile.settings.result_keys import ResultKeys
from expcompile.settings.sbatch_options import Options, SbatchOptions, Size, Time
from expcompile.settings.sections import Record, Section, setting
from expcompile.yaml.nodes import Node
from expcompile.yaml.words import Word

META_KEYS = ("name", "description", "launch", "env", "slurm", "nccl")
WRAPPER = "expcompile"
PROGRAM_KEYS = ("script", "module", "command")
# A layer that names one of a set drops the choice that the layers under it made among them.
ALTERNATIVES = (
    ("launch", PROGRAM_KEYS),
    ("env", ("conda_env", "venv", "uv")),
    ("slurm", ("mem", "mem_per_cpu", "mem_per_gpu")),
    ("slurm", ("cpus_per_task", "cpus_per_gpu")),
)
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
VARIABLES = MappingOf(JobText(), VARIABLE_NAME, "A variable's name has letters, digits and `_`, and no digit first.")
_GPU_IDS = ListOf(Number(0, 1023), split=r"[,\s]+")
_PATHS = ListOf(JobPath())


class PathCheck(Section):
    path: Word = setting(JobPath(), (), "A file or folder that must exist.")
    when: str = setting(Choice("always", "job", "never"), "always", "`job` checks it only on the job's nodes.")


class NodeChecks(Section):
    gpus: bool = setting(Switch(), False, "Each node sees at least `num_gpus` GPUs.")
    interface: bool = setting(Switch(), False, "An interface that `NCCL_SOCKET_IFNAME` names exists.")
    master: bool = setting(Switch(), False, "Each node reaches the master's port.")
    free_disk: dict[str, str] = setting(MappingOf(Size()), {}, "Free space that each folder needs.")
    imports: tuple[str, ...] = setting(ListOf(Text()), (), "Python modules that must import.")


class Requeue(Section):
    signal_before: int = setting(Number(1, 65535), 120, "Seconds before the time limit at which ranks get the signal.")
    signal: str | None = setting(
        Choice("usr1", "usr2", "term"), None, "The signal; by default the first of these that a rank has a handler for."
    )
    max_restarts: int = setting(Number(), 5, "The most times that the job starts again.")


class Watchdog(Section):
    silence: str = setting(Time(), "00:30:00", "How long the program may print and write nothing.")
    paths: tuple[Word, ...] = setting(_PATHS, (), "More files or folders in which a change is a sign of life.")


class Retry(Section):
    max: int = setting(Number(1, 100), 3, "The most times that the job starts again after a failure.")
    on: tuple[str, ...] = setting(
        ListOf(Choice("hardware", "stall", "host_memory", "time")), ("hardware", "stall"), "The failures to retry."
    )
    factor: float = setting(Number(1, 100, whole=False), 1.5, "How much more memory or time each retry asks for.")


class ResumeKeys(Section):
    find: Word = setting(JobPath(), (), "The checkpoints, as a pattern such as `checkpoints/*.ckpt`.")
    override: tuple[Word, ...] = setting(WordList(), (), "Arguments to add, with `{}` for the checkpoint's path.")


class Rehearsal(Section):
    time: str = setting(Time(), "00:05:00", "It has passed if it still runs after this long.")
    overrides: tuple[str, ...] = setting(ListOf(Verbatim()), (), "Overrides for it alone, as on the command line.")
    slurm: Options = setting(SbatchOptions(), {}, "sbatch options for it alone.")
    hold: bool | None = setting(
        Switch(), None, "Whether the job depends on it. Unset: unless the job must queue anyway, and would lose age."
    )


class _VariableName(Text):
    expects = "the name of an environment variable"

    def convert(self, text: str, node: Node, name: str) -> str:
        if not (text.isascii() and text.isidentifier()):  # it may be the address itself, so it is not repeated
            raise self.wrong(node, name, "Export the address as HOOK, say, and write `webhook_env: HOOK`.", "***")
        return text


class Notify(Section):
    command: tuple[Word, ...] = setting(WordList(), (), "A command to run. It gets the message on its input.")
    webhook_env: str | None = setting(_VariableName(), None, "The name of the variable that holds a webhook's address.")
    when: str = setting(
        Choice("always", "failure"), "always", "`failure` is silent if the run completes or is cancelled."
    )


class Prune(Section):
    after_trials: int = setting(Number(1), 5, "Completed trials to compare with, before any is stopped.")
    after_step: int = setting(Number(), 0, "No trial is stopped before this step.")
    every: float = setting(Number(whole=False), 30, "Seconds between looks at a trial's curve.")


class Search(Section):
    metric: str = setting(Text(), "", "What to optimise, as `expcompile results` names it.")
    goal: str = setting(Choice("min", "max"), "min", "Whether the lowest value wins (`min`) or the highest (`max`).")
    at: str = setting(Choice("last", "best"), "last", "The step at which a trial's value counts.")
    trials: int = setting(Number(1, 9999), 0, "How many trials to run.")
    parallel: int | None = setting(Number(1), None, "The most trials at once; by default `max_parallel`, or 4.")
    space: Node | None = setting(
        Raw("a mapping", "object"), None, "Each key's `interval`, `range` or `choice`, in Hydra's grammar."
    )
    seed: int = setting(Number(), 0, "Seeds the proposals.")
    prune: Prune | None = setting(Record(Prune, switchable=True), None, "Stop a trial that is worse than the median.")


class Sweep(Section):
    grid: Node | None = setting(Raw("a mapping", "object"), None, "Every combination of these lists.")
    zip: Node | None = setting(Raw("a mapping", "object"), None, "Lists of one length, taken in step.")
    list: Node | None = setting(Raw("a list", "array"), None, "Points, written out one by one.")
    random: Node | None = setting(
        Raw("a mapping", "object"),
        None,
        "`count` points, drawn with `seed` from each key's `uniform`, `log_uniform` or `choice`.",
    )
    search: Search | None = setting(
        Record(Search, required=("metric", "goal", "trials", "space")), None, "Trials that Optuna proposes one by one."
    )
    exclude: Node | None = setting(Raw("a list", "array", "object"), None, "Leave out matching points.")
    max_parallel: int | None = setting(Number(1), None, "The most points that run at once.")
    stop_after: int | None = setting(Number(1), None, "Start no more points if this many first ones fail the same way.")
    pack: int = setting(Number(1, 1024), 1, "Points in one Slurm job, which asks for `num_gpus` for each.")


class Local(Section):
    gpu_ids: tuple[int, ...] = setting(_GPU_IDS, (), "The GPUs that may be used; by default all visible.")
    min_free_mb: int = setting(Number(), 5000, "Free memory that a GPU needs, in MB.")
    max_gpu_util: int = setting(Number(0, 100), 90, "The most load that a GPU may have, in percent.")
    settle_seconds: float = setting(Number(whole=False), 10, "How long a GPU counts as taken after a launch.")
    max_per_gpu: int | None = setting(Number(1), None, "The most points at once on one GPU.")
    max_cpu: int = setting(Number(0, 100), 77, "Hold back above this CPU use, in percent.")
    max_ram: int = setting(Number(0, 100), 80, "Hold back above this memory use, in percent.")
    constrain_total: bool = setting(Switch(), True, "Apply `max_cpu` and `max_ram` to the whole machine.")
    constrain_mine: bool = setting(Switch(), False, "Apply them, divided by the rate, to this user's own use.")
    constrain_rate: float = setting(Number(1, whole=False), 2, "The divisor for `constrain_mine`.")
    username: str | None = setting(Text(), None, "Whose use `constrain_mine` counts; by default the caller's.")
    serial: bool = setting(Switch(), False, "One point at a time, in the foreground.")


class ProgramKeys(Section):
    """The keys that say what runs. They are read first, since they decide how the content is read."""

    script: Word | None = setting(JobPath(), None, "The Python file to run, from this file's folder.")
    module: str | None = setting(Text(), None, "A module to run, as with `python -m`.")
    command: tuple[Word, ...] = setting(WordList(), (), "Any other program and its arguments.")
    workdir: Word | None = setting(
        JobPath(), None, "Where it runs, from this file's folder; by default where expcompile was called."
    )
    config_style: str | None = setting(
        Choice("file", "hydra", "flags", "none"), None, "How the program gets the content; by default detected."
    )
    parser: str | None = setting(
        Choice("plain", "values", "argparse", "click", "typer", "tyro", "fire", "absl", "jsonargparse", "transformers"),
        None,
        "What reads the flags, and so how switches, lists and mappings are spelt; by default detected.",
    )
    config_name: str | None = setting(Text(), None, "The Hydra app's primary config; by default the decorator's.")
    config_dir: str | None = setting(Text(), None, "The Hydra app's config tree; by default the decorator's.")
    config_mode: str | None = setting(
        Choice("whole", "overlay"), None, "Whether the content replaces the app's primary config or is laid over it."
    )


class StageLaunch(ProgramKeys):
    """The launch keys that a stage may set too."""

    python: Word = setting(JobPath(), ("python",), "The interpreter.")
    launcher: str = setting(
        Choice("python", "torchrun", "srun", "accelerate", "deepspeed"),
        "python",
        "`python` becomes torchrun when there is more than one process.",
    )
    num_nodes: int = setting(Number(1, 100_000), 1, "Nodes.")
    num_gpus: int = setting(Number(0, 1024), 1, "GPUs on each node; 0, the default for `device: cpu`, asks for none.")
    procs_per_node: int | None = setting(
        Number(1, 4096), None, "Processes on each node; by default one a GPU, and at least one."
    )
    omp_num_threads: int = setting(Number(1), 1, "`OMP_NUM_THREADS`.")
    device: str = setting(Choice("cuda", "rocm", "dcu", "ascend", "cpu"), "cuda", "Picks the mask variable.")
    config_flag: str = setting(Text(), "-c", "The flag before the config's path, in the `file` style.")
    args: tuple[Word, ...] = setting(Arguments(), (), "The program's arguments.")
    launcher_args: tuple[Word, ...] = setting(Arguments(), (), "More options for the launcher, written like `args`.")
    prefix: tuple[Word, ...] = setting(WordList(), (), "WordList before the launcher, such as `[uv, run]`.")
    wrapper: tuple[Word, ...] = setting(WordList(), (), "WordList before each rank, such as a profiler.")
    preflight: tuple[PathCheck, ...] = setting(
        ListOf(Record(PathCheck, shorthand="path", required=("path",))), (), "More paths to check."
    )
    node_checks: NodeChecks = setting(Record(NodeChecks), NodeChecks(), "More checks on every node of the job.")
    skip_checks: tuple[str, ...] = setting(
        ListOf(CheckName()), (), "Checks to turn off. The lists of the site, the file, a stage and overrides add up."
    )
    watchdog: Watchdog | None = setting(
        Record(Watchdog, switchable=True), None, "End a silent job, and save each rank's Python stack."
    )
    retry: Retry | None = setting(
        Record(Retry, switchable=True), None, "Queue the job again after a failure that is not the program's."
    )
    resume: ResumeKeys | None = setting(
        Record(ResumeKeys, required=("find",)), None, "Give each later start the newest whole checkpoint."
    )

    @property
    def recovers(self) -> bool:
        return bool(self.watchdog or self.retry or self.resume)


class StageOnly(Section):
    name: str = setting(Text(), "", "The stage's name.")
    when: bool = setting(Switch(), True, "The stage is skipped if this is false.")
    after: tuple[str, ...] | None = setting(
        ListOf(Text()), None, "The stages that it waits for; by default all before it."
    )
    gather: tuple[str, ...] = setting(
        ListOf(Text()), (), "`true` to run once, after all of a sweep's points; or the swept keys to gather over."
    )
    outputs: dict[str, str] = setting(
        MappingOf(Text(), r"[\w-]+", "Use letters, digits, `_` and `-`."),
        {},
        "Paths that it makes in its own folder, by name.",
    )
    creates: tuple[Word, ...] = setting(_PATHS, (), "Paths that it makes; it is skipped if they all exist.")
    needs: tuple[Word, ...] = setting(_PATHS, (), "Paths that are checked just before it starts.")
    workers: int | None = setting(Number(1, 100_000), None, "Shards, each run with its own `${worker:id}`.")
    gpu_ids: tuple[int, ...] = setting(_GPU_IDS, (), "The GPUs that workers are pinned to.")
    max_parallel: int | None = setting(Number(1), None, "The most workers at once; the other shards queue.")
    log_dir: Word | None = setting(JobPath(), None, "Where `worker_N.log` goes; by default the run folder.")


class _Stages(Raw):
    def schema(self) -> Schema:
        sections = (StageOnly, StageLaunch, JobSettings)
        properties = {
            key: value for section in sections for key, value in Record(section).schema()["properties"].items()
        }
        stage = {"type": "object", "properties": properties, "required": ["name"], "additionalProperties": False}
        return {"type": "array", "items": stage}


class Launch(StageLaunch):
    extends: tuple[str, ...] = setting(ListOf(Text()), (), "Files to merge beneath this one, from this file's folder.")
    compose: str | None = setting(
        Text(), None, "A folder of config groups, from this file's. Hydra composes `defaults` from it for any program."
    )
    output_dir: str = setting(Text(), "outputs", "Where run folders go, from `workdir`.")
    site: str | None = setting(Text(), None, "The site profile: a name or a file.")
    requeue: Requeue | None = setting(
        Record(Requeue, switchable=True), None, "Checkpoint and start again at the time limit or on preemption."
    )
    rehearsal: Rehearsal | None = setting(
        Record(Rehearsal, switchable=True), None, "Queue a short, small copy first, whose failure stops the job."
    )
    notify: Notify | None = setting(Record(Notify), None, "Tell of the run's end, with its state and cause.")
    snapshot: bool | None = setting(
        Switch(), None, "Run a copy of the code as it was at submission. Unset: all but printed scripts do."
    )
    sample_usage: bool | None = setting(
        Switch(), None, "Sample the GPUs, for `expcompile usage`. Unset: all but printed scripts do."
    )
    sweep: Sweep | None = setting(Record(Sweep), None, "Many runs from one file.")
    results: ResultKeys | None = setting(Record(ResultKeys, shorthand="files"), None, "Where else `results` looks.")
    local: Local = setting(Record(Local), Local(), "Sharing a machine that has no scheduler.")
    stages: Node | None = setting(_Stages("a list of stages"), None, "A pipeline.")


class ContainerKeys(Section):
    runtime: str = setting(Choice("apptainer", "singularity", "pyxis", "shifter"), "apptainer", "What runs it.")
    image: Word = setting(JobPath(), (), "An image file, or a name that the runtime knows.")
    mounts: tuple[Word, ...] = setting(_PATHS, (), "More mounts: `PATH`, or `HOST:INSIDE[:ro]`.")
    args: tuple[Word, ...] = setting(ListOf(JobText()), (), "More options for the runtime.")


class Uv(Section):
    extras: tuple[str, ...] = setting(ListOf(Text()), (), "The project's optional dependencies to install.")
    groups: tuple[str, ...] = setting(ListOf(Text()), (), "Dependency groups to install, besides the default ones.")


class Env(Section):
    conda_env: Word | None = setting(JobPath(), None, "A conda environment, by name or path.")
    venv: Word | None = setting(JobPath(), None, "A virtual environment's folder.")
    uv: Uv | None = setting(
        Record(Uv, switchable=True), None, "Build an environment from `uv.lock` or `pyproject.toml`, before the queue."
    )
    modules: tuple[str, ...] = setting(ListOf(Text(), split=r"\s+"), (), "Modules to load, in order.")
    vars: dict[str, Word | None] = setting(VARIABLES, {}, "Variables; these win over what is generated.")
    setup: tuple[str, ...] = setting(ListOf(Verbatim()), (), "Shell code to run first; never interpolated.")
    setup_order: tuple[str, ...] = setting(
        ListOf(Choice("modules", "python", "setup")),
        (),
        "What comes first, of modules, conda or the venv, and `setup`; by default the site's order.",
    )
    container: ContainerKeys | None = setting(
        Record(ContainerKeys, shorthand="image", required=("image",)), None, "Run in a container."
    )


class JobSettings(Section):
    """The sections that a stage may set too."""

    env: Env = setting(Record(Env), Env(), "The job's environment.")
    slurm: Options = setting(SbatchOptions(), {}, "Any sbatch long option; null removes one that is generated.")
    nccl: dict[str, Word | None] = setting(VARIABLES, {}, "Each key K gives `NCCL_K`, on several nodes.")


class Settings(JobSettings):
    name: str = setting(Text(), "", "The experiment's name; by default the file's stem.")
    description: str = setting(Verbatim(), "", "What it is for.")
    launch: Launch = setting(Record(Launch), Launch(), "What runs, and how.")
