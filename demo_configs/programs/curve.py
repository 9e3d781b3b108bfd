"""A small study: make points on a curve, fit a polynomial to them, score it, and print the mean scores.

Training is data-parallel: each rank takes a share of the points, and the ranks add up their gradients.
"""

import argparse
import json
import math
import os
import random
import statistics
from pathlib import Path


def prepare(args):
    draw = random.Random(0).uniform
    for split, count in (("train", 200), ("test", 100)):
        points = [(x, math.sin(3 * x) + draw(-0.1, 0.1)) for x in (draw(-1, 1) for _ in range(count))]
        (args.out / f"{split}.json").write_text(json.dumps(points))


def predict(weights, x):
    return sum(weight * x**power for power, weight in enumerate(weights))


def summed_over_ranks(values):
    import torch

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    total = torch.tensor(values, dtype=torch.float64)
    torch.distributed.all_reduce(total)
    return total.tolist()


def train(args):
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    points, draws = json.loads(args.data.read_text()), random.Random(args.seed)
    weights = [draws.gauss(0, 1) for _ in range(args.degree + 1)]
    for _ in range(args.steps):
        errors = [(x, predict(weights, x) - y) for x, y in draws.sample(points, 32)[rank::ranks]]
        gradient = [sum(error * x**power for x, error in errors) / 32 for power in range(len(weights))]
        gradient = summed_over_ranks(gradient) if ranks > 1 else gradient
        weights = [weight - slope for weight, slope in zip(weights, gradient, strict=True)]
    if rank == 0:
        args.out.write_text(json.dumps(weights))


def evaluate(args):
    weights, points = json.loads(args.model.read_text()), json.loads(args.data.read_text())
    error = statistics.mean((predict(weights, x) - y) ** 2 for x, y in points)
    args.out.write_text(json.dumps({"test_error": error}))


def table(args):
    errors = {}
    for folder in args.scores.iterdir():
        point = json.loads((folder / "point.json").read_text())
        others = " ".join(f"{key}={value}" for key, value in point.items() if key != "seed")
        errors.setdefault(others or "all", []).append(json.loads((folder / "metrics.json").read_text())["test_error"])
    for name, values in sorted(errors.items()):
        print(f"{name}: mean test error {statistics.mean(values):.4f} over {len(values)} seeds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", choices=["prepare", "train", "evaluate", "table"], required=True)
    for name in ("--data", "--model", "--scores", "--out"):
        parser.add_argument(name, type=Path)
    for name in ("--seed", "--degree", "--steps"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    {"prepare": prepare, "train": train, "evaluate": evaluate, "table": table}[arguments.step](arguments)
