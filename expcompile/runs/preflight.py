"""The checks that can be made here and now, run by the same shell functions as in the job."""

import os
import subprocess
from collections.abc import Callable

from expcompile.errors import Problem, UsageError
from expcompile.plan.plan import Plan
from expcompile.script.scripts import render_preflight

_FIXES = {
    "missing-path": "If it exists only on the job's nodes, list it in `launch.preflight` as {path: ..., when: job}.",
    "missing-program": "Check `launch.script`, `launch.python`, and the environment that you call from.",
    "missing-image": "Build or pull it, or correct the path.",
    "unset-variable": "Export it, or set it under `env.vars`.",
    "workdir": "Create it, or correct `launch.workdir`.",
}


def before_launch(
    plan: Plan, templates: str | None, notify: Callable[[str], None], on_slurm: bool | None, after: bool
) -> list[Problem]:
    """Preflight, and what reading finds. What cannot be decided here is only said."""
    from expcompile.lint.before_launch import read_before_launch, unless_written_first

    build_environments(plan, notify)
    notes: list[str] = []
    problems = [*preflight(plan, templates), *read_before_launch(plan, notes, on_slurm=on_slurm, after=after)]
    problems = unless_written_first(problems, notes) if after else problems
    for note in notes:
        notify(f"expcompile: {note}")
    return problems


def build_environments(plan: Plan, notify: Callable[[str], None]) -> None:
    if any(launch_plan.config.settings.env.uv for launch_plan in plan.launch_plans):
        from expcompile.runs.uv_environment import build_missing

        build_missing(plan, notify)


def preflight(plan: Plan, templates: str | None = None) -> list[Problem]:
    """Every finding, with unfilled placeholders as errors."""
    checks = [plan.early_checks(step) for step in plan.launch_plans]
    script = render_preflight(plan, checks, templates).encode(errors="surrogateescape")
    try:
        # As a script, bash would read the pipe a byte at a time.
        done = subprocess.run(["bash", "-c", 'eval "$(</dev/stdin)"'], input=script, capture_output=True)
    except FileNotFoundError:
        raise UsageError("bash is not on the PATH") from None
    if not 0 <= done.returncode <= 128:
        cause = "Tens of thousands of `env.vars` or checks overflow its stack; move them to a file."
        raise UsageError(f"the checks could not be run: signal {abs(done.returncode) % 128} killed bash. {cause}")
    if done.returncode:
        raise UsageError(f"the checks could not be run: {os.fsdecode(done.stderr).strip()}")
    fields = os.fsdecode(done.stdout).split("\0")
    problems: dict[str, Problem] = {}
    for position, code, message in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        number, _, index = position.partition(":")
        step = plan.launch_plans[int(number)]
        if code in step.config.settings.launch.skip_checks:
            continue
        at = checks[int(number)][int(index)].at if index else step.config.at("launch.workdir")
        problem = Problem(code, f"{message} (on {os.uname().nodename})", at, _FIXES.get(code, ""))
        if code == "unset-variable" and step.environment.set_up:
            fix = "The job's modules, environment or `setup` may set it; the job checks again."
            problem = problem._replace(severity="warning", fix=fix)
        problems.setdefault(message, problem)
    return [*(problem._replace(severity="error") for problem in plan.placeholders), *problems.values()]
