"""A run with more jobs than may be queued. The lab enforces no limit, so sbatch is wrapped to refuse as Slurm does."""

import json
import os

import pytest
from project import sh, until

from expcompile.schedulers.slurm.job_queue import FEEDER

pytestmark = pytest.mark.cluster
LIMITED = """
wanted=1
for word; do
    [[ $word != --test-only ]] || exec $real "$@"
    [[ $word != --array=* ]] || { last=${word##*[-=]}; wanted=$((${last%%%*} + 1)); }
done
if (($(squeue -hr -t PD,R -o %Z | grep -cxF PROJECT) + wanted > LIMIT)); then
    printf 'sbatch: error: %s\\n' QOSMaxSubmitJobPerUserLimit 'Batch job submission failed: Job violates accounting/QOS policy' >&2
    exit 1
fi
exec $real "$@"
"""  # noqa: E501


@pytest.fixture
def sweep(project, fake_command):
    def write(points, limit, code=":"):
        fake_command("sbatch", LIMITED.replace("PROJECT", str(project.path)).replace("LIMIT", str(limit)))
        project.write("point.sh", f"echo $1 >> {project.path}/ran\n{code}\n")
        launch = f"command: [bash, point.sh, '${{x}}'], num_gpus: 0, sweep: {{grid: {{x: {[*range(points)]}}}}}"
        project.write("x.yaml", f"launch: {{{launch}}}\nx: 0")

    return write


def ran(project):
    return sorted(map(int, (project.path / "ran").read_text().split()))


def live_jobs(project):
    return sh("squeue", "-hr", "-o", "%Z").stdout.split().count(str(project.path))


def test_one_submit_runs_every_point_once_and_retry_only_the_failed(project, sweep):
    sweep(9, 5, "(($1 != 1)) || [[ -e mended ]]")
    assert "wait for room" in project.cli("submit", "x.yaml").stderr
    assert project.status()["state"] in ("PENDING", "RUNNING")
    project.until_state("FAILED")
    assert ran(project) == [*range(9)]
    until(lambda: not live_jobs(project))
    project.write("mended", "")
    project.cli("retry", "--wait")
    assert ran(project) == sorted([1, *range(9)])


def test_cancel_ends_the_feeding(project, sweep):
    sweep(9, 4)
    project.cli("submit", "x.yaml", "slurm.hold=true")
    assert "waiting for room in the queue" in project.quick("status", project.runs()[0]).stdout
    project.cli("cancel")
    project.until_state("CANCELLED")
    until(lambda: not live_jobs(project))
    assert not os.path.exists("ran")


def test_retry_replaces_a_lost_feeder_while_the_run_s_own_jobs_fill_the_queue(project, sweep):
    sweep(9, 4)
    project.cli("submit", "x.yaml", "slurm.hold=true")
    jobs = sh("squeue", "-h", "-o", "%i %o").stdout.splitlines()
    sh("scancel", *(job.split()[0] for job in jobs if job.endswith(f"{project.runs()[0]}{FEEDER}")))
    assert "6 wait for room" in project.cli("retry").stderr
    project.cli("cancel")


def test_stop_after_ends_the_feeding(project, sweep):
    sweep(9, 4, "exit 1")
    project.cli("submit", "x.yaml", "launch.sweep.stop_after=1", "launch.sweep.max_parallel=1")
    queued = [*project.runs()[0].glob("queue/*.tsv")]
    assert project.until_state("FAILED")["counts"] == {"FAILED": 1, "CANCELLED": 8}
    until(lambda: not live_jobs(project))
    assert [*project.runs()[0].glob("queue/*.tsv")] == queued


def test_a_queue_that_the_first_jobs_filled_still_gets_a_feeder(project, sweep):
    sweep(1, 3)
    project.cli("submit", "x.yaml", "-m", "slurm.time=1,2,3,4,5", "slurm.begin=now+2", "--wait")
    assert ran(project) == [0] * 5


def test_a_job_that_sbatch_has_just_refused_does_not_make_the_run_look_damaged(project, sweep):
    sweep(1, 9)
    project.cli("submit", "x.yaml", "-m", "slurm.time=1m,2m", "slurm.hold=true")
    record = json.loads((file := project.runs()[0] / "record.json").read_text())
    record["attempts"][0]["jobs"].append({"table": "queue/1-9.tsv"})
    file.write_text(json.dumps(record))
    assert project.status()["state"] == "PENDING"


def test_a_study_is_fed_in_order_and_a_failure_stops_only_its_chain(project, sweep):
    sweep(1, 5, "(($1 != 11))")
    stages = [f"{{name: s{n}, command: [bash, point.sh, '{n}${{x}}']}}" for n in (1, 2)]
    launch = f"num_gpus: 0, sweep: {{grid: {{x: [1, 2, 3]}}}}, stages: [{', '.join(stages)}]"
    project.write("x.yaml", f"launch: {{{launch}}}\nx: 0")
    project.cli("submit", "x.yaml")
    project.until_state("FAILED")
    assert ran(project) == [11, 12, 13, 22, 23]


def test_a_limit_that_leaves_no_room_for_a_feeder_is_an_error(project, sweep):
    sweep(4, 1)
    assert "QOSMaxSubmitJobPerUserLimit" in project.cli("submit", "x.yaml", code=None).stderr
    assert project.status()["state"] == "FAILED"
