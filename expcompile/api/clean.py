"""Listing run folders and code copies, and deleting those that nothing needs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from expcompile.api.run import StrPath
from expcompile.cleaning import deletion
from expcompile.cleaning.choice import Choice, decide
from expcompile.cleaning.survey import RUN, Found, survey
from expcompile.errors import UsageError, did_you_mean
from expcompile.runs import lookup
from expcompile.runs.states import ENDED


class StoredFolder(NamedTuple):
    """A `run`, `rehearsal`, `code` copy, `old output`, `environment`, or the `leftover` of an interrupted deletion.

    `changed` is in seconds since 1970, and `size` in bytes. `kept_because` is given if it was chosen, but stays.
    """

    path: str
    kind: str
    state: str
    changed: float
    size: int
    needed_by: list[str]  # the names of other folders
    goes: bool
    kept_because: str


class Cleanup:
    """What `plan_cleanup` found, as `folders`, oldest first. Nothing is deleted before `delete` is called."""

    def __init__(self, folders: list[StoredFolder], going: list[Found], places: list[str]) -> None:
        self.folders, self._going, self._places = folders, going, places

    def delete(self) -> None:
        """Deletes the folders that have `goes`. If one has started again or is needed by now, it deletes none."""
        deletion.delete(self._going, self._places)
        self._going = []


def plan_cleanup(
    runs: Iterable[StrPath] = (),
    output_dir: StrPath | None = None,
    *,
    before: float | None = None,
    states: Iterable[str] = (),
    keep_last: int | None = None,
    orphans: bool = False,
) -> Cleanup:
    """Chooses the runs that meet all the conditions given, with their code copies. With no condition, it chooses none.

    They are among `runs`, ended `before` that time, are in one of `states`, and are not among the `keep_last` latest
    of their name. `orphans` chooses no run, but the code copies, old output and environments that no run needs.
    """
    if isinstance(runs, str) or isinstance(states, str):
        raise UsageError("`runs` and `states` are lists")
    if keep_last is not None and keep_last < 1:
        raise UsageError(f"the number of runs to keep must be 1 or more, not {keep_last}")
    if output_dir is not None and not os.path.isdir(output_dir):
        raise UsageError(f"there is no folder `{os.fspath(output_dir)}`")
    runs, wanted = list(runs), {state.upper() for state in states}
    if orphans and (runs or wanted or keep_last):
        raise UsageError("orphans belong to no run, so they can be chosen only by age")
    for state in sorted(wanted - ENDED):
        hint = did_you_mean(state, ENDED, f"Those are {', '.join(sorted(ENDED))}.")
        raise UsageError(f"`{state}` is not a state in which a run has ended. {hint}")
    given = os.fspath(output_dir or "")
    places = list(map(os.path.realpath, lookup.output_folders(given)))
    named = [_folder_of(os.fspath(run), given, places) for run in runs]
    # Runs that were started from here, or from the same project, may need something in a folder that was named.
    others = [*lookup.output_folders(None), *(other for place in places for other in lookup.neighbours(place))]
    searched = list(dict.fromkeys([*places, *map(os.path.realpath, others)]))
    everything, choice = survey(searched), Choice(places, named, before, wanted, keep_last, orphans)
    going, reasons = decide(everything, choice)
    shown = (
        one for one in everything if choice.covers(one) and (one.state != "LINK" or lookup.is_run_folder(one.path))
    )
    users: dict[Found, list[str]] = {one: [] for one in everything}
    for user, needed in ((one, other) for one in everything for other in one.needs):
        users[needed].append(user.name)
    folders = [
        StoredFolder(
            one.path, one.kind, one.state, one.changed, one.size, users[one], one in going, reasons.get(one, "")
        )
        for one in sorted(shown, key=lambda one: (one.kind != RUN, one.changed))
    ]
    return Cleanup(folders, [one for one in everything if one in going], searched)


def _folder_of(text: str, output_dir: str, places: list[str]) -> str:
    if not text:
        raise UsageError("an empty word names no run")  # such as an unset variable; elsewhere it means the latest
    folder = os.path.abspath(text) if lookup.is_run_folder(text) else lookup.find_run(text, output_dir).folder
    parent, name = os.path.split(folder)
    if os.path.realpath(parent) not in places:
        raise UsageError(f"{folder} is outside the output folder. If it is meant, add `--output-dir {parent}`.")
    return f"{os.path.realpath(parent)}/{name}"
