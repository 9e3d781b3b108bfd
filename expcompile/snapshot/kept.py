"""Reading back the snapshot that a run keeps."""

import os

from expcompile.files import list_folder, read_text
from expcompile.record import RunRecord
from expcompile.snapshot.code_files import Snapshot, Sources, Tree


def copy_of(record: RunRecord, run_folder: str) -> str | None:
    """The folder of its latest snapshot, which may have been moved along with the run."""
    if not (record.snapshot and record.snapshot_of):  # one of format 1 does not say what it is a copy of
        return None
    beside = f"{os.path.dirname(run_folder)}/.snapshots/{os.path.basename(record.snapshot)}"
    return next(filter(os.path.isdir, (record.snapshot, beside)), None)


def kept_snapshot(record: RunRecord) -> Snapshot:
    """Its tree says what the copy holds, but not what git tracked."""
    copy = record.snapshot or ""
    contents, whole, opened = (
        set((read_text(f"{copy}/.expcompile/{name}") or "").splitlines()) for name in ("contents", "folders", "open")
    )
    files = {path for path in contents if os.path.isfile(copy + path) and not os.path.islink(copy + path)}
    entries = (f"{folder}/{name}" for folder in whole for name in list_folder(copy + folder))
    links = {
        path: os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(copy + path)))
        for path in entries
        if os.path.islink(copy + path)
    }
    roots = sorted(folder for folder in whole if os.path.dirname(folder) not in whole)
    folders = {folder: folder in whole for folder in sorted(contents - files)}
    return Snapshot(copy, Sources(**record.snapshot_of), Tree(roots, folders, whole - opened, files, links, {}))
