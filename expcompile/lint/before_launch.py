"""The checks that look at this machine's files and run none of the user's code.

`check` and every launch make them. A command that only prints does not, and never imports this module.
"""

from collections.abc import Iterator
from pathlib import Path

from expcompile.errors import Problem
from expcompile.lint.gpu_use import gpu_use
from expcompile.lint.input_paths import missing_inputs
from expcompile.lint.output_folders import output_folders
from expcompile.lint.python_syntax import syntax_errors
from expcompile.lint.skipping import kept
from expcompile.plan.plan import Plan
from expcompile.sites.node_facts import node_facts


def read_before_launch(
    plan: Plan, notes: list[str], *, on_slurm: bool | None = None, after: bool = False, every_module: bool = False
) -> list[Problem]:
    """What cannot be decided goes to `notes`. With `after`, the job waits for a run that has yet to end.

    Where `on_slurm` is not known, a file with `slurm` keys is taken to be for Slurm.
    """
    problems = [] if on_slurm is False else list(_on_compute_nodes(plan))
    on_slurm = "slurm" in plan.config.document.meta.entries if on_slurm is None else on_slurm
    problems += [*missing_inputs(plan, after, notes), *output_folders(plan)]
    seen: set[tuple[Path, int | None]] = set()
    for launch_plan in plan.launch_plans:
        config = launch_plan.config
        problems += kept(gpu_use(plan, launch_plan, on_slurm), config)
        if "python-syntax" not in config.settings.launch.skip_checks:
            # A dry start imports the modules, but it seldom gets into a container.
            problems += syntax_errors(plan, launch_plan, every_module or bool(launch_plan.container), seen, notes)
    return kept(dict.fromkeys(problems), plan.config)


def _on_compute_nodes(plan: Plan) -> Iterator[Problem]:
    for launch_plan in plan.launch_plans:
        if facts := node_facts(launch_plan.config.profile, launch_plan.directives):
            from expcompile.lint.compute_nodes import compute_nodes

            yield from kept(compute_nodes(plan, launch_plan, facts), launch_plan.config)


def unless_written_first(problems: list[Problem], notes: list[str]) -> list[Problem]:
    """For a job that waits for another run. The job checks its paths again when it starts."""
    missing = [problem for problem in problems if problem.code == "missing-path"]
    notes += [f"{problem.message}; the run that this one waits for may write it" for problem in missing]
    return [problem for problem in problems if problem not in missing]
