"""The user's code outside the project that a run uses: editable installs, and what else its Python can import."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from itertools import chain

from expcompile.files import list_folder, read_text
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.resolve.program import modules_of
from expcompile.snapshot.code_files import Tree, parents
from expcompile.snapshot.paths import sources_of
from expcompile.yaml.words import expanded

# Code that a library generates or fetches, and the snapshot of a job that submits another.
_NOT_SOURCE = re.compile(r"/(\.cache|torchinductor[^/]*|(transformers|datasets)_modules|\.snapshots)/")
_ACTIVATES = r"([^\s\"']+/)bin/activate|(?:conda|mamba|source) activate +([^\s\"';&]+)"


def editables_used(plan: Plan, tree: Tree) -> list[str]:
    """The folders from which that code is imported, if `tree` lacks them."""
    return sorted({*_installed_and_used(plan, tree), *_imported(plan, tree)})


def _imported(plan: Plan, tree: Tree) -> set[str]:
    """What the dry start has imported, and what the source imports from the folders that it adds to `sys.path`."""
    found = {file: os.path.dirname(file) for file in map(os.path.realpath, plan.imported)}
    for program, command in {(one.config.program, one.config.settings.launch.command) for one in plan.launch_plans}:
        modules = list(modules_of(program, command))
        if any("sys.path" in module.text or "addsitedir" in module.text for module in modules):
            from expcompile.snapshot.added_paths import imported_through_added_paths

            found |= imported_through_added_paths(modules, expanded(program.workdir))
    folders = {folder for file, folder in found.items() if file not in tree.files and not _NOT_SOURCE.search(file)}
    outputs = set(map(os.path.realpath, sources_of(plan).outputs)) if folders else set()
    return {folder for folder in folders if _is_own(folder) and outputs.isdisjoint((folder, *parents(folder)))}


def _is_own(folder: str) -> bool:
    """Not a site's software, nor another environment, nor expcompile, which no job imports from a snapshot."""
    is_ours = any(os.path.isfile(f"{place}/expcompile/bundled.py") for place in (folder, *parents(folder)))
    return os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid() and "-packages" not in folder and not is_ours


def _installed_and_used(plan: Plan, tree: Tree) -> set[str]:
    on_the_host = [launch_plan for launch_plan in plan.launch_plans if not launch_plan.container]
    prefixes = {prefix for launch_plan in on_the_host for prefix in _prefixes(launch_plan)}
    installed = {pair for prefix in prefixes for pair in _installed(prefix) if not tree.folders.get(pair[1])}
    if not installed:
        return set()
    launches = [launch_plan.config.settings.launch for launch_plan in on_the_host]
    commands = {f"{prefix}/bin/{expanded(one.command[0])}" for prefix in prefixes for one in launches if one.command}
    files = (*(file for file in tree.files if file.endswith((".py", ".sh", ".yaml"))), *commands)
    given = {f"import {launch.module}" for launch in launches if launch.module}
    names = {name for name, _ in installed}
    used: set[str] = set()
    for text in chain(given, (read_text(file) or "" for file in files)):
        left = (name for name in names - used if name in text)
        used.update([name for name in left if re.search(rf"(import|from|-m) +{name}\b|[\s\"'=]{name}\.\w", text)])
    return {folder for name, folder in installed if name in used}


def _prefixes(launch_plan: LaunchPlan) -> Iterator[str]:
    """The environments that the job's Python may come from."""
    workdir, python = map(expanded, (launch_plan.config.program.workdir, launch_plan.config.settings.launch.python))
    if found := os.path.join(workdir, python) if "/" in python else shutil.which(python):
        yield os.path.dirname(os.path.dirname(found))
    for kind, value in launch_plan.environment.set_up:
        text = expanded(value)
        for name in map("".join, re.findall(_ACTIVATES, text)) if kind == "code" else [text] * (kind != "module"):
            if "/" in name:
                yield os.path.join(workdir, os.path.expandvars(os.path.expanduser(name)))
            else:
                yield from _conda_places(name)


def _conda_places(name: str) -> Iterator[str]:
    home = os.path.expanduser("~/.conda")
    known = (read_text(f"{home}/environments.txt") or "").splitlines()
    yield from (place for place in known if name in (os.path.basename(place), "base"))
    stores = [f"{home}/envs", *os.environ.get("CONDA_ENVS_PATH", "").split(":")]
    stores += [f"{os.environ.get('CONDA_EXE', '').rpartition('/bin/')[0]}/envs"]
    yield from (f"{store}/{name}" for store in stores if store)


def _installed(prefix: str) -> Iterator[tuple[str, str]]:
    """Each top-level name with its folder, from a .pth file or from the table in setuptools' finder."""
    places = glob.glob(f"{glob.escape(prefix)}/lib/python3*/site-packages")
    if not os.path.exists(f"{prefix}/pyvenv.cfg"):  # a venv does not see the user's own packages
        places += glob.glob(f"{glob.escape(os.path.expanduser('~'))}/.local/lib/python3*/site-packages")
    for place, file in ((one, name) for one in places for name in list_folder(one)):
        found = []
        if file.endswith(".pth"):
            folders = re.findall(r"(?m)^/.*", read_text(f"{place}/{file}") or "")
            found = [(name.removesuffix(".py"), folder) for folder in folders for name in _modules(folder)]
        elif re.fullmatch(r"__editable___\w+_finder\.py", file):
            found = re.findall(r"'(\w+)': '(/[^']*)/[^'/]*'", read_text(f"{place}/{file}") or "")
        yield from ((name, os.path.realpath(folder)) for name, folder in found if _is_own(folder))


def _modules(folder: str) -> list[str]:
    names = (name for name in list_folder(folder) if name.removesuffix(".py").isidentifier() and name != "setup.py")
    return [name for name in names if name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py")]
