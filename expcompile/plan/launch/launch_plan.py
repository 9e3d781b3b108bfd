"""One launch, fully decided: that of a single run, of one kind of sweep point, or of a stage."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import Problem
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.environment import Environment
from expcompile.plan.launch.launchers import LaunchCommand
from expcompile.plan.launch.preflight_checks import Check, on_host
from expcompile.plan.launch.process_layout import ProcessLayout
from expcompile.plan.launch.program import SweepVariables
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.meta_keys import StageOnly
from expcompile.yaml.nodes import Map
from expcompile.yaml.words import Word, variables

if TYPE_CHECKING:
    from expcompile.plan.launch.containers import ContainerPlan


class LaunchPlan(NamedTuple):
    id: str  # part of the names of its shell functions
    config: ResolvedConfig
    layout: ProcessLayout
    environment: Environment
    container: "ContainerPlan | None"
    launch: LaunchCommand
    checks: list[Check]
    directives: Directives
    srun: list[Word]  # its options; empty when there is no srun
    config_text: Word | None
    hydra_file: str | None  # where Hydra looks for the content, below the folder given as `--config-dir`
    sweep_variables: SweepVariables
    fingerprint: str  # of what it computes, not of where it runs
    warnings: list[Problem]
    stage: StageOnly | None = None
    stage_node: Map | None = None  # the stage as it was written
    upstream: tuple["LaunchPlan", ...] = ()  # the stages before it, even those that do not run

    @property
    def gpus(self) -> int:
        return self.config.settings.launch.num_gpus

    @property
    def variable_names(self) -> list[str]:
        """The variables that hold a sweep's values, in the order of its table."""
        return [swept.variable.name for swept in self.sweep_variables.values()]

    def varies(self, values: Iterable[Word]) -> bool:
        return not set(self.variable_names).isdisjoint(variables(values))

    def is_inside(self, check: Check) -> bool:
        """The check is made in the container."""
        return self.container is not None and not check.is_for_host

    def on_host(self, check: Check) -> Check | None:
        return on_host(check, self.container, self.environment)
