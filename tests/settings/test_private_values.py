"""What is recorded of the shell's variables is for their owner's eyes, unless it is plainly harmless."""

import json
import os
import sys

import pytest
from project import sh

import expcompile
from expcompile.api.logs import safe_tail
from expcompile.diagnosis import notify
from expcompile.script.record import plan_record

WORD = "correct-horse"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def is_closed(project, text, *overrides):
    project.write("x.yaml", f"launch: {{num_gpus: 0, config_style: flags}}\n{text}")
    return bool(plan_record(expcompile.load("x.yaml", overrides).plan, []).closed)


@pytest.mark.parametrize("form", ["${oc.env:X}", "${X}"])
def test_only_plainly_harmless_values_leave_a_run_open(project, monkeypatch, form):
    harmless = ["", "42", "1e-3", "0,1", "True", "/scratch/me/imagenet", "~/data", "s3://bucket/set", "train.py"]
    private = [WORD, "abc", "hunter2", "/AbCdEfGh1jKlMnOpQrStUvWx+z", "1234567890123456"]
    for value in (*harmless, *private):
        monkeypatch.setenv("X", value)
        assert (value, is_closed(project, f"x: {form}")) == (value, value in private)


@pytest.mark.parametrize(
    ("text", "overrides", "closed"),
    [
        ("a: ${oc.env:HOME}/${oc.env:USER}", [], False),
        ("name: ${oc.env:X}\nslurm:\n  account: ${oc.env:X}", [], False),  # the queue shows these to all
        ("token: ${oc.env:X}", [], False),  # which is written nowhere
        ("env:\n  vars:\n    A: ${oc.env:SHORT}", [], True),
        ("", [f"+a=user:{WORD}"], True),
        ("", [f"+data=/scratch/{WORD}/set", f"+{WORD}=1"], False),
        ("", ["+a=tiny"], True),
        ("", ["+db.password=abc"], True),
        ("", ["+password=123456"], True),
        ("", ["launch.args=[--api-key,unexported]"], True),
        ("", ["+a=hf_AbCdEfGhIjKlMnOpQrStUv"], True),
        ("", ["+a=mysql://me:pw@host/db"], True),
        ("", ["+model=resnet50", "+eos_token='</s>'", "+use_auth_token=true", "+max_token=512", "+key=loss"], False),
    ],
)
def test_what_closes_a_run(project, monkeypatch, text, overrides, closed):
    for name, value in {"X": WORD, "SHORT": "abc", "DB_PW": "tiny", "USER": "somebody"}.items():
        monkeypatch.setenv(name, value)
    assert is_closed(project, text, *overrides) == closed


def test_a_mapping_is_no_file_that_others_could_read(project):
    assert plan_record(expcompile.load({"db": {"password": "abc"}}).plan, []).closed
    assert not plan_record(expcompile.load({"db": {"user": "abc"}}).plan, []).closed


def test_a_run_and_its_printed_script_are_the_owners_alone(project, monkeypatch):
    monkeypatch.setenv("X", WORD)
    project.write("x.yaml", "launch: {num_gpus: 0, config_style: flags}\nx: ${oc.env:X}")
    assert "only you can read this run's folder, since it depends on $X" in project.cli("run", "x.yaml").stderr
    sh("bash", "-c", '"$0" -m expcompile script x.yaml >printed.sh && bash printed.sh', sys.executable)
    project.quick("sbatch", "x.yaml", "-o", "scripts")
    assert [call["argv"][-1] for call in project.calls()] == [WORD] * 2
    made = [*project.runs(), project.path / "printed.sh", project.path / "scripts/submit.sh"]
    assert [path.stat().st_mode & 0o077 for path in made] == [0] * 4


def test_a_retry_that_gets_a_private_value_closes_the_run(project, monkeypatch):
    monkeypatch.setenv("X", "1")
    run = expcompile.load({"launch": {"command": "false", "args": ["${X}"], "num_gpus": 0}}).start("local")
    run.wait()
    assert run.path.stat().st_mode & 0o077 == 0o055
    monkeypatch.setenv("X", WORD)
    (run.path / "not_compared.txt").write_text("X\n")
    run.retry()
    run.wait()
    assert run.path.stat().st_mode & 0o077 == 0


def test_no_end_of_a_log_shows_a_secret_and_no_message_a_private_value(project, monkeypatch):
    secrets = {"HF_TOKEN": "a plain phrase", "LOGIN": "hunter2"}
    for name, value in {**secrets, "X": WORD}.items():
        monkeypatch.setenv(name, value)
    said = "loss_per_token=0.12345678 https://me:unexported@host"
    project.write("fail.sh", f'echo "ValueError: $HF_TOKEN $* {said}" >&2; exit 1')
    stage = {"name": "a", "command": ["sh", "fail.sh"], "args": ["--password", "${LOGIN}", "${oc.env:X}"]}
    project.write("x.yaml", json.dumps({"launch": {"num_gpus": 0, "stages": [stage]}, "x": "${oc.env:X}"}))
    run = expcompile.load("x.yaml").start("local")
    run.wait()
    log = next(path for path in run.path.glob("stages/a/log.*") if "hunter2" in path.read_text())
    message = json.dumps(notify._facts(run.status()._status))
    for text in (str(run.job().exception()), run.why(), run.status().overall.detail, safe_tail(str(log)), message):
        assert "${HF_TOKEN} --password ${LOGIN}" in text
        assert "loss_per_token=0.12345678" in text
        assert not [value for value in (*secrets.values(), "unexported") if value in text]
    assert WORD not in message
    assert f"x = {WORD}" not in (run.path / "submit.sh").read_text()  # Slurm's log may lie in an open folder
    for size in range(1, log.stat().st_size):
        assert "hrase" not in safe_tail(str(log), size)


@pytest.mark.parametrize("command", ["hydra-config", "env", "command", "explain"])
def test_what_is_printed_into_a_new_file_is_no_more_open_than_its_source(project, command):
    project.write("x.yaml", "launch: {command: [echo, '${api_key}']}\napi_key: abc").chmod(0o600)
    sh("bash", "-ec", f"umask 022; expcompile {command} x.yaml >printed")
    assert (project.path / "printed").stat().st_mode & 0o077 == 0
