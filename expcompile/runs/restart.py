"""Carrying out a resume: today's scripts go into the earlier run's folder, in one change."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from expcompile.plan.tasks import table
from expcompile.runs import control
from expcompile.runs.change import Change
from expcompile.runs.folder import UNITS, RunFolder
from expcompile.runs.resume import REBUILD, Work, left_to_run
from expcompile.runs.resume_plan import Resume
from expcompile.runs.variables import record_variables
from expcompile.schedulers.slurm.sbatch import Notify
from expcompile.snapshot import store
from expcompile.snapshot.permissions import close_folder

if TYPE_CHECKING:
    from expcompile.runs.submission import Compiled


def restart(
    resume: Resume, compiled: Compiled, where: str, notify: Notify, after: Sequence[str], attached: bool
) -> RunFolder:
    record = compiled.record
    with (earlier := resume.run).lock() as lock:
        if (work := left_to_run(resume, compiled.plan)) is None:
            notify(f"{earlier.id} has already finished with these values")
        else:
            store.begin(record, compiled.plan, earlier)
            close_folder(earlier.folder, record.get("closed", 0))
            change = _compile_into(earlier, compiled, work)
            control.start_again(earlier, where, list(work.waiting), lock, notify, after, attached, change)
            for note in work.notes:
                notify(note)
    return earlier


def _compile_into(run: RunFolder, compiled: Compiled, work: Work) -> Change:
    change = Change(run)
    for name in work.outdated:
        change.move(f"{run.folder}/{name}", f"{run.folder}/attempts/{len(run.record['attempts'])}/{name}")
    for old, new in work.checkpoints.items():
        change.move(f"{run.folder}/{old}", f"{run.folder}/{new}")
    change.set_aside([run.folder], [store.NEWER, *(part["script"] for part in run.record["parts"])])
    _adopt_record(run, compiled.record, work)
    for name, data in compiled.files.items():
        change.write(name, table(work.table) if name == UNITS else data)
    for stage in work.rebuilt:
        change.write(f"{REBUILD}/{os.path.basename(stage)}", "")
    return change


def _adopt_record(run: RunFolder, record: dict[str, Any], work: Work) -> None:
    waiting = {unit.folder for unit in work.waiting}
    record_variables(run, record.get("variables", {}), (u.folder for u in work.table if u.folder not in waiting))
    run.attempt["compiled_as"] = {key: run.record.get(key) for key in record}
    outdated = ("composed", "config_paths", "site_file", "from_stage", "only_stage", "no_preflight")
    run.record = {key: value for key, value in run.record.items() if key not in outdated} | record
