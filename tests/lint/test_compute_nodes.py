"""The warnings that follow from facts about the compute nodes, each beside its sound twin."""

import json
import os
import sys

import pytest

from expcompile.advice.check import check

LOADS = "from transformers import AutoModel\nimport datasets\n"
WANDB = "import wandb\n"
LOGGER = "logger: {_target_: lightning.pytorch.loggers.wandb.WandbLogger, offline: %s}"


@pytest.fixture
def warnings(project, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "WANDB_", "HUGGINGFACE_", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(project.path / "hf"))

    def found(nodes, text, program=""):
        project.write("site.yaml", json.dumps({"nodes": nodes}))
        project.write("e.yaml", text or "lr: 1")
        project.write("train.py", program)
        return [str(problem) + f" [{problem.code}]" for problem in check("e.yaml", site="site.yaml")]

    return found


@pytest.mark.parametrize(
    ("text", "program", "wanted"),
    [
        ("model_name_or_path: lab/other", "", "hf download lab/other"),
        ("model_name_or_path: lab/cached", "", ""),
        ("model_name_or_path: cached", "", ""),  # an old name, without its owner
        ("model_name_or_path: hf/hub", "", ""),  # a folder
        ("model_name_or_path: lab/cached\ncache_dir: own\nenv: {vars: {HF_HOME: /no}}", "", "HF_HOME=/no hf download"),
        ("model_name_or_path: lab/other\nenv: {setup: export HF_HOME=$WORK/hf}", "", ""),
        ("model_name_or_path: lab/other\nenv: {modules: site_proxy}", "", ""),
        ("model_name_or_path: x\nlaunch: {sweep: {grid: {model_name_or_path: [lab/cached, a/b]}}}", "", "download a/b"),
        ("hub_model_id: me/new\nmodel: resnet\ndataset: cifar", LOADS + "AutoModel.from_pretrained(x)", ""),
        ("model: bert", LOADS + "AutoModel.from_pretrained(args.model)", "hf download bert"),
        ("", LOADS + "NAME = 'a/b'\nAutoModel.from_pretrained(NAME)", "train.py:3:8: warning: the model `a/b`"),
        ("", LOADS + "if big:\n    AutoModel.from_pretrained('a/b')", ""),
        ("dataset_name: a/b\ndataset_config_name: c", LOADS + "datasets.load_dataset(a.dataset_name)", '("a/b", "c")'),
        ("data: {_target_: datasets.load_dataset, path: lab/MyCorpus}", "", ""),
        ("", LOADS + "datasets.load_dataset('json')", ""),
        (LOGGER % "false", "", "env.vars.WANDB_MODE=offline"),
        (LOGGER % "true", "", ""),
        ("report_to: [wandb]", "", "e.yaml:1:13: warning: W&B would log online"),
        ("report_to: [wandb]\nenv: {vars: {WANDB_MODE: offline}}", "", ""),
        ("logging: {mode: online}\nenv: {vars: {WANDB_MODE: offline}}", WANDB, "logging.mode=offline"),
        ("", WANDB + "if rank == 0:\n    wandb.init()", "train.py:3:5: warning: W&B"),
        ("", WANDB + "if args.track:\n    wandb.init()", ""),
        ("use_wandb: false", WANDB + "wandb.init()", ""),
    ],
)
def test_without_internet(project, warnings, text, program, wanted):
    project.write("hf/hub/models--lab--cached/snapshots/1/config.json", "")
    project.write("hf/datasets/lab___my_corpus/default/0.arrow", "")
    found = warnings({"internet": False}, text, program)
    assert [wanted in one for one in found] == [True] * bool(wanted), found
    assert warnings({"internet": True}, text, program) == []


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("train_file: far/a.txt", "cp -r"),
        ("train_file: link", "`train_file` is"),
        ("train_file: far/shared/a.txt", ""),
        ("launch: {preflight: far/a.txt}", "far/a.txt is needed, but"),
        ("train_file: far/a.txt\nlaunch: {preflight: [{path: far/a.txt, when: job}]}", ""),
        ("launch: {output_dir: far/out}", "launch.output_dir="),
        ("launch: {workdir: far, output_dir: ../out, script: train.py}", "`launch.workdir` is"),
    ],
)
def test_a_folder_that_the_nodes_do_not_mount(project, warnings, text, wanted):
    project.write("far/a.txt", "")
    project.write("far/shared/a.txt", "")
    os.symlink("far/a.txt", "link")
    found = warnings({"mounts": {f"{project.path}/far": False, f"{project.path}/far/shared": True}}, text)
    assert [wanted in one for one in found] == [True] * bool(wanted), found


@pytest.mark.parametrize(
    ("cuda", "driver", "launch", "wanted"),
    [
        ("'13.0'", "535.183.01", "", "--torch-backend=cu126"),
        ("'12.8'", "470.57", "", "needs driver 525 or later, but the compute nodes have 470.57"),
        ("'12.8'", "535.183.01", "", ""),  # a newer minor version runs
        ("None", "470.57", "", ""),
        ("'13.0'", "470.57", "num_gpus: 0", ""),
    ],
)
def test_a_torch_build_that_is_too_new(project, warnings, cuda, driver, launch, wanted):
    project.write("env/lib/python3.12/site-packages/torch/version.py", f"__version__ = '2.9.0'\ncuda: str = {cuda}\n")
    project.write("env/bin/activate", "")
    os.symlink(sys.executable, "env/bin/python")
    found = warnings({"driver": driver}, f"env: {{venv: env}}\nlaunch: {{{launch}}}")
    assert [wanted in one and "old-driver" in one for one in found] == [True] * bool(wanted), found


def test_another_architecture(warnings):
    own = os.uname().machine
    assert warnings({"architecture": own}, "") == []
    [found] = warnings({"architecture": "ppc64le"}, "")
    assert f"is built for {own}" in found
    assert found.endswith("expcompile shell --alloc e.yaml [other-architecture]")
    assert check("e.yaml", site="site.yaml")[0].code == "other-architecture"


@pytest.mark.parametrize(("name", "warns"), [("ib", False), ("^eth", False), ("=ib", True), ("eth0,bond0", True)])
def test_an_interface_that_the_nodes_lack(warnings, name, warns):
    found = warnings(
        {"interfaces": ["lo", "eno1", "ib0"]}, f"launch: {{num_nodes: 2}}\nnccl: {{socket_ifname: '{name}'}}"
    )
    assert ["socket_ifname=ib0" in one and "unknown-interface" in one for one in found] == [True] * warns


def test_a_local_run_gives_none_and_each_can_be_turned_off(project, warnings):
    warnings({"internet": False}, "report_to: wandb\nlaunch: {num_gpus: 0}")
    assert [problem.code for problem in check("e.yaml", site="site.yaml")] == ["online-wandb"]
    assert "W&B" not in project.cli("run", "e.yaml", "--site", "site.yaml").stderr
    assert check("e.yaml", ["launch.skip_checks=online-wandb"], site="site.yaml") == []
