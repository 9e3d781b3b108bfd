"""The program's work never starts. `trial` itself sees to it that nothing is left in the project."""

import socket

import pytest

from expcompile.dry_start import process

FILE = "launch: {script: train.py, args: {steps: 1}}"
PARSER = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--steps', type=int)\n"
GUARD = "if __name__ == '__main__':\n    "


@pytest.mark.each_python
@pytest.mark.parametrize(
    ("work", "words"),
    [
        ("open('made', 'w')", "writes made"),
        ("import os; os.remove('cfg.yaml')", "changes cfg.yaml"),
        ("import subprocess; subprocess.run(['touch', 'made'])", "starts another process"),
        ("import os; os.system('touch made')", "starts another process"),
        ("import time; time.sleep(1000)", "calls `sleep`"),
        ("import threading; threading.Thread(target=print).start()", "calls `start`"),
        ("import wandb; wandb.init()", "calls `init` of wandb"),
    ],
)
def test_it_stops_at_work_while_the_program_loads(project, trial, work, words):
    project.write("site-packages/wandb.py", "def init(): raise SystemExit('a run was opened')")
    caught = f"try:\n    {work}\nexcept BaseException:\n    import absent\n"
    project.write("train.py", f"{caught}{PARSER}{GUARD}parser.parse_args()")
    trial.only_notes(
        FILE + "\nenv: {vars: {PYTHONPATH: site-packages}}",
        f"train.py:2: the dry start stopped where the program {words}",
    )


def test_it_opens_no_connection(project, trial):
    with socket.create_server(("127.0.0.1", 0)) as server:
        project.write("train.py", f"import socket\nsocket.socket().connect({server.getsockname()})\n{GUARD}pass")
        trial.only_notes(FILE, "uses the network")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("work", "words"), [("jinja2.Template('')", "calls `__new__` of jinja2"), ("while True: abs(1)", "is at work")]
)
def test_under_the_guard_only_the_way_to_the_parser_is_open(project, trial, work, words):
    project.write("train.py", f"import jinja2\n{PARSER}{GUARD}{work}\n    parser.parse_args()")
    trial.only_notes(FILE, words)


def test_nothing_runs_after_the_parser_or_without_a_guard(project, trial):
    project.write("helper.py", "raise SystemExit('helper ran')")
    for code in (
        f"{PARSER}{GUARD}parser.parse_args()\n    1 / 0",
        f"import helper\n{PARSER}parser.parse_args()\n1 / 0",
        f"{PARSER}{GUARD}parser.parse_known_args()\n    while True: pass",
        f"{GUARD}1 / 0",
    ):
        project.write("train.py", code)
        assert trial.is_silent(FILE)


def test_it_sees_no_gpu_and_goes_past_an_output_folder(project, trial):
    seen = "os.environ['CUDA_VISIBLE_DEVICES'] + os.environ['WANDB_MODE']"
    project.write("helper.py", "import logging, os\nos.makedirs('logs/a')\nlogging.FileHandler('logs/a/log')")
    project.write("train.py", f"import os, helper\n__import__('saw_' + {seen})\n{GUARD}pass")
    trial.refuses(
        FILE + "\nenv: {vars: {CUDA_VISIBLE_DEVICES: '0'}}", missing_import=[("train.py:2", "`saw_disabled`")]
    )


def test_the_caps(project, trial, monkeypatch):
    project.write("train.py", f"held = b'x' * 2**27\nwhile True: pass\n{GUARD}pass")
    monkeypatch.setattr(process, "MEGABYTES", 100)
    trial.only_notes(FILE, "cap of 100 MB")
    monkeypatch.setattr(process, "MEGABYTES", 1000)
    monkeypatch.setenv("EXPCOMPILE_DRY_START_SECONDS", "0.2")
    trial.only_notes(FILE, "cap of 0.2 seconds")
