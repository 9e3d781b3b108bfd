"""Points of a sweep that would write their checkpoints into one folder, and resume from each other's."""

import os
import re
from collections import defaultdict

from expcompile.lint.trainers import checkpoint_folders, training_of
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task

_OF_THE_POINT = r"\$\{EXPCOMPILE_(RUN|UNIT)_DIR\}"
# A task's index alone is no name: `retry` numbers its tasks from 0 again.
_OF_THE_JOB = r"\$\{SLURM_JOB_?ID\}|(?=.*\$\{SLURM_ARRAY_JOB_ID\}).*\$\{SLURM_ARRAY_TASK_ID\}"


def require_own_checkpoints(plan: Plan, shares_a_job: bool) -> None:
    """Where points share a job, as on one machine or with `pack`, its id does not tell them apart."""
    units: dict[str, list[Task]] = defaultdict(list)
    for unit in plan.tasks:
        units[unit.launch_id].append(unit)
    owners: dict[str, Task] = {}
    for step in plan.launch_plans:
        training = training_of(step.config, "shared-checkpoints", step.variable_names)
        for name, value, wanted in checkpoint_folders(training, shares_a_job) if training else ():
            text = value.text or ""
            if re.search(_OF_THE_POINT, text) or (re.search(_OF_THE_JOB, text) and not shares_a_job):
                continue
            for unit in units[step.id]:
                folder = text
                for hole, filling in zip(step.variable_names, unit.values, strict=True):
                    folder = folder.replace(f"${{{hole}}}", filling)
                if (owner := owners.setdefault(os.path.normpath(folder), unit)) is not unit:
                    assert training
                    message = f"the points `{owner.label}` and `{unit.label}` would both keep checkpoints in {folder}"
                    raise training.refusal("shared-checkpoints", message, "launch.sweep", [(name, value, wanted)])
