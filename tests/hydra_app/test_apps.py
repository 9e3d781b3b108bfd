"""Programs that use @hydra.main, launched unchanged."""

import json
import os

import pytest
from omegaconf import OmegaConf
from project import sh

import expcompile
from expcompile.hydra_app.overrides import hydra_quoted

AWKWARD = [
    *("epoch=9-step=8.ckpt", "~/data", "s-{000..123}.tar", "données", "run#1", "0,1,2,3"),
    *("a_0,a_3|a_1,a_2", "^lo,docker", "=mlx5_0", "/a path/with spaces", "it's", "back\\slash\\"),
]


@pytest.fixture
def app(project):
    project.add_recorder("train.py", "hydra_recorder.py")
    project.write(
        "conf/config.yaml",
        "defaults: [{model: small}, {logger: null}, _self_]\nlr: 0.1\nseed: 0\nwide: ${twice:${seed}}",
    )
    project.write("conf/model/small.yaml", "depth: 1\ncheckpoint_location: null")
    project.write("conf/model/big.yaml", "depth: 9\ncheckpoint_location: ${oc.env:MODELS,/models}/big.pt")
    project.write("conf/logger/csv.yaml", "kind: csv")
    project.write("conf/extra/more.yaml", "level: 1")
    return project


def received(project, text, *overrides):
    project.write("x.yaml", text)
    project.cli("run", "x.yaml", "--no-preflight", *overrides)
    return project.calls()[-1]


@pytest.mark.hydra
def test_a_few_values_are_laid_over_the_primary(app, monkeypatch):
    monkeypatch.setenv("DATA", "/d")
    text = "name: tuned\nseed: 4\ntag: ${name}-${launch.num_nodes}\nroot: ${DATA}"
    call = received(app, text, "model.depth=3", "+more=${DATA}/x", "~lr", "logger=csv", "++seed=4")
    model = {"depth": 3, "checkpoint_location": None}
    own = {"tag": "tuned-1", "root": "/d", "more": "/d/x", "logger": {"kind": "csv"}}
    assert call["config"] == {"model": model, "seed": 4, "wide": 8, **own}
    assert call["output_dir"] == f"{app.runs()[0]}/hydra"


def test_a_defaults_list_picks_from_the_apps_groups(app):
    config = received(app, "defaults: [{model: big}, {extra: more}, {logger: csv}, _self_]\nmodel: {depth: 7}")[
        "config"
    ]
    assert (config["model"]["depth"], config["extra"], config["logger"], config["lr"]) == (
        7,
        {"level": 1},
        {"kind": "csv"},
        0.1,
    )
    assert config["model"]["checkpoint_location"] == "/models/big.pt"


def test_a_whole_config_replaces_the_primary_even_if_it_is_named_config(app):
    app.write(
        "mine/config.yaml", "launch: {config_mode: whole}\nname: n\ndefaults: [{model: big}, _self_]\nlabel: ${name}"
    )
    app.cli("run", "mine/config.yaml", "--no-preflight", "name=m", "model=small")
    assert app.calls()[0]["config"] == {"model": {"depth": 1, "checkpoint_location": None}, "name": "m", "label": "m"}


def test_name_reaches_an_app_that_has_one(app):
    app.write("conf/config.yaml", "name: theirs\nlabel: ${name}")
    assert received(app, "tag: ${name}")["config"] == {"name": "theirs", "label": "theirs", "tag": "theirs"}
    assert received(app, "tag: ${name}", "name=3.10")["config"] == {"name": "3.10", "label": "3.10", "tag": "3.10"}


def test_a_module_with_another_tree_and_primary(app):
    app.add_recorder("pkg/train.py", "hydra_recorder.py")
    app.write("pkg/__init__.py", "")
    app.write("other/eval.yaml", "split: test")
    text = "launch: {module: pkg.train, config_dir: other, config_name: eval}\nsplit: val"
    assert received(app, text, "+n=1")["config"] == {"split": "val", "n": 1}


def test_the_printed_command_runs_as_it_is(app):
    app.write("x.yaml", "defaults: [{logger: csv}]\nseed: 2")
    sh("bash", "-c", app.quick("command", "x.yaml", "lr=1").stdout)
    app.write("given/mine.yaml", app.quick("hydra-config", "x.yaml").stdout)
    sh("bash", "-c", app.quick("command", "x.yaml", "given/mine.yaml", "lr=1").stdout)
    assert [(c["config"]["wide"], c["config"]["lr"], c["config"]["logger"]) for c in app.calls()] == [
        (4, 1, {"kind": "csv"})
    ] * 2


def test_compose_and_resolve(app):
    app.write("x.yaml", "copy: ${model.depth}")
    composed = OmegaConf.to_container(
        OmegaConf.create(app.quick("hydra-config", "x.yaml", "model=big", "--compose").stdout)
    )
    assert composed == received(app, "copy: ${model.depth}", "model=big")["raw"]
    resolved = OmegaConf.to_container(
        OmegaConf.create(app.quick("hydra-config", "x.yaml", "model=big", "--resolve").stdout)
    )
    assert (resolved["copy"], resolved["wide"]) == (9, "${twice:${seed}}")


def test_meta_and_preflight_see_the_composed_config(app):
    app.write("x.yaml", "launch: {num_gpus: '${model.depth}', procs_per_node: 1}")
    assert expcompile.load("x.yaml", ["model=big"]).slurm()["GPUS_PER_NODE"] == "9"
    assert "missing path /models/big.pt" in app.quick("preflight", "x.yaml", "model=big", code=3).stderr
    app.write("big.pt", "")
    app.cli("preflight", "x.yaml", "model=big", env={**os.environ, "MODELS": str(app.path)})


@pytest.mark.hydra
@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("a: 1", "model.dept=1", "Did you mean `model.depth`?"),
        ("a: 1", "modle=big", "`model`"),
        ("a: 1", "model=bigg", "Did you mean `big`?"),
        ("a: 1", "+lr=1", "lr"),
        ("a: 1", "extra=more", "+extra=more"),
        ("a: 1\ndefaults:\n  - model: bigg", "lr=1", "x.yaml:3:12: error: the group `model` has no option `bigg`"),
        ("a: 1\ndefaults:\n  - modle: big", "lr=1", "x.yaml:3:12: error: the app has no config group `modle`"),
    ],
)
def test_mistakes_are_caught_when_compiling(app, text, override, message):
    app.write("x.yaml", text)
    assert message in app.quick("sbatch", "x.yaml", override, "seed=1", code=2).stderr


@pytest.mark.hydra
def test_structured_configs_compose_only_in_the_app(app):
    source = (app.path / "train.py").read_text()
    store = (
        "from hydra.core.config_store import ConfigStore\nConfigStore.instance().store('config', {'lr': 1, 'n': 2})\n"
    )
    app.write(
        "train.py",
        source.replace('config_path="conf"', "config_path=None").replace("@hydra.main(v", store + "@hydra.main(v"),
    )
    assert received(app, "lr: 5", "n=3")["config"] == {"lr": 5, "n": 3}
    assert "only the app can compose" in app.quick("hydra-config", "x.yaml", "--compose", code=2).stderr


@pytest.mark.hydra
def test_a_search_path_is_followed_without_importing_it(app, monkeypatch):
    app.write("theirs/__init__.py", "open('imported', 'w')")
    app.write("theirs/optim/adam.yaml", "beta: 0.9")
    app.write("conf/config.yaml", "defaults: [{optim: adam}, _self_]\nhydra: {searchpath: ['pkg://theirs']}")
    monkeypatch.syspath_prepend(app.path)
    app.write("x.yaml", "optim: {eps: 1}")
    assert OmegaConf.create(app.quick("hydra-config", "x.yaml", "--compose").stdout) == {
        "optim": {"beta": 0.9, "eps": 1}
    }
    assert not (app.path / "imported").exists()
    assert received(app, "optim: {eps: 1}")["config"] == {"optim": {"beta": 0.9, "eps": 1}}


@pytest.mark.hydra
def test_compiling_inside_a_running_app(app):
    code = "import expcompile; print(expcompile.load('x.yaml', ['lr=7']).hydra_config(compose=True)); config.wide"
    app.write("x.yaml", "seed: 1")
    assert "lr: 7" in sh("python", "train.py", env={**os.environ, "THEN": code}).stdout


@pytest.mark.cluster
def test_awkward_values_cross_srun_and_all_ranks_share_one_folder(app):
    launch = {"launcher": "srun", "num_nodes": 2, "num_gpus": 2}
    app.write("x.yaml", json.dumps({"launch": launch, "from_file": AWKWARD}).encode())
    app.cli("submit", "x.yaml", *(f"+given.v{n}={hydra_quoted(value)}" for n, value in enumerate(AWKWARD)), "--wait")
    [run] = app.runs()
    assert len(app.calls()) == 4
    for call in app.calls():
        assert call["config"]["from_file"] == list(call["config"]["given"].values()) == AWKWARD
        assert call["output_dir"] == f"{run}/hydra"
    assert list(app.path.glob("outputs/[!.]*")) == [run]
    assert sorted(path.name for path in (run / "hydra/.hydra").iterdir()) == [f"rank{n}" for n in range(4)]
