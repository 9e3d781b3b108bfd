"""Stages as a graph, and pipelines that are swept."""

import json

import pytest
from project import sh, until

import expcompile

# Each call is noted. It fails if the file `fail` names it, and otherwise adds its words to what its input holds.
STEP = r"""
    name=$1 input=$2 output=$3
    [[ ${SLURM_PROCID:-0} == 0 ]] || exit 0
    echo "$name" >>"$LOG/started"
    ! grep -qsxF "$name" "$LOG/fail" || exit 1
    text=$(cat $input </dev/null) || exit 1
    echo "$(sort <<<"$text" | paste -sd +)>$name" >"$output"
    echo "{\"${name%% *}_score\": ${name##*[a-z ]}0}" >"$EXPCOMPILE_UNIT_DIR/metrics.json"
"""
STUDY = """
    launch:
      command: [bash, step.sh]
      device: cpu
      local: {max_cpu: 100, max_ram: 100}
      sweep: {grid: {seed: [1, 2, 3]}}
      stages:
        - name: prepare
          args: [prepare, /dev/null, "${output:prepare.data}"]
          outputs: {data: data.txt}
        - name: train
          args: ["train ${seed}", "${output:prepare.data}", "${output:train.model}"]
          outputs: {model: model.txt}
        - name: evaluate
          args: ["evaluate ${split}", "${output:train.model}", "${stage:evaluate}/score.txt"]
        - name: table
          gather: true
          args: [table, "${gathered:evaluate}/*/score.txt", "${stage:table}/table.txt"]
    env: {vars: {LOG: PROJECT}}
    slurm: {time: 5m, cpus_per_task: 1, mem: 50M}
    seed: 0
    split: 7
"""


@pytest.fixture
def study(project):
    project.write("step.sh", STEP)
    project.write("study.yaml", STUDY.replace("PROJECT", str(project.path)))
    return project


def started(project):
    """Since the last look."""
    path = project.path / "started"
    names = sorted(path.read_text().splitlines()) if path.exists() else []
    path.unlink(missing_ok=True)
    return names


def table_of(project):
    return (project.runs()[-1] / "stages/table/table.txt").read_text().strip().removesuffix(">table").split("+")


def chains(*seeds, split=7):
    return [f">prepare>train {seed}>evaluate {split}" for seed in seeds]


def states(project):
    return {task["label"]: task["state"] for task in project.status()["units"]}


def fail_one_and_retry(project, command, *overrides):
    wait = ["--wait"] if command == "submit" else []
    project.write("fail", "train 2\n")
    failure = project.cli(command, "study.yaml", *overrides, *wait, code=1).stderr
    assert started(project) == ["evaluate 7", "evaluate 7", "prepare", "train 1", "train 2", "train 3"]
    unfinished = {label: state for label, state in states(project).items() if state != "COMPLETED"}
    assert unfinished == {"train seed=2": "FAILED", "evaluate seed=2": "CANCELLED", "table": "CANCELLED"}
    assert "--point 6046eb08e679 --stage train" in failure
    rows = expcompile.read_results().rows
    assert [(row.settings, row.state) for row in rows][1] == ({"seed": 2}, "FAILED")

    (project.path / "fail").unlink()
    project.cli("retry", *wait)
    assert started(project) == ["evaluate 7", "table", "train 2"]
    assert table_of(project) == chains(1, 2, 3)
    assert [row.metrics for row in expcompile.read_results().rows] == [
        {"prepare_score": 0, "train_score": seed * 10, "evaluate_score": 70} for seed in (1, 2, 3)
    ]
    assert [part.name for part in expcompile.find_run().usage().parts] == ["prepare", "train", "evaluate", "table"]


def test_a_failure_stops_one_chain_and_retry_and_resume_run_only_what_is_missing(study):
    fail_one_and_retry(study, "run")
    assert "already finished" in study.cli("run", "--resume").stderr

    study.cli("run", "--resume", "-m", "seed=4")
    assert started(study) == ["evaluate 7", "table", "train 4"]
    assert table_of(study) == chains(1, 2, 3, 4)

    study.cli("run", "--resume", "split=8")
    assert started(study) == [*["evaluate 8"] * 4, "table"]
    assert table_of(study) == chains(1, 2, 3, 4, split=8)

    study.cli("run", "--resume", "--from", "table", "--force")
    assert started(study) == ["table"]
    assert table_of(study) == chains(1, 2, 3, 4, split=8)

    study.cli("clean", study.runs()[0], "--yes")
    assert not study.runs()


def test_a_key_that_a_resume_begins_to_sweep_keeps_the_work_that_is_done(study):
    study.cli("run", "study.yaml", "seed=1", "split=8")
    started(study)
    study.cli("run", "--resume", "-m", "split=8,9")
    assert started(study) == ["evaluate 9", "table"]


@pytest.mark.cluster
def test_the_same_on_slurm_with_training_on_two_nodes(study):
    fail_one_and_retry(study, "submit", "launch.stages.train.num_nodes=2", "launch.stages.train.launcher=srun")
    record = json.loads((study.runs()[0] / "record.json").read_text())
    assert [len(attempt["jobs"]) for attempt in record["attempts"]] == [4, 3]

    study.cli("submit", "--resume", "-m", "seed=4", "--wait")
    assert started(study) == ["evaluate 7", "table", "train 4"]
    assert table_of(study) == chains(1, 2, 3, 4)


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_a_late_points_evaluation_does_not_wait_for_the_earlier_points(study):
    """Left to itself, Slurm looks at only the first ten."""
    held = ["launch.stages.train.slurm.hold=true", "launch.stages.prepare.when=false"]
    study.cli("submit", "study.yaml", "-m", "seed=range(14)", *held, "launch.stages.train.args.1=/dev/null")
    train = study.status()["job"].split(",")[0]
    sh("scontrol", "release", f"{train}_12")
    until(lambda: states(study)["evaluate seed=12"] == "COMPLETED")
    assert started(study) == ["evaluate 7", "train 12"]
    study.cli("cancel")
    assert study.until_state("CANCELLED")["counts"] == {"CANCELLED": 27, "COMPLETED": 2}


FANS = """
    launch:
      command: [bash, step.sh]
      device: cpu
      local: {max_cpu: 100, max_ram: 100}
      sweep: {grid: {size: [1, 2], seed: [1, 2]}}
      stages:
        - name: prepare
          workers: 2
          max_parallel: 1
          args: ["prepare ${size}", /dev/null, "${stage:prepare}/${worker:id}.txt"]
        - name: train
          when: ${trains}
          args: ["train ${seed}", "${stage:prepare}/*.txt", "${EXPCOMPILE_UNIT_DIR}/model.txt"]
        - name: mean
          gather: [seed]
          creates: mean_${size}.txt
          args: [mean, "${gathered:train}/*/model.txt", "mean_${size}.txt"]
    env: {vars: {LOG: PROJECT}}
    slurm: {time: 5m, cpus_per_task: 1, mem: 50M}
    size: 0
    seed: 0
    trains: true
"""


@pytest.mark.parametrize("way", ["script", pytest.param("submit", marks=pytest.mark.cluster)])
def test_workers_a_stage_that_some_points_share_and_gathering_over_seeds(study, way):
    study.write("fans.yaml", FANS.replace("PROJECT", str(study.path)))
    if way == "script":
        sh("bash", study.write("script.sh", study.quick("script", "fans.yaml").stdout.encode()))
    else:
        study.cli("submit", "fans.yaml", "--wait")
    assert study.status()["counts"] == {"COMPLETED": 10}
    for size in (1, 2):
        data = f">prepare {size}+>prepare {size}"
        assert (study.path / f"mean_{size}.txt").read_text() == f"{data}>train 1+{data}>train 2>mean\n"
    rows = expcompile.read_results(over="seed").rows
    assert [(row.settings["size"], row.metrics["train_score"], row.n["train_score"]) for row in rows] == [
        (1, 15, 2),
        (2, 15, 2),
    ]


@pytest.mark.cluster
def test_a_rehearsal_runs_the_first_chain(study):
    study.cli("submit", "study.yaml", "-m", "seed=5", "--rehearse", "--wait")
    assert started(study) == ["evaluate 7", "evaluate 7", "prepare", "prepare", "table", "train 5", "train 5"]


def test_a_failed_branch_of_a_graph_stops_only_what_waits_for_it(study):
    stages = [("a", "[]"), ("b", "[a]"), ("c", "[a]"), ("d", "[c]"), ("e", "[b, d]")]
    lines = [
        f"    - {{name: {n}, after: {after}, args: [{n}, /dev/null, '${{stage:{n}}}/out']}}" for n, after in stages
    ]
    head = f"env: {{vars: {{LOG: {study.path}}}}}\nlaunch:\n  command: [bash, step.sh]\n  device: cpu\n  stages:\n"
    study.write("graph.yaml", head + "\n".join(lines))
    study.write("fail", "b\n")
    assert "e: not run, since b failed" in study.cli("run", "graph.yaml", code=1).stderr
    assert started(study) == list("abcd")
    (study.path / "fail").unlink()
    study.cli("retry")
    assert started(study) == list("be")
    study.cli("run", "--resume", "launch.stages.b.args.0=B", "--only", "b")
    study.cli("run", "--resume")
    assert started(study) == list("Be")
    study.cli("run", "graph.yaml", "--from", "b")
    assert started(study) == list("be")
    drawing = study.quick("explain", "graph.yaml").stdout
    assert [line.split("  1 job")[0].rstrip() for line in drawing.splitlines()[1:6]] == [
        "  a",
        "  ├─ b",
        "  └─ c",
        "     └─ d",
        "        └─ e (also after b)",
    ]


def test_a_stage_that_leaves_out_an_output_fails(study):
    failure = study.cli("run", "study.yaml", "launch.stages.prepare.args.2=/dev/null", code=1).stderr
    assert "did not create its output" in failure
    assert started(study) == ["prepare"]


@pytest.mark.parametrize(
    ("overrides", "counts"),
    [
        ([], [1, 3, 3, 1]),
        (["split=1,2"], [1, 3, 6, 1]),
        (["+unused=1"], [1, 3, 3, 1]),
        (["+a=1,2", "split=x${a}"], [1, 3, 6, 1]),
        (["+a={b:1},{b:2}", "launch.stages.prepare.env.vars.B=${a.b}"], [2, 6, 6, 1]),
        (["launch.stages.prepare.config_style=file"], [3, 3, 3, 1]),
        (["launch.stages.table.config_style=file"], [1, 3, 3, 1]),
        (["launch.stages.prepare.args.2=${EXPCOMPILE_RUN_DIR}/x"], [3, 3, 3, 1]),
        (["launch.stages.evaluate.slurm.time=5m,9m"], [1, 3, 6, 1]),
        (["launch.stages.evaluate.when=true,false"], [1, 3, 3, 1]),
        (["launch.stages.table.gather=[seed]", "split=1,2"], [1, 3, 6, 2]),
    ],
)
def test_a_stage_runs_once_for_each_combination_of_what_reaches_it(study, overrides, counts):
    graph = json.loads(study.quick("explain", "study.yaml", "--json", "-m", *overrides).stdout)["graph"]
    assert [stage["jobs"] for stage in graph] == counts


def test_explain_adds_up_jobs_and_gpu_hours(study):
    sizes = [
        f"launch.stages.train.{text}"
        for text in ("launcher=srun", "device=cuda", "num_gpus=4", "num_nodes=2", "slurm.time=3h")
    ]
    lines = [" ".join(line.split()) for line in study.quick("explain", "study.yaml", *sizes).stdout.splitlines()]
    assert lines[2] == "└─ train 3 jobs, one for each seed 2 nodes, 8 GPUs at most 72 GPU-hours"
    assert lines[5] == "in all 8 jobs at most 72 GPU-hours"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.after=[prepar]"], "Did you mean `prepare`"),
        (["train.after=[evaluate]"], "does not come before it"),
        (["train.after=[]"], "`train` does not wait for `prepare`"),
        (["train.args.1=${stage:prepar}"], "there is no stage `prepar`"),
        (["train.args.1=${output:prepare.dat}"], "Did you mean `data`"),
        (["train.args.1=${gathered:prepare}"], "gathers nothing"),
        (["table.args.1=${stage:train}"], "runs for several of the points"),
        (["table.args.0=${seed}"], "cannot use `seed` itself"),
        (["table.gather=[sed]"], "Did you mean `seed`"),
        (["evaluate.creates=scores"], "`evaluate seed=1` and `evaluate seed=2` would both write"),
        (["train.outputs.model=../m"], "not in the stage's folder"),
        (["train.num_nodes=2", "train.launcher=srun"], "give the stage one node"),
    ],
)
def test_mistakes_are_named(study, overrides, message):
    given = [f"launch.stages.{text}" for text in overrides]
    assert message in study.quick("script", "study.yaml", *given, code=2).stderr


def test_a_swept_key_that_no_stage_uses_is_refused(study):
    assert "no stage uses it" in study.quick("script", "study.yaml", "-m", "+lr=1,2", code=2).stderr


def test_sbatch_says_what_to_use_instead(study):
    assert "Use `expcompile submit`" in study.quick("sbatch", "study.yaml", code=2).stderr


def test_the_printed_script_is_clean(study, need):
    need(program="shellcheck")
    sh("shellcheck", study.write("script.sh", study.quick("script", "study.yaml").stdout.encode()))


def test_a_hydra_app_gets_an_earlier_stages_folder_in_its_content(study, dry_start):
    study.write(
        "app.py",
        """
        import os, hydra
        @hydra.main(version_base=None)
        def main(cfg):
            open(f"seen_{cfg.seed}", "w").write(open(cfg.model).read())
        main()
        """,
    )
    stage = "{name: evaluate, script: app.py, args: []}"
    text = (study.path / "study.yaml").read_text()
    text = text[: text.index("    - name: evaluate")] + f"    - {stage}\n" + text[text.index("env:") :]
    study.write("app.yaml", text + "model: ${output:train.model}\n")
    study.cli("run", "app.yaml", "-m", "seed=1,2")
    assert [(study.path / f"seen_{seed}").read_text() for seed in (1, 2)] == [f">prepare>train {n}\n" for n in (1, 2)]


def test_the_demo_study_prints_its_mean_on_one_machine(project):
    file = project.copy_demos() / "study/cubic.yaml"
    project.cli("run", file, "nodes=1", "launch.local={max_cpu: 100, max_ram: 100}")
    mean = expcompile.read_results(over="seed").rows[0].metrics["test_error"]
    assert mean < 0.05
    assert f"mean test error {mean:.4f} over 3 seeds" in project.cli("logs", "--stage", "table").stdout


def test_forcing_one_value_keeps_the_other_points(study):
    study.cli("run", "study.yaml")
    started(study)
    study.cli("run", "study.yaml", "seed=2", "--resume", "--force")
    assert started(study) == ["evaluate 7", "table", "train 2"]
    assert table_of(study) == chains(1, 2, 3)
