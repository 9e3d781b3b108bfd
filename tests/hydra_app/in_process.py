"""Starting a real Hydra app inside the test's process: by itself, or with the words that expcompile compiled."""

import contextlib
import io
import logging
import os
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

import expcompile
from expcompile.errors import ConfigError
from expcompile.yaml.words import expanded

APP = """
import hydra
{set_up}
@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    note(config)

main()
"""


class AppFailed(Exception):
    pass


def plain(*words, script="app.py"):
    """What each of the app's jobs saw."""
    jobs = []

    def note(config):
        hydra = HydraConfig.get()
        job = {"config": OmegaConf.to_container(config), "mode": hydra.mode.name, "dirname": hydra.job.override_dirname}
        job |= {key: OmegaConf.select(hydra.job, key) for key in ("num", "id")}
        job |= {"task": OmegaConf.to_container(hydra.overrides.task), "folder": hydra.runtime.output_dir}
        job |= {"resolve": lambda: OmegaConf.to_container(config, resolve=True)}
        jobs.append(job | ({"sweep": (hydra.sweep.dir, hydra.sweep.subdir)} if job["mode"] == "MULTIRUN" else {}))

    said, root = io.StringIO(), logging.getLogger()
    with (
        mock.patch.object(sys, "argv", [script, *words]),
        mock.patch.object(sys, "path", [str(Path(script).absolute().parent), *sys.path]),
        mock.patch.dict(ConfigStore.instance().repo),
        mock.patch("logging.config.dictConfig"),  # which would close pytest's handlers
        mock.patch.object(root, "handlers", []),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            runpy.run_path(script, {"note": note}, "__main__")
        except (Exception, SystemExit) as error:
            raise AppFailed(f"{error!r} {said.getvalue()}") from None
        finally:
            for name, module in list(sys.modules.items()):
                if (getattr(module, "__file__", None) or "").startswith(os.getcwd() + os.sep):
                    del sys.modules[name]
    return jobs


def compiled(experiment):
    """The same for each run, point or stage. tests/hydra_app/test_sweeps.py holds this to the real script."""
    plan, run, jobs = experiment.plan, Path("run").absolute(), []
    steps = {step.id: step for step in plan.launch_plans}
    units = [(steps[unit.launch_id], run / unit.folder, unit.values) for unit in plan.tasks] or [
        (plan.launch_plans[0], run, ())
    ]
    for step, folder, values in units:
        known = {"EXPCOMPILE_UNIT_DIR": str(folder), "EXPCOMPILE_SWEEP_DIR": str(run)}
        with mock.patch.dict(os.environ, known | dict(zip(step.variable_names, values, strict=True))):
            if step.hydra_file:
                (folder / "conf" / step.hydra_file).parent.mkdir(parents=True, exist_ok=True)
                (folder / "conf" / step.hydra_file).write_text(expanded(step.config_text))
            _, script, *words = map(expanded, step.launch.command)
            jobs += plain(*words, script=script)
    return jobs


def load(text, *overrides, launch="", multirun=False):
    """An experiment of app.py. Its first line holds `launch`."""
    text = f"launch: {{script: app.py, num_gpus: 0, {launch}}}\n{text}"
    return expcompile.load("x.yaml", overrides, text=text, multirun=multirun)


def received(text, *overrides, **options):
    """The config that the app gets, which is also what `--compose` shows wherever it can."""
    experiment = load(text, *overrides, **options)
    [job] = compiled(experiment)
    if experiment.plan.config.hydra.composed:
        assert OmegaConf.to_container(OmegaConf.create(experiment.hydra_config(compose=True))) == job["config"]
    return job["resolve"]()


def refusal(text, *overrides, **options):
    with pytest.raises(ConfigError) as raised:
        load(text, *overrides, **options)
    return raised.value.problems[0]
