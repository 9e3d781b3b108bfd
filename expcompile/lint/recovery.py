"""Settings with which `launch.watchdog`, `launch.retry` or `launch.resume` would fail just when it is needed."""

from collections.abc import Iterator

from expcompile.errors import Problem
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import JobScript
from expcompile.settings.sbatch_options import seconds
from expcompile.yaml.words import shown


def recovery_settings(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, launch = launch_plan.config, launch_plan.config.settings.launch
    if launch.watchdog and not seconds(launch.watchdog.silence):
        at = config.at("launch.watchdog.silence", "launch.watchdog")
        yield Problem("bad-value", "`launch.watchdog.silence` must be above zero", at, "Write a time such as 30m.")
    if launch.retry and "no-requeue" in launch_plan.directives:
        message = "`slurm.no_requeue` forbids what `launch.retry` does"
        yield Problem("conflict", message, config.at("slurm.no_requeue", "launch.retry"), "Remove one of them.")
    if launch.retry and launch.retry.factor <= 1:
        at = config.at("launch.retry.factor")
        yield Problem("bad-value", "`launch.retry.factor` must be above 1", at, "Write a number such as 1.5.")
    if not (launch.resume and (given := list(map(shown, launch.resume.override)))):
        return
    at = config.at("launch.resume.override")
    if sum(text.count("{}") for text in given) != 1:
        message = "`launch.resume.override` needs one `{}`, where the checkpoint's path goes"
        yield Problem("bad-value", message, at, 'Write it as "ckpt_path={}" or "--resume={}", in quotes.')
    elif config.program.style == "flags" and "=" in given[0] and not given[0].startswith("-"):
        message = "`launch.resume.override` is given to the program as it stands, and this program takes flags"
        yield Problem("bad-value", message, at, f'Write the flag, as in "--{given[0]}".')


def shared_retries(job: JobScript) -> Iterator[Problem]:
    """Slurm requeues a job whole, so a job that heals has one task."""
    for launch_plan in job.launch_plans if job.on_slurm else ():
        config = launch_plan.config
        if config.settings.launch.retry and job.pack > 1:
            message = "packed points cannot have `retry`, since they share one job"
            yield Problem("unsupported", message, config.at("launch.sweep.pack"), "Remove `pack`.")
        elif config.settings.launch.retry and launch_plan.stage and job.mode == "whole":
            message = "a pipeline cannot have `retry` in one allocation, where its stages share one job"
            fix = "`expcompile submit` gives each stage and worker a job that heals by itself."
            yield Problem("unsupported", message, config.at("launch.retry"), fix)
