"""Timing whole processes side by side."""

import compileall
import os
import random
import statistics
import subprocess
import time
from typing import NamedTuple

import expcompile

# pip has done this for the peers, but does not for an editable install.
compileall.compile_dir(os.path.dirname(expcompile.__file__), quiet=1)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def once(command, **options):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def rounds_of(commands, rounds, **options):
    """What each command cost in each round. One more round warms the caches first.

    They take turns in a shuffled order, since each leaves the caches colder or warmer for the next.
    """
    costs, chance = {name: [] for name in commands}, random.Random(0)
    for _ in range(rounds + 1):
        for name, command in chance.sample(list(commands.items()), len(commands)):
            costs[name].append(once(command, **options))
    return {name: found[1:] for name, found in costs.items()}


def side_by_side(commands, rounds, **options):
    """Each command's median time and peak memory."""
    return {
        name: Cost(statistics.median(cost.seconds for cost in found), max(cost.megabytes for cost in found))
        for name, found in rounds_of(commands, rounds, **options).items()
    }
