"""The calls with which a launch sets up its watchdog and finds its checkpoint."""

from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.settings.sbatch_options import seconds
from expcompile.yaml.words import Word, words


def recovery_calls(launch_plan: LaunchPlan) -> list[tuple[str, list[Word]]]:
    config, calls = launch_plan.config, []
    if watchdog := config.settings.launch.watchdog:
        silence = int(min(seconds(watchdog.silence) or 0, 10**9))
        nodes = launch_plan.layout.nodes if launch_plan.srun else 0
        calls.append(("allow_watchdog", [*words(str(silence), str(nodes)), *watchdog.paths]))
    if resume := config.settings.launch.resume:
        is_hydra = config.hydra or "EXPCOMPILE_HYDRA_SWEEP" in config.settings.env.vars  # as a job of its launcher is
        style = words("hydra" if is_hydra else "plain")
        calls.append(("resume_from_checkpoint", [resume.find, *style, *resume.override]))
    return calls
