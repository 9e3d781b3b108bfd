"""Starting a batch of Hydra's jobs, and telling the sweeper how they went."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, configure_log
from hydra.experimental.callback import Callback

from expcompile import ExpcompileError, Run, UsageError
from expcompile.api.batch import cluster_named
from expcompile.phrases import counted, path_to_paste
from hydra_plugins.expcompile_launcher import ExpcompileLauncher
from hydra_plugins.expcompile_launcher._job_config import compile_batch
from hydra_plugins.expcompile_launcher._results import saved_result

log = logging.getLogger("expcompile")


def launch(launcher: ExpcompileLauncher, jobs: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
    config = launcher.config
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    try:
        cluster = cluster_named(launcher.cluster or ("slurm" if launcher.on else None))
        wait = _waits(launcher, cluster)
        os.makedirs(str(config.hydra.sweep.dir), exist_ok=True)  # as Hydra's launcher does, which fixes `${now:...}`
        rehearse = False if launcher.last_batch else None  # every batch runs the code that the first one did
        experiment = launcher.last_batch = compile_batch(launcher, jobs, first, wait)
        for problem in experiment.warnings:
            print(str(problem).replace("<mapping>", "hydra.launcher"), file=sys.stderr)
        run = experiment.start(cluster, rehearse=rehearse)
    except ExpcompileError as error:
        if "1" in (os.environ.get("HYDRA_FULL_ERROR"), os.environ.get("EXPCOMPILE_FULL_ERROR")):
            raise
        print(f"expcompile: {str(error).replace('<mapping>', 'hydra.launcher')}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
    where = f"as Slurm job {', '.join(run.job_ids)}" if cluster == "slurm" else f"on {run.host or 'this machine'}"
    log.info("Started %s %s; see `expcompile status %s`", counted(len(jobs), "job"), where, _named(run))
    if not wait:
        # The basic sweeper only looks for failures, and there is none to report yet.
        return [JobReturn(overrides=list(job), status=JobStatus.COMPLETED) for job in jobs]
    _wait(run)
    run.pull(notify=log.debug)  # the results, if they are on a host
    return [_result(point, job) for point, job in zip(run.point_jobs(), jobs, strict=True)]


def _named(run: Run) -> str:
    return run.reference if run.host else path_to_paste(run.folder)


def _waits(launcher: ExpcompileLauncher, cluster: str) -> bool:
    sweeper = launcher.config.hydra.sweeper._target_
    if launcher.wait not in (None, True, False):
        raise UsageError(f"`hydra.launcher.wait` must be true or false, not {launcher.wait!r}")
    waiting = [] if sweeper.endswith(".basic_sweeper.BasicSweeper") else [sweeper.rpartition(".")[2]]
    for callback in map(type, launcher.callbacks):
        if getattr(callback, "on_multirun_end", Callback.on_multirun_end) is not Callback.on_multirun_end:
            waiting.append(f"{callback.__name__}.on_multirun_end")
    if waiting and launcher.wait is False:
        raise UsageError(f"{waiting[0]} needs the jobs to have ended; leave `hydra.launcher.wait` unset")
    return bool(waiting) or cluster == "local" if launcher.wait is None else launcher.wait


def _wait(run: Run) -> None:
    try:
        run.wait(each_time=run.log_copier() if run.cluster == "local" else lambda: None)  # the dispatcher's progress
    except KeyboardInterrupt:
        if run.cluster == "local":
            run.cancel()
        else:
            log.info("The jobs go on; `expcompile cancel %s` ends them", _named(run))
        raise


def _result(point: Any, overrides: Sequence[str]) -> JobReturn:
    if error := point.exception():
        result = JobReturn(status=JobStatus.FAILED)
        result.return_value = error
    else:
        result = saved_result(point.run_dir) or JobReturn(status=JobStatus.COMPLETED)
    result.overrides = list(overrides)
    return result
