"""`expcompile results` over 1,000 points of 10,000 rows, beside a pandas loop over the same files.

`results.py POINTS ROUNDS` tries another size. One real point is run, and the others are made like it.
The files have the layout of Lightning's metrics.csv: val/loss in every hundredth row, and train/loss in the others.
Both sides find each point's values at its last step, or at its best.
"""

import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import once

import expcompile

POINTS, ROUNDS = map(int, sys.argv[1:] or (1000, 3))
PANDAS = """
import glob, sys, pandas
run, at, metric = sys.argv[1:]
rows = []
for path in glob.glob(run + "/points/*/lightning_logs/version_0/metrics.csv"):
    frame = pandas.read_csv(path)
    rows.append(frame.ffill().iloc[frame[metric].idxmin() if at == "best" else -1])
print(pandas.DataFrame(rows)[metric].min())
"""


def metrics(rows, chance):
    lines = (
        f"{step // 100},{step},,,{chance.random()},{chance.random()}\n"
        if step % 100 == 99
        else f"{step // 100},{step},{chance.random()},{chance.random()},,\n"
        for step in range(rows)
    )
    return "epoch,step,train/acc,train/loss,val/acc,val/loss\n" + "".join(lines)


def sweep(folder, points, rows):
    from expcompile.plan.tasks import table

    def load(count):
        launch = {"command": ["true"], "config_style": "none", "num_gpus": 0, "workdir": folder}
        sweep = {"sweep": {"grid": {"seed": f"range({count})"}}, "local": {"constrain_total": False}}
        return expcompile.load({"launch": launch | sweep, "seed": 0})

    os.mkdir(folder)
    (run := load(1).start("local")).wait()
    tasks, real, chance = load(points).plan.tasks, Path(run.tasks()[0].folder), random.Random(0)
    (run.path / "units.tsv").write_text(table(tasks))
    for task in tasks[1:]:
        shutil.copytree(real, run.path / task.folder)
    texts = [metrics(rows, chance) for _ in range(10)]
    for task in tasks:
        (logs := run.path / task.folder / "lightning_logs/version_0").mkdir(parents=True)
        (logs / "metrics.csv").write_text(chance.choice(texts), newline="\r\n")
    best = expcompile.read_results(run, metric="val/loss", goal="min", at="best").best.metrics["val/loss"]
    return run.path, best


def timed(command):
    """Seconds on the clock, seconds of all processors, and megabytes."""
    before = sum(os.times()[2:4])
    seconds, megabytes = once(command)
    return seconds, sum(os.times()[2:4]) - before, megabytes


def ours(run, at, metric, is_first=True):
    if is_first:
        (run / ".results.json").unlink(missing_ok=True)
    return timed(
        [Path(sys.executable).with_name("expcompile"), "results", run, "--min", "--at", at, "--metric", metric]
    )


with tempfile.TemporaryDirectory() as scratch:
    os.environ["XDG_STATE_HOME"] = scratch
    with multiprocessing.get_context("fork").Pool(1) as pool:  # a process's peak memory starts from its parent's
        (run, best), (short, _) = pool.starmap(sweep, [(f"{scratch}/{rows}", POINTS, rows) for rows in (10_000, 100)])
    theirs = [sys.executable, "-c", PANDAS, run]
    assert abs(float(subprocess.check_output([*theirs, "best", "val/loss"])) - best) < 1e-12
    print(f"results of {POINTS:,} points x 10,000 rows, median of {ROUNDS}")
    for asked in (("last", "val/loss"), ("best", "val/loss"), ("best", "train/loss")):
        rounds = [(timed([*theirs, *asked]), ours(run, *asked), ours(run, *asked, False)) for _ in range(ROUNDS)]
        costs = [list(map(statistics.median, zip(*case, strict=True))) for case in zip(*rounds, strict=True)]
        print(*asked)
        for name, (seconds, cpu, megabytes) in zip(("pandas loop", "first call", "second call"), costs, strict=True):
            ratio = seconds / costs[0][0]
            print(f"  {name:12}{seconds:6.2f} s  {ratio:5.3f} x pandas  {cpu:6.2f} s of CPU  {megabytes:4.0f} MB")
    print(f"With 100 rows a point, the first call takes {ours(short, 'best', 'val/loss')[2]:.0f} MB")
