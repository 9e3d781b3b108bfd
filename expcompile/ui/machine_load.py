"""How busy this machine is. GPUs are read by the dispatcher's own function, so the page shows what it will see."""

import subprocess
from typing import NamedTuple

import psutil

from expcompile.bundled import TEMPLATES


class Gpu(NamedTuple):
    id: int
    free_mb: int | None
    total_mb: int | None
    load: int | None


class Readings(NamedTuple):
    cpu: float
    memory: float
    gpus: list[Gpu]
    gpu_error: str


def read_machine() -> Readings:
    script = (TEMPLATES / "lib" / "gpu_utility.sh").read_text(encoding="utf-8") + "\ngpu_readings\n"
    done = subprocess.run(["bash", "-s"], input=script, capture_output=True, encoding="utf-8", errors="replace")
    rows = [[int(word) if word.isdigit() else None for word in line.split()] for line in done.stdout.splitlines()]
    gpus = [Gpu(id or 0, free, total, load) for id, free, total, load in rows]
    error = done.stderr.strip() if done.returncode else ""
    return Readings(psutil.cpu_percent(interval=0.1), psutil.virtual_memory().percent, gpus, error)
