"""What can be written, but is rarely meant. Each check asks for evidence beyond a key's name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from expcompile.errors import ConfigError, Location, Problem, warning
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.plan.launch.program import starts_with_subcommand
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.program import modules_of
from expcompile.settings.experiment_file import Document, from_file, override_location
from expcompile.settings.interpolation import Interpolator, NeedsValue
from expcompile.settings.meta_keys import WRAPPER, Env, Launch, Settings
from expcompile.settings.sbatch_options import KINDS, megabytes, setting_of
from expcompile.settings.secrets import is_written_secret
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, child, dotted, find, strings, walk
from expcompile.yaml.references import may_refer_to
from expcompile.yaml.words import literal, shown

_SECTION_KEYS = {
    "launch": set(Launch.fields),
    "env": set(Env.fields),
    "slurm": {option.replace("-", "_") for option in KINDS},
    "nccl": {"socket_ifname", "ib_hca", "ib_disable", "p2p_disable", "proto", "algo", "debug"},
    WRAPPER: set(Settings.fields),
}
_WORDS = ("launcher", "launches", "environment", "envs", "venv", "sbatch")
_LIBRARIES = ("ccl", "rccl", "hccl", "xccl")
_SKIP_NEAR_MISS = "add `--skip-check near-miss`."
_NODE_COUNTS = {"num_nodes", "nnodes", "n_nodes"}
_LOCAL_COUNTS = {"gpus_per_node", "num_gpus_per_node", "ranks_per_node", "nproc_per_node", "procs_per_node"}
_GPU_COUNTS = {"num_gpus", "n_gpus", "ngpus", "gpus", "devices"}
_COUNTS = {*_NODE_COUNTS, *_LOCAL_COUNTS, *_GPU_COUNTS, "world_size"}
# Elsewhere, `num_nodes` may be the size of a graph, and `num_gpus` what one actor takes.
_ABOUT_LAUNCHING = ("trainer", "fabric", "scheduler", "dist", "ddp", "job", "compute", "hardware", "launcher")
_TOO_LITTLE_MB, _LITTLE_MB = 32, 1000
_INHERITS = ("extends", "extend", "inherit", "inherits", "include", "includes", "import", "imports", "parent", "base")
_MOST_FILES = 20
_RUNS_CODE = r"\.(py|sh|R|jl|m|lua)( |$)| -m [a-z]"


def near_misses(document: Document) -> Iterator[Problem]:
    """Top-level keys that were meant as meta keys, and went to the program instead."""
    for key, node in document.content.entries.items():
        if document.wrapped:
            if key == "launch" and _reads_as(node, key):
                message = f"`launch` is outside `{WRAPPER}`, so it goes to the program and sets nothing"
                yield warning("near-miss", message, document.content.where(key), f"Move it under `{WRAPPER}`.")
        elif meant := _meant(str(key), node):
            message = f"`{key}` is not a meta key, so it goes to the program and sets nothing"
            at, fix = document.content.where(key), f"Did you mean `{meant}`?"
            if isinstance(node, Map) and not _may_be_its_own(document, str(key), node, meant):
                yield Problem("near-miss", message, at, f"{fix}\nIf it is the program's own, {_SKIP_NEAR_MISS}")
            else:
                yield warning("near-miss", message, at, fix)


def _may_be_its_own(document: Document, key: str, node: Map, meant: str) -> bool:
    """A longer name such as `x-slurm`, or a real word beside the meta section itself or with keys that are not ours."""
    if key in _LIBRARIES or (meant in key and not key.isalpha()):
        return True
    return key in _WORDS and (meant in document.meta.entries or not node.entries.keys() <= _SECTION_KEYS[meant])


def _meant(key: str, node: Node) -> str | None:
    if isinstance(node, Scalar):
        if key.lower() == "name" or key in ("nmae", "naem", "anme"):
            return "name"
        is_description = key[:1] in "dD" and not key.endswith("s") and _is_near(key, "description", 0.9)
        return "description" if is_description else None
    return next((meta for meta in _SECTION_KEYS if _reads_as(node, meta) and _is_near(key, meta, 0.7)), None)


def _reads_as(node: Node, section: str) -> bool:
    """Whether at least half of a mapping's keys are those of a meta section."""
    keys = {str(key).lower().replace("-", "_") for key in node.entries} if isinstance(node, Map) else set()
    return bool(keys) and 2 * len(keys & _SECTION_KEYS[section]) >= len(keys)


def _is_near(key: str, meta: str, ratio: float) -> bool:
    key = key.lower()
    if sorted(key) == sorted(meta) or (key, meta) in (("environment", "env"), ("sbatch", "slurm")):
        return True
    if len(set(key) ^ set(meta)) > 3:
        return False  # which spares nearly every compile the import
    import difflib

    return difflib.SequenceMatcher(None, key, meta).ratio() >= ratio


def _overridden(document: Document) -> Iterator[tuple[str, Location | None]]:
    """The keys of the content that the user overrides or sweeps. A swept one has no location."""
    for override in document.content_overrides:
        if isinstance(override, str):
            yield override.partition("=")[0].lstrip("+"), override_location(override)
        elif not override.key.startswith("++"):  # a rehearsal's
            yield override.key.lstrip("+"), None


def unread_overrides(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """A `command` gets no content by default, so a sweep over a key that nothing refers to would run one thing."""
    config, command = launch_plan.config, launch_plan.config.settings.launch.command
    if not command or config.program.style != "none" or "launch.config_style" in config.origins:
        return
    if config.document.is_stage or config.old_form or not re.search(_RUNS_CODE, " ".join(map(shown, command))):
        return
    for key, at in _overridden(config.document):
        name = key.lstrip("~")
        if not may_refer_to(name, config.root):
            message = f"`{name}` does not reach the program: a `command` gets only its `args`"
            fix = f'Add `args: {{{name}: "${{{name}}}"}}` under `launch`, or set `launch.config_style`.'
            yield Problem("bad-override", message, at or config.at("launch.command"), fix)


def undone_flags(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """A parser takes the last of two flags, so `launch.args` would give every point of a sweep its own value."""
    config, args = launch_plan.config, launch_plan.config.settings.launch.args
    if config.program.style != "flags" or config.document.is_stage or not args or starts_with_subcommand(config):
        return
    given = {shown(argument).partition("=")[0].replace("-", "_") for argument in args}
    written = " ".join(
        node.text for _, node in strings(config.meta.section("launch").only("args")) if "${" in node.text
    )
    for name, at in _overridden(config.document):
        is_one_value = isinstance(find(config.content, name.split(".")), Scalar)  # the flags of a list may add up
        if f"--{name}".replace("-", "_") in given and is_one_value and f"${{{name}}}" not in written:
            message = f"`{name}` does not reach the program: `launch.args` gives `--{name}` again, and that one counts"
            yield Problem("bad-override", message, at or config.at("launch.args"), "Take it out of `launch.args`.")


def content_counts(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """Counts of nodes, GPUs or ranks that the program is given, and that differ from what is launched."""
    config, layout = launch_plan.config, launch_plan.layout
    if config.program.style == "none":
        return
    gpus, each = config.settings.launch.num_gpus, layout.processes_per_node
    content = (config.hydra and config.hydra.composed) or config.content
    for path, node in _count_keys(content, layout):
        key, count = path[-1], _count(config, node, path)
        if key in _NODE_COUNTS:
            setting, fitting = "num_nodes", [layout.nodes]
        elif key == "world_size":
            setting, fitting = "", [layout.processes, gpus * layout.nodes, layout.nodes]  # some programs count nodes
        elif key == "devices" and _accelerator(find(content, path[:-1])) == "cpu":
            setting, fitting = "procs_per_node", [each]
        elif "gpu" in key or key == "devices":
            total = [gpus * layout.nodes] if key in _GPU_COUNTS - {"devices"} else []
            setting, fitting = "num_gpus", [gpus, each, *total]
        else:
            setting, fitting = "procs_per_node" if each != gpus else "num_gpus", [each, gpus]
        if count > 0 and count not in fitting:
            ours = f"`launch.{setting}` is" if setting else "`launch.num_nodes` and `launch.num_gpus` make it"
            message = f"`{dotted(path)}` comes to {count}, but {ours} {fitting[0]}"
            reference = dotted((*config.document.meta_path, "launch", setting))
            fix = f"Make them agree, or write `${{{reference}}}` there." if setting else "Make them agree."
            is_placed = node.at.line or node.at.origin == "override"
            at = node.at if is_placed else config.at(f"launch.{setting}", "launch")
            yield warning("count-mismatch", message, at, fix)


def _accelerator(section: Node | None) -> str | None:
    return getattr(section and child(section, "accelerator"), "text", None)


def _count_keys(content: Map, layout: ProcessLayout) -> Iterator[tuple[KeyPath, Node]]:
    for path, section in walk(content.without("hydra")):
        if not (isinstance(section, Map) and (keys := _COUNTS & section.entries.keys())):
            continue
        if path and not (path[-1] in _ABOUT_LAUNCHING or str(path[-1]).startswith(("distributed", "pl_trainer"))):
            continue
        # On CPUs, `devices` counts processes, which a lone process starts by itself.
        if _accelerator(section) in ("mps", "tpu") or (_accelerator(section) == "cpu" and layout.processes == 1):
            keys -= {"devices"}
        if "accelerator" not in section.entries and path[-1:] not in (("trainer",), ("fabric",)):
            keys -= {"gpus", "devices"}  # only Lightning is known to count with these; others number a device
        if not path and keys <= _NODE_COUNTS and layout.nodes == 1:
            keys -= {"num_nodes", "n_nodes"}
        yield from (((*path, key), section.entries[key]) for key in sorted(keys))


def _count(config: ResolvedConfig, node: Node, path: KeyPath) -> int:
    """0 where it is not known before the job."""
    try:
        node, _ = Interpolator(config.root, defer_env=True).follow(node, path)
    except (ConfigError, NeedsValue):
        return 0
    if isinstance(node, Seq):
        return len(node.items)
    return node.value if isinstance(node, Scalar) and type(node.value) is int else 0


def secrets(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """The script is kept in the run folder and by Slurm, so a secret must not be written into it."""
    config = launch_plan.config
    for name, value in config.settings.env.vars.items():
        if is_written_secret(name, literal(value or ()) or ""):
            message = f"`env.vars.{name}` looks like a secret, and would be written into the script"
            fix = f"Export it in your shell and write `{name}: ${{{name}}}`, which the job fills in."
            yield warning("secret", message, config.at(f"env.vars.{name}")._replace(source=""), fix)


def small_amounts(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """Times and sizes that Slurm reads in a smaller unit than people expect."""
    config = launch_plan.config
    for option, value in config.settings.slurm.items():
        key, text = setting_of(option), str(value)
        at = config.at(key, f"slurm.extra.{option.replace('-', '_')}", "slurm")
        if at.origin == "site":
            continue
        if (
            option in ("time", "time-min")
            and text.count(":") < 2
            and (time := re.fullmatch(r"(\d+):(\d+)|([1-9]\d?)", text))
        ):
            large, small = int(time[1] or time[3]), int(time[2] or 0)
            words = " and ".join(counted(n, unit) for n, unit in ((large, "minute"), (small, "second")) if n)
            spelt = [f"{large}{a}" * bool(large) + f"{small}{b}" * bool(small) for a, b in ("ms", "hm")]
            if words:
                fix = f"Write `{spelt[0]}` if you mean that, or else `{spelt[1]}`."
                yield warning("no-unit", f"`{key}: {text}` is {words} to Slurm", at, fix)
        elif option in ("mem", "mem-per-cpu", "mem-per-gpu", "tmp") and value and (size := megabytes(text)):
            cpus = int(launch_plan.directives.get("cpus-per-task", 1)) if option == "mem-per-cpu" else 1
            if text.isdecimal() and size < _LITTLE_MB:
                message = f"`{key}: {text}` is {counted(int(text), 'megabyte')} to Slurm"
                if option != "tmp" and size * cpus < _TOO_LITTLE_MB:
                    yield Problem("bad-value", f"{message}, too little to start in", at, f"Did you mean `{text}G`?")
                else:
                    yield warning("no-unit", message, at, f"Write `{text}M` if you mean that, or else `{text}G`.")


def parents(launch_plan: LaunchPlan) -> Iterator[Problem]:
    """Content that tries to inherit from another experiment file, whose settings would be lost."""
    config, document = launch_plan.config, launch_plan.config.document
    keys = (*_INHERITS, "_base_", *(() if config.hydra else ("defaults",)))
    listed = None if config.hydra else config.content.entries.get("defaults")
    if isinstance(listed, Seq) and any(isinstance(item, Map) or item.text == "_self_" for item in listed.items):
        message = "the program is not a Hydra app, so it gets this `defaults` list unread"
        yield warning("near-miss", message, listed.at, "Name the groups' folder in `launch.compose` to compose it.")
    for path, node in [] if document.wrapped else list(strings(config.content.only(*keys)))[:_MOST_FILES]:
        places = (folder / f"{node.text}{end}" for folder in (document.folder, document.cwd) for end in ("", ".yaml"))
        file = next((place for place in places if place.suffix in (".yaml", ".yml") and os.path.isfile(place)), None)
        message = f"`{path[0]}` goes to the program, and expcompile takes nothing from {node.text}"
        fix = "To build on that file, name it in `launch.extends`."
        own = f"\nIf `{path[0]}` is the program's own, put the meta keys under a top-level `expcompile:`."
        if file and (_has_settings(file) or (path[0] == "extends" and _never_reads(config, "extends"))):
            yield Problem("unsupported", message, node.at, fix + own)
        elif path[0] == "extends" and (file or node.text.endswith((".yaml", ".yml"))):
            yield warning("near-miss", message, node.at, fix + own)


def _never_reads(config: ResolvedConfig, key: str) -> bool:
    texts = [module.text for module in modules_of(config.program, config.settings.launch.command)]
    return bool(texts) and not any(key in text for text in texts)


def _has_settings(file: Path) -> bool:
    try:
        meta = from_file(str(file)).meta
    except ConfigError:
        return False
    env = meta.section("env").only("vars", "conda_env", "venv", "uv", "modules", "setup", "container")
    return bool(env.entries) or any(isinstance(meta.entries.get(key), Map) for key in ("launch", "slurm", "nccl"))
