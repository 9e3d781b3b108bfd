"""A step is one launch, fully decided: a single run, a kind of sweep point, or a stage."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from expcompile.errors import ConfigError, Problem, bad_input
from expcompile.lint.conflicts import conflicts
from expcompile.plan.fingerprint import inputs
from expcompile.plan.launch.containers import Container, plan_container
from expcompile.plan.launch.directives import Directives, plan_directives, plan_srun
from expcompile.plan.launch.environment import Environment, plan_environment
from expcompile.plan.launch.launchers import Launch, plan_launch
from expcompile.plan.launch.preflight_checks import Check, on_host, plan_checks
from expcompile.plan.launch.process_layout import ProcessLayout, plan_process_layout
from expcompile.plan.launch.program import SweepVariables, config_text, hydra_file, plan_program
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.meta_keys import StageOnly
from expcompile.yaml.words import Word, variables


class LaunchPlan(NamedTuple):
    id: str  # part of the names of its shell functions
    config: ResolvedConfig
    layout: ProcessLayout
    environment: Environment
    container: Container | None
    launch: Launch
    checks: list[Check]
    directives: Directives
    srun: list[Word]  # its options; empty when there is no srun
    config_text: Word | None
    hydra_file: str | None
    sweep_variables: SweepVariables
    fingerprint: str  # of what it computes, leaving out where and with how much
    warnings: list[Problem]
    stage: StageOnly | None = None
    upstream: tuple["LaunchPlan", ...] = ()  # the stages before it, even those that do not run

    @property
    def gpus(self) -> int:
        return self.config.settings.launch.num_gpus

    @property
    def variable_names(self) -> list[str]:
        """The variables that hold a sweep's values, in the order of its table."""
        return [slot.variable.name for slot in self.sweep_variables.values()]

    def varies(self, values: Iterable[Word]) -> bool:
        return not set(self.variable_names).isdisjoint(variables(values))

    def is_inside(self, check: Check) -> bool:
        """The check is made in the container."""
        return self.container is not None and not check.is_for_host

    def on_host(self, check: Check) -> Check | None:
        return on_host(check, self.container, self.environment)


def digest(*values: object) -> str:
    """Of text, numbers, None and lists of them. Run folders store these, so no class of ours may reach one."""
    return hashlib.blake2s(ascii(values).encode(), digest_size=6).hexdigest()


def plan_step(
    experiment: ResolvedConfig,
    id: str,
    slots: SweepVariables | None = None,
    stage: StageOnly | None = None,
) -> LaunchPlan:
    slots, shape, settings = slots or {}, plan_process_layout(experiment), experiment.settings
    _refuse_sharing_under_pyxis(experiment, shape, stage)
    environment = plan_environment(experiment)
    container = plan_container(experiment, environment)
    program = plan_program(experiment, slots, shape.processes)
    launch = plan_launch(experiment, shape, program, environment)
    directives = plan_directives(experiment, shape, settings.launch.num_gpus)
    problems = conflicts(experiment, shape, directives)
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise ConfigError(*errors)
    srun = plan_srun(experiment, shape, directives, whole_job=stage is None) if shape.uses_srun else []
    config = config_text(experiment, slots) if experiment.program.style in ("file", "hydra") else None
    return LaunchPlan(
        id=id,
        config=experiment,
        layout=shape,
        environment=environment,
        container=container,
        launch=launch,
        checks=plan_checks(experiment, environment, launch, container, directives),
        directives=directives,
        srun=[*srun, *settings.launch.launcher_args] if shape.launcher == "srun" else srun,
        config_text=config,
        hydra_file=hydra_file(experiment) if experiment.hydra else None,
        sweep_variables=slots,
        fingerprint=digest(inputs(experiment, shape.processes)),
        warnings=[*experiment.warnings, *problems],
        stage=stage,
    )


def _refuse_sharing_under_pyxis(experiment: ResolvedConfig, shape: ProcessLayout, stage: StageOnly | None) -> None:
    sweep = experiment.settings.launch.sweep
    if shape.pyxis and (key := "workers" if stage and stage.workers else "pack" if sweep and sweep.pack > 1 else ""):
        message = f"`{key}` cannot be used with Pyxis: it shares out a job's GPUs without srun, which Pyxis needs"
        fix = f"Remove `{key}`, or use another runtime."
        raise bad_input("unsupported", message, experiment.at("env.container.runtime"), fix)
