"""Runs gpu_utility.sh against stand-in query tools and a stand-in /proc. $TEST_BASH picks another bash."""

import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

LIBRARY = Path(__file__).parents[2] / "templates" / "lib" / "gpu_utility.sh"
STAND_INS = Path(__file__).parents[1] / "stand_ins"
BASH = os.environ.get("TEST_BASH") or shutil.which("bash")
# All that a script finds on its PATH: no Python, and none of this machine's own query tools.
PROGRAMS = "awk flock grep id mkdir mv nproc setsid sleep timeout".split()  # noqa: SIM905
FREE = "20000 24000 0"

# `mark NAME` notes that a point started, and on which GPUs. `hold NAME` then stays until it is let go.
PRELUDE = """
mark() { echo "$pinned_gpus" >"$1.tmp"; mv "$1.tmp" "$1.started"; }
hold() { mark "$1"; until [[ -e $1.go ]]; do sleep 0.02; done; }
trap 'dispatch_stop; exit 130' INT
trap 'dispatch_stop; exit 143' TERM
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return found


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Sweep:
    def __init__(self, process, errors):
        self.process, self.errors = process, errors

    @property
    def said(self):
        return self.errors.read_text()

    def waits_for(self, reason):
        until(lambda: re.search(f"waiting for .*{reason}", self.said) or self.process.poll() is not None)
        assert self.process.poll() is None, self.said

    def ends(self, status=0):
        out, _ = self.process.communicate(timeout=30)
        assert self.process.returncode == status, self.said
        assert not re.search(r"\.sh: line \d+", self.said)
        return out


class Machine:
    """A folder that stands in for a machine: its GPUs, its /proc, its PATH and its locks."""

    def __init__(self, root):
        self.root, self.sweeps = root, []
        self.cpu, self.my_cpu = 0, 0
        self.ticks, self.busy, self.mine = 0, 0, 0
        (root / "proc" / "42").mkdir(parents=True)
        (root / "bin").mkdir()
        for program in PROGRAMS:
            (root / "bin" / program).symlink_to(shutil.which(program))
        self.use_tool("nvidia-smi")
        self.gpus(FREE)
        self.load()
        self.tick(0)

    def write(self, name, text):
        (self.root / f"{name}.new").write_text(text)
        (self.root / f"{name}.new").replace(self.root / name)

    def use_tool(self, name):
        for old in self.root.glob("bin/*-smi"):
            old.unlink()
        if name:
            (self.root / "bin" / name).symlink_to(STAND_INS / name)

    def gpus(self, *readings):
        self.write("gpus", "".join(f"{index} {reading}\n" for index, reading in enumerate(readings)))

    def load(self, cpu=0, ram=0, my_cpu=0, my_ram=0, uid=None):
        self.cpu, self.my_cpu = cpu, my_cpu
        self.write("proc/meminfo", f"MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: {1000 - 10 * ram} kB\n")
        uid = os.getuid() if uid is None else uid
        self.write("proc/42/status", f"Name:\tjob\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nVmRSS:\t{10 * my_ram} kB\n")

    def tick(self, times=1):
        self.ticks += 100 * times
        self.busy += self.cpu * times
        self.mine += self.my_cpu * times
        self.write("proc/42/stat", f"42 (a (b) c) R 1 42 42 0 -1 0 0 0 0 0 {self.mine} 0 0 0 20 0 1\n")
        self.write("proc/stat", f"cpu  {self.busy} 0 0 {self.ticks - self.busy} 0 0 0 0 0 0\n")

    def start(self, body, env=None, stdin=subprocess.DEVNULL, stderr=None, finish=True, **limits):
        limits = {"settle_seconds": 0, "constrain_total": "false", **limits}
        lines = [f"local_{key}={shlex.quote(str(value))}" for key, value in limits.items() if value is not None]
        lines += [f"source {shlex.quote(str(LIBRARY))}", PRELUDE, body, "dispatch_finish" * finish]
        script = self.root / f"sweep{len(self.sweeps)}.sh"
        script.write_text("\n".join(lines))
        env = {
            "PATH": str(self.root / "bin"),
            "STAND_IN_GPUS": str(self.root / "gpus"),
            "EXPCOMPILE_PROC": str(self.root / "proc"),
            "EXPCOMPILE_LOCK_DIR": str(self.root / "locks"),
            "EXPCOMPILE_POLL_SECONDS": "0.01",
            **(env or {}),
        }
        # With a terminal as its input, the script also gets it as its controlling terminal.
        session = ["setsid", "--ctty"] if stdin >= 0 and os.isatty(stdin) else ["setsid"]
        with script.with_suffix(".err").open("w") as errors:
            process = subprocess.Popen(
                [*session, BASH, script],
                cwd=self.root,
                env=env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr or errors,
                text=True,
            )
        self.sweeps.append(Sweep(process, script.with_suffix(".err")))
        return self.sweeps[-1]

    def has_started(self, name):
        return (self.root / f"{name}.started").exists()

    def pin(self, name):
        """Waits for a point to start, and gives its GPUs."""
        until(lambda: self.has_started(name))
        return (self.root / f"{name}.started").read_text().strip()

    def let_go(self, *names):
        for name in names:
            (self.root / f"{name}.go").touch()


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    for sweep in machine.sweeps:
        sweep.process.terminate()
        sweep.process.wait(timeout=30)
        sweep.process.stdout.close()


@pytest.fixture
def under_load(machine):
    """Puts the machine under a load, and keeps its CPU counters running as those of 100 cores would."""
    nproc = machine.root / "bin" / "nproc"
    nproc.unlink()
    nproc.write_text("#!/bin/sh\necho 100\n")
    nproc.chmod(0o755)
    done = threading.Event()

    def run():
        while not done.wait(0.01):
            machine.tick()

    thread = threading.Thread(target=run)

    def begin(**load):
        machine.load(**load)
        machine.tick(1000)
        thread.start()

    yield begin
    done.set()
    thread.join()


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def points(*names, command="hold", gpus=1):
    return "\n".join(f"dispatch {name} {name}.log {gpus} {command} {name}" for name in names)


ONE_POINT = points("a", command="mark")


# --- Each limit holds a point back, then lets it go ---


@pytest.mark.parametrize(
    ("limits", "held", "reason", "enough"),
    [
        ({}, "4999 24000 0", "4999 MB free, under min_free_mb 5000", "5000 24000 0"),
        ({"min_free_mb": 21000}, FREE, "under min_free_mb 21000", "21000 24000 0"),
        ({}, "20000 24000 91", "91% busy, over max_gpu_util 90", "20000 24000 90"),
        ({"max_gpu_util": 10.5}, "20000 24000 11", "over max_gpu_util 10", "20000 24000 10"),
        ({}, "N/A N/A 0", "GPU 0 reads N/A", FREE),
        ({}, "20000 24000 N/A", "GPU 0 reads N/A", FREE),
    ],
)
def test_a_reading_holds_a_point_back(machine, limits, held, reason, enough):
    machine.gpus(held)
    sweep = machine.start(ONE_POINT, **limits)
    sweep.waits_for(reason)
    assert not machine.has_started("a")
    machine.gpus(enough)
    sweep.ends()
    assert machine.pin("a") == "0"
    assert sweep.said.count("waiting for") == 1


def test_gpu_ids_holds_a_point_back_while_another_gpu_is_free(machine):
    machine.gpus(FREE, "10 24000 0")
    sweep = machine.start(ONE_POINT, gpu_ids="1")
    sweep.waits_for("GPU 1 has 10 MB free")
    assert not machine.has_started("a")
    machine.gpus(FREE, "6000 24000 0")
    sweep.ends()
    assert machine.pin("a") == "1"


def test_a_settling_gpu_is_free_again_when_the_time_is_up(machine):
    sweep = machine.start(points("a", "b"), settle_seconds=1.5)
    assert (machine.pin("a"), machine.pin("b")) == ("0", "0")
    machine.let_go("a", "b")
    sweep.ends()
    assert "GPU 0 is settling" in sweep.said


def test_other_gpus_do_not_wait_while_one_settles(machine):
    machine.gpus(FREE, FREE)
    sweep = machine.start(points("a", "b", "c"), settle_seconds=600)
    assert (machine.pin("a"), machine.pin("b")) == ("0", "1")
    sweep.waits_for("GPU 0 is settling.*GPU 1 is settling")
    assert not machine.has_started("c")
    machine.let_go("b")  # a point that has ended claims no more memory
    assert machine.pin("c") == "1"


@pytest.mark.parametrize("limit", ["max_per_gpu", "max_parallel"])
def test_a_count_holds_a_point_back(machine, limit):
    sweep = machine.start(points("a", "b", "c"), **{limit: 2})
    sweep.waits_for(f"{limit} 2")
    assert (machine.pin("a"), machine.pin("b"), machine.has_started("c")) == ("0", "0", False)
    machine.let_go("a")
    assert machine.pin("c") == "0"


TOTAL = {"constrain_total": None}  # on by default
MINE = {"constrain_mine": "true"}


@pytest.mark.parametrize(
    ("limits", "held", "reason", "enough"),
    [
        (TOTAL, {"cpu": 78}, r"CPU use of 78% to fall to 77% \(max_cpu", {"cpu": 77}),
        (TOTAL, {"ram": 81}, r"memory use of 81% to fall to 80% \(max_ram", {"ram": 80}),
        ({**TOTAL, "max_cpu": 20.5}, {"cpu": 21}, "20.5%", {"cpu": 20}),
        ({**TOTAL, "max_ram": 30}, {"ram": 31}, "30%", {"ram": 30}),
        (MINE, {"my_cpu": 90}, "this user's CPU use .* 77%/2", {"cpu": 99, "my_cpu": 10}),
        (MINE, {"my_ram": 41}, "this user's memory use of 41% .* 80%/2", {"ram": 99, "my_ram": 40}),
        ({**MINE, "constrain_rate": 2.5}, {"my_ram": 33}, "80%/2.5", {"my_ram": 32}),
        (
            {**MINE, "username": "daemon"},
            {"my_ram": 50, "uid": 1},
            "daemon's memory",
            {"my_ram": 50, "uid": 7},
        ),
    ],
)
def test_the_machine_s_load_holds_a_point_back(machine, under_load, limits, held, reason, enough):
    under_load(**held)
    sweep = machine.start(ONE_POINT, **limits)
    sweep.waits_for(reason)
    assert not machine.has_started("a")
    machine.load(**enough)
    sweep.ends()
    assert machine.pin("a") == "0"


def test_load_is_ignored_when_its_switches_are_off(machine, under_load):
    under_load(cpu=100, ram=100, my_cpu=100, my_ram=100)
    sweep = machine.start(ONE_POINT, constrain_total="false")
    sweep.ends()
    assert "waiting" not in sweep.said


def test_the_real_proc_can_be_read(machine):
    sweep = machine.start(ONE_POINT, env={"EXPCOMPILE_PROC": ""}, **MINE, max_ram=0)
    sweep.waits_for("this user's memory use")
    assert ".sh: line" not in sweep.said


def test_serial_runs_one_point_at_a_time_on_the_caller_s_input(machine):
    machine.gpus(FREE, FREE)
    body = 'ask() { mark "$1"; read -r word; echo "$1 $word"; }\n' + points("a", "b", command="ask")
    sweep = machine.start(body, serial="true", stdin=subprocess.PIPE)
    assert machine.pin("a") == "0"
    assert not machine.has_started("b")
    sweep.process.stdin.write("one\ntwo\n")
    assert sweep.ends() == "a one\nb two\n"


def test_serial_can_read_a_terminal(machine, terminal):
    body = 'ask() { read -r word; echo "got $word"; }\ndispatch a a.log 1 ask'
    sweep = machine.start(body, serial="true", stdin=terminal[1])
    os.write(terminal[0], b"continue\n")
    assert sweep.ends() == "got continue\n"


# --- Choosing GPUs ---


def test_points_spread_out_and_prefer_free_memory(machine):
    machine.gpus("9000 24000 0", FREE, "100 24000 0")
    machine.start(points("a", "b"))
    assert (machine.pin("a"), machine.pin("b")) == ("1", "0")


def test_a_point_gets_all_its_gpus_or_claims_none(machine):
    machine.gpus(FREE, FREE, FREE)
    first = machine.start(points("a", "b", gpus=2), settle_seconds=600)
    assert machine.pin("a") == "0,1"
    first.waits_for(r"2 free GPU")
    machine.start(points("c", command="mark")).ends()
    assert (machine.pin("c"), machine.has_started("b")) == ("2", False)
    machine.let_go("a")
    assert machine.pin("b") in ("0,1", "0,2", "1,2")


def test_sweeps_that_start_together_take_a_gpu_each(machine):
    machine.gpus("0 24000 0", "0 24000 0")
    sweeps = {name: machine.start(points(name), settle_seconds=600) for name in "abcd"}
    for sweep in sweeps.values():
        sweep.waits_for("min_free_mb")
    machine.gpus(FREE, FREE)
    until(lambda: sum(map(machine.has_started, sweeps)) >= 2)
    for name, sweep in sweeps.items():
        until(lambda n=name, s=sweep: machine.has_started(n) or s.said.count("is settling") >= 2)
    assert sorted(machine.pin(name) for name in sweeps if machine.has_started(name)) == ["0", "1"]


def test_a_killed_sweep_leaves_no_stale_claim(machine):
    body = "leader() { echo $BASHPID >leader; hold a; }\ndispatch a a.log 1 leader"
    first = machine.start(body, settle_seconds=600)
    machine.pin("a")
    second = machine.start(points("b", command="mark"))
    second.waits_for("settling")
    first.process.kill()
    os.killpg(int((machine.root / "leader").read_text()), signal.SIGKILL)
    second.ends()
    assert machine.pin("b") == "0"


def test_any_user_can_open_a_lock_and_none_can_write_in_it(machine):
    machine.start("umask 077\n" + ONE_POINT).ends()
    (lock,) = (machine.root / "locks").iterdir()
    assert (lock.stat().st_mode & 0o777, list(lock.iterdir())) == (0o755, [])


def test_something_else_in_the_place_of_a_lock_is_an_error(machine):
    (machine.root / "locks").mkdir()
    os.mkfifo(machine.root / "locks" / "expcompile-gpu0.lock")
    sweep = machine.start(ONE_POINT)
    sweep.ends(2)
    assert "set EXPCOMPILE_LOCK_DIR" in sweep.said


@pytest.mark.parametrize(
    ("tool", "device", "env", "expected"),
    [
        ("nvidia-smi", "cuda", {}, "0,1"),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": "3,1"}, "1,3"),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": "GPU-2f6c,GPU-3f6c1d2e"}, "2,3"),
        ("rocm-smi", "rocm", {"HIP_VISIBLE_DEVICES": "1,2"}, "1,2"),
        ("rocm-smi", "rocm", {"ROCR_VISIBLE_DEVICES": "2,3"}, "2,3"),
        ("rocm-smi", "rocm", {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "0,2"}, "1,3"),
        ("amd-smi", "rocm", {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, "2,3"),
        ("hy-smi", "dcu", {"HIP_VISIBLE_DEVICES": "0,3"}, "0,3"),
        ("hy-smi", "cuda", {}, "0,1"),
        (None, "ascend", {"ASCEND_RT_VISIBLE_DEVICES": "4,5"}, "4,5"),
    ],
)
def test_the_mask_keeps_within_the_caller_s_and_wins_over_set_up(machine, tool, device, env, expected):
    machine.use_tool(tool)
    machine.gpus(FREE, FREE, FREE, FREE)
    mask = {"nvidia-smi": "CUDA", None: "ASCEND_RT"}.get(tool, "HIP") + "_VISIBLE_DEVICES"
    body = f"""
        export {mask}=0
        show() {{ echo "${mask}"; export {mask}=7; apply_gpu_pin; {shutil.which("env")}; }}
        dispatch a a.log 2 show
    """
    before, *after = machine.start(body, env=env, device=device).ends().splitlines()
    assert before == expected
    assert [line for line in after if "VISIBLE" in line] == [f"{mask}={expected}"]
    assert ("CUDA_DEVICE_ORDER=PCI_BUS_ID" in after) == (tool == "nvidia-smi")


@pytest.mark.parametrize("tool", ["amd-smi", "rocm-smi"])
@pytest.mark.parametrize(
    ("env", "gpu_ids", "expected"),
    [
        ({}, None, "2"),
        ({}, "3", "1"),
        ({"HIP_VISIBLE_DEVICES": "0,1"}, None, "1"),
        ({"ROCR_VISIBLE_DEVICES": "1"}, None, "1"),
    ],
)
def test_the_tool_s_gpu_number_is_turned_into_hip_s(machine, tool, env, gpu_ids, expected):
    machine.use_tool(tool)
    machine.gpus("10 24000 0", FREE, "10 24000 0", "9000 24000 0")
    body = 'show() { echo "$HIP_VISIBLE_DEVICES"; }; dispatch a a.log 1 show'
    sweep = machine.start(body, env={"STAND_IN_HIP_ORDER": "3 2 0 1", **env}, device="rocm", gpu_ids=gpu_ids)
    assert sweep.ends() == f"{expected}\n"


@pytest.mark.parametrize(
    ("tool", "device", "label"),
    [
        ("nvidia-smi", "cuda", ""),
        ("rocm-smi", "rocm", ""),
        ("amd-smi", "rocm", ""),
        ("hy-smi", "dcu", "HCU"),
        ("hy-smi", "dcu", "DCU"),
    ],
)
def test_readings_are_the_same_from_every_tool(machine, tool, device, label):
    machine.use_tool(tool)
    machine.gpus("65000 65520 0", "12 196592 100", "7 8 N/A")
    sweep = machine.start("gpu_readings", env={"STAND_IN_LABEL": label}, device=device, finish=False)
    assert sweep.ends() == "0 65000 65520 0\n1 12 196592 100\n2 7 8 N/A\n"


def test_a_reading_that_no_limit_needs_may_be_missing(machine):
    machine.gpus("N/A N/A N/A")
    machine.start(ONE_POINT, min_free_mb=0, max_gpu_util=100).ends()
    assert machine.pin("a") == "0"


def test_a_failing_tool_is_not_read_as_free(machine):
    machine.write("gpus", f"0 {FREE}\nfail 15 GPU is lost\n")
    assert machine.start("gpu_readings", finish=False).ends(1) == ""
    sweep = machine.start(ONE_POINT, env={"EXPCOMPILE_POLL_SECONDS": "1"})
    sweep.waits_for(r"nvidia-smi gave no readings \(exit 15\).*GPU is lost")
    assert not machine.has_started("a")
    machine.gpus(FREE)
    sweep.ends()
    assert machine.pin("a") == "0"


def test_a_tool_that_never_answers_is_an_error(machine):
    machine.write("gpus", "fail 9 NVIDIA-SMI has failed\n")
    sweep = machine.start(ONE_POINT)
    sweep.ends(2)
    assert re.search("error: .*NVIDIA-SMI has failed.*device cpu", sweep.said)


@pytest.mark.parametrize("case", ["no tool", "no devices", "hidden", "none asked for", "device cpu"])
def test_cpu_slots(machine, case):
    if case == "no tool":
        machine.use_tool(None)
    if case == "no devices":
        machine.write("gpus", "fail 6 No devices were found\n")
    body = 'bare() { apply_gpu_pin; echo "${CUDA_VISIBLE_DEVICES:-none}"; hold "$1"; }\n'
    sweep = machine.start(
        body + points("a", "b", command="bare", gpus=int(case != "none asked for")),
        env={"CUDA_VISIBLE_DEVICES": ""} if case == "hidden" else {},
        device="cpu" if case == "device cpu" else "cuda",
    )
    assert machine.pin("a") == ""
    machine.let_go("a", "b")
    assert sweep.ends() == "none\nnone\n"
    assert sweep.said.count("running on") == 1


@pytest.mark.parametrize(
    "name", ["gpu_utility", "dispatch_points", "dispatch_graph", "dispatch_workers", "lanes", "pack"]
)
def test_no_loop_that_waits_can_drop_a_signal(name):
    """bash skips the trap of a signal that comes during `break` or `continue`. No test can aim at that moment."""
    code = re.sub(r"(?m)^#.*|(?s:awk .*?'.*?')", "", LIBRARY.with_name(f"{name}.sh").read_text())
    assert re.findall(r".*\b(?:break|continue)\b", code) == []


def test_there_is_a_cpu_slot_for_each_core(machine):
    cores = len(os.sched_getaffinity(0))
    names = [f"p{n}" for n in range(cores + 1)]
    sweep = machine.start(points(*names, gpus=0), env={"OMP_NUM_THREADS": "1"})
    sweep.waits_for(f"one of {cores} CPU slot")
    assert not machine.has_started(names[-1])
    machine.let_go(names[0])
    assert machine.pin(names[-1]) == ""


@pytest.mark.parametrize(
    ("gpus", "limits", "message"),
    [
        (1, {"min_free_mb": 48001}, "48001 MB free (min_free_mb), but 0 have"),
        (2, {"min_free_mb": 30000}, "30000 MB free (min_free_mb), but 1 have"),
        (3, {}, "needs 3 GPUs, but only 2 may be used"),
        (2, {"gpu_ids": "1,1"}, "needs 2 GPUs, but only 1 may be used"),
        (1, {"gpu_ids": "0,5"}, "gpu_ids names GPU 5, but nvidia-smi has 0,1"),
        (1, {"gpu_ids": "first"}, "gpu_ids names GPU first"),
        (1, {"max_per_gpu": 0}, "max_per_gpu must be 1 or more"),
        (1, {"settle_seconds": "10s"}, "settle_seconds must be a number"),
        (1, {**MINE, "username": "no such one"}, "there is no user 'no such one'"),
    ],
)
def test_a_need_that_can_never_be_met_is_an_error(machine, gpus, limits, message):
    machine.gpus(FREE, "100 48000 0")
    sweep = machine.start(points("a", command="mark", gpus=gpus), **limits)
    sweep.ends(2)
    assert message in sweep.said
    assert not machine.has_started("a")


def test_running_points_finish_before_such_an_error_ends_the_script(machine):
    own_fail = 'fail() { echo "own: $2"; exit "$1"; }\n'
    sweep = machine.start(own_fail + points("a") + "\n" + points("b", gpus=2))
    until(lambda: "starting no more points" in sweep.said)
    machine.let_go("a")
    assert sweep.ends(2).startswith("own: a task needs 2 GPUs")
    assert "1 of 1 point(s) succeeded" in sweep.said


# --- Running, reporting and stopping ---


@pytest.mark.parametrize("options", ["", "set -euo pipefail; IFS=:"])
@pytest.mark.parametrize("serial", ["false", "true"])
def test_a_failed_point_is_named_and_stops_no_other(machine, options, serial):
    body = f"""{options}
        dispatch 'lr=1 %s' 'my logs/a.log' 1 exit 3
        dispatch b b.log 1 mark b
        dispatch c c.log 0 exit 7
    """
    sweep = machine.start(body, serial=serial, **TOTAL, **MINE)
    sweep.ends(1)
    assert machine.has_started("b")
    assert "1 of 3 point(s) succeeded" in sweep.said
    assert "lr=1 %s failed with exit status 3; log: my logs/a.log" in sweep.said
    assert "c failed with exit status 7; log: c.log" in sweep.said


def test_a_point_has_the_script_s_variables_and_its_arguments_but_not_its_input(machine):
    body = """
        name=N log=L id=I status=S
        show() { read -r stolen; printf '<%s>' "$name$log$id$status" "$line$stolen" "$@"; echo; }
        while read -r line; do dispatch x x.log 1 show '' 'a  *' '$HOME'; done <<<$'one\\ntwo'
    """
    out = machine.start(body, max_parallel=1).ends()
    assert out == "<NLIS><one><><a  *><$HOME>\n<NLIS><two><><a  *><$HOME>\n"


def test_a_point_s_own_wait_is_not_held_by_the_settle_time(machine):
    machine.start("both() { mark a & wait; }\ndispatch a a.log 1 both", settle_seconds=600).ends()
    assert machine.has_started("a")


def test_a_sweep_without_points_succeeds(machine):
    sweep = machine.start("set -eu; dispatch_stop")
    sweep.ends()
    assert sweep.said == "0 of 0 point(s) succeeded\n"


@pytest.mark.parametrize(("total", "last"), [("200", "[####################] 200/200 done"), ("", "200 done")])
def test_progress_in_a_log_is_a_few_plain_lines(machine, total, last):
    body = f"dispatch_total={total}\nfor n in {{1..200}}; do dispatch $n $n.log 0 true; done"
    sweep = machine.start(body, max_parallel=200)
    sweep.ends()
    progress = [line for line in sweep.said.splitlines() if " done, " in line]
    assert 2 <= len(progress) <= 20
    assert progress[-1] == f"{last}, 0 running, 0 failed"
    assert b"\r" not in sweep.errors.read_bytes()


def test_progress_on_a_terminal_is_redrawn(machine, terminal):
    body = "dispatch_total=2\n" + points("a", "b", command="mark")
    machine.start(body, stderr=terminal[1]).ends()
    shown = b""
    while b"succeeded" not in shown:
        shown += os.read(terminal[0], 65536)
    assert b"\r\x1b[K[####################] 2/2 done, 0 running, 0 failed\r\x1b[K2 of 2" in shown


# A point with a child, and a grandchild in a session of its own, as torchrun's workers are.
FAMILY = """
family() {
  sleep 600 & echo $! >>pids
  (setsid sleep 600 & echo $! >>pids; mark "$1"; wait) & echo $! $BASHPID >>pids
  wait
}
"""


def family_of(machine, *names):
    for name in names:
        machine.pin(name)
    pids = machine.root / "pids"
    until(lambda: len(pids.read_text().split()) == 4 * len(names))
    return pids.read_text().split()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("serial", "running"), [("false", "ab"), ("true", "a")])
def test_a_signal_leaves_nothing_running(machine, sent, serial, running):
    machine.gpus(FREE, FREE)
    sweep = machine.start(FAMILY + points(*"abc", command="family"), serial=serial, settle_seconds=600)
    pids = family_of(machine, *running)
    sweep.process.send_signal(sent)
    sweep.ends(128 + sent)
    assert not any(map(alive, pids))
    assert not machine.has_started("c")
    machine.start(points("d", command="mark", gpus=2)).ends()  # the claims went too


@pytest.mark.parametrize("serial", ["false", "true"])
def test_ctrl_c_at_a_terminal_leaves_nothing_running(machine, terminal, serial):
    sweep = machine.start(FAMILY + points("a", command="family"), serial=serial, stdin=terminal[1])
    pids = family_of(machine, "a")
    os.write(terminal[0], b"\x03")
    sweep.ends(130)
    assert not any(map(alive, pids))


def test_stop_waits_for_a_point_to_save_and_kills_one_that_will_not_end(machine):
    body = """
        saver() { trap 'sleep 0.1; echo saved; exit' TERM; mark a; while :; do sleep 0.02 & wait; done; }
        deaf() { trap '' TERM; sleep 600 & echo $! >pid; mark b; wait; }
        dispatch a a.log 1 saver
        dispatch b b.log 1 deaf
        until [[ -e a.started && -e b.started ]]; do sleep 0.01; done
        dispatch_stop 1
        echo stopped
    """
    assert machine.start(body, finish=False).ends() == "saved\nstopped\n"
    assert until(lambda: not alive((machine.root / "pid").read_text().strip()))


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_finds_nothing():
    found = subprocess.run(["shellcheck", LIBRARY, *STAND_INS.iterdir()], capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
