"""All of one task's metrics, from its files and its log."""

from __future__ import annotations

import csv
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.plan.tasks import Task
from expcompile.results.curves import Curve, Curves
from expcompile.results.files import MetricFile, stated
from expcompile.results.ownership import Owners
from expcompile.results.readers import MLFLOW_READERS, READERS
from expcompile.results.readers.text import read_log
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import TaskStatus

_TAILS = (32 << 10, 4 << 20)  # bytes; the longer one is for a file that ends in a picture
_TABLES = ("csv", "json", "jsonl", "any")
# What differs between the names of a training's files from one start, or one checkpoint, to the next
_PASSING = re.compile(r"(version|checkpoint|epoch|step|iter)[-_=]?\d+|\d{6,}|\d+[-_:]\d\d[-_:]\d\d")


class Sources(NamedTuple):
    """What there is to read for a point, a single run or a whole pipeline."""

    files: Mapping[MetricFile, str]  # each with the stage that wrote it, if any
    patterns: Sequence[re.Pattern[str]]
    is_finished: bool
    started_once: bool = False  # so a second `version_N` of Lightning's is another training, and no restart

    def read(self, notes: list[str], only_the_end: bool = False) -> Curves:
        """What cannot be read goes into `notes`."""
        found: dict[str, list[tuple[MetricFile, Curve]]] = defaultdict(list)
        for file in _in_order(self.files):
            starts = [max(file.start, file.size - tail) for tail in _TAILS] if only_the_end else [file.start]
            try:
                curves = next(filter(None, (self._read(file, start) for start in dict.fromkeys(starts))), {})
            except (OSError, ValueError, TypeError, ArithmeticError, RecursionError, csv.Error) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                notes.append(f"cannot read {os.path.relpath(file.path)}: {reason}")
                continue
            for name, curve in curves.items():
                found[name].append((file, curve))
        merged: Curves = {}
        for name, parts in found.items():
            for prefix, (_, curve) in zip(self._prefixes(name, [file for file, _ in parts]), parts, strict=True):
                merged[prefix + name] = merged[prefix + name].then(curve) if prefix + name in merged else curve
        return merged

    def _read(self, file: MetricFile, start: int) -> Curves:
        if file.kind == "log":
            return read_log(file.path, start, self.is_finished, self.patterns)
        if file.kind in MLFLOW_READERS:
            return MLFLOW_READERS[file.kind](file.path, start, file.until)
        return READERS[file.kind](file.path, start, self.is_finished)

    def _prefixes(self, name: str, files: list[MetricFile]) -> Iterable[str]:
        """The `loss` of train.csv is not that of val.csv, nor is one stage's another's. A restart's is the same."""
        if len(files) == 1:
            return [""]
        stages = [self.files[file] for file in files]
        groups = [(stage, file.kind in _TABLES or file.kind) for stage, file in zip(stages, files, strict=True)]
        labels = [_label(file) if name != "epoch" else [] for file in files]
        common: dict[object, set[str]] = {}
        for group, label in zip(groups, labels, strict=True):
            common[group] = common.get(group, set(label)).intersection(label)
        prefixes = []
        trainings = self._trainings(files) if self.started_once and name != "epoch" else {}
        for file, group, label in zip(files, groups, labels, strict=True):
            parts = [group[0] * (len(set(stages)) > 1), *(part for part in label if part not in common[group])]
            parts.append(trainings.get(file, ""))
            prefixes.append("".join(f"{part}/" for part in parts if part))
        return prefixes

    def _trainings(self, files: list[MetricFile]) -> dict[MetricFile, str]:
        """Such as folds. They are named by their order, since points share the numbers in `lightning_logs`."""
        versions: dict[object, dict[MetricFile, int]] = defaultdict(dict)
        for file in files:
            if found := re.search(r"/version_(\d+)/", file.path):
                versions[(self.files[file], *_label(file))][file] = int(found[1])
        several = ((own, sorted(set(own.values()))) for own in versions.values() if len(set(own.values())) > 1)
        return {file: f"training_{order.index(n) + 1}" for own, order in several for file, n in own.items()}


def _label(file: MetricFile) -> list[str]:
    if file.kind not in (*_TABLES, "trainer", "tensorboard"):
        return []
    *folders, name = file.path.split("/")
    stem = _PASSING.sub("", os.path.splitext(name)[0]).strip("-_.") if file.kind in _TABLES else ""
    return [*(folder for folder in folders if not _PASSING.search(folder)), stem]


def _in_order(files: Iterable[MetricFile]) -> list[MetricFile]:
    """Oldest first, without those of the Trainer's files that others repeat."""
    ordered = sorted(files, key=lambda file: (file.modified, len(file.path), file.path))
    states: dict[tuple[str, ...], list[MetricFile]] = defaultdict(list)
    has_parts = set()
    for file in (file for file in ordered if file.kind == "trainer"):
        folder, name = os.path.split(file.path)
        if name == "trainer_state.json":
            states[tuple(_label(file))].append(file)
        elif name != "all_results.json":
            has_parts.add(f"{folder}/all_results.json")  # which also keeps what earlier runs put there
    older = {file for same in states.values() for file in same[:-2]}  # the newest may be half written
    return [file for file in ordered if file not in older and file.path not in has_parts]


def compiled(patterns: Iterable[str]) -> list[re.Pattern[str]]:
    found = []
    for text in patterns:
        try:
            found.append(re.compile(text))
        except re.error as error:
            raise UsageError(f"the pattern `{text}` is no regular expression: {error}") from None
        if not found[-1].groupindex.keys() - {"step"}:
            raise UsageError(f"the pattern `{text}` names no metric. Name each with a group, as in (?P<loss>\\S+).")
    return found


def sources_of(
    owners: Owners, tasks: Sequence[tuple[Task, TaskStatus | None]], patterns: Sequence[re.Pattern[str]]
) -> Sources:
    run = owners.run
    files: dict[str, tuple[MetricFile, str]] = {}
    for task, status in tasks:
        stage = task.folder.partition("stages/")[2] if run.record.stages else ""
        logs = _logs(run.folder_of(task)) if patterns else []
        files |= {file.path: (file, stage) for file in (*owners.files_of(task, status), *logs)}
    files |= {file.path: (file, "") for file in owners.shared_files([task for task, _ in tasks], set(files))}
    is_finished = all(status and status.state == "COMPLETED" for _, status in tasks)
    once = any("/version_" in path for path in files) and all(_started_once(run.folder_of(task)) for task, _ in tasks)
    return Sources(dict(files.values()), patterns, is_finished, once)


def _started_once(folder: str) -> bool:
    return (read_text(f"{folder}/code.txt") or "").count("\n") == 1 and not os.path.exists(f"{folder}/attempts")


def _logs(folder: str) -> list[MetricFile]:
    """A retry has put the earlier ones aside, and may have gone on from where they end."""
    paths = [*glob.glob(f"{glob.escape(folder)}/attempts/*/log.*"), f"{folder}/log.out", f"{folder}/log.err"]
    return [file for path in paths for file in stated(path, "log")]


def task_curves(run: RunFolder, task: Task, is_finished: bool = False) -> Curves:
    """One task's metrics by name, as far as they are written. It imports nothing heavy, so a job can call it."""
    owners = Owners(run)
    sources = sources_of(owners, [(task, None)], compiled(owners.listed("pattern")))
    return sources._replace(is_finished=is_finished).read([])
