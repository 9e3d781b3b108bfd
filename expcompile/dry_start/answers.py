"""Asking a program what its source does not show, so that the experiment can be compiled again with the answers.

A parser tells its `parser` library and its `switches`. For a program with none, `own_parsing` names the file that
reads the arguments. A Hydra app tells which `keys` of ours its config has, and Hydra's `mode`, `params` and `sweeper`.
What it holds of the job's `request` must agree with the file.
What is still `unsure` then is watched in the job, by lib/value_guard.py.
"""

from typing import Any

from expcompile.dry_start.requests import is_unsure
from expcompile.dry_start.start import dry_start
from expcompile.errors import bad_input
from expcompile.plan.plan import Plan
from expcompile.yaml.nodes import map_of

Answers = dict[str, dict[str, Any]]


def ask(plan: Plan, is_asked: bool = False) -> Answers:
    """The plan's answers, with those that its programs give now. `is_asked` is as for `dry_start`."""
    unsure = {one.id for one in plan.launch_plans if is_unsure(one.config)}
    tasks = [task for task in plan.tasks if task.launch_id in unsure]
    new: Answers = {}
    for launch_plan, told in dry_start(plan, tasks, is_asked=is_asked).answers:
        config = launch_plan.config
        answer = new.setdefault(config.program.key, {})
        if request := told.get("request"):
            from expcompile.resolve.hydra_request import refuse_disagreements

            refuse_disagreements(map_of(request, config.at("launch")), config.root, config.document.wrapped)
        if "own_parsing" in told:
            answer |= told
        elif "switches" in told:  # a program may have several parsers
            answer["parser"] = told["parser"] or answer.get("parser", "")
            answer["switches"] = answer.get("switches", {}) | told["switches"]
        elif not answer:
            answer |= {name: told[name] for name in ("keys", "mode", "params", "sweeper")}
        elif answer["params"] != told["params"]:
            message = "the app's `hydra.sweeper.params` are not the same for all points or stages"
            at = config.at("launch.sweep", "launch.script", "launch.module")
            raise bad_input("bad-sweep", message, at, "Give the choice that brings its own a run of its own.")
        else:
            answer["keys"] = sorted({*answer["keys"], *told["keys"]})
    return plan.config.document.answers | new
