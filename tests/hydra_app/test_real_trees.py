"""An app launched through expcompile gets the config that it gets when Hydra is called directly."""

import os
import shutil

import pytest
from project import SHARED, sample, sh

pytestmark = pytest.mark.slow

LIGHTNING = SHARED / "hydra-trees/lightning-hydra-template/configs"
DIFFUSION = SHARED / "hydra-trees/diffusion_policy/config"
PRIMARIES = [*sorted(LIGHTNING.glob("*.yaml")), *sample(sorted(DIFFUSION.glob("*.yaml")), 8)] or [SHARED / "absent"]
EXPERIMENTS = [*sorted(LIGHTNING.glob("experiment/*.yaml")), *sample(sorted(LIGHTNING.glob("debug/*.yaml")), 3)] or [
    SHARED / "absent"
]


@pytest.fixture
def app(project, shared, monkeypatch, need):
    """`app(tree, primary)` is the recorder on a copy of that tree, with the decorator as its authors wrote it."""
    need("hydra_plugins.hydra_colorlog")
    monkeypatch.setenv("PROJECT_ROOT", str(project.path))
    monkeypatch.setenv("NO_RESOLVE", "1")

    def install(tree, primary):
        shutil.copytree(tree, project.path / "project/config", copy_function=shutil.copyfile)
        if tree == DIFFUSION:
            decorator = "config_path=str(pathlib.Path(__file__).parent.joinpath('project', 'config'))"
        else:
            decorator = f"config_path='project/config', config_name='{primary}'"
        source = project.add_recorder("train.py", "hydra_recorder.py").read_text()
        source = source.replace('config_path="conf", config_name="config"', decorator)
        project.write("train.py", source.replace("import os", "import os, pathlib"))

    return install


def assert_same(project, direct, *files):
    """`files` are experiment files, each with its overrides, that should all mean `direct`."""
    done = sh("python", "train.py", *direct, check=False)
    if done.returncode and os.environ.get("EXPCOMPILE_TEST_PRERELEASE"):
        pytest.skip("this Hydra refuses the tree by itself")
    [expected] = project.calls()
    for text, *overrides in files:
        project.write("x.yaml", text.encode())
        project.write("x.sh", project.quick("script", "x.yaml", *overrides).stdout.encode())
        sh("bash", "x.sh")
        assert project.calls()[-1]["raw"] == expected["raw"]
    assert len(project.calls()) == 1 + len(files)


@pytest.mark.parametrize("primary", PRIMARIES, ids=lambda path: path.stem)
def test_every_primary(project, app, primary):
    app(primary.parent, "train.yaml")
    changes = ["tags=[a]", "trainer=gpu"] if primary.parent == LIGHTNING else ["training.seed=7", "+extra=1"]
    whole = primary.read_text() + "\nlaunch: {num_gpus: 0}\n"
    by_name = f"launch: {{config_name: {primary.stem}}}"
    files = [[whole, *changes], [by_name, *changes]] if primary.parent == LIGHTNING else [[whole, *changes]]
    assert_same(project, ["--config-name", primary.stem, *changes], *files)


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_experiment(project, app, experiment):
    app(LIGHTNING, "train.yaml")
    group, option = experiment.parent.name, experiment.stem
    files = [[f"defaults: [{{{group}: {option}}}]"]]
    if group == "experiment":
        files += [["launch: {}", f"{group}={option}"], [experiment.read_text()]]
    assert_same(project, [f"{group}={option}"], *files)


def test_a_task_of_diffusion_policy(project, app):
    app(DIFFUSION, None)
    name = "train_diffusion_unet_lowdim_workspace"
    overlay = f"launch: {{config_name: {name}}}\ndefaults: [{{task: can_lowdim}}]\nname: mine\nhorizon: 8"
    assert_same(project, ["--config-name", name, "task=can_lowdim", "name=mine", "horizon=8"], [overlay])
