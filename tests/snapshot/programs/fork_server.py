"""Imports the training libraries once, and then runs each requested program in a fork of itself."""

import atexit
import contextlib
import gc
import json
import os
import runpy
import sys
import tempfile
import traceback

# A first training imports as much again. Outside a task, it leaves the hook as it was.
with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
    for how in ("with_lightning", "with_transformers"):
        sys.argv[1:] = [how, f"out={folder}", "steps=1"]
        runpy.run_path(os.path.join(os.path.dirname(__file__), "trainings.py"))
gc.freeze()
for line in sys.stdin:
    words, variables, log = json.loads(line)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.environ.update(variables)
    sys.argv, status = words, 0
    try:
        runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)
