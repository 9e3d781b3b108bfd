"""Which files of shell functions, from templates/lib and templates/checks, a script includes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from expcompile.bundled import TEMPLATES
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.shell_functions import check_functions
from expcompile.plan.plan import JobScript, Plan

STATUS = "lib/status.sh.j2"
# What any script but a brief one needs to claim a task, run its program and record its end
CORE = (
    STATUS,
    "lib/write_atomic.sh",
    "lib/claim.sh",
    "lib/open_run.sh.j2",
    "lib/supervise.sh.j2",
    "lib/process_tree.sh",
)
POINTS = ("lib/is_done.sh", "lib/points.sh")
BLOCKS = (*CORE, *POINTS, "lib/passes.sh")
_SET_UP = {"module": "lib/module.sh", "conda": "lib/conda.sh"}


def function_names(*patterns: str) -> set[str]:
    """The shell functions that these files of templates/ define; by default, all that a script can have."""
    files = (path for pattern in patterns or ("*.j2", "lib/*", "checks/*") for path in TEMPLATES.glob(pattern))
    return {name for path in files for name in re.findall(r"(?m)^(\w+)\(\) \{", path.read_text(encoding="utf-8"))}


def blocks_function_names() -> set[str]:
    return function_names(*BLOCKS, "lib/private.sh", "lib/snapshot.sh", "lib/gpu_utility.sh") - {"report"}


def for_checks(checks: Iterable[Check]) -> list[str]:
    return [f"checks/{name.removeprefix('check_')}.sh" for name in check_functions(checks)]


def for_set_up(launch_plan: LaunchPlan) -> list[str]:
    environment = launch_plan.environment
    return [_SET_UP[item.kind] for item in (*environment.set_up, *environment.inner_set_up) if item.kind in _SET_UP]


def for_container(launch_plan: LaunchPlan) -> Iterator[str]:
    if container := launch_plan.container:
        yield from ("lib/container.sh", f"lib/{container.family}.sh")
        if container.family != "apptainer":
            yield "lib/saved_variables.sh"


def for_launch(launch_plan: LaunchPlan) -> Iterator[str]:
    launch = launch_plan.launch
    yield from (*for_set_up(launch_plan), *for_container(launch_plan), *for_checks(launch_plan.checks))
    yield from _wanted(
        ("lib/after_setup.sh", any(item.kind == "code" for item in launch_plan.environment.set_up)),
        ("lib/port.sh", launch.needs_port and not launch_plan.srun),
        ("lib/rank.sh.j2", launch.logs_ranks),
        ("lib/require_ranks.sh", launch.hides_failures),
        ("lib/deepspeed.sh", launch.needs_hostfile),
        ("lib/write_atomic.sh", launch.needs_hostfile or launch_plan.hydra_file),
    )


def for_tasks(plan: Plan, job: JobScript, dispatches: bool) -> Iterator[str]:
    """What runs the rows of a table: points, stages and workers."""
    stages = [launch_plan.stage for launch_plan in job.launch_plans if launch_plan.stage]
    has_workers, is_whole, is_array = any(stage.workers for stage in stages), job.mode == "whole", job.mode == "array"
    has_points = bool(plan.table_rows and not stages)
    yield from POINTS if has_points else ()
    yield from _wanted(
        ("lib/is_done.sh", stages),
        ("lib/array_rows.sh", is_array),
        ("lib/dispatch_points.sh", has_points and dispatches),
        ("lib/pack.sh", job.pack > 1 and not dispatches),
        ("lib/pin.sh", (job.pack > 1 or has_workers) and not dispatches),
        ("lib/stage.sh", stages and not is_array),
        ("lib/stages.sh", stages and is_whole),
        ("lib/creates.sh", any(stage.creates for stage in stages)),
        ("lib/worker.sh", has_workers),
        ("lib/array_worker.sh", has_workers and is_array),
        ("lib/workers.sh", has_workers and is_whole),
        ("lib/dispatch_workers.sh" if dispatches else "lib/lanes.sh", has_workers and is_whole),
    )


def _wanted(*choices: tuple[str, object]) -> Sequence[str]:
    return [name for name, is_needed in choices if is_needed]
