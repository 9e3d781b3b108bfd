"""Programs run in a real Apptainer container, locally and on the lab."""

import json
import random
import re
import sys
from pathlib import Path

import pytest
from project import sh, until

pytestmark = pytest.mark.slow  # each starts a few containers


def write(project, image, launch=None, container=None, env=None, **content):
    launch = {"script": "train.py", "num_gpus": 0, **(launch or {})}
    env = {"container": {"image": str(image), **(container or {})}, **(env or {})}
    project.write("e.yaml", json.dumps({"launch": launch, "env": env, **content}, indent=1))


@pytest.fixture
def elsewhere(tmp_path_factory):
    """A folder that the container sees only if it is mounted."""
    return tmp_path_factory.mktemp("elsewhere")


def test_code_run_folder_and_checked_paths_are_mounted_and_nothing_else(project, image, elsewhere):
    for name in ("code", 'a,b: "c"', "shards", "linked", "unnamed"):
        (elsewhere / name).mkdir()
        (elsewhere / name / "0.tar").write_text(name)
    project.add_recorder(elsewhere / "code/main.py")
    (project.path / "link").symlink_to(elsewhere / "linked")
    paths = [f'{elsewhere}/a,b: "c"/0.tar', f"{elsewhere}/shards/*.tar", "link", "/opt/only-in-image"]
    launch = {"script": f"{elsewhere}/code/main.py", "preflight": paths, "output_dir": f"{elsewhere}/out"}
    then = f"json.dump(os.listdir({str(elsewhere)!r}), open(os.environ['EXPCOMPILE_RUN_DIR'] + '/seen', 'w'))"
    write(project, image, launch, env={"vars": {"THEN": then}}, lr=0.5)
    project.cli("run", "e.yaml")
    [call] = project.calls()
    assert (call["env"]["FROM_IMAGE"], call["config"], call["cwd"]) == ("yes", {"lr": 0.5}, str(project.path))
    seen = json.loads(Path(call["env"]["EXPCOMPILE_RUN_DIR"], "seen").read_text())
    assert set(seen) == {"code", 'a,b: "c"', "shards", "linked", "out"}


def test_a_write_to_the_image_fails_and_is_not_lost(project, image):
    project.write("train.py", "open('/opt/model.pt', 'w')")
    write(project, image)
    assert "Read-only file system: '/opt/model.pt'" in project.cli("run", "e.yaml", code=1).stderr


def test_output_outside_the_project_outlives_the_container(project, image, elsewhere, monkeypatch):
    """With `--containall`, /tmp can be written and is thrown away, as any folder of a writable container is."""
    monkeypatch.setenv("STORE", str(elsewhere))
    project.write("train.py", "import os, sys\nos.makedirs(sys.argv[2])\nopen(sys.argv[2] + '/model.pt', 'w')")
    write(project, image, {"args": {"output_dir": "${STORE}/runs/first"}}, {"args": ["--containall"]})
    project.cli("run", "e.yaml")
    assert (elsewhere / "runs/first/model.pt").exists()


@pytest.mark.parametrize("container", [{"args": ["--cleanenv"]}, {"runtime": "singularity"}], ids=str)
def test_variables_get_through_unchanged_and_win_over_the_image(project, image, monkeypatch, container):
    draw = random.Random(7)
    pieces = ["$(touch made)", "`touch made`", "$HOME", "'", '"', "\\", "\n", " ", ",", "é", "*", "!", "x"]
    texts = ["".join(draw.choices(pieces, k=6)) for _ in range(20)]
    monkeypatch.setenv("CORPUS", "wiki")
    variables = {f"V{number}": text for number, text in enumerate(texts)}
    monkeypatch.setenv("MY_TOKEN", "t")
    env = {"vars": {**variables, "PATH": "/first:${PATH}", "RENAMED": "${MY_TOKEN}"}}
    write(project, image, {"args": texts, "omp_num_threads": 3}, container, env, corpus="${CORPUS}")
    done = project.cli("run", "e.yaml")
    [call] = project.calls()
    assert call["argv"][2:] == texts
    assert {name: call["env"][name] for name in variables} == variables
    assert (call["env"]["OMP_NUM_THREADS"], call["env"]["RENAMED"]) == ("3", "t")
    assert call["env"]["PATH"] == f"/first:{Path(sys.executable).parent}:/usr/bin"
    assert call["config"] == {"corpus": "wiki"}
    assert not (project.path / "made").exists()
    assert not re.search("INFO|WARNING", done.stderr)


def test_paths_are_checked_where_the_program_sees_them(project, image, elsewhere):
    (elsewhere / "train").mkdir()
    paths = ["/data/train", "/data/val", "/opt/only-in-image", "/opt/in-neither", "/etc/passwd", "/etc/os-release"]
    assert Path("/etc/os-release").exists()
    write(project, image, {"preflight": paths}, {"mounts": [f"{elsewhere}:/data"]})
    missing = ["/data/val", "/opt/in-neither", "/etc/os-release"]
    before = project.quick("preflight", "e.yaml", code=3).stderr
    in_job = sh("bash", project.write("job.sh", project.quick("script", "e.yaml").stdout.encode()), check=False)
    assert in_job.returncode == 3
    for said in (before, in_job.stderr):
        assert re.findall(r"missing path (\S+) \(in the container\)", said) == missing
    assert project.calls() == []


def test_a_missing_image_or_mount_is_named_with_its_line(project, image):
    write(project, "none.sif", container={"mounts": ["/no/such:/data"]})
    said = project.quick("preflight", "e.yaml", code=3).stderr
    assert re.search(rf"e.yaml:8:\d+: error: missing image {project.path}/none.sif", said)
    assert re.search(r"e.yaml:10:\d+: error: missing path /no/such, which is to be mounted", said)


def test_a_read_only_project_still_has_a_run_folder_to_write_in(project, image):
    then = "open(os.environ['EXPCOMPILE_RUN_DIR'] + '/result', 'w'); open('result', 'w')"
    write(project, image, container={"mounts": [".:ro", "calls"]}, env={"vars": {"THEN": then}})
    assert "Read-only file system: 'result'" in project.cli("run", "e.yaml", code=1).stderr
    assert (project.runs()[-1] / "result").exists()


def test_a_venv_is_activated_inside_by_the_script_and_by_the_printed_command(project, image, elsewhere):
    sh(sys.executable, "-m", "venv", "--without-pip", elsewhere / "venv")
    write(project, image, env={"venv": f"{elsewhere}/venv", "vars": {"LD_LIBRARY_PATH": "/cuda/lib"}})
    project.cli("run", "e.yaml")
    sh("bash", "-c", project.quick("command", "e.yaml").stdout)
    seen = [(call["python"], call["env"]["FROM_IMAGE"], call["env"]["LD_LIBRARY_PATH"]) for call in project.calls()]
    assert seen == [(f"{elsewhere}/venv/bin/python", "yes", "/cuda/lib")] * 2


def test_the_printed_command_finds_its_config(project, image, elsewhere):
    write(project, image, {"output_dir": f"{elsewhere}/new"}, lr=0.5)
    sh("bash", "-c", project.quick("command", "e.yaml").stdout)
    assert [(call["config"], call["env"]["FROM_IMAGE"]) for call in project.calls()] == [({"lr": 0.5}, "yes")]


def test_each_point_of_a_sweep_runs_inside(project, image):
    local = {"max_cpu": 100, "max_ram": 100}
    launch = {"sweep": {"grid": {"seed": [1, 2]}}, "local": local, "args": ["${seed}"]}
    write(project, image, launch, {"args": ["--cleanenv"]}, seed=0)
    project.cli("run", "e.yaml")
    seen = sorted((call["argv"][2], call["config"]["seed"], call["env"]["FROM_IMAGE"]) for call in project.calls())
    assert seen == [("1", 1, "yes"), ("2", 2, "yes")]


def test_a_swept_path_is_mounted_for_its_point(project, image, elsewhere):
    for name in "ab":
        (elsewhere / name).mkdir()
    launch = {"sweep": {"grid": {"root": [f"{elsewhere}/{name}" for name in "ab"]}}, "preflight": ["${root}"]}
    then = f"open('seen', 'a').write(str(os.listdir({str(elsewhere)!r})))"
    write(project, image, {**launch, "local": {"max_cpu": 100, "max_ram": 100}}, env={"vars": {"THEN": then}}, root="")
    project.cli("run", "e.yaml")
    assert (project.path / "seen").read_text() in ("['a']['b']", "['b']['a']")


def test_stages_choose_their_containers_and_share_what_they_create(project, image, elsewhere):
    stages = [
        {
            "name": "make",
            "command": ["cp", "/opt/only-in-image", f"{elsewhere}/made"],
            "creates": [f"{elsewhere}/made"],
        },
        {"name": "shards", "script": "train.py", "workers": 2, "args": ["${worker:id}"]}
        | {"needs": [f"{elsewhere}/made"], "preflight": ["/opt/only-in-image"]},
        {"name": "outside", "script": "train.py", "args": ["host"], "env": {"container": None}},
    ]
    write(project, image, {"script": None, "stages": stages})
    project.cli("run", "e.yaml")
    assert (elsewhere / "made").read_text() == "from the image\n"
    seen = {call["argv"][0]: call["env"].get("FROM_IMAGE") for call in project.calls()}
    assert seen == {"0": "yes", "1": "yes", "host": None}


def test_cancelling_reaches_the_program_and_leaves_nothing(project, image):
    then = (
        "import signal; signal.signal(15, lambda *_: (open('stopped', 'w'), os._exit(1)))\n"
        "open('ready', 'w'); time.sleep(600)"
    )
    write(project, image, env={"vars": {"THEN": then}})
    with project.start("run", "e.yaml") as run:
        until((project.path / "ready").exists)
        project.cli("cancel")
        run.wait()
    assert (project.path / "stopped").exists()
    assert project.status()["state"] == "CANCELLED"
    assert project.processes() == []


@pytest.mark.cluster
def test_a_path_that_one_node_lacks_is_named_with_that_node(project, image, lab):
    name = f"container-{project.path.parent.name}-{project.path.name}"
    (lab / "disks/node1" / name).mkdir(exist_ok=True)
    launch = {"launcher": "srun", "num_nodes": 2, "preflight": [f"{lab}/local/{name}"]}
    write(project, image, launch, slurm={"nodelist": "node[1-2]"})
    project.sbatch("e.yaml")
    status = project.until_state("COMPLETED", "FAILED")
    assert status["detail"] == f"preflight: node2: missing path {lab}/local/{name} (in the container)"
    assert (status["exit_status"], project.calls()) == (3, [])


@pytest.mark.cluster
def test_srun_s_tasks_get_their_ranks_and_gpus_despite_cleanenv(project, image):
    launch = {"launcher": "srun", "num_nodes": 2, "num_gpus": 1, "procs_per_node": 2}
    env = {"vars": {"CACHE": "/cache/${SLURMD_NODENAME}"}}
    write(project, image, launch, {"args": ["--cleanenv"]}, env, nccl={"debug": "WARN"})
    project.sbatch("e.yaml")
    assert project.until_state("COMPLETED", "FAILED")["state"] == "COMPLETED"
    calls = sorted(project.calls(), key=lambda call: call["env"]["RANK"])
    assert [(call["env"]["RANK"], call["env"]["LOCAL_RANK"]) for call in calls] == [*zip("0123", "0101", strict=True)]
    for call in calls:
        env = call["env"]
        assert (env["FROM_IMAGE"], env["NCCL_DEBUG"], env["MASTER_ADDR"]) == ("yes", "WARN", calls[0]["host"])
        assert (env["CACHE"], env["CUDA_VISIBLE_DEVICES"]) == (f"/cache/{call['host']}", env["SLURM_STEP_GPUS"])


def test_the_gpu_driver_s_folder_stays_on_the_library_path(project, image):
    write(project, image, {"num_gpus": 1}, env={"vars": {"LD_LIBRARY_PATH": "/own"}})
    project.cli("run", "e.yaml")
    assert project.calls()[0]["env"]["LD_LIBRARY_PATH"] == "/own:/.singularity.d/libs"
