"""The CPU time of the usage sampler, beside a loop that calls the same tool every five seconds.

There is no GPU, so the tools are stand-ins for eight. The slow one burns 0.3 s of CPU time a call, to stand for a tool
that is written in Python. All four run side by side. CPU time is read from /proc, with that of all children.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import expcompile

SECONDS = int(sys.argv[1]) if sys.argv[1:] else 100
STAND_IN = Path(__file__).parents[1] / "tests/stand_ins/nvidia-smi"
BURN = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.3: pass'"
QUERY = "nvidia-smi --query-gpu=index,memory.used,memory.total,utilization.gpu --format=csv,noheader,nounits"


def cpu_percent(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return 100 * sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") / SECONDS


with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "gpus").write_text("".join(f"{index} 50000 81920 80\n" for index in range(8)))
    os.environ["STAND_IN_GPUS"], path, started = f"{scratch}/gpus", os.environ["PATH"], {}
    for name, before in (("quick", ""), ("slow", BURN)):
        tool = Path(scratch, name, "nvidia-smi")
        tool.parent.mkdir()
        tool.write_text(f'#!/bin/bash\n{before}\nexec {STAND_IN} "$@"\n')
        tool.chmod(0o755)
        os.environ["PATH"] = f"{tool.parent}:{path}"
        launch = {"command": ["sleep", SECONDS + 60], "num_gpus": 8, "workdir": scratch, "snapshot": False}
        loop = subprocess.Popen(["bash", "-c", f"while :; do {QUERY}; sleep 5; done"], stdout=subprocess.DEVNULL)
        started[name] = expcompile.load({"name": name, "launch": launch}).start("local"), loop
    try:
        time.sleep(SECONDS)
        print(f"Share of one CPU over {SECONDS} s, with {len(list(Path('/proc').glob('[0-9]*')))} processes running")
        for name, (run, loop) in started.items():
            own, peer = cpu_percent(next(run.path.glob(".usage/*[0-9]")).suffix[1:]), cpu_percent(loop.pid)
            samples = run.usage().jobs[0].devices[0].samples
            print(f"  {name:5} tool: sampler {own:.2f}% ({samples} samples), loop {peer:.2f}%, ratio {own / peer:.2f}")
    finally:
        for run, loop in started.values():
            loop.kill()
            run.cancel()
