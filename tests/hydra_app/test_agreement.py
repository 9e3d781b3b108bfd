"""What is shown, requested or typed is what a Hydra app gets."""

import pytest
from hydra_app.in_process import APP, compiled, load, received, refusal
from project import sh

import expcompile
from expcompile.script.record import equivalent_file

pytestmark = pytest.mark.usefixtures("tree")

SCHEMA = """
from dataclasses import dataclass
from hydra.core.config_store import ConfigStore
@dataclass
class Base:
    {field}: str = "resnet"
@dataclass
class Config(Base):
    lr: float = 0.1
ConfigStore.instance().store(name="config", node={node})
"""


def pipeline(stages, content=""):
    return expcompile.load("x.yaml", text=f"launch: {{num_gpus: 0, stages: {stages}}}\n{content}")


def test_a_stage_that_is_a_hydra_app_gets_the_content(tree):
    tree.add_recorder("app.py", "hydra_recorder.py")
    tree.write(
        "x.yaml", "launch: {num_gpus: 0, stages: [{name: a, script: app.py}, {name: b, script: train.py}]}\nseed: 1"
    )
    done = tree.cli("run", "x.yaml")
    app, other = tree.calls()
    assert "seed = 1" in done.stdout + done.stderr
    assert (app["config"]["seed"], other["argv"]) == (1, [])


def test_a_stage_fills_a_missing_value_with_its_arguments(tree):
    tree.write("conf/eval.yaml", "ckpt_path: ???\nunread: ???")
    args = "[--config-name, eval, 'ckpt_path=${out}/last.ckpt']"
    experiment = pipeline(f"[{{name: a, script: app.py, config_style: hydra, args: {args}}}]", "out: runs")
    assert [problem for problem in experiment.preflight() if problem.severity == "error"] == []
    assert compiled(experiment)[0]["config"] == {"ckpt_path": "runs/last.ckpt", "unread": "???", "out": "runs"}


def test_a_stage_is_not_refused_for_a_missing_value_that_its_arguments_give(tree):
    tree.add_recorder("app.py", "hydra_recorder.py")
    tree.write("conf/config.yaml", "ckpt_path: ???")
    tree.write(
        "x.yaml",
        "launch: {num_gpus: 0, stages: [{name: a, script: app.py, config_style: hydra, args: [ckpt_path=last]}]}",
    )
    tree.cli("run", "x.yaml")
    assert [call["config"]["ckpt_path"] for call in tree.calls()] == ["last"]


def test_only_the_files_own_missing_values_are_refused(tree):
    tree.write("conf/config.yaml", "unread: ???\nlr: ???")
    assert load("lr: 1").preflight() == []
    assert [problem.at.line for problem in load("lr: ???").preflight()] == [2]
    assert load("lr: ???", launch="args: [lr=1]").preflight() == []


def test_arguments_are_composed_and_an_override_replaces_them():
    config = received("rate: 3", "seed=2", launch="args: [model=big, seed=5, 'lr=${rate}']")
    assert (config["model"]["depth"], config["seed"], config["lr"]) == (9, 2, 3)
    assert received("out: a", "out=b", launch="args: ['out=${out}/c']")["out"] == "b/c"
    assert refusal("", launch="args: [lrr=1]").code == "unknown-override"


@pytest.mark.parametrize(
    ("group", "launch"),
    [
        ("launch: {num_nodes: 2}", ""),
        ("launch: {num_nodes: 2}", "num_nodes: 4"),
        ("slurm: {time: 2h}", ""),
        ("env: {conda_env: big}", ""),
    ],
)
def test_a_request_in_the_apps_config_must_be_the_jobs(tree, group, launch):
    tree.write("conf/cluster/wide.yaml", f"# @package _global_\n{group}")
    problem = refusal("nodes: ${launch.num_nodes}", "+cluster=wide", launch=launch)
    assert (problem.code, "the app's own config sets" in problem.message) == ("conflict", True)


def test_the_apps_config_may_refer_to_the_request(tree):
    tree.write("conf/config.yaml", "launch: {num_nodes: 1}\nenv: {id: pong}\nranks: ${launch.procs_per_node}")
    config = received("gpus: ${launch.num_gpus}\nid: ${env.id}", launch="launcher: python, procs_per_node: 1")
    assert (config["ranks"], config["gpus"], config["id"]) == (1, 0, "pong")


@pytest.mark.parametrize(
    ("field", "node", "text", "override", "expected"),
    [
        ("name", "Config", "", "name=vit", {"name": "vit"}),
        ("name", "Config()", "name: vit", "lr=0.1", {"name": "vit"}),
        ("name", "[Config][0]", "", "name=vit", {"name": "vit"}),
        ("arch", "Config", "name: run", "name=vit", {"arch": "resnet"}),
    ],
)
def test_name_reaches_a_structured_config_that_has_one(tree, field, node, text, override, expected):
    tree.write("app.py", APP.format(set_up="import schema").replace('"conf"', "None"))
    tree.write("schema.py", SCHEMA.format(field=field, node=node))
    assert received(text, override) == {**expected, "lr": 0.1}


def test_an_apps_name_can_be_added_but_not_swept(tree):
    assert received("", "+name=vit")["name"] == "vit"
    tree.write("conf/config.yaml", "name: resnet")
    assert refusal("", "name=a,b", multirun=True).code == "bad-sweep"


@pytest.mark.hydra
def test_override_dirname_names_only_the_overrides(tree):
    tree.add_recorder("app.py", "hydra_recorder.py")
    tree.write("x.yaml", "launch: {script: app.py, num_gpus: 0}\ntag: ${hydra:job.override_dirname}")
    tree.write("given/mine.yaml", tree.quick("hydra-config", "x.yaml").stdout)
    for path in ([], ["given/mine.yaml"]):
        sh("bash", "-c", tree.quick("command", "x.yaml", *path, "lr=1", "model=big").stdout)
    assert [call["config"]["tag"] for call in tree.calls()] == ["lr=1,model=big"] * 2


@pytest.mark.hydra
def test_an_output_folder_in_the_file_is_used(tree):
    assert compiled(load("hydra: {run: {dir: mine}}"))[0]["folder"] == f"{tree.path}/mine"


def test_a_parameter_that_names_an_option_can_be_passed_on():
    text = "launch: {num_gpus: 0, stages: [{name: a, script: app.py, args: ['model=${model}']}]}\nmodel: small"
    for overrides, depth in (([], 1), (["model=big"], 9)):
        [job] = compiled(expcompile.load("x.yaml", overrides, text=text))
        assert job["config"]["model"]["depth"] == depth


@pytest.mark.hydra
def test_the_saved_file_gives_the_same_config():
    saved = equivalent_file(load("", "seed=2", launch="args: [seed=5, lr=3]").plan, with_content=True)
    [job] = compiled(expcompile.load("saved.yaml", text=saved))
    assert (job["config"]["seed"], job["config"]["lr"]) == (2, 3)
