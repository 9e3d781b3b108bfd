"""A search as its script carries it: the values that a trial may get, and the launch that runs each kind of them."""

import json
import random
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from expcompile.plan.tasks import TRIAL_LAUNCH_ID, Task

Params = Mapping[str, Any]


class Option(NamedTuple):
    """A `Cell` without its place in a file."""

    value: Any
    identity: str
    label: str
    form: str
    text: str


class Dimension(NamedTuple):
    """One searched key: a choice among `options`, or else the numbers from `low` to `high`, both included."""

    key: str
    variable: str
    options: list[Option] = []  # noqa: RUF012 (replaced, never changed)
    low: float = 0
    high: float = 0
    step: float | None = None  # None for every real number
    log: bool = False

    @property
    def size(self) -> float:
        return len(self.options) or (round((self.high - self.low) / self.step) + 1 if self.step else float("inf"))

    def nearest(self, number: float) -> float:
        """The nearest value of the dimension, without the digits that only floating point gave it."""
        if not self.step:
            return min(max(float(f"{number:.8g}"), self.low), self.high)
        steps = round((number - self.low) / self.step)
        return type(self.low)(Decimal(repr(self.low)) + steps * Decimal(repr(self.step)))

    def drawn(self, chance: random.Random) -> Any:
        if self.options:
            return chance.choice(self.options).value
        if self.step:
            return self.nearest(self.low + self.step * chance.randrange(int(self.size)))
        share, span = chance.random(), self.high - self.low
        return self.nearest(self.low * (self.high / self.low) ** share if self.log else self.low + share * span)

    def option(self, value: Any) -> Option | None:
        """None unless the dimension has that value."""
        if self.options:
            return next((one for one in self.options if json.dumps(one.value) == json.dumps(value)), None)
        if type(value) is not type(self.low) or not self.low <= value <= self.high or self.nearest(value) != value:
            return None
        cell = f"{self.key}={value!r}"
        return Option(value, cell, cell, "number-" if value < 0 else "number", repr(value))


class TrialLaunch(NamedTuple):
    id: str  # of a `LaunchPlan`
    fingerprint: str
    kind: dict[str, str]  # by key: the form of a value that the script fills in, or the identity of a compiled one
    variables: dict[str, str]  # an example's values, in the order of the launch's arguments


class Pruning(NamedTuple):
    after_trials: int
    after_step: int
    every: float


class SearchPlan(NamedTuple):
    metric: str
    goal: str
    at: str
    seed: int
    pruning: Pruning | None
    space: list[Dimension]
    launches: list[TrialLaunch]

    @property
    def objective(self) -> dict[str, str]:
        return {"metric": self.metric, "goal": self.goal, "at": self.at}

    def launch_for(self, params: Params) -> TrialLaunch | None:
        """With these values in its `variables`. None unless the space holds them."""
        options = {one: option for one, option in self.options_of(params).items() if option}
        if not params.keys() == options.keys() == {one.key for one in self.space}:
            return None
        launch = next(
            launch
            for launch in self.launches
            if all(launch.kind[key] in (option.form, option.identity) for key, option in options.items())
        )
        texts = {one.variable: options[one.key].text for one in self.space}
        return launch._replace(variables={name: texts.get(name, text) for name, text in launch.variables.items()})

    def options_of(self, params: Params) -> dict[str, Option | None]:
        return {one.key: one.option(params[one.key]) for one in self.space if one.key in params}

    def as_text(self) -> str:
        """A line of JSON for the settings, and one for each key and launch."""
        rows = [{**self.objective, "seed": self.seed, "pruning": self.pruning}]
        rows += [{name: part for name, part in one._asdict().items() if part != []} for one in self.space]
        return "".join(json.dumps(row) + "\n" for row in (*rows, *(one._asdict() for one in self.launches)))

    @classmethod
    def from_text(cls, text: str) -> "SearchPlan":
        first, *rows = map(json.loads, text.splitlines())
        keys = (row for row in rows if "key" in row)
        space = [Dimension(**row | {"options": list(map(Option._make, row.get("options", ())))}) for row in keys]
        launches = [TrialLaunch(**row) for row in rows if "id" in row]
        return cls(
            **first | {"pruning": first["pruning"] and Pruning(*first["pruning"])}, space=space, launches=launches
        )


class Trial(Task):
    """Its launch and values are chosen when it starts. Those here are an example for checks and previews."""

    __slots__ = ()

    def row(self) -> str:
        return "\t".join((self.folder, TRIAL_LAUNCH_ID, *self[2:5]))
