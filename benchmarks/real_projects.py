"""Submits sound and faulty experiments of seven public projects, and counts what is caught before the queue.

    python benchmarks/real_projects.py CHECKOUTS [PROJECT[:CASE]...]

CHECKOUTS holds a clone of each project, under the name below. Their dependencies must be installed in this Python.
It needs Slurm. Each job is held and then cancelled, so no program does its work. The clones are not changed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple


class Mistake(NamedTuple):
    name: str
    overrides: str
    said: str  # an error or a warning counts only if it matches this
    edit: tuple[str, str, str] | None = None  # a file, a text in it, and what replaces that


class Project(NamedTuple):
    folder: str  # within the clone
    experiment: str
    data: list[str]  # empty files that stand for the data
    sound: list[str]  # each a set of overrides
    mistakes: list[Mistake]


def of_the_code(file, line, module):
    """`line` opens a block in the file, which imports `module`."""
    return [
        Mistake("syntax error", "", "expected ':'|syntax error", (file, line, line.rstrip(":"))),
        Mistake(
            "missing import", "", "not_installed", (file, f"import {module}\n", f"import {module}, not_installed\n")
        ),
    ]


PROJECTS = {
    # github.com/ashleve/lightning-hydra-template: Hydra
    "lightning-hydra-template": Project(
        ".",
        "launch: {script: src/train.py}\ndefaults: [{override /trainer: gpu}]\n",
        ["data/MNIST/raw/x", "old/last.ckpt"],
        [
            "",
            "experiment=example logger=csv ckpt_path=old/last.ckpt",
            "trainer=cpu launch.num_gpus=0 debug=fdr",
            "trainer=ddp launch.num_gpus=4 launch.launcher=srun logger=tensorboard",
            "-m model.optimizer.lr=0.1,0.01 model.optimizer._target_=torch.optim.SGD,torch.optim.AdamW",
            "launch.script=src/eval.py ckpt_path=old/last.ckpt",
        ],
        [
            *of_the_code("src/models/mnist_module.py", "class MNISTLitModule(LightningModule):", "torch"),
            Mistake("misspelt _target_", "model.optimizer._target_=torch.optim.AdamWW", "AdamWW"),
            Mistake("unknown keyword", "+model.net.dropout=0.1", "dropout"),
            Mistake("missing keyword", "~model.compile", "compile"),
            Mistake("unknown option", "trainer=gpus", "gpus"),
            Mistake("logger not installed", "logger=aim", "aim"),
            Mistake("missing checkpoint", "ckpt_path=old/lats.ckpt", "lats.ckpt"),
            Mistake("GPU without one", "launch.num_gpus=0", "no GPU"),
            Mistake("value that the code refuses", "+trainer.precision=17", "precision"),
        ],
    ),
    # github.com/huggingface/transformers: HfArgumentParser
    "transformers": Project(
        "examples/pytorch/language-modeling",
        "launch: {script: run_clm.py}\nmodel_name_or_path: openai-community/gpt2\ntrain_file: data/train.txt\n"
        "do_train: true\ndo_eval: false\nlearning_rate: 5e-5\noutput_dir: ${EXPCOMPILE_RUN_DIR}/model\n",
        ["data/train.txt", "models/gpt2/config.json"],
        [
            "",
            "~train_file +dataset_name=Salesforce/wikitext +dataset_config_name=wikitext-2-raw-v1 +bf16=true",
            "model_name_or_path=models/gpt2 +use_fast_tokenizer=false +report_to=none launch.num_gpus=2",
            "-m learning_rate=1e-4,1e-5 +lr_scheduler_type=cosine,linear",
        ],
        [
            *of_the_code("run_clm.py", "def main():", "math"),
            Mistake("misspelt flag", "+per_device_train_batchsize=4", "batchsize"),
            Mistake("flag of an older release", "+evaluation_strategy=steps", "evaluation_strategy"),
            Mistake("wrong type", "+block_size=1k", "1k"),
            Mistake("wrong choice", "+lr_scheduler_type=cosin", "cosin"),
            Mistake("missing data", "train_file=data/trian.txt", "trian"),
            Mistake("missing model", "model_name_or_path=models/gpt3", "gpt3"),
            Mistake("no such conda environment", "env.conda_env=no-such-env", "no-such-env"),
            Mistake("value that the code refuses", "~train_file", "dataset name"),
        ],
    ),
    # github.com/tshu-w/lightning-template: LightningCLI
    "lightning-template": Project(
        ".",
        "launch: {module: src.utils.lit_cli, config_style: flags, args: [fit]}\nconfig: configs/mnist.yaml\n",
        ["old/last.ckpt"],
        [
            "",
            "config=configs/mrpc.yaml +trainer.enable_progress_bar=false",
            "launch.args=[test] +trainer.accelerator=cpu launch.num_gpus=0 +data.init_args.pin_memory=false",
            "-m +model.learning_rate=0.1,0.01 +seed_everything=1,2",
        ],
        [
            *of_the_code("src/models/mnist_model.py", "class MNISTModel(L.LightningModule):", "torch"),
            Mistake("misspelt flag", "+trainer.max_epoch_count=3", "max_epoch_count"),
            Mistake("unknown keyword", "+model.init_args.lr=0.1", "lr"),
            Mistake("wrong type", "+data.batch_size=big", "batch_size"),
            Mistake("wrong subcommand", "launch.args=[train]", "train"),
            Mistake("misspelt class_path", "", "MNISTModle", ("configs/mnist.yaml", "MNISTModel", "MNISTModle")),
            Mistake("missing checkpoint", "+ckpt_path=old/lats.ckpt", "lats"),
            Mistake("idle GPU", "+trainer.accelerator=cpu", "idle-resources"),
            Mistake("value that the code refuses", "+trainer.strategy=dpp", "dpp"),
        ],
    ),
    # github.com/bwconrad/vit-finetune: LightningCLI, with no `__main__` guard
    "vit-finetune": Project(
        ".",
        "launch:\n  script: main.py\n  config_style: flags\n  args: [fit]\nconfig: configs/full/cifar10.yaml\n",
        ["data/x", "old/weights.ckpt"],
        [
            "",
            "config=configs/lora/pets37-r8.yaml +model.lr=0.05 +model.from_scratch=false",
            "+model.weights=old/weights.ckpt +trainer.accelerator=cpu launch.num_gpus=0",
            "-m +model.lr=0.1,0.01",
        ],
        [
            *of_the_code("src/model.py", "class ClassificationModel(pl.LightningModule):", "torch"),
            Mistake("misspelt flag", "+model.learning_rate=0.1", "learning_rate"),
            Mistake("wrong type", "+data.batch_size=big", "batch_size"),
            Mistake("wrong subcommand", "launch.args=[train]", "train"),
            Mistake("missing config", "config=configs/full/cifar1.yaml", "cifar1.yaml"),
            Mistake("misspelt class_path", "", "CSVLoger", ("configs/full/cifar10.yaml", "CSVLogger", "CSVLoger")),
            Mistake("missing weights", "+model.weights=old/wieghts.ckpt", "wieghts"),
            Mistake("GPU without one", "launch.num_gpus=0", "no GPU"),
            Mistake("value that the code refuses", "+model.model_name=vit-b17", "vit-b17"),
        ],
    ),
    # github.com/vwxyzjn/cleanrl: tyro
    "cleanrl": Project(
        ".",
        "launch: {script: cleanrl/dqn.py, config_style: flags}\nenv: {vars: {PYTHONPATH: .}}\n"
        "env_id: CartPole-v1\nseed: 1\ntrack: false\n",
        [],
        [
            "",
            "+cuda=false +torch_deterministic=false launch.num_gpus=0",
            "launch.script=cleanrl/ppo.py +anneal_lr=false +target_kl=0.02",
            "-m seed=1,2,3 +gamma=0.9,0.99",
        ],
        [
            *of_the_code("cleanrl/dqn.py", "class Args:", "random"),
            Mistake("misspelt flag", "+learning_rat=0.1", "learning.rat"),
            Mistake("another script's flag", "+clip_coef=0.2", "clip.coef"),
            Mistake("wrong type", "+total_timesteps=1e6", "total.timesteps"),
            Mistake("one bad value in a sweep", "-m seed=1,2,x", "seed"),
            Mistake("idle GPU", "+cuda=false", "idle-resources"),
            Mistake("no such venv", "env.venv=.vnev", "vnev"),
            Mistake("misspelt script", "launch.script=cleanrl/dnq.py", "dnq"),
            Mistake("value that the code refuses", "env_id=CartPol-v1", "CartPol-"),
        ],
    ),
    # github.com/NVlabs/stylegan2-ada-pytorch: click
    "stylegan2-ada-pytorch": Project(
        ".",
        "launch: {script: train.py, config_style: flags}\noutdir: runs\ndata: datasets/faces.zip\nmirror: true\n",
        ["datasets/faces.zip", "old/network.pkl"],
        [
            "",
            "mirror=false +cfg=paper256 +metrics=none +resume=ffhq256",
            "+resume=old/network.pkl +gpus=2 launch.num_gpus=2 launch.procs_per_node=1",
            "-m +gamma=1,10 +aug=ada,noaug",
        ],
        [
            *of_the_code("training/training_loop.py", "def save_image_grid(img, fname, drange, grid_size):", "time"),
            Mistake("misspelt flag", "+batch_size=32", "batch.size"),
            Mistake("wrong choice", "+cfg=paper128", "paper128"),
            Mistake("wrong type", "+kimg=5k", "5k"),
            Mistake("required flag left out", "~outdir", "outdir"),
            Mistake("missing data", "data=datasets/face.zip", "face.zip"),
            Mistake("missing checkpoint", "+resume=old/netwrok.pkl", "netwrok"),
            Mistake("unwritable output", "outdir=/proc/runs", "/proc"),
            Mistake("value that the code refuses", "+gpus=3 launch.num_gpus=3 launch.procs_per_node=1", "power of two"),
        ],
    ),
    # github.com/pytorch/examples: argparse
    "examples": Project(
        "imagenet",
        "launch: {script: main.py, config_style: flags, args: [imagenet]}\narch: resnet50\npretrained: false\n",
        ["imagenet/train/x", "old/checkpoint.pth.tar"],
        [
            "",
            "+resume=old/checkpoint.pth.tar +evaluate=true +batch-size=64",
            "launch.args=[] +dummy=true +no-accel=true launch.num_gpus=0",
            "-m +lr=0.1,0.01 arch=resnet18,alexnet",
        ],
        [
            *of_the_code("main.py", "def main():", "random"),
            Mistake("misspelt flag", "+epocs=3", "epocs"),
            Mistake("wrong choice", "arch=resnet51", "resnet51"),
            Mistake("wrong type", "+epochs=1.5", "epochs"),
            Mistake("stray argument", "launch.args=[imagenet,val]", "val"),
            Mistake("missing data", "launch.args=[./imagnet]", "imagnet"),
            Mistake("missing checkpoint", "+resume=old/checkpont.pth.tar", "checkpont"),
            Mistake("no such interpreter", "launch.python=python2.6", "python2.6"),
            Mistake("unwritable output", "launch.output_dir=/proc/runs", "/proc"),
        ],
    ),
}
FINDING = re.compile(r"(?m)^.*?: (error|warning): (.*(?:\n {4}[^\d|].*)*)")


def submit(folder, overrides):
    """Whether it was refused, each error and warning, and all that was printed."""
    expcompile, options = [sys.executable, "-m", "expcompile"], {"cwd": folder, "capture_output": True, "text": True}
    done = subprocess.run([*expcompile, "submit", "trial.yaml", "slurm.hold=true", *overrides.split()], **options)
    if not done.returncode:
        subprocess.run([*expcompile, "cancel"], check=True, **options)
    if done.returncode not in (0, 2, 3) or "internal error" in done.stderr:
        raise SystemExit(done.stderr)
    return bool(done.returncode), FINDING.findall(done.stderr), done.stderr


def try_mistake(folder, mistake):
    file, old, new = mistake.edit or ("trial.yaml", "", "")
    before = (folder / file).read_text()
    assert old in before, f"{file} has no {old!r}"
    (folder / file).write_text(before.replace(old, new, 1))
    _, findings, printed = submit(folder, mistake.overrides)
    (folder / file).write_text(before)
    levels = {level for level, message in findings if re.search(mistake.said, message)}
    return "refused" if "error" in levels else "warned of" if levels else "missed", printed


def trial(name, project, folder, only):
    counts = Counter()
    (folder / "trial.yaml").write_text(project.experiment)
    for path in project.data:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    for number, case in enumerate([*project.sound, *project.mistakes]):
        if only and str(number) not in only:
            continue
        if isinstance(case, Mistake):
            outcome, printed = try_mistake(folder, case)
        else:
            is_refused, findings, printed = submit(folder, case)
            outcome = "false refusal" if is_refused else "false warning" if findings else "silent"
        counts[outcome] += 1
        print(f"{name}:{number} {case.name if isinstance(case, Mistake) else f'sound ({case})'}: {outcome}", flush=True)
        if only or outcome.startswith(("false", "missed")):
            print(re.sub(r"(?m)^", "    ", printed.rstrip()), flush=True)
    return counts


def main(checkouts, *chosen):
    total = Counter()
    os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}
    for name, _, only in (word.partition(":") for word in chosen or PROJECTS):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
            folder = shutil.copytree(Path(checkouts, name, PROJECTS[name].folder), Path(scratch, "project"))
            total += (counts := trial(name, PROJECTS[name], folder, only and only.split(",")))
        print(f"{name}: {dict(counts)}\n")
    print(f"In all: {dict(total)}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else print(__doc__)
