"""What the copy of the code adds to `submit`, in a project of source files beside many more data files.

The first copy is timed once, with an empty cache, so it includes compiling the preloaded library.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import once, side_by_side

SUBMIT = [Path(sys.executable).with_name("expcompile"), "submit", "x.yaml"]
SOURCE = "def layer_{0}(x):\n    return x + {0}\n" * 100


def make_project(root, sources, data):
    """Packages of 20 modules, and data in folders of 1,000 files. Git tracks the code."""
    for number in range(sources):
        path = root / f"src/lib/part_{number // 20}/{f'module_{number}' if number % 20 else '__init__'}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SOURCE.format(number))
    for number in range(data):
        if number % 1000 == 0:
            (folder := root / f"data/shard_{number // 1000}").mkdir(parents=True)
        os.close(os.open(f"{folder}/{number}.{('jpg', 'json')[number % 2]}", os.O_CREAT))
    (root / "train.py").write_text("")
    (root / ".gitignore").write_text("data\n")
    (root / "x.yaml").write_text("launch: {num_gpus: 0}\nslurm: {hold: true, job_name: snapshot-benchmark}\n")
    git = "git init -q && git add -A && git -c gc.auto=0 -c user.name=b -c user.email=b@example.org commit -qm code"
    subprocess.run(git, shell=True, cwd=root, check=True)


def measure(root, rounds):
    in_place = [*SUBMIT, "launch.snapshot=false"]
    once(in_place, cwd=root)
    first = once(SUBMIT, cwd=root).seconds
    edit = ["bash", "-c", 'echo "# $RANDOM" >>train.py; exec "$@"', "bash"]
    costs = side_by_side({"in place": [*edit, *in_place], "later": [*edit, *SUBMIT]}, rounds, cwd=root)
    base, later = costs["in place"].seconds, costs["later"].seconds
    print(f"  in place {base:5.2f} s   first copy {first - base:+5.2f} s   after an edit {later - base:+5.2f} s")


if not shutil.which("sbatch"):
    sys.exit("this needs the Slurm lab")
for scale, rounds in ((1, 9), (10, 3)):
    print(f"{2000 * scale:,} source files beside {100_000 * scale:,} data files, median of {rounds}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        try:
            make_project(Path(scratch), 2000 * scale, 100_000 * scale)
            measure(Path(scratch), rounds)
        finally:
            subprocess.run(["scancel", "--me", "--name=snapshot-benchmark"])
