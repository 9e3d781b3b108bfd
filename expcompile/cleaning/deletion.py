"""Deleting what was decided on: all of it, or nothing if the output folder has changed in a way that matters."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence

from expcompile.cleaning.contents import Names, output_in
from expcompile.cleaning.survey import CODE, DELETING, ENV, LEFTOVER, Found, note_states, own_names
from expcompile.errors import UsageError
from expcompile.runs.folder import RunFolder
from expcompile.runs.lock import Lock, take_lock

_LOCKS_AT_ONCE = 200  # each is an open file


def delete(going: Sequence[Found], places: Sequence[str]) -> None:
    """Each folder is renamed first, a run under its lock, so that no retry can start in it meanwhile."""
    moved: dict[str, str] = {}
    ordered = sorted(going, key=lambda found: not found.runs)  # the code goes only after the runs that could use it
    try:
        _require_unneeded(going, places)
        for first in range(0, len(ordered), _LOCKS_AT_ONCE):
            _set_aside(ordered[first : first + _LOCKS_AT_ONCE], moved)
        _require_unneeded(going, places)
    except BaseException as error:
        for path, aside in moved.items():
            os.rename(aside, path)
        if isinstance(error, UsageError | OSError):
            raise UsageError(f"{error}. Nothing was deleted.") from None
        raise
    failures = []
    for aside in moved.values():
        try:
            shutil.rmtree(aside)  # it refuses a link, and removes those within as links
        except OSError as error:
            failures += [f"{aside}: {error.strerror}"] if os.path.lexists(aside) else []
    if failures:
        raise UsageError(f"cannot delete all of {'; '.join(failures)}. The next `clean --yes` tries again.")


def _set_aside(batch: Sequence[Found], moved: dict[str, str]) -> None:
    with contextlib.ExitStack() as locks:
        for found in batch:
            if os.path.realpath(found.path) != found.path or not os.path.isdir(found.path):
                raise UsageError(f"{found.path} has been moved since it was listed")
            if found.kind == ENV and os.path.getmtime(found.path) != found.changed:
                raise UsageError(f"{found.name} has been used since it was listed")
            for run in found.runs:
                if run.is_locked() or run.refresh():
                    raise UsageError(f"{run.id} has been changed since it was listed")
                locks.callback(_release, take_lock(run.folder), run, moved)
        note_states(batch, holds_locks=True)
        for found in batch:
            if obstacle := found.obstacle or (output_in(found.path) if found.kind == CODE else ""):
                raise UsageError(f"{found.name} must stay after all: {obstacle}")
        for found in batch:
            parent = os.path.dirname(found.path)
            aside = found.path if found.kind == LEFTOVER else f"{parent}/{DELETING}{os.urandom(6).hex()}"
            os.rename(found.path, aside)
            moved[found.path] = aside


def _release(lock: Lock, run: RunFolder, moved: dict[str, str]) -> None:
    lock.release(moved.get(run.folder, run.folder))


def _require_unneeded(going: Sequence[Found], places: Sequence[str]) -> None:
    """A run may have been submitted or resumed since the survey. One that is half made counts too."""
    names, paths = Names({found.name for found in going}), {found.path for found in going}
    for place in filter(os.path.isdir, places):
        for name in os.listdir(place):
            path = f"{place}/{name}"
            if path not in paths and not name.startswith(DELETING) and (named := names.at_the_top(path)):
                run = RunFolder.at(path) if not os.path.islink(path) else None
                if (named := named - own_names(run)) and (run or name.startswith(".new-")):
                    raise UsageError(f"{name} has come to need {min(named)}")
