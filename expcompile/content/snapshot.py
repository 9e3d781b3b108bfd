"""Which files a snapshot of the code holds, and where their copy goes."""

import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from expcompile.config.words import Word, expanded, literal, word
from expcompile.content.experiment import Experiment
from expcompile.errors import bad_input

MAX_BYTES = 200 * 1024 * 1024
MAX_FILES = 50_000
MODULE_RUNNER = ".expcompile_run_module.py"


class Snapshot(NamedTuple):
    root: Path
    copy: Path  # named by its contents, so that the same code compiles to the same script
    files: frozenset[str]
    workdir: Path  # the copy's counterpart of `workdir`

    def moved(self, path: Word, folder: Word) -> Word:
        """The copy of `path`, if it names a file of the snapshot as seen from `folder`."""
        text = literal(path)
        real = os.path.realpath(os.path.join(expanded(folder), text)) if text else ""
        relative = os.path.relpath(real, self.root) if real else ""
        return word(str(self.copy / relative)) if relative in self.files else path

    def moved_folder(self, folder: Path) -> Path:
        real = folder.resolve()
        return self.copy / real.relative_to(self.root) if real.is_relative_to(self.root) else folder

    def python_path(self) -> list[str]:
        """The copies of the folders that an editable install, or PYTHONPATH, may import from."""
        projects = [Path(f).parent for f in sorted(self.files) if Path(f).name in ("pyproject.toml", "setup.py")]
        ours = [Path(entry).resolve() for entry in sys.path[1:]]
        candidates = [path.relative_to(self.root) for path in ours if path.is_relative_to(self.root)]
        candidates += [folder for project in (Path(), *projects) for folder in (project / "src", project)]
        with_code = {parent for file in self.files if file.endswith(".py") for parent in Path(file).parents}
        return [str(self.copy / folder) for folder in dict.fromkeys(candidates) if folder in with_code]


def git(folder: Path | str, *arguments: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    import subprocess

    try:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def code_folder(experiment: Experiment) -> Path:
    program = experiment.program
    workdir = Path(expanded(program.workdir))
    return (workdir / expanded(program.script)).parent if program.script else workdir


def _listed(root: Path) -> Iterator[Path]:
    for name in filter(None, (git(root, "ls-files", "-coz", "--exclude-standard") or "").split("\0")):
        path = root / name
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from _listed(path)


def survey(experiment: Experiment) -> Snapshot:
    at = experiment.at("launch.snapshot")
    top = git(code_folder(experiment), "rev-parse", "--show-toplevel")
    if top is None:
        message = f"a snapshot needs a git repository, and {code_folder(experiment)} is in none"
        raise bad_input("snapshot", message, at, "Run `git init` in the project; nothing has to be committed.")
    root, outputs = Path(top.rstrip("\n")), Path(experiment.output_dir).resolve()
    if root.is_relative_to(outputs):
        raise bad_input("snapshot", "the code lies inside `output_dir`", at, "Give runs a folder of their own.")
    sizes = {path: path.lstat().st_size for path in _listed(root) if not path.is_relative_to(outputs)}
    if sum(sizes.values()) > MAX_BYTES or len(sizes) > MAX_FILES:
        largest = ", ".join(str(path.relative_to(root)) for path in sorted(sizes, key=lambda p: -sizes[p])[:3])
        message = f"the code is over a snapshot's limit of {MAX_BYTES >> 20} MiB or {MAX_FILES:,} files"
        raise bad_input("snapshot", message, at, f"Add data to .gitignore. The largest files are {largest}.")
    workdir = Path(expanded(experiment.program.workdir)).resolve()
    inside = workdir.relative_to(root) if workdir.is_relative_to(root) else Path()
    digest = hashlib.sha256(os.fsencode(inside))
    for path in sorted(sizes):
        digest.update(repr((str(path.relative_to(root)), sizes[path], path.lstat().st_mode)).encode())
        digest.update(os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes())
    copy = Path(experiment.output_dir, ".snapshots", digest.hexdigest()[:16])
    return Snapshot(root, copy, frozenset(str(path.relative_to(root)) for path in sizes), copy / inside)
