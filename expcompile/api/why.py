"""Why a run failed."""

from typing import Any

from expcompile.diagnosis.groups import failures_of
from expcompile.diagnosis.kinds import kinds_for
from expcompile.diagnosis.report import report
from expcompile.runs.folder import RunFolder
from expcompile.runs.rehearsal import NOT_STARTED, rehearsal_of
from expcompile.runs.states import RunStatus
from expcompile.runs.status import status_of
from expcompile.runs.verdict import stopped_because


def _at_fault(status: RunStatus) -> RunStatus:
    """A run that its rehearsal stopped has no log of its own."""
    rehearsal = status.overall.detail.startswith(NOT_STARTED) and rehearsal_of(status.run)
    return status_of(rehearsal) if rehearsal else status


def failures(run: RunFolder) -> list[dict[str, Any]]:
    status = _at_fault(status_of(run))
    return [failure.as_json() for failure in failures_of(status.run, status.overall, status.tasks)]


def why(run: RunFolder) -> str:
    whole = status_of(run)
    status, first = _at_fault(whole), f"{run.id} {whole.overall.state}"
    if not (found := failures_of(status.run, status.overall, status.tasks)):
        nothing = "nothing failed" if whole.overall.has_ended else "nothing is known to have failed so far"
        return f"{first}: {nothing}" + (f" ({whole.remarks})" if whole.remarks else "")
    noun = "point" if run.record.kind == "sweep" else "task"
    notes = ["Its rehearsal failed."] * (status is not whole)
    if stopped := stopped_because(run):
        notes.append(f"The sweep stopped itself, since {stopped}.")
    if problem := kinds_for(run).problem:
        notes.append(f"The site's `failures` were not used:\n{problem}")
    return "\n".join([first, *notes, report(found, len(status.rows), noun)])
