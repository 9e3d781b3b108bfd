"""Searches that run, here and on the lab."""

import json
import os
from collections import Counter

import pytest
from project import ROOT, sh, until

import expcompile

pytestmark = pytest.mark.slow

# It notes what it got, does what the file named for its trial says, and logs a loss of $x.
PROGRAM = """
name=${EXPCOMPILE_RUN_DIR##*/} x=$2 metrics=$EXPCOMPILE_RUN_DIR/metrics.csv
echo "$name $x $4 gpu$CUDA_VISIBLE_DEVICES" >>"$PWD/started"
echo step,loss >"$metrics"
[[ ! -e do/$name ]] || eval "$(<"do/$name")"
printf '%s\\n' "1,$x" "2,$x" "3,$x" >>"$metrics"
"""
FILE = """
launch:
  command: [bash, train.sh]
  args: [--x, "${x}", --y, "${y}"]
  config_style: none
  num_gpus: 0
  local: {constrain_total: false, settle_seconds: 0, max_per_gpu: 1}
  sweep:
    search:
      metric: loss
      goal: min
      trials: 3
      parallel: 2
      space:
        x: interval(-1, 1)
x: 0
y: same
"""
KEY = "launch.sweep.search"


@pytest.fixture
def started(project):
    """Gives what each start of the program got, since this was last asked."""
    project.write("train.sh", PROGRAM)
    project.write("s.yaml", FILE)

    def started():
        lines = (project.path / "started").read_text().splitlines()
        project.write("started", "")
        return sorted(line.split() for line in lines)

    return started


def study_of(optuna, run):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(f"{run}/optuna.log"))
    return optuna.load_study(study_name=None, storage=storage)


def test_on_a_shared_machine_it_is_retried_extended_and_started_clean(project, started, gpus, optuna):
    gpus("80000 81920 0", "80000 81920 0")
    project.write("do/0001", "until [[ -s ${EXPCOMPILE_RUN_DIR%1}2/metrics.csv ]]; do sleep 0.05; done; exit 7")
    assert "exit status 7" in project.cli("run", "s.yaml", "launch.num_gpus=1", code=1).stderr
    first, (run,) = started(), project.runs()
    assert [row[0] for row in first] == ["0001", "0002", "0003"]
    assert {row[3] for row in first} == {"gpu0", "gpu1"}
    units = project.status()["units"]
    assert [unit["label"] for unit in units] == [f"trial {int(name)} x={x}" for name, x, *_ in first]
    assert [unit["state"] for unit in units] == ["FAILED", "COMPLETED", "COMPLETED"]
    assert units[1]["detail"] == f"loss={float(first[1][1]):.6g}"

    project.write("do/0001", "")
    project.cli("retry")
    assert [row[:2] for row in started()] == [first[0][:2]]

    # The finished trials stay, though they lie outside the new range.
    project.cli("run", "--resume", run, f"{KEY}.trials=4", f"{KEY}.space.x=interval(5,6)")
    ((name, x, *_),) = started()
    assert name == "0004" and 5 <= float(x) <= 6
    assert [trial.value for trial in study_of(optuna, run).trials] == [*(float(row[1]) for row in first), float(x)]
    assert "already finished" in project.cli("run", "--resume", run).stderr

    # Scores of another experiment must not guide this one.
    assert "must be 4 or more" in project.cli("run", "--resume", run, f"{KEY}.trials=3", code=2).stderr
    assert "starting 4 points clean" in project.cli("run", "--resume", run, "y=other").stderr
    rows = started()
    assert [(5 <= float(x) <= 6, y) for _, x, y, _ in rows] == [(True, "other")] * 4
    assert [trial.value for trial in study_of(optuna, run).trials] == [float(row[1]) for row in rows]
    assert project.processes() == []


def test_a_wrong_metric_stops_it_and_a_resume_with_the_right_one_loses_nothing(project, started, optuna):
    done = project.cli("run", "s.yaml", f"{KEY}.metric=los", f"{KEY}.trials=4", f"{KEY}.parallel=1", code=1)
    assert "no trial has written `los`. Did you mean `loss`?" in done.stderr
    first = started()
    project.cli("run", "s.yaml", "launch.sweep=null", "name=plain", "x=2")
    table = expcompile.read_results("s", "plain", metric="loss").rows
    assert [row.settings for row in table if row.point == "0004"] == [{}], "it never had the file's value"
    started()
    project.cli("run", "--resume", "s", "--forget", f"{KEY}.metric")
    rows = [*first, *started()]
    assert [row[0] for row in rows] == ["0001", "0002", "0003", "0004"]
    assert [trial.value for trial in study_of(optuna, project.runs()[1]).trials] == [float(row[1]) for row in rows]


def test_it_resumes_with_fewer_trials_than_kinds_of_value(project, started):
    project.cli("run", "s.yaml", f"{KEY}.trials=1", f"{KEY}.space.y=[true, false, a]")
    project.cli("run", "--resume", f"{KEY}.trials=2")
    assert [row[0] for row in started()] == ["0001", "0002"]


def test_a_key_that_leaves_the_search_starts_every_trial_clean(project, started):
    project.cli("run", "s.yaml", f"{KEY}.trials=2", f"{KEY}.space.y=[true, false]")
    started()
    project.cli("run", "--resume", "y=false")
    assert [row[2] for row in started()] == ["false", "false"]


def test_a_losing_trial_is_stopped_and_is_not_run_again(project, started, optuna):
    project.write("do/0002", 'echo 1,50 >>"$metrics"; sleep 300')
    overrides = [f"{KEY}.trials=2", f"{KEY}.parallel=1", f"{KEY}.prune={{after_trials: 1, every: 0.1}}"]
    project.cli("run", "s.yaml", *overrides)
    assert project.status()["units"][1]["detail"] == "pruned at step 1, with loss=50"
    assert [trial.state.name for trial in study_of(optuna, project.runs()[0]).trials] == ["COMPLETE", "PRUNED"]
    assert project.processes() == []
    assert not expcompile.find_run().retry()


@pytest.mark.cluster
def test_a_printed_search_over_a_hydra_app_s_groups_goes_by_its_return_value(project, optuna, need):
    need(program="shellcheck")
    app = "@hydra.main(version_base='1.3', config_path='conf', config_name='config')\n"
    project.write("app.py", f"import hydra\n{app}def main(config): return config.model.width * config.n\nmain()")
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_]\nn: 1")
    project.write("conf/model/small.yaml", "width: 1")
    project.write("conf/model/big.yaml", "width: 10")
    search = {"metric": "return", "goal": "max", "trials": 2, "space": {"model": "glob(*)", "n": [-3]}, "prune": True}
    launch = {"script": "app.py", "num_gpus": 0, "sweep": {"search": search}}
    project.write("h.yaml", json.dumps({"launch": launch}))
    project.sbatch("h.yaml")
    sh("shellcheck", "submit.sh")
    project.until_state("COMPLETED")
    trials = study_of(optuna, project.runs()[0]).trials
    assert {trial.params["model"]: trial.value for trial in trials} == {"small": -3, "big": -30}


@pytest.mark.cluster
@pytest.mark.disruptive
def test_thirty_trials_survive_a_crash_a_cancel_and_a_controller_restart(project, started, optuna):
    project.write("do/0002", "kill -SEGV $$")
    for name in ("0003", "0005"):
        project.write(f"do/{name}", f"touch {name}.waits; until [[ -e restarted ]]; do sleep 0.2; done")
    submitter = project.start("submit", "s.yaml", f"{KEY}.trials=30", f"{KEY}.parallel=4", start_new_session=True)
    assert submitter.wait() == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(submitter.pid, 0)  # it has left no process behind
    run = expcompile.find_run()
    until(lambda: len(list(project.path.glob("*.waits"))) == 2)
    sh("scancel", run.tasks()[2].job)
    sh(ROOT / "tests/slurm-lab", "restart-controller")
    project.write("restarted", "")

    tasks, rows = run.wait(200).tasks, started()
    assert [row[0] for row in rows] == [f"{number:04}" for number in range(1, 31)]
    assert [task.state for task in tasks] == ["COMPLETED", "FAILED", "CANCELLED", *["COMPLETED"] * 27]
    assert max(sum(other.start <= task.start < other.end for other in tasks) for task in tasks) <= 4
    trials = study_of(optuna, run.folder).trials
    assert [trial.params["x"] for trial in trials] == [float(row[1]) for row in rows]
    assert Counter(trial.state.name for trial in trials) == {"COMPLETE": 28, "FAIL": 2}
