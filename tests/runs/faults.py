"""A project whose tasks keep a ledger and end when told to, and ways to make Slurm, the disk or a command fail."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from project import sh, until

# It answers TERM by exiting 0, as a program that saves a checkpoint does.
WORK = """
cd "$LEDGER" || exit 9
exec 9>>"$1.lock"
flock -n 9 || echo "$1" >>twice
trap 'exit 0' TERM
echo "start $1 $2 $$ $PPID" >>ledger
mkfifo "nap.$$" && exec 8<>"nap.$$"
until [[ -e $1.go || -e all.go ]]; do
    [[ -e $1.fail ]] && rm "$1.fail" 9>&- && exit 1
    read -rt 0.1 -u 8
done
echo "done $1 $2 $$ $PPID" >>ledger
"""
LAUNCHES = {
    "single": {"args": ["a", "${v}"]},
    "sweep": {"args": ["${task}", "${v}"], "sweep": {"grid": {"task": ["a", "b", "c"]}}},
    "pipeline": {
        "stages": [
            {"name": "a", "args": ["a", "${v}"]},
            {"name": "w", "workers": 2, "args": ["w${worker:id}", "${v}"]},
            {"name": "z", "args": ["z", "${v}"]},
        ]
    },
}
TASKS = {"single": ["a"], "sweep": ["a", "b", "c"], "pipeline": ["a", "w0", "w1", "z"]}

TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"
SQUEUE = {
    "html": "echo '<html><body>502 Bad Gateway</body></html>'",
    "error": "echo 'squeue: error: cannot reach the cache' >&2",
    "empty": "exit 0",
    "mute": "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1",
}
SBATCH = {
    "124": '$real "$@" >/dev/null; exit 124',
    "denies": '$real "$@" >/dev/null; echo "the gateway lost the reply" >&2; exit 1',
    "twice": '$real "$@" >/dev/null; exec $real "$@"',
    "twice, first": '$real "$@"; $real "$@" >/dev/null',
    "late": f'printf "%q " $real "$@" >>"$LEDGER/late"; echo >>"$LEDGER/late"; {TIMED_OUT}',
    "refuses": "echo 'sbatch: error: Batch job submission failed: Job violates QOS policy' >&2; exit 1",
}
NO_ACCOUNTING = "echo 'Slurm accounting storage is disabled' >&2; exit 1"

# Runs expcompile with a fault: `kill:N` or `full:N` at its Nth write in outputs/, `limit:BYTES`, or `noflock:0`.
FAULTY = """
import errno, fcntl, os, resource, sys
from expcompile.cli import main

fault, left = sys.argv.pop(1).split(":")
left = int(left)

def count(event, arguments):
    global left
    takes_room = event in ("os.mkdir", "os.symlink") or (event == "open" and arguments[2] & os.O_CREAT)
    is_step = takes_room or (fault == "kill" and event in ("os.rename", "subprocess.Popen"))
    if is_step and ("/outputs/" in str(arguments[:2])) and not (event == "os.mkdir" and os.path.isdir(arguments[0])):
        left -= 1
        if left < 0 and fault == "kill":
            os.kill(os.getpid(), 9)
        if left < 0 and not str(arguments[0]).endswith("/.lock"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

def no_flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

if fault == "limit":
    resource.setrlimit(resource.RLIMIT_FSIZE, (left, left))
elif fault == "noflock":
    fcntl.flock = no_flock
else:
    sys.addaudithook(count)
sys.exit(main())
"""


def parent_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]


def lives(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Drill:
    def __init__(self, project, fake_command, monkeypatch, folder):
        self.project, self.folder = project, folder
        monkeypatch.setenv("LEDGER", str(folder))
        (folder / "ledger").touch()
        project.write("work.sh", WORK)
        for name in ("squeue", "sacct", "sbatch", "scontrol", "scancel", "mv"):
            fault = f"{folder}/{name}.fault"
            fake_command(name, f'[[ ! -e {fault} ]] || {{ source {fault}; exit; }}\nexec $real "$@"')

    def write(self, kind, **slurm):
        launch = {"num_gpus": 0, "command": ["bash", "work.sh"], **LAUNCHES[kind]}
        if kind == "sweep":
            launch["local"] = {"constrain_total": False}
        self.project.write("x.yaml", json.dumps({"launch": launch, "slurm": slurm, "v": 0, "task": "a"}))

    def start(self, kind, where, *words, code=0, **slurm):
        self.write(kind, **slurm)
        return self.project.quick(*self.command(where), *words, code=code)

    @staticmethod
    def command(where):
        return ["run", "x.yaml", "--detach"] if where == "local" else ["submit", "x.yaml", "--no-live"]

    def fault(self, command, code=None):
        """From now on `command` runs this code instead; with None it works again."""
        path = self.folder / f"{command}.fault"
        if code:
            path.with_suffix(".new").write_text(code)
            path.with_suffix(".new").rename(path)
        elif path.exists():
            self.fault(command, 'exec $real "$@"')  # a wrapper may be about to read the file

    def faulty(self, fault, *words):
        """With -B, since a limit on file sizes would leave bytecode cut short."""
        command = [sys.executable, "-B", "-c", FAULTY, fault, *map(str, words)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def deliver_late_jobs(self):
        if (late := self.folder / "late").exists():
            sh("bash", late.rename(late.with_name("delivered")), check=False)

    def tell(self, task, ending="go"):
        (self.folder / f"{task}.{ending}").touch()

    def ledger(self, event=None):
        """Rows of event, task, value, and the ids of the program and its shell."""
        rows = [line.split() for line in (self.folder / "ledger").read_text().splitlines()]
        return [row for row in rows if event in (None, row[0])]

    def started(self):
        return sorted(row[1] for row in self.ledger("start"))

    def running(self):
        return [row for row in self.ledger("start") if lives(row[3])]

    def until_running(self, count=1):
        return until(lambda: len(rows := self.running()) >= count and rows)

    def until_ended(self, *run):
        self.project.quick("wait", *run, "--timeout=120", code=None)
        return self.project.status(*run)

    def jobs(self, states="all"):
        """From the real squeue."""
        path = os.environ["PATH"].replace(f"{self.project.path}/bin:", "")
        listing = sh("squeue", "-h", "-t", states, "-o", "%F %Z", env=os.environ | {"PATH": path}).stdout
        return sorted({line.split()[0] for line in listing.splitlines() if line.endswith(f" {self.project.path}")})

    def until_queue_is_empty(self):
        until(lambda: not self.jobs("PD,R,CG,CF"))

    def files(self):
        """Everything in the run's folder but its locks."""
        [run] = self.project.runs()
        found = {str(path.relative_to(run)): path for path in run.rglob("*") if not path.name.startswith(".lock")}
        return {name: path.read_bytes() if path.is_file() else None for name, path in found.items()}

    def kill(self, pid):
        """Only a process of this drill."""
        with contextlib.suppress(OSError):
            if f"LEDGER={self.folder}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                os.kill(int(pid), signal.SIGKILL)
                until(lambda: not lives(pid))

    def kill_shells(self, row, which):
        """Of the program in this row of the ledger: the task's own `script`, the `keeper` below it, or `both`."""
        keeper = row[-1]
        script = parent_of(keeper)
        for pid in {"script": [script], "keeper": [keeper], "both": [script, keeper]}[which]:
            self.kill(pid)
        return script

    def close(self):
        """Lets every program end, and the lab's fixture find the jobs that are left."""
        for command in ("squeue", "scancel"):
            self.fault(command)
        self.tell("all")

    def ran_twice_at_once(self):
        return (self.folder / "twice").exists()
