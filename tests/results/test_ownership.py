"""Real runs that write outside their own folders. No value may reach the row of a point that did not log it."""

import json
import os
import shutil

import pytest
from project import until

from expcompile import load, plan_cleanup, read_results


def losses(*runs, **options):
    return {row.settings.get("p", ""): row.metrics.get("loss") for row in read_results(*runs, **options).rows}


def table(loss, step=1):
    return f"step,loss\n{step},{loss}\n"


def together(me, other, *steps):
    """Both points are running before either writes, and until both have."""
    before, after = ([("w", f"flags/{me}{n}", ""), ("await", f"flags/{other}{n}", "")] for n in (1, 2))
    return [*before, *steps, *after]


def test_points_side_by_side_in_one_lightning_logs(project, start):
    project.write("lightning_logs/version_0/metrics.csv", table(0, 99))  # from last week
    run = start(
        {
            "a": together("a", "b", ("w", "lightning_logs/version_2/metrics.csv", table(1))),
            "b": together("b", "a", ("a", "lightning_logs/version_1/metrics.csv", table(2))),
            "c": [],
        }
    )
    assert losses(run) == losses(run, files="lightning_logs") == {"a": 1, "b": 2, "c": None}
    assert read_results(run).notes == ["1 of the 3 that completed logged no metric"]

    moved = shutil.move(project.path, f"{project.path}-moved")
    os.chdir(moved)
    assert losses(f"outputs/{run.id}") == {"a": 1, "b": 2, "c": None}


def test_folds_stay_apart_and_a_restart_does_not(start, monkeypatch):
    def version(number, loss, step=1):
        return ("w", f"lightning_logs/version_{number}/metrics.csv", table(loss, step))

    run = start({"folds": [version(7, 1), version(10, 2)], "restarts": [version(8, 3), 1]})
    monkeypatch.setenv("JOB", json.dumps({"restarts": [version(9, 4, step=2)]}))
    run.retry(), run.wait()
    assert [row.metrics for row in read_results(run).rows] == [
        {"training_1/loss": 1, "training_2/loss": 2},
        {"loss": 4},
    ]


def test_a_file_that_two_points_wrote_at_once_is_neithers(start):
    run = start({me: together(me, other, ("w", "metrics.csv", table(1))) for me, other in ("ab", "ba")})
    assert losses(run) == {"a": None, "b": None}
    assert "left out metrics.csv, since another point or run may have written to it too" in read_results(run).notes


def test_a_later_run_takes_a_file_over_and_gets_none_of_the_old_rows(start):
    first = start({"a": [("w", "results.json", '{"loss": 1}'), ("a", "log.csv", "step,x\n1,0\n")]})
    assert losses(first) == {"": 1}
    second = start({"b": [("w", "results.json", '{"loss": 2}'), ("a", "log.csv", "2,5\n")]})
    assert losses(first, second) == {"a": None, "b": 2}
    assert read_results(second, metric="x", goal="min", at="best").best.metrics == {"x": 5}


def test_the_last_point_to_write_a_shared_file_does_not_win_for_that(project, start):
    jobs = {name: [("w", "results.json", f'{{"loss": {loss}}}')] for name, loss in (("a", 1), ("b", 2))}
    start(jobs, local={"serial": True, "constrain_total": False})
    assert "no sure winner" in project.quick("results", "--metric", "loss", "--min", "--best", code=2).stderr


def test_code_is_told_apart_after_the_project_has_moved(project, monkeypatch):
    writes = "open(os.environ['EXPCOMPILE_RUN_DIR'] + '/metrics.csv', 'w').write('loss\\n{}')"
    project.write("a/.project-root", "")
    for seed, (old, new) in enumerate(("ab", "bc")):
        project.write(f"{old}/fit.py", f"import os\n{writes.format(seed)}")
        project.write(f"{old}/x.yaml", f"seed: {seed}\nlaunch: {{script: fit.py, num_gpus: 0}}")
        monkeypatch.chdir(project.path / old)
        load("x.yaml").submit("local").result()
        os.rename(project.path / old, project.path / new)
    runs = sorted(project.path.glob("c/outputs/x_*"))
    assert [row.n for row in read_results(*runs, over="seed").rows] == [{"loss": 1}] * 2
    assert "--- a/fit.py" in project.quick("diff", *runs).stdout


def test_a_mean_holds_each_seed_once_and_one_version_of_the_code(project):
    writes = "open(os.environ['EXPCOMPILE_RUN_DIR'] + '/metrics.csv', 'w').write(f'loss\\n{LOSS + int(sys.argv[1])}')"
    project.write("fit.py", f"import os, sys\nfrom nets.small import LOSS\n{writes}")
    for loss, seed, plot in ((10, 0, ""), (10, 2, "edited = True"), (10, 2, ""), (20, 4, "")):
        project.write("nets/small.py", f"LOSS = {loss}"), project.write("plot.py", plot)
        project.write("x.yaml", f"seed: {seed}\nlaunch: {{script: fit.py, num_gpus: 0, args: ['${{seed}}']}}")
        project.cli("run", "x.yaml", "launch.config_style=none")
    results = read_results(*project.runs(), over="seed", metric="loss", goal="min")
    assert [(row.metrics["loss"], row.n["loss"]) for row in results.rows] == [(11, 2), (24, 1)]
    assert results.overrides() == ["launch.config_style=none"]
    assert read_results(*project.runs(), over=["seed", "code_version"]).rows[0].n == {"loss": 3}


def test_a_run_within_anothers_time_spoils_their_file(project, start):
    long = start({"a": [("w", "results.json", '{"loss": 1}'), ("w", "began", ""), ("await", "go", "")]}, wait=False)
    until((project.path / "began").exists)
    short = start({"b": [("w", "results.json", '{"loss": 2}')]})
    project.write("go", "")
    long.wait()
    assert losses(long) == {"": None} and losses(short) == {"": None}


def test_a_file_that_was_written_by_hand_afterwards(project, start):
    run = start({"a": [("w", "results.json", '{"loss": 1}')]})
    later = os.path.getmtime(path := project.write("results.json", '{"loss": 2}')) + 60
    os.utime(path, (later, later))
    assert losses(run) == {"": None} and "after the point or run had ended" in read_results(run).notes[0]


def test_without_a_snapshot_the_config_must_name_the_place(project, start):
    project.write("runs/c/metrics.csv", table(0))  # an older run's, where this one writes nothing
    os.utime("runs/c/metrics.csv", (1, 1))
    jobs = {
        me: together(me, other, ("w", f"runs/{me}/metrics.csv", table(loss)), ("w", f"logs/{me}/log.csv", "x\n1\n"))
        for me, other, loss in (("a", "b", 1), ("b", "a", 2))
    }
    run = start({**jobs, "c": []}, {"output_dir": "runs/${p}", "log_dir": "logs"}, snapshot=False)
    results = read_results(run)
    assert [row.metrics for row in results.rows] == [{"loss": 1}, {"loss": 2}, {}]
    assert "logs/" in results.notes[0] and "another point or run" in results.notes[0]


def test_without_a_snapshot_the_working_folder_needs_naming(start):
    run = start({"a": [("w", "lightning_logs/version_0/metrics.csv", table(1))]}, snapshot=False)
    assert losses(run) == {"": None} and "name it with --file" in read_results(run).notes[-1]
    assert losses(run, files="lightning_logs") == {"": 1}


def test_launch_results_names_files_and_lines(start):
    jobs = {
        name: [
            ("w", f"out/{name}.dat", table(loss)),
            ("w", "$EXPCOMPILE_RUN_DIR/x.txt", '{"x": 3}'),
            ("print", "", line),
        ]
        for name, loss, line in (("a", 1, "acc=0.5"), ("b", 2, "acc=0.75"))
    }
    run = start(jobs, results={"files": ["out/${p}.dat", "*.txt"], "pattern": r"acc=(?P<acc>\S+)"})
    expected = [{"loss": 1, "x": 3, "acc": 0.5}, {"loss": 2, "x": 3, "acc": 0.75}]
    assert [row.metrics for row in read_results(run).rows] == expected


@pytest.mark.parametrize(("pattern", "message"), [("(", "no regular expression"), ("loss (.*)", "names a metric")])
def test_a_bad_pattern_is_refused_with_its_line(project, pattern, message):
    project.write("x.yaml", f"launch:\n  script: train.py\n  results: {{pattern: '{pattern}'}}")
    error = project.quick("command", "x.yaml", code=2).stderr
    assert "x.yaml:3" in error and message in error


MLFLOW_CLIENT = """
import os, shutil, types
class MlflowClient:
    def __init__(self, uri): self.tracking_uri = uri
    def create_run(self, id): return types.SimpleNamespace(info=types.SimpleNamespace(run_id=id, experiment_id="0"))
"""


@pytest.mark.parametrize("program", ["with_lightning", "with_trackers"])
def test_one_mlflow_store_for_all_points(project, recorded, program, monkeypatch):
    """The store is the real one's, and a stand-in hands out its run's id. recorded/write.py uses MLflow itself."""
    from expcompile.results.readers.mlflow import runs_in

    folder, expected = recorded[f"{program}/0.3/mlflow"]
    shutil.copytree(folder, project.path, dirs_exist_ok=True)
    is_database = os.path.exists("mlflow.db")
    id = runs_in(os.path.abspath("mlflow.db"))[0][0] if is_database else os.listdir("mlruns/0")[0]
    project.write("mlflow/tracking/client.py", MLFLOW_CLIENT)
    uri = "sqlite:///mlflow.db" if is_database else (project.path / "mlruns").as_uri()
    project.write(
        "fit.py", f"import sys, mlflow.tracking.client as c\nc.MlflowClient({uri!r}).create_run(sys.argv[1].zfill(32))"
    )
    launch = "{script: fit.py, config_style: none, args: ['${p}'], num_gpus: 0, local: {constrain_total: false}}"
    project.write("x.yaml", f"launch: {launch}\np: 0")
    project.cli("run", "x.yaml", "-m", f"p='{id}',a")
    own, other = read_results().rows
    assert own.metrics == pytest.approx(expected["last"], nan_ok=True) and not other.metrics
    os.utime(f"{own.folders[0]}/status.txt", (1, 1))  # as if a later job had taken that run up again
    assert not read_results().metrics


def test_wandb_and_tensorboard_in_the_working_folder(project, start, recorded):
    """Python opens only W&B's debug log, and TensorBoard gives `open` its path as bytes."""
    for name, lr in (("a", 0.1), ("b", 0.3)):
        shutil.copytree(recorded[f"with_trackers/{lr}/wandb"][0], f"wandb/offline-run-{name}")
        shutil.copytree(recorded[f"with_trackers/{lr}/tensorboard"][0], f"runs/{name}")
    project.write("writer.py", (project.path / "writer.py").read_text().replace("open(path,", "open(path.encode(),"))
    files = (("a", "wandb/offline-run-{}/logs/debug.log"), ("r+", "runs/{}/events.out.tfevents.0"))
    run = start({name: [(mode, file.format(name), "") for mode, file in files] for name in "ab"})
    assert [row.metrics["wb_test"] for row in read_results(run).rows] == [1, 3]
    assert [row.metrics["board/plain"] for row in read_results(run).rows] == [50, 150]


def test_a_hydra_app_in_its_output_folder(project):
    project.write("conf/config.yaml", "lr: 1")
    project.write(
        "app.py",
        """
        import hydra
        @hydra.main(version_base="1.1", config_path="conf", config_name="config")
        def main(config):
            open("metrics.json", "w").write('{"loss": %s}' % config.lr)
            return config.lr * 10
        main()
        """,
    )
    project.write("x.yaml", "launch: {script: app.py, num_gpus: 0, local: {constrain_total: false}}")
    project.cli("run", "x.yaml", "-m", "lr=1,2")
    assert [row.metrics for row in read_results().rows] == [{"loss": 1, "return": 10}, {"loss": 2, "return": 20}]


def test_a_pipeline_is_one_row_and_its_stages_stay_apart(project):
    project.write("stage.py", "import os, sys\nopen(os.path.expandvars(sys.argv[1]), 'w').write(sys.argv[2])")
    project.write(
        "x.yaml",
        """
        launch:
          script: stage.py
          config_style: none
          num_gpus: 0
          stages:
            - {name: pre, args: ['${EXPCOMPILE_UNIT_DIR}/metrics.json', '{"loss": 1}']}
            - {name: fine, args: [metrics.json, '{"loss": 2}']}
            - {name: score, args: ['${EXPCOMPILE_RUN_DIR}/scores.json', '{"f1": 3}']}
        """,
    )
    project.cli("run", "x.yaml")
    assert [row.metrics for row in read_results().rows] == [{"pre/loss": 1, "fine/loss": 2, "f1": 3}]


def test_a_shell_files_loops(project):
    blocks = {"setup": ":", "loop": "for lr in 0.1 0.2; do", "main": 'echo "loss $lr"', "": "done"}
    project.write("loop.sh", "".join(f"##### {name}\n{code}\n#####\n" for name, code in blocks.items()))
    project.cli("run", "loop.sh", "launch.num_gpus=0", "launch.local.constrain_total=false")
    results = read_results(pattern=r"loss (?P<loss>\S+)", metric="loss", goal="max")
    assert [(row.settings, row.metrics) for row in results.rows] == [({"lr": lr}, {"loss": lr}) for lr in (0.2, 0.1)]


def test_a_retry_goes_on_from_the_log_before(project, start, monkeypatch):
    run = start({"a": [("print", "", "1 0.1\n2 0.01"), 1]}, results={"pattern": r"^(?P<step>\d) (?P<loss>\S+)$"})
    assert read_results(run, metric="loss", goal="min").rows[0][1:3] == ({"loss": 0.01}, "FAILED")
    monkeypatch.setenv("JOB", '{"a": [["print", "", "2 0.2\\n3 0.3"]]}')
    run.retry(), run.wait()
    best = read_results(run, metric="loss", goal="min", at="best").best
    assert (best.step, best.metrics) == (1, {"loss": 0.1})


def test_status_shows_the_latest_step_and_metric(project, start):
    rows = (
        "step,lr,train/loss\n" + "".join(f"{step},0.1,{step / 1e5}\n" for step in range(22_000, 25_001)) + "25001,0.1,7"
    )
    run = start({"a": [("w", "logs/metrics.csv", rows), ("w", "began", ""), ("await", "go", "")]}, wait=False)
    until((project.path / "began").exists)
    try:
        assert project.quick("status").stdout.splitlines()[1].endswith("step 25000, train/loss 0.25")
        assert read_results(run, metric="train/loss", goal="min").rows[0].rank is None
    finally:
        project.write("go", "")
    run.wait()
    assert "step" not in project.quick("status").stdout


@pytest.mark.cluster
def test_a_printed_script_on_slurm(project):
    """Lightning names its folder for the job. A job that restarts appends the steps since its checkpoint again."""
    project.write(
        "fit.sh",
        """
        mkdir -p "lightning_logs/version_$SLURM_JOB_ID" lightning_logs/version_0
        printf 'step,loss\\n9,0\\n' >lightning_logs/version_0/metrics.csv
        printf 'step,loss\\n1,0.5\\n2,0.1\\n2,0.4\\n3,0.6\\n' >"lightning_logs/version_$SLURM_JOB_ID/metrics.csv"
        """,
    )
    project.write("x.yaml", "launch: {command: [bash, fit.sh], config_style: none, num_gpus: 0}\nslurm: {time: 2m}")
    project.quick("wait", project.sbatch("x.yaml"))
    best = read_results(metric="loss", goal="min", at="best").best
    assert (best.step, best.metrics) == (2, {"loss": 0.4})


def test_clean_does_not_hand_a_deleted_run_s_values_to_the_run_beside_it(project, start):
    steps = [("w", "metrics.csv", table(1)), ("w", "flags/a", ""), ("await", "flags/b", "")]
    kept = start({"a": steps}, wait=False)
    failed = start({"b": [("await", "flags/a", ""), ("w", "metrics.csv", table(2)), ("w", "flags/b", ""), 1]})
    kept.wait()
    plan_cleanup([failed.folder]).delete()
    assert losses(kept) == {"": None}
