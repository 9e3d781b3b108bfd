"""`expcompile results` over 1,000 points of 10,000 rows, beside a pandas loop over the same files.

`results.py POINTS ROUNDS` tries another size. One real point is run, and the others are made like it.
The files have the layout of Lightning's metrics.csv. Both sides find each point's values at its lowest val/loss,
which is in every hundredth row. train/loss is in all the others, and costs pandas no more.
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
rows = []
for path in glob.glob(sys.argv[1] + "/points/*/lightning_logs/version_0/metrics.csv"):
    frame = pandas.read_csv(path)
    best = frame[sys.argv[2]].idxmin()
    rows.append({"path": path, **frame.ffill().iloc[best]})
print(pandas.DataFrame(rows)[sys.argv[2]].min())
"""
BARE = """
import glob, sys, pandas
for path in glob.glob(sys.argv[1] + "/points/*/lightning_logs/version_0/metrics.csv"):
    pandas.read_csv(path)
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


def ours(run, *options):
    return [Path(sys.executable).with_name("expcompile"), "results", run, "--min", "--at", "best", *options]


def first_call(run, metric="val/loss"):
    (run / ".results.json").unlink(missing_ok=True)
    return once(ours(run, "--metric", metric))


with tempfile.TemporaryDirectory() as scratch:
    os.environ["XDG_STATE_HOME"] = scratch
    with multiprocessing.get_context("fork").Pool(1) as pool:  # a process's peak memory starts from its parent's
        (run, best), (short, _) = pool.starmap(sweep, [(f"{scratch}/{rows}", POINTS, rows) for rows in (10_000, 100)])
    theirs = [sys.executable, "-c", PANDAS, run]
    assert abs(float(subprocess.check_output([*theirs, "val/loss"])) - best) < 1e-12
    cases = {
        "pandas loop": lambda: once([*theirs, "val/loss"]),
        "read_csv alone": lambda: once([sys.executable, "-c", BARE, run]),
        "first call": lambda: first_call(run),
        "second call": lambda: once(ours(run, "--metric", "val/loss")),
        "first call, train/loss": lambda: first_call(run, "train/loss"),
        "first call, 100 rows": lambda: first_call(short),
    }
    rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]

seconds = {name: statistics.median(costs[name].seconds for costs in rounds) for name in cases}
print(f"results of {POINTS:,} points x 10,000 rows, median of {ROUNDS}")
for name in cases:
    ratio, megabytes = seconds[name] / seconds["pandas loop"], max(costs[name].megabytes for costs in rounds)
    print(f"  {name:24}{seconds[name]:6.2f} s  {ratio:5.3f} x pandas  {megabytes:4.0f} MB")
print(f"  the second call is {seconds['first call'] / seconds['second call']:.1f} x as fast as the first")
