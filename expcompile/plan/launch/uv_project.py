"""`env.uv`: which project's environment the job gets, and the folder that holds it."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from expcompile.errors import bad_input
from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.words import expanded, shown


class UvProject(NamedTuple):
    folder: Path  # of pyproject.toml
    is_locked: bool
    venv: str  # named for all that decides its content, so that it never changes once it is built


def uv_project(config: ResolvedConfig) -> UvProject:
    env, workdir, source = config.settings.env, Path(expanded(config.program.workdir)), config.program.app.source
    assert env.uv
    starts = [source.parent, workdir] if source and config.program.script else [workdir]
    project = next(filter(None, (_above(start, "pyproject.toml") for start in starts)), None)
    if project is None:
        message = f"`env.uv` needs a pyproject.toml, and there is none in {starts[0]} or above it"
        raise bad_input("bad-value", message, config.at("env.uv"), "Run `uv init` there, or use `env.venv`.")
    lock = _above(project.parent, "uv.lock")
    if lock and lock.parent != project.parent and not _is_workspace(lock.parent):
        lock = None
    root = (lock or project).parent
    files = [project, lock, root / "pyproject.toml", root / "uv.toml", _above(project.parent, ".python-version")]
    facts = (
        str(project),  # the project's own package is installed as a link to it
        [_digest(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files if file and file.is_file()],
        sorted(env.uv.extras),
        sorted(env.uv.groups),
        [*config.profile.terms.modules, *env.modules],
        sorted((name, shown(value or ())) for name, value in env.vars.items() if name.startswith("UV_")),
        os.environ.get("UV_PYTHON"),
    )
    name = f"{os.uname().machine}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]}"
    return UvProject(project.parent, lock is not None, f"{config.output_dir}/.envs/{name}")


def _above(folder: Path, name: str) -> Path | None:
    return next((place / name for place in (folder, *folder.parents) if os.path.isfile(place / name)), None)


def _is_workspace(folder: Path) -> bool:
    return os.path.isfile(file := folder / "pyproject.toml") and b"tool.uv.workspace" in file.read_bytes()


@lru_cache(maxsize=32)  # each kind of sweep point asks
def _digest(file: Path, *version: int) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
