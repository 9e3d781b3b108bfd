"""Runs of the Hydra launcher. Their jobs compose the app's config themselves, and write where Hydra says."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from expcompile.errors import SlurmError, UsageError
from expcompile.files import read_text
from expcompile.runs.code_versions import code_run_by
from expcompile.runs.folder import RunFolder
from expcompile.schedulers import scheduler_of
from expcompile.script.quoting import quote

if TYPE_CHECKING:
    from expcompile.plan.plan import Plan
    from expcompile.runs.resume_plan import Resume

_TIME_OVERRIDE = "env.vars.EXPCOMPILE_HYDRA_TIME="  # hydra_plugins/expcompile_launcher/_job.py reads it


def is_batch(run: RunFolder) -> bool:
    return not run.record.source and run.record.kind == "sweep" and any(t.label[:1] == "#" for t in run.tasks())


def new_time() -> str:
    """The override for work that starts anew. With the first sweep's `${now:...}` it would get that one's folders."""
    return f"{_TIME_OVERRIDE}{time.time():.3f}"


def starts_clean(resume: Resume, plan: Plan) -> bool:
    from expcompile.runs.resume import left_to_run

    with contextlib.suppress(UsageError, SlurmError):  # resuming reports it
        return bool((work := left_to_run(resume, plan)) and work.moves)
    return plan.force


def config_folders(run: RunFolder) -> tuple[str, ...]:
    return tuple(run.record.snapshot_of.get("config_folders", ()))


def require_same_configs(run: RunFolder) -> None:
    """No fingerprint covers them, and only the app knows which of them it reads."""
    digests = {code_run_by(run, task) for task in run.tasks()}
    for copy in {one.snapshot for one in run.record.code_versions if one.snapshot and one.digest in digests}:
        for path in (
            path for top in config_folders(run) for path in Path(copy + os.path.realpath(top)).rglob("*.yaml")
        ):
            if read_text(str(path)) != read_text(own := str(path).removeprefix(copy)):
                raise UsageError(
                    f"{own} has changed since the Hydra launcher started {run.id}.\n"
                    f"If the app reads it, start clean: expcompile {scheduler_of(run).command} --resume "
                    f"{quote(run.folder)} --force\nIf not, go on: expcompile retry {quote(run.folder)}"
                )
