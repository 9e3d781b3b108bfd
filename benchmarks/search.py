"""A search of trials of unequal length, beside Hydra's Optuna sweeper with its submitit launcher. It needs the lab.

    python benchmarks/search.py [--trials 32] [--parallel 4] [--peer PYTHON]

Both sides run the same Hydra app, at the same time, on a cluster that has room for both. Trial N sleeps equally long
on either side: the lengths are spread evenly on a log scale from --shortest to --longest, and shuffled. The sweeper
pins an old Optuna, so it gets an environment of its own unless --peer names one.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import once

PEER = ["hydra-core==1.3.2", "hydra-optuna-sweeper==1.2.0", "hydra-submitit-launcher==1.2.0"]
APP = """
import time
import hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    time.sleep(config.lengths[int(HydraConfig.get().job.num)])
    open(config.ended, "a").write("x")
    return (config.x - 0.3) ** 2

if __name__ == "__main__":
    main()
"""
FILE = """
launch:
  script: app.py
  python: {python}
  num_gpus: 0
  sweep:
    search: {{metric: return, goal: min, trials: {trials}, parallel: {parallel}, space: {{x: "interval(0, 1)"}}}}
slurm: {{time: 10m}}
"""


def peer_python(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([f"{folder}/bin/pip", "install", "--quiet", *PEER], check=True)
    return f"{folder}/bin/python"


def without_overhead(lengths, parallel):
    """The time in batches, and with each trial taking the first free slot."""
    slots = [0.0] * parallel
    for length in lengths:
        slots[slots.index(min(slots))] += length
    return sum(max(lengths[first : first + parallel]) for first in range(0, len(lengths), parallel)), max(slots)


def main():
    parser = argparse.ArgumentParser(description="A search, beside Hydra's Optuna sweeper.")
    for name, default in {"trials": 32, "parallel": 4, "shortest": 1, "longest": 30, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--peer", help=f"a Python that has {', '.join(PEER)}")
    args = parser.parse_args()
    lengths = [args.shortest * (args.longest / args.shortest) ** (n / (args.trials - 1)) for n in range(args.trials)]
    random.Random(args.seed).shuffle(lengths)

    with tempfile.TemporaryDirectory() as top:
        python, folder = args.peer or peer_python(f"{top}/peer"), Path(top, "project")
        (folder / "conf").mkdir(parents=True)
        (folder / "app.py").write_text(APP)
        (folder / "conf/config.yaml").write_text(f"x: 0.5\nended: ''\nlengths: {lengths}\n")
        (folder / "search.yaml").write_text(FILE.format(python=python, trials=args.trials, parallel=args.parallel))
        sweeper = f"hydra/sweeper=optuna hydra.sweeper.n_trials={args.trials} hydra.sweeper.n_jobs={args.parallel}"
        commands = {
            "sweeper": [python, "app.py", "-m", "hydra/launcher=submitit_slurm", *sweeper.split(), "x=interval(0,1)"],
            "expcompile": [sys.executable, "-m", "expcompile", "submit", "--wait", "search.yaml"],
        }
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(once, [*words, f"ended={top}/{side}"], cwd=folder) for side, words in commands.items()]
        theirs, ours = (run.result().seconds for run in runs)
        assert [len(Path(top, side).read_text()) for side in commands] == [args.trials] * 2

    batches, slots = without_overhead(lengths, args.parallel)
    print(f"{args.trials} trials of {args.shortest} to {args.longest} s, {args.parallel} at once")
    print(f"Optuna sweeper and submitit launcher {theirs:6.1f} s ({batches:.1f} s of sleep in batches)")
    print(f"expcompile                           {ours:6.1f} s ({slots:.1f} s of sleep in slots)")
    print(f"{theirs / ours:.2f} times as soon (target: 1.5)")


if __name__ == "__main__":
    main()
