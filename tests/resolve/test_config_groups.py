"""Content from elsewhere than the file: config groups for any program, and the site's values."""

import pytest

import expcompile


@pytest.fixture
def groups(project):
    project.write("conf/model/small.yaml", "width: 1\ndepth: 1")
    project.write("conf/model/large.yaml", "width: 9\ndepth: 9")
    project.write(
        "x.yaml", "launch: {script: train.py, num_gpus: 0, compose: conf}\ndefaults: [{model: small}, _self_]"
    )
    return project


def test_a_plain_program_gets_groups_also_swept(groups):
    groups.cli("run", "x.yaml", "-m", "model=small,large", "model.depth=3")
    configs = sorted((call["config"] for call in groups.calls()), key=str)
    assert configs == [{"model": {"width": width, "depth": 3}} for width in (1, 9)]


def test_mistakes_are_named(groups):
    assert "Did you mean `large`?" in groups.quick("sbatch", "x.yaml", "model=larg", code=2).stderr
    assert "is not a folder" in groups.quick("sbatch", "x.yaml", "launch.compose=gone", code=2).stderr
    done = groups.quick("check", "x.yaml", "~launch.compose", code=None)
    assert "`launch.compose`" in done.stdout + done.stderr


def test_a_site_replaces_only_keys_that_the_experiment_has(project):
    project.write("site.yaml", "content: {data: {root: /big, cache: /tmp}, other: 1, lr: {a: 1}}").chmod(0o600)
    project.write("x.yaml", "launch: {script: train.py, num_gpus: 0, site: site.yaml}\ndata: {root: here}\nlr: 1")
    assert expcompile.load("x.yaml").hydra_config() == "data:\n  root: /big\nlr: 1\n"
    assert "root: mine" in expcompile.load("x.yaml", ["data.root=mine"]).hydra_config()
    project.cli("run", "x.yaml", "--no-preflight")
    assert not (project.runs()[0] / "hydra_config.yaml").stat().st_mode & 0o077
