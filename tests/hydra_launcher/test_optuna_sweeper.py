"""Hydra's own Optuna sweeper, over our launcher. It pins its Optuna, so CI has it only beside Hydra's pre-release."""

import importlib.util
import json
import sys

import pytest
import yaml
from project import sh

pytestmark = pytest.mark.hydra

APP = """
import hydra

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    return 100 + config.x

main()
"""


def test_it_gets_what_the_jobs_returned(project):
    if not importlib.util.find_spec("hydra_plugins.hydra_optuna_sweeper"):
        pytest.skip("hydra-optuna-sweeper is not installed")
    project.write("app.py", APP)
    project.write("conf/config.yaml", "x: 0")
    launcher = ["hydra.launcher.cluster=local", "hydra.launcher.launch.local.constrain_total=false"]
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=2", "hydra.sweep.dir=sweep"]
    sh(sys.executable, "app.py", "-m", "hydra/launcher=expcompile", *launcher, *sweeper, "x=interval(0,1)")
    best = yaml.safe_load((project.path / "sweep/optimization_results.yaml").read_text())
    returned = [json.loads(path.read_text()) for path in project.path.glob("outputs/*/points/*/return_value.json")]
    assert len(returned) == 3
    assert best["best_value"] == min(returned) == 100 + best["best_params"]["x"]
