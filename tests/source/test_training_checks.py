"""What is refused for Lightning and the Trainer, and that the lines which a refusal gives do mend the file."""

import textwrap

import pytest
import yaml
from omegaconf import OmegaConf

from expcompile.advice.check import check

PLAIN = "import lightning as L\ntrainer = L.Trainer({})\ntrainer.fit(model{})"
ARGPARSE = """
import argparse
from pytorch_lightning import Trainer
parser = argparse.ArgumentParser()
parser.add_argument("--nodes", type=int, default=1)
parser.add_argument("--resume")
args = parser.parse_args()
Trainer(num_nodes=args.nodes).fit(model, ckpt_path=args.resume)
"""
CLI = "from lightning.pytorch.cli import LightningCLI\nLightningCLI(Model, save_config_callback=None{})"
APP = """
import hydra
@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    trainer = hydra.utils.instantiate(cfg.trainer)
    trainer.fit(model, ckpt_path=cfg.get("ckpt_path"))
"""
TRAINER = """
from transformers import HfArgumentParser, Trainer, TrainingArguments
(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
trainer = Trainer(model, args)
trainer.train({})
"""
RESUMING = TRAINER.format("resume_from_checkpoint=get_last_checkpoint(args.output_dir)")
FLAGS, FIT = "launch: {config_style: flags}\n", "launch: {config_style: flags, args: [fit]}\n"
OWN = "output_dir: ${EXPCOMPILE_RUN_DIR}/out\n"
TWO, REQUEUE = ["launch.num_nodes=2"], ["launch.requeue=true", "launch.num_nodes=2"]
TIED = "env: {vars: {PL_TRAINER_NUM_NODES: '${launch.num_nodes}'}}\n"


def errors(project, source, text, overrides):
    project.write("train.py", source)
    project.write("conf/config.yaml", "ckpt_path: null\ntrainer: {_target_: lightning.Trainer, devices: 1}")
    project.write("base.yaml", "trainer: {num_nodes: 2, default_root_dir: out}")
    project.write("e.yaml", text or "name: e")
    found = [problem for problem in check("e.yaml", overrides) if problem.severity == "error"]
    return [problem for problem in found if problem.code != "missing-program"]  # torchrun need not be installed


def with_the_lines_of(problem, text):
    lines = problem.fix.partition("Write in the file:\n")[2].splitlines()
    added = yaml.safe_load(textwrap.dedent("\n".join(line for line in lines if line.startswith("  "))))
    return OmegaConf.to_yaml(OmegaConf.merge(OmegaConf.create(text), added))


MENDED_IN_THE_FILE = {
    "plain": ("separate-trainings", PLAIN.format("", ""), "", TWO),
    "cpus": ("separate-trainings", PLAIN.format("", ""), "launch: {num_gpus: 0, procs_per_node: 2}", []),
    "fabric": ("separate-trainings", "from lightning import Fabric\nFabric()", "", TWO),
    "argparse": ("separate-trainings", ARGPARSE, FLAGS, TWO),
    "cli": ("separate-trainings", CLI.format(", trainer_defaults={'devices': 1}"), FIT, [*TWO, "launch.num_gpus=4"]),
    "hydra": ("separate-trainings", APP, "", TWO),
    "wrapped": ("separate-trainings", APP, "expcompile: {launch: {num_nodes: 2}}", []),
    "requeue-plain": ("no-resume", PLAIN.format("", ""), TIED, REQUEUE),
    "requeue-one": ("no-resume", ARGPARSE, FLAGS, ["launch.requeue=true"]),
    "requeue-no-tasks": (
        "no-resume",
        PLAIN.format("default_root_dir=root", ""),
        "slurm: {ntasks_per_node: null}",
        ["launch.requeue=true"],
    ),
    "requeue-cli": ("no-resume", CLI.format(""), FIT + "trainer: {num_nodes: 2}", REQUEUE),
    "requeue-hydra": ("no-resume", APP, "trainer: {num_nodes: 2, default_root_dir: '${now:%H}'}", REQUEUE),
    "requeue-unsaved": ("no-resume", RESUMING, OWN + "save_strategy: no", REQUEUE),
    "requeue-overwrite": ("no-resume", RESUMING, OWN + "overwrite_output_dir: true", REQUEUE),
}
SWEEP = "launch: {sweep: {grid: {lr: [1, 2], seed: [1, 2]}, pack: %d}}\nlr: 1\nseed: 1\n"
MENDED_IN_THE_FILE |= {
    "sweep-fixed": ("shared-checkpoints", RESUMING, SWEEP % 1 + "output_dir: runs/sft", []),
    "sweep-default": ("shared-checkpoints", RESUMING, SWEEP % 1, []),
    "sweep-one-axis": ("shared-checkpoints", RESUMING, SWEEP % 1 + "output_dir: runs/${lr}", []),
    "sweep-packed": ("shared-checkpoints", RESUMING, SWEEP % 2 + "output_dir: runs/${SLURM_JOB_ID}", []),
    "sweep-index": ("shared-checkpoints", RESUMING, SWEEP % 1 + "output_dir: runs/${SLURM_ARRAY_TASK_ID}", []),
    "sweep-chosen-class": (
        "shared-checkpoints",
        RESUMING.replace("= Trainer(", "= (Mine if mine else Trainer)("),
        SWEEP % 1 + "output_dir: runs",
        [],
    ),
    "sweep-lightning": ("shared-checkpoints", APP, SWEEP % 1 + "callbacks: {best: {dirpath: /ckpt}}", []),
}


@pytest.mark.parametrize("case", MENDED_IN_THE_FILE)
def test_a_refusal_gives_the_lines_that_mend_the_file_and_a_way_round(project, case):
    code, source, text, overrides = MENDED_IN_THE_FILE[case]
    (problem,) = errors(project, source, text, overrides)
    assert problem.code == code
    assert errors(project, source, with_the_lines_of(problem, text), overrides) == []
    skip = f"{'expcompile.' * ('expcompile:' in text)}launch.skip_checks=[{code}]"
    assert errors(project, source, text, [*overrides, skip]) == []


MENDED_ELSEWHERE = {
    "literal": (PLAIN.format("num_nodes=1", ""), "", TWO, "train.py:2, remove `num_nodes=1`"),
    "args": (ARGPARSE, "launch: {args: [--nodes, 1]}", TWO, '"--nodes=${launch.num_nodes}"'),
    "stage": (ARGPARSE, "launch: {stages: [{name: a, script: train.py, num_nodes: 2}]}", [], '"--nodes=${launch'),
    "fixed-start": (ARGPARSE, FLAGS + "nodes: 2\nresume: first.ckpt", REQUEUE, "make `ckpt_path` null or `last`"),
    "no-last": (APP, "trainer: {num_nodes: 2}\nckpt_path: last", REQUEUE, "`save_last: true`"),
    "new-folder": (PLAIN.format("callbacks=[Save(save_last=True)]", ", ckpt_path='last'"), TIED, REQUEUE, "`dirpath: "),
    "never": (TRAINER.format(""), OWN, REQUEUE, "get_last_checkpoint"),
    "flag-only": (TRAINER.format("resume_from_checkpoint=args.resume_from_checkpoint"), OWN, REQUEUE, "get_last"),
}


@pytest.mark.each_python
@pytest.mark.parametrize("case", MENDED_ELSEWHERE)
def test_a_refusal_says_what_to_change_in_the_program_or_its_arguments(project, case):
    *given, advice = MENDED_ELSEWHERE[case]
    (problem,) = errors(project, *given)
    assert advice in problem.fix


RIGHT = {
    "one-process": (PLAIN.format("", ""), "", []),
    "all-gpus": (PLAIN.format("", ""), "", ["launch.num_gpus=4"]),
    "computed": (PLAIN.format("num_nodes=int(os.environ['SLURM_NNODES'])", ""), "", TWO),
    "unpacked": (PLAIN.format("**settings", ""), "", TWO),
    "second-trainer": (PLAIN.format("num_nodes=2", "") + "\nL.Trainer(devices=1, num_nodes=1).test()", "", TWO),
    "only-imported": ("import lightning\nfrom mine import Trainer\nTrainer().fit()", "", REQUEUE),
    "graph-size": (APP, "trainer: {num_nodes: 2}\ndata: {num_nodes: 700}", TWO),
    "cli-file": (CLI.format(""), "launch: {launcher: srun, args: [fit, --config, base.yaml]}", REQUEUE),
    "cli-absent-file": (CLI.format(""), "launch: {args: [fit, --config, /cluster/base.yaml]}", TWO),
    "last": (APP, "trainer: {num_nodes: 2}\nckpt_path: last\ncallbacks: {a: {save_last: true, dirpath: /a}}", REQUEUE),
    "own-search": (PLAIN.format("", ", ckpt_path=newest()"), TIED, REQUEUE),
    "trainer": (RESUMING, OWN, REQUEUE),
    "every-axis": (RESUMING, SWEEP % 2 + "output_dir: runs/${lr}_${seed}", []),
    "job-each": (RESUMING, SWEEP % 1 + "output_dir: runs/${SLURM_JOB_ID}", []),
    "variable": (RESUMING, SWEEP % 2 + "output_dir: ${OUT}\nenv: {vars: {OUT: '${EXPCOMPILE_RUN_DIR}'}}", []),
    "extended": (RESUMING + "args.output_dir += args.run_name", SWEEP % 1 + "output_dir: runs", []),
}


@pytest.mark.each_python
@pytest.mark.parametrize("case", RIGHT)
def test_a_file_that_is_right_is_not_refused(project, case):
    assert errors(project, *RIGHT[case]) == []


@pytest.mark.each_python
def test_a_job_id_does_not_tell_apart_the_points_of_one_job(project):
    assert errors(project, *RIGHT["job-each"]) == []
    for words in (["sbatch", "e.yaml", "launch.sweep.pack=2"], ["run", "e.yaml", "--no-preflight"]):
        assert "output_dir: ${EXPCOMPILE_RUN_DIR}/checkpoints" in project.cli(*words, code=2).stderr
    assert project.runs() == []


@pytest.mark.each_python
def test_gpus_that_lightning_is_told_to_leave_idle_are_pointed_out(project):
    assert errors(project, APP, "trainer: {accelerator: cpu}\nlaunch: {num_gpus: 1}", []) == []
    assert [(problem.code, problem.at.line) for problem in check("e.yaml")] == [("idle-resources", 2)]
    assert check("e.yaml", ["trainer.accelerator=gpu"]) == []


@pytest.mark.slow
def test_the_trainers_ranks_do_not_start_if_pytorch_sees_no_gpu(project, need, monkeypatch):
    need("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert errors(project, RESUMING, OWN + "launch: {num_gpus: 2}", []) == []
    done = project.cli("run", "e.yaml", code=None)
    assert "PyTorch sees no GPU" in done.stdout + done.stderr
    assert project.status()["state"] == "FAILED"
    assert "torch_gpus" not in project.quick("sbatch", "e.yaml", "+use_cpu=true").stdout
