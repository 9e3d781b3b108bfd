"""Looking through one folder, without following a link: its size, what it names, and what forbids deleting it."""

from __future__ import annotations

import filecmp
import glob
import os
import re
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from expcompile.files import read_text
from expcompile.runs.folder import RECORD, STARTED
from expcompile.snapshot.code_files import CONFIG, MAX_CONFIG_BYTES

_WORD = re.compile(r"[\w.+-]+")
_YAML = (".yaml", ".yml")
_OF_A_COPY = tuple(f".{kind}" for kind in (*CONFIG, "sh", "bash", "txt", "args"))
_OF_A_RUN = (".json", ".yaml", ".tsv", ".sh", "code.txt")  # at its top
_NOT_OUTPUT = (".git", "__pycache__", ".expcompile")  # in a code copy; templates/snapshot/task.sh leaves these too


class Contents(NamedTuple):
    size: int  # bytes on disk; a file with several hard links counts in part
    names: set[str]  # of other folders, in its configs, scripts and links
    nested_runs: list[str]
    obstacle: str


class Names:
    """Finds the names of folders in a text. Paths are spelt in too many ways, so a name alone counts."""

    def __init__(self, names: Collection[str]) -> None:
        self._words = {name for name in names if _WORD.fullmatch(name)}
        self._others = set(names) - self._words

    def __bool__(self) -> bool:
        return bool(self._words or self._others)

    def within(self, text: str) -> set[str]:
        if "\\u" in text:  # as JSON and YAML write other alphabets
            text += re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
        return self._words.intersection(_WORD.findall(text)) | {name for name in self._others if name in text}

    def at_the_top(self, folder: str) -> set[str]:
        """In a run's record, configs and scripts."""
        try:
            files = [name for name in os.listdir(folder) if name.endswith(_OF_A_RUN)]
        except OSError:
            return set()
        paths = (f"{folder}/{name}" for name in files if not name.endswith(".json") or name == RECORD)
        return {name for path in paths if os.path.isfile(path) for name in self.within(read_text(path) or "")}


def _walk(folder: str, skipped: Collection[str] = ()) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    device, left = os.lstat(folder).st_dev, [folder]
    while left:
        with os.scandir(left.pop()) as entries:
            for entry in (entry for entry in entries if entry.name not in skipped):
                try:
                    facts = entry.stat(follow_symlinks=False)
                except FileNotFoundError:  # a live run's
                    continue
                yield entry, facts
                left += [entry.path] if stat.S_ISDIR(facts.st_mode) and facts.st_dev == device else []


def look_through(folder: str, names: Names, is_copy: bool) -> Contents:
    """A code copy's links lead to all that was in the project, so they say nothing of what it needs."""
    size, found, nested, obstacle = 0.0, names.at_the_top(folder), [], ""
    try:
        top = os.lstat(folder)
        obstacle = "it is write-protected" if not top.st_mode & stat.S_IWUSR else ""
        obstacle = "it belongs to another user" if top.st_uid != os.getuid() else obstacle
        obstacle = "it is a mount point" if os.path.ismount(folder) else obstacle
        for entry, facts in _walk(folder):
            is_folder = stat.S_ISDIR(facts.st_mode)
            size += facts.st_blocks * 512 / (1 if is_folder else facts.st_nlink or 1)
            if is_folder and facts.st_dev != top.st_dev:
                obstacle = f"{entry.path} is a mount point"
            elif is_folder and not facts.st_mode & stat.S_IWUSR:
                obstacle = f"{entry.path} is write-protected"
            elif stat.S_ISLNK(facts.st_mode) and not is_copy:
                found |= names.within(os.readlink(entry.path))
            elif stat.S_ISREG(facts.st_mode) and entry.name.endswith(_OF_A_COPY if is_copy else _YAML):
                is_read = facts.st_size <= MAX_CONFIG_BYTES and not entry.path.startswith(f"{folder}/.expcompile/")
                found |= names.within(read_text(entry.path) or "") if is_read and names else set()
            elif entry.name in (RECORD, STARTED) and not is_copy and (place := os.path.dirname(entry.path)) != folder:
                nested += [place] if glob.glob("submit*.sh", root_dir=place) else []
    except OSError as error:
        obstacle = obstacle or f"cannot read {error.filename}: {error.strerror}"
    return Contents(round(size), found, sorted(set(nested)), obstacle)


def output_in(copy: str) -> str:
    """Why the copy holds more than code: a program wrote beside `__file__`, and the project has no such file."""
    own = f"{copy}/.expcompile"
    try:
        taken, listed = os.stat(f"{own}/taken").st_mtime_ns, set((read_text(f"{own}/contents") or "").split("\n"))
        for entry, facts in _walk(copy, _NOT_OUTPUT):
            path, is_file = entry.path.removeprefix(copy), stat.S_ISREG(facts.st_mode)
            if stat.S_ISLNK(facts.st_mode) or (path in listed and not (is_file and facts.st_mtime_ns > taken)):
                continue
            if os.path.realpath(path).startswith(f"{copy}/"):
                return f"{path} is a link into it"
            if is_file and not (os.path.isfile(path) and filecmp.cmp(path, entry.path, shallow=False)):
                return f"a program wrote {entry.path}"
    except OSError as error:
        return f"cannot read {error.filename}: {error.strerror}"
    return ""
