"""Files in the `train_args` / `entrypoint` form."""

import shlex

import pytest

import expcompile


def words(text, *overrides):
    return shlex.split(expcompile.load("x.yaml", overrides, text=text).command())


def test_train_args_become_flags(project):
    text = "train_args: {lr: 1e-7, swa: true, ema: false, sizes: [1, a], E0s: {1: -13.6}, note: null}"
    expected = ["--name=x", "--lr=0.5", "--swa", "--sizes=[1, 'a']", "--E0s={1: -13.6}"]
    assert words(text, "train_args.lr=0.5")[2:] == expected
    assert words("train_args: {lr: 1e-7, name: own}")[2:] == ["--lr=1e-7", "--name=own"]


@pytest.mark.parametrize(
    ("launch", "first", "distributed"),
    [("{num_gpus: 8}", "python", 0), ("{launcher: torchrun}", "torchrun", 1), ("{num_nodes: 2}", "python", 1)],
)
def test_distributed_is_added_once(project, launch, first, distributed):
    found = words(f"launch: {launch}\ntrain_args: {{a: 1}}")
    assert (found[0], found.count("--distributed")) == (first, distributed)
    assert words(f"launch: {launch}\ntrain_args: {{distributed: true}}").count("--distributed") == 1


def test_several_nodes_divide_the_cpus_among_a_task_for_each_gpu(project):
    text = "launch: {launcher: torchrun, num_nodes: 2, num_gpus: 8}\nslurm: {cpus_per_task: 128}\ntrain_args: {a: 1}"
    values = expcompile.load("x.yaml", text=text).slurm()
    assert (values["NTASKS_PER_NODE"], values["CPUS_PER_TASK"]) == ("8", "16")


@pytest.mark.parametrize(
    ("content", "paths"),
    [
        ("train_args: {test_file: /t, train_file: /a, foundation_model: medium}", ["/a", "/t"]),
        ("train_args: {foundation_model: /m}", ["/m"]),
        ("train_args: {foundation_model: m.model}", ["HERE/m.model"]),
        ("train_args: {train_file: /a}\npreflight_files: [/only]", ["/only"]),
        ("train_args: {train_file: /a}\npreflight_files: []", []),
        ("entrypoint: {script: train.py, data_files: [/d]}", ["/d", "HERE/train.py"]),
    ],
)
def test_paths(project, content, paths):
    assert expcompile.load("x.yaml", text=content).data_files() == [p.replace("HERE", str(project.path)) for p in paths]


def test_the_entrypoint_is_looked_for_upwards_and_then_in_scripts(project):
    project.write("p/demo/configs/x.yaml", "entrypoint: {script: e.py, args: {n: 1}}\nlaunch: {num_gpus: 4}")
    for place in ("p/scripts", "p", "p/demo", "p/demo/configs"):
        project.write(f"{place}/e.py", "")
        assert project.quick("command", "p/demo/configs/x.yaml").stdout == f"python {project.path}/{place}/e.py --n=1\n"


def test_other_content_keeps_a_file_native(project):
    assert words("train_args: {a: 1}\nlr: 1")[2] == "-c"
