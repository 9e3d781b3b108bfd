"""Commands, kills and faults in a seeded order. EXPCOMPILE_TEST_SEEDS=1-50 tries more orders, and longer ones."""

import contextlib
import json
import os
import random
import time

import pytest
from project import until
from runs.faults import NO_ACCOUNTING, SBATCH, SQUEUE, TASKS, Drill

FIRST, _, LAST = os.environ.get("EXPCOMPILE_TEST_SEEDS", "0").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
STEPS = 40 if LAST else 16
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "UNCONFIRMED"}
BEFORE = {"w0": ["a"], "w1": ["a"], "z": ["w0", "w1"]}


class Interleaving:
    def __init__(self, drill, kind, where, seed):
        self.drill, self.project, self.kind, self.where = drill, drill.project, kind, where
        self.random = random.Random(f"{kind} {where} {seed}")
        self.values = iter(range(1, 1000))
        self.finished = set()  # tasks, with their value, that status has shown as COMPLETED
        self.seen = 0  # rows of the ledger that were there by then
        self.excused = set()  # programs whose end a kill, a cancel or a full disk may have kept from being recorded
        self.slurm_is_honest = self.disk_has_room = True

    def step(self):
        steps = [self.retry] * 3 + [self.end_a_task] * 4 + [self.resume, self.resume, self.cancel, self.kill, self.kill]
        steps += [self.retry_twice, self.fill_the_disk]
        if self.where == "slurm":
            steps += [self.change_squeue, self.change_squeue, self.drill.deliver_late_jobs]
        step = self.random.choice(steps) if self.project.runs() else self.submit
        print(step.__name__)
        step()
        self.check()

    def command(self, *words):
        faults = [None, None, f"kill:{self.random.randrange(30)}", f"full:{self.random.randrange(12)}", "limit:100"]
        fault = self.random.choice(faults)
        answer = self.random.choice([None, None, None, *SBATCH]) if self.where == "slurm" else None
        print(" ", words, fault, answer)
        self.drill.fault("sbatch", SBATCH.get(answer))
        if fault:
            self.finish(self.drill.faulty(fault, *words))
        else:
            print(self.project.quick(*words, code=None).stderr)
        self.drill.fault("sbatch")
        self.give_it_a_moment()

    def finish(self, process):
        said = process.communicate()[1]
        print(said)
        assert "Traceback" not in said and "internal error" not in said

    def give_it_a_moment(self):
        """Half the time the next step meets a program that runs, and otherwise one that is still starting."""
        deadline = time.monotonic() + self.random.choice([0, 2])
        until(lambda: self.drill.running() or time.monotonic() >= deadline)

    def submit(self):
        self.command(*self.drill.command(self.where))

    def retry(self):
        self.command("retry", "--detach")

    def retry_twice(self):
        for process in [self.drill.faulty("noflock:0", "retry", "--detach") for _ in range(2)]:
            self.finish(process)

    def resume(self):
        self.command(
            *self.drill.command(self.where), f"v={self.random.choice([self.value, next(self.values)])}", "--resume"
        )

    def cancel(self):
        self.command("cancel")
        self.excuse()

    def end_a_task(self):
        if running := self.drill.running():
            row, ending = self.random.choice(running), self.random.choice(["go", "go", "fail"])
            self.drill.tell(row[1], ending)
            until(lambda: row not in self.drill.running())
            (self.drill.folder / f"{row[1]}.{ending}").unlink(missing_ok=True)
            self.excused |= set() if self.disk_has_room else {row[3]}
        self.give_it_a_moment()

    def kill(self):
        if running := self.drill.running():
            *_, program, keeper = row = self.random.choice(running)
            victim = self.random.choice([program, "script", "keeper", self.record()["attempts"][-1]["pid"] or keeper])
            with contextlib.suppress(OSError):  # the keeper is gone already
                self.drill.kill_shells(row, victim) if victim in ("script", "keeper") else self.drill.kill(victim)
            self.excuse()

    def excuse(self):
        self.excused |= {row[3] for row in self.drill.ledger("start")}

    def fill_the_disk(self):
        """For the jobs, which write by rename."""
        self.disk_has_room = not self.disk_has_room
        self.drill.fault("mv", None if self.disk_has_room else "echo 'mv: No space left on device' >&2; exit 1")

    def change_squeue(self):
        lie = self.random.choice(list(SQUEUE)) if self.slurm_is_honest else None
        print(" ", lie)
        self.slurm_is_honest = not lie
        self.drill.fault("squeue", SQUEUE.get(lie))
        self.drill.fault("sacct", self.random.choice([None, NO_ACCOUNTING, SQUEUE["html"]]) if lie else None)

    def record(self):
        return json.loads((self.project.runs()[0] / "record.json").read_text())

    def attempt_jobs(self):
        return self.record()["attempts"][-1]["jobs"]

    @property
    def value(self):
        return ["v=0", *self.record()["overrides"]][-1].removeprefix("v=")

    def check(self):
        assert not self.drill.ran_twice_at_once()
        if not self.project.runs():
            assert self.drill.ledger() == []
            return None
        before = self.drill.running()
        status = self.project.status()
        running = {row[1] for row in self.drill.running() if row in before}
        ledger, value = self.drill.ledger(), self.value
        states = dict(zip(TASKS[self.kind], [unit["state"] for unit in status["units"] or [status]], strict=True))
        print("   ", value, status["state"], states, status["detail"])

        # No state is false.
        done = {(task, v) for event, task, v, *_ in ledger if event == "done"}
        assert not (running and status["state"] in ENDED)
        assert status["state"] != "COMPLETED" or set(states.values()) == {"COMPLETED"}
        for task, state in states.items():
            assert state != "COMPLETED" or (task, value) in done
            assert task not in running or state in ("RUNNING", "COMPLETING", "UNKNOWN", "PENDING")
            assert state != "UNKNOWN" or not self.slurm_is_honest or not all(job["id"] for job in self.attempt_jobs())
        # No finished task is lost, and none starts before what it reads.
        assert not {(row[1], row[2]) for row in ledger[self.seen :] if row[0] == "start"} & self.finished
        assert all(states[task] != "FAILED" and states[task] != "CANCELLED" for task, v in self.finished if v == value)
        for number, (event, task, v, *_) in enumerate(ledger):
            earlier = [row for row in ledger[:number] if row[0] == "done" and row[2] == v]
            if event == "start":
                assert all(row[3] in self.excused for row in earlier if row[1] == task)
                assert set(BEFORE.get(task, ())) <= {row[1] for row in earlier}
        self.finished |= {(task, value) for task, state in states.items() if state == "COMPLETED"}
        self.seen = len(ledger)
        return status["state"]

    def recover(self):
        """With the faults gone, `retry` is all that it takes, once told that what nothing saw has not finished."""
        for command in ("squeue", "sacct", "mv"):
            self.drill.fault(command)
        self.slurm_is_honest = True
        self.drill.deliver_late_jobs()
        self.drill.tell("all")
        if not self.project.runs():
            self.project.quick(*self.drill.command(self.where))
        for _ in range(3):
            if self.where == "slurm":
                self.drill.until_queue_is_empty()
            if not all(job["id"] for job in self.attempt_jobs()):  # `wait` would give Slurm ten minutes to show it
                os.utime(self.project.runs()[0] / "record.json", (1, 1))
            assert self.drill.until_ended()["state"] in ENDED
            if self.check() == "COMPLETED":
                return
            for mark in self.project.runs()[0].rglob("exit_unknown"):
                mark.unlink()
            self.project.quick("retry", "--detach")
        pytest.fail("it does not finish")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("where", ["local", pytest.param("slurm", marks=pytest.mark.cluster)])
def test_work_runs_once_none_is_lost_and_states_are_true(
    project, fake_command, monkeypatch, tmp_path_factory, where, kind, seed
):
    monkeypatch.setattr("expcompile.schedulers.slurm.sbatch._LOOKS", 1)
    drill = Drill(project, fake_command, monkeypatch, tmp_path_factory.mktemp("ledger"))
    drill.write(kind)
    interleaving = Interleaving(drill, kind, where, seed)
    try:
        for _ in range(STEPS):
            interleaving.step()
        interleaving.recover()
    finally:
        drill.close()
