"""From a resolved config to its launch plan."""

from expcompile.hydra_app.detection import GROUP, PRIMARY, SWEEPER_PARAMS
from expcompile.lint.checks import check_launch
from expcompile.plan.fingerprint import fingerprint_of, inputs
from expcompile.plan.launch.directives import plan_directives, plan_srun
from expcompile.plan.launch.environment import exporting, plan_environment
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.launchers import LaunchCommand, plan_launch
from expcompile.plan.launch.preflight_checks import plan_checks, switched_on
from expcompile.plan.launch.process_layout import plan_process_layout
from expcompile.plan.launch.program import UNIT_DIR, SweepVariables, config_text, plan_program
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.meta_keys import StageOnly
from expcompile.yaml.nodes import Map
from expcompile.yaml.words import Expression, shown, word


def plan_one_launch(
    config: ResolvedConfig,
    id: str,
    sweep_variables: SweepVariables | None = None,
    stage: StageOnly | None = None,
    stage_node: Map | None = None,
) -> LaunchPlan:
    sweep_variables, layout, environment = sweep_variables or {}, plan_process_layout(config), plan_environment(config)
    container = None
    if config.settings.env.container:
        from expcompile.plan.launch.containers import plan_container

        container = plan_container(config, environment)
    launch = plan_launch(config, layout, plan_program(config, sweep_variables, layout.processes), environment)
    if config.unsure:
        launch = _guarded(launch, config, is_point=bool(sweep_variables))
    directives = plan_directives(config, layout, config.settings.launch.num_gpus)
    checks = plan_checks(config, environment, launch, container, directives)
    if layout.uses_srun or container:
        environment = exporting(environment, [shown(c.arguments[0]) for c in checks if c.kind == "variables"])
    launch_plan = LaunchPlan(
        id=id,
        config=config,
        layout=layout,
        environment=environment,
        container=container,
        launch=launch,
        checks=switched_on(checks, config),
        directives=directives,
        srun=plan_srun(config, layout, directives, whole_job=stage is None) if layout.uses_srun else [],
        config_text=config_text(config, sweep_variables) if config.program.style in ("file", "hydra") else None,
        hydra_file=config.hydra and (f"{PRIMARY}.yaml" if config.hydra.whole else f"{GROUP}/run.yaml"),
        sweep_variables=sweep_variables,
        fingerprint=fingerprint_of(inputs(config, layout.processes)),
        warnings=config.warnings,
        stage=stage,
        stage_node=stage_node,
    )
    if container:
        from expcompile.lint.output_folders import folders_written_to

        paths = [*container.paths, *map(word, folders_written_to(launch_plan))]
        launch_plan = launch_plan._replace(container=container._replace(paths=paths))
    return launch_plan._replace(warnings=[*config.warnings, *check_launch(launch_plan)])


def _guarded(launch: LaunchCommand, config: ResolvedConfig, is_point: bool) -> LaunchCommand:
    """An app that is not held to one job sweeps its own parameters."""
    is_one_job = is_point or (config.hydra is not None and config.hydra.is_multirun and not config.hydra.params)
    if not (unsure := [name for name in config.unsure if name != SWEEPER_PARAMS or is_one_job]):
        return launch
    path = word(UNIT_DIR, "/.guard", Expression("${PYTHONPATH:+:$PYTHONPATH}"))
    exports = [*launch.exports, ("EXPCOMPILE_UNSURE", word(" ".join(unsure))), ("PYTHONPATH", path)]
    return launch._replace(exports=exports, has_guard=True)
