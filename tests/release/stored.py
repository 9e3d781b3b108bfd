"""The projects whose run folders are kept in format-1.tar.xz, and the places where they are unpacked."""

import itertools
from pathlib import Path

# A run folder holds absolute paths, so each project goes back to where it was when the release ran it.
HOME = Path("/tmp/expcompile-stored-runs")
ARCHIVE = Path(__file__).with_name("format-1.tar.xz")

TASKS = {
    "single": ["train"],
    "sweep": ["seed1", "seed2", "seed3"],
    "pipeline": ["shard0", "shard1", "train", "evaluate"],
}
# The task that fails or is interrupted, and those that are then left to run.
TROUBLED = {"single": "train", "sweep": "seed2", "pipeline": "train"}
LEFT = {"single": ["train"], "sweep": ["seed2"], "pipeline": ["evaluate", "train"]}

CASES = list(itertools.product(TASKS, ("local", "submitted", "by_hand"), ("finished", "failed", "half_done")))
EXTRAS = [
    ("hydra_sweep", "submitted", "failed"),
    ("snapshot", "submitted", "failed"),
    ("requeue", "submitted", "failed"),
]
for kind, like in (("hydra_sweep", "sweep"), ("snapshot", "single"), ("requeue", "single")):
    TASKS[kind], TROUBLED[kind], LEFT[kind] = TASKS[like], TROUBLED[like], LEFT[like]


def folder_of(kind, how, ending):
    """It holds `project`, and beside it `started`, a line for each task that began, and the files that steer them."""
    return HOME / f"{kind}-{how}-{ending}"
