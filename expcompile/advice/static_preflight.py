"""Whether the paths, programs and variables that a job needs are here, found out without running the user's code."""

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


def static_preflight(plan: Plan) -> list[Problem]:
    """The job's own checks, as far as they only look. A module is looked for here, since bash would import it."""

    def only(launch_plan: LaunchPlan, *kinds: str) -> LaunchPlan:
        return launch_plan._replace(checks=[check for check in launch_plan.checks if check.kind in kinds])

    looking = [only(one, *_ONLY_LOOK) for one in plan.launch_plans]
    # With its container, a check of the image would go on to enter it.
    images = [only(one, "image")._replace(container=None) for one in plan.launch_plans if one.container]
    modules = (problem for one in plan.launch_plans for problem in _missing_module(one))
    return [*preflight(plan._replace(launch_plans=looking + images)), *modules]


def _missing_module(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config = launch_plan.config
    launch = config.settings.launch
    if not launch.module or config.settings.env.container or "missing-program" in launch.skip_checks:
        return
    workdir, (top, *inner) = Path(expanded(config.program.workdir)), launch.module.split(".")
    python_path = expanded(config.settings.env.vars.get("PYTHONPATH") or (os.environ.get("PYTHONPATH", ""),))
    spec = PathFinder.find_spec(top, [str(workdir / folder) for folder in ("", *python_path.split(os.pathsep))])
    if not (spec and spec.origin):  # a bare folder yields to an installed package
        is_early = any(check.kind == "module" and check.early for check in launch_plan.checks)
        python = shutil.which(expanded(launch.python)) or ""
        # Only this interpreter's packages can be looked up from here.
        if not is_early or os.path.dirname(python) != os.path.dirname(sys.executable):
            return
        spec = (top.isidentifier() and top != "__main__" and importlib.util.find_spec(top)) or spec
    folders = list(spec.submodule_search_locations or ()) if spec else []
    stems = [Path(folder, *inner) for folder in folders]
    is_missing = inner and not any(os.path.isdir(stem) or any(stem.parent.glob(f"{stem.name}.*")) for stem in stems)
    if not spec or is_missing:
        fix = "Check `launch.module`; it is looked for from `workdir`, and among the installed packages."
        yield Problem("missing-program", f"cannot find the module {launch.module}", config.at("launch.module"), fix)
