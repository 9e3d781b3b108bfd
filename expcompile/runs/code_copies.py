"""Giving each attempt a copy of the code, and noting it in the record."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator

from expcompile.attempts import CodeVersion
from expcompile.files import read_text
from expcompile.record import RunRecord
from expcompile.runs.change import FolderChange
from expcompile.runs.code_versions import copies_in_use
from expcompile.runs.folder import RunFolder
from expcompile.runs.rehearsal import is_rehearsal
from expcompile.schedulers import Notify
from expcompile.snapshot import store
from expcompile.snapshot.store import Snapshot, Sources, git_state

NEWER = "code.tsv"  # tells a saved script which copy to run instead of its first


def with_code(record: RunRecord, snapshot: Snapshot | None, attempt: int, made: list[str]) -> RunRecord:
    """Takes the snapshot for this attempt. A new copy is added to `made`, for removal if nothing starts."""
    version = CodeVersion(attempt, git_state(record.code) if record.code else None)
    if snapshot:
        made += [] if os.path.isdir(snapshot.copy) else [snapshot.copy]
        version = version._replace(snapshot=snapshot.copy, digest=store.take(snapshot))
        record = record._replace(snapshot=snapshot.copy, snapshot_of=snapshot.sources._asdict())
    return record._replace(git=version.git, code_versions=[*record.code_versions, version])


def renew_code(change: FolderChange, notify: Notify, folders: Iterable[str] | None = None) -> None:
    """Gives a retry the code as it is now: the whole run, or only the tasks in these folders while others go on."""
    run = change.run
    record, attempt = run.record, len(run.record.attempts) + (folders is None)
    if not record.snapshot:
        run.record = with_code(record, None, attempt, change.made)
        return
    if not record.snapshot_follows:
        notify("`launch.snapshot` is true, so this is the code as first submitted; --resume takes it as it is now")
        return
    if folders is None:
        return_output(run)
    sources = Sources(**record.snapshot_of)
    sources = sources._replace(folders=sorted({*sources.folders, *_edited_outside(record.snapshot)}))
    snapshot = store.surveyed(sources, os.path.dirname(record.snapshot))
    last = record.code_versions[-1]
    if os.path.isdir(last.snapshot or "") and last.digest == store.copy_files(snapshot.tree):
        run.record = record._replace(code_versions=[*record.code_versions, last._replace(attempt=attempt)])
    else:
        run.record = with_code(record, snapshot, attempt, change.made)
        notify("the code has changed; this attempt runs it as it is now")
    copy = os.path.basename(run.record.snapshot or "")
    earlier = "" if folders is None else read_text(f"{run.folder}/{NEWER}") or ""
    change.write(NEWER, earlier + "".join(f"{task}\t{copy}\n" for task in (["all"] if folders is None else folders)))


def _edited_outside(copy: str) -> Iterator[str]:
    """The folders of the modules that jobs have imported from outside the copy, and that have changed since."""
    for file in (read_text(f"{copy}/.expcompile/outside") or "").splitlines():
        with contextlib.suppress(OSError):
            if os.path.getmtime(file) > os.path.getmtime(f"{copy}/.expcompile/began"):
                yield os.path.dirname(file)


def return_output(run: RunFolder) -> None:
    """For a run that has ended: a task that was killed outright has left its output in the copy."""
    for copy in () if is_rehearsal(run) else copies_in_use(run):
        shutil.rmtree(f"{copy}/.expcompile/users", ignore_errors=True)
        code = 'source "$EXPCOMPILE_CODE/.expcompile/task.sh" && return_output'
        with contextlib.suppress(OSError):
            subprocess.run(["bash", "-c", code], env={**os.environ, "EXPCOMPILE_CODE": copy}, stdin=subprocess.DEVNULL)
