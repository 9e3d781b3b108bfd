"""Part of a snapshot by expcompile: what a program can know of its task, and stopping that task."""

import contextlib
import os
import sys
from io import FileIO


def folder():
    return os.environ["EXPCOMPILE_UNIT_DIR"]


def read(path):
    try:
        with FileIO(path) as file:
            return os.fsdecode(file.readall())
    except OSError:
        return ""


def write(path, text, mode="w"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with FileIO(path, mode) as file:
        file.write(os.fsencode(text))


def status(task_folder):
    return dict(line.partition("=")[::2] for line in read(task_folder + "/status.txt").splitlines())


def rank():
    return os.environ.get("RANK", "0")


def restarts():
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def stop(code, message, *advice):
    """Unless the check is off. It raises nothing, since programs catch all errors around loading a checkpoint."""
    if code in os.environ.get("EXPCOMPILE_UNCHECKED", "").split(",") or not status(folder()):
        return
    lines = [f"{message} [{code}]", *advice, f"If it is right as it is, set `launch.skip_checks: [{code}]`."]
    text = "".join(f"{line}\n" for line in lines)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"\nexpcompile: error: {text}"))
    with contextlib.suppress(OSError):
        write(f"{folder()}/ranks/{rank()}.refused", f"{restarts()}\n{text}")
    os._exit(3)
