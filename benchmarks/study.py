"""How long 1,000 points of three stages take to reach Slurm's queue, beside 1,000 points of one.

    python benchmarks/study.py [--repeats 2] [--points 1000]

Each figure is for a whole `expcompile submit`, with its checks. The jobs are held, and then cancelled. Slurm remembers
them for some minutes, and counts them towards MaxJobCount, so there are few repeats.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import once

ONE = "args: {seed: '${seed}'}"
THREE = """stages:
    - {name: train, args: {seed: '${seed}', out: '${stage:train}'}}
    - {name: evaluate, args: {model: '${stage:train}'}}
    - {name: export, args: {model: '${stage:train}', scores: '${stage:evaluate}'}}"""


def queue_once(folder, name, program, points, stages):
    launch = f"script: main.py\n  config_style: none\n  num_gpus: 0\n  sweep: {{grid: {{seed: range({points})}}}}"
    (folder / "sweep.yaml").write_text(f"launch:\n  {launch}\n  {program}\nslurm: {{hold: true, time: 5m}}\nseed: 0\n")
    names = ",".join([name, *(f"{name}.{stage}" for stage in ("train", "evaluate", "export"))])
    listing = ["squeue", "--me", "-hrn", names, "-o", "%F"]
    try:
        cost = once([sys.executable, "-m", "expcompile", "submit", "sweep.yaml", f"name={name}"], cwd=folder)
    finally:
        jobs = subprocess.check_output(listing, text=True).split()
        subprocess.run(["scancel", *sorted(set(jobs), key=int, reverse=True)], check=bool(jobs))
    if len(jobs) != points * stages:
        sys.exit(f"{len(jobs)} jobs were queued, not {points * stages}")
    return cost.seconds, len(set(jobs))


def main():
    parser = argparse.ArgumentParser(description="Queueing a swept pipeline.")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--points", type=int, default=1000)
    args = parser.parse_args()
    if not shutil.which("sinfo") or subprocess.run(["sinfo"], capture_output=True).returncode:
        print("not measured, since Slurm does not answer here")
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, name = Path(scratch), f"study-benchmark-{os.getpid()}"
        os.environ["XDG_STATE_HOME"] = scratch
        (folder / "main.py").write_text("")
        sides, rounds = {1: ONE, 3: THREE}, {1: [], 3: []}
        for points in (2, *[args.points] * args.repeats):  # the first round warms the caches
            for stages, program in sides.items():
                rounds[stages].append(queue_once(folder, name, program, points, stages))
    seconds = {stages: statistics.median(time for time, _ in found[1:]) for stages, found in rounds.items()}
    for stages, found in rounds.items():
        print(f"{args.points:,} points of {stages} stage(s)  {seconds[stages]:5.2f} s  {found[-1][1]} calls of sbatch")
    print(f"three stages / one  {seconds[3] / seconds[1]:.2f}  (target: at most 3)")


if __name__ == "__main__":
    main()
