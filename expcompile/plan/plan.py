"""What a whole experiment comes to: its launch plans, the tasks that run them, and the scripts that hold them."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import Problem
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.sbatch_options import seconds
from expcompile.yaml.words import Word, expanded, filled

if TYPE_CHECKING:
    from expcompile.plan.loops import Loops
    from expcompile.plan.pipeline.study import Study
    from expcompile.plan.remembered import Remembered
    from expcompile.plan.sweep.space import SearchPlan
    from expcompile.snapshot.store import Snapshot


class JobScript(NamedTuple):
    """One script. `mode` says what it runs: the `whole` plan, an `array` of tasks, or one `stage`."""

    script: str
    launch_plans: list[LaunchPlan]
    directives: Directives
    gpus: int  # on each node
    mode: str = "whole"
    pack: int = 1
    max_parallel: int | None = None

    @property
    def on_slurm(self) -> bool:
        return bool(self.directives)


class Plan(NamedTuple):
    kind: str  # single, sweep, pipeline or study: a word to show to people
    config: ResolvedConfig  # of a sweep, its first point's
    launch_plans: list[LaunchPlan]
    tasks: list[Task]
    snapshot: "Snapshot | None" = None
    notes: tuple[str, ...] = ()  # a pipeline's banner
    force: bool = False
    config_folders: tuple[str, ...] = ()  # that a running Hydra app has named, for the snapshot
    imported: tuple[str, ...] = ()  # the files that the dry start has imported, likewise
    remembered: "Remembered" = {}  # noqa: RUF012 (replaced, never changed)
    loops: "Loops | None" = None  # of a shell file, which has these instead of launch plans and tasks
    search: "SearchPlan | None" = None  # of a sweep whose tasks are trials
    graph: dict[str, tuple[str, ...]] | None = None  # all that each stage waits for, unless they simply run in turn
    study: "Study | None" = None  # of a pipeline that is swept

    @property
    def configs(self) -> list[ResolvedConfig]:
        """The whole file's, and then each launch's."""
        return [self.config, *(one.config for one in self.launch_plans)]

    @property
    def code_folder(self) -> str:
        """Where the program lies."""
        workdir, script = Path(expanded(self.config.program.workdir)), self.config.program.script
        return str((workdir / expanded(script)).parent if script else workdir)

    @property
    def table_rows(self) -> list[Task]:
        """The tasks that `units.tsv` lists. A single run has none: its task's folder is the run folder."""
        return self.tasks if self.tasks and self.tasks[0].folder else []

    @property
    def stages(self) -> list[LaunchPlan]:
        """The launch plans of the stages that are to run."""
        return [launch_plan for launch_plan in self.launch_plans if launch_plan.stage]

    @property
    def is_swept(self) -> bool:
        return self.kind in ("sweep", "study")

    @property
    def warnings(self) -> list[Problem]:
        found = [self.config.warnings, *(launch_plan.warnings for launch_plan in self.launch_plans)]
        return list(dict.fromkeys(problem for problems in found for problem in problems))

    @property
    def placeholders(self) -> list[Problem]:
        configs = [self.config, *(launch_plan.config for launch_plan in self.launch_plans)]
        return list(dict.fromkeys(problem for config in configs for problem in config.placeholders))

    def gpu_hours(self) -> float | None:
        repeats = Counter(task.launch_id for task in self.tasks)
        total = 0.0
        for launch_plan in (launch_plan for launch_plan in self.launch_plans if launch_plan.gpus):
            limit = seconds(str(launch_plan.directives.get("time", "")))
            if not limit or math.isinf(limit):  # to Slurm, 0 means no limit
                return None
            total += repeats.get(launch_plan.id, 1) * launch_plan.layout.nodes * launch_plan.gpus * limit / 3600
        return total

    def early_checks(self, launch_plan: LaunchPlan) -> list[Check]:
        """The checks to make before queueing. One that holds a sweep's value is made for each point."""
        checks = [check for check in launch_plan.checks if check.early]
        varying = [check for check in checks if launch_plan.varies(check.arguments)]
        result = dict.fromkeys(check for check in checks if check not in varying)
        for values in self.point_values(launch_plan, [item for check in varying for item in check.arguments]):
            result |= {c._replace(arguments=tuple(filled(a, values) for a in c.arguments)): None for c in varying}
        return list(result)

    def point_values(self, launch_plan: LaunchPlan, used_in: Iterable[Word]) -> Iterable[dict[str, str]]:
        """The sweep variables' values at each point; one empty set if these words read none of them."""
        if not launch_plan.varies(used_in):
            return [{}]
        names, id = launch_plan.variable_names, launch_plan.id
        return (dict(zip(names, task.values, strict=True)) for task in self.tasks if task.launch_id == id)
