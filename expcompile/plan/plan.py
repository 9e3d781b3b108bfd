"""What a whole experiment comes to: its steps, the units that run them, and the scripts that hold them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import Problem
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.sbatch_options import seconds
from expcompile.yaml.words import Word, filled

if TYPE_CHECKING:
    from expcompile.snapshot.code_files import Snapshot


class JobScript(NamedTuple):
    """One script. `mode` says what it runs: `whole`, an `array` of points or shards, or one `stage`."""

    script: str
    steps: list[LaunchPlan]
    directives: Directives
    gpus: int  # on each node
    mode: str = "whole"
    pack: int = 1
    max_parallel: int | None = None


class Plan(NamedTuple):
    kind: str  # single, sweep or pipeline
    experiment: ResolvedConfig  # of a sweep, its first point
    steps: list[LaunchPlan]
    units: list[Task]
    snapshot: "Snapshot | None"  # see snapshot/paths.py
    notes: tuple[str, ...] = ()  # a pipeline's banner
    force: bool = False
    config_folders: tuple[str, ...] = ()  # that a running Hydra app has named, for the snapshot
    remembered: Mapping[str, object] = {}  # what its record keeps for a later `--resume`

    @property
    def warnings(self) -> list[Problem]:
        found = [*self.experiment.warnings, *(problem for step in self.steps for problem in step.warnings)]
        return list(dict.fromkeys(found))

    @property
    def placeholders(self) -> list[Problem]:
        experiments = [self.experiment, *(step.experiment for step in self.steps)]
        return list(dict.fromkeys(problem for experiment in experiments for problem in experiment.placeholders))

    def gpu_hours(self) -> float | None:
        repeats = Counter(unit.step for unit in self.units)
        total = 0.0
        for step in (step for step in self.steps if step.gpus):
            limit = seconds(str(step.directives.get("time", "")))
            if not limit or math.isinf(limit):  # to Slurm, 0 means no limit
                return None
            total += repeats.get(step.id, 1) * step.shape.nodes * step.gpus * limit / 3600
        return total

    def early_checks(self, step: LaunchPlan) -> list[Check]:
        """A step's checks before queueing. One that holds a sweep's value is made for each point."""
        checks = [check for check in step.checks if check.early]
        varying = [check for check in checks if step.varies(check.arguments)]
        result = dict.fromkeys(check for check in checks if check not in varying)
        for values in self.point_values(step, [item for check in varying for item in check.arguments]):
            result |= {c._replace(arguments=tuple(filled(a, values) for a in c.arguments)): None for c in varying}
        return list(result)

    def point_values(self, step: LaunchPlan, used_in: Iterable[Word]) -> Iterable[dict[str, str]]:
        """What each of a step's points fills its holes with; one empty set if these words have none of them."""
        if not step.varies(used_in):
            return [{}]
        holes = step.holes
        return (dict(zip(holes, unit.values, strict=True)) for unit in self.units if unit.step == step.id)
