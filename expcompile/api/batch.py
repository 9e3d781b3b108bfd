"""One command, run once for each set of variables. The Hydra launcher starts its jobs this way."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from expcompile.api.experiment import Experiment, load
from expcompile.schedulers import scheduler_named
from expcompile.settings.secrets import by_reference as by_reference
from expcompile.settings.secrets import hide_secrets as hide_secrets
from expcompile.snapshot import store
from expcompile.yaml.references import escape


def cluster_named(name: str | None) -> str:
    """`slurm` or `local`; with no `name`, the one that `start` would choose."""
    return scheduler_named(name).name


def as_argument(word: str) -> str:
    """A word of a command line as `launch.args` spells it. The job fills in a secret that the shell had put there."""
    return by_reference(f"={by_reference(escape(word))}")[1:]


def load_batch(
    settings: Mapping[str, Any],
    program: Mapping[str, str],
    args: Sequence[str],
    shared: Mapping[str, str],
    jobs: Mapping[str, Mapping[str, str]],
    config_folders: Sequence[str],
    earlier: Experiment | None,
    on: str | None = None,
    python: str = sys.executable,
) -> Experiment:
    """A sweep with a point for each of `jobs`, which maps a label to that job's own variables.

    `settings` has meta keys, and `program` the `workdir` and the `script` or `module`. `args` come from
    `as_argument`. All jobs get the variables in `shared`. They run the same code as the `earlier` batch, or else a new
    snapshot that holds `config_folders`.
    """
    if on:
        from expcompile.remote.experiment import RemoteExperiment

        batch = {"settings": settings, "program": program, "args": args, "shared": shared, "jobs": jobs}
        earlier_run = earlier.last_run if isinstance(earlier, RemoteExperiment) else None
        return RemoteExperiment(on, {"batch": {**batch, "config_folders": config_folders, "earlier_run": earlier_run}})
    names = dict.fromkeys((name for variables in jobs.values() for name in variables), "")
    keys = {name: f"variable_{index}" for index, name in enumerate(names)}
    points = [{keys[name]: escape(value) for name, value in variables.items()} for variables in jobs.values()]
    env, launch = dict(settings.get("env", {})), dict(settings.get("launch", {}))
    env["vars"] = {**(env.get("vars") or {}), **{name: f"${{{key}}}" for name, key in keys.items()}}
    env["vars"] |= {name: escape(value) for name, value in shared.items()}
    if not {"conda_env", "venv", "uv", "container"} & set(env):  # each has its own Python
        launch.setdefault("python", escape(python))
    launch |= {key: escape(value) for key, value in program.items()}
    launch |= {"args": list(args), "config_style": "none"}
    launch["sweep"] = {**launch.get("sweep", {}), "list": points}
    skipped = ["dry-start"] if earlier else []  # it would load the project, which may have changed since the snapshot
    plan = load(
        {**settings, "launch": launch, "env": env, **dict.fromkeys(keys.values(), "")}, skip_checks=skipped
    ).plan
    tasks = [task._replace(label=label) for task, label in zip(plan.tasks, jobs, strict=True)]
    plan = plan._replace(tasks=tasks, config_folders=tuple(config_folders))
    return Experiment(plan._replace(snapshot=(earlier and earlier.plan.snapshot) or store.for_run(plan).snapshot))
