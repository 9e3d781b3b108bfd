"""Rehearsals on the lab."""

import re
import sys

import pytest
from container_image import image  # noqa: F401
from project import sh, until

import expcompile

pytestmark = pytest.mark.cluster

CRASHES = "import os\nopen(os.environ['STARTS'], 'a').write(os.getcwd() + '\\n')\nloss = 1 / 0\n"
WORKS = CRASHES.replace("1 / 0", "0")
PLAIN = "script: step.py, config_style: none, num_gpus: 0"
# A cluster that counts age, and expects to start the real job next year. The lab's own priority ignores age.
COUNTS_AGE = """[[ $* == 'show config' ]] || exec $real "$@"
$real "$@" | grep -v ^Priority; printf '%s\\n' 'PriorityType = priority/multifactor' 'PriorityWeightAge = 1000'"""
IS_BUSY = """[[ $1 == --test-only ]] || exec $real "$@"
script=$(cat); [[ $script != *.rehearsal* ]] || exec $real "$@" <<<"$script"
echo "sbatch: Job 1 to start at $(date -d +1year +%FT%T) using 1 processors on nodes node1 in partition gpu" >&2"""
NODES_ARE = '[[ $* == *"%%T %%D" ]] || exec $real "$@"; echo %s 3'


@pytest.fixture(autouse=True)
def list_of_starts(project, monkeypatch):
    monkeypatch.setenv("STARTS", str(project.path / "starts"))


def job(id):
    return dict(re.findall(r"(\w+)=(\S*)", sh("scontrol", "show", "job", id).stdout))


def starts(project):
    """For each start of the program, whether it was a rehearsal, which works in its snapshot."""
    path = project.path / "starts"
    return [".snapshots" in line for line in path.read_text().splitlines()] if path.exists() else []


def test_a_crash_costs_one_rehearsal_and_a_retry_rehearses_the_fix(project):
    project.write("step.py", CRASHES)
    project.write("big.yaml", f"launch: {{{PLAIN}, launcher: srun, num_nodes: 3}}")
    done = project.cli("submit", "big.yaml", "--rehearse", "--wait", code=1)
    run = expcompile.find_run()
    assert "on 1 node in the partition `debug`" in done.stderr  # which takes no more
    assert re.search(r"FAILED: not started: its rehearsal failed: rank 0 on node\d: ZeroDivisionError", done.stderr)
    assert starts(project) == [True]
    real = job(run.job_ids[0])
    assert (real["JobState"], real["NodeList"].strip("(nul)"), real["NumNodes"][0]) == ("CANCELLED", "", "3")
    assert [one.id for one in expcompile.list_runs()] == [run.id]
    command = re.search(r"Next: expcompile (.*)", done.stderr)[1]
    assert "loss = 1 / 0" in project.cli(*command.split()).stdout
    assert "is a rehearsal" in project.cli("retry", run.rehearsal.folder, code=2).stderr

    project.write("step.py", WORKS)
    project.cli("retry", "--wait")
    assert starts(project) == [True, True, False, False, False]


@pytest.mark.each_slurm
def test_one_that_still_runs_at_its_time_passes_and_is_stopped(project):
    project.write("step.py", WORKS + "import sys, time\nif sys.argv[2] == 'long': time.sleep(600)")
    launch = f"{PLAIN}, args: {{length: short}}, rehearsal: {{time: 3s, overrides: [launch.args.length=long]}}"
    project.write("e.yaml", f"launch: {{{launch}}}")
    run = expcompile.load("e.yaml").start()
    assert run.wait().state == "COMPLETED"
    verdict = run.rehearsal.status()
    assert (verdict.state, verdict.overall.detail) == ("COMPLETED", "still running after 3 s")
    assert starts(project)[-1] is False
    assert not project.processes()


def test_what_the_code_writes_by_itself_does_not_reach_the_real_job(project):
    project.write("checkpoints/last.pt", "real")
    project.write("data/a.txt", "input")
    program = """
        import os, pathlib
        assert open("data/a.txt").read() == "input"
        if "EXPCOMPILE_REHEARSAL" in os.environ:
            for path in ("checkpoints/last.pt", "model.pt", pathlib.Path(__file__).with_name("beside.pt")):
                open(path, "w").write("rehearsed")
        """
    project.write("step.py", program)
    project.write("e.yaml", f"launch: {{{PLAIN}}}")
    project.cli("submit", "e.yaml", "--rehearse", "--wait")
    assert (project.path / "checkpoints/last.pt").read_text() == "real"
    assert not list(project.path.glob("*.pt"))
    assert len(list(project.path.glob("outputs/.snapshots/**/model.pt"))) == 1


@pytest.mark.slow
def test_in_a_container(project, image):  # noqa: F811
    project.write("data.txt", "input")
    project.write(
        "step.py", "import os, sys\nopen(sys.argv[2], 'w').write(open('data.txt').read() + os.environ['FROM_IMAGE'])"
    )
    project.write("e.yaml", f"launch: {{{PLAIN}, args: {{out: made.txt}}}}\nenv: {{container: {image}}}")
    project.cli("submit", "e.yaml", "--rehearse", "--wait")
    made = [*project.path.glob("outputs/.rehearsals/*/output/made.txt"), project.path / "made.txt"]
    assert [path.read_text() for path in made] == ["inputyes"] * 2


def test_a_sweep_rehearses_one_point_and_a_resume_rehearses_again(project):
    project.write("step.py", CRASHES)
    project.write("e.yaml", f"launch: {{{PLAIN}, args: {{lr: 1}}, sweep: {{grid: {{launch.args.lr: [1, 2]}}}}}}")
    points = expcompile.load("e.yaml").submit_sweep(rehearse=True)
    assert all("ZeroDivisionError" in str(point.exception()) for point in points)
    status = expcompile.find_run().wait()
    assert (status.state, [task.state for task in status.tasks]) == ("FAILED", ["CANCELLED"] * 2)
    project.write("step.py", WORKS)
    project.cli("submit", "e.yaml", "--resume", "--wait")
    assert starts(project) == [True, True, False, False]


def test_a_pipeline_is_rehearsed_in_one_job_and_creates_nothing_of_the_real_one(project):
    project.write("make.py", "import sys\nopen(sys.argv[2], 'w').write('made')")
    project.write("use.py", "import sys\nassert open(sys.argv[2]).read() == 'wanted', 'other data'")
    stages = "[{name: make, script: make.py, args: {to: data.txt}, creates: [data.txt]}, "
    stages += "{name: use, script: use.py, args: {from: data.txt}, workers: 2}]"
    project.write("e.yaml", f"launch: {{config_style: none, num_gpus: 0, rehearsal: true, stages: {stages}}}")
    said = project.cli("submit", "e.yaml", "--wait", code=1).stderr
    assert re.search("its rehearsal failed: use worker 0: .*other data", said)
    assert not (project.path / "data.txt").exists()
    assert len(expcompile.find_run().rehearsal.job_ids) == 1


def test_cancel_ends_both_and_a_resume_can_go_without(project):
    project.write("step.py", WORKS)
    project.write("e.yaml", f"launch: {{{PLAIN}, rehearsal: {{slurm: {{hold: true}}}}}}")
    run = expcompile.load("e.yaml").start()
    assert re.search(r"its rehearsal, job \d+, is PENDING", run.status().remarks)
    assert run.cancel()
    assert (run.wait().overall.detail, run.rehearsal.wait().state) == ("cancelled", "CANCELLED")
    project.cli("submit", "--resume", "--no-rehearse", "--wait")
    assert starts(project) == [False]


@pytest.mark.each_slurm
def test_where_age_counts_the_job_has_no_dependency_and_is_still_stopped(project, fake_command):
    fake_command("scontrol", COUNTS_AGE)
    project.write("step.py", CRASHES)
    # `begin` stands in for the queue. The rehearsal is held until the real job has been looked at.
    project.write("e.yaml", f"launch: {{{PLAIN}, rehearsal: {{slurm: {{hold: true}}}}}}\nslurm: {{begin: now+1hour}}")
    fake_command("sbatch", IS_BUSY)
    fake_command("sinfo", NODES_ARE % "allocated")
    assert "keeps gaining priority" in project.cli("submit", "e.yaml").stderr
    run = expcompile.find_run()
    assert job(run.job_ids[0])["Dependency"] == "(null)"
    sh("scontrol", "release", *run.rehearsal.job_ids)
    assert "its rehearsal failed: ZeroDivisionError" in run.wait().overall.detail
    assert starts(project) == [True]

    fake_command("sinfo", NODES_ARE % "idle")  # then only a dependency keeps the job from starting
    assert "counts the job's age only from then" in project.cli("submit", "e.yaml", "slurm.begin=null").stderr
    run = expcompile.find_run()
    assert run.rehearsal.job_ids[0] in job(run.job_ids[0])["Dependency"]


@pytest.mark.each_slurm
def test_a_job_that_has_started_is_left_alone(project):
    project.write("step.py", WORKS)
    project.write("e.yaml", f"launch: {{{PLAIN}, rehearsal: {{hold: false, slurm: {{hold: true}}}}}}")
    run = expcompile.load("e.yaml").start()
    assert run.wait().state == "COMPLETED"
    sh("scontrol", "release", *run.rehearsal.job_ids)
    assert run.rehearsal.wait().state == "CANCELLED"
    assert (starts(project), run.status().state) == ([False], "COMPLETED")


def test_a_refused_job_takes_its_rehearsal_with_it(project, fake_command):
    fake_command("sbatch", '[[ $* == *.rehearsals* || $1 == --test-only ]] && exec $real "$@"; echo no >&2; exit 1')
    project.write("step.py", WORKS)
    project.write("e.yaml", f"launch: {{{PLAIN}, rehearsal: {{slurm: {{hold: true}}}}}}")
    project.cli("submit", "e.yaml", code=4)
    until(lambda: expcompile.find_run().rehearsal.status().state == "CANCELLED")
    said = project.cli("submit", "e.yaml", "launch.rehearsal.slurm.partition=nowhere", code=4).stderr
    assert "in the rehearsal, this cluster has no partition `nowhere`" in said
    assert len(project.runs()) == 1


@pytest.mark.hydra
def test_the_hydra_launcher(project):
    project.write("conf/config.yaml", "lr: 0\nsteps: 100\nsave_dir: models")
    project.write(
        "app.py",
        """
        import hydra, os

        @hydra.main(version_base="1.3", config_path="conf", config_name="config")
        def main(config):
            folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
            apart = [".rehearsals" in path for path in (config.save_dir, folder)]
            print(config.lr, config.steps, *apart, file=open(os.environ["STARTS"], "a"))

        main()
        """,
    )
    launcher = ["launch.num_gpus=0", "wait=true", "launch.rehearsal={overrides:['steps=2']}"]
    sh(sys.executable, "app.py", "-m", "hydra/launcher=expcompile", *(f"hydra.launcher.{o}" for o in launcher), "lr=1")
    assert (project.path / "starts").read_text() == "1 2 True True\n1 100 False False\n"
