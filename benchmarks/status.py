"""`expcompile status` over 1, 1,000 and 10,000 runs. Needs the Slurm lab.

Two real jobs are run, and their folders are copied: nine that succeeded for each one that failed. Each copy gets a
path and a job id of its own, which Slurm does not list, as for any run that ended more than minutes ago.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import side_by_side

import expcompile

with tempfile.TemporaryDirectory() as scratch:
    launch = {"output_dir": f"{scratch}/real", "workdir": scratch, "num_gpus": 0}
    programs = ("print('done')", "raise ValueError('bad loss')")
    jobs = [
        expcompile.load({"launch": {**launch, "command": [sys.executable, "-c", code]}}).submit() for code in programs
    ]
    for job in jobs:
        job.wait()
    commands = {}
    for count in (1, 1000, 10_000):
        for number in range(count):
            job, copy = jobs[number % 10 == 9], f"{scratch}/{count}/run_{number}"
            shutil.copytree(job.run_dir, copy)
            for file in (Path(copy, "record.json"), Path(copy, "status.txt")):
                text = file.read_text().replace(str(job.run_dir), copy)
                file.write_text(re.sub(rf'(?<=["=]){job.job_id}\b(?=["\n])', str(5_000_000 + number), text))
        commands[count] = [Path(sys.executable).with_name("expcompile"), "status", "--output-dir", f"{scratch}/{count}"]
    costs = side_by_side(commands, 3)

print("status, median of 3")
for count, fewer in ((1, 1), (1000, 1), (10_000, 1000)):
    seconds, megabytes = costs[count]
    ratio = seconds / costs[fewer].seconds
    print(f"  {count:6,} runs {seconds * 1000:6.0f} ms  {ratio:5.2f} x {fewer:,}  {megabytes:4.0f} MB")
