"""What a project's files say about it. Its code is read, never run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from expcompile.files import list_folder

_LIKELY = re.compile(r"(run_)?(train|main|run|finetune|pretrain)")
_NOT_CODE = ("tests", "test", "docs", "build", "outputs", "node_modules", "__pycache__", "site-packages")
_MOST_FOLDERS = 500


def programs(project: Path) -> list[Path]:
    """The project's Python files that can be started, the likeliest to train first."""
    found = {}
    for path in _sources(project):
        code = text_of(path)
        if path.stem == "train" or re.search(r"__name__ *== *['\"]__main__|\bparse_args\(", code):
            likely = _LIKELY.match(path.stem)
            kind = 0 if likely and likely[2] == "train" else 1 if likely else 2
            found[path] = (kind, len(path.parts), "hydra.main" not in code, len(path.stem), path)
    return sorted(found, key=found.__getitem__)


def _sources(project: Path) -> Iterator[Path]:
    """Near the top only: a project may hold a data set, or a whole environment."""
    folders, seen = [project], 0
    for folder in folders:
        entries = sorted(folder / name for name in list_folder(folder) if not name.startswith("."))
        if folder != project and any(path.name in ("pyvenv.cfg", "conda-meta") for path in entries):
            continue
        yield from (path for path in entries if path.suffix == ".py" and path.name not in ("setup.py", "conftest.py"))
        if (seen := seen + 1) > _MOST_FOLDERS:
            return
        if len(folder.parts) - len(project.parts) < 2:
            folders += [path for path in entries[:_MOST_FOLDERS] if path.name not in _NOT_CODE and os.path.isdir(path)]


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace") if os.path.isfile(path) else ""
    except OSError:
        return ""


def python_environment(project: Path) -> tuple[str, str] | None:
    """The `env` key and value for the environment in use; failing that, for one of the project's that exists."""
    if venv := os.environ.get("VIRTUAL_ENV"):
        return "venv", os.path.relpath(venv, project) if Path(venv).is_relative_to(project) else venv
    if (active := os.environ.get("CONDA_DEFAULT_ENV") or "base") != "base":
        return "conda_env", active
    if venv := next((name for name in (".venv", "venv", "env") if (project / name / "pyvenv.cfg").exists()), ""):
        return "venv", venv
    declared = "".join(text_of(project / f"environment.{suffix}") for suffix in ("yml", "yaml"))
    named = re.search(r"(?m)^name: *['\"]?([\w.-]+)", declared)
    return ("conda_env", named[1]) if named and _is_conda_environment(named[1]) else None


def _is_conda_environment(name: str) -> bool:
    """Asking conda takes seconds, so this looks where it keeps them."""
    home = Path(os.path.expanduser("~/.conda"))
    known = [Path(line) for line in text_of(home / "environments.txt").splitlines()]
    folders = [home / "envs", *map(Path, os.environ.get("CONDA_ENVS_PATH", "").split(os.pathsep))]
    folders += [Path(os.environ[key], "envs") for key in ("MAMBA_ROOT_PREFIX", "CONDA_PREFIX") if key in os.environ]
    folders += [Path(os.environ["CONDA_EXE"]).parent.parent / "envs"] if "CONDA_EXE" in os.environ else []
    places = [*(path for path in known if path.name == name), *(folder / name for folder in folders)]
    return any(os.path.isdir(place / "conda-meta") for place in places)
