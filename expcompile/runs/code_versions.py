"""Which code a run's points and stages ran."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

from expcompile.runs.folder import RunFolder, read_text


def versions_run(run: RunFolder) -> list[dict[str, Any]]:
    """Each version of the code, with the number of tasks that ran it last. Nothing unless there are several."""
    known = {version["digest"]: version for version in run.record.get("code_versions", ()) if version["snapshot"]}
    if len(known) < 2:
        return []
    counts: Counter[str] = Counter()
    for unit in run.units():
        folder = f"{run.folder}/{unit.folder}"
        # Workers that share a job note it in their stage's folder.
        starts = read_text(f"{folder}/code.txt") or read_text(f"{os.path.dirname(folder)}/code.txt") or ""
        counts.update(line.partition(" ")[0] for line in starts.splitlines()[-1:])
    found = [version | {"tasks": counts[digest]} for digest, version in known.items() if counts[digest]]
    return found if len(found) > 1 else []


def copies_in_use(run: RunFolder) -> list[str]:
    """Those that a task has not left. Once the run has ended, that task was killed before it could move its output."""
    copies = dict.fromkeys(version["snapshot"] for version in run.record.get("code_versions", ()))
    return [copy for copy in copies if copy and os.path.isdir(f"{copy}/.expcompile/users")]


def different_code(run: RunFolder) -> list[str]:
    """The lines in which `status` says that the tasks ran different code."""
    noun = "points" if run.record["kind"] == "sweep" else "stages"
    lines = [
        f"  {v['tasks']} ran {v['digest']}, from attempt {v['attempt']}: {v['snapshot']}" for v in versions_run(run)
    ]
    return [f"\nThe {noun} of {run.id} ran different code:", *lines] if lines else []


def output_left_behind(run: RunFolder) -> list[str]:
    """For a run that has ended."""
    return [
        f"\nA task of {run.id} was killed. Any new files that it wrote beside its code are in {copy}"
        for copy in copies_in_use(run)
    ]
