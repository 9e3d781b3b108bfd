"""A new run from an earlier one's own config and code."""

import os
from collections.abc import Sequence

from expcompile.api.experiment import Experiment
from expcompile.api.run import Run
from expcompile.errors import Problem, UsageError
from expcompile.permissions import closed_for
from expcompile.plan.plan import Plan
from expcompile.runs import hydra_batches, packages, resume_plan
from expcompile.runs.folder import RunFolder
from expcompile.runs.resume import changed_job_variables
from expcompile.settings.experiment_file import from_bytes
from expcompile.settings.secrets import by_reference
from expcompile.snapshot.kept import copy_of, kept_snapshot
from expcompile.yaml.files import STDIN, read_bytes


class _Rerun(Experiment):
    def raise_for_preflight(self, live: bool = False, **_: object) -> None:
        """The checks before a launch read today's project, which is not what runs. Those in the job remain."""
        super().raise_for_preflight(live)

    def preflight(self, **_: object) -> list[Problem]:
        return []


def plan_of(run: RunFolder, overrides: Sequence[str] = (), multirun: bool = False) -> Plan:
    """The run's config.yaml, compiled against its copy of the code if it still has one."""
    record = run.record
    if record.pass_fingerprint or (record.attempts[0].by_hand and not record.attempts[0].compiled_as):
        raise UsageError(f"{run.id} was started from a shell script, so it keeps no experiment file to compile")
    own = f"{run.folder}/config.yaml"
    document = from_bytes(read_bytes(own), record.source or STDIN)._replace(saved=os.stat(own).st_mtime_ns)
    code = copy_of(record, run.folder)
    document = resume_plan.in_its_folder(run, document)._replace(code=code or "")
    document = document._replace(site=resume_plan.site_of(run, document, overrides))
    return resume_plan.repeated_plan(run, document, overrides, multirun)


def again(run: Run, overrides: Sequence[str] = (), multirun: bool = False) -> tuple[Experiment, list[str]]:
    """The experiment to start, and what has changed around it."""
    folder = RunFolder(run.folder)
    record = folder.record
    if record.snapshot and not record.snapshot_of:
        raise UsageError(f"an earlier expcompile copied the code of {run.id}, in another form; submit its file anew")
    if not os.path.isdir(record.snapshot or ""):
        raise UsageError(f"{run.id} {'has lost its' if record.snapshot else 'kept no'} copy of the code")
    if not os.path.isdir(record.workdir) or folder.has_project_moved:
        raise UsageError(f"{run.id} ran in {record.workdir}, and its copy of the code fits only there")
    overrides = [*map(by_reference, overrides), *[hydra_batches.new_time()] * hydra_batches.is_batch(folder)]
    plan = plan_of(folder, overrides, multirun)
    if plan.config.settings.launch.snapshot is False:
        raise UsageError("without a snapshot, today's code would run; use `submit` or `run` for that")
    closed = record.closed | closed_for([plan.config], plan.config.output_dir)
    remembered = plan.remembered | {"git": record.git, "closed": closed}
    plan = plan._replace(snapshot=kept_snapshot(record), remembered=remembered)
    notes = [*resume_plan.changed_variables(folder, plan), *changed_job_variables(folder, plan)]
    if not ((then := packages.packages_then(folder)) and (now := packages.packages_now(folder))):
        notes.append(f"it is not known whether packages have changed since {run.id}")
    elif changed := packages.changes(then, now):
        notes.append("\n  ".join([f"these packages have changed since {run.id}:", *changed]))
    return _Rerun(plan, record.templates), notes
