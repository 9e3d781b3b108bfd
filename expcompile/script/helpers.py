"""Which files of shell functions, from templates/lib and templates/checks, a script includes."""

import re
from collections.abc import Iterable

from expcompile.bundled import TEMPLATES
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.launch.shell_functions import check_functions
from expcompile.plan.plan import JobScript, Plan


def _lib(names: str) -> list[str]:
    return [f"lib/{name}" for name in names.split()]


def _chosen(choices: dict[str, object]) -> list[str]:
    return _lib(" ".join(names for names, is_needed in choices.items() if is_needed))


# A brief script has only the first.
CORE = _lib("status.sh.j2 write_atomic.sh claim.sh open_run.sh.j2 supervise.sh.j2 process_tree.sh")


def function_names(*patterns: str) -> set[str]:
    """The shell functions that these files of templates/ define; by default, all that a script can have."""
    files = (path for pattern in patterns or ("*.j2", "lib/*", "checks/*") for path in TEMPLATES.glob(pattern))
    return {name for path in files for name in re.findall(r"(?m)^(\w+)\(\) \{", path.read_text(encoding="utf-8"))}


def blocks_function_names() -> set[str]:
    names = _lib("is_done.sh points.sh passes.sh private.sh snapshot.sh usage.sh gpu*")
    return function_names(*CORE, *names) - {"report"}


def for_checks(checks: Iterable[Check]) -> list[str]:
    return [f"checks/{name.removeprefix('check_')}.sh" for name in check_functions(checks)]


def for_environment(launch_plan: LaunchPlan) -> list[str]:
    kinds = {item.kind for item in (*launch_plan.environment.set_up, *launch_plan.environment.inner_set_up)}
    family = launch_plan.container and launch_plan.container.family
    set_up = _chosen({"module.sh": "module" in kinds, "conda.sh": "conda" in kinds})
    return set_up + _chosen({f"container.sh {family}.sh": family, "saved_variables.sh": family in ("pyxis", "shifter")})


def for_job(plan: Plan, job: JobScript, dispatches: bool, *, requeues: bool, private: bool, by_hand: bool) -> list[str]:
    """Beyond `CORE`."""
    each, stages = job.launch_plans, [one.stage for one in job.launch_plans if one.stage]
    has_workers, is_whole, is_array = any(stage.workers for stage in stages), job.mode == "whole", job.mode == "array"
    has_points = plan.table_rows and not stages
    if plan.study:  # each of its tasks runs alone, as in an array
        is_whole, is_array = False, True
    choices: dict[str, object] = {
        "private.sh": private,
        "array_folder.sh": job.mode == "array" and by_hand,
        "snapshot.sh": plan.snapshot,
        "requeue.sh rank_warning.sh": requeues,
        "watchdog.sh.j2 stacks.sh": any(one.config.settings.launch.watchdog for one in each),
        "retry.sh.j2": job.on_slurm and any(one.config.settings.launch.retry for one in each),
        "checkpoint.sh": any(one.config.settings.launch.resume for one in each),
        "after_setup.sh": any(item.kind == "code" for one in each for item in one.environment.set_up),
        "rank.sh.j2": any(one.launch.logs_ranks for one in each),
        "require_ranks.sh": any(one.launch.hides_failures for one in each),
        "deepspeed.sh": any(one.launch.needs_hostfile for one in each),
        "write_atomic.sh": any(one.launch.needs_hostfile or one.hydra_file for one in each),
        "value_guard.sh.j2 write_atomic.sh": any(one.launch.has_guard for one in each),
        "is_done.sh": plan.table_rows or plan.loops,
        "array_rows.sh": job.mode == "array",
        "study.sh": plan.study,
        "dispatch_graph.sh": plan.study and dispatches,
        "branches.sh": plan.graph and is_whole,
        "gather.sh": any(stage.gather for stage in stages),
        "outputs.sh": any(stage.outputs for stage in stages),
        "points.sh": has_points or plan.loops or plan.study,
        "trial.sh.j2": plan.search,
        "passes.sh": plan.loops,
        "dispatch_points.sh": has_points and dispatches,
        "pack.sh": job.pack > 1 and not dispatches,
        "pin.sh": (job.pack > 1 or has_workers) and not dispatches,
        "stage.sh": stages and not is_array,
        "stages.sh": stages and is_whole,
        "creates.sh turns.sh": any(stage.creates for stage in stages),
        "worker.sh": has_workers,
        "array_worker.sh": has_workers and is_array,
        f"workers.sh {'dispatch_workers.sh' if dispatches else 'lanes.sh'}": has_workers and is_whole,
        "gpu_utility.sh": dispatches,
    }
    return [*(name for one in each for name in (*for_environment(one), *for_checks(one.checks))), *_chosen(choices)]
