"""Real jobs that fail: `why`, `launch.sweep.stop_after` and `launch.notify`."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from project import until

import expcompile

FREELY = {"max_cpu": 100, "max_ram": 100}
TELL = {"command": ["sh", "-c", 'echo "$EXPCOMPILE_STATE|$EXPCOMPILE_KIND|$EXPCOMPILE_CAUSE" >>told; cat >text']}
POINT = """
[ "$1" -lt 64 ] || { echo "CUDA out of memory. Tried to allocate $1 MiB" >&2; exit 1; }
[ "$2" != 3 ] || kill -SEGV $$
"""


def write(project, **launch):
    launch = {"num_gpus": 0, "local": FREELY, "config_style": "none", "snapshot": False, **launch}
    project.write("e.yaml", json.dumps({"launch": launch, "batch": 1, "seed": 1}))


def write_sweep(project, batches, seeds, **sweep):
    project.write("point.sh", POINT)
    sweep = {"grid": {"batch": batches, "seed": seeds}, "max_parallel": 1, **sweep}
    write(project, command=["sh", "point.sh", "${batch}", "${seed}"], sweep=sweep, notify=TELL)


def told(project):
    until(lambda: (project.path / "text").exists() and (project.path / "text").read_text())
    return (project.path / "told").read_text().splitlines()


def test_a_sweep_s_failures_are_grouped_and_told_once(project):
    write_sweep(project, [32, 64], [3, 1, 2], stop_after=2)  # its first two points do not fail alike
    project.cli("run", "e.yaml", code=1)
    memory, crash = expcompile.find_run().failures()
    assert (memory["kind"], memory["shared"], len(memory["tasks"])) == ("gpu_memory", {"batch": [64]}, 3)
    assert (crash["kind"], crash["tasks"][0]["label"]) == ("segfault", "batch=32 seed=3")
    assert "All have batch=64. No such point completed." in project.quick("why").stdout
    assert told(project) == [f"FAILED|gpu_memory|{memory['summary']}"]
    assert "4 failed, 2 completed" in (project.path / "text").read_text()


@pytest.mark.parametrize("how", [["run"], pytest.param(["submit", "--wait"], marks=pytest.mark.cluster)], ids=str)
def test_a_sweep_stops_itself_and_goes_on_after_a_retry(project, how):
    write_sweep(project, [64], [1, 2, 4, 5], stop_after=2)
    project.cli(*how, "e.yaml", code=1)
    status = project.status()
    assert status["counts"] == {"FAILED": 2, "CANCELLED": 2}
    assert "its first 2 points failed in the same way" in status["units"][3]["detail"]
    assert len(told(project)) == 1
    assert "sweep" not in status["units"][1]["detail"]  # that is not why it failed
    if how == ["run"]:
        project.write("point.sh", "true")
        project.cli("retry")
        assert project.until_state("COMPLETED", "FAILED")["counts"] == {"COMPLETED": 4}
        assert told(project)[1:] == ["COMPLETED||"]


def test_a_study_that_stops_itself_counts_only_what_ran(project):
    stages = [{"name": "a", "workers": 2, "command": ["false", "${seed}"]}]
    write(project, stages=stages, sweep={"grid": {"seed": [1, 2]}, "max_parallel": 1, "stop_after": 1})
    said = project.cli("run", "e.yaml", code=1).stderr
    assert ("0 of 4 task(s) succeeded" in said, said.count("failed with exit status")) == (True, 1)
    assert project.status()["units"][0]["detail"] == "exit status 1"


@pytest.mark.cluster
def test_a_retry_lifts_the_stop_while_a_point_still_runs(project):
    wait = '[ "$1" = 1 ] && touch up && sign=go || sign=up; until [ -e $sign ]; do sleep 0.1; done'
    project.write("point.sh", f"{wait}; [ -e mended ]")
    sweep = {"grid": {"seed": [1, 2, 3]}, "max_parallel": 2, "stop_after": 1}
    write(project, command=["sh", "point.sh", "${seed}"], sweep=sweep)
    run = expcompile.load("e.yaml").start("slurm")
    until(lambda: project.status()["counts"] == {"RUNNING": 1, "FAILED": 1, "CANCELLED": 1})
    project.write("mended", "")
    assert run.retry()
    project.write("go", "")
    assert project.until_state("COMPLETED", "CANCELLED", "FAILED")["counts"] == {"COMPLETED": 3}


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.answers.pop(0))
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.posts, server.answers = [], [200]
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    monkeypatch.setenv("TEAM_CHAT", f"http://127.0.0.1:{server.server_port}/very-private-path")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_webhook_gets_the_cause_and_its_address_is_written_nowhere(project, webhook):
    webhook.answers = [503, 404]
    write(project, command=["python", "-c", "raise ValueError('<!channel>')"], notify={"webhook_env": "TEAM_CHAT"})
    said = project.cli("run", "e.yaml", code=1).stderr
    assert "could not post to $TEAM_CHAT: the server answered 404" in said
    post = webhook.posts[1]
    assert (post["state"], post["kind"], post["cause"]) == ("FAILED", "exception", "ValueError: <!channel>")
    assert "<!" not in post["text"] and project.status()["detail"] == post["cause"]
    assert not [path for path in project.path.rglob("*") if path.is_file() and b"very-private" in path.read_bytes()]
    assert (
        "very-private"
        not in project.quick("name", "e.yaml", "launch.notify.webhook_env=${oc.env:TEAM_CHAT}", code=2).stderr
    )


def test_a_success_is_not_told_if_only_failures_are_wanted(project):
    write(project, command=["true"], notify={**TELL, "when": "failure"})
    project.cli("run", "e.yaml")
    assert not (project.path / "told").exists()
    assert "COMPLETED: nothing failed" in project.quick("why").stdout


@pytest.mark.cluster
def test_a_script_that_is_submitted_by_hand_tells_of_each_attempt(project):
    write(project, command=["sh", "-c", "echo 'Disk quota exceeded' >&2; exit 1"], notify=TELL, snapshot=None)
    project.sbatch("e.yaml")
    assert told(project) == ["FAILED|disk_full|exit status 1: Disk quota exceeded"]
    project.until_state("FAILED")
    project.cli("retry", "--wait", code=1)
    assert len(told(project)) == 2


@pytest.mark.cluster
def test_a_pipeline_tells_of_its_end_though_later_stages_never_start(project):
    stages = [
        {"name": name, "command": [command]} for name, command in zip("abc", ("true", "false", "true"), strict=True)
    ]
    write(project, stages=stages, notify=TELL)
    project.cli("submit", "e.yaml", "--wait", code=1)
    assert told(project) == ["FAILED|unknown|exit status 1"]


RAISES = """
import os, signal, time
import torch, torch.distributed as dist

class Shards(torch.utils.data.Dataset):
    def __getitem__(self, index):
        raise ValueError(f"shard {index} is empty")

if os.environ["RANK"] == "1":  # first, or its worker would hold the connections open
    shards = iter(torch.utils.data.DataLoader(Shards(), sampler=[17], num_workers=1))
dist.init_process_group("gloo")
dist.barrier()
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that each witness has its say
if dist.get_rank() == 1:
    try:
        next(shards)
    finally:  # it drops its connections, and is the last to end
        dist.destroy_process_group()
        while not all(os.path.exists(f"{os.environ['EXPCOMPILE_RUN_DIR']}/ranks/{rank}.exit") for rank in (0, 2)):
            time.sleep(0.05)
dist.all_reduce(torch.zeros(1024))
"""


@pytest.mark.slow
@pytest.mark.cluster
def test_the_rank_that_raises_on_three_nodes_is_named_and_not_its_witnesses(project, need):
    need("torch")
    project.write("train.py", RAISES)
    write(project, script="train.py", launcher="torchrun", num_nodes=3)
    job = expcompile.load("e.yaml").submit()
    with pytest.raises(expcompile.JobFailedError) as raised:
        job.result()
    (failure,) = json.loads(project.quick("why", "--json").stdout)
    assert re.fullmatch(
        r"rank 1 on node\d: ValueError: shard 17 is empty \(in DataLoader worker process 0\)", failure["summary"]
    )
    assert failure["sure"] and failure["witnesses"] and 1 not in failure["witnesses"]
    for said in (str(raised.value), project.quick("status").stdout, project.quick("wait", code=1).stderr):
        assert failure["summary"] in said


def test_a_message_that_could_not_be_sent_is_foreseen(project):
    write(project, command=["true"], notify={"webhook_env": "NO_SUCH_HOOK"})
    assert "`NO_SUCH_HOOK` is not set" in project.quick("sbatch", "e.yaml").stderr
    write(project, command=["true"], notify={"when": "failure"})
    assert "needs `command` or `webhook_env`" in project.quick("sbatch", "e.yaml", code=2).stderr
