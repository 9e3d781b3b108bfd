"""A search's journal as an Optuna study: to propose values, to judge a curve, and for Optuna's own tools to open.

The study is built anew each time. A stored one could not take a trial that is retried, or a space that was changed.
"""

import bisect
import itertools
import json
import math
import random
from collections.abc import Collection, Iterable
from operator import itemgetter
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from expcompile.plan.sweep.space import Dimension, SearchPlan
from expcompile.results.curves import Curve
from expcompile.runs.trials import TrialRecord

_TRIES = 10  # for values that no trial has had, before they are drawn at random


def _choices(dimension: Dimension) -> list[Any]:
    """Optuna takes only plain values, and cannot tell 1 from true."""
    values = [option.value for option in dimension.options]
    is_plain = not any(isinstance(value, list | dict) for value in values) and len(set(values)) == len(values)
    return values if is_plain else list(map(json.dumps, values))


def _distribution(one: Dimension) -> BaseDistribution:
    if one.options:
        return CategoricalDistribution(_choices(one))
    if isinstance(one.low, int):
        return IntDistribution(one.low, int(one.high), log=one.log, step=int(one.step or 1))
    return FloatDistribution(one.low, one.high, log=one.log, step=one.step)


def _trial(search: SearchPlan, record: TrialRecord, failed: TrialState) -> FrozenTrial:
    """Without the values that today's space lacks."""
    params, distributions, options = {}, {}, search.options_of(record.params)
    for one in search.space:
        if option := options.get(one.key):
            params[one.key] = _choices(one)[one.options.index(option)] if one.options else option.value
            distributions[one.key] = _distribution(one)
    has_value = record.value is not None and math.isfinite(record.value)
    states = {"RUNNING": TrialState.RUNNING, "PRUNED": TrialState.PRUNED, "CANCELLED": TrialState.FAIL}
    state = TrialState.COMPLETE if record.state == "COMPLETED" and has_value else states.get(record.state, failed)
    return create_trial(
        state=state,
        value=record.value if state == TrialState.COMPLETE else None,
        params=params,
        distributions=distributions,
        intermediate_values={int(step): value for step, value in record.curve or () if not math.isnan(value)},
        user_attrs={"folder": record.folder},
    )


def _study(search: SearchPlan, trials: Iterable[FrozenTrial], **options: Any) -> optuna.Study:
    study = optuna.create_study(direction="minimize" if search.goal == "min" else "maximize", **options)
    study.add_trials(trials)
    return study


def propose(search: SearchPlan, records: Collection[TrialRecord], folder: str) -> dict[str, Any]:
    """Values that no other trial has."""
    chance = random.Random(f"{search.seed}:{folder}")
    # The sampler ignores a failed trial, and would go back to the values that crashed. It shuns a pruned one.
    study = _study(search, (_trial(search, record, TrialState.PRUNED) for record in records))
    distributions = {one.key: _distribution(one) for one in search.space}
    taken = {json.dumps(record.params, sort_keys=True) for record in records}
    for attempt in itertools.count():
        seed = chance.getrandbits(32)
        if attempt < _TRIES:
            study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            drawn = study.ask(distributions).params
            params = {one.key: _value(one, drawn[one.key]) for one in search.space}
        else:
            params = {one.key: one.drawn(chance) for one in search.space}
        if json.dumps(params, sort_keys=True) not in taken:
            break
    return params


def _value(one: Dimension, drawn: Any) -> Any:
    return one.options[_choices(one).index(drawn)].value if one.options else one.nearest(drawn)


def is_losing(search: SearchPlan, records: Iterable[TrialRecord], curve: Curve) -> bool:
    """Whether its best value so far is worse than the median of the completed trials at its latest step."""
    assert search.pruning
    if not curve.steps:
        return False
    step = int(curve.steps[-1])
    # The journal keeps only some steps of a long curve, so the last one before this step stands for it.
    # At their last step there is no time left to save.
    others = (record.curve for record in records if record.state == "COMPLETED" and record.curve)
    then = [own[bisect.bisect(own, step, key=itemgetter(0)) - 1][1] for own in others if own[0][0] <= step < own[-1][0]]
    study = _study(search, (create_trial(value=0, intermediate_values={step: value}) for value in then))
    own = create_trial(
        state=TrialState.RUNNING, intermediate_values=dict(zip(map(int, curve.steps), curve.values, strict=True))
    )
    return bool(optuna.pruners.MedianPruner(search.pruning.after_trials, search.pruning.after_step).prune(study, own))


class _Lines(BaseJournalBackend):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return list(map(json.loads, self.lines[log_number_from:]))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += (json.dumps(log) + "\n" for log in logs)


def as_optuna_journal(search: SearchPlan, records: Iterable[TrialRecord], name: str) -> str:
    """The text of a file for Optuna's `JournalFileBackend`."""
    trials = (_trial(search, record, TrialState.FAIL) for record in sorted(records, key=lambda one: one.folder))
    _study(search, trials, storage=optuna.storages.JournalStorage(backend := _Lines()), study_name=name)
    return "".join(backend.lines)
