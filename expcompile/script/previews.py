"""The short texts that the printing commands give."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import UsageError
from expcompile.hydra_app.check_command import check_app_command
from expcompile.hydra_app.detection import GROUP
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.launch.environment import has_mask
from expcompile.plan.launch.launch_plan import LaunchPlan, digest
from expcompile.plan.launch.launchers import plan_launch
from expcompile.plan.launch.program import config_text, config_with_slots, plan_program
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.script.quoting import comment, one_line, quote
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.words import Word, expanded, filled, literal, shown, word, words
from expcompile.yaml.writer import to_yaml


class Command(NamedTuple):
    text: str
    files: dict[Path, str]  # that it needs


def sample_values(plan: Plan, step: LaunchPlan) -> dict[str, str]:
    """A sweep's first point stands for the others."""
    values = plan.tasks[0].values if step.sweep_variables else ()
    return dict(zip(step.variable_names, values, strict=True))


def standalone_command(plan: Plan, step: LaunchPlan, values: dict[str, str], config_path: str | None = None) -> Command:
    experiment, files = step.config, {}
    path = Path(os.path.abspath(config_path)) if config_path else None
    if step.config_text and path is None:
        text = shown(filled(step.config_text, values))
        name = "run" if step.hydra_file else folder_name(experiment.settings.name)
        path = Path(experiment.output_dir, "configs", f"{name}_{digest(text)}.yaml")
        if step.hydra_file:
            path = path.parent / GROUP / path.name
        files[path] = text
    program = plan_program(experiment, step.sweep_variables, step.layout.processes, path or Path())
    command = plan_launch(experiment, step.layout, program, step.environment).command
    if step.container:
        from expcompile.script.container_command import in_container

        command = in_container(step.container, step.environment, command)
    return Command(one_line(filled(item, values) for item in command), files)


def pipeline_commands(plan: Plan, units: list[Task]) -> Iterator[Command]:
    """A line to paste for each of these stages and workers, with its folder, its variables and its pin."""
    from expcompile.plan.pipeline.workers import lanes

    for step in plan.launch_plans:
        assert step.stage
        if not (own := [unit for unit in units if unit.launch_id == step.id]):
            continue
        where = ", in each of srun's tasks" if step.srun else ""
        set_up = "; ".join(f"{item.kind} {shown(item.value)}" for item in step.environment.set_up)
        yield Command(f"# stage {step.stage.name}{where}" + (set_up and f", after this set-up: {comment(set_up)}"), {})
        if not step.stage.workers:
            yield _stage_command(plan, step, {}, None)
        pins = [_pin(step, lane) for lane in lanes(step)]
        for worker in (int(unit.values[0]) for unit in own if step.stage.workers):
            pin = pins[worker % len(pins)]
            facts = {"ID": str(worker), "COUNT": str(step.stage.workers), "GPU": pin}
            command = _stage_command(plan, step, {f"EXPCOMPILE_WORKER_{k}": v for k, v in facts.items()}, pin)
            is_queued = pin and worker >= len(pins)
            yield command._replace(text=f"{command.text}  # or on the GPU that is free first") if is_queued else command


def _pin(step: LaunchPlan, lane: tuple[int, ...]) -> str:
    """As lib/pin.sh would choose in the caller's environment."""
    assert step.stage
    mask = step.environment.mask or ""
    allowed = step.config.settings.launch.local.gpu_ids
    if allowed and not step.stage.gpu_ids:
        return ",".join(str(allowed[gpu % len(allowed)]) for gpu in lane)
    callers = os.environ.get(mask if mask in os.environ else "CUDA_VISIBLE_DEVICES", "")
    given = [gpu for gpu in callers.split(",") if gpu and has_mask(mask, os.environ)]
    counts_within = not step.stage.gpu_ids or "SLURM_JOB_ID" in os.environ
    return ",".join(given[gpu] if counts_within and gpu < len(given) else str(gpu) for gpu in lane)


def _stage_command(plan: Plan, step: LaunchPlan, facts: dict[str, str], pin: str | None) -> Command:
    mask, known = step.environment.mask, dict(facts)
    assigned = {name: word(value) for name, value in facts.items() if step.config_text}  # its config may read them
    for name, value in exports(plan, step):
        assigned[name] = filled(value, known)
        # The shell expands a command's words before it makes the assignments in front of them.
        if (text := literal(assigned[name])) is not None:
            known[name] = text
    if mask and pin:
        assigned.pop(mask, None)
        assigned[mask] = word(pin)
    command = standalone_command(plan, step, known)
    text = " ".join([*(f"{name}={quote(value)}" for name, value in assigned.items()), command.text])
    workdir = step.config.program.workdir
    return command._replace(text=text if literal(workdir) == os.getcwd() else f"(cd {quote(workdir)} && {text})")


def exports(plan: Plan, step: LaunchPlan) -> list[tuple[str, Word]]:
    """Without the default mask if the caller has one."""
    environment, values = step.environment, sample_values(plan, step)
    allowed = () if "SLURM_JOB_ID" in os.environ else step.config.settings.launch.local.gpu_ids
    result = []
    for name, value in environment.exports:
        if name != environment.mask or value != environment.default_mask:
            result.append((name, filled(value, values)))
        elif allowed:
            result.append((name, word(",".join(map(str, allowed[: step.gpus])))))
        elif not has_mask(name, os.environ):
            result.append((name, word(expanded(value))))
    return result


def export_lines(plan: Plan, step: LaunchPlan) -> str:
    return "\n".join(f"export {name}={quote(value)}" for name, value in exports(plan, step))


def env_args(step: LaunchPlan) -> str:
    env = step.config.settings.env
    return one_line([env.conda_env or word("-"), *words(*env.modules)])


def slurm_values(directives: dict[str, str | bool], gpus: int) -> dict[str, str]:
    options = ("job-name", "partition", "nodes", "ntasks-per-node", "cpus-per-task", "gpus-per-node", "time")
    known = {**directives, "gpus-per-node": str(gpus)}
    return {option.upper().replace("-", "_"): str(known.get(option, "")) for option in options}


def assignments(values: dict[str, str]) -> str:
    return "\n".join(f"{name}={quote(value) if value else ''}" for name, value in values.items())


def point_lines(units: list[Task]) -> str:
    return "\n".join(f"{unit.point_id}  {comment(unit.label)}" for unit in units)


def content(plan: Plan, step: LaunchPlan, compose: bool, resolve: bool) -> str:
    experiment, values = step.config, sample_values(plan, step)
    hydra = experiment.hydra
    if not (resolve or (compose and hydra)):
        return shown(filled(config_text(experiment, step.sweep_variables), values))
    if hydra and hydra.composed is None:
        command = check_app_command(plan.config.document, bool(step.sweep_variables))
        raise UsageError(f"only the app can compose this config: {hydra.not_composed}. Try {command}.")
    tree = hydra.composed if hydra and hydra.composed else experiment.content
    text = shown(filled(config_with_slots(tree, step.sweep_variables), values))
    for interpolation, slot in step.sweep_variables.items():  # within the text of an argument such as `out=runs/${lr}`
        text = text.replace(interpolation, values[slot.variable.name])
    if not resolve:
        return text
    from expcompile.settings.partial_resolution import resolved

    return to_yaml(resolved(parse_mapping(text, tree.at, [])))


def setting(step: LaunchPlan, name: str) -> str:
    section, _, key = name.partition(".")
    decided = {"launch.site": step.config.profile.name, "launch.launcher": step.layout.launcher}
    value: Any = step.config.settings
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else getattr(value, part, None)
    if section == "slurm":
        value = step.directives.get(key.replace("_", "-"))
    if name == "env.modules" or name.endswith(".gpu_ids"):
        value = " ".join(map(str, value or ()))
    text = shown(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return decided.get(name) or (text.lower() if isinstance(value, bool) else text)


def data_files(plan: Plan) -> list[str]:
    paths = [needed.path for needed in plan.config.paths] if plan.kind == "pipeline" else []
    for step in plan.launch_plans:
        own = [needed.path for needed in step.config.paths]
        paths += [filled(path, values) for values in plan.point_values(step, own) for path in own]
    return list(dict.fromkeys(map(shown, paths)))
