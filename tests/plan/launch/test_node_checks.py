"""`launch.node_checks`, in scripts that run. The GPU tools are stand-ins; the rest is real."""

import json
import os
import re
import shutil

import pytest
from project import sh

LISTINGS = {
    "nvidia-smi": "GPU 0: A100 (UUID: GPU-aa)\n  MIG 3g.20gb Device 0: (UUID: MIG-cc)\nGPU 1: A100 (UUID: GPU-bb)",
    "rocm-smi": "= GPU is busy =\nGPU[0]\t: GPU use (%): 0\nGPU[0]\t: GFX Activity: 9\nGPU[1]\t: GPU use (%): 0",
    "amd-smi": "GPU: 0\n    BDF: 0000:01:00.0\nGPU: 1\n    BDF: 0000:02:00.0",
    "hy-smi": "HCU[0]\t: HCU use (%): 0.0\nHCU[1]\t: HCU use (%): 0.0",
}


def findings(project, checks, variables=None, **launch):
    """Runs the script. The program starts if and only if there are none."""
    launch = {"command": ["touch", "started"], "num_gpus": 0, "node_checks": checks, **launch}
    project.write("e.yaml", json.dumps({"launch": launch, "env": {"vars": variables}}))
    done = sh("bash", project.write("job.sh", project.quick("script", "e.yaml").stdout.encode()), check=False)
    found = re.findall(r"(?m)^preflight: \S+: (.*)", done.stderr)
    assert (done.returncode, (project.path / "started").exists()) == ((3, False) if found else (0, True)), done.stderr
    return found


def stand_in(project, monkeypatch, tool, text, status=0):
    project.write(f"bin/{tool}", f"#!/bin/bash\ncat <<'END'\n{text}\nEND\nexit {status}".encode(), executable=True)
    monkeypatch.setenv("PATH", f"{project.path}/bin{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("tool", "device", "masks", "wanted", "visible"),
    [
        ("nvidia-smi", "cuda", {}, 2, None),
        ("nvidia-smi", "cuda", {}, 4, 2),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": "1"}, 2, 1),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": "5,0"}, 1, 0),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": ""}, 1, 0),
        ("nvidia-smi", "cuda", {"CUDA_VISIBLE_DEVICES": "MIG-cc,GPU-bb,GPU-gone"}, 3, 2),
        ("rocm-smi", "rocm", {}, 3, 2),
        ("rocm-smi", "rocm", {"ROCR_VISIBLE_DEVICES": "1"}, 2, 1),
        ("amd-smi", "rocm", {}, 2, None),
        ("hy-smi", "dcu", {}, 3, 2),
    ],
)
def test_gpus_are_counted_through_the_masks(project, monkeypatch, tool, device, masks, wanted, visible):
    stand_in(project, monkeypatch, tool, LISTINGS[tool])
    for name, value in masks.items():
        monkeypatch.setenv(name, value)
    found = [text.partition(" (")[0] for text in findings(project, {"gpus": True}, device=device, num_gpus=wanted)]
    assert found == ([] if visible is None else [f"{visible} of the {wanted} GPUs needed are visible"])


def test_a_broken_driver_is_quoted(project, monkeypatch):
    stand_in(project, monkeypatch, "nvidia-smi", "Failed to initialize NVML: Driver/library version mismatch", 18)
    [found] = findings(project, {"gpus": True}, num_gpus=1)
    assert found == "cannot count the GPUs: Failed to initialize NVML: Driver/library version mismatch"


@pytest.mark.parametrize(
    ("names", "exists"),
    [("lo", True), ("l", True), ("=l", False), ("xx,=lo", False), ("=xx,lo", True), ("xx9", False), ("^xx", True)],
)
def test_the_interface_is_matched_as_nccl_does(project, names, exists):
    assert bool(findings(project, {"interface": True}, {"NCCL_SOCKET_IFNAME": names})) != exists


def test_disk_space_is_measured_where_the_folder_will_be(project, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(project.path))
    free = shutil.disk_usage(project.path).free >> 20
    [found] = findings(project, {"free_disk": {"${SCRATCH}/not yet/made": "900T", "outputs": "1M"}})
    said = re.fullmatch(rf"{project.path}/not yet/made has (\d+) MB free, and needs {900 << 20} MB", found)
    assert said and int(said[1]) == pytest.approx(free, rel=0.2)


def test_every_failed_import_is_listed_with_its_error(project):
    project.write("code/main.py", "")
    project.write("code/beside.py", "print('noise', end='')")
    project.write("code/broken.py", "raise OSError('libcuda.so.1:\\n cannot open')")
    checks = {"imports": ["json", "absent", "beside", "broken"]}
    assert findings(project, checks, command=None, script="code/main.py") == [
        "cannot import absent: ModuleNotFoundError: No module named 'absent'",
        "cannot import broken: OSError: libcuda.so.1: cannot open",
    ]


def test_an_import_that_kills_python_fails_the_check(project):
    project.write("crashes.py", "import os; os._exit(139)")
    [found] = findings(project, {"imports": "crashes"})
    assert found.startswith("importing crashes ended with status 139")


def test_imports_use_the_prefix(project):
    project.write("packages/only_there.py", "")
    assert findings(project, {"imports": ["only_there"]}, prefix=["env", "PYTHONPATH=packages"]) == []


def test_checks_that_do_not_apply_are_left_out_and_none_is_made_before_queueing(project):
    assert findings(project, {"gpus": True, "master": True, "interface": True}) == []
    project.quick("preflight", "e.yaml", "launch.num_gpus=8", "launch.node_checks.imports=absent")


TWO_NODES = """
launch:
  script: train.py
  launcher: srun
  num_nodes: 2
  num_gpus: 0
  node_checks: {interface: true, master: true, free_disk: {.: 1M}, imports: [json]}
slurm: {nodelist: "node[1-2]"}
nccl: {socket_ifname: ib}
"""


@pytest.mark.cluster
def test_healthy_nodes_pass(project):
    project.write("e.yaml", TWO_NODES)
    project.sbatch("e.yaml")
    assert project.until_state("COMPLETED", "FAILED")["state"] == "COMPLETED"
    assert sorted(call["host"] for call in project.calls()) == ["node1", "node2"]


@pytest.mark.cluster
def test_each_node_reports_all_that_is_wrong_with_it(project, lab):
    name = f"on_node1_{os.getpid()}"
    (lab / "disks/node1" / f"{name}.py").touch()
    project.write("e.yaml", TWO_NODES)
    # The lab's broadcast address: the kernel refuses a connection to it at once.
    faults = ["nccl.socket_ifname=^ib,lo", "env.vars.MASTER_ADDR=10.213.0.255", f"launch.node_checks.imports={name}"]
    project.sbatch("e.yaml", *faults, f"env.vars.PYTHONPATH={lab}/local", "env.vars.PYTHONDONTWRITEBYTECODE=1")
    assert project.until_state("COMPLETED", "FAILED")["exit_status"] == 3
    found = re.findall(r"(?m)^preflight: (\w+): (\S+ \w+)", (project.runs()[-1] / "log.out").read_text())
    on_both = [
        (node, text) for node in ("node1", "node2") for text in ("NCCL_SOCKET_IFNAME=^ib,lo leaves", "cannot reach")
    ]
    assert sorted(found) == sorted([*on_both, ("node2", "cannot import")])
    assert project.calls() == []
