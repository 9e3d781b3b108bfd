"""The release spelt some values otherwise. Its fingerprints are pinned here, as it gave them in `/project`."""

import pytest

import expcompile
from expcompile.runs.format_1 import stored_fingerprints

FILES = {
    "switches.py": """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--ema", action=argparse.BooleanOptionalAction, default=False)
parser.add_argument("--keep", type=str2bool, default=True)
""",
    "trainer.py": "HfArgumentParser(TrainingArguments)",
    "app.py": "import hydra\n@hydra.main(version_base='1.3', config_path='conf', config_name='config')\ndef f(c): ...",
    "conf/config.yaml": "lr: 1\n",
}
VARIABLES = {"PROJECT": "my long project"}
FLAGS = "launch: {script: %s.py, config_style: flags, sweep: {grid: {lr: [1e-3, 2]}}}\nlr: 1\n"
STAGE = "launch: {script: %s.py, stages: [{name: a, args: [%s]}]}\n"
ONE_FOLDER = "launch: {script: app.py, sweep: {grid: {lr: [1, 2]}}}\nhydra: {run: {dir: out}}\nseed: 1"
# Each with whether today's program gets the values that the release gave it.
CASES = {
    "a number in a text": (FLAGS % "switches" + "out: runs/${lr}", "f7fa1e9e1c07", True),
    "false by default": (FLAGS % "switches" + "ema: false", "dbb3dcd3537f", True),
    "a number for a switch": (FLAGS % "switches" + "keep: 0", "dae4de370cb7", True),
    "a false that was dropped": (FLAGS % "switches" + "keep: false", "dbb3dcd3537f", False),
    "the Trainer's switches": (FLAGS % "trainer" + "bf16: true\nfp16: false", "63c81cb52b61", True),
    "a Trainer's false that was dropped": (FLAGS % "trainer" + "remove_unused_columns: false", "c49a3fcdb90b", False),
    "what may be a secret": (FLAGS % "switches" + "env: {vars: {P: '${oc.env:PROJECT}'}}", "06a5dd2c3af1", True),
    "a folder that had no effect": (ONE_FOLDER, "66652ebb7c3d", True),
    "a Hydra stage": (STAGE % ("app", "'lr=${rate}'") + "rate: 2", "4e4c4e49b464", True),
    "a Hydra stage that missed the content": (STAGE % ("app", "") + "lr: 2", "b5ec2d65ba33", False),
    "a path between stages": (STAGE % ("switches", "'runs/${lr}'") + "lr: 1e-3", "479560780f7b", False),
}


def is_kept(project, text, fingerprint):
    for name, source in FILES.items():
        project.write(name, source)
    today = text.replace("hydra: {run: {dir: out}}", "")  # which is refused now
    plan = expcompile.load(project.path / "old.yaml", site="generic", text=today).plan
    record = {"workdir": "/project", "env_read": VARIABLES if "PROJECT" in text else {}, "created": float("inf")}
    record["file"] = text
    stored = stored_fingerprints(plan.launch_plans, record, plan.config.program.workdir, plan.tasks)
    return {task.fingerprint for task in plan.tasks} <= {*stored.get(fingerprint, "").split()}


@pytest.mark.parametrize("case", CASES)
def test_work_is_kept_if_only_the_spelling_differs(project, monkeypatch, case):
    monkeypatch.setenv("PROJECT", VARIABLES["PROJECT"])
    text, fingerprint, is_same = CASES[case]
    assert is_kept(project, text, fingerprint) == is_same


def test_a_variable_that_only_looks_like_a_secret_is_compared(project, monkeypatch):
    monkeypatch.setenv("PROJECT", "another long project")
    assert not is_kept(project, *CASES["what may be a secret"][:2])
