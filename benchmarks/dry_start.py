"""`submit` with its dry start: the first beside the app's own start, and a later one beside the last release.

All are whole processes. sbatch is a stand-in that answers at once, which leaves the cluster's time out of both sides.
The arguments choose programs, and the number of rounds: `python benchmarks/dry_start.py hydra 3`.
"""

import compileall
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import once

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "3c51a962987a8f2dfcbd0542dc9dab8ac91edb9a"
GUARD = "if __name__ == '__main__':\n    "
ARGPARSE = f"""import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
{GUARD}parser.parse_args()
"""
HYDRA = f"""import hydra, torch
@hydra.main("conf", "config", "1.3")
def main(config):
    hydra.utils.instantiate(config.optimizer, hydra.utils.instantiate(config.model).parameters())
{GUARD}main()
"""
CONFIG = """lr: 0.1
model: {_target_: torch.nn.Linear, in_features: 1, out_features: 1}
optimizer: {_target_: torch.optim.Adam, lr: "${lr}"}
"""
TRANSFORMERS = f"""from transformers import HfArgumentParser, Trainer, TrainingArguments
{GUARD}HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
"""
# Each has its source, its style, the key that varies, and how it starts by itself. Its imports hold its targets.
PROGRAMS = {
    "plain": (ARGPARSE, "flags", "lr", ["--help"]),
    "hydra": (HYDRA, "hydra", "lr", ["--cfg", "job"]),
    "transformers": (TRANSFORMERS, "flags", "learning_rate", ["--help"]),
}


def measure(folder, release, source, style, key, own_arguments, rounds):
    (folder / "conf").mkdir(parents=True)
    (folder / "conf/config.yaml").write_text(CONFIG)
    (folder / "train.py").write_text(source)
    (folder / "cfg.yaml").write_text(f"launch: {{script: train.py, config_style: {style}}}\n{key}: 0.1\n")
    cache, values = folder.with_suffix(".cache"), itertools.count(1)
    options = {"cwd": folder, "env": {**os.environ, "XDG_CACHE_HOME": str(cache)}}

    def submit(*start):
        return once([*start, "submit", "cfg.yaml", "--no-live", f"{key}=0.{next(values)}1"], **options).seconds

    times = []
    for _ in range(rounds + 1):  # the first warms the disk's cache
        shutil.rmtree(cache, ignore_errors=True)
        own = once([sys.executable, "train.py", *own_arguments], **options).seconds
        first = submit(expcompile)
        pairs = [(submit(expcompile), submit(sys.executable, release)) for _ in range(3)]
        times.append((own, first, *map(statistics.median, zip(*pairs, strict=True))))
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


expcompile = Path(sys.executable).with_name("expcompile")
rounds = next((int(word) for word in sys.argv[1:] if word.isdigit()), 5)
with tempfile.TemporaryDirectory() as scratch:
    old, tools = Path(scratch, "release"), Path(scratch, "bin")
    old.mkdir(), tools.mkdir()
    subprocess.run(f"git -C '{ROOT}' archive {RELEASE} expcompile templates | tar -x", shell=True, cwd=old, check=True)
    compileall.compile_dir(old, quiet=1)
    (old / "start.py").write_text("from expcompile.cli import run_and_exit\nrun_and_exit()\n")
    (tools / "sbatch").write_text("#!/bin/sh\necho $$\n")
    (tools / "sbatch").chmod(0o755)
    os.environ |= {"PATH": f"{tools}:{expcompile.parent}:{os.environ['PATH']}", "SLURM_CONF": os.devnull}
    os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
    print(f"Seconds, median of {rounds}")
    print(f"  {'program':14}{'its own':>8}{'first':>8}{'more':>8}{'later':>8}{'release':>8}{'ratio':>7}")
    for name in [word for word in sys.argv[1:] if word in PROGRAMS] or PROGRAMS:
        own, first, later, before = measure(Path(scratch, name), old / "start.py", *PROGRAMS[name], rounds)
        print(f"  {name:14}{own:8.2f}{first:8.2f}{first - own:+8.2f}{later:8.3f}{before:8.3f}{later / before:7.2f}")
