"""What preflight looks for: in the job, and before anything is queued."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import Location, bad_input
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.environment import RANK_VARIABLES, RUN_DIR, Environment, inlined, is_set_in_job
from expcompile.plan.launch.launchers import LaunchCommand
from expcompile.resolve.config import ResolvedConfig, framework_of
from expcompile.resolve.required_paths import NeededPath
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.sbatch_options import megabytes
from expcompile.yaml.nodes import Scalar, find, is_null
from expcompile.yaml.words import Var, Word, absolute, folder_of, literal, shown, variables, with_home, word, words

if TYPE_CHECKING:
    from expcompile.plan.launch.containers import ContainerPlan

# With a container, every other kind is checked inside it.
_HOST_KINDS = ("runtime", "pyxis", "image", "mount", "interface", "master", "disk")
# The name of each kind, for `launch.skip_checks`, where that is not the kind itself.
_NAMES = {
    **dict.fromkeys(("path", "pattern", "mount"), "missing-path"),
    **dict.fromkeys(("script", "program", "module"), "missing-program"),
    **dict.fromkeys(("runtime", "pyxis"), "missing-runtime"),
    **dict.fromkeys(("nvidia_gpus", "amd_gpus", "ascend_gpus", "torch_gpus"), "gpus"),
    "image": "missing-image",
    "variables": "unset-variable",
    "imports": "import",
    "no_hydra_app": "missing-key",
}
_GPU_TOOLS = {"cuda": "nvidia", "rocm": "amd", "dcu": "amd", "ascend": "ascend"}


class Check(NamedTuple):
    kind: str  # there is a `check_KIND` in lib/preflight.sh or lib/node_checks.sh
    arguments: tuple[Word, ...]
    at: Location | None = None
    early: bool = True  # it can be made before queueing, without the job's environment

    @property
    def variables(self) -> list[str]:
        """Those that must be set for the check to mean anything."""
        return [name for name in dict.fromkeys(variables(self.arguments)) if not name.startswith("point_")]

    @property
    def is_for_host(self) -> bool:
        return self.kind in _HOST_KINDS


def switched_on(checks: Iterable[Check], config: ResolvedConfig) -> list[Check]:
    return [check for check in checks if _NAMES.get(check.kind, check.kind) not in config.settings.launch.skip_checks]


def path_check(needed: NeededPath) -> Check:
    text = "".join(part for part in needed.path if isinstance(part, str))
    is_pattern = any(mark in text for mark in "*?[") or ("{" in text and re.search(r"\{.*(\.\.|,).*\}", text))
    kind = "pattern" if is_pattern else "path"
    return Check(kind, (needed.path,), needed.at, needed.when == "always" and _is_known_early([needed.path]))


def on_host(check: Check, container: "ContainerPlan | None", environment: Environment) -> Check | None:
    """The same check for where the container cannot be started; None if only the image could answer it."""
    if container is None or check.is_for_host:
        return check
    if check.kind == "variables":
        return check if shown(check.arguments[0]) in variables(value for _, value in environment.exports) else None
    path = container.host_path(check.arguments[0]) if check.kind in ("path", "pattern", "script") else None
    return check._replace(arguments=(path,)) if path else None


def _is_known_early(values: Iterable[Word]) -> bool:
    return not any(is_set_in_job(name) and not name.startswith("point_") for name in variables(values))


def plan_checks(
    config: ResolvedConfig,
    environment: Environment,
    launch: LaunchCommand,
    container: "ContainerPlan | None",
    directives: Directives,
) -> list[Check]:
    paths = (needed._replace(path=inlined(needed.path, environment.per_rank)) for needed in config.paths)
    checks = [
        *(_container_checks(config, container) if container else ()),
        *_program_checks(config, environment, launch),
        *(path_check(needed) for needed in paths if needed.path != config.program.script),
        *_node_checks(config, environment, container, directives),
    ]
    # Preflight runs before there are ranks.
    unknown = RANK_VARIABLES.difference(name for name, _ in environment.exports)
    checks = [check for check in checks if unknown.isdisjoint(check.variables)]
    covered = {name for check in checks for name in check.variables} | environment.per_rank.keys()
    for name, at in dict(_variables_read(config, environment, launch)).items():
        if name not in covered and not is_set_in_job(name):
            checks.append(Check("variables", (word(name),), at))
    return checks


def _container_checks(config: ResolvedConfig, container: "ContainerPlan") -> Iterator[Check]:
    at = config.at("env.container.image", "env.container")
    # Many clusters have the runtime on their compute nodes only.
    yield Check("pyxis" if container.family == "pyxis" else "runtime", (word(container.runtime),), at, early=False)
    if container.image_is_file:
        yield Check("image", (container.image,), at, _is_known_early([container.image]))
    listed = {needed.path: needed.when for needed in config.paths}
    for mount in container.mounts:
        is_early = "job" not in (listed.get(mount.host), listed.get(mount.inside)) and _is_known_early([mount.host])
        yield Check("mount", (mount.host,), mount.at, is_early)
    if container.family == "shifter":  # which mounts only what the site has chosen
        yield from (Check("path", (folder,), at, early=False) for folder in (container.workdir, RUN_DIR))


def _program_checks(config: ResolvedConfig, environment: Environment, launch: LaunchCommand) -> Iterator[Check]:
    settings, script = config.settings, config.program.script
    set_up = environment.inner_set_up if settings.env.container else environment.set_up
    own_path = not set_up and _is_known_early(value for _, value in environment.exports)
    for program in launch.programs:
        keys = [key for key in ("prefix", "wrapper", "command") if program in getattr(settings.launch, key)[:1]]
        at = config.at(*(f"launch.{key}" for key in (*keys, "python", "launcher")))
        yield Check("program", (program,), at, own_path or shown(program).startswith("/"))
    at = config.at("launch.script", "launch.module", "launch.command")
    if script:
        yield Check("script", (script,), at)
        is_guess = config.document.is_stage and is_null(find(config.meta, ("launch", "config_style")))
        if is_guess and config.content.entries and literal(script) and not os.path.isfile(shown(script)):
            yield Check("no_hydra_app", (script,), at, early=False)
    elif settings.launch.module and not settings.launch.prefix:
        yield Check("module", (settings.launch.python, word(settings.launch.module)), at, own_path)
    for item in set_up:
        if item.kind == "venv" and not settings.env.uv:  # which is built before the launch
            yield Check("path", (item.value,), config.at("env.venv"), item is set_up[0])


def _node_checks(
    config: ResolvedConfig, environment: Environment, container: "ContainerPlan | None", directives: Directives
) -> Iterator[Check]:
    """One that does not apply is left out, so that a file's checks suit each of its stages and points."""
    launch = config.settings.launch
    wanted = launch.node_checks

    def check(kind: str, key: str, *arguments: Word) -> Check:
        return Check(kind, arguments, config.at(f"launch.node_checks.{key}"), early=False)

    if wanted.gpus and environment.mask:
        # The check is one task on each node, and this option would hide the other tasks' GPUs from it.
        per_task = str(directives.get("gpus-per-task", "")).rpartition(":")[2]
        count = min(launch.num_gpus, int(per_task)) if per_task.isdecimal() else launch.num_gpus
        yield check(f"{_GPU_TOOLS[launch.device]}_gpus", "gpus", word(str(count)))
    has_several_ranks = launch.num_nodes * (launch.procs_per_node or launch.num_gpus) > 1
    if environment.mask and has_several_ranks and framework_of(config):
        from expcompile.lint.trainers import joins_ranks_by_gpu

        if joins_ranks_by_gpu(config):
            yield check("torch_gpus", "gpus", *launch.prefix, launch.python)
    if wanted.interface and (launch.num_nodes > 1 or "NCCL_SOCKET_IFNAME" in dict(environment.exports)):
        yield check("interface", "interface", word(Var("NCCL_SOCKET_IFNAME")))
    if wanted.master and launch.num_nodes > 1:
        yield check("master", "master", word(Var("MASTER_ADDR")), word(Var("MASTER_PORT")))
    for name, size in wanted.free_disk.items():
        if size:
            key = Scalar(name, name, config.at(f"launch.node_checks.free_disk.{name}"))
            path = Interpolator(config.root).word(key, ("(free_disk)",))  # reading the settings interpolates no key
            folder = inlined(absolute(with_home(path), config.program.workdir), environment.per_rank)
            folder = (container and container.host_path(folder)) or folder
            yield check("disk", f"free_disk.{name}", folder, word(str(math.ceil(megabytes(size)))))
    if wanted.imports:
        for index, name in enumerate(wanted.imports):
            if not all(part.isidentifier() for part in name.split(".")):
                at = config.at(f"launch.node_checks.imports.{index}")
                raise bad_input("bad-value", f"`{name}` is not a module's name", at, "Write it as after `import`.")
        first = folder_of(config.program.script or ()) or word(".")
        yield check("imports", "imports", *words(" ".join(wanted.imports)), first, *launch.prefix, launch.python)


def _variables_read(
    config: ResolvedConfig, environment: Environment, launch: LaunchCommand
) -> Iterator[tuple[str, Location]]:
    yield from config.variables.items()
    read = config.variable_places
    yield from ((name, read.get(name) or config.at("launch")) for name in variables(launch.command))
    for exported, value in (*environment.exports, *environment.inner_exports):
        # `PATH: /x:${PATH}` is fine when there is nothing to extend.
        at = config.at(f"env.vars.{exported}", "nccl")
        yield from ((name, at) for name in variables([value]) if name != exported or len(value) == 1)
