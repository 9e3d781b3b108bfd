"""The model-labelled logs of failures*.yaml, a site's own kinds, and what `why` prints."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from expcompile.diagnosis import tasks
from expcompile.diagnosis.logs import state_in_log
from expcompile.diagnosis.tasks import diagnose
from expcompile.runs.folder import StatusFile

FILES = sorted(Path(__file__).parent.glob("failures*.yaml"))
CASES = [case for file in FILES for case in yaml.safe_load(file.read_bytes())]
TRACEBACK = r'\1\2Traceback (most recent call last):\n\1  File "train.py", line 9, in step\n\1    model(batch)\n\1'


def written_out(log):
    log = re.sub(r"(?m)^(\[rank\d\]: )?(Original )?>> ", TRACEBACK, log)
    return log.replace("@filler", "step 1: loss 0.5\n" * 40_000).encode() + b"\n"


def cause_in(project, log="", exit=1, ranks=None, restarts=0, **_):
    project.write("log.out", written_out(log))
    for when, (rank, (status, err, *out)) in enumerate((ranks or {}).items(), 1):
        files = {"node": f"n{rank}", "err": err, "out": "".join(out), "exit": "" if status is None else str(status)}
        for suffix, text in files.items():
            os.utime(project.write(f"ranks/{rank}.{suffix}", written_out(text)), (when, when))
    return diagnose(".", StatusFile("FAILED", exit=exit, restarts=restarts), state_in_log("log", 0) or "FAILED")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_labelled_log(project, case):
    cause = cause_in(project, **case)
    if case["kind"]:
        assert (cause.kind, cause.rank) == (case["kind"], case.get("rank", cause.rank))
    else:
        assert not cause.sure


def test_an_earlier_start_is_not_blamed(project):
    earlier = (
        "[rank1]: >> KeyError: 1\nslurmstepd: error: Detected 1 oom_kill event\nexpcompile: starting again after x\n"
    )
    witness = "[rank0]: >> RuntimeError: Connection closed by peer"
    assert cause_in(project, f"{earlier}>> ValueError: 2").summary == "ValueError: 2"
    assert cause_in(project, f"{earlier}@filler\n{witness}", restarts=1).kind == "lost_peer"


def test_a_long_log_is_searched_once_until_it_changes(project, monkeypatch):
    monkeypatch.setattr(tasks, "_WORTH_KEEPING", 1)
    log = "[rank1]: >> KeyError: %d\n@filler\n[rank0]: >> RuntimeError: Connection closed by peer"
    first = cause_in(project, log % 1)
    with monkeypatch.context() as patched:
        patched.delattr(tasks, "errors_and_end")
        assert diagnose(".", StatusFile("FAILED", exit=1)) == first
    assert (first.summary, cause_in(project, log % 22).summary) == ("rank 1: KeyError: 1", "rank 1: KeyError: 22")


@pytest.mark.parametrize(
    "text",
    [
        "bad {}",
        "x" * 370 + " {}",
        "hf_Ab3Ab3Ab3Ab3Ab3Ab3S3CRET",
        "https://me:S3CRET@host/x",
        "https://hooks.example.org/T1/S3CRET",
        "https://host/x?sig=abcS3CRET&a=1",
        "{{'api_key': 'abcS3CRET'}}",
        "Bearer abcabcabcS3CRET",
    ],
)
def test_secrets_are_hidden(project, monkeypatch, text):
    monkeypatch.setenv("MY_TOKEN", secret := "S3CRET" * 9)
    cause = cause_in(project, f">> ValueError: {text.format(secret)}")
    assert "ValueError" in cause.summary and "S3C" not in repr(cause)


def fail_with(project, line):
    launch = {"command": ["sh", "-c", f"echo '{line}' >&2; exit 1"], "num_gpus": 0, "site": "./lab.yaml"}
    project.write("e.yaml", json.dumps({"launch": launch}))
    project.cli("run", "e.yaml", code=1)


def test_a_site_adds_kinds_that_explain_an_old_run_too(project):
    project.write("lab.yaml", "description: ours")
    fail_with(project, "fs: client evicted by OST0003")
    assert "Cause: not sure; no known kind" in project.quick("why").stdout
    project.write("lab.yaml", r"failures: {evicted: {title: Lustre, group: hardware, match: ['evicted by OST\d+']}}")
    (failure,) = json.loads(project.quick("why", "--json").stdout)
    assert (failure["kind"], failure["group"], failure["sure"]) == ("evicted", "hardware", True)
    project.write("lab.yaml", "failures: {disk_full: {title: full, match: [evicted], advice: Run myquota.}}")
    assert "What to do: Run myquota." in project.quick("why").stdout
    project.write("lab.yaml", "failures:\n  x: {title: x, match: ['(']}")
    assert re.search(r"were not used:\n\S*lab.yaml:2:.*regular expression", project.quick("why").stdout)
    project.quick("sbatch", "e.yaml")  # which has no need of them
    assert "regular expression" in project.quick("site", "show", "./lab.yaml", code=2).stderr
