"""What the app's own Hydra refuses, and its `_target_`s."""

import pytest

STRUCTURED = """
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore


@dataclass
class Config:
    lr: float = 0.1
    epochs: int = 1


ConfigStore.instance().store("config", Config)


@hydra.main(version_base="1.3", config_path=None, config_name="config")
def main(config):
    open("trained", "w")


if __name__ == "__main__":
    main()
"""
APP = """
import hydra
from hydra.utils import instantiate


def build(section):
    return [instantiate(one) for one in section.values() if one]


def hooks(section):
    for name, one in section.items():
        if "_target_" in one:
            instantiate(one)


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    net = instantiate(config.net)
    instantiate(config.optimizer, net)
    instantiate(config.trainer, net=net)
    hooks(config.get("hooks"))
    config.loader.pop("comment")
    instantiate(config.loader)
    if config.evaluate:
        instantiate(config.judge)


if __name__ == "__main__":
    main()
"""
PARTS = """
class Net:
    def __init__(self, width, head=None): open("built", "w")
def optimizer(parameters, lr): ...
def trainer(net, steps, **more): ...
def plain(): ...
"""
CONFIG = """
defaults: [net: small, _self_]
optimizer: {_target_: parts.optimizer, lr: 0.1}
trainer: {_target_: parts.trainer, steps: 1, anything: 2}
hooks: {}
loader: {_target_: parts.plain, comment: removed by the code}
evaluate: false
judge: {_target_: not_installed.Judge}
"""


@pytest.fixture
def app(project):
    project.write("train.py", APP)
    project.write("parts.py", PARTS)
    project.write("conf/config.yaml", CONFIG)
    project.write("conf/net/small.yaml", "_target_: parts.Net\nwidth: 1\nhead: {_target_: parts.Net, _partial_: true}")
    project.write("conf/net/wide.yaml", "_target_: parts.Net\nwidht: 9")


@pytest.mark.hydra
def test_a_structured_config(project, trial):
    project.write("train.py", STRUCTURED)
    trial.refuses(
        "lr: fast\nepocs: 2",
        "epochs=1.5",
        app_failed=[
            ("cfg.yaml:1", "fast"),
            ("cfg.yaml:2", "Did you mean `epochs`?"),
            ("override 'epochs=1.5':0", "1.5"),
        ],
    )
    assert trial.is_silent("lr: 0.5", "epochs=2")
    assert trial.is_silent("lr: 1e-4", "epochs=30")
    assert trial.starts == 2
    sweep = "launch: {sweep: {grid: {epochs: [1, 2, 2.5]}}}"
    trial.refuses(sweep, app_failed=[("cfg.yaml:1", "2.5")])
    assert trial.starts == 3


@pytest.mark.hydra
def test_targets(app, trial):
    trial.refuses(
        "hooks:\n  a: {_target_: parts.plian}\n  b: {_target_: parts.optimizer, parameters: 1}\nnet:\n  head: {hed: 1}",
        "evaluate=true",
        bad_target=[("cfg.yaml:2", "Did you mean `plain`?"), ("conf/config.yaml:7", "no module `not_installed`")],
        target_arguments=[("cfg.yaml:3", "still needs `lr`"), ("cfg.yaml:5", "Did you mean `head`?")],
    )


def test_sound_targets_and_the_cache(app, trial):
    assert trial.is_silent("optimizer: {lr: 0.5}\nevaluate: false\nnet: {_target_: parts.Net}")
    assert trial.is_silent("optimizer: {lr: 0.7}\nevaluate: false\nnet: {_target_: parts.Net}")
    assert trial.starts == 1
    assert trial("optimizer: {lr: 0.7}\nevaluate: true\nnet: {_target_: parts.Net}")[0][:2] == ("error", "bad-target")
    assert trial("optimizer: {lr: 0.7}\nevaluate: false\nnet: {_target_: parts.Nt}")[0][:2] == ("error", "bad-target")


def test_a_fault_in_a_targets_module_is_shown_there(project, app, trial):
    project.write("parts.py", "import os\nimport absent")
    assert {row[:3] for row in trial("evaluate: false")} == {("error", "missing-import", "parts.py:2")}


def test_each_option_of_a_swept_group(app, trial):
    trial.refuses(
        "launch: {sweep: {grid: {net: [small, wide], optimizer.lr: [1, 2]}}}",
        target_arguments=[("conf/net/wide.yaml:2", "Did you mean `width`?"), ("conf/net/wide.yaml:1", "needs `width`")],
    )
    assert trial.starts == 1


def test_a_node_that_the_code_is_not_seen_to_instantiate_is_only_warned_of(app, trial):
    assert [row[:3] for row in trial("extra: {_target_: parts.Nett}")] == [("warning", "bad-target", "cfg.yaml:1")]
