"""An interactive shell in a job's environment: on this machine, or on one node of the cluster."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time

from expcompile.api.experiment import Experiment
from expcompile.errors import ConfigError, OverLimitError, UsageError, did_you_mean
from expcompile.files import make_ignored, write_atomic
from expcompile.permissions import closed_for
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.launch.environment import SetUp
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.shell_functions import Body
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.rehearsal.one_node import on_one_node
from expcompile.runs.preflight import build_environments
from expcompile.schedulers import Notify
from expcompile.script import helpers
from expcompile.script.jinja import render
from expcompile.script.quoting import one_line
from expcompile.settings.sbatch_options import Options
from expcompile.yaml.words import filled, shown, word

_TIME = "00:30:00"
_JOB_NAME = "interactive"  # under which Lightning does not take the job's one task for its ranks


def open_shell(experiment: Experiment, alloc: bool = False, stage: str | None = None) -> int:
    """Gives the shell's exit status. Of a sweep it is the first point's, and of a pipeline one stage's."""
    plan = experiment.plan.study.plain() if experiment.plan.study else experiment.plan

    def notify(message: str) -> None:
        experiment.notify(f"expcompile: {message}")

    chosen = _chosen(plan, stage)
    build_environments(plan, experiment.notify)
    start: list[str] = []
    environment = None
    if alloc:
        from expcompile.schedulers.slurm.srun import srun_request

        launch_plan = _allocated(chosen)
        start, environment = srun_request(launch_plan.directives, notify)
        notify(f"asking for: {' '.join(start[1:])}")
        start += ["--pty"] * os.isatty(0)
    elif chosen.layout.pyxis:
        raise UsageError("only srun can start a Pyxis container; add --alloc")
    else:
        launch_plan = _without_work(on_one_node(chosen, {}), notify)

    values = dict(zip(chosen.variable_names, plan.tasks[0].values, strict=False))
    if chosen.stage and chosen.stage.workers:
        values = {"EXPCOMPILE_WORKER_ID": "0", "EXPCOMPILE_WORKER_COUNT": str(chosen.stage.workers)}
        values["EXPCOMPILE_WORKER_GPU"] = ",".join(map(str, range(chosen.gpus)))
    body = Body(plan, launch_plan, False, False, None)
    folder = _new_folder(plan)
    variables = values | {f"EXPCOMPILE_{name}_DIR": folder for name in ("RUN", "UNIT", "SWEEP")}
    script = render(
        "shell.sh.j2",
        experiment.templates,
        name=f"{experiment.name}{f', stage {chosen.stage.name}' if chosen.stage else ''}",
        launch_plan=launch_plan,
        helpers=helpers.for_environment(launch_plan),
        entry=body.entry,
        variables=[(name, word(text)) for name, text in variables.items()],
        command=one_line(filled(item, values) for item in launch_plan.launch.command),
        is_terminal=os.isatty(0),
    )
    own = [f"{folder}/{name}" for name in (*body.config_files, "shell.sh")]
    mode = 0o666 & ~closed_for([launch_plan.config], folder)
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for srun, or for the shell
    try:
        for path in own:
            write_atomic(
                path, script if path == own[-1] else shown(filled(launch_plan.config_text or (), values)), mode
            )
        status = subprocess.run([*start, "bash", own[-1]], env=environment).returncode
    finally:
        signal.signal(signal.SIGINT, interrupt)
        _clear_up(folder, own, notify)
    return status if status >= 0 else 128 - status


def _chosen(plan: Plan, stage: str | None) -> LaunchPlan:
    stages = {one.stage.name: one for one in plan.launch_plans if one.stage}
    if stage and stage not in stages:
        others = f"There are {', '.join(stages)}." if stages else "The file has no `launch.stages`."
        raise UsageError(f"there is no stage `{stage}`. {did_you_mean(stage, stages, others)}")
    return stages[stage] if stage else next(one for one in plan.launch_plans if one.id == plan.tasks[0].launch_id)


def _allocated(chosen: LaunchPlan) -> LaunchPlan:
    """In the debug partition or QOS if it fits there. What the command line says of these, or of the time, stands."""
    from expcompile.lint.site_rules import site_problems
    from expcompile.schedulers.slurm.cluster_info import Cluster
    from expcompile.schedulers.slurm.debug_queue import debug_places
    from expcompile.schedulers.slurm.live_check import problems_of

    typed = {name for name in ("time", "partition", "qos") if chosen.config.at(f"slurm.{name}").origin == "override"}
    options: Options = {"job-name": _JOB_NAME} if "time" in typed else {"job-name": _JOB_NAME, "time": _TIME}
    cluster = Cluster()
    places: list[Options] = [] if typed - {"time"} else debug_places(chosen.config, cluster)
    for place in [*places, {}]:
        launch_plan = on_one_node(chosen, options | place)
        job = JobScript("", [launch_plan], launch_plan.directives, launch_plan.gpus)
        broken = list(site_problems(launch_plan.config, job.directives, job.gpus))
        problems = broken or problems_of(cluster, job)
        if not problems:
            break
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise (ConfigError if broken else OverLimitError)(*errors)
    return launch_plan


def _without_work(launch_plan: LaunchPlan, notify: Notify) -> LaunchPlan:
    """`env.setup` may copy data or run a program, which is not for a login node."""
    from expcompile.dry_start.setup_lines import without_work

    set_up = []
    for item in launch_plan.environment.set_up:
        if item.kind == "code":
            kept = without_work(shown(item.value))
            for command in kept.skipped:
                notify(f"leaving out of `env.setup`, though --alloc would run it: {command}")
            item = SetUp("code", word(kept.code))
        set_up.append(item)
    return launch_plan._replace(environment=launch_plan.environment._replace(set_up=set_up))


def _new_folder(plan: Plan) -> str:
    """It stands in for the run folder."""
    parent = f"{plan.config.output_dir}/.shells"
    make_ignored(plan.config.output_dir)
    make_ignored(parent)
    prefix = f"{folder_name(plan.config.settings.name)}_{time.strftime('%Y%m%d-%H%M%S')}_"
    return tempfile.mkdtemp(prefix=prefix, dir=parent)


def _clear_up(folder: str, own: list[str], notify: Notify) -> None:
    """What the program wrote stays."""
    for path in own:
        with contextlib.suppress(OSError):
            os.unlink(path)
    for inner, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(inner)
    if os.path.isdir(folder):
        notify(f"what was written to the run folder is in {folder}")
