"""A batch of Hydra's jobs as an experiment, in which each point starts the app again, as it was called."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from omegaconf import DictConfig, OmegaConf

from expcompile import Experiment, UsageError
from expcompile.api.batch import as_argument, by_reference, hide_secrets, load_batch
from hydra_plugins.expcompile_launcher import DECLARED, SWEEP_VARIABLE, UNSET, ExpcompileLauncher
from hydra_plugins.expcompile_launcher._job import NUMBER_VARIABLE, OVERRIDE_VARIABLE, SharedState, app_name

_NOT_META = ("_target_", "_recursive_", "cluster", "wait", "on")
_FROM_THE_APP = ("script", "module", "command", "args", "config_style", "workdir", "stages")
_OF_THE_LAUNCHER = re.compile(r"^\+*hydra\.launcher\.")
_ENV_CALL = re.compile(r"\$\{oc\.env:\w+(,[^${}]*)?\}")


def compile_batch(launcher: ExpcompileLauncher, jobs: Sequence[Sequence[str]], first: int, wait: bool) -> Experiment:
    """The points are in the order of `jobs`."""
    config = launcher.config
    own = _resolved(config.hydra, "launcher")
    settings = _given({key: value for key, value in own.items() if key not in _NOT_META})
    _check(settings, config)
    program, args = _invocation()
    program["workdir"] = config.hydra.runtime.cwd
    args, jobs = list(map(as_argument, args)), [list(map(by_reference, job)) for job in jobs]
    # An empty variable ends a job's overrides, whatever the job inherits.
    names = [OVERRIDE_VARIABLE.format(index) for index in range(max(map(len, jobs), default=0) + 1)]
    variables = {
        " ".join([f"#{number}", *" ".join(job).split()]): {
            NUMBER_VARIABLE: str(number),
            **dict(zip_longest(names, job, fillvalue="")),
        }
        for number, job in enumerate(jobs, first)
    }
    shared = {SWEEP_VARIABLE: json.dumps(_sweep(launcher, wait, _take_rehearsal_overrides(settings)))}
    sources = (os.path.abspath(one.path) for one in config.hydra.runtime.config_sources if one.schema == "file")
    folders = list(filter(os.path.isdir, sources))
    return load_batch(settings, program, args, shared, variables, folders, launcher.last_batch, launcher.on)


def _take_rehearsal_overrides(settings: dict[str, Any]) -> list[str]:
    """The app's own, which its job applies. Those of `hydra.launcher` stay, as overrides of the meta keys."""
    rehearsal = settings.get("launch", {}).get("rehearsal")
    if not isinstance(rehearsal, dict) or not isinstance(given := rehearsal.get("overrides"), list | str):
        return []
    given = [given] if isinstance(given, str) else list(map(str, given))
    rehearsal["overrides"] = [_OF_THE_LAUNCHER.sub("", one) for one in given if _OF_THE_LAUNCHER.match(one)]
    return [one for one in given if not _OF_THE_LAUNCHER.match(one)]


def _sweep(launcher: ExpcompileLauncher, wait: bool, rehearsal: list[str]) -> SharedState:
    config = launcher.config
    cache = [
        (resolver, list(arguments), answer)
        for resolver, answers in OmegaConf.get_cache(config).items()
        for arguments, answer in answers.items()
        if isinstance(answer, str | int | float) and hide_secrets(str(answer)) == str(answer)
    ]
    overrides = list(map(by_reference, [*_typed(config, "hydra"), *_typed(config, "task")]))
    state = SharedState(app=app_name(launcher.task_function), overrides=overrides, cache=cache, saves_result=wait)
    return state | {"rehearsal": rehearsal} if rehearsal else state


def _resolved(parent: Any, key: Any) -> Any:
    """Hydra's interpolations are filled in. `oc.env` is left to expcompile, which writes no secret into a script."""
    raw: Any = OmegaConf.to_container(parent)
    if isinstance(raw[key], str) and "${" in raw[key] and "${" not in _ENV_CALL.sub("", raw[key]):
        return raw[key]
    node = parent[key]
    if OmegaConf.is_dict(node):
        return {name: _resolved(node, name) for name in node}
    if OmegaConf.is_list(node):
        return [_resolved(node, index) for index in range(len(node))]
    return hide_secrets(node) if isinstance(node, str) else node


def _given(section: Mapping[str, Any]) -> dict[str, Any]:
    """What the user has set."""
    given = {key: _given(value) if isinstance(value, dict) else value for key, value in section.items()}
    return {key: value for key, value in given.items() if value not in (UNSET, {})}


def _check(settings: Mapping[str, Any], config: DictConfig) -> None:
    for key, value in settings.items():
        if key not in ("name", "description", *DECLARED) or "." in key:
            raise UsageError(f"unknown key `hydra.launcher.{key}`; it takes `cluster`, `wait`, `on` and the meta keys")
        if key not in ("name", "description") and not isinstance(value, dict):
            raise UsageError(f"`hydra.launcher.{key}` must be a mapping")
    if not isinstance(settings.get("env", {}).get("vars") or {}, dict):
        raise UsageError("`hydra.launcher.env.vars` must be a mapping")
    launch = settings.get("launch", {})
    sweep = launch.get("sweep", {})
    if not isinstance(sweep, dict) or set(sweep) - {"max_parallel", "pack"}:
        raise UsageError("`hydra.launcher.launch.sweep` takes only `max_parallel` and `pack`; Hydra makes the points")
    if key := next((key for key in _FROM_THE_APP if key in launch), ""):
        raise UsageError(f"`hydra.launcher.launch.{key}` cannot be set: each job starts the app as it was called")
    time = settings.get("slurm", {}).get("time")
    if isinstance(time, int) and time >= 60 and not any("slurm.time=" in o for o in _typed(config, "hydra")):
        raise UsageError(
            f"`hydra.launcher.slurm.time` is the number {time}, which is also what YAML makes of an unquoted "
            f"{time // 3600}:{time // 60 % 60:02}:{time % 60:02}. Put it in quotes."
        )


def _typed(config: DictConfig, kind: str) -> list[str]:
    """The command line's overrides, with their interpolations left as they are."""
    return list(map(str, OmegaConf.to_container(config.hydra.overrides[kind]) or ()))


def _invocation() -> tuple[dict[str, str], list[str]]:
    """How the app was started: its script or module, and its arguments."""
    main = sys.modules["__main__"]
    if main.__spec__ and main.__spec__.name != "__main__":
        name = main.__spec__.name.removesuffix(".__main__")
        program, spellings = {"module": name}, (name, f"-m{name}", main.__spec__.name)
    elif path := getattr(main, "__file__", None):
        program, spellings = {"script": os.path.abspath(path)}, (sys.argv[0], path, os.path.relpath(path))
    else:
        raise UsageError("the expcompile launcher needs an app that was started from a file or with `python -m`")
    # An app that has flags of its own takes them out of `sys.argv`, and may put others in.
    start = next((index for index, word in enumerate(sys.orig_argv) if word in spellings), None)
    return program, sys.argv[1:] if start is None else sys.orig_argv[start + 1 :]
