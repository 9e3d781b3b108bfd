"""`site probe` on the lab. The only address that it is given is that of a server which the test starts."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from project import LAB

from expcompile.advice.check import check
from expcompile.schedulers.slurm.node_probe import seen_folders


@pytest.fixture
def internet(monkeypatch):
    """A server on the lab's network, which hangs up on the machines in its `refuses`: `login` or `node`."""
    host = re.search(r"SlurmctldHost=.*\((.*)\)", (LAB / "slurm.conf").read_text())[1]
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if ("login" if self.client_address[0] == host else "node") not in server.refuses:
                self.send_response_only(200)
                self.end_headers()

    with HTTPServer((host, 0), Handler) as server:
        server.refuses, server.url = (), f"http://{host}:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_what_differs_is_stored_and_check_warns_of_it(project, internet, fake_command, need, monkeypatch):
    need(program="curl")
    internet.refuses = ["node"]
    monkeypatch.setenv("HF_HOME", str(project.path / "hf"))
    fake_command("nvidia-smi", 'echo "NVIDIA A100, PCIe, 81920, 535.183.01"')
    project.write("e.yaml", f"launch: {{output_dir: {LAB}/local/out}}\nmodel_name_or_path: lab/tiny")
    assert check("e.yaml") == []
    facts = json.loads(project.cli("site", "probe", "--address", internet.url, "--json").stdout)["nodes"]
    assert facts.pop("mounts")[f"{LAB}/local"] is False  # each node has its own disk there
    assert {"lo", "ib0"} <= set(facts.pop("interfaces"))
    gpu = {"gpu_model": "NVIDIA A100, PCIe", "gpu_memory": "81920M", "driver": "535.183.01"}
    assert facts == {"internet": False, "architecture": os.uname().machine, **gpu}
    for overrides in ([], ["slurm.partition=gpu"]):
        assert {problem.code for problem in check("e.yaml", overrides)} == {"not-cached", "unmounted-path"}
    assert check("e.yaml", ["slurm.partition=debug"]) == []
    assert "hf download lab/tiny" in project.cli("submit", "e.yaml", "launch.output_dir=out", "slurm.hold=true").stderr


@pytest.mark.cluster
def test_internet_is_stored_only_if_the_answer_means_something(project, internet, need):
    need(program="curl")
    project.write("own.yaml", f"probe_address: {internet.url}")
    words = ["site", "probe", "--address", internet.url, "--site", "own.yaml", "-p"]
    assert "internet: true" in project.cli(*words, "debug").stdout
    internet.refuses = ["login", "node"]
    done = project.cli(*words, "debug")
    assert "internet" not in done.stdout.partition("\n")[2]
    assert "does not reach" in done.stderr
    assert "the probe did not run" in project.cli(*words, "nowhere", code=4).stderr


def test_which_folders_a_node_sees():
    kinds = {  # on the login node, and on the node
        "/home": ("xfs", "nfs"),  # the login node is the server
        "/archive": ("lustre", ""),
        "/data": ("nfs", "xfs"),  # the empty folder on which it would be mounted
        "/tmp": ("xfs", "xfs"),
        "/opt": ("xfs", "tmpfs"),
        "/scratch": ("xfs", "xfs"),
        "/scratch/lab": ("gpfs", "gpfs"),
        "/scratch/lab/me": ("gpfs", "gpfs"),
        "/local": ("", "xfs"),
    }
    here, there = ({folder: (pair[side], "1:2") for folder, pair in kinds.items()} for side in (0, 1))
    unseen = dict.fromkeys(["/archive", "/data", "/scratch", "/tmp"], False)
    assert seen_folders(here, there, is_one_kernel=False) == unseen | {"/scratch/lab": True}
