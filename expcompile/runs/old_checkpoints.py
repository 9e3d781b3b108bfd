"""Checkpoint folders outside the run folder, which work that starts clean must not find."""

import os
from collections.abc import Collection
from pathlib import Path
from string import Template

from expcompile.lint.trainers import checkpoint_folders, training_of
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder
from expcompile.yaml.words import expanded


def old_checkpoints(run: RunFolder, plan: Plan, clean: Collection[str]) -> list[str]:
    """Those that the tasks in the `clean` folders would use, and that were written to since the run began.

    They are given from the run folder. One that holds more than those tasks' own files is refused.
    """
    found, others = {}, {os.path.realpath(run.folder), os.path.realpath(expanded(plan.config.program.workdir))}
    tasks: dict[str, list[Task]] = {}
    for task in plan.tasks:
        tasks.setdefault(task.launch_id, []).append(task)
    known = {name: value for name, value in os.environ.items() if not name.startswith("EXPCOMPILE_")}
    for launch in plan.launch_plans if clean else ():
        training = training_of(launch.config, "shared-checkpoints", launch.variable_names)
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


def _is_written_since(path: str, run: RunFolder) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entry.stat(follow_symlinks=False).st_mtime >= run.record.created - 1 for entry in entries)
    except OSError:
        return False
