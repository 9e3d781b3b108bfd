"""How a run's tasks have ended, as seen from inside one of its jobs, which the scheduler still calls running."""

from itertools import islice

from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder, read_status
from expcompile.runs.states import ENDED, RunStatus, TaskStatus, summed
from expcompile.runs.status import status_of
from expcompile.runs.verdict import Evidence, JobState, status_in_one_job, stopped_because

_MOST_IN_DOUBT = 100  # with more tasks than this to go, Slurm is not asked whether they were all killed


def recorded_end(run: RunFolder, task: Task) -> TaskStatus | None:
    own = run.status_file(task)
    evidence = Evidence(run, run.folder_of(task), own, JobState(own.job), False, False)
    return evidence.status(task.label) if own.state in ENDED else None


def final_status(run: RunFolder) -> RunStatus | None:
    """None while a task may still run."""
    if run.has_one_job:
        own = read_status(run.folder)
        job = JobState(own.job, is_queued=bool(own.job))
        return status_in_one_job(Evidence(run, run.folder, own, job, False, False))
    tasks, is_stopped = run.tasks(), stopped_because(run)
    left = (task for task in reversed(tasks) if run.status_file(task).state not in ENDED)
    in_doubt = len([*islice(left, _MOST_IN_DOUBT)])
    if in_doubt == _MOST_IN_DOUBT and not (is_stopped or run.record.stages):
        return None
    asked = status_of(run).tasks if in_doubt else []
    states, fell_short = [], set[str]()
    for number, task in enumerate(tasks):
        state = recorded_end(run, task) or (asked[number] if asked else None)
        if state is None:  # it has just been requeued
            return None
        if not state.has_ended:
            if run.status_file(task).state or not (is_stopped or fell_short.intersection(task.after)):
                return None
            state = state._replace(state="CANCELLED", detail="never ran")
        fell_short |= {task.folder, task.parent} if state.has_stopped else set()
        states.append(state)
    return RunStatus(run, summed(run, states, run.attempt.jobs), states)
