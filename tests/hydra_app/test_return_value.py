"""What a Hydra app's main function returns is saved in its task's folder."""

import json
import math
import os
import sys
import sysconfig

import pytest
from omegaconf import OmegaConf
from project import sh

from hydra_plugins.expcompile_return_value import save_return_value

APP = """
import hydra

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    return config.x / 2

main()
"""


@pytest.fixture
def app(project):
    project.write("app.py", APP)
    project.write("conf/config.yaml", "x: 3")
    project.write("a.yaml", "launch: {script: app.py, num_gpus: 0, local: {constrain_total: false}}")
    return lambda: sorted(json.loads(path.read_text()) for path in project.path.glob("outputs/**/return_value.json"))


def test_each_point_saves_it_where_expcompile_is_not_installed(project, app):
    project.write("libraries/.keep", "")
    for entry in os.scandir(sysconfig.get_path("purelib")):
        if "expcompile" not in entry.name and entry.name != "hydra_plugins":
            os.symlink(entry.path, f"libraries/{entry.name}")
    sh(sys.executable, "-m", "venv", "--without-pip", "bare")
    next(project.path.glob("bare/lib/*/site-packages")).joinpath("own.pth").write_text(f"{project.path}/libraries")
    assert sh("bare/bin/python", "-c", "import expcompile", check=False).returncode
    project.cli("run", "a.yaml", "env.venv=bare", "-m", "x=1,4")
    assert app() == [0.5, 2]


@pytest.mark.hydra
def test_without_a_snapshot(project, app):
    project.cli("run", "a.yaml", "launch.snapshot=false")
    assert app() == [1.5]


@pytest.mark.hydra
def test_a_job_of_the_hydra_launcher(project, app):
    local = ["hydra.launcher.cluster=local", "hydra.launcher.launch.local.constrain_total=false"]
    sh(sys.executable, "app.py", "-m", "hydra/launcher=expcompile", *local, "x=5")
    assert app() == [2.5]


class Tensor:
    def __init__(self, *numbers):
        self.numbers = numbers

    def item(self):
        (only,) = self.numbers
        return only


@pytest.mark.parametrize(
    ("value", "saved"),
    [
        (math.nan, "NaN"),
        (({"val/loss": Tensor(0.5), "weights": Tensor(1, 2)}, object()), '[{"val/loss": 0.5, "weights": null}, null]'),
        (OmegaConf.create({"n": 1, "token": "hunter2", "unset": "???"}), '{"n": 1, "token": null, "unset": null}'),
        (range(10**9), None),
        (None, None),
    ],
    ids=["nan", "tensors", "config", "large", "none"],
)
def test_only_numbers_are_kept(tmp_path, monkeypatch, value, saved):
    monkeypatch.setenv("EXPCOMPILE_UNIT_DIR", str(tmp_path))
    (file := tmp_path / "return_value.json").write_text("7")
    with monkeypatch.context() as other_rank:
        other_rank.setenv("RANK", "1")
        save_return_value(value)
    assert file.read_text() == "7"
    save_return_value(value)
    assert (file.read_text() if file.exists() else None) == saved
