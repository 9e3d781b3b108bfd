"""Every plan is a list of tasks, each with its params and what it waits for."""

import pytest

import expcompile
from expcompile.plan.tasks import Task

LAUNCH = {"command": ["true"], "config_style": "file"}


def plan_of(**launch):
    return expcompile.load({"launch": LAUNCH | launch, "a": 0, "b": 0}).plan


def test_a_single_run_is_one_task_in_the_run_folder(project):
    plan = plan_of()
    assert [(task.folder, task.params, task.after) for task in plan.tasks] == [("", {}, ())]
    assert plan.table_rows == []


def test_params_keep_their_types_through_the_table(project):
    values = [1, 0.5, "1", "two words", "{x}\ty", True, None, [1, "a"], {"k": 2}]
    tasks = plan_of(sweep={"grid": {"a": values, "b": ["x"]}}).tasks
    assert [Task.from_row(task.row()) for task in tasks] == tasks
    assert repr([task.params for task in tasks]) == repr([{"a": value, "b": "x"} for value in values])


def test_stages_and_workers_say_what_they_wait_for(project):
    plan = plan_of(stages=[{"name": "a"}, {"name": "b", "workers": 2}, {"name": "c"}])
    assert [(task.folder, task.params, task.parent, task.after) for task in plan.tasks] == [
        ("stages/a", {}, "", ()),
        ("stages/b/worker_0", {"worker": 0}, "stages/b", ("stages/a",)),
        ("stages/b/worker_1", {"worker": 1}, "stages/b", ("stages/a",)),
        ("stages/c", {}, "", ("stages/a", "stages/b")),
    ]


def test_two_words_for_one_boolean_are_not_silently_one_point(project):
    text = "launch: {command: [echo], config_style: flags, sweep: {grid: {a: [%s]}}}\na: 0"
    with pytest.raises(expcompile.ConfigError, match="reads `a=off` as false"):
        expcompile.load("e.yaml", text=text % "no, off")
    assert len(expcompile.load("e.yaml", text=text % "'no', 'off', on, on").plan.tasks) == 3
