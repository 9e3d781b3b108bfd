"""What would work on the login node, but not on the compute nodes as a probe or the profile describes them."""

import glob
import os
import re
import shutil
from collections.abc import Iterator

from expcompile.errors import Location, Problem, warning
from expcompile.files import read_text
from expcompile.lint.given_values import given_values, known_variables
from expcompile.lint.input_paths import on_this_machine
from expcompile.lint.offline_nodes import hub_downloads, online_wandb
from expcompile.lint.path_keys import is_path, role_of
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.script.quoting import quote
from expcompile.sites.node_facts import is_mounted, mount_of
from expcompile.sites.profile_format import NodeFacts
from expcompile.yaml.words import absolute, expanded

# By CUDA's major version: the oldest driver that runs its programs, and a PyTorch build of it. Within one major
# version, a newer build runs on an older driver.
_CUDA = {11: (450, "cu118"), 12: (525, "cu126"), 13: (580, "cu130")}
_ELF_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


def compute_nodes(plan: Plan, launch_plan: LaunchPlan, facts: NodeFacts) -> Iterator[Problem]:
    if facts.internet is False:
        yield from hub_downloads(plan, launch_plan)
        yield from online_wandb(plan, launch_plan)
    if False in facts.mounts.values():
        yield from _unmounted(plan, launch_plan, facts)
    if python := _interpreter(launch_plan):
        yield from _driver(launch_plan, facts, python)
        yield from () if launch_plan.config.settings.env.uv else _architecture(launch_plan, facts, python)
    if launch_plan.config.settings.env.uv and facts.architecture not in (None, own := os.uname().machine):
        message = f"`env.uv` is built here, for {own}, but the compute nodes are {facts.architecture}"
        fix = "Run `uv sync` on one of them, and name that environment instead:\n  env.venv=.venv"
        yield warning("other-architecture", message, launch_plan.config.at("env.uv"), fix)
    yield from _interface(launch_plan, facts)


def _needed(plan: Plan, launch_plan: LaunchPlan) -> Iterator[tuple[str, str, Location]]:
    """Each setting or key with its path. Only an output need not exist yet."""
    config, known = launch_plan.config, known_variables(launch_plan)
    env, workdir, container = config.settings.env, config.program.workdir, launch_plan.container
    yield "launch.workdir", expanded(workdir, known), config.at("launch.workdir")
    yield "launch.output_dir", config.output_dir, config.at("launch.output_dir")
    settings = {"env.container": container and container.image, "launch.script": config.program.script}
    if not container:
        settings |= {
            "env.venv": env.venv,
            "env.conda_env": env.conda_env,
            "launch.python": config.settings.launch.python,
        }
    if config.settings.launch.snapshot is not False:
        del settings["launch.script"]  # its copy lies in the output folder
    for key, value in settings.items():
        if value and os.path.exists(path := expanded(absolute(value, workdir), known)):
            yield key, path, config.at(key)
    elsewhere = {
        expanded(absolute(one.path, workdir), known) for one in config.settings.launch.preflight if one.when != "always"
    }
    for needed in config.paths:
        if (path := expanded(needed.path, known)) not in elsewhere and os.path.exists(path):
            yield "", path, needed.at or config.at("launch.preflight")
    for given in given_values(plan, launch_plan, role_of):
        path = (is_path(given.key, given.text) and on_this_machine(launch_plan, given.text)) or ""
        is_lost = role_of(given.key) == "output" and not f"{path}/".startswith(tuple(f"{top}/" for top in _TEMPORARY))
        if path and path not in (*elsewhere, *_TEMPORARY) and (is_lost or os.path.exists(path)):
            yield given.key, path, given.locate()


def _unmounted(plan: Plan, launch_plan: LaunchPlan, facts: NodeFacts) -> Iterator[Problem]:
    """One warning for each folder, since one move mends all the paths in it."""
    said = set()
    setup = "\n".join(launch_plan.config.settings.env.setup)
    for key, path, at in _needed(plan, launch_plan):
        real = os.path.realpath(path)
        folder = mount_of(facts.mounts, real)
        if (
            is_mounted(facts.mounts, real)
            or folder in said
            or (re.search(r"\b(sbcast|scp|rsync)\b", setup) and path in setup)
        ):
            continue
        said.add(folder)
        shared = next(
            (os.environ[name] for name in ("SCRATCH", "WORK", "HOME") if _is_shared(facts, name)), "SHARED_FOLDER"
        )
        new = os.path.join(shared, os.path.basename(path))
        copy = f"Copy it to a folder that they share, and name the copy:\n  cp -r {quote(path)} {quote(new)}"
        is_output = key == "launch.output_dir" or (role_of(key) == "output" and key != "launch.workdir")
        fix = f"Write to a folder that they share:\n  {quote(f'{key}={new}')}" if is_output else copy
        message = f"{f'`{key}` is ' * bool(key)}{path}, but the compute nodes do not see this machine's {folder}"
        yield warning("unmounted-path", message.replace(", but", " is needed, but") if not key else message, at, fix)


def _is_shared(facts: NodeFacts, variable: str) -> bool:
    return bool(os.environ.get(variable)) and is_mounted(facts.mounts, os.path.realpath(os.environ[variable]))


def _interpreter(launch_plan: LaunchPlan) -> str | None:
    """The job's Python, where that can be told without entering its environment."""
    launch, known = launch_plan.config.settings.launch, known_variables(launch_plan)
    python, path, set_up = expanded(launch.python, known), known.get("PATH"), launch_plan.environment.set_up
    changing = [
        one
        for one in set_up
        if one.kind != "code" or re.search(r"source|\. |PATH|activate|module", expanded(one.value))
    ]
    if (
        launch_plan.container
        or launch.prefix
        or (launch.command and not re.search("python|torchrun", expanded(launch.command[0])))
    ):
        return None
    if "/" in python:
        return shutil.which(os.path.join(expanded(launch_plan.config.program.workdir), python))
    if changing and changing[-1].kind not in ("venv", "conda"):
        return None
    if changing:
        name = expanded(changing[-1].value, known)
        listed = (read_text(os.path.expanduser("~/.conda/environments.txt")) or "").splitlines()
        folders = [f"{envs}/{name}" for envs in known.get("CONDA_ENVS_PATH", "").split(":") if envs]
        folders += [folder for folder in listed if folder.endswith(f"/envs/{name}")]
        path = os.pathsep.join(f"{folder}/bin" for folder in ([name] if "/" in name else folders))
    return shutil.which(python, path=path) if path else None


def _at_environment(launch_plan: LaunchPlan) -> Location:
    return launch_plan.config.at("env.venv", "env.conda_env", "launch.python", "launch")


def _driver(launch_plan: LaunchPlan, facts: NodeFacts, python: str) -> Iterator[Problem]:
    driver = re.match(r"[0-9]{1,5}", facts.driver or "")
    prefix = glob.escape(os.path.dirname(os.path.dirname(python)))
    text = next(map(read_text, glob.iglob(f"{prefix}/lib/python3*/site-packages/torch/version.py")), None) or ""
    cuda = re.search(r"""(?m)^cuda\b.*= *['"](([0-9]+)\.[0-9]+)""", text)
    version = re.search(r"""__version__ *= *['"]([^'"]+)""", text)
    has_own_driver = "compat" in known_variables(launch_plan).get("LD_LIBRARY_PATH", "")  # NVIDIA's cuda-compat
    if not (driver and cuda and version and launch_plan.environment.mask == "CUDA_VISIBLE_DEVICES") or has_own_driver:
        return
    needed = _CUDA.get(int(cuda[2]), (0, ""))[0]
    if int(driver[0]) < needed:
        message = (
            f"torch {version[1]} is built for CUDA {cuda[1]}, which needs driver {needed} or later, "
            f"but the compute nodes have {facts.driver}"
        )
        build = max((pair for pair in _CUDA.values() if pair[0] <= int(driver[0])), default=(0, "cu102"))[1]
        command = f"uv pip install --python {quote(python)} --reinstall-package torch --torch-backend={build} torch"
        yield warning("old-driver", message, _at_environment(launch_plan), f"Install the {build} build:\n  {command}")


def _architecture(launch_plan: LaunchPlan, facts: NodeFacts, python: str) -> Iterator[Problem]:
    """The system's own Python is another file on the nodes."""
    if facts.architecture not in _ELF_MACHINES.values() or python.startswith(("/usr/", "/bin/")):
        return
    if os.path.realpath(python).startswith("/usr/"):  # a venv of the system's Python: its packages tell
        prefix = glob.escape(os.path.dirname(os.path.dirname(python)))
        python = next(glob.iglob(f"{prefix}/lib/python3*/site-packages/*/*.so"), "")
    try:
        with open(python, "rb") as file:
            header = file.read(20)
    except OSError:
        return
    built_for = _ELF_MACHINES.get(int.from_bytes(header[18:], "little")) if header.startswith(b"\x7fELF") else None
    if built_for not in (None, facts.architecture):
        message = f"{python} is built for {built_for}, but the compute nodes are {facts.architecture}"
        fix = "Make the environment on one of them. This gives you a shell there:\n  expcompile shell --alloc "
        yield warning(
            "other-architecture", message, _at_environment(launch_plan), fix + quote(launch_plan.config.document.file)
        )


def _interface(launch_plan: LaunchPlan, facts: NodeFacts) -> Iterator[Problem]:
    """NCCL takes each name as a prefix, or after `=` as a whole."""
    value = expanded(dict(launch_plan.environment.exports).get("NCCL_SOCKET_IFNAME", ()))
    if not (value and facts.interfaces and launch_plan.layout.nodes > 1) or value.startswith("^") or "${" in value:
        return
    wanted = tuple(name.partition(":")[0] for name in value.lstrip("=").split(","))
    if not any(name in wanted if value.startswith("=") else name.startswith(wanted) for name in facts.interfaces):
        own = [name for name in facts.interfaces if name != "lo"] or ["lo"]
        best = next((name for name in own if name.startswith(("ib", "hsn"))), own[0])
        message = f"NCCL_SOCKET_IFNAME is {value}, but the compute nodes have only {', '.join(own)}"
        key = (
            "env.vars.NCCL_SOCKET_IFNAME"
            if "NCCL_SOCKET_IFNAME" in launch_plan.config.settings.env.vars
            else "nccl.socket_ifname"
        )
        at = launch_plan.config.at(key, "nccl.SOCKET_IFNAME", "nccl")
        yield warning("unknown-interface", message, at, f"Name one of those:\n  {key}={best}")
