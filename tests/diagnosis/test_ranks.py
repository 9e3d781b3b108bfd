"""`status` names the rank at fault and its error. Notices and NCCL's lines are worded as in their sources."""

import json
import os
import re

import pytest

from expcompile.diagnosis.logs import state_in_log
from expcompile.diagnosis.tasks import diagnose
from expcompile.runs.folder import StatusFile

pytestmark = pytest.mark.each_slurm

AT = "ON node1 CANCELLED AT 2026-03-01T10:00:00"


@pytest.mark.parametrize(
    ("notices", "state"),
    [
        ([f"STEP 7.1 {AT} DUE TO TASK FAILURE"], None),
        ([f"STEP 7.1 {AT} DUE to SIGNAL Killed"], None),
        ([f"STEP 7.1 {AT}"], None),
        ([f"JOB 7 {AT} DUE to SIGNAL Terminated"], "CANCELLED"),
        ([f"JOB 7 {AT} DUE TO TIME LIMIT", f"STEP 7.1 {AT} DUE TO TASK FAILURE"], "TIMEOUT"),
        ([f"STEP 7.1 {AT} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"], "NODE_FAIL"),
        ([f"JOB 7 {AT} DUE TO PREEMPTION"], "PREEMPTED"),
        ([f"JOB 7 {AT} DUE TO JOB REQUEUE"], "REQUEUED"),
    ],
)
def test_slurm_s_notices(project, notices, state):
    project.write("log.out", "".join(f"[2026-03-01T10:00:00.120] error: *** {notice} ***\n" for notice in notices))
    assert state_in_log("log", 0) == state


@pytest.mark.cluster
def test_a_crash_that_slurm_calls_a_task_failure_is_a_failure(project):
    notice = f"error: *** STEP 7.1 {AT} DUE TO TASK FAILURE ***"
    launch = {"script": "train.py", "launcher": "srun", "num_gpus": 0, "sweep": {"grid": {"seed": [1]}}}
    env = {"vars": {"THEN": f"print({notice!r}, file=sys.stderr); 1 / 0"}}
    project.write("e.yaml", json.dumps({"launch": launch, "env": env, "seed": 0}))
    job = project.sbatch("e.yaml")
    project.until_state("FAILED", "CANCELLED", "COMPLETED")
    project.write(next(project.runs()[-1].glob(f"slurm/{job}_*.out")).resolve(), notice)
    status = project.status()
    assert status["state"] == "FAILED"
    assert re.search(r"rank 0 on node\d: ZeroDivisionError", status["detail"])


def traceback(error, label="[rank1]: "):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    step()", error]
    return "".join(f"{label}{line}\n" for line in lines)


def aborted(what):
    return f"terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  {what}\nframe #0: c10\n"


TIMED_OUT = (
    "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE) ran for 600001 ms"
)
LOGGED = f"[rank0]:[E301 10:00:00.1 ProcessGroupNCCL.cpp:632] {TIMED_OUT}\n"
WATCHDOG = (
    134,
    LOGGED + aborted(f"[PG ID 0 Rank 0] Process group watchdog thread terminated with exception: {TIMED_OUT}"),
)
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
LOST_PEER = traceback("RuntimeError: Connection closed by peer [10.0.0.1]:5000")
SHUTDOWN = "Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__>\n" + traceback("OSError: 9", "")
HUNG = "rank 1 on n1: stopped responding while rank 0 waited for it in ALLREDUCE"


@pytest.mark.parametrize(
    ("ranks", "cause"),
    [
        ([WATCHDOG, (143, "step 7\n")], HUNG),
        ([WATCHDOG, (None, "")], HUNG),
        ([WATCHDOG, (137, "")], HUNG),
        ([WATCHDOG, (1, LOST_PEER)], HUNG),
        ([WATCHDOG, (143, ""), (143, LOGGED)], HUNG),
        ([WATCHDOG, (143, traceback("OSError: tried again") + "step\n" * 50)], HUNG),
        ([WATCHDOG, (143, ""), (143, "")], f"{HUNG} (no timeout is in the log of 1 more rank either)"),
        ([WATCHDOG, (0, "")], "rank 1 on n1: exited while rank 0 waited for it in ALLREDUCE"),
        ([WATCHDOG, (143, traceback(OUT_OF_MEMORY))], f"rank 1 on n1: {OUT_OF_MEMORY}"),
        ([WATCHDOG, (None, traceback(OUT_OF_MEMORY))], f"rank 1 on n1: {OUT_OF_MEMORY}"),
        (
            [WATCHDOG, (134, aborted("CUDA error: uncorrectable ECC"))],
            "rank 1 on n1: c10::DistBackendError: CUDA error",
        ),
        ([WATCHDOG, WATCHDOG], "rank 0 on n0: c10::DistBackendError: [PG ID 0 Rank 0] Process group watchdog"),
        ([(1, LOST_PEER), (139, "")], "rank 1 on n1: killed by SIGSEGV"),
        ([(143, ""), (1, traceback("KeyError: 'x'") + SHUTDOWN)], "rank 1 on n1: KeyError: 'x'"),
        ([(143, ""), (2, "train.py: error: no --lr\n")], "rank 1 on n1: exit status 2: train.py: error: no --lr"),
    ],
)
def test_the_rank_at_fault_is_named(project, ranks, cause):
    """The ranks end in the order of the list."""
    for rank, (status, log) in enumerate(ranks):
        for suffix, text in {"node": f"n{rank}", "err": log, "exit": status}.items():
            if text is not None:
                os.utime(project.write(f"ranks/{rank}.{suffix}", str(text).encode()), (rank + 1, rank + 1))
    said = diagnose(".", StatusFile(exit=1)).summary
    assert said.startswith(cause) and ("either" in said) == ("either" in cause)


HANGS = """
import datetime, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0:
    options = dist.AllreduceOptions()
    options.timeout = datetime.timedelta(seconds=1)
    dist.group.WORLD.allreduce([torch.zeros(1)], options).wait()
time.sleep(600)
"""


@pytest.mark.slow
def test_a_real_rank_that_hangs_is_named_and_not_the_one_that_times_out(project, need):
    need("torch")
    project.write("train.py", HANGS)
    project.write("e.yaml", "launch: {script: train.py, num_gpus: 0, procs_per_node: 2}")
    project.cli("run", "e.yaml", code=1)
    cause = "stopped responding while rank 0 waited for it in a collective"
    assert re.fullmatch(rf"rank 1 on \S+: {cause}", project.status()["detail"])
