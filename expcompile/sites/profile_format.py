"""The keys of a site profile."""

import re

from expcompile.errors import Problem, did_you_mean
from expcompile.settings.field_types import Choice, Kind, ListOf, MappingOf, Number, Raw, Reader, Switch, Text
from expcompile.settings.meta_keys import META_KEYS, VARIABLES, Env, Launch
from expcompile.settings.sbatch_options import KINDS, Options, SbatchOptions, Size, Time, setting_of
from expcompile.settings.sections import Record, Section, setting, unknown_key
from expcompile.yaml.nodes import KeyPath, Map, Node
from expcompile.yaml.words import Word

FORMAT = 1
_TEXTS = ListOf(Text())


class _Defaults(Raw):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Map:
        if not isinstance(node, Map):
            raise self.wrong(node, name, "Write `slurm:`, `env:` or `launch:` under it.")
        reader.problems += [unknown_key(node, key, name, META_KEYS) for key in node.without(*META_KEYS).entries]
        return node


class _Content(Raw):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Map:
        if not isinstance(node, Map):
            raise self.wrong(node, name, "Write the program's keys under it, nested as in an experiment file.")
        return node


class _GpuRequest(Text):
    expects = "an option with a count, such as `gres=gpu:{count}`"

    def convert(self, text: str, node: Node, name: str) -> str:
        plain = text.replace("{count}", "0").replace("{total}", "0").replace("{per_task}", "0")
        if plain == text or not re.fullmatch(r"(--)?[a-z][a-z-]*=[^{}\s]+", plain):
            raise self.wrong(node, name, "The counts are `{count}`, `{total}` and `{per_task}`.", text)
        return text.removeprefix("--")


class _Option(Text):
    """In sbatch's spelling. Any name will do, since sites add options of their own."""

    def convert(self, text: str, node: Node, name: str) -> str:
        return str(super().convert(text, node, name)).removeprefix("--").replace("_", "-")


class _Conditions(MappingOf):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> dict[str, tuple[str, ...]]:
        conditions = super().read(reader, node, name, path)
        known = [f"launch.{key}" for key in Launch.fields] + [f"env.{key}" for key in Env.fields]
        known += map(setting_of, (*KINDS, "extra"))
        assert isinstance(node, Map)
        for key in node.entries:
            if ".".join(str(key).split(".")[:2]) not in known:
                fix = did_you_mean(str(key), known, "Name a setting, such as `slurm.qos` or `launch.num_gpus`.")
                reader.problems.append(Problem("unknown-key", f"unknown setting `{key}`", node.where(key), fix))
        return {key: patterns or ("",) for key, patterns in conditions.items()}


_DEFAULTS: Kind = _Defaults("a mapping of meta keys", "object")


class Match(Section):
    cluster: tuple[str, ...] = setting(_TEXTS, (), "Patterns for Slurm's `ClusterName`.")
    host: tuple[str, ...] = setting(_TEXTS, (), "Patterns for this machine's name.")
    partition: tuple[str, ...] = setting(_TEXTS, (), "Patterns for the file's `slurm.partition`.")
    env: dict[str, str | None] = setting(MappingOf(Text()), {}, "A pattern for each of these environment variables.")


class NodeFacts(Section):
    internet: bool | None = setting(Switch(), None, "Whether they reach the internet.")
    mounts: dict[str, bool | None] = setting(
        MappingOf(Switch()), {}, "For each folder of the login node, whether they see it. The longest match counts."
    )
    architecture: str | None = setting(Text(), None, "As `uname -m` gives it.")
    gpu_model: str | None = setting(Text(), None, "The model of their GPUs.")
    gpu_memory: str | None = setting(Size(), None, "The memory of one GPU.")
    driver: str | None = setting(Text(), None, "The version of their NVIDIA driver.")
    interfaces: tuple[str, ...] = setting(_TEXTS, (), "Their network interfaces.")


class Terms(Section):
    """What can be said of the whole site, of the jobs that a rule picks out, or of one partition."""

    defaults: Map | None = setting(_DEFAULTS, None, "Meta keys, which the file and overrides beat.")
    content: Map | None = setting(
        _Content("a mapping", "object"), None, "Values that replace the file's, for content keys that it has."
    )
    gpu_request: str | None = setting(
        _GpuRequest(),
        None,
        "How GPUs are asked for: `{count}` is a node's, `{total}` the job's, `{per_task}` a task's.",
    )
    cpus_per_node: int | None = setting(Number(1), None, "CPUs to ask for by default, divided among the tasks.")
    cpus_per_gpu: int | None = setting(Number(1), None, "The same for each GPU, in a job that has any.")
    modules: tuple[str, ...] = setting(_TEXTS, (), "Modules that are loaded before the file's own.")
    srun_options: tuple[str, ...] = setting(_TEXTS, (), "Options for the srun that starts the program.")
    rank_srun_options: tuple[str, ...] = setting(_TEXTS, (), "More of them, such as binding, when a task is a rank.")
    required: tuple[str, ...] = setting(ListOf(_Option()), (), "sbatch options that a job must have.")
    forbidden: tuple[str, ...] = setting(ListOf(_Option()), (), "sbatch options that the site refuses.")
    allowed: dict[str, tuple[str, ...] | None] = setting(
        MappingOf(_TEXTS), {}, "For an sbatch option, patterns of which its value must match one."
    )
    min_time: str | None = setting(Time(), None, "The shortest time limit.")
    max_time: str | None = setting(Time(), None, "The longest time limit. A longer default is cut to it.")
    max_nodes: int | None = setting(Number(1), None, "The most nodes in one job.")
    max_gpus: int | None = setting(Number(), None, "GPUs on a node.")
    max_cpus: int | None = setting(Number(1), None, "CPUs on a node.")
    max_mem: str | None = setting(Size(), None, "Memory on a node.")
    debug: Options | None = setting(
        SbatchOptions(), None, "sbatch options that send a short job to the debug partition or QOS; `{}` for none."
    )
    nodes: NodeFacts | None = setting(Record(NodeFacts), None, "Facts about the compute nodes; they beat a probe's.")
    advice: str = setting(Text(), "", "What to tell someone whose job breaks one of these limits.")

    @property
    def restricts(self) -> bool:
        limits = (getattr(self, key) for key in Terms.fields if key.startswith(("min_", "max_")))
        return bool(self.required or self.forbidden or self.allowed) or any(limit is not None for limit in limits)


class Rule(Terms):
    when: dict[str, tuple[str, ...]] = setting(
        _Conditions(_TEXTS), {}, "For each setting, patterns of which its value must match one; null means unset."
    )


class Site(Terms):
    format: int = setting(Number(1, FORMAT), FORMAT, "The profile format's version.")
    description: str = setting(Text(), "", "One line about the site.")
    status: str = setting(Text(), "", "Where the profile has been run; not inherited.")
    sources: tuple[str, ...] = setting(_TEXTS, (), "What it was written from.")
    extends: str | None = setting(Text(), None, "A profile whose settings this one starts from.")
    match: Match = setting(Record(Match), Match(), "When the profile is picked by itself; not inherited.")
    rules: dict[str, Rule | None] = setting(
        MappingOf(Record(Rule, required=("when",))), {}, "Terms for some jobs, by name, applied in order."
    )
    partitions: dict[str, Terms | None] = setting(MappingOf(Record(Terms)), {}, "Terms for each, applied last.")
    failures: Node | None = setting(
        Raw("a mapping", "object"), None, "More kinds of failure for `expcompile why`, by name. Read only when needed."
    )
    probe_address: str = setting(Text(), "https://huggingface.co", "What `site probe` asks for, to test the internet.")
    max_array_size: int = setting(Number(1), 1001, "`MaxArraySize`, for when Slurm cannot be asked.")
    setup_order: tuple[str, ...] = setting(
        ListOf(Choice("modules", "python", "setup")),
        ("modules", "python", "setup"),
        "The order of modules, conda or the venv, and `env.setup`.",
    )
    multi_node_vars: dict[str, Word | None] = setting(VARIABLES, {}, "Variables set on several nodes.")
    master_suffix: str = setting(Text(), "", "Added to the master's host name, to reach the fast network.")
