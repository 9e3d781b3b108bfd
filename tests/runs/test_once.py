"""However a second job for a task comes about, the work runs once, and a refused command changes nothing."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from project import sh, until
from runs.faults import NO_ACCOUNTING, SBATCH, SQUEUE, TASKS, Drill, lives, parent_of

cluster = pytest.mark.cluster
HERE_AND_ON_SLURM = pytest.mark.parametrize("where", ["local", pytest.param("slurm", marks=cluster)])


@pytest.fixture
def drill(project, fake_command, monkeypatch, tmp_path_factory):
    drill = Drill(project, fake_command, monkeypatch, tmp_path_factory.mktemp("ledger"))
    yield drill
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    monkeypatch.delenv("EXPCOMPILE_SLURM_TIMEOUT", raising=False)
    drill.close()
    assert not drill.ran_twice_at_once()


def failed(drill, kind, where):
    drill.tell("a", "fail")
    for task in TASKS[kind][1:]:
        drill.tell(task)
    drill.start(kind, where)
    assert drill.until_ended()["state"] == "FAILED"


def test_a_finished_run_has_nothing_to_retry(project, drill):
    drill.tell("all")
    drill.start("single", "local")
    drill.until_ended()
    assert "nothing to retry" in project.quick("retry", "--detach").stderr
    assert drill.started() == ["a"]


@cluster
def test_a_broken_squeue_is_not_an_ending(project, drill, monkeypatch):
    drill.start("single", "slurm")
    drill.until_running()
    for accounting in (None, NO_ACCOUNTING):
        drill.fault("sacct", accounting)
        for lie in SQUEUE.values():
            drill.fault("squeue", lie)
            assert project.status()["state"] == "UNKNOWN"
            project.quick("retry", code=4)
    drill.fault("squeue", SQUEUE["html"])
    project.quick("cancel")
    drill.until_queue_is_empty()
    # The script records a cancel at once, while its program may go on saving on a node that is out of sight.
    assert project.status()["detail"].endswith("the job last recorded CANCELLED")
    drill.fault("squeue", SQUEUE["empty"])
    drill.fault("scontrol", SQUEUE["mute"])
    assert project.status()["state"] == "UNKNOWN"
    drill.fault("squeue", SQUEUE["mute"])
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert (project.status()["state"], len(drill.jobs())) == ("CANCELLED", 1)


@cluster
def test_a_job_that_slurm_has_forgotten_has_ended(project, drill):
    drill.start("single", "slurm", hold=True)
    sh("scancel", *drill.jobs())
    drill.fault("squeue", SQUEUE["empty"])
    drill.fault("sacct", NO_ACCOUNTING)
    drill.fault("scontrol", SQUEUE["mute"])
    assert project.status()["state"] == "UNKNOWN"
    drill.fault("scontrol", "exec $real show job 66000000")
    assert project.status()["detail"] == "it left no status: Slurm no longer knows the job"


@cluster
def test_a_sweep_with_a_failed_point_can_be_cancelled_while_squeue_is_silent(project, drill):
    drill.tell("a", "fail")
    drill.start("sweep", "slurm")
    until(lambda: project.status()["counts"] == {"FAILED": 1, "RUNNING": 2})
    drill.fault("squeue", SQUEUE["mute"])
    project.quick("cancel")
    until(lambda: not drill.running())


@cluster
def test_a_cancel_that_fails_leaves_the_job_to_finish(project, drill):
    drill.start("single", "slurm")
    drill.until_running()
    drill.fault("scancel", SQUEUE["mute"])
    project.quick("cancel", code=4)
    drill.tell("all")
    assert drill.until_ended()["state"] == "COMPLETED"


@cluster
@pytest.mark.parametrize("fault", ["124", "denies"])
def test_a_job_is_found_whatever_sbatch_says_after_accepting_it(project, drill, fault):
    drill.fault("sbatch", SBATCH[fault])
    said = drill.start("single", "slurm", hold=True).stdout
    [job] = drill.jobs()
    assert f"Submitted batch job {job}\n" in said


@cluster
@pytest.mark.parametrize("given", ["real", "outputs"])
def test_a_job_is_found_under_either_spelling_of_its_folder(project, drill, given):
    (project.path / "real").mkdir()
    (project.path / "outputs").symlink_to("real")
    drill.write("single", hold=True)
    drill.fault("sbatch", '$real "$@" >/dev/null; kill -9 $PPID')
    project.cli(*drill.command("slurm"), f"launch.output_dir={given}", code=-9)
    drill.fault("sbatch")
    for spelling in ("real", "outputs"):
        assert "PENDING" in project.quick("retry", f"{spelling}/{project.runs()[0].name}", code=2).stderr
    assert len(drill.jobs()) == 1


def test_points_that_outlive_their_dispatcher_are_running_and_then_done(project, drill):
    drill.start("sweep", "local", "launch.sweep.max_parallel=2")
    drill.until_running(2)
    drill.kill(json.loads((project.runs()[0] / "record.json").read_text())["attempts"][0]["pid"])
    assert (project.status()["state"], project.status()["counts"]["RUNNING"]) == ("RUNNING", 2)
    project.quick("retry", "--detach", code=2)
    drill.tell("all")
    assert drill.until_ended()["counts"] == {"COMPLETED": 2, "CANCELLED": 1}
    project.quick("retry", "--detach")
    assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", TASKS["sweep"])


def test_a_program_that_has_cleared_its_environment_outlives_its_shell(project, drill):
    drill.start("single", "local", f"launch.command=[env,-i,'LEDGER={drill.folder}',bash,work.sh]")
    [[*_, shell]] = drill.until_running()
    drill.kill(shell)
    assert "RUNNING" in project.quick("retry", "--detach", code=2).stderr
    project.quick("cancel")
    assert drill.running() == []


@pytest.mark.parametrize(
    ("kind", "where", "task", "words"),
    [
        ("single", "local", "a", []),
        ("sweep", "local", "c", []),
        ("pipeline", "local", "a", ["launch.local.constrain_total=false"]),
        ("pipeline", "local", "w0", ["launch.local.constrain_total=false"]),
        pytest.param("sweep", "slurm", "c", ["launch.sweep.pack=3"], marks=cluster),
    ],
)
def test_a_program_whose_script_was_killed_finishes_and_is_not_run_again(project, drill, kind, where, task, words):
    for other in {*TASKS[kind]} - {task}:
        drill.tell(other)
    drill.start(kind, where, *words)
    [row] = until(lambda: [row for row in drill.running() if row[1] == task])
    assert not lives(drill.kill_shells(row, "script"))
    assert project.status()["state"] in ("RUNNING", "COMPLETING")
    drill.tell(task)
    assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", TASKS[kind])
    assert "nothing to retry" in project.quick("retry", "--detach").stderr


@cluster
@pytest.mark.parametrize(("kind", "words", "count"), [("single", [], 1), ("sweep", ["launch.sweep.pack=3"], 3)])
def test_a_killed_batch_script_leaves_no_program_on_a_cluster_without_cgroups(project, drill, kind, words, count):
    drill.start(kind, "slurm", *words)
    script = drill.until_running(count)[0][-1]
    while "slurm_script" in Path(f"/proc/{(parent := parent_of(script))}/cmdline").read_text():
        script = parent
    drill.kill(script)
    until(lambda: not drill.running(), 30)
    assert (drill.until_ended()["state"], drill.ledger("done")) == ("FAILED", [])
    until(lambda: not project.processes(), 30)


@pytest.mark.parametrize(("then", "state", "exit_status"), [("fail", "FAILED", 1), ("cancel", "CANCELLED", 143)])
def test_the_keeper_records_other_ends_too(project, drill, then, state, exit_status):
    drill.start("single", "local")
    drill.kill_shells(drill.until_running()[0], "script")
    project.quick("cancel") if then == "cancel" else drill.tell("a", then)  # the program answers TERM with 0
    status = drill.until_ended()
    assert (status["state"], status["exit_status"]) == (state, exit_status)


def test_the_keeper_checks_what_its_stage_was_to_create(project, drill):
    drill.start("pipeline", "local", "+launch.stages.0.creates=[made]")
    drill.kill_shells(drill.until_running()[0], "script")
    drill.tell("all")
    assert "did not create" in drill.until_ended()["detail"]


@pytest.mark.parametrize(("which", "answer", "starts"), [("both", "If it finished", 1), ("keeper", "If not", 2)])
def test_work_whose_end_nothing_saw_is_not_repeated_unasked(project, drill, which, answer, starts):
    drill.start("single", "local")
    drill.kill_shells(drill.until_running()[0], which)
    assert project.status()["state"] == "RUNNING"
    drill.tell("a")
    assert drill.until_ended()["state"] == "UNCONFIRMED"
    project.quick(*drill.command("local"), "--resume", code=2)
    said = project.quick("retry", "--detach", code=2).stderr
    sh("bash", "-c", re.search(f"{answer}.*?: (.*)", said)[1])
    project.quick("retry", "--detach")
    assert (drill.until_ended()["state"], len(drill.started())) == ("COMPLETED", starts)


def test_a_run_that_is_killed_whole_has_failed(project, drill):
    drill.start("single", "local")
    [[*_, program, _]] = drill.until_running()
    os.killpg(os.getpgid(int(program)), signal.SIGKILL)
    assert drill.until_ended()["state"] == "FAILED"
    drill.tell("all")
    project.quick("retry", "--detach")
    assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", ["a", "a"])


def test_a_short_printed_script_that_is_killed_takes_its_program_along(project, drill):
    drill.write("single")
    with subprocess.Popen(["bash", project.write("x.sh", project.quick("sbatch", "x.yaml").stdout.encode())]) as shell:
        drill.until_running()
        until(lambda: os.path.exists(f"/proc/{shell.pid}/fd/9"))
        shell.kill()
    status = drill.until_ended()
    assert (status["state"], status["exit_status"], drill.running(), drill.ledger("done")) == ("FAILED", 137, [], [])


def test_a_local_run_lives_through_a_jump_of_the_clock(project, drill, monkeypatch):
    drill.start("single", "local")
    drill.until_running()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    assert project.status()["state"] == "RUNNING"


@cluster
@pytest.mark.parametrize("kind", TASKS)
def test_jobs_that_slurm_accepted_twice_do_the_work_once(project, drill, kind):
    drill.fault("sbatch", SBATCH["twice"].replace(">/dev/null;", '>/dev/null; set -- --hold "$@";'))
    drill.start(kind, "slurm")
    drill.fault("sbatch")
    drill.until_running(3 if kind == "sweep" else 1)
    until(lambda: project.status()["state"] == "RUNNING")  # the job that the record names is the held one
    before = {name: data for name, data in drill.files().items() if not name.startswith("slurm")}
    second = json.loads((project.runs()[0] / "record.json").read_text())["attempts"][0]["jobs"][0]["id"]
    sh("scontrol", "release", second)
    until(lambda: second not in drill.jobs("PD,R,CG,CF"))
    assert {name: data for name, data in drill.files().items() if not name.startswith("slurm")} == before
    assert project.status()["state"] == "RUNNING"
    drill.tell("all")
    drill.until_queue_is_empty()
    project.quick("retry")  # the stages that waited for the second job were cancelled
    assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", TASKS[kind])


@cluster
@pytest.mark.parametrize("then", ["retry", "cancel"])
def test_a_submission_that_shows_up_late_does_nothing(project, drill, monkeypatch, then):
    monkeypatch.setattr("expcompile.schedulers.slurm.sbatch._LOOKS", 0)
    drill.fault("sbatch", SBATCH["late"])
    drill.start("single", "slurm", code=4)
    assert project.status()["state"] == "UNKNOWN"
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert project.status()["detail"].startswith("not started")
    drill.fault("sbatch", 'exec $real --hold "$@"')
    project.quick(then)
    held = drill.jobs()
    drill.deliver_late_jobs()
    until(lambda: drill.started() or drill.jobs("PD,R,CG,CF") == held)
    assert drill.started() == []
    if held:
        drill.tell("all")
        sh("scontrol", "release", *held)
        assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", ["a"])


@cluster
def test_a_job_submitted_by_hand_keeps_its_claim_when_requeued_until_the_run_is_retried(project, drill):
    drill.write("single")
    job = project.sbatch("x.yaml")

    def requeue(starts):
        sh("scontrol", "requeue", job)
        until(lambda: len(drill.started()) == starts)

    drill.until_running()
    requeue(2)
    drill.tell("a", "fail")
    assert drill.until_ended()["state"] == "FAILED"
    project.quick("retry")
    drill.until_running()
    requeue(3)
    until(lambda: job not in drill.jobs("PD,R,CG,CF") or len(drill.started()) > 3)
    assert (len(drill.started()), project.status()["state"]) == (3, "RUNNING")


def test_a_second_shell_for_a_local_run_does_nothing(project, drill):
    drill.start("single", "local")
    drill.until_running()
    [run], before = project.runs(), drill.files()
    done = sh("timeout", "20", "bash", run / "submit.sh", run, check=False)
    assert (done.returncode, "another job has claimed it" in done.stderr, drill.files()) == (1, True, before)


@HERE_AND_ON_SLURM
def test_retries_at_one_instant_without_flock(project, drill, where):
    failed(drill, "single", where)
    drill.fault("squeue", 'touch "$LEDGER/asked.$PPID"; $real "$@"; sleep 0.5')  # all look before any acts
    retries = [drill.faulty("noflock:0", "retry", "--detach") for _ in range(3)]
    assert sorted((retry.communicate(), retry.returncode)[1] for retry in retries) == [0, 2, 2]
    drill.tell("all")
    assert (drill.until_ended()["state"], drill.started()) == ("COMPLETED", ["a", "a"])


@cluster
def test_an_array_whose_job_id_came_round_again_gets_a_folder_of_its_own(project, drill):
    drill.write("sweep")
    script = project.write("spool/slurm_script", project.quick("sbatch", "x.yaml").stdout.encode())
    drill.tell("all")

    def start(task, submitted):
        drill.fault("squeue", f"echo {submitted}" if submitted else SQUEUE["mute"])
        drill.fault("scontrol", "echo ' JobState=RUNNING '")
        sh("bash", script, env=os.environ | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(task)})

    # The lab's ids cannot be reset, so the tasks are started here, and squeue tells when each array was submitted.
    for task, submitted in [(0, 1700000000), (1, 1800000000), (0, 1800000000), (2, None), (0, None)]:
        start(task, submitted)
    assert [len(list(run.glob("points/*"))) for run in project.runs()] == [1, 3, 1]


@pytest.mark.parametrize(("kind", "words"), [("single", []), ("single", ["launch.requeue=true"]), ("sweep", [])])
def test_a_job_that_was_requeued_before_it_started_joins_no_other_job_of_its_id(project, drill, kind, words):
    drill.write(kind)
    drill.tell("all")
    drill.fault("squeue", SQUEUE["mute"])
    drill.fault("scontrol", "echo ' JobState=RUNNING '")
    job = {"SLURM_JOB_ID": "7"} | ({"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"} if kind == "sweep" else {})
    # The first job; one with another script; one from another login; and that one again, which has finished.
    for value, login, restarts in [(0, 1, 0), (1, 1, 1), (1, 2, 1), (1, 2, 2)]:
        script = project.write(
            "spool/slurm_script", project.quick("sbatch", "x.yaml", f"v={value}", *words).stdout.encode()
        )
        sh("bash", script, env=os.environ | job | {"SSH_CONNECTION": f"{login}", "SLURM_RESTART_COUNT": f"{restarts}"})
    assert (len(project.runs()), [row[2] for row in drill.ledger("done")]) == (3, ["0", "1", "1"])


@cluster
def test_a_cancel_whose_signal_reaches_the_script_late(project, drill):
    drill.start("single", "slurm")
    [[*_, program, _]] = drill.until_running()
    status = project.runs()[0] / "status.txt"
    drill.fault(
        "scontrol", '$real "$@" | sed s/JobState=RUNNING/JobState=COMPLETING/'
    )  # as before Slurm's first signal
    sh("kill", program)
    until(lambda: "RUNNING" not in status.read_text())
    assert status.read_text().startswith("state=CANCELLED")


@cluster
def test_the_same_for_our_own_cancel_where_the_job_cannot_ask_slurm(project, drill):
    drill.start("single", "slurm")
    [[*_, program, _]] = drill.until_running()
    drill.fault("scontrol", SQUEUE["mute"])
    drill.fault("scancel", f"kill {program}")
    project.quick("cancel")
    assert drill.until_ended()["state"] == "CANCELLED"


@HERE_AND_ON_SLURM
def test_a_retry_or_resume_on_a_full_disk_changes_nothing(project, drill, where):
    failed(drill, "sweep", where)
    before = drill.files()
    for words in (["retry", "--detach"], [*drill.command(where), "v=1", "--resume"]):
        for fault in ("limit:0", "full:4"):
            command = drill.faulty(fault, *words)
            assert re.search("No space left|File too large", command.communicate()[1])
            assert command.returncode in (2, 3) and drill.files() == before  # 3 if the check before the launch sees it


@cluster
def test_a_retry_or_resume_that_slurm_refuses_changes_nothing(project, drill):
    failed(drill, "sweep", "slurm")
    before, beside = drill.files(), sorted(project.path.glob("outputs/.*/[!.]*"))
    drill.fault("sbatch", SBATCH["refuses"])
    project.write("edited.py", "")  # so the retry too makes a new copy of the code
    for words in (["retry"], [*drill.command("slurm"), "v=1", "--resume"]):
        assert "QOS" in project.quick(*words, code=4).stderr
        assert (drill.files(), sorted(project.path.glob("outputs/.*/[!.]*"))) == (before, beside)


def test_a_resume_that_is_killed_at_any_rename_is_undone(project, drill, monkeypatch):
    failed(drill, "sweep", "local")
    before, shown, rename = drill.files(), project.status(), os.rename
    [run], crashes = project.runs(), []

    def copy_then_rename(source, target):
        """The output folder as a kill at this moment would leave it."""
        if str(target).startswith(str(run)):
            crashes.append(shutil.copytree(run.parent, drill.folder / f"crash{len(crashes)}", symlinks=True))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", copy_then_rename)
        project.quick(*drill.command("local"), "v=1", "--resume")
    project.quick("cancel")
    assert len(crashes) > 5
    for crash in crashes:
        shutil.rmtree(run.parent)
        crash.rename(run.parent)
        for lock in run.glob(".lock.*"):  # its holder, which is this process, would have died
            lock.unlink()
        assert (project.status(), drill.files()) == (shown, before)


def test_a_job_records_its_end_on_a_full_disk(project, need):
    need(program="unshare")
    if sh("unshare", "--mount", "true", check=False).returncode:
        pytest.skip("this user cannot mount a small file system")
    project.write("x.yaml", "launch: {num_gpus: 0, command: [sh, -c, 'cat /dev/zero >outputs/filler; true']}")
    inside = "mkdir outputs; mount -t tmpfs -o size=1m none outputs; $0 -m expcompile run x.yaml"
    assert "COMPLETED" in sh("unshare", "--mount", "bash", "-ec", inside, sys.executable).stderr


@HERE_AND_ON_SLURM
def test_a_running_run_can_be_moved_and_a_copy_of_it_cancels_nothing(project, drill, where):
    drill.start("single", where)
    drill.until_running()
    [run] = project.runs()
    sh("cp", "-r", run, "copy")
    for command in ("cancel", "retry"):
        assert f"a copy of {run}" in project.quick(command, "copy", code=2).stderr
    run.rename("moved")
    assert project.status("moved")["state"] == "RUNNING"
    drill.tell("all")
    assert (drill.until_ended("moved")["state"], run.exists()) == ("COMPLETED", False)
    os.rename("moved", run)
    assert "before the job recorded its end" in project.status("copy")["detail"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_table_that_is_cut_short_is_named(project, drill, by_hand):
    drill.tell("all")
    drill.write("sweep")
    sh("bash", "-c", project.quick("script", "x.yaml").stdout) if by_hand else drill.start("sweep", "local")
    assert drill.until_ended()["counts"] == {"COMPLETED": 3}
    table = project.runs()[0] / "units.tsv"
    rows = table.read_text()
    for size in (len(rows) - 2, rows.index("\n") + 1, 0):
        table.write_text(rows[:size])
        assert "units.tsv has been cut short" in project.quick("wait", code=2).stderr
        assert "COMPLETED" not in project.quick("status", code=None).stdout


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("2m", 120), ("0.5", 0.5), ("1:30", 90), ("", 60)])
def test_the_time_limit_of_slurms_commands(monkeypatch, text, seconds):
    from expcompile.schedulers.slurm.commands import time_limit

    monkeypatch.setenv("EXPCOMPILE_SLURM_TIMEOUT", text)
    assert time_limit() == seconds


@cluster
def test_a_time_limit_with_a_unit_or_a_mistake(project, drill, monkeypatch):
    drill.write("single", hold=True)
    monkeypatch.setenv("EXPCOMPILE_SLURM_TIMEOUT", "30s")
    project.quick("submit", "x.yaml")
    for text in ("soon", "0", "-1", "nan"):
        monkeypatch.setenv("EXPCOMPILE_SLURM_TIMEOUT", text)
        assert f"EXPCOMPILE_SLURM_TIMEOUT is `{text}`" in project.quick("status", code=2).stderr
        project.quick("submit", "x.yaml", "--no-live", code=2)
    assert len(project.runs()) == 1


def test_runs_are_found_from_a_subfolder_but_not_from_another_project(project, drill, monkeypatch):
    drill.tell("all")
    drill.start("single", "local")
    for folder, count in (("src/outputs/2024-01-01", 1), ("src", 1), ("vendor/.git/..", 0)):
        os.makedirs(project.path / folder, exist_ok=True)
        monkeypatch.chdir(project.path / folder)
        assert len(json.loads(project.quick("status", "--json").stdout)) == count


@cluster
@pytest.mark.parametrize("how", ["setting", "variable"])
def test_job_ids_are_per_cluster(project, drill, monkeypatch, how):
    """The lab is one cluster, so wrappers answer for `far`, where the job has the id of one that is held here."""
    drill.start("single", "slurm", "name=near", hold=True)
    [job] = drill.jobs()
    is_far = '[[ "$* $SLURM_CLUSTERS" == *clusters=far* || $SLURM_CLUSTERS == far ]] || exec $real "$@"\n'
    drill.fault("sbatch", f"echo '{job};far'")
    drill.fault("squeue", is_far + rf"printf 'CLUSTER: far\n{job}\37RUNNING\37n9\37None\37N/A\37far\37/x\n'")
    drill.fault("scancel", is_far + 'touch "$LEDGER/cancelled there"')
    if how == "variable":
        monkeypatch.setenv("SLURM_CLUSTERS", "far")
    drill.start("single", "slurm", "name=far", **({"clusters": "far"} if how == "setting" else {}))
    for _ in ("as submitted", "from a new shell"):
        assert [run["state"] for run in json.loads(project.quick("status", "--json").stdout)] == ["PENDING", "RUNNING"]
        monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    assert "another cluster" in drill.start("single", "slurm", "--after", "far", code=2).stderr
    drill.fault("squeue", is_far)
    drill.fault("sacct", is_far + f"echo '{job}|TIMEOUT'")
    assert [project.status(name)["state"] for name in ("near", "far")] == ["PENDING", "TIMEOUT"]
    drill.fault("sbatch", is_far + "echo '5;far'")
    assert "Submitted batch job 5\n" in project.quick("retry", "far").stdout


@cluster
def test_a_record_that_names_no_cluster_is_not_lost_to_the_variable(project, drill, monkeypatch):
    drill.start("single", "slurm", hold=True)
    record = project.runs()[0] / "record.json"
    record.write_text(re.sub(r'"(folder|cluster)":', r'"unknown \1":', record.read_text()))
    drill.fault("squeue", '[[ $* == *clusters=far* ]] || exec $real "$@"')
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    assert project.status()["state"] == "PENDING"


@cluster
def test_options_that_would_make_sbatch_keep_the_job_id_to_itself(project, drill):
    done = drill.start("sweep", "slurm", hold=True, quiet=True, extra={"wait": True})
    [job] = drill.jobs()
    assert f"Submitted batch job {job}\n" in done.stdout and "looking for" not in done.stderr
    assert "`test-only`" in drill.start("single", "slurm", code=2, extra={"test-only": True}).stderr


@cluster
def test_the_parts_of_a_quiet_sweep_are_queued_by_hand_with_their_ids(project, drill):
    drill.write("sweep", hold=True, quiet=True)
    project.quick("sbatch", "x.yaml", "-m", "slurm.time=5,6", "launch.sweep.max_parallel=1", "-o", "parts")
    assert re.findall(r"job (\d+)", sh("bash", "parts/submit_all.sh").stdout) == drill.jobs() != []


def test_a_bad_poll_interval_is_named(project, drill, monkeypatch):
    monkeypatch.setenv("EXPCOMPILE_POLL_SECONDS", "often")
    drill.tell("all")
    drill.start("sweep", "local")
    assert "EXPCOMPILE_POLL_SECONDS must be a time" in drill.until_ended()["detail"]
