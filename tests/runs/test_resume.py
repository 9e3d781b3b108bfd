"""A run remembers its overrides, site, folder and points, and work whose values changed starts clean."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest
from project import sh, until

import expcompile

# Like a trainer, it goes on from any checkpoint that it finds in its folder.
TRAIN = """
echo "$*" >>ran
checkpoint=$(find "$EXPCOMPILE_RUN_DIR" -name "$1.ckpt" | sort | tail -n 1)
[[ -z $checkpoint ]] || echo "$1 found $(cat "$checkpoint")" >>ran
mkdir -p "$EXPCOMPILE_RUN_DIR/saved"
echo "$*" >"$EXPCOMPILE_RUN_DIR/saved/$1.ckpt"
[[ ! -e $1.fails ]]
"""
LAUNCH = "launch:\n  num_gpus: 0\n  command: [bash, train.sh]\n  local: {constrain_total: false, settle_seconds: 0}\n"
SINGLE = "seed: 1\nlr: 0.1\n" + LAUNCH + "  args: ['seed${seed}', '${lr}']\n"
PIPELINE = f"""
length: 8
lr: 0.1
{LAUNCH}  stages:
    - {{name: shards, workers: 2, args: ['shard${{worker:id}}', '${{length}}']}}
    - {{name: merge, creates: merged, command: [bash, merge.sh]}}
    - {{name: train, args: [train, '${{lr}}']}}
"""


@pytest.fixture
def run(project):
    """Runs expcompile here, and gives what the program has done meanwhile."""
    project.write("train.sh", TRAIN)
    project.write("merge.sh", 'echo merge >>ran; cat "$EXPCOMPILE_RUN_DIR"/saved/shard0* >merged')
    project.write("e.yaml", SINGLE)
    project.write("p.yaml", PIPELINE)

    def run(*words, at=project.path, ends=0):
        project.quick("run", *words, "--detach")
        project.quick("wait", "--output-dir", at / "outputs", code=ends)
        lines = (at / "ran").read_text().splitlines()
        (at / "ran").write_text("")
        return sorted(lines)

    return run


def labels(project):
    return {unit["label"]: unit["state"] for unit in project.status()["units"]}


def test_resume_starts_from_the_runs_own_overrides_site_and_folder(project, run, monkeypatch):
    site = project.write("profiles/my site.yaml", "format: 1\nextends: generic")
    failing = project.write("seed3.fails", "")
    assert run("e.yaml", "name=big", "seed=3", "+slurm.comment=a", "--site", site, ends=1) == ["seed3 0.1"]
    [folder] = project.runs()
    assert run("e.yaml", "--resume", "slurm.time=4m", ends=1) == ["seed3 0.1", "seed3 found seed3 0.1"]
    failing.unlink()
    monkeypatch.chdir("profiles")
    assert run("../e.yaml", "slurm.comment=b", "--resume", folder) == ["seed3 0.1", "seed3 found seed3 0.1"]
    record = json.loads((folder / "record.json").read_text())
    assert (record["name"], record["site"], project.runs()) == ("big", "my site", [folder])
    assert record["overrides"] == ["name=big", "seed=3", "slurm.time=4m", "+slurm.comment=b"]
    assert run("--resume", folder, "--forget", "seed") == ["seed1 0.1"]


def test_the_api_resumes_from_the_runs_own_overrides(project, run):
    run("e.yaml", "seed=3")
    expcompile.load("e.yaml", ["lr=0.5"]).submit("local", resume=True).result()
    expcompile.load(None, resume=project.runs()[0], force=True).submit("local").result()
    assert (project.path / "ran").read_text() == "seed3 0.5\n" * 2


@pytest.mark.parametrize(
    ("own", "new", "config"),
    [
        (["+x=1"], ["~x"], "a: 1\nd:\n  p: 1\n"),
        (["~a"], ["a=2"], "a: 2\nd:\n  p: 1\n"),
        (["~a"], ["+a=2"], "a: 2\nd:\n  p: 1\n"),
        (["+x=1", "a=5"], ["+x=2"], "a: 5\nd:\n  p: 1\nx: 2\n"),
        (["++d={q:2}"], ["++d={r:3}"], "a: 1\nd:\n  p: 1\n  q: 2\n  r: 3\n"),
        (["d={p:2}", "++d={q:3}"], ["++d={q:3}"], "a: 1\nd:\n  p: 2\n  q: 3\n"),
        (["d=null", "d=[1]"], ["d=[2]"], "a: 1\nd:\n  - 2\n"),
        (["~d", "+d=3"], ["d=4"], "a: 1\nd: 4\n"),
    ],
)
def test_new_overrides_go_on_top(project, own, new, config):
    project.write("x.yaml", "launch: {command: ['true'], num_gpus: 0}\na: 1\nd: {p: 1}")
    expcompile.load("x.yaml", own).start("local", preflight=False)
    assert expcompile.load("x.yaml", new, resume=True).hydra_config() == config
    project.quick("wait")


def test_an_override_that_the_file_has_outgrown_says_how_to_drop_it(project, run):
    project.write("e.yaml", SINGLE + "old: 1\nslurm: {comment: '${old}'}")
    run("e.yaml", "old=2")
    project.write("e.yaml", SINGLE)
    assert "`--forget old`" in project.quick("run", "e.yaml", "--resume", code=2).stderr
    assert "already finished" in project.quick("run", "e.yaml", "--resume", "--forget", "old").stderr


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=1"]], ids=["single", "sweep"])
def test_changed_or_forced_work_starts_clean_and_its_output_is_kept(project, run, sweep):
    run("e.yaml", *sweep)
    assert run("e.yaml", *sweep, "lr=0.5", "--resume") == ["seed1 0.5"]
    assert run("e.yaml", *sweep, "lr=0.5", "--resume", "--force") == ["seed1 0.5"]
    [folder] = project.runs()
    places = [*(folder.parent / f".old/{folder.name}-{attempt}" for attempt in (1, 2)), folder]
    saved = [path.read_text() for place in places for path in place.rglob("seed1.ckpt")]
    assert saved == ["seed1 0.1\n", "seed1 0.5\n", "seed1 0.5\n"]


def test_a_sweep_keeps_its_points(project, run):
    failing = project.write("seed2.fails", "")
    run("e.yaml", "-m", "seed=1,2", ends=1)
    failing.unlink()
    assert run("e.yaml", "-m", "seed=3", "--resume") == ["seed2 0.1", "seed2 found seed2 0.1", "seed3 0.1"]
    assert labels(project) == dict.fromkeys(("seed=1", "seed=2", "seed=3"), "COMPLETED")
    for same in (["-m", "seed=1,2", "lr=1e-1"], ["lr=0.1"]):
        assert "already finished" in project.quick("run", "e.yaml", *same, "--resume").stderr
    assert run("e.yaml", "seed=2", "--resume", "--force") == ["seed2 0.1"]
    assert run("e.yaml", "-m", "lr=0.1,0.2", "--resume") == ["seed1 0.2", "seed2 0.2", "seed3 0.2"]
    assert project.status()["counts"] == {"COMPLETED": 6}


def test_points_that_were_not_named_run_again_at_the_next_resume(project, run):
    run("e.yaml", "-m", "seed=1,2")
    project.write("e.yaml", SINGLE.replace("0.1", "0.7"))
    assert run("e.yaml", "-m", "seed=3", "--resume") == ["seed3 0.7"]
    assert run("e.yaml", "--resume") == ["seed1 0.7", "seed2 0.7"]


def test_a_finished_point_stays_listed_when_the_file_drops_it(project, run):
    project.write("seed2.fails", "")
    project.write("e.yaml", SINGLE + "  sweep: {grid: {seed: [1, 2]}}")
    run("e.yaml", ends=1)
    project.write("e.yaml", SINGLE + "  sweep: {grid: {seed: [3]}}")
    assert run("e.yaml", "--resume") == ["seed3 0.1"]
    assert labels(project) == {"seed=1": "COMPLETED", "seed=3": "COMPLETED"}


def test_a_value_that_all_points_share_is_replaced(project, run):
    project.write("train.sh", 'echo "$*" >>ran; [[ $2 != 9 ]]')
    run("e.yaml", "-m", "seed=1,2", "lr=9", ends=1)
    assert run("e.yaml", "lr=1", "--resume") == ["seed1 1", "seed2 1"]
    assert project.status()["counts"] == {"COMPLETED": 2}


def test_what_follows_a_changed_stage_starts_clean(project, run):
    everything = ["merge", "shard0 12", "shard1 12", "train 0.5"]
    run("p.yaml")
    assert run("p.yaml", "lr=0.5", "--resume") == ["train 0.5"]
    assert sorted(os.listdir(project.runs()[0] / "saved")) == ["shard0.ckpt", "shard1.ckpt", "train.ckpt"]
    assert run("p.yaml", "lr=0.5", "length=12", "--resume") == everything
    assert (project.path / "merged").read_text() == "shard0 12\n"
    assert run("p.yaml", "--resume", "--only", "shards", "--force") == everything[1:3]
    assert run("p.yaml", "--resume") == ["merge", "train 0.5"]


def test_a_new_run_does_not_trust_what_was_created_with_other_values(project, run, monkeypatch):
    for length, merges in (("8", True), ("8", False), ("12", True)):
        monkeypatch.setenv("LENGTH", length)
        assert ("merge" in run("p.yaml", "length=${LENGTH}")) == merges
    assert "merge" in run("p.yaml", "length=16")


def test_stages_that_were_left_out_stay_out_and_finished_ones_stay_listed(project, run):
    project.write("merged", "")
    run("p.yaml", "--from", "merge")
    assert run("p.yaml", "--resume", "--only", "train", "lr=0.5") == ["train 0.5"]
    assert list(labels(project)) == ["merge", "train"]
    assert "already finished" in project.quick("run", "p.yaml", "--resume").stderr


def test_each_task_is_compared_with_the_variables_that_it_got(project, run, monkeypatch):
    failing = project.write("seed2.fails", "")
    monkeypatch.setenv("RATE", "a")
    project.write("e.yaml", SINGLE.replace("0.1", "${RATE}"))
    run("e.yaml", "-m", "seed=1,2", ends=1)
    failing.unlink()
    monkeypatch.setenv("RATE", "b")
    said = project.quick("retry", "--detach", code=2).stderr
    sh("bash", "-c", said.partition("type this and retry: ")[2].splitlines()[0])
    assert "RATE has changed" in project.quick("retry", "--detach").stderr
    project.quick("wait")
    project.write("ran", "")
    assert run("e.yaml", "-m", "seed=1,2", "--resume") == ["seed1 b"]


@pytest.mark.parametrize("words", [["e.yaml"], ["e.yaml", "-m", "seed=1,2"], ["p.yaml"]], ids=" ".join)
def test_a_project_that_is_moved_has_still_finished(project, run, monkeypatch, words):
    old, new = project.path / "old", project.path / "new place"
    old.mkdir()
    for name in ("train.sh", "merge.sh", "e.yaml", "p.yaml"):
        shutil.copy(name, old)
    monkeypatch.chdir(old)
    run(*words, at=old)
    old.rename(new)
    monkeypatch.chdir(project.path)
    [folder] = new.glob("outputs/[!.]*")
    assert "already finished" in project.quick("run", "--resume", folder).stderr
    assert run("--resume", folder, "lr=0.5", at=new)[-1].endswith(" 0.5")


def fingerprint(project, folder, text, *overrides):
    project.add_recorder(f"{folder}/src/train.py")
    os.chdir(project.path / folder)
    found = expcompile.load(project.write(f"{folder}/e.yaml", text.replace("ROOT", str(Path.cwd()))), overrides)
    os.chdir(project.path)
    return found.plan.launch_plans[0].fingerprint


@pytest.mark.each_python
def test_a_fingerprint_holds_values_and_nothing_else(project):
    text = "launch: {script: src/train.py, args: {rate: '${lr}'}}\ndata: ROOT/data\nlr: 1e-3\nsteps: {a: {}, b: {}}\n"
    assert fingerprint(project, "one", text) == "ca5019af875f"  # run folders hold it, so it never changes
    launch, *content = text.splitlines(keepends=True)
    for same in (
        [text],
        [launch + "".join(content[::-1])],
        [text, "lr=0.001", "slurm.time=1h", "launch.snapshot=false"],
    ):
        assert fingerprint(project, "two", *same) == "ca5019af875f"
    for other in ([text, "lr=1e-4"], [text, "launch.num_gpus=2"], [text.replace("a: {}, b: {}", "b: {}, a: {}")]):
        assert fingerprint(project, "two", *other) != "ca5019af875f"


@pytest.mark.each_python
def test_an_app_that_composes_only_inside_itself_is_compared_by_its_source(project):
    app = """
        from dataclasses import dataclass
        import hydra
        from hydra.core.config_store import ConfigStore

        @dataclass
        class Config:
            width: int = {}

        ConfigStore.instance().store(name="schema", node=Config)

        @hydra.main(version_base="1.3", config_path="conf", config_name="config")
        def main(config):
            {}
        """
    project.write("a.yaml", "launch: {script: app.py}")

    def found(width=8, body="pass", depth=2, unused=1):
        project.write("app.py", app.format(width, body))
        project.write("conf/config.yaml", "defaults: [schema, {model: small}, _self_]")
        project.write("conf/model/small.yaml", f"depth: {depth}")
        project.write("conf/model/big.yaml", f"depth: {unused}")
        return expcompile.load("a.yaml").plan.launch_plans[0].fingerprint

    assert found() == found(body="print(config)") == found(unused=24)
    assert len({found(), found(width=16), found(depth=3)}) == 3


TRAINER = """
import os, sys
if False:
    from transformers import HfArgumentParser, Trainer, TrainingArguments
    Trainer(args=HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()[0]).train()
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
os.makedirs(given["--output_dir"], exist_ok=True)
print(given["--weight_decay"], *os.listdir(given["--output_dir"]), file=open("ran", "a"))
open(given["--output_dir"] + "/checkpoint", "w").write(given["--weight_decay"])
"""


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=1,2"]], ids=["single", "sweep"])
def test_a_trainer_does_not_find_old_checkpoints_outside_the_run_folder(project, run, sweep):
    project.write("sft.py", TRAINER)
    launch = "launch: {script: sft.py, num_gpus: 0, config_style: flags, local: {constrain_total: false}}"
    project.write("t.yaml", launch + "\nseed: 1\nweight_decay: 0.1\noutput_dir: runs/${seed}")
    points = len(run("t.yaml", *sweep))
    assert run("t.yaml", *sweep, "weight_decay=0.5", "--resume") == ["0.5"] * points
    assert sorted(path.read_text() for path in project.path.glob("runs/1*/checkpoint")) == ["0.1", "0.5"]
    if not sweep:
        assert "old checkpoints" in project.quick("run", "t.yaml", "output_dir=.", "--resume", code=2).stderr


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if path.name != ".lock"}


@pytest.mark.parametrize("words", [["e.yaml"], ["e.yaml", "-m", "seed=1,2"], ["p.yaml"]], ids=" ".join)
def test_a_resume_that_cannot_write_changes_nothing(project, run, monkeypatch, words):
    def limit():  # the script is larger, and the code's files are smaller
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    run(*words)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep bytecode that the limit has cut short
    before = contents(project.runs()[0])
    assert (
        "too large"
        in project.cli("run", *words, "lr=0.5", "--resume", "--no-preflight", code=2, preexec_fn=limit).stderr
    )
    assert contents(project.runs()[0]) == before
    assert project.status()["state"] == "COMPLETED"


@pytest.mark.cluster
def test_a_sweep_that_was_submitted_as_several_scripts_resumes_only_each_ones_points(project, run):
    project.write("e.yaml", SINGLE + "  sweep: {zip: {seed: [1, 2], slurm.time: [5m, 6m]}}")
    project.quick("sbatch", "e.yaml", "-o", "scripts")
    sh("sbatch", "--wait", "scripts/submit_2.sh")
    assert "already finished" in project.quick("submit", "e.yaml", "--resume").stderr
    project.quick("submit", "e.yaml", "lr=0.5", "--resume", "--no-live")
    project.quick("wait")
    assert (project.path / "ran").read_text() == "seed2 0.1\nseed2 0.5\n"


@pytest.mark.cluster
def test_on_slurm_a_sweep_keeps_its_points_and_changed_ones_start_clean(project, run):
    for words in (["-m", "seed=1,2"], ["-m", "seed=2,3", "lr=0.5", "--resume"]):
        project.quick("submit", "e.yaml", *words, "--no-live")
        project.quick("wait")
    assert sorted((project.path / "ran").read_text().splitlines()) == [
        "seed1 0.1",
        "seed2 0.1",
        "seed2 0.5",
        "seed3 0.5",
    ]
    assert labels(project) == dict.fromkeys(("seed=1", "seed=2", "seed=3"), "COMPLETED")


@pytest.mark.parametrize("sweep", [[], ["-m", "settings=ds.json"]], ids=["single", "sweep"])
def test_a_config_file_that_a_value_names_is_compared_but_an_output_is_not(project, run, sweep):
    project.write(
        "job.py", "import sys\nfor name in 'ran', sys.argv[2]: print(open(sys.argv[1]).read(), file=open(name, 'a'))"
    )
    project.write("ds.json", '{"stage": 2}')
    project.write("table.json", "{}")
    launch = "launch: {script: job.py, num_gpus: 0, config_style: none, args: ['${settings}', table.json]}"
    project.write("j.yaml", launch + "\nsettings: ds.json")
    run("j.yaml", "launch.local.constrain_total=false", *sweep)
    project.write("ds.json", '{ "stage":  2 }')
    assert "already finished" in project.quick("run", "j.yaml", *sweep, "--resume").stderr
    project.write("ds.json", '{"stage": 3}')
    assert run("j.yaml", *sweep, "--resume") == ['{"stage": 3}']
    assert "already finished" in project.quick("run", "j.yaml", *sweep, "--resume").stderr


def test_a_shell_that_lacks_a_variable_does_not_start_another_experiment(project, run, monkeypatch):
    project.write("v.yaml", "launch: {script: train.py, num_gpus: 0}\nlr: ${oc.env:RATE,0.1}")
    project.write("ran", "")
    monkeypatch.setenv("RATE", "0.5")
    run("v.yaml")
    monkeypatch.delenv("RATE")
    assert "RATE from your shell" in project.quick("run", "v.yaml", "--resume", code=2).stderr
    monkeypatch.setenv("RATE", "0.7")
    run("v.yaml", "--resume")
    assert [call["env"]["RATE"] for call in project.calls()] == ["0.5", "0.7"]


def test_a_run_without_a_snapshot_does_not_pass_over_a_config_that_was_saved_since(project, run):
    settings = project.write("ds.json", '{"stage": 2}')
    os.utime(settings, (1, 1))
    run("e.yaml", "lr=ds.json", "launch.snapshot=false")
    assert "already finished" in project.quick("run", "e.yaml", "--resume").stderr
    os.utime(settings, (project.status()["end"] + 2,) * 2)
    said = project.quick("run", "e.yaml", "--resume", code=2).stderr
    assert "ds.json was saved after" in said
    sh("bash", "-c", said.split("`")[1])
    assert "already finished" in project.quick("run", "e.yaml", "--resume").stderr


@pytest.mark.parametrize("snapshot", ["true", "false"])
def test_a_config_that_was_saved_while_a_command_ran_is_not_taken_for_output(project, snapshot):
    settings = project.write("ds.json", '{"stage": 2}')
    project.write("own.sh", 'cat "$1" >>ran; echo {} >"$3"; echo {} >"$4"; until [[ -e go ]]; do sleep 0.05; done')
    command = "[bash, own.sh, ds.json, --out, scores.json, table.json]"
    project.write("c.yaml", f"launch: {{command: {command}, num_gpus: 0, snapshot: {snapshot}}}")
    project.quick("run", "c.yaml", "--detach")
    until((project.path / "table.json").exists)
    settings.write_text('{"stage": 3}')
    project.write("go", "")
    project.quick("wait")
    said = project.quick("run", "c.yaml", "--resume", code=2).stderr
    assert "ds.json was saved while" in said
    if snapshot == "true":
        os.utime(settings, (project.status()["end"] + 2,) * 2)  # as `touch` does, a moment later
        project.cli("run", "c.yaml", "--resume")
    else:
        project.cli("run", "c.yaml", "--resume", "--force")
        said = project.quick("run", "c.yaml", "--resume", code=2).stderr
        assert "table.json was saved while" in said
        sh("bash", "-c", said.split("`")[1])
        assert "already finished" in project.quick("run", "c.yaml", "--resume").stderr
    assert (project.path / "ran").read_text() == '{"stage": 2}{"stage": 3}'


def test_changed_work_does_not_find_its_checkpoint_in_a_folder_outside_the_run(project, run):
    project.write("own.sh", 'mkdir -p "$2"; cat "$2"/last.pt >>ran; echo "$4" | tee -a ran >"$2"/last.pt')
    launch = LAUNCH.replace("train.sh", "own.sh")
    project.write("o.yaml", f"lr: 1\n{launch}  args: [--out_dir, saved, --lr, '${{lr}}']")
    assert run("o.yaml") == ["1"]
    assert "saved/last.pt" in project.quick("run", "o.yaml", "lr=2", "--resume", code=2).stderr
    assert project.status()["state"] == "COMPLETED"
    assert run("o.yaml", "lr=2", "--resume", "--skip-check", "shared-checkpoints") == ["1", "2"]
    os.utime("saved/last.pt", (1, 1))  # so it is an input
    assert run("o.yaml", "lr=3", "--resume", "--forget", "launch.skip_checks") == ["2", "3"]


@pytest.mark.parametrize(("key", "own"), [("lr", "lr=0.5"), ("x", "+x=0.5")])
def test_sweeping_a_key_leaves_the_earlier_points_the_override_that_they_had(project, run, key, own):
    project.write("e.yaml", SINGLE.replace("${lr}", f"${{{key}}}") + "  sweep: {grid: {seed: [1]}}")
    run("e.yaml", own)
    assert run("--resume", "-m", f"{key}=0.5,0.7") == ["seed1 0.7"]
    assert [row.settings[key] for row in expcompile.read_results().rows] == [0.5, 0.7]
    assert run("--resume", f"{key}=0.9") == ["seed1 0.9"]
    assert run("--resume", "--force") == ["seed1 0.5", "seed1 0.7", "seed1 0.9"]


def test_a_list_in_the_runs_own_override_is_not_swept_later(project, run):
    project.write("e.yaml", SINGLE + "  sweep: {grid: {seed: [1]}}")
    run("e.yaml", "env.vars.GPUS=0,1")
    assert run("--resume", "-m", "seed=2") == ["seed2 0.1"]


def test_a_password_that_a_resume_adds_to_a_sweep_closes_the_run(project, run):
    run("e.yaml", "-m", "seed=1,2")
    run("--resume", "env.vars.DB_PASSWORD=correct-horse")
    assert project.runs()[0].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("grid", "override"),
    [("d: [{p: 1, q: 1}, {p: 2, q: 2}]", "d.p=7"), ("d.p: [3, 4], d.q: [1, 2]", "d={p:7}")],
    ids=["within a swept mapping", "around a swept key"],
)
def test_an_override_wins_over_a_grid_however_the_key_is_spelt(project, run, grid, override):
    project.write(
        "e.yaml", f"d: {{p: 0, q: 0}}\n{LAUNCH}  args: ['q${{d.q}}', '${{d.p}}']\n  sweep:\n    grid: {{{grid}}}"
    )
    assert run("e.yaml", override) == ["q1 7", "q2 7"]
    assert "already finished" in project.quick("run", "--resume").stderr
    run("e.yaml")
    assert run("--resume", override) == ["q1 7", "q2 7"]


def test_overrides_are_kept_though_nothing_had_to_run(project):
    project.write("train.sh", TRAIN)
    project.write("e.yaml", SINGLE)
    project.cli("run", "e.yaml")
    assert "already finished" in project.cli("run", "--resume", "e", "lr=0.1").stderr
    project.write("e.yaml", SINGLE.replace("0.1", "0.5"))
    assert "already finished" in project.cli("run", "--resume", "e").stderr


@pytest.mark.cluster
def test_another_attempt_still_waits_for_the_earlier_run(project):
    def submitted(name, **options):
        slurm = {"time": "2m", "hold": name != "later"}
        experiment = expcompile.load({"name": name, "launch": {"command": ["true"], "num_gpus": 0}, "slurm": slurm})
        return experiment.start("slurm", preflight=False, **options)

    def waits_for(run):
        later = expcompile.find_run("later")
        dependency = sh("squeue", "-h", "-o%E", "-j", later.job_ids[-1]).stdout
        later.cancel(), later.wait()
        return run.job_ids[0] in dependency

    first, other = submitted("first"), submitted("other")
    later = submitted("later", after=first)
    assert waits_for(first)
    later.retry()
    assert waits_for(first)
    expcompile.load(None, resume=later).start("slurm", preflight=False)
    assert waits_for(first)
    first.cancel(), first.wait()
    assert "Retry that run first" in project.quick("retry", "later", code=1).stderr
    expcompile.load(None, resume=later).start("slurm", preflight=False, after=other)
    assert waits_for(other)
    later.retry()
    assert waits_for(other)
    other.cancel()


def test_retry_and_rerun_ask_for_a_variable_that_the_shell_lacks(project, monkeypatch):
    project.write("e.yaml", "launch: {command: ['false', '${DATA}'], num_gpus: 0}")
    monkeypatch.setenv("DATA", "big")
    project.cli("run", "e.yaml", code=1)
    monkeypatch.delenv("DATA")
    for command in ("retry", "rerun"):
        assert "Export the same" in project.quick(command, "e", code=2).stderr


@pytest.mark.parametrize("words", [[], ["-m", "seed=1"]], ids=["single", "sweep"])
def test_retry_does_not_give_a_checkpoint_to_other_values(project, run, monkeypatch, words):
    failing = project.write("seed1.fails", "")
    monkeypatch.setenv("LR", "0.1")
    run("e.yaml", "lr=${LR}", *words, ends=1)
    failing.unlink()
    monkeypatch.setenv("LR", "0.2")
    advice = project.cli("retry", code=2).stderr.split()
    assert run(*advice[-2:]) == ["seed1 0.2"]


def test_retry_takes_a_variable_that_was_missing_before_any_work(project, run, monkeypatch):
    monkeypatch.setenv("IN", "missing")
    project.write("e.yaml", SINGLE + "  preflight: [{path: '${IN}', when: job}]\nenv: {vars: {DATA: '${IN}'}}")
    project.cli("run", "e.yaml", code=3)
    monkeypatch.setenv("IN", "train.sh")
    assert "IN has changed" in project.cli("retry", "--wait").stderr
