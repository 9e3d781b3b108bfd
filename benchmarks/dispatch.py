"""What the dispatcher costs a point while GPUs are free, beside a plain loop with the same query.

    python benchmarks/dispatch.py [--points 200] [--gpus 8] [--repeats 5]

Every side asks the tests' stand-in nvidia-smi once a point and starts an empty command in the background. The
compiled sweep also gives each point its folder, log, checks and status, and clears up after it.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import expcompile

ROOT = Path(__file__).resolve().parents[1]

PLAIN = """
for ((n = 0; n < POINTS; n++)); do
  readings=$(nvidia-smi --query-gpu=index,memory.free,memory.total,utilization.gpu \\
    --format=csv,noheader,nounits)
  true &
done
wait
"""

# The load is read for every point, but the limits are set so that a busy machine holds none back.
DISPATCHED = """
local_max_cpu=100 local_max_ram=100 dispatch_total=$POINTS
source "$LIBRARY"
for ((n = 0; n < POINTS; n++)); do dispatch "point $n" "$n.log" 1 true; done
dispatch_finish
"""


def seconds(script: str, env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(["bash", "-c", script], env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description="The dispatcher's cost for each point.")
    parser.add_argument("--points", type=int, default=200)
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        readings = Path(folder, "gpus")
        readings.write_text("".join(f"{index} 80000 81920 0\n" for index in range(args.gpus)))
        env = {
            "PATH": f"{ROOT / 'tests/stand_ins'}{os.pathsep}{os.environ['PATH']}",
            "LIBRARY": str(ROOT / "templates/lib/gpu_utility.sh"),
            "POINTS": str(args.points),
            "STAND_IN_GPUS": str(readings),
            "EXPCOMPILE_LOCK_DIR": folder,
        }
        sweep = {"grid": {"n": list(range(args.points))}}
        launch = {"command": ["true"], "output_dir": folder, "local": {"max_cpu": 100, "max_ram": 100}, "sweep": sweep}
        Path(folder, "script.sh").write_text(expcompile.load({"launch": launch, "n": 0}, site="generic").script())
        sides = (PLAIN, DISPATCHED, 'bash "$EXPCOMPILE_LOCK_DIR/script.sh"')
        # In turns, so that a change in the machine's load falls on every side.
        rounds = [[seconds(side, env) for side in sides] for _ in range(args.repeats)]

    plain, dispatched, compiled = (1000 * statistics.median(side) / args.points for side in zip(*rounds, strict=True))
    print(f"{args.points} points, {args.gpus} stand-in GPUs, median of {args.repeats} rounds")
    print(f"plain loop      {plain:6.1f} ms a point")
    for side, cost in (("dispatcher", dispatched), ("compiled sweep", compiled)):
        print(f"{side:15} {cost:6.1f} ms a point, {cost - plain:.1f} more (target: under 50 more)")


if __name__ == "__main__":
    main()
