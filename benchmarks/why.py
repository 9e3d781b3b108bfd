"""`expcompile why` on a long log, beside `grep -c Error`. The argument is its size in MB (1000).

This is the worst case: all ranks share one log, the cause is in its first lines, and it ends with a witness.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import side_by_side

import expcompile

TRACEBACK = '[rank{0}]: Traceback (most recent call last):\n[rank{0}]:   File "train.py", line 9\n[rank{0}]: {1}\n'
LINES = "".join(f"[rank{n % 8}]: epoch 3 step {n}: loss {1 / (n + 1):.5f}, 5120 tokens/s\n" for n in range(20_000))
command = Path(sys.executable).with_name("expcompile")

with tempfile.TemporaryDirectory() as scratch:
    launch = {"output_dir": scratch, "workdir": scratch, "num_gpus": 0, "command": ["false"]}
    run = expcompile.load({"launch": launch}).start(cluster="local")
    run.wait()
    log = run.path / "log.err"
    afresh = ["sh", "-c", 'rm -f "$1/.cause.json"; exec "$0" why "$1"', command, run.folder]
    for megabytes in (1, int(sys.argv[1]) if sys.argv[1:] else 1000):
        with log.open("w") as file:
            file.write(TRACEBACK.format(5, "ValueError: shard 17 is empty"))
            while file.tell() < megabytes * 1e6:
                file.write(LINES)
            file.write(TRACEBACK.format(0, "RuntimeError: Connection closed by peer"))
        assert "rank 5: ValueError" in subprocess.run(afresh, capture_output=True, text=True).stdout
        # grep stops at the first match if its output is /dev/null.
        costs = side_by_side({"why": afresh, "grep": ["sh", "-c", 'grep -c Error "$0" | cat', log]}, 5)
        why, grep = costs["why"], costs["grep"]
        print(
            f"{megabytes:5,} MB: why {why.seconds:.2f} s and {why.megabytes:.0f} MB; grep {grep.seconds:.2f} s; "
            f"{why.seconds / grep.seconds:.2f} x (median of 5)"
        )
