"""The tasks of an array that was submitted by hand start at the same moment, and must agree on one run folder."""

import os
import subprocess

import pytest
from project import sh

TASKS = 12


@pytest.fixture
def start_task(project):
    """Starts the script as slurmd does, since the lab cannot be made to start tasks in step."""
    sweep = f"{{grid: {{n: 'range({TASKS})'}}}}"
    project.write("s.yaml", f"launch: {{command: [touch, 'ran.${{n}}'], num_gpus: 0, sweep: {sweep}}}\nn: 0")
    script = project.write("spool/slurm_script", project.quick("sbatch", "s.yaml").stdout.encode())

    def start_task(index):
        job = {"SLURM_JOB_ID": str(8 + index), "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(index)}
        return subprocess.Popen(["bash", script], env=os.environ | job, stderr=subprocess.PIPE, text=True)

    return start_task


def succeeds(task):
    said = task.communicate(timeout=120)[1]
    assert task.returncode == 0, said


def points_by_run(project):
    return [len(list(folder.glob("points/*"))) for folder in project.path.glob("outputs/s_*")]


def test_tasks_that_start_together_share_one_folder(project, start_task):
    for task in [start_task(index) for index in range(TASKS)]:
        succeeds(task)
    assert (points_by_run(project), len(list(project.path.glob("ran.*")))) == ([TASKS], TASKS)


def test_names_that_other_tasks_take_and_give_back_are_no_failure(project, start_task, fake_command):
    taken_for_an_instant = '$real "$1"; $real "$1"; status=$?; rmdir "$1"; exit $status'
    fake_command("mkdir", f'[[ $1 == -p || $1 == *-6 || $1 == */claim ]] && exec $real "$@"; {taken_for_an_instant}')
    succeeds(start_task(0))
    assert points_by_run(project) == [1]


def test_a_folder_that_cannot_be_made_fails_the_task_with_the_cause(project, start_task):
    project.write("outputs", "a file")
    task = start_task(0)
    last_line = task.communicate(timeout=120)[1].splitlines()[-1]
    assert "cannot make the run folder" in last_line and last_line.endswith(": Not a directory")
    assert task.returncode == 1


def test_a_task_that_is_overtaken_while_it_makes_the_folder_joins_the_other(project, start_task, fake_command):
    # Task 1 runs from start to end just before task 0 gives its folder its name.
    overtake = "[[ $1 != -T || -e overtaken ]] || { : >overtaken; SLURM_ARRAY_TASK_ID=1 bash spool/slurm_script; }"
    fake_command("mv", f'{overtake}; exec $real "$@"')
    succeeds(start_task(0))
    assert points_by_run(project) == [2]
    succeeds(start_task(2))
    assert points_by_run(project) == [3]


def test_a_folder_in_the_making_is_not_called_damaged(project, start_task, fake_command):
    fake_command("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    fake_command("mv", 'expcompile status >>said 2>&1; exec $real "$@"')
    succeeds(start_task(0))
    said = (project.path / "said").read_text()
    assert project.runs()[0].name in said and "damaged" not in said
    sh("cmp", "spool/slurm_script", project.runs()[0] / "submit.sh")
