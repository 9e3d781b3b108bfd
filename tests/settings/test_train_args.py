"""Files in the `train_args` / `entrypoint` form."""

import shlex

import pytest

import expcompile


def words(text, *overrides):
    return shlex.split(expcompile.load("x.yaml", overrides, text=text).command())


def test_train_args_become_flags(project):
    project.write("train.py", "parser.add_argument('--ema', action='store_true')")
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


@pytest.mark.parametrize("section", ["train_args: {%s}", "entrypoint: {script: own.py, args: {%s}}"])
def test_a_false_is_said_or_warned_of(project, section):
    project.write("own.py", "parser.add_argument('--ema', action=argparse.BooleanOptionalAction)")
    text = "launch: {script: own.py}\n" + section % "swa: false, ema: '${.swa}'"
    experiment = expcompile.load("x.yaml", text=text)
    assert experiment.command().endswith(" --no-ema")
    assert [(p.code, p.at.line, "`--swa`" in p.message) for p in experiment.warnings] == [("unknown-switch", 2, True)]
    assert expcompile.load("x.yaml", ["launch.parser=plain"], text=text).warnings == []


def test_a_false_that_the_program_cannot_take_is_refused(project):
    project.write("own.py", "parser.add_argument('--ema', action='store_true', default=True)")
    with pytest.raises(expcompile.errors.ConfigError, match="no known way to say so"):
        words("launch: {script: own.py}\ntrain_args: {ema: false}")
    project.write("own.py", "import sys\nema = 'False' not in sys.argv")
    with pytest.raises(expcompile.errors.ConfigError, match="reads its arguments itself"):
        words("launch: {script: own.py}\ntrain_args: {ema: false}")
