"""Which runs ran the same code. Their snapshots' digests would also tell apart two that differ in a plotting script."""

import os
import re
from collections.abc import Sequence

from expcompile.files import read_text
from expcompile.runs.folder import RunFolder
from expcompile.snapshot.kept import copy_of

CODE = "code_version"  # as a setting
_EXPERIMENT_FILE = re.compile(r"(?m)^(launch|expcompile):")  # whose values are settings already


def code_versions(runs: Sequence[RunFolder]) -> dict[str, str]:
    """By run, the digest of the first with the same code. Nothing unless there are several versions."""
    copied = [run for run in runs if run.record.code_versions and copy_of(run.record, run.folder)]
    if len({run.record.code_versions[-1].digest for run in copied}) < 2:
        return {}
    known: dict[str, dict[str, int]] = {}
    versions = {}
    for run in sorted(copied, key=lambda run: run.record.created):
        files = _used_files(run)
        same = (
            name for name, other in known.items() if all(other.get(path, one) == one for path, one in files.items())
        )
        versions[run.id] = version = next(same, run.record.code_versions[-1].digest)
        known.setdefault(version, {}).update(files)
    return versions if len(known) > 1 else {}


def _used_files(run: RunFolder) -> dict[str, int]:
    """A hash of each file whose name is a word of the experiment, or of another such file.

    That follows imports, `_target_`s, config groups and shell scripts alike.
    """
    copy, used = copy_of(run.record, run.folder), {}
    paths = (read_text(f"{copy}/.expcompile/contents") or "").splitlines()
    start = run.record.workdir if run.record.workdir in paths else os.path.realpath(run.record.workdir)
    waiting = {path: _name(path) for path in paths if path != run.record.source}
    given = [read_text(f"{run.folder}/config.yaml") or "", *run.record.overrides, "train"]  # the default script
    words = _words(" ".join([*given, *(task.label for task in run.tasks())]))
    while named := [path for path, name in waiting.items() if name <= words]:
        for path in named:
            del waiting[path]
            text = read_text(f"{copy}{path}") if os.path.isfile(f"{copy}{path}") else None
            if text is not None and not _EXPERIMENT_FILE.search(text):
                used[os.path.relpath(path, start)] = hash(text)  # runs may come from several clones
                words |= _words(text)
    return used


def _name(path: str) -> set[str]:
    return _words(os.path.splitext(os.path.basename(path.removesuffix("/__init__.py")))[0])


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
