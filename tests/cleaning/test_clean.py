"""`clean`, on the folders of real runs."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from project import sh, until

import expcompile
from expcompile import UsageError, plan_cleanup
from expcompile.runs.folder import RunFolder


def start(name, *command, cluster="local", wait=True, after=(), **more):
    launch = {"command": list(command or ["true"]), "num_gpus": 0, **more.pop("launch", {})}
    run = expcompile.load({"name": name, "launch": launch, **more}).start(cluster, preflight=False, after=after)
    if wait:
        run.wait()
    return run


def copy_of(run):
    return Path(RunFolder(run.folder).record.snapshot)


def clean(project, *words, code=0):
    """For each folder that was chosen, by name: True if it goes, or else why it stays."""
    folders = json.loads(project.quick("clean", "--json", *words, code=code).stdout)
    return {Path(f["path"]).name: f["goes"] or f["kept_because"] for f in folders if f["goes"] or f["kept_because"]}


def tree(path):
    return sorted(os.path.join(folder, name) for folder, a, b in os.walk(path) for name in (*a, *b))


def age(path):
    os.utime(path, (1000, 1000))


def test_it_lists_and_deletes_only_what_is_chosen_and_only_with_yes(project):
    good, bad = start("good"), start("bad", "false")
    project.write("outputs/notes/mine.txt", "x")
    (bad.path / "big").write_bytes(os.urandom(3 * 2**20))
    copy, before = copy_of(bad), tree(project.path)
    assert [row.split()[1:3] for row in project.quick("clean").stdout.splitlines()[1:]] == [
        ["run", "COMPLETED"],
        ["run", "FAILED"],
        *[["code", "-"]] * 2,
    ]
    assert re.search(r" 3(\.\d)?M +would go", project.quick("clean", "--state", "failed").stdout)
    assert "nothing is chosen" in project.quick("clean", "--yes", code=2).stderr
    assert clean(project, "--older-than", "1h", "--yes") == clean(project, "--keep-last", "1", "--yes") == {}
    assert tree(project.path) == before
    assert clean(project, "--state", "failed,timeout", "--yes") == {bad.id: True, copy.name: True}
    assert tree(project.path) == [path for path in before if bad.id not in path and copy.name not in path]
    again = start("good")
    assert clean(project, "--keep-last", "1") == {good.id: True, copy_of(good).name: True}
    assert again.status().state == "COMPLETED"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--state", "running"], "not a state in which a run has ended"),
        (["--state", ""], "not a state"),
        ([""], "names no run"),
        (["--keep-last", "0"], "1 or more"),
        (["--orphans", "--state", "failed"], "only by age"),
        (["--output-dir", "nowhere", "--orphans"], "no folder"),
        (["--output-dir", "", "--orphans"], "no folder"),
        (["nothing"], "no run `nothing`"),
    ],
)
def test_a_doubtful_choice_is_refused(project, words, message):
    assert message in project.quick("clean", "--yes", *words, code=2).stderr


def test_no_link_is_followed_and_nothing_outside_is_touched(project):
    run, archived, linked = start("a"), start("archived"), start("linked")
    precious, copy = project.write("data/precious", "x"), copy_of(archived)
    (run.path / "data").symlink_to(precious.parent)
    (run.path / "file").symlink_to(precious)
    shutil.move(archived.folder, project.path / "archive")
    archived.path.symlink_to(project.path / "archive")
    (project.path / "outputs/best").symlink_to(linked.id)
    age(copy)
    assert "outside the output folder" in project.quick("clean", "archive", "--yes", code=2).stderr
    assert clean(project, f"{archived.folder}/", "--yes", code=1) == {
        archived.id: "it is a link",
        copy.name: f"{archived.id} needs it",
    }
    assert clean(project, "--orphans", "--yes") == {}
    outside = tree(project.path / "archive")
    fates = clean(project, "--older-than", "0s", "--yes")
    assert (fates[run.id], fates[linked.id]) == (True, "best needs it")
    assert (precious.exists(), copy.exists(), run.path.exists(), tree(project.path / "archive")) == (
        True,
        True,
        False,
        outside,
    )


def test_a_store_that_is_a_link_is_left_alone_but_the_output_folder_may_be_one(project):
    for name in ("scratch", "store"):
        (project.path / name).mkdir()
    (project.path / "outputs").symlink_to("scratch")
    (project.path / "scratch/.snapshots").symlink_to("../store")
    run = start("a")
    copy = copy_of(run)
    assert (clean(project, "a", "--yes"), copy.exists(), run.path.exists()) == ({run.id: True}, True, False)


def test_a_live_run_stays_though_its_script_was_killed(project):
    run = start("live", "bash", "-c", "touch ready; exec sleep 200", wait=False)
    until((project.path / "ready").exists)
    assert clean(project, "live", "--yes", code=1)[run.id] == "it has not ended"
    os.kill(run.pid, 9)
    until(lambda: "still runs" in run.status().remarks)
    assert clean(project, "live", "--yes", code=1)[run.id] == "it has not ended"
    run.cancel()
    assert clean(project, "live", "--yes")[run.id] is True


def test_what_a_kept_run_names_stays_with_all_that_it_needs(project):
    first = start("données")
    second = start("second", "echo", f"outputs/{first.id}/last.ckpt")
    third = start("third")
    (third.path / "init.ckpt").symlink_to(second.path / "last.ckpt")
    fates = clean(project, first.id, second.id, "--yes", code=1)
    assert (fates[first.id], fates[second.id]) == (f"{second.id} needs it", f"{third.id} needs it")
    assert True not in fates.values()
    assert list(clean(project, "--state", "completed", "--yes").values()) == [True] * 6


def test_a_run_stays_that_a_config_or_script_in_a_kept_run_s_code_names(project):
    named = {kind: start(kind) for kind in ("yaml", "json", "sh")}
    for kind, run in named.items():
        project.write(f"conf/eval.{kind}", f'"outputs/{run.id}/last.ckpt"')
    second = start("second", "python", "train.py")
    fates = clean(project, *named)
    assert {fates[run.id] for run in named.values()} == {f"a file in the code copy {copy_of(second).name} names it"}


def test_a_copy_stays_for_a_rerun_in_another_output_folder_wherever_clean_is_typed(project, monkeypatch):
    first = start("first")
    project.cli("rerun", "first", f"launch.output_dir={project.path}/other")
    monkeypatch.chdir("/")
    found = plan_cleanup([first.folder], project.path / "outputs").folders
    assert [(one.kind, one.goes) for one in found] == [("run", True), ("code", False)]


def test_old_output_stays_with_a_run_that_was_renamed_and_resumed_again(project):
    project.write("e.yaml", "launch: {command: [echo, '${x}'], num_gpus: 0}\nx: 0")
    run = expcompile.load("e.yaml").start("local")
    run.wait()
    expcompile.load(None, ["x=1"], resume=run).start("local").wait()
    os.rename(run.folder, "outputs/final")
    expcompile.load(None, ["x=2"], resume="outputs/final").start("local").wait()
    age(old := project.path / f"outputs/.old/{run.id}-1")
    assert clean(project, "--orphans") == {}
    assert clean(project, "outputs/final")[old.name] is True


def test_a_shared_copy_stays_and_so_does_one_that_a_damaged_run_names(project):
    run, damaged = start("a"), start("damaged")
    copy, its_copy = copy_of(run), copy_of(damaged)
    shutil.copytree(run.folder, project.path / "outputs/twin")
    (damaged.path / "record.json").write_text("{")
    age(its_copy)
    assert clean(project, run.folder, "--yes") == {run.id: True, copy.name: "twin needs it"}
    assert clean(project, "--orphans", "--yes") == {}
    assert clean(project, damaged.folder, "--yes", code=1)[damaged.id] == "its record cannot be read"


def test_a_copy_stays_if_it_holds_what_a_program_wrote(project):
    write = "import pathlib, sys; pathlib.Path(sys.argv[0]).with_name('model.pt').write_text('new')\n"
    project.write("save.py", write + "import os; os.path.exists('mine') and open('model.pt', 'w').write('mine')")
    moved = start("moved", "python", "save.py")
    assert set(clean(project, "moved", "--yes").values()) == {True}
    assert ((project.path / "model.pt").read_text(), moved.path.exists()) == ("new", False)
    (project.path / "model.pt").unlink()
    project.write("mine", "")
    copy = copy_of(start("clash", "python", "save.py"))
    assert clean(project, "clash", "--yes")[copy.name] == f"a program wrote {copy}{project.path}/model.pt"

    copy = copy_of(start("far"))  # as when the output folder is on another file system
    Path(f"{copy}{project.path}/plots").mkdir()
    (project.path / "plots").symlink_to(f"{copy}{project.path}/plots")
    assert clean(project, "far", "--yes")[copy.name] == f"{project.path}/plots is a link into it"


def test_orphans_go_only_when_asked_for_and_never_a_fresh_or_a_printed_script_s(project):
    project.write("x.yaml", "launch: {script: train.py, snapshot: true}")
    project.quick("sbatch", "x.yaml")
    (printed,) = (project.path / "outputs/.snapshots").glob("[!.]*")
    runs = [start("old"), start("fresh")]
    old, fresh = map(copy_of, runs)
    for run in runs:
        shutil.rmtree(run.folder)
    age(old), age(printed)
    assert clean(project, "--older-than", "1d", "--yes") == {}
    assert clean(project, "--orphans", "--yes") == {
        old.name: True,
        fresh.name: "a submission may be about to use it",
        printed.name: "a printed script runs it",
    }


def test_old_output_and_earlier_copies_go_with_their_run(project):
    project.write("x.yaml", "launch: {command: [bash, -c, 'touch $EXPCOMPILE_RUN_DIR/model'], num_gpus: 0}")
    project.cli("run", "x.yaml")
    project.cli("run", "x.yaml", "--resume", "--force")
    age(old := next(project.path.glob("outputs/.old/x_*")))
    assert clean(project, "--orphans") == {}
    assert (list(clean(project, "x", "--yes").values()), old.exists()) == ([True] * 4, False)


def test_nothing_goes_if_the_folder_has_changed_since_it_was_listed(project):
    other, failed = start("other", "false"), start("failed", "false")
    plan = plan_cleanup(states=["failed"])
    failed.retry()
    failed.wait()
    with pytest.raises(UsageError, match=r"has been changed since it was listed. Nothing was deleted"):
        plan.delete()
    plan = plan_cleanup(states=["failed"])
    start("reader", "echo", other.folder)
    before = tree(project.path)
    with pytest.raises(UsageError, match=f"has come to need {other.id}"):
        plan.delete()
    assert tree(project.path) == before
    with RunFolder(failed.folder).lock():
        assert clean(project, "failed", "--yes", code=1)[failed.id] == "a command is starting or changing it"


def test_a_deletion_that_is_interrupted_leaves_no_half_run_and_the_next_one_ends_it(project, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    start("a")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", interrupt)
        project.quick("clean", "a", "--yes", code=130)
    assert (expcompile.list_runs(on_error=pytest.fail), project.runs()) == ([], [])
    assert list(clean(project, "--yes").values()) == [True] * 2
    assert not list(project.path.glob("outputs/**/.deleting-*"))


def test_a_protected_run_the_current_folder_and_a_live_inner_run_stay(project, monkeypatch):
    protected, here, outer = start("protected"), start("here"), start("outer")
    (protected.path / "best").mkdir(0o555)
    inner = start("inner", "sleep", "200", wait=False, launch={"output_dir": f"{outer.folder}/inner"})
    monkeypatch.chdir(here.folder)
    fates = clean(project, "--output-dir", project.path / "outputs", "--state", "completed", "--yes")
    inner.cancel()
    assert [fates[run.id] for run in (protected, here, outer)] == [
        f"{protected.folder}/best is write-protected",
        "you are in it",
        f"{inner.folder}: it has not ended",
    ]


@pytest.mark.cluster
def test_on_slurm_a_waiting_job_its_predecessor_and_silence_keep_runs(project, fake_command):
    done, alone = start("done", cluster="slurm", wait=False), start("alone", cluster="slurm")
    done.wait()
    held = start("held", cluster="slurm", wait=False, after=done, slurm={"hold": True})
    fates = clean(project, "--older-than", "0s", "done")
    assert fates[done.id] == f"{held.id} needs it"
    assert clean(project, "held", "--yes", code=1)[held.id] == "it has not ended"
    fake_command("squeue", 'test -e up && exec $real "$@"; echo "Unable to contact slurm controller" >&2; exit 1')
    for run in (alone, held):
        assert "Slurm is out of reach" in clean(project, run.id, "--yes", code=1)[run.id]
    project.write("up", "")
    held.cancel()
    held.wait()
    assert list(clean(project, "--older-than", "0s", "--yes").values()) == [True] * 6


@pytest.mark.cluster
def test_the_folders_of_a_sweep_that_was_printed_as_several_scripts_go_together(project):
    project.write("x.yaml", "launch: {command: ['true'], num_gpus: 0, sweep: {grid: {slurm.time: [5m, 6m]}}}")
    project.quick("sbatch", "x.yaml", "-o", "scripts")
    for number in (1, 2):
        sh("sbatch", f"scripts/submit_{number}.sh")
    until(lambda: len(project.runs()) == 2)
    one, other = (run for run in expcompile.list_runs() if run.wait())
    assert clean(project, one.id, "--yes", code=1) == {one.id: f"{other.id} needs it"}
    assert clean(project, one.id, other.id, "--yes") == {one.id: True, other.id: True}


@pytest.mark.cluster
def test_a_rehearsal_is_paid_for_and_goes_with_its_run(project):
    run = start(
        "x",
        "sleep",
        "1",
        cluster="slurm",
        launch={"num_gpus": 1, "rehearsal": {"time": "5m"}},
        slurm={"hold": True},
        wait=False,
    )
    (trial,) = project.path.glob("outputs/.rehearsals/[!.]*")
    until(lambda: "rehearsal passed" in run.status().remarks)
    age(trial)
    assert clean(project, "--orphans") == {}
    run.cancel()
    run.wait()
    found = run.usage()
    assert ([job.part for job in found.jobs], found.changes, found.gpu_hours.total > 0) == (["rehearsal"], [], True)
    assert set(clean(project, "x", "--yes").values()) == {True}
    assert not list(project.path.glob("outputs/.*/[!.]*"))


@pytest.mark.cluster
def test_a_run_is_chosen_by_the_state_that_status_shows(project):
    run = start("x", "false", cluster="slurm", launch={"rehearsal": {"hold": True}})
    assert (run.status().state, clean(project, "--state", "cancelled")) == ("FAILED", {})
    assert run.id in clean(project, "--state", "failed")
