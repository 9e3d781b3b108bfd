"""Proposals and pruning, with the real Optuna and no job."""

import statistics

import pytest

from expcompile.plan.sweep.space import Dimension, Pruning, SearchPlan
from expcompile.results.curves import Curve
from expcompile.runs.trials import JOURNAL, TrialRecord, append, read_journal

UNIT = Dimension("x", "", [], 0.0, 1.0)


def searched(space, trials, outcome, goal="min"):
    from expcompile.search.study import propose

    search, records = SearchPlan("m", goal, "last", 0, None, space, []), []
    for number in range(trials):
        params = propose(search, records, str(number))
        value = outcome(**params)
        records.append(TrialRecord(str(number), params, "", "", "FAILED" if value is None else "COMPLETED", {}, value))
    return [record.params for record in records]


@pytest.mark.parametrize(("goal", "sign"), [("min", 1), ("max", -1)])
def test_later_trials_close_in_on_the_best_value(goal, sign):
    late = searched([UNIT], 30, lambda x: sign * abs(x - 0.8), goal)[15:]
    assert statistics.median(abs(params["x"] - 0.8) for params in late) < 0.18  # at random it would be 0.3


def test_values_that_crash_are_shunned_though_they_lie_beside_the_best():
    late = searched([UNIT], 40, lambda x: None if x > 0.5 else -x)[20:]
    assert sum(params["x"] > 0.5 for params in late) < 15  # a sampler that is not told of them goes on to 17 or more


def test_no_point_runs_twice():
    space = [Dimension("a", "", [], 1, 4, 1), Dimension("b", "", [], 0.1, 0.4, 0.1)]
    points = sorted((params["a"], params["b"]) for params in searched(space, 16, lambda a, b: a + b))
    assert points == [(a, b) for a in (1, 2, 3, 4) for b in (0.1, 0.2, 0.3, 0.4)]


@pytest.mark.parametrize(
    ("steps", "values", "pruning", "is_pruned"),
    [
        ([0, 15], [9, 2.5], Pruning(3, 0, 1), True),
        ([0, 15], [9, 1.5], Pruning(3, 0, 1), False),
        ([0, 15], [1.5, 9], Pruning(3, 0, 1), False),  # one bad step
        ([0, 15], ["nan", "nan"], Pruning(3, 0, 1), True),
        ([0, 15], [9, 2.5], Pruning(4, 0, 1), False),
        ([0, 15], [9, 2.5], Pruning(3, 16, 1), False),
        ([0, 20], [9, 9], Pruning(3, 0, 1), False),  # it is as good as finished
    ],
)
def test_a_curve_loses_to_the_median(steps, values, pruning, is_pruned):
    from expcompile.search.study import is_losing

    others = [TrialRecord("", {}, "", "", "COMPLETED", {}, 0, [(0, 9), (10, then), (20, 0)]) for then in (1, 2, 3)]
    others.append(others[-1]._replace(state="PRUNED"))
    assert is_losing(SearchPlan("m", "min", "last", 0, pruning, [], []), others, Curve(steps, values)) is is_pruned


def test_a_line_that_was_cut_short_costs_no_other(tmp_path):
    first, second = (TrialRecord(name, {"x": 1}, "", "") for name in "ab")
    append(str(tmp_path), first, 0o600)
    with open(tmp_path / JOURNAL, "a") as file:
        file.write('{"folder": "a", "par')
    append(str(tmp_path), second, 0o600)
    assert read_journal(str(tmp_path)) == {"a": first, "b": second}
