"""Checkpoints that tasks have saved outside their folders. templates/snapshot/expcompile_checkpoints.py lists them."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.runs.folder import STATUS, RunFolder, read_status


def saved_checkpoints(run: RunFolder, tops: Collection[str]) -> dict[str, set[str]]:
    """Those that these tasks and their workers were the last to write: each real path, with the keys that named it."""
    output, found = Path(os.path.realpath(run.folder)).parent, dict[str, set[str]]()
    for top in tops:
        for folder in (run.path / top, *(run.path / top).glob("worker_*")):
            lines = list(_lines(folder))
            ended = (folder / STATUS).stat().st_mtime if lines and read_status(str(folder)).end else float("inf")
            read = (name.removeprefix(f"from {run.id}/") for name, *_ in lines if name.startswith(f"from {run.id}/"))
            earlier = (task for task in read if "stages/" in task and task.partition("/worker_")[0] not in tops)
            kept = {name: task for task in earlier for name, *_ in _lines(run.path / task)}
            for name, *keys in lines:
                path = os.path.normpath(output / name)
                if name in kept and os.path.exists(path):
                    stage = kept[name].partition("stages/")[2].partition("/")[0]
                    said = f"{top} must start clean, but it has written over {path} of the stage `{stage}`"
                    raise UsageError(f"{said}. Add `--from {stage} --force` to run that stage again.")
                if os.path.exists(path) and os.path.getmtime(path) <= ended:
                    found[path] = set(keys)
    return found


def _lines(folder: Path) -> Iterator[list[str]]:
    return (line.split("\t") for file in folder.glob(".saved/*") for line in (read_text(str(file)) or "").splitlines())
