"""Checkpoints outside the run folder, which work that starts clean must not find."""

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from string import Template

from expcompile.errors import bad_input
from expcompile.files import list_folder
from expcompile.lint.given_values import given_values
from expcompile.lint.input_paths import on_this_machine
from expcompile.lint.path_keys import role_of
from expcompile.lint.trainers import checkpoint_folders, training_of
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder, read_status
from expcompile.runs.saved_checkpoints import saved_checkpoints
from expcompile.yaml.words import expanded

_KEEPS = r"(ckpt|checkpoint)(_?(path|file))?$"  # a program often saves to the one file that it resumes from
_CHECKPOINT = r".*\.(pth?|ckpt|safetensors|pth\.tar|keras|msgpack)|(checkpoint|ckpt)([-_.].*)?"


def old_checkpoints(
    run: RunFolder, plan: Plan, clean: Collection[str], outdated: Collection[str], old_output: str
) -> dict[str, str]:
    """Where each goes, from the run folder. `clean` tasks are about to start, and `outdated` ones have run before."""
    root, ending = os.path.realpath(run.folder), f".{os.path.basename(old_output)}"
    saved = saved_checkpoints(run, outdated)
    asked = set(_asked_for(plan, saved))
    folders = {name: os.path.realpath(f"{root}/{name}") for name in _trainers_folders(run, plan, clean, saved)}
    moves = {name: name + ending for name, path in folders.items() if path not in map(os.path.dirname, asked)}
    gone = [root, *(folders[name] for name in moves)]
    for path in saved.keys() - asked:
        folder, name = os.path.split(path)
        if any(Path(folder).is_relative_to(other) for other in gone) or folder in saved:
            continue
        if os.stat(folder).st_dev == os.stat(root).st_dev:
            place = os.path.relpath(path, os.path.commonpath([path, root]))
            moves[os.path.relpath(path, root)] = f"{old_output}/elsewhere/{place}"
        elif not os.path.ismount(folder) and os.access(os.path.dirname(folder), os.W_OK):
            moves[os.path.relpath(path, root)] = os.path.relpath(f"{folder}{ending}/{name}", root)
    return dict(sorted(moves.items()))


def _asked_for(plan: Plan, saved: Mapping[str, set[str]]) -> Iterator[str]:
    """Those that a new key names, to start from on purpose."""
    places: dict[str, list[str]] = {}
    for path in saved:
        for place in (path, os.path.dirname(path)):
            places.setdefault(place, []).append(path)
    names = set(map(os.path.basename, places))
    for launch in plan.launch_plans if saved else ():
        for given in given_values(plan, launch, lambda key: role_of(key) != "output"):
            key = given.key.rpartition(".")[2].replace("-", "_")
            if key and Path(given.text).name in names and (named := on_this_machine(launch, given.text)):
                yield from (path for path in places.get(os.path.realpath(named), ()) if key not in saved[path])


def _trainers_folders(run: RunFolder, plan: Plan, clean: Collection[str], saved: Collection[str]) -> list[str]:
    """Those that the source shows, and that were written to since the run began. This needs no snapshot.

    They are given from the run folder. One that holds more than those tasks' own files is refused.
    """
    found, others = {}, {os.path.realpath(run.folder), os.path.realpath(expanded(plan.config.program.workdir))}
    tasks: dict[str, list[Task]] = {launch.id: [] for launch in plan.launch_plans}  # a search's may have no trial
    for task in plan.tasks:
        tasks.setdefault(task.launch_id, []).append(task)
    known = {name: value for name, value in os.environ.items() if not name.startswith("EXPCOMPILE_")}
    for launch in plan.launch_plans if clean else ():
        training = training_of(launch.config, "shared-checkpoints", launch.variable_names)
        if not training and (own := [task for task in tasks[launch.id] if task.folder in clean]):
            _refuse_guessed(run, plan._replace(tasks=own), launch, saved)
        for change in checkpoint_folders(training) if training else ():
            for task in tasks[launch.id]:
                values = dict(zip(launch.variable_names, task.values, strict=False))
                text = Template(change[1].text or "").safe_substitute(known | values)
                path = os.path.realpath(os.path.expanduser(text))
                if task.folder not in clean:
                    others.add(path)
                elif not Path(path).is_relative_to(os.path.realpath(run.folder)) and _is_written_since(path, run):
                    found[path] = training, change
    taken = {str(up) for other in others for up in (Path(other), *Path(other).parents)}
    names = []
    for path, (training, change) in found.items():
        names.append(os.path.relpath(f"{run.folder}/{os.path.relpath(path, os.path.realpath(run.folder))}", run.folder))
        if path in taken or os.path.ismount(path) or os.path.realpath(f"{run.folder}/{names[-1]}") != path:
            assert training
            message = f"this work must start clean, but it would find the old checkpoints in {path}"
            raise training.refusal("shared-checkpoints", message, "launch", [change])
    return names


def _refuse_guessed(run: RunFolder, plan: Plan, launch: LaunchPlan, saved: Collection[str]) -> None:
    """If no task has listed it, only a key's name says that it is the program's own: too little to move it."""
    if "shared-checkpoints" in launch.config.settings.launch.skip_checks:
        return
    ran = [status for task in plan.tasks if (status := read_status(run.folder_of(task))).start]
    times = [(status.start or 0, (status.end or time.time()) + 1) for status in ran]
    created = [os.path.realpath(expanded(path)) for path in (launch.stage.creates if launch.stage else ())]
    for given in given_values(plan, launch, lambda key: role_of(key) == "output" or bool(re.search(_KEEPS, key))):
        if not given.text or "\0" in given.text or not (named := on_this_machine(launch, given.text)):
            continue
        place = Path(os.path.realpath(named))
        if any(map(place.is_relative_to, (os.path.realpath(run.folder), *created))):
            continue
        for path in (place, *(place / name for name in sorted(list_folder(place)))):
            is_saved = re.fullmatch(_CHECKPOINT, path.name) and (path.is_file() or path != place)
            if (
                is_saved
                and str(path) not in saved
                and any(start <= path.lstat().st_mtime <= end for start, end in times)
            ):
                message = f"this work must start clean, but it would find the old checkpoint {path}"
                fix = (
                    f"Move that away, or give `{given.key}` another value. "
                    "If the program is to find it, or never loads it, add `--skip-check shared-checkpoints`."
                )
                raise bad_input("shared-checkpoints", message, given.locate(), fix)


def _is_written_since(path: str, run: RunFolder) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entry.stat(follow_symlinks=False).st_mtime >= run.record.created - 1 for entry in entries)
    except OSError:
        return False
