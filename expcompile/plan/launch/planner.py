"""From a resolved config to its launch plan."""

from expcompile.hydra_app.detection import GROUP, PRIMARY
from expcompile.lint.checks import check_launch
from expcompile.plan.fingerprint import fingerprint_of, inputs
from expcompile.plan.launch.directives import plan_directives, plan_srun
from expcompile.plan.launch.environment import exporting, plan_environment
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.launchers import plan_launch
from expcompile.plan.launch.preflight_checks import plan_checks, switched_on
from expcompile.plan.launch.process_layout import plan_process_layout
from expcompile.plan.launch.program import SweepVariables, config_text, plan_program
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.meta_keys import StageOnly
from expcompile.yaml.nodes import Map
from expcompile.yaml.words import shown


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
    return launch_plan._replace(warnings=[*config.warnings, *check_launch(launch_plan)])
