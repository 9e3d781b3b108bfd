"""`launch.local` holds for single runs and pipelines, as it does for sweeps."""

import pytest
from project import sh, until

FULL, FREE = "100 80000 99", "79000 80000 0"
LOCAL = "local: {gpu_ids: [1, 3], min_free_mb: 40000, settle_seconds: 0, constrain_total: false}"


@pytest.fixture
def gpus(gpus):
    gpus(FREE, FULL, FREE, FREE)
    return gpus


def masks(project):
    return [call["env"].get("CUDA_VISIBLE_DEVICES") for call in project.calls()]


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ("", ["3"]),
        ("stages: [{name: a}, {name: b, num_gpus: 0}, {name: c, workers: 2}]", ["3", None, "3", "3"]),
        ("stages: [{name: a, workers: 2, max_parallel: 1, gpu_ids: [1, 3]}]", ["3", "3"]),
    ],
)
def test_every_kind_of_run_takes_a_gpu_that_is_allowed_and_free(project, gpus, stages, expected):
    project.write("e.yaml", f"launch:\n  script: train.py\n  {LOCAL}\n  {stages}\n")
    project.cli("run", "e.yaml")
    assert masks(project) == expected


def test_a_printed_script_waits_until_there_is_room(project, gpus):
    gpus(FREE, FULL, FREE, FULL)
    project.write("e.yaml", f"launch:\n  script: train.py\n  {LOCAL}\n")
    project.write("job.sh", project.quick("script", "e.yaml").stdout.encode())
    sh("bash", "-c", "bash job.sh >/dev/null 2>said &")
    until(lambda: "GPU 3 has 100 MB free" in (project.path / "said").read_text())
    assert masks(project) == []
    gpus(FREE, FREE, FREE, FULL)
    project.until_state("COMPLETED")
    assert masks(project) == ["1"]


def test_previews_keep_to_the_allowed_gpus(project):
    project.write("e.yaml", f"launch:\n  script: train.py\n  {LOCAL}\n")
    assert "CUDA_VISIBLE_DEVICES=1\n" in project.quick("env", "e.yaml").stdout
    lines = project.quick("command", "e.yaml", "launch.stages=[{name: a, workers: 2}]").stdout.splitlines()[1:]
    assert [line.partition("CUDA_VISIBLE_DEVICES=")[2][0] for line in lines] == ["1", "3"]


def test_a_stage_cannot_leave_the_allowed_gpus(project):
    project.write("e.yaml", f"launch:\n  script: train.py\n  {LOCAL}\n  stages: [{{name: a, workers: 1, gpu_ids: 0}}]")
    assert "e.yaml:4:" in (said := project.quick("run", "e.yaml", code=2).stderr) and "leaves out" in said


def test_a_run_without_these_settings_has_no_dispatcher(project):
    project.write("e.yaml", "launch: {script: train.py}")
    assert "wait_for_gpus" not in project.quick("script", "e.yaml").stdout


@pytest.mark.cluster
@pytest.mark.parametrize(("nodes", "used"), [("node[2-3]", {"node2", "node3"}), ("node2", {"node2"})])
def test_a_sweep_inside_salloc_uses_every_node(project, nodes, used):
    # The first two points end only once both have started, and each of two nodes has room for one.
    meet = "echo $SLURMD_NODENAME >>ran.$0; until [[ -e ran.1 && -e ran.2 ]]; do sleep 0.1; done; (($0 != 5))"
    launch = f"command: [bash, -c, '{meet}', '${{n}}'], num_gpus: 0, local: {{constrain_total: false}}"
    project.write("e.yaml", f"launch: {{{launch}, sweep: {{grid: {{n: [1, 2, 3, 4, 5]}}, max_parallel: 2}}}}\nn: 0")
    assert sh("salloc", "-N", len(used), "-w", nodes, "expcompile", "run", "e.yaml", check=False).returncode == 1
    ran = [(project.path / f"ran.{n}").read_text().split() for n in range(1, 6)]
    assert [len(each) for each in ran] == [1] * 5
    assert {each[0] for each in ran} == used
    assert project.status()["counts"] == {"COMPLETED": 4, "FAILED": 1}
