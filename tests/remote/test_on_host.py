"""Runs that are started, followed, retried and pulled through a real OpenSSH server."""

import json
import re

import pytest
from project import sh

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("on_host")]


def test_a_two_node_job_is_submitted_followed_retried_and_pulled(laptop):
    assert sh("ssh", "lab", "ls", laptop.path.parent, check=False).stderr.endswith("Permission denied\n")
    laptop.set_words("first", broken="0.5")
    wanted = "launch.num_nodes=2", "launch.launcher=srun", "+lr=0.5"
    done = laptop.cli("submit", "x.yaml", *wanted, "--on", "lab", "--follow", code=1)
    assert re.match(r"Submitted batch job \d+\nRun folder: ", done.stdout)
    assert "first --lr 0.5 on node" in done.stdout
    run = re.search(r"the run is (lab:\S+)", done.stderr)[1]
    assert f"Then: expcompile retry {run}\n" in done.stderr
    assert re.search(rf"(?m)^{run} +FAILED ", laptop.cli("status").stdout)

    laptop.set_words("mended")
    assert f"{run} COMPLETED" in laptop.cli("retry", "--wait").stderr
    assert len(set(re.findall(r"mended --lr 0.5 on (node\d)", laptop.cli("logs").stdout))) == 2
    assert laptop.cli("logs", run, "--rank", 1).stdout.count("mended") == 1
    assert len(laptop.jobs()) == 2

    folder = laptop.path / laptop.cli("pull").stdout.strip()
    assert folder == laptop.path / "outputs/lab" / run.partition(":")[2]
    assert "mended" in (folder / "ranks/1.out").read_text()
    assert "broken" in (folder / "attempts/1/log.err").read_text()
    assert (folder / "config.yaml").read_text() == (laptop.path / "x.yaml").read_text()
    assert [(one["run"], one["host"], one["state"]) for one in json.loads(laptop.cli("status", "--json").stdout)] == [
        (run, "lab", "COMPLETED")
    ]
