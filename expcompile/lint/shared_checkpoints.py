"""Tasks that would write their checkpoints into one folder, and resume from each other's."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from string import Template

from expcompile.errors import Problem
from expcompile.lint.trainers import Training, checkpoint_folders, training_of
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task

_OF_THE_POINT = r"\$\{EXPCOMPILE_(RUN|UNIT)_DIR\}"
_OF_THE_STAGE = r"\$\{EXPCOMPILE_UNIT_DIR\}"  # all stages see one EXPCOMPILE_RUN_DIR
# A task's index alone is no name: `retry` numbers its tasks from 0 again.
_OF_THE_JOB = r"\$\{SLURM_JOB_?ID\}|(?=.*\$\{SLURM_ARRAY_JOB_ID\}).*\$\{SLURM_ARRAY_TASK_ID\}"
_LENGTH = r"(.*\.)?(max_|num_|n_|total_)?(train_)?(epochs?|steps?)"
_CODE = "shared-checkpoints"


def shared_checkpoints(plan: Plan, shares_a_job: bool) -> Iterator[Problem]:
    """The first such pair. Where tasks share a job, as on one machine or with `pack`, its id does not part them."""
    tasks: dict[str, list[Task]] = defaultdict(list)
    for task in plan.tasks:
        tasks[task.launch_id].append(task)
    owners: dict[object, Task] = {}
    stages: list[Training] = []
    for launch_plan in plan.launch_plans:
        stage, training = launch_plan.stage, training_of(launch_plan.config, _CODE, launch_plan.variable_names)
        # A stage that evaluates often names the folder that another stage has trained in.
        if not training or (stage and not _surely_trains(training)):
            continue
        if stage and not stage.workers and not plan.study and _goes_on(training, stages):
            continue
        stages.append(training)
        names = ["EXPCOMPILE_WORKER_ID"] if stage and not plan.study else launch_plan.variable_names
        for name, value, wanted in checkpoint_folders(
            training, shares_a_job and not (stage and not stage.workers and not plan.study)
        ):
            text = value.text or ""
            is_own = re.search(_OF_THE_STAGE if stage else _OF_THE_POINT, text)
            if is_own or (re.search(_OF_THE_JOB, text) and not shares_a_job):
                continue
            for task in tasks[launch_plan.id]:
                folder = Template(text).safe_substitute(dict(zip(names, task.values, strict=False)))
                folder = folder.replace(
                    "${EXPCOMPILE_RUN_DIR}/", f"${{EXPCOMPILE_RUN_DIR}}/{task.folder.rpartition('stages/')[0]}"
                )
                set_up = "${" in folder and launch_plan.config.settings.env.setup  # which may set that variable
                if (owner := owners.setdefault((os.path.normpath(folder), set_up), task)) is not task:
                    pair = f"the {'stages' if stage else 'points'} `{owner.label}` and `{task.label}`"
                    change = (name, value, wanted.replace("_RUN_", "_UNIT_") if stage else wanted)
                    cause = "launch.stages" if stage else "launch.sweep"
                    message = f"{pair} would both keep checkpoints in {folder}"
                    yield from training.refusal(_CODE, message, cause, [change]).problems
                    return


def _goes_on(training: Training, earlier: list[Training]) -> bool:
    """Whether a stage continues the one before: it names a checkpoint, or finds one and trains for longer."""
    received, name = training.received, "ckpt_path" if training.framework == "lightning" else "resume_from_checkpoint"
    starts = [value for module, call in training.starts() for value in received.argument(module, call, name)]
    starts = [value for value in starts or [received[name]] * training.is_cli_fit() if value.text not in ("", "False")]
    if not earlier or not starts:
        return False
    before = earlier[-1].received
    if any(value.key and value.text and value.text != before[value.key].text for value in starts):
        return True
    pairs = ((received[key].text or "", before[key].text or "0") for key in received.keys(_LENGTH))
    return any(now.isdecimal() and then.isdecimal() and int(now) > int(then) for now, then in pairs)


def _surely_trains(training: Training) -> bool:
    """Whether the main script reaches a call that trains, past no condition but those that the config makes true."""
    received = training.received

    def is_reached(call: ast.Call, depth: int = 0) -> bool:
        around = [node for node in main.nodes if isinstance(node, ast.If | ast.FunctionDef) and _holds(node, call)]
        for node in around:
            if isinstance(node, ast.FunctionDef):
                callers = (other for other in main.calls if main.full_name(other.func) == node.name)
                leaves = (n for n in ast.walk(node) if isinstance(n, ast.Return) and n.lineno < call.lineno)
                if depth > 3 or any(leaves) or not any(is_reached(caller, depth + 1) for caller in callers):
                    return False
            elif "__name__" not in ast.unparse(node.test):
                is_true = all((value.text or "").lower() == "true" for value in received.values(main, node.test))
                if not (is_true and any(_holds(statement, call) for statement in node.body)):
                    return False
        return True

    main = received.modules[0]
    return training.is_cli_fit() or any(is_reached(call) for module, call in training.starts() if module is main)


def _holds(statement: ast.stmt, call: ast.Call) -> bool:
    return statement.lineno <= call.lineno <= (statement.end_lineno or 0)
