"""What a rehearsal asks for, and what its program gets."""

import os

import pytest
from project import sh

import expcompile
from expcompile.advice.check import check
from expcompile.api.experiment import Experiment
from expcompile.api.rehearsal import still_to_run
from expcompile.errors import ConfigError
from expcompile.schedulers.slurm.debug_queue import placed_rehearsal


@pytest.fixture
def rehearsal(project):
    def planned(text, *overrides, **options):
        project.write("e.yaml", text)
        return placed_rehearsal(expcompile.load("e.yaml", overrides, **options).plan, f"{project.path}/own", False)

    return planned


def got(project, planned):
    """What the program received when the plan was run here."""
    for folder in planned.folders:
        os.makedirs(folder, exist_ok=True)
    project.write("script.sh", Experiment(planned.plan).script().encode())
    sh("bash", "-c", "work_in_copy() { :; }; source script.sh")  # which the script on Slurm provides
    return project.calls()[-1]


def test_it_is_short_and_small_and_leaves_out_what_is_the_real_jobs(rehearsal):
    planned = rehearsal(
        """
        launch: {num_nodes: 8, num_gpus: 4, requeue: true, rehearsal: {time: 10m, slurm: {mem: 8G}}}
        slurm: {time: 2d, gpus: "a100:32", mail_type: ALL, begin: midnight, output: /logs/real.out, account: lab}
        trainer: {num_nodes: 8}
        """
    )
    wanted = {"job-name": "e.rehearsal", "account": "lab", "nodes": "2", "ntasks-per-node": "1", "gpus": "a100:8"}
    assert planned.job.directives == wanted | {"time": "00:12:00", "open-mode": "append", "mem": "8G"}
    assert planned.seconds == 600
    assert "num_nodes: 2" in Experiment(planned.plan).hydra_config()


@pytest.mark.parametrize(
    ("site", "settings", "wanted"),
    [
        ("lumi", ["slurm.account=p"], {"partition": "dev-g"}),
        ("lumi", ["slurm.account=p", "launch.num_gpus=0"], {"partition": "debug"}),
        ("lumi", ["slurm.account=p", "launch.rehearsal.slurm.partition=small-g"], {"partition": "small-g"}),
        ("lumi", ["slurm.account=p", "launch.rehearsal.time=4h"], {"partition": "small-g"}),  # too long for dev-g
        ("perlmutter", ["slurm.account=p"], {"qos": "debug", "constraint": "gpu"}),
        ("juwels-booster", ["slurm.account=p"], {"partition": "develbooster"}),
        ("jean-zay", ["slurm.constraint=h100", "slurm.account=p@h100"], {"qos": "qos_gpu_h100-dev"}),
        ("jean-zay", [], {"qos": "qos_gpu-dev"}),
    ],
)
def test_it_goes_to_the_sites_debug_queue(rehearsal, site, settings, wanted):
    assert rehearsal("launch: {num_nodes: 3}", *settings, site=site).job.directives.items() >= wanted.items()


def test_its_output_and_trackers_are_its_own(project, rehearsal):
    project.write("models/old.ckpt", "")
    call = got(
        project,
        rehearsal(
            """
            launch:
              num_gpus: 0
              args: [--log-dir, logs, --out=scores/a.json, --output, json, --push_to_hub, --steps, 9]
              rehearsal: {overrides: [steps=2, results_dir=kept]}
            env: {vars: {WANDB_MODE: online, SAVE_DIR: /scratch/saved}, setup: export MLFLOW_TRACKING_URI=server}
            steps: 1000
            output_dir: models
            results_dir: results
            start_from: models/old.ckpt
            checkpoint: {dirpath: "${output_dir}/last"}
            layer: {out: 10, output: softmax}
            logging: {mode: online}
            """
        ),
    )
    own = f"{project.path}/own"
    assert call["config"] == {
        "steps": 2,
        "output_dir": f"{own}/models",
        "results_dir": "kept",
        "start_from": "models/old.ckpt",
        "checkpoint": {"dirpath": f"{own}/models/last"},
        "layer": {"out": 10, "output": "softmax"},
        "logging": {"mode": "disabled"},
    }
    assert call["argv"][2:] == [
        "--log-dir",
        f"{own}/logs",
        f"--out={own}/scores_a.json",
        "--output",
        "json",
        "--steps",
        "9",
    ]
    variables = [
        call["env"][name] for name in ("WANDB_MODE", "SAVE_DIR", "MLFLOW_TRACKING_URI", "EXPCOMPILE_REHEARSAL")
    ]
    assert variables == ["disabled", f"{own}/scratch_saved", f"file:{own}/mlruns", own]
    assert os.path.isdir(f"{own}/models")  # as it is for the real job


def test_a_point_of_a_hydra_sweep_with_the_apps_own_output_folder(project, rehearsal):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "lr: 0\nsteps: 100\nsave_dir: models")
    text = """
        launch: {script: app.py, num_gpus: 0, rehearsal: {overrides: steps=2}, local: {constrain_total: false}}
        hydra: {sweep: {dir: swept}}
        """
    planned = rehearsal(text, "lr=1,2", "steps=50,60", multirun=True)
    config = got(project, planned)["config"]
    assert (config["lr"], config["steps"], config["save_dir"]) == (1, 2, f"{project.path}/own/models")
    assert len(project.calls()) == 1
    assert not os.path.exists("swept")


PIPELINE = """
    launch:
      config_style: none
      num_gpus: 0
      stages:
        - {name: first, args: {to: "${tokens}"}, creates: ["${tokens}"]}
        - {name: second, args: {from: "${tokens}/part"}, num_nodes: 4, num_gpus: 2, slurm: {partition: big, time: 2d}}
        - {name: third, workers: 16, num_gpus: 1}
    tokens: data/tokens
    """


def test_a_pipeline_is_one_small_job_whose_stages_pass_their_own_files_on(project, rehearsal):
    planned = rehearsal(PIPELINE)
    wanted = {"nodes": "2", "gres": "gpu:2", "partition": "big", "time": "00:07:00"}
    assert planned.job.directives.items() >= wanted.items()
    assert Experiment(planned.plan).command(write=False).count(f"{project.path}/own/data_tokens") == 2


def test_a_stage_that_would_create_the_real_output_is_refused(project, rehearsal):
    text = PIPELINE.replace('creates: ["${tokens}"]', 'creates: ["${tokens}/index"]')
    assert rehearsal(text)
    project.write("data/tokens/raw", "")  # now the folder may hold inputs
    with pytest.raises(ConfigError, match=r"e.yaml:5.*`first` would create") as refusal:
        rehearsal(text)
    *_, moves, leaves_out = str(refusal.value).split()
    for override, stages in ((moves, 3), (leaves_out, 2)):
        assert len(rehearsal(text, f"launch.rehearsal.overrides={override}").plan.stages) == stages


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("overrides: [step=1]", r"(?s)e.yaml:2:\d+: error: in the rehearsal, .*`steps`"),
        ("time: 0", "e.yaml:2.*above zero"),
        ("slurm: {time: 3m}", "e.yaml:2.*below Slurm's time limit"),
        ("slurm: {partion: x}", r"(?s)e.yaml:2.*`partition`"),
    ],
)
def test_a_mistake_is_found_by_check_at_its_line(project, settings, wanted):
    project.write("e.yaml", f"steps: 5\nlaunch: {{rehearsal: {{{settings}}}}}")
    with pytest.raises(ConfigError, match=wanted):
        raise ConfigError(*check("e.yaml"))


def test_a_local_run_is_not_rehearsed(project):
    project.write("e.yaml", "launch: {num_gpus: 0, rehearsal: true}")
    with pytest.raises(expcompile.UsageError, match="needs Slurm"):
        expcompile.load("e.yaml").start("local", rehearse=True)
    project.cli("run", "e.yaml")
    assert len(project.calls()) == 1


def test_a_dry_run_shows_it(project):
    project.write("e.yaml", "launch: {num_nodes: 8, rehearsal: {time: 1m, overrides: [steps=2]}}\nsteps: 9")
    experiment = expcompile.load("e.yaml")
    text, _, (request, overrides, *_) = experiment.dry_run("slurm")
    assert "--nodes=8" in text and "--nodes=2" in request and "--time=00:03:00" in request
    assert overrides.endswith("steps=2")
    assert experiment.dry_run("slurm", rehearse=False).notes == experiment.dry_run("local").notes == []
    assert not (project.path / "outputs").exists()


@pytest.mark.parametrize("stages", ["", ", stages: [{name: a}]"])
def test_a_resumed_sweep_rehearses_a_point_that_will_run(project, stages):
    local = "local: {constrain_total: false, settle_seconds: 0}"
    project.write("e.yaml", f"s: 0\nlaunch: {{command: [echo, '${{s}}'], num_gpus: 0, {local}{stages}}}")
    project.cli("run", "e.yaml", "-m", "s=1,2")
    resumed = expcompile.load(None, ["s=31"], resume=True)
    plan = placed_rehearsal(still_to_run(resumed, resumed.plan), f"{project.path}/own", False).plan
    assert "echo 31" in Experiment(plan).script() if stages else plan.tasks[0].label == "s=31"
