import pytest

from expcompile.usage.changes import changes_for
from expcompile.usage.jobs import JobUsage
from expcompile.usage.samples import GpuUse
from expcompile.usage.summary import gpu_hours

HOUR = 3600
BUSY = GpuUse("n", 0, 9, 99, 80, True, True, 900, 1000)
IDLE = BUSY._replace(number=1, busy=0, was_busy=False, has_grown=False)
ASKED = {"time": "12:00:00", "mem": "64G", "cpus-per-task": "16", "gres": "gpu:2"}
FITTING = JobUsage(
    "r", 1, "", "7", "COMPLETED", True, 0, 8 * HOUR, 0, 12 * HOUR, 1, 2, 16, 9, 65536, 40000, [BUSY, BUSY], 0, [], False
)


def job(**changed):
    return FITTING._replace(**changed)


FAILED = job(state="FAILED", unfinished=1)
PER_CPU = {"mem": None, "mem-per-cpu": "4G"}


@pytest.mark.parametrize(
    ("jobs", "options", "expected"),
    [
        ([job()], {}, {}),
        ([job(seconds=HOUR)], {}, {"time": "90m"}),
        ([job(seconds=5)], {}, {"time": "10m"}),
        ([job(seconds=5, time_limit=900)], {"time": "15"}, {}),
        ([job(seconds=11.5 * HOUR)], {}, {"time": "18h"}),
        ([job()], {"time": "2:00:00"}, {"time": "12h"}),
        ([job(state="TIMEOUT", seconds=12 * HOUR)], {}, {"time": "24h"}),
        ([job(state="TIMEOUT", seconds=12 * HOUR)], {"time": "1-00"}, {}),
        ([job(state="TIMEOUT")], {"requeue": True, "signal": "B:USR1@120"}, {}),
        ([job(seconds=HOUR), job(job="8")], {}, {}),
        # It may have gone on from a checkpoint, or skipped its work.
        ([FAILED._replace(is_latest=False), job(job="8", attempt=2, seconds=60)], {}, {}),
        ([job(state="REQUEUED"), job(seconds=60)], {}, {}),
        ([job(seconds=1, memory_used=3, cpus_used=0.1, was_skipped=True)], {}, {}),
        ([FAILED._replace(seconds=5, memory_used=10, cpus_used=0.1, devices=[IDLE, IDLE])], {}, {}),
        ([job(memory_used=4000)], {}, {"mem": "6G"}),
        ([job(memory_used=4000), job(job="8", memory_used=None)], {}, {}),
        ([job(memory_used=70000)], {}, {}),
        ([job()], {"mem": "32G"}, {"mem": "59G"}),
        ([job(state="OUT_OF_MEMORY")], {}, {"mem": "128G"}),
        ([job(state="OUT_OF_MEMORY")], {"mem": "100G"}, {}),
        ([job(state="OUT_OF_MEMORY")], PER_CPU, {"mem_per_cpu": "8G"}),
        ([job(cpus_used=1)], {}, {"cpus_per_task": "4"}),
        ([job(cpus_used=None)], {}, {}),
        ([job(cpus_used=1)], PER_CPU, {}),  # fewer CPUs would take away memory that it needs
        ([job(cpus_used=1, memory_used=100)], PER_CPU, {"cpus_per_task": "4", "mem_per_cpu": "300M"}),
        ([job(devices=[BUSY, IDLE])], {}, {"num_gpus": "1"}),
        ([job(devices=[IDLE, IDLE])], {}, {"num_gpus": "0"}),
        ([job(devices=[IDLE])], {}, {}),
        ([job(devices=[BUSY, IDLE._replace(samples=1)])], {}, {}),
        ([job(devices=[BUSY, IDLE._replace(has_grown=True)])], {}, {}),
        ([job(devices=[BUSY, IDLE]), job(job="8")], {}, {}),
    ],
)
def test_what_is_to_change(jobs, options, expected):
    asked = {name: value for name, value in (ASKED | options).items() if value}
    assert {c.key.partition(".")[2]: c.value for c in changes_for(jobs, asked, True, True)} == expected


def test_less_is_not_suggested_while_the_slow_points_are_missing():
    assert changes_for([job(seconds=5, memory_used=10, cpus_used=0.1)], ASKED, False, True) == []


def test_gpu_hours_keep_failures_cancels_and_unknown_jobs_apart():
    partly = FAILED._replace(unfinished=0.25)
    jobs = [job(), FAILED, partly, FAILED._replace(state="CANCELLED"), FAILED._replace(state="REQUEUED")]
    assert gpu_hours([*jobs, job(seconds=None)]) == (80, 20, 16, 1)
    assert gpu_hours([job(seconds=None), job(gpus=0)]) == (None, None, None, 1)
    assert gpu_hours([job(seconds=None, gpus=0)]) == (0, 0, 0, 0)
