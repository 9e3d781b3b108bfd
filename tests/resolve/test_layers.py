"""Layers go in, and one resolved config comes out."""

from unittest import mock

import expcompile
from expcompile.hydra_app import overrides
from expcompile.resolve import layers
from expcompile.resolve.config import resolve
from expcompile.settings.experiment_file import from_file


def test_each_override_is_applied_once(project):
    project.write("x.yaml", "launch: {script: train.py, site: generic, device: '${d}'}\nd: cuda\nlr: 1")
    with mock.patch.object(overrides, "apply_change", wraps=overrides.apply_change) as apply:
        experiment = expcompile.load("x.yaml", ["d=cpu", "lr=2"])
    assert (apply.call_count, experiment.hydra_config()) == (2, "d: cpu\nlr: 2\n")


def test_a_path_resolves_beside_the_file_that_wrote_it(project):
    project.write("base/b.yaml", "launch: {script: b.py, workdir: .}\nenv: {venv: v}")
    project.write("sub/x.yaml", "launch: {workdir: .}\nenv: {conda_env: c}")
    own = from_file("sub/x.yaml")
    config = resolve(own._replace(meta=layers.merge_layers([from_file("base/b.yaml").meta, own.meta])))
    assert config.program.script == (f"{project.path}/base/b.py",)
    assert config.program.workdir == (f"{project.path}/sub",)
    assert config.settings.env.venv is None


def test_a_sites_default_path_resolves_beside_the_experiment(project):
    project.write("site.yaml", "defaults: {launch: {script: s.py}}")
    project.write("sub/x.yaml", "launch: {site: ../site.yaml}")
    assert f"{project.path}/sub/s.py" in expcompile.load("sub/x.yaml").command()
