"""A study's tasks as job arrays: each job waits for just what its task does, in few calls of sbatch."""

import random

import pytest

import expcompile
from expcompile.plan.planner import slurm_job_scripts
from expcompile.plan.tasks import downstream
from expcompile.schedulers.slurm.graph import arrays_for
from expcompile.script.record import plan_record


def stage(name, *keys, **more):
    return {"name": name, "args": [f"${{{key}}}" for key in keys], **more}


CHAIN = [stage("prepare"), stage("train", "a", "b"), stage("evaluate"), stage("table", gather=True)]
SHAPES = {
    "chain": (CHAIN, 1 + 3 + 3 + 1),
    "few parents": ([stage("prepare", "b"), stage("train", "a")], 1 + 3),
    "few children": ([stage("train", "a"), stage("evaluate", "b")], 1 + 3),
    "mean over few": ([stage("train", "a", "b"), stage("mean", gather=["b"])], 3 + 1),
    "mean over many": ([stage("train", "a", "b"), stage("mean", gather=["a"])], 3 + 3),
    "workers": ([stage("build", "a", workers=2), stage("merge")], 2 + 1),
    "diamond": ([stage("x", "a"), stage("y", "b", after=[]), stage("z")], 1 + 1 + 3),
    "resources": ([stage("train", "a", "b"), stage("evaluate", slurm={"time": "${b}"})], 3 + 9),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_job_waits_for_what_its_task_needs_and_no_more(project, shape):
    stages, calls = SHAPES[shape]
    grid = {"a": "range(40)"} | ({} if shape == "workers" else {"b": [1, 2, 3]})
    launch = {"command": ["true"], "stages": stages, "sweep": {"grid": grid}}
    plan = expcompile.load({"launch": launch, "a": 0, "b": 1}).plan
    scripts = plan_record(plan, slurm_job_scripts(plan, chained=True)).scripts
    assert len(arrays_for(plan.tasks, scripts, 40)) <= calls

    graph, draw = {task.parent or task.folder: task.after for task in plan.tasks}, random.Random(0)
    for count in (len(plan.tasks), 1, 5, 30):  # a first start, and retries
        failed = draw.sample(plan.tasks, count)
        later = downstream(graph, [task.parent or task.folder for task in failed])
        waiting = [task for task in plan.tasks if task in failed or (task.parent or task.folder) in later]
        arrays, waits = arrays_for(waiting, scripts, 40), {}
        for array in arrays:
            for index, task in array.tasks.items():
                assert index < 40 and task.folder not in waits
                direct = [arrays[number].tasks[index] for number in array.corresponds]
                for number, at in array.needs:
                    direct += arrays[number].tasks.values() if at < 0 else [arrays[number].tasks[at]]
                waits[task.folder] = {folder for one in direct for folder in (one.folder, *waits[one.folder])}
        for task in waiting:
            assert waits[task.folder] == {one.folder for one in waiting if (one.parent or one.folder) in task.after}
