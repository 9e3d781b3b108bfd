from types import SimpleNamespace

from expcompile.runs.states import TaskStatus, summed


def test_a_run_of_several_jobs_counts_the_time_before_a_restart():
    restarted = TaskStatus("COMPLETED", "a", start=100, end=103, restarts=1, earlier=30)
    overall = summed(SimpleNamespace(folder=""), [restarted, TaskStatus("COMPLETED", "b", start=101, end=105)], [])
    assert (overall.start, overall.elapsed) == (100, 35)
