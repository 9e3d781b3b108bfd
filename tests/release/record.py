"""Wrote format-1.tar.xz. Run it only with the release that is to be pinned, on the lab, and never replace an archive.

RELEASE/.venv/bin/python tests/release/record.py
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stored import ARCHIVE, CASES, EXTRAS, HOME, LEFT, TASKS, TROUBLED, folder_of

WORK = """\
import os, sys, time

def work(task):
    case = os.environ["CASE"]
    with open(f"{case}/started", "a") as started:
        print(task, file=started)
    print("working on", task)
    if os.path.exists(f"{case}/fail_{task}"):
        sys.exit(f"{task} diverged")
    while os.path.exists(f"{case}/hang_{task}"):
        time.sleep(0.2)

if __name__ == "__main__":
    work(sys.argv[sys.argv.index("--task") + 1])
"""
APP = """\
import hydra
from work import work

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    work(f"seed{config.seed}")

main()
"""
COMMON = "name: stored\nslurm: {time: 10m}\nenv: {vars: {CASE: %s}}\nlr: 0.1\nlaunch:\n  num_gpus: 0\n"
SINGLE = "  script: work.py\n  args: {task: train}\n"
FILES = {
    "single": SINGLE,
    "snapshot": SINGLE + "  snapshot: true\n",
    "requeue": SINGLE + "  requeue: {signal_before: 30, max_restarts: 2}\n",
    "sweep": "  script: work.py\n  args: {task: 'seed${seed}'}\n  local: {constrain_total: false}\n"
    "  sweep: {grid: {seed: [1, 2, 3]}, max_parallel: 3}\nseed: 0\n",
    "hydra_sweep": "  script: app.py\n  sweep: {grid: {seed: [1, 2, 3]}}\nseed: 0\n",
    "pipeline": """\
  script: work.py
  stages:
    - {name: prepare, workers: 2, args: {task: "shard${worker:id}"}}
    - {name: train, args: {task: train, lr: "${lr}"}}
    - {name: evaluate, args: {task: evaluate}}
""",
}


def until(condition):
    while not condition():
        time.sleep(0.5)


def record(kind, how, ending):
    case = folder_of(kind, how, ending)
    project = case / "project"
    (project / "conf").mkdir(parents=True)
    texts = {"work.py": WORK, "app.py": APP, "conf/config.yaml": "seed: 0\nlr: 1\n", ".gitignore": "outputs\n"}
    for name, text in {**texts, "stored.yaml": COMMON % case + FILES[kind]}.items():
        (project / name).write_text(text)
    (case / "started").touch()
    steering = case / f"{'fail' if ending == 'failed' else 'hang'}_{TROUBLED[kind]}"
    if ending != "finished":
        steering.touch()

    def call(*command):
        done = subprocess.run(command, cwd=project, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    def expcompile(*words):
        return call(sys.executable, "-m", "expcompile", *words)

    if kind == "snapshot":
        call("git", "init", "--template=")
    if how == "by_hand":
        (project / "submit.sh").write_text(expcompile("sbatch", "stored.yaml", "lr=0.5"))
        job = call("sbatch", "--parsable", "submit.sh").strip()
    else:
        expcompile(*(["submit"] if how == "submitted" else ["run", "--detach"]), "stored.yaml", "lr=0.5")
    until(lambda: TROUBLED[kind] in (case / "started").read_text())
    if ending == "half_done":
        finished = len(TASKS[kind]) - len(LEFT[kind])
        statuses = ("outputs/*/points/*/status.txt", "outputs/*/stages/*/worker_*/status.txt")
        until(lambda: sum("COMPLETED" in p.read_text() for s in statuses for p in project.glob(s)) == finished)
        time.sleep(3)  # until Slurm has seen the finished jobs end
        if how == "local":
            kill_outright(project)
        else:
            call("scancel", job) if how == "by_hand" else expcompile("cancel")
    expcompile("wait")
    steering.unlink(missing_ok=True)
    print(case.name, expcompile("status").splitlines()[1:2], flush=True)


def kill_outright(project):
    """As a power cut would: nothing gets to record its end."""
    pids = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"{project}/outputs/".encode() in (path / "environ").read_bytes() + (path / "cmdline").read_bytes():
                pids.append(int(path.name))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, number)


if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    os.environ |= {"PYTHONDONTWRITEBYTECODE": "1", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda case: record(*case), CASES + EXTRAS))
    with tarfile.open(ARCHIVE, "x:xz") as archive:
        for folder in sorted(HOME.iterdir()):
            archive.add(folder, folder.name)
