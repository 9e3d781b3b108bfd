"""Whether the paths, programs and variables that a job needs are here, found out without running the user's code."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from expcompile.errors import Problem
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.runs.preflight import preflight
from expcompile.yaml.words import expanded

# The other kinds start the user's interpreter, which imports their packages, or their container.
_ONLY_LOOK = ("path", "pattern", "script", "program", "variables", "mount")


def missing_here(plan: Plan, run_code: bool) -> list[Problem]:
    """Preflight's findings. With `run_code`, exactly those that would stop `submit`."""
    if run_code:
        return preflight(plan)
    steps = [step._replace(checks=[c for c in step.checks if c.kind in _ONLY_LOOK]) for step in plan.launch_plans]
    by_looking = (
        problem for step in plan.launch_plans for problem in (*_missing_module(step), *_missing_images(plan, step))
    )
    return [*preflight(plan._replace(launch_plans=steps)), *by_looking]


def _missing_images(plan: Plan, step: LaunchPlan) -> Iterator[Problem]:
    for check in (check for check in plan.early_checks(step) if check.kind == "image"):
        path = expanded(check.arguments[0])
        if "${" not in path and "://" not in path and not os.path.exists(path):
            yield Problem("missing-image", f"missing image {path}", check.at, "Build or pull it, or mend the path.")


def _missing_module(step: LaunchPlan) -> Iterator[Problem]:
    experiment = step.config
    launch = experiment.settings.launch
    if not launch.module or experiment.settings.env.container:
        return
    workdir, (top, *inner) = Path(expanded(experiment.program.workdir)), launch.module.split(".")
    python_path = expanded(experiment.settings.env.vars.get("PYTHONPATH") or (os.environ.get("PYTHONPATH", ""),))
    spec = PathFinder.find_spec(top, [str(workdir / folder) for folder in ("", *python_path.split(os.pathsep))])
    if not (spec and spec.origin):  # a bare folder yields to an installed package
        if not _runs_this_python(step):
            return
        spec = (top.isidentifier() and top != "__main__" and importlib.util.find_spec(top)) or spec
    folders = list(spec.submodule_search_locations or ()) if spec else []
    stems = [Path(folder, *inner) for folder in folders]
    if not spec or (
        inner and not any(os.path.isdir(stem) or any(stem.parent.glob(f"{stem.name}.*")) for stem in stems)
    ):
        fix = "Check `launch.module`; it is looked for from `workdir`, and among the installed packages."
        yield Problem("missing-program", f"cannot find the module {launch.module}", experiment.at("launch.module"), fix)


def _runs_this_python(step: LaunchPlan) -> bool:
    """Whether the job's interpreter is this one, whose packages can be looked up from here."""
    python = shutil.which(expanded(step.config.settings.launch.python)) or ""
    is_early = any(check.kind == "module" and check.early for check in step.checks)
    return is_early and os.path.dirname(python) == os.path.dirname(sys.executable)
