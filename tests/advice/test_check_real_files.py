"""No false alarm on files that other people wrote. Their programs and data are stood in for."""

import re
import shutil

import hydra
import pytest
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError
from project import sample

import expcompile
from expcompile.advice.check import check

APP = """
import hydra

@hydra.main(version_base="1.3", config_path="{tree}", config_name="{name}")
def main(config): ...
"""


def findings(*arguments, **options):
    return [(problem.code, problem.message) for problem in check(*arguments, **options)]


def test_experiment_files(project, shared, monkeypatch):
    root = shutil.copytree(shared / "configs", project.path / "configs", copy_function=shutil.copyfile)
    for name in ("ONESCIENCE_DATASETS_DIR", "ONESCIENCE_MODELS_DIR"):
        monkeypatch.setenv(name, str(project.path / "data"))
    project.write("bin/torchrun", "", executable=True)
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    found = {}
    for file in sorted(root.glob("*/demo/configs/*.yaml")):
        file.parents[2].chmod(0o755)
        for script in ["train.py", *re.findall(r"(?m)^ *script: (\S+)", file.read_text())]:
            project.write(file.parents[2] / script, "")
        for path in expcompile.load(file).data_files():
            project.write(re.sub(r"\$\{\w+\}", str(project.path / "data"), path), "")
        found[file.stem] = findings(file)
    assert len(found) == 11
    # These two are true: the one file sets a key twice, and the other is a form to fill in.
    assert {name: problems for name, problems in found.items() if problems} == {
        "nanotube_run_md_l0_1dcu": [("duplicate-key", "`default_dtype` is set on line 16 and again on line 22")],
        "oc20_ef_16dcu": [
            ("placeholder", f"`data.{key}` is not filled in")
            for key in ("dataset_name", "elem_refs", "normalizer_rmsd")
        ],
    }


@pytest.mark.slow
def test_every_primary_of_diffusion_policy(project, shared):
    tree = shared / "hydra-trees/diffusion_policy/config"
    project.write("app.py", APP.format(tree=tree, name="x"))
    found = {file.stem: findings(file, [f"launch.script={project.path}/app.py"]) for file in tree.glob("*.yaml")}
    assert len(found) == 22
    # Each names its data, which is not here, and no other input.
    for name, problems in found.items():
        inputs = [message for code, message in problems if code == "missing-input"]
        assert all(f"{project.path}/data/" in message for message in inputs), name
        found[name] = [problem for problem in problems if problem[0] != "missing-input"]
    # One primary lacks two keys that its task refers to. Hydra itself must agree on which values cannot be read.
    alarms = {name: problems for name, problems in found.items() if problems}
    assert list(alarms) == ["train_diffusion_unet_video_workspace"]
    with hydra.initialize_config_dir(str(tree), version_base="1.3"):
        config = hydra.compose("train_diffusion_unet_video_workspace")
    for code, message in alarms["train_diffusion_unet_video_workspace"]:
        assert code == "dangling-interpolation"
        with pytest.raises(InterpolationKeyError):
            OmegaConf.select(config, re.search(r" in `(.*)` names no key", message)[1])


@pytest.mark.slow
def test_every_choice_in_the_lightning_template(project, shared):
    tree = shared / "hydra-trees/lightning-hydra-template/configs"
    project.write("train.py", APP.format(tree=tree, name="train.yaml"))
    choices = [f"{file.parent.name}={file.stem}" for file in tree.glob("*/*.yaml") if file.parent.name != "hydra"]
    assert len(choices) > 27
    choices = {*sample(sorted(choices), 4), "callbacks=early_stopping", "trainer=ddp"}
    found = {choice: findings("cfg.yaml", [choice], text="mine: 1") for choice in sorted(choices)}
    found |= {f.stem: findings(f, [f"launch.script={project.path}/train.py"]) for f in tree.glob("*.yaml")}
    found["example"] = findings(tree / "experiment/example.yaml", [f"launch.script={project.path}/train.py"])
    # These are true: two files leave a value to the user, and `ddp` takes four GPUs where one is asked for.
    assert {name: problems for name, problems in found.items() if problems} == {
        "eval": [("placeholder", "`ckpt_path` is not filled in")],
        "callbacks=early_stopping": [
            ("placeholder", "in the app's own config, `callbacks.early_stopping.monitor` is not filled in")
        ],
        "trainer=ddp": [("count-mismatch", "`trainer.devices` comes to 4, but `launch.num_gpus` is 1")],
    }
    assert findings("cfg.yaml", ["trainer=ddp"], text="launch: {num_gpus: 4, launcher: srun}") == []
