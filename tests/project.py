"""A scratch project that tests drive as a user would."""

import contextlib
import fcntl
import functools
import gc
import importlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
import warnings
from pathlib import Path

from expcompile.cli import main

ROOT = Path(__file__).parent.parent
DEMOS = ROOT / "demo_configs"
PROGRAMS = ROOT / "tests" / "programs"
SHARED = ROOT.parent / "shared"
LAB = Path(os.environ.get("SLURM_LAB", "/tmp/slurm-lab"))


def until(condition, seconds=120):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "gave up waiting"
        time.sleep(min(0.1 + waited / 8, 0.7))  # asking Slurm takes processor time from the job that is awaited
    return value


def new_cache(tmp_path_factory):
    """For XDG_CACHE_HOME. It shares only the preloaded library, which takes half a second to compile."""
    folder, built = tmp_path_factory.mktemp("cache"), tmp_path_factory.getbasetemp() / "preload"
    built.mkdir(exist_ok=True)
    (folder / "expcompile").mkdir()
    (folder / "expcompile/preload").symlink_to(built)
    return str(folder)


def sample(cases, step):
    """Every `step`th of many cases of one shape. EXPCOMPILE_TEST_ALL_CASES=1 gives them all."""
    return cases[:: 1 if os.environ.get("EXPCOMPILE_TEST_ALL_CASES") else step]


def sh(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240, **options)
    assert not (check and done.returncode), f"{command}: {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


class Project:
    def __init__(self, path):
        self.path = path
        self.calls_folder = path / "calls"
        self.calls_folder.mkdir()
        self.add_recorder("train.py")

    def write(self, name, text, executable=False):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        if executable:
            path.chmod(0o755)
        return path

    def add_recorder(self, name, source="recorder.py"):
        """A program that notes how it was called; see `calls`."""
        text = (PROGRAMS / source).read_text().replace('"CALLS_FOLDER"', repr(str(self.calls_folder)))
        return self.write(name, text)

    def copy_demos(self):
        shutil.copytree(DEMOS, self.path / "demos", ignore=shutil.ignore_patterns("outputs", "__pycache__"))
        return self.path / "demos"

    def calls(self):
        """For each start of a recorder, oldest first: argv, env, cwd, host, pid, and config if it got one."""
        return [json.loads(path.read_text()) for path in sorted(self.calls_folder.glob("*.json"))]

    def cli(self, *words, code=0, **options):
        """Runs expcompile as a process, and checks its exit code unless that is None.

        The process is a fork of this one, which spares the imports. Any option of `subprocess.run` gets a new Python.
        """
        if options:
            return _checked(sh(sys.executable, "-m", "expcompile", *words, check=False, cwd=self.path, **options), code)
        return _checked(_forked(list(map(str, words)), self.path), code)

    def quick(self, *words, code=0):
        """The same within this process, for commands that only print."""
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(list(map(str, words)))
        return _checked(subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue()), code)

    def start(self, *words, **options):
        return subprocess.Popen([sys.executable, "-m", "expcompile", *map(str, words)], cwd=self.path, **options)

    def sbatch(self, *words):
        """Compiles, submits with plain sbatch, and gives the job id."""
        self.write("submit.sh", self.quick("sbatch", *words).stdout.encode())
        return sh("sbatch", "--parsable", "submit.sh", cwd=self.path).stdout.strip()

    def runs(self):
        """A script that was started by hand leaves the record for the first command to write."""
        files = (path for name in ("record.json", "submit.sh") for path in self.path.glob(f"outputs/[!.]*/{name}"))
        return sorted({path.parent for path in files})

    def status(self, *words):
        """The latest run's status."""
        return json.loads(self.quick("status", "--json", *words, code=None).stdout)[-1]

    def until_state(self, *states):
        return until(lambda: self.runs() and (status := self.status())["state"] in states and status)

    def processes(self):
        """Ids of live processes that a run of this project started."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"EXPCOMPILE_RUN_DIR={self.path}/".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found


@functools.cache
def _import_what_commands_need():
    """Commands import lazily, so each fork would do it again."""
    for package in ("cli", "api", "diagnosis", "lint", "plan", "remote", "runs", "schedulers", "script", "snapshot"):
        for path in (ROOT / "expcompile" / package).rglob("[!_]*.py"):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))


def _forked(words, folder):
    _import_what_commands_need()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of xdist's thread, which the child does not need
            child = os.fork()
        if not child:
            _be_expcompile(words, folder, out, err)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


def _be_expcompile(words, folder, out, err):
    """Never returns, since the rest of pytest must not run twice."""
    status = 70
    try:
        gc.freeze()  # or a collection would copy every page
        signal.alarm(240)
        os.chdir(folder)
        for number, file in ((1, out), (2, err)):
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
            os.dup2(file.fileno(), number)
        sys.stdin, sys.stdout, sys.stderr = map(os.fdopen, (0, 1, 2), "rww", (1, 1, 1))
        try:
            status = main(words)
        except SystemExit as ending:
            status = ending.code or 0
        sys.stdout.flush(), sys.stderr.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _checked(done, code):
    assert "Traceback" not in done.stderr or code != 2, done.stderr
    assert "internal error" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done
