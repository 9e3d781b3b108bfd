"""Which of a project's files are code or config. A snapshot copies those, and links to the rest."""

import os
import re
import stat
import subprocess
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.files import list_folder

SOURCE = frozenset(
    "py pyi pyx pxd sh bash zsh ksh csh sbatch slurm awk mk cmake smk nf c cc cpp cxx cu cuh hip cl h hh hpp hxx "  # noqa: SIM905
    "f f90 f95 r rmd jl lua m pl pm rb tcl js java scala rs go".split()
)
CONFIG = frozenset("yaml yml json json5 jsonnet libsonnet toml ini cfg conf gin nml env j2 jinja jinja2".split())  # noqa: SIM905
MAX_CONFIG_BYTES = 1 << 20
MAX_SOURCE_BYTES = 16 << 20  # also for a config that the experiment names
MAX_CONFIGS = 200  # in a folder that is not named for configs; more are a data set
SENT = ".expcompile-sent"  # in a host's copy of a project, it stands in for git: it lists the files, and the commit

_TEXT = frozenset(("txt", "md", "xml", "prompt", "args"))  # config only where git tracks it
_DOT_FILES = (".project-root", ".gitignore", ".gitattributes", ".gitmodules")  # git follows no link to its own
_RESULT = re.compile(r".*\.(pth?|ckpt|bin|safetensors|np[yz]|pkl|h5|log|out|tfevents\..*)")
_BUILD_FILES = frozenset(("Makefile", "makefile", "GNUmakefile", "Snakefile", "CMakeLists.txt", "uv.lock"))
_MARKERS = (".project-root", "pyproject.toml", "setup.py")
_CONFIG_FOLDER = re.compile(
    r"(?i)(.*[_-])?(conf|configs?|cfgs?|settings|h?params|recipes|prompts|templates)|configs?_.*"
)
_DATA_FOLDER = re.compile(r"(.*[_-])?(data|datasets?|out|outputs?|results?|cache|ckpts?|checkpoints?)([_-].*)?", re.I)
_OUTPUT_FOLDER = re.compile(r"wandb|mlruns|lightning_logs|multirun|outputs|logs|runs|checkpoints|node_modules")
_OUTPUT_FILE = re.compile(
    r"(.*[_.-])?(results?|metrics|scores|stats|meta|best|out|output|preds|vocab|log(?=.*t$))([_.-].*)?\.(json|txt)"
)
_NOT_OURS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", ".snapshots", "record.json"))
_INSTALLED = re.compile(r"/(site|dist)-packages(/|$)|^/(usr/(local/)?)?(s?bin|lib\w*|share)(/|$)")
# A search gives up on a folder after this many entries without code, so that data costs next to nothing.
_PATIENCE = 5000
_PATIENCE_FOLDERS = 12
_MAX_NEIGHBOURS = 500
_MAX_CLONES = 3  # a plain folder with more git repositories in it is a store of projects


class Sources(NamedTuple):
    """Where a run's code lies. Every path is absolute."""

    workdirs: list[str]
    folders: list[str]  # that hold a program, or modules that it imports
    config_folders: list[str]
    files: list[str]  # that the experiment names
    outputs: list[str]  # never copied


class Tree(NamedTuple):
    """What a snapshot holds, by real paths."""

    roots: list[str]
    folders: dict[str, bool]  # each after its parent; True if all its entries are copied or linked
    config_folders: set[str]  # those that hold nothing but configs
    files: set[str]
    links: dict[str, str]  # to the real path of what each stands for
    tracked: dict[str, list[str]]  # by git work tree, the files that git tracks there


class Snapshot(NamedTuple):
    copy: str  # its folder, in which the copy of /a/b is a/b
    sources: Sources
    tree: Tree
    unhooked_reads: str = ""  # see the function in paths.py


def suffix(name: str) -> str:
    _, dot, end = name.rpartition(".")
    return end.lower() if dot and "/" not in end else ""


def git(folder: str, *arguments: str, given: bytes = b"") -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        command = ["git", "--no-optional-locks", "-C", folder, *arguments]
        done = subprocess.run(command, capture_output=True, input=given, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def sent_to(folder: str) -> dict[str, Any]:
    import json

    try:
        return dict(json.loads(Path(folder, SENT).read_bytes()))
    except (OSError, ValueError):
        return {"files": {}}


def parents(path: str) -> list[str]:
    """Nearest first, without `/`."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts) - 1, 1, -1)]


def _is_shared(folder: str) -> bool:
    """A home or a folder such as /tmp holds many projects, and is none itself."""
    try:
        return folder == os.path.realpath(os.path.expanduser("~")) or bool(os.stat(folder).st_mode & 0o1000)
    except OSError:
        return True


def project_of(folder: str) -> str | None:
    """The git work tree that holds `folder`, with its superprojects; or else the nearest folder marked as a project."""
    marked = tree = None
    for place in (folder, *parents(folder)):
        if _is_shared(place):
            break
        if os.path.isdir(f"{place}/.git") or os.path.exists(f"{place}/{SENT}"):
            return place
        tree = place if os.path.exists(f"{place}/.git") else tree
        marked = marked or (place if any(os.path.exists(f"{place}/{name}") for name in _MARKERS) else None)
    return tree or marked


class Survey:
    """Makes the `tree`. `written` holds the files that earlier jobs wrote, which are output whatever their names."""

    def __init__(self, sources: Sources, written: Iterable[str]) -> None:
        self.tree = Tree([], {}, set(), set(), {}, {})
        self.outputs, self.written = set(map(os.path.realpath, sources.outputs)), set(written)
        self.tracked: set[str] = set()
        self.sources_in_data = 0
        self.config_folders = set(map(os.path.realpath, sources.config_folders))
        given = (*map(os.path.realpath, sources.folders), *self.config_folders)
        self.code_folders = {folder for folder in given if not _INSTALLED.search(folder)}
        # An app may keep its configs beside its code.
        self.config_folders -= set(map(os.path.realpath, (*sources.folders, *sources.workdirs)))
        workdirs = list(map(os.path.realpath, sources.workdirs))
        self.outputs -= {place for folder in (*workdirs, *self.code_folders) for place in (folder, *parents(folder))}
        self.named = {os.path.realpath(file) for file in sources.files}
        self.named = {f for f in self.named if not _INSTALLED.search(f) and self.outputs.isdisjoint((f, *parents(f)))}
        self.named = {file for file in self.named if file not in self.written or suffix(file) in SOURCE}
        self.wanted = {place for folder in self.code_folders for place in (folder, *parents(folder))}
        self.wanted.update(place for file in self.named for place in parents(file))  # these are always searched

        roots = {project_of(folder) or folder for folder in (*workdirs, *self.code_folders)}
        self.to_search = sorted(roots, reverse=True)
        while self.to_search:
            root = self.to_search.pop()
            if root != "/" and not self.tree.folders.get(root) and os.path.isdir(root):
                self._search_root(root)
        for file in self.named - self.tree.files:
            self._add_parents(file)
            self.tree.files.add(file)
        for root in self.tree.roots:
            for folder in parents(root)[:2]:  # for a program that finds its data beside the project
                self._link_neighbours(folder)
        for path in (*self.tree.folders, *self.tree.files):
            self.tree.links.pop(path, None)

    def _add_parents(self, path: str) -> None:
        for folder in reversed(parents(path)):
            self.tree.folders.setdefault(folder, False)

    def _link_neighbours(self, folder: str) -> None:
        names = [] if self.tree.folders[folder] else list_folder(folder)
        if 0 < len(names) <= _MAX_NEIGHBOURS:
            self.tree.folders[folder] = True
            self.tree.links.update((f"{folder}/{name}",) * 2 for name in names if name != ".git")

    def _search_root(self, root: str) -> None:
        self.tree.roots.append(root)
        self.wanted.add(root)
        self._add_parents(root)
        holds_code = any(f"{folder}/".startswith(f"{root}/") for folder in self.code_folders)
        is_crowded = _is_shared(root)
        if not is_crowded and project_of(root) != root:
            clones = sum(os.path.isdir(f"{entry.path}/.git") for entry in _entries(root, False)[0] if entry.is_dir())
            is_crowded = clones > _MAX_CLONES or bool(self.code_folders and not holds_code)
        self.narrow = root if is_crowded else None
        self._search(root, is_config=root in self.config_folders, is_data=False)

    def _is_config_folder(self, path: str) -> bool:
        return path in self.config_folders or bool(_CONFIG_FOLDER.fullmatch(os.path.basename(path)))

    @cached_property
    def _programs(self) -> bytes:
        files = (file for file in self.named if suffix(file) in SOURCE and os.access(file, os.R_OK))
        return b"\n".join(Path(file).read_bytes() for file in files)

    @cached_property
    def _imported(self) -> set[str]:
        """The top-level names that the programs import."""
        return {name.decode() for name in re.findall(rb"(?m)^\s*(?:from|import) (\w+)", self._programs)}

    @cached_property
    def _spelt_out(self) -> set[str]:
        """The JSON and text files that they name, which are configs even among many others, or without git."""
        return set(
            map(os.fsdecode, re.findall(rb"[\"'/ <=]([\w.-]+\.(?:json|txt|args|prompt|xml))(?![\w.])", self._programs))
        )

    def _note_tracked(self, work_tree: str, names: Iterable[str]) -> None:
        for name in names:
            if (end := suffix(name)) in SOURCE or end in CONFIG or end in _TEXT:
                self.tracked.add(path := f"{work_tree}/{name}")
                self.written.discard(path)
                while end not in _TEXT and (path := path.rpartition("/")[0]) and path not in self.wanted:
                    self.wanted.add(path)

    def _search(self, folder: str, is_config: bool, is_data: bool) -> int:
        """Adds the folder if there is code in it or below it. If not, gives the number of entries that it looked at."""
        is_wanted = folder in self.wanted or is_config or os.path.exists(f"{folder}/__init__.py")
        entries, is_whole = _entries(folder, is_wanted)
        names = {entry.name for entry in entries}
        if not is_whole or not (is_wanted or _NOT_OURS.isdisjoint(names)):
            return len(entries) + 1
        if ".git" in names and not _is_shared(folder):
            self.tree.tracked[folder] = (git(folder, "ls-files", "-z") or "").split("\0")[:-1]
            self._note_tracked(folder, self.tree.tracked[folder])
        elif SENT in names:
            self._note_tracked(folder, sent_to(folder)["files"])

        chosen = self._code_among(folder, entries, is_config, is_data)
        has_code, seen, empty_folders = bool(chosen), len(entries) + 1, 0
        was_known = folder in self.tree.folders
        self.tree.folders[folder] = True
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False) or not self._may_hold_code(folder, entry):
                continue
            gives_up = not (has_code or is_wanted) and seen > _PATIENCE and empty_folders >= _PATIENCE_FOLDERS
            if gives_up:
                break
            for_config = is_config or self._is_config_folder(entry.path)
            looked_at = self._search(entry.path, for_config, is_data or bool(_DATA_FOLDER.fullmatch(entry.name)))
            has_code, seen, empty_folders = has_code or not looked_at, seen + looked_at, empty_folders + 1
        if not (has_code or was_known or folder in self.code_folders or folder in self.tree.roots):
            del self.tree.folders[folder]
            return seen
        if is_config:
            self.tree.config_folders.add(folder)
        for entry in entries:
            if entry.is_symlink():
                self._add_link(entry.path, entry.path in chosen)
            elif entry.path in chosen:
                self.tree.files.add(entry.path)
            elif entry.name not in ("__pycache__", ".git"):
                self.tree.links[entry.path] = entry.path
        return 0

    def _may_hold_code(self, folder: str, entry: os.DirEntry[str]) -> bool:
        if entry.path in self.outputs:
            return False
        if entry.path in self.wanted or os.path.exists(f"{entry.path}/__init__.py"):
            return True
        if folder == self.narrow:
            return self._is_config_folder(entry.path) or entry.name in ("src", *self._imported)
        return not (entry.name.startswith(".") or entry.name == "__pycache__" or _OUTPUT_FOLDER.fullmatch(entry.name))

    def _code_among(self, folder: str, entries: list[os.DirEntry[str]], is_config: bool, is_data: bool) -> set[str]:
        code, configs, texts, others = set(), [], [], 0
        for entry in entries:
            end = suffix(entry.name)
            if end in SOURCE or entry.path in self.named or (entry.name in _BUILD_FILES and not is_data):
                code.update([entry.path] if is_small_file(entry.path, MAX_SOURCE_BYTES) else [])
            elif end in CONFIG:
                configs.append(entry)
            elif end in _TEXT:
                texts.append(entry)
            elif not end and not is_data and len(entries) < _PATIENCE and _is_script(entry):
                code.add(entry.path)
            else:
                others += not entry.name.startswith(".") and not entry.is_dir(follow_symlinks=False)
        if is_data and folder not in self.wanted and f"{folder}/__init__.py" not in code:
            self.sources_in_data += len(code)
            if code and self.sources_in_data > MAX_CONFIGS:  # a data set of programs
                return set()
        if is_config:
            configs += texts
        else:
            tracked = [entry for entry in (*configs, *texts) if entry.path in self.tracked]
            if not (code or folder in self.tree.roots or folder in self.code_folders):
                is_output = configs and (is_data or any(_RESULT.fullmatch(entry.name) for entry in entries))
                configs = [e for e in configs if not is_output and not (others and suffix(e.name) == "json")]
            configs += [entry for entry in texts if not is_data and entry.name in self._spelt_out]
            configs = [entry for entry in configs if not _OUTPUT_FILE.fullmatch(entry.name)]
            configs += [entry for entry in tracked if not is_data or code or suffix(entry.name) in ("yaml", "yml")]
            if len(configs := list(set(configs))) > MAX_CONFIGS:
                configs = [e for e in configs if suffix(e.name) not in ("json", *_TEXT) or e.name in self._spelt_out]
                configs = [] if is_data else configs
        if code or configs or folder in self.tree.roots:
            configs += [entry for entry in entries if entry.name in _DOT_FILES]
        kept = (e for e in configs if e.path not in self.written and e.path not in self.outputs)
        return code | {entry.path for entry in kept if is_small_file(entry.path)}

    def _add_link(self, path: str, is_code: bool) -> None:
        """A link to code leads to that code's copy. Any other leads to the link itself, wherever that points."""
        self.tree.links[path] = path
        if is_code:
            self.named.add(real := os.path.realpath(path))
            self.tree.links[path] = real
        elif os.path.isdir(path) and not _INSTALLED.search(real := os.path.realpath(path)):
            is_package = os.path.exists(f"{real}/__init__.py") or self._is_config_folder(path)
            if is_package or any(f"{real}/".startswith(f"{root}/") for root in self.tree.roots):
                self.tree.links[path] = real
            if is_package and real not in self.outputs:
                self.code_folders.add(real)
                self.to_search.append(real)


def configs_of_the_project(tree: Tree) -> set[str]:
    """Those that are surely no run's output: in a config folder beside the code, or tracked by git."""
    places = {*tree.roots, *(path.rpartition("/")[0] for path in tree.files if suffix(path) in SOURCE)}
    folders = tuple(f"{folder}/" for folder in tree.config_folders if os.path.dirname(folder) in places)
    found = {path for path in tree.files if path.startswith(folders)}
    for top, names in tree.tracked.items():
        copied = (name for name in names if suffix(name) not in SOURCE and f"{top}/{name}" in tree.files)
        found.update(f"{top}/{name}" for name in copied if not any(map(_DATA_FOLDER.fullmatch, name.split("/")[:-1])))
    return found


def _entries(folder: str, is_wanted: bool) -> tuple[list[os.DirEntry[str]], bool]:
    """And whether those are all. A long list that shows no source file is not read to its end."""
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, _PATIENCE))
            if len(entries) == _PATIENCE and not is_wanted and not any(suffix(e.name) in SOURCE for e in entries):
                return entries, False
            return [*entries, *listing], True
    except OSError:
        return [], False


def _is_script(entry: os.DirEntry[str]) -> bool:
    return entry.is_file() and os.access(entry, os.X_OK) and is_small_file(entry.path)


def is_small_file(path: str, limit: int = MAX_CONFIG_BYTES) -> bool:
    try:
        facts = os.stat(path)
    except (OSError, ValueError):
        return False
    return stat.S_ISREG(facts.st_mode) and facts.st_size <= limit
