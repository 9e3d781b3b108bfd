"""Finding run folders: those under ./outputs, and those that were started from here but lie elsewhere."""

import contextlib
import os
import zlib
from pathlib import Path

from expcompile.errors import UsageError, did_you_mean
from expcompile.files import list_folder
from expcompile.runs.folder import RECORD, STATUS, DamagedRunError, RunFolder
from expcompile.runs.status import known_job_ids


def state_folder() -> str:
    return (os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) + "/expcompile"


def _links_folder(start: str) -> str:
    return f"{state_folder()}/{zlib.crc32(os.fsencode(start)):08x}"


def remember(output_dir: str) -> None:
    """Lets `status`, called from this folder, find runs that went somewhere other than ./outputs."""
    if output_dir != os.path.abspath("outputs"):
        with contextlib.suppress(OSError):
            links = _links_folder(os.getcwd())
            os.makedirs(links, exist_ok=True)
            os.symlink(output_dir, f"{links}/{zlib.crc32(os.fsencode(output_dir)):08x}")


def _children(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in list_folder(folder) if not name.startswith(".")]


def output_folders(output_dir: str | Path | None) -> list[str]:
    places = [str(output_dir)] if output_dir else _nearest_places()
    return list({os.path.realpath(place): os.path.abspath(place) for place in places}.values())


def neighbours(output_dir: str) -> list[str]:
    """The output folders of runs that were started where this one's were, or from the folder that holds it."""
    starts = {os.path.dirname(output_dir), *(run.record.workdir for run in list_runs(output_dir)[0])}
    return [place for start in sorted(starts) for place in _places(Path(start))]


def _nearest_places() -> list[str]:
    """Where runs have gone from the current folder or, if none has, from the nearest above it within the project."""
    here = Path.cwd()
    for start in (here, *here.parents):
        if start != here and start.stat().st_mode & 0o002:
            break  # such as /tmp, where anybody may have run things
        places = _places(start)
        if any(is_run_folder(folder) for place in places for folder in _children(place)):
            return places if start == here else [*_places(here), *places]
        if os.path.exists(start / ".git") or str(start) == os.path.expanduser("~"):
            break
    return _places(here)


def _places(start: Path) -> list[str]:
    return [str(start / "outputs"), *map(os.readlink, _children(_links_folder(str(start))))]


def list_runs(output_dir: str | Path | None = None) -> tuple[list[RunFolder], list[DamagedRunError]]:
    """The runs in `output_dir`, or those started from the current folder, oldest first; and the damaged ones."""
    runs, damaged = [], []
    for place in output_folders(output_dir):
        for folder in _children(place):
            try:
                runs.append(RunFolder(folder))
            except DamagedRunError as error:
                if is_run_folder(folder):
                    damaged.append(error)
    return sorted(runs, key=lambda run: (run.record.created, run.folder)), damaged


def is_run_folder(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in (RECORD, STATUS, "submit.sh"))


def find_run(text: str | Path | None = None, output_dir: str | Path | None = None) -> RunFolder:
    """By folder, name or job id. The latest that fits; with no `text`, the latest of all."""
    text = str(text or "")
    if text and is_run_folder(text):
        return RunFolder(text)
    runs, damaged = list_runs(output_dir)
    for error in damaged:
        if text and f"/{text}/{RECORD}" in str(error):
            raise error
    for run in reversed(runs):
        if text in ("", run.id, run.record.name) or text.partition("_")[0] in run.job_ids():
            return run
    if (id := text.partition("_")[0]).isdigit():
        for run in reversed(runs):
            if id in known_job_ids(run):
                return run
    where = output_dir or "./outputs"
    hint = did_you_mean(text, {name for run in runs[-200:] for name in (run.id, run.record.name)})
    hint = hint or "Give a run's folder, or --output-dir. A script given to plain sbatch has none until it starts."
    raise UsageError(f"no run `{text}` in {where}. {hint}" if text else f"no run in {where}. {hint}")
