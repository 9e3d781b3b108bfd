"""One job of a sweep. It starts the app as the sweep was started, and runs its own point in place of the sweeper."""

import json
import os
import sys
from collections.abc import Callable
from datetime import datetime
from itertools import count, takewhile
from typing import Any, TypedDict

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.utils import run_job
from hydra.types import HydraContext, RunMode
from omegaconf import OmegaConf, open_dict

from hydra_plugins.expcompile_launcher import SWEEP_VARIABLE
from hydra_plugins.expcompile_launcher._results import SaveResult
from hydra_plugins.expcompile_return_value import rank, save_return_value

NUMBER_VARIABLE = "EXPCOMPILE_HYDRA_JOB"
OVERRIDE_VARIABLE = "EXPCOMPILE_HYDRA_OVERRIDE_{}"
_TIME_VARIABLE = "EXPCOMPILE_HYDRA_TIME"  # of a rerun or a clean start, which must not get the first sweep's folders


class _Rehearsed(TypedDict, total=False):
    rehearsal: list[str]  # the app's overrides in a rehearsal


class SharedState(_Rehearsed):
    """What all jobs take over from the process that launched them."""

    app: str
    overrides: list[str]
    cache: list[tuple[str, list[str], Any]]  # a resolver, its arguments and its answer, such as `now`'s
    saves_result: bool


def app_name(task_function: Callable[..., Any]) -> str:
    """A job's children inherit its variables, and may be other apps with sweeps of their own."""
    main = getattr(sys.modules["__main__"], "__file__", "")
    return f"{os.path.basename(main)}:{getattr(task_function, '__name__', '')}"


def replace_multirun() -> None:
    """Hydra has no hook before `on_multirun_start`, which belongs to the launching process alone."""
    sweep: SharedState = json.loads(os.environ[SWEEP_VARIABLE])
    original = Hydra.multirun

    def multirun(
        self: Hydra, config_name: str | None, task_function: Any, overrides: list[str], *args: Any, **kwargs: Any
    ) -> Any:
        if app_name(task_function) != sweep["app"]:
            return original(self, config_name, task_function, overrides, *args, **kwargs)
        return _run(self, config_name, task_function, sweep, _of_the_checkpoint(overrides))

    Hydra.multirun = multirun  # type: ignore[method-assign]


def _of_the_checkpoint(overrides: list[str]) -> list[str]:
    """Those that `launch.resume` has added to the command line."""
    path = os.environ.get("EXPCOMPILE_CHECKPOINT", "").replace("'", "\\'")
    return [override for override in overrides if path and f"'{path}'" in override]


def _run(hydra: Hydra, config_name: str | None, task_function: Any, sweep: SharedState, added: list[str]) -> Any:
    master = hydra.compose_config(config_name, sweep["overrides"], RunMode.MULTIRUN, with_log_configuration=True)
    for resolver, arguments, answer in sweep["cache"]:
        if moment := os.environ.get(_TIME_VARIABLE):
            if resolver != "now":
                continue
            answer = datetime.fromtimestamp(float(moment)).strftime(arguments[0])
        OmegaConf.get_cache(master)[resolver][tuple(arguments)] = answer
    callbacks = Callbacks(master)
    if sweep["saves_result"]:
        callbacks.callbacks.insert(0, SaveResult())
    names = takewhile(os.environ.get, map(OVERRIDE_VARIABLE.format, count()))
    folder = os.environ.get("EXPCOMPILE_REHEARSAL")
    more = sweep.get("rehearsal", []) if folder else []
    config = hydra.config_loader.load_sweep_config(master, [*(os.environ[name] for name in names), *more, *added])
    if folder:
        _keep_apart(config, folder, more)
    with open_dict(config):
        config.hydra.job.id = config.hydra.job.num = int(os.environ[NUMBER_VARIABLE])
    if rank() and config.hydra.output_subdir is not None:
        config.hydra.output_subdir = f"{config.hydra.output_subdir}/rank{rank()}"
    result = run_job(
        hydra_context=HydraContext(config_loader=hydra.config_loader, callbacks=callbacks),
        task_function=task_function,
        config=config,
        job_dir_key="hydra.sweep.dir",
        job_subdir_key="hydra.sweep.subdir",
    )
    save_return_value(result.return_value)  # which raises if the job failed
    return result.return_value


def _keep_apart(config: Any, folder: str, overrides: list[str]) -> None:
    """A rehearsal writes nowhere that the real jobs do, unless one of its overrides says so."""
    from expcompile.api.rehearsal import isolated

    own = {key: value for key, value in OmegaConf.to_container(config).items() if key != "hydra"}  # type: ignore[union-attr]
    changes = isolated(own, folder, os.getcwd()) | {"hydra.sweep.dir": f"{folder}/multirun", "hydra.sweep.subdir": "0"}
    for key in changes.keys() - {override.partition("=")[0].lstrip("+") for override in overrides}:
        OmegaConf.update(config, key, changes[key], force_add=True)
