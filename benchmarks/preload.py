"""What the snapshot's preloaded library adds to starting a program and to opening a file."""

import os
import subprocess
import tempfile
from pathlib import Path

from measuring import side_by_side

from expcompile.snapshot import store

OPENS = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) { for (int n = atoi(words[2]); n--;) close(open(words[1], O_RDONLY)); }
"""
CASES = {
    "start a program": ("for ((n = 0; n < {0}; n++)); do /bin/true; done", 500),
    "open a data file": ("./opens data/0.jpg {0}", 200_000),
    "open a config": ("./opens a.json {0}", 20_000),
}

with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.mkdir("data")
    for name in ("data/0.jpg", "a.json", *(f"module_{number}.py" for number in range(2000))):
        Path(name).write_text("1\n" * 500)
    subprocess.run(["gcc", "-xc", "-", "-o", "opens"], input=OPENS, text=True, check=True)
    snapshot = store.surveyed(store.Sources([scratch], [scratch], [], [], []), f"{scratch}/outputs/.snapshots")
    store.take(snapshot)
    start = f"source {snapshot.copy}/.expcompile/task.sh; read_as_submitted {snapshot.copy}; expcompile_preload on;"
    print("a snapshot of 2,000 files, median of 7")
    for case, (code, count) in CASES.items():
        commands = {"without": code.format(count), "with": start + code.format(count)}
        costs = side_by_side({name: ["bash", "-ec", text] for name, text in commands.items()}, 7)
        plain, loaded = (costs[name].seconds / count * 1e6 for name in commands)
        print(f"  {case:18} {plain:7.1f} µs without, {loaded:7.1f} µs with   {loaded / plain:.2f}x")
