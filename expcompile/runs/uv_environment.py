"""Building the environment of `env.uv`: once, here, before anything is queued."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator

from expcompile.errors import PreflightError, Problem, warning
from expcompile.files import make_ignored, read_text, write_atomic
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.uv_project import UvProject, uv_project
from expcompile.plan.plan import Plan
from expcompile.runs.lock import is_locked, take_lock
from expcompile.script.quoting import one_line
from expcompile.script.scripts import render_environment
from expcompile.settings.secrets import hide_secrets
from expcompile.yaml.words import shown, words

BUILT = ".expcompile-built"  # written last, so a build that was killed is not taken for a whole one
# uv may have been installed beside expcompile, or by its own installer, whose folder a batch shell's PATH may lack.
_FIND_UV = """PATH=$PATH:$1:$HOME/.local/bin
type -P uv >/dev/null || fail 127 'uv is not installed'
"""


def _wanted(plan: Plan) -> dict[str, LaunchPlan]:
    wanted = [one for one in plan.launch_plans if one.config.settings.env.uv]
    return {shown(item.value): one for one in wanted for item in one.environment.set_up if item.kind == "venv"}


def _unbuilt(plan: Plan) -> dict[str, LaunchPlan]:
    return {venv: launch_plan for venv, launch_plan in _wanted(plan).items() if not _is_built(venv)}


def _is_built(venv: str) -> bool:
    """The interpreter is a link, and a site may have removed what it points to."""
    return os.path.exists(f"{venv}/{BUILT}") and os.path.exists(f"{venv}/bin/python")


def unbuilt_warnings(plan: Plan) -> Iterator[Problem]:
    """For a printed script, since printing builds nothing."""
    for venv, launch_plan in _unbuilt(plan).items():
        fix = "Before you start the script, run `expcompile preflight` with the same file and overrides."
        yield warning("uv-build", f"the environment {venv} is not built yet", launch_plan.config.at("env.uv"), fix)


def build_missing(plan: Plan, notify: Callable[[str], None]) -> None:
    for venv in _wanted(plan):
        with contextlib.suppress(OSError):
            os.utime(venv)  # `clean` goes by the last use
    for venv, launch_plan in _unbuilt(plan).items():
        try:
            make_ignored(launch_plan.config.output_dir)
            make_ignored(os.path.dirname(venv))
            os.makedirs(locks := f"{venv}.lock", exist_ok=True)
        except OSError as error:
            raise _failure(launch_plan, f"cannot write {venv}: {error.strerror}", "Nothing was started.") from None
        if is_locked(locks):
            notify("expcompile: waiting for another command, which is building the environment")
        lock = take_lock(locks, "environment")
        try:
            if not _is_built(venv):
                notify(f"expcompile: building the environment {venv} with uv")
                _build(launch_plan, venv, lock.descriptor)
        finally:
            lock.release(locks)


def _build(launch_plan: LaunchPlan, venv: str, lock: int) -> None:
    """In its place, since a venv cannot be moved. uv inherits the lock, and so keeps it if this process is killed."""
    environment, project = launch_plan.environment, uv_project(launch_plan.config)
    modules = environment._replace(set_up=[item for item in environment.set_up if item.kind == "module"])
    script = render_environment(launch_plan._replace(environment=modules), None) + _FIND_UV
    script += " && ".join(one_line(words(*command)) for command in _commands(launch_plan, project, venv))
    shutil.rmtree(venv, ignore_errors=True)
    done = subprocess.run(
        ["bash", "-c", script, "expcompile", os.path.dirname(sys.executable)],
        env={name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "UV_FROZEN")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
    )
    if not done.returncode and uv_project(launch_plan.config).venv == venv:
        write_atomic(f"{venv}/{BUILT}", f"{project.folder}\n")
        return
    shutil.rmtree(venv, ignore_errors=True)
    if not done.returncode:
        raise _failure(launch_plan, "the project's dependencies were changed meanwhile", "Start it again.")
    said = "".join(f"\n    {line}" for line in hide_secrets(done.stdout.decode(errors="replace")).splitlines()[-15:])
    fix = "Install it, as with `pip install uv`, or add its module to `env.modules`."
    fix = fix if done.returncode == 127 else f"Correct that, until `uv sync` works in {project.folder}."
    raise _failure(launch_plan, f"cannot build the environment:{said}", fix)


def _commands(launch_plan: LaunchPlan, project: UvProject, venv: str) -> list[list[str]]:
    keys = launch_plan.config.settings.env.uv
    assert keys
    # With the bytecode compiled now, no task has any to write.
    options = ["--compile-bytecode", *(f"--extra={e}" for e in keys.extras), *(f"--group={g}" for g in keys.groups)]
    enter = ["cd", str(project.folder)]
    if project.is_locked:
        return [enter, ["env", f"UV_PROJECT_ENVIRONMENT={venv}", "uv", "sync", "--locked", *options]]
    # `uv sync` would write a lock file into the project.
    own = ["-e", "."] if "[build-system]" in (read_text(f"{project.folder}/pyproject.toml") or "") else []
    install = ["uv", "pip", "install", "--python", venv, "-r", "pyproject.toml", *own, *options]
    return [enter, ["uv", "venv", venv], install]


def _failure(launch_plan: LaunchPlan, message: str, fix: str) -> PreflightError:
    return PreflightError(Problem("uv-build", message, launch_plan.config.at("env.uv"), fix))
