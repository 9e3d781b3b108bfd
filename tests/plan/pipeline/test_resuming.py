"""What is skipped and what runs again: `creates`, marks, and the flags that choose stages."""

import os
import re
import signal

import pytest
from project import sh, until

import expcompile

STAGES = """
name: job
launch:
  num_gpus: 0
  command: [bash, stage.sh]
  stages:
    - {name: first, when: "${first}", args: [first, "${seed}"]}
    - {name: shards, workers: "${workers}", args: ["shard${worker:id}", "${size}"]}
    - {name: last, args: [last, "${format}"]}
first: 1
seed: 0
workers: 3
size: 10
format: json
"""
CREATING = """
name: job
launch:
  num_gpus: 0
  command: [bash, stage.sh]
  stages:
    - {name: make, creates: "${out}", args: [make, "${out}"]}
out: made.txt
"""
SHARDS = {"shard0", "shard1", "shard2"}


@pytest.fixture
def ran(project):
    """What ran since the last look. A file `NAME.fails` makes a stage fail once it has written its output."""
    project.write("stage.sh", 'echo "$1" >>ran; [[ $1 != make* || -e idle ]] || echo half >"$2"; [[ ! -e $1.fails ]]')
    project.write("job.yaml", STAGES)
    project.write("creating.yaml", CREATING)

    def ran():
        path = project.path / "ran"
        names = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        assert len(names) == len(set(names))
        return set(names)

    return ran


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {"shard1", "last"}),
        (["format=csv", "slurm.time=1h", "launch.stages.shards.max_parallel=1", "first=0"], {"shard1", "last"}),
        (["size=11"], {*SHARDS, "last"}),
        (["workers=2"], {"shard0", "shard1", "last"}),
        (["seed=1"], {"first", *SHARDS, "last"}),
        (["--force"], {"first", *SHARDS, "last"}),
        (["--only", "shards", "--force"], SHARDS),
    ],
    ids=lambda value: " ".join(sorted(value)),
)
def test_resume_keeps_only_marks_made_with_the_same_values(project, ran, words, expected):
    failing = project.write("shard1.fails", "")
    project.cli("run", "job.yaml", code=1)
    assert ran() == {"first", *SHARDS}
    failing.unlink()
    foreseen = project.quick("submit", "job.yaml", *words, "--dry-run", "--resume").stdout
    assert set(re.findall(r"stage.sh (\w+)", foreseen)) == expected
    assert foreseen.count("# sbatch") == len({name[:5] for name in expected})
    project.cli("run", "job.yaml", *words, "--resume")
    assert ran() == expected
    assert len(project.runs()) == 1


def test_a_stage_that_is_switched_on_makes_the_later_ones_run_again(project, ran):
    project.cli("run", "job.yaml", "first=0")
    assert ran() == {*SHARDS, "last"}
    project.cli("run", "job.yaml", "first=1", "--resume")
    assert ran() == {"first", *SHARDS, "last"}


def test_a_variable_in_the_arguments_is_part_of_the_mark(project, ran, monkeypatch):
    for value, expected in (("a", {"first", *SHARDS, "last"}), ("a", set()), ("b", {*SHARDS, "last"})):
        monkeypatch.setenv("SIZE", value)
        project.cli("run", "job.yaml", "size=${SIZE}", *["--resume"] * len(project.runs()))
        assert ran() == expected


def test_from_and_only_choose_stages_and_every_run_is_new(project, ran):
    project.cli("run", "job.yaml", "--from", "shards")
    assert ran() == {*SHARDS, "last"}
    project.cli("run", "job.yaml", "--only", "shards")
    assert ran() == SHARDS


@pytest.mark.parametrize("workers", [[], ["launch.stages.make.workers=1"]], ids=["plain", "workers"])
def test_creates_skips_a_stage_unless_it_is_half_written(project, ran, anywhere, workers):
    failing = project.write("make.fails", "")
    anywhere.run("creating.yaml", *workers, succeeds=False)
    assert ran() == {"make"} and (project.path / "made.txt").exists()
    failing.unlink()
    anywhere.run("creating.yaml", *workers)
    assert ran() == {"make"}
    anywhere.run("creating.yaml", *workers)
    assert ran() == set()
    assert "skipped" in project.status()["units"][0]["detail"]


def test_what_exists_is_trusted_unless_forced(project, ran):
    project.write("made.txt", "from elsewhere")
    project.cli("run", "creating.yaml")
    assert ran() == set()
    project.cli("run", "creating.yaml", "--force")
    assert ran() == {"make"}


def test_success_on_one_path_does_not_vouch_for_another(project, ran, monkeypatch):
    failing = project.write("make.fails", "")
    for folder, code in (("a", 1), ("b", 0), ("a", 0)):
        monkeypatch.setenv("OUT", folder)
        project.cli("run", "creating.yaml", "out=${OUT}", code=code)
        assert ran() == {"make"}
        failing.unlink(missing_ok=True)


def test_workers_that_leave_out_what_the_stage_creates_all_run_again(project, ran, anywhere):
    idle = project.write("idle", "")
    words = ("launch.stages.make.workers=2", "launch.stages.make.args=['make${worker:id}', '${out}']")
    assert "did not create" in anywhere.run("creating.yaml", *words, succeeds=False)
    assert ran() == {"make0", "make1"}
    idle.unlink()
    project.cli("retry", "--wait")
    assert ran() == {"make0", "make1"}


def test_a_stage_that_does_not_create_its_path_fails(project, ran):
    project.write("idle", "")
    assert f"did not create {project.path}/made.txt" in project.cli("run", "creating.yaml", code=1).stderr
    assert project.status()["units"][0]["state"] == "FAILED"


def test_what_is_known_of_a_created_path_moves_with_the_project(project, ran, monkeypatch):
    project.write("old/stage.sh", 'echo "$2" | tee -a ../ran >made.txt')
    project.write("old/e.yaml", CREATING.replace('[make, "${out}"]', '[make, "${size}"]') + "size: 1")

    def run(*words):
        project.quick("run", "e.yaml", "--detach", *words)
        project.quick("wait")
        return ran()

    monkeypatch.chdir("old")
    assert run() == {"1"}
    monkeypatch.chdir((project.path / "old").rename(project.path / "new"))
    assert run() == set()
    assert run("size=2") == {"2"}


def test_a_stage_that_turns_out_to_be_a_hydra_app_does_not_run_without_the_content(project):
    project.add_recorder("app.txt", "hydra_recorder.py")
    stages = "[{name: fetch, command: [cp, app.txt, app.py], creates: app.py}, {name: train, script: app.py}]"
    project.write("e.yaml", f"launch: {{num_gpus: 0, stages: {stages}}}\nseed: 1")
    done = sh("bash", "-c", project.quick("script", "e.yaml").stdout, check=False)
    assert done.returncode and "app.py is a Hydra app" in done.stderr + done.stdout
    assert project.calls() == []


def test_a_later_stage_does_not_get_what_another_run_made_meanwhile(project, ran):
    later = '"${out}", "${seed}"]}\n    - {name: use, args: [use]}\nseed: 0'
    project.write("two.yaml", CREATING.replace('"${out}"]}', later))
    project.write("use.fails", "")
    project.cli("run", "two.yaml", code=1)
    (project.path / "use.fails").unlink()
    ran()
    project.cli("run", "two.yaml", "name=other", "seed=1", "--only", "make")
    for words in (["retry", "job"], ["run", "--resume", "job"]):
        assert "another run has written over" in project.quick(*words, code=2).stderr
    assert ran() == {"make"}
    project.cli("run", "two.yaml", "name=again", "--only", "make")
    project.cli("retry", "job", "--wait")
    assert ran() == {"make", "use"}


ABLATION = """
launch:
  num_gpus: 0
  local: {constrain_total: false, settle_seconds: 0}
  command: [bash, stage.sh]
  stages:
    - {name: first, args: [first]}
    - {name: make, when: "${make}", args: [make, "%s"]%s}
    - {name: last, args: [last, "${seed}"]}
make: true
seed: 0
"""


@pytest.mark.parametrize(
    ("path", "declared", "words", "asks"),
    [
        ("made.txt", "", [], True),  # `first` may write that anew
        ("made.txt", ", creates: made.txt", [], False),
        ("${EXPCOMPILE_UNIT_DIR}/x", ", outputs: {x: x}", [], False),
        ("${EXPCOMPILE_UNIT_DIR}/x", ", after: []", ["-m", "seed=1"], True),
        ("${EXPCOMPILE_RUN_DIR}/x", ", after: []", [], True),
    ],
)
def test_resume_asks_if_a_stage_that_is_switched_off_may_be_meant_to_be_gone(project, ran, path, declared, words, asks):
    project.write("e.yaml", ABLATION % (path, declared))
    project.cli("run", "e.yaml", *words)
    if asks:
        said = project.quick("run", "make=false", "--resume", code=2).stderr
        assert "the stage `make` is switched off" in said
        sh("bash", "-c", said.splitlines()[-1].partition(": ")[2])
    assert "already finished" in project.quick("run", "make=false", "--resume").stderr


SHARING = """
launch:
  num_gpus: 0
  local: {constrain_total: false, settle_seconds: 0}
  command: [bash, held.sh]
  stages:
    - {name: make, creates: made.txt, args: [make, "${size}"]}
    - {name: use, args: [use, "${EXPCOMPILE_RUN_DIR}"]}
size: 1
"""


@pytest.mark.parametrize("where", ["local", pytest.param("slurm", marks=pytest.mark.cluster)])
def test_live_runs_take_turns_at_a_created_path(project, where):
    def start(*overrides):
        return expcompile.load("e.yaml", overrides).start(where, preflight=False)

    def log(run):
        return "".join(path.read_text() for path in run.path.glob("stages/make/log.out"))

    def is_stopped(run):
        until(lambda: run.status().overall.has_ended or "make 2" in ran.read_text())
        return "another run is using" in run.status().overall.detail

    held = 'echo "$*" >>ran; [[ $1 == use ]] || echo "$2" >made.txt; until [[ -e $1.go ]]; do sleep 0.1; done'
    project.write("held.sh", held), project.write("e.yaml", SHARING)
    ran, first = project.write("ran", ""), start()
    try:
        until(ran.read_text)
        same = start()
        until(lambda: "waiting for" in log(same) or ran.read_text().count("make") > 1)
        assert is_stopped(start("size=2"))
        project.write("make.go", "")
        until(lambda: ran.read_text().count("use") == 2)
        assert is_stopped(start("size=2"))
    finally:
        project.write("make.go", ""), project.write("use.go", "")
    first.wait(), same.wait(), start("size=2").wait()
    assert re.findall("make .", ran.read_text()) == ["make 1", "make 2"]


HELD = """
echo "$*" >>ran
[[ $1 == make ]] || exit 0
trap 'echo ending >>ran; until [[ -e make.go ]]; do sleep 0.1; done; echo ended >>ran; exit' TERM
echo "$2" >made.txt
until [[ -e make.go ]]; do sleep 0.1; done
"""


LEAN = ("launch.snapshot=false", "launch.sample_usage=false")
QUICK = (*LEAN, "--no-preflight", "--only", "make")


def start(*overrides, **options):
    return expcompile.load("e.yaml", [*LEAN, *overrides], **options).start("local", preflight=False)


def waits(run):
    return any("waiting for" in path.read_text() for path in run.path.glob("**/stages/make/log.out"))


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_created_path_is_not_taken_from_a_program_that_is_still_ending(project, is_moved):
    project.write("held.sh", HELD), project.write("e.yaml", SHARING)
    ran, first = project.write("ran", ""), start()
    try:
        until((project.path / "made.txt").exists)
        os.kill(int(re.search(r"pid=(\d+)", (first.path / "stages/make/status.txt").read_text())[1]), signal.SIGTERM)
        until(lambda: "ending" in ran.read_text())
        if is_moved:
            first.path.rename(project.path / "moved")
        second = start("size=2", "name=second")
        until(lambda: waits(second) or second.status().overall.has_ended or "make 2" in ran.read_text())
    finally:
        project.write("make.go", "")
    second.wait()
    assert "ended" not in ran.read_text().partition("make 2")[2]  # on a slow machine, it is killed first
    assert second.status().overall.state == "COMPLETED"


def test_a_task_that_waits_for_a_created_path_lends_its_gpu(project, gpus):
    project.write("held.sh", HELD), project.write("make.go", "")
    project.write("e.yaml", SHARING.replace("gpus: 0", "gpus: 1").replace("seconds: 0", "seconds: 9999"))
    gpus("60000 80000 0")
    maker = start("launch.local.min_free_mb=70000")
    try:
        until(lambda: waits(maker))  # for the GPU
        study = start("launch.stages.use.args=[a],[b]", multirun=True)
        until(lambda: waits(study))
        gpus("80000 80000 0")
        until(lambda: study.status().overall.has_ended)
    finally:
        maker.cancel()
    assert (study.status().overall.state, project.path.joinpath("ran").read_text().count("make")) == ("COMPLETED", 1)


@pytest.mark.parametrize(
    ("written", "squeue", "goes_on"),
    [
        ("state=RUNNING", "echo 7 PENDING", False),  # requeued: it may need the waiting job's place
        ("state=RUNNING cause=waiting", "echo 7 RUNNING", False),
        ("state=RUNNING", "exit 127", False),
        ("state=RUNNING", "echo 8 PENDING", True),  # killed, and a later stage is still listed
    ],
)
def test_only_a_job_that_is_seen_at_work_is_awaited_without_end(project, fake_command, written, squeue, goes_on):
    project.write("held.sh", "echo >made.txt"), project.write("e.yaml", SHARING)
    project.cli("run", "e.yaml", *QUICK)
    [other] = project.runs()
    (other / "stages/make/.created").unlink(), (other / "status.txt").unlink()
    status = other / "stages/make/status.txt"
    fingerprint = re.search("fingerprint=.*", status.read_text())[0]
    status.write_text("\n".join([*written.split(), fingerprint, "job=7", "cause=" * ("cause" not in written), ""]))
    fake_command("squeue", squeue)
    fake_command("sleep", "printf . >>naps; read -r naps <naps; ((${#naps} < 99)) || kill $PPID")
    said = project.cli("run", "e.yaml", *QUICK, code=0 if goes_on else 1).stderr
    assert ("another run is using" in said) != goes_on


def test_a_retry_does_not_keep_shards_that_another_run_wrote_over(project):
    project.write(
        "held.sh", '[[ $1 == use ]] || { echo "$2" >>made.txt; [[ $2$EXPCOMPILE_WORKER_ID != 11 || -e go ]]; }'
    )
    project.write("e.yaml", SHARING.replace("creates:", "workers: 2, creates:"))
    project.cli("run", "e.yaml", "name=first", *QUICK, code=1)
    project.cli("run", "e.yaml", "size=2", *QUICK)
    project.write("go", "")
    assert "--from make --force" in project.cli("retry", "first", "--wait", code=1).stderr
    project.cli("run", "--resume", "first", "--from", "make", "--force")
