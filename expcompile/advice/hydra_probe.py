"""Asking a Hydra app to compose its own config, with `--cfg job`. This imports the app, but does not call its main."""

import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.program import plan_program
from expcompile.plan.plan import Plan
from expcompile.script.previews import sample_values
from expcompile.script.quoting import one_line
from expcompile.script.scripts import render_environment
from expcompile.yaml.nodes import Map, from_python, to_python
from expcompile.yaml.reader import parse
from expcompile.yaml.words import expanded, filled, shown, words

TIMEOUT = 300  # seconds; importing a large framework from a network file system takes minutes
_ADVICE = re.compile(r"Set the environment variable HYDRA_FULL_ERROR|Config search path:")


def ask_app(plan: Plan, launch_plan: LaunchPlan) -> Map | None:
    """The config that the app composes; None if its own output cannot be told from that."""
    config = launch_plan.config
    launch = config.settings.launch
    at = config.at("launch.script", "launch.module", "launch.command")
    values = sample_values(plan, launch_plan) if launch_plan.sweep_variables else {}
    with tempfile.TemporaryDirectory(prefix="expcompile-") as scratch:
        file = Path(scratch, "expcompile", "expcompile_run.yaml")
        file.parent.mkdir()
        file.write_text(shown(filled(launch_plan.config_text or (), values)), encoding="utf-8")
        program = plan_program(config, launch_plan.sweep_variables, 1, file)
        python = [launch.python] if program.is_python else []
        command = [*launch.prefix, *python, *program.target, *words("--cfg", "job"), *program.arguments]
        script = f"{render_environment(launch_plan, None)}\nexec {one_line(filled(item, values) for item in command)}\n"
        try:
            status, out, err = _run(script, expanded(config.program.workdir), values)
        except subprocess.TimeoutExpired:
            message = f"the program gave no config within {TIMEOUT} seconds"
            raise bad_input("app-failed", message, at, "Keep long work inside its @hydra.main function.") from None
    if status:
        lines = [f"\n    {line}" for line in _ADVICE.split(err or out)[0].splitlines() if line.strip()]
        message = f"the program cannot compose its config (exit status {status}):{''.join(lines[-8:])}"
        fix = "Correct the key, or the import, that it names."
        raise bad_input("app-failed", message, _blamed(launch_plan, err) or at, fix)
    app = config.program.app
    return _config_in(out, Location(str(app.config_dir or app.source)))


def _run(script: str, folder: str, values: dict[str, str]) -> tuple[int, str, str]:
    with subprocess.Popen(
        ["bash", "-c", script],
        cwd=folder,
        env={**os.environ, **values, "HYDRA_FULL_ERROR": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=TIMEOUT)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, out, err


def _blamed(launch_plan: LaunchPlan, output: str) -> Location | None:
    """The override, or else the line of the file, that sets the key which the app complains of."""
    config = launch_plan.config
    for change in config.hydra.changes if config.hydra else ():
        if re.search(rf"(override '?\+*|full_key: |Could not find '){re.escape(change.key)}\b", output):
            return change.at
    named = re.search(r"full_key: (\S+)", output)
    section, at = config.document.content, None
    for key in named[1].split(".") if named else ():
        if key in section.entries:
            section, at = section.section(key), section.where(key)
    return at


def _config_in(output: str, at: Location) -> Map | None:
    """What the app prints while it is imported comes first, and is left out."""
    lines = output.splitlines()
    for start in (n for n, line in enumerate(lines) if re.match(r"[\w'-]\S*:( |$)|\{\}$", line)):
        try:
            tree = parse("\n".join(lines[start:]), Location("the program's output"), [])
        except ConfigError:
            continue
        placed = from_python(to_python(tree), at) if tree else None
        return placed if isinstance(placed, Map) else None
    return None
