"""The short texts that the printing commands give."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.bundled import TEMPLATES
from expcompile.errors import UsageError
from expcompile.hydra_app.check_command import check_app_command
from expcompile.hydra_app.detection import GROUP
from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.launch.directives import folder_name
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.launchers import plan_launch
from expcompile.plan.launch.program import config_text, config_with_slots, plan_program
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.program import modules_of
from expcompile.script.jinja import ask_bash
from expcompile.script.quoting import comment, one_line, quote
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.words import Word, expanded, filled, literal, shown, word, words
from expcompile.yaml.writer import to_yaml

_GUARD = 'export EXPCOMPILE_UNSURE=$1 PYTHONPATH=${0%/*}${PYTHONPATH:+:$PYTHONPATH}\nshift\nexec "$@"\n'


class StageSummary(NamedTuple):
    name: str
    launcher: str
    nodes: int
    gpus: int
    workers: int


class Command(NamedTuple):
    text: str
    files: dict[Path, str]  # that it needs


def sample_values(plan: Plan, launch_plan: LaunchPlan) -> dict[str, str]:
    """A sweep's first point stands for the others."""
    values = plan.tasks[0].values if launch_plan.sweep_variables else ()
    return dict(zip(launch_plan.variable_names, values, strict=True))


def standalone_command(
    plan: Plan, launch_plan: LaunchPlan, values: dict[str, str], config_path: str | None = None
) -> Command:
    config, files = launch_plan.config, {}
    path = Path(os.path.abspath(config_path)) if config_path else None
    if launch_plan.config_text and path is None:
        text = shown(filled(launch_plan.config_text, values))
        name = "run" if launch_plan.hydra_file else folder_name(config.settings.name)
        path = Path(config.output_dir, "configs", f"{name}_{fingerprint_of(text)}.yaml")
        if launch_plan.hydra_file:
            path = path.parent / GROUP / path.name
        files[path] = text
    program = plan_program(config, launch_plan.sweep_variables, launch_plan.layout.processes, path or Path())
    command = plan_launch(config, launch_plan.layout, program, launch_plan.environment).command
    if launch_plan.launch.has_guard and _is_parsed_elsewhere(config):
        folder = Path(config.output_dir, "configs", "guard")
        files[folder / "sitecustomize.py"] = (TEMPLATES / "lib" / "value_guard.py").read_text(encoding="utf-8")
        files[folder / "guard.sh"] = _GUARD
        unsure = dict(launch_plan.launch.exports)["EXPCOMPILE_UNSURE"]
        command = [*words("bash", str(folder / "guard.sh")), unsure, *command]
    if launch_plan.container:
        from expcompile.script.container_command import in_container

        command = in_container(launch_plan.container, launch_plan.environment, command)
    return Command(one_line(filled(item, values) for item in command), files)


def _is_parsed_elsewhere(config: ResolvedConfig) -> bool:
    """Any other program's command stays short: it is not here, imports no package, or reads `sys.argv` itself."""
    modules = list(modules_of(config.program, config.settings.launch.command))
    names = {name.partition(".")[0] for module in modules for name in module.import_names}
    own = (re.sub(r"(main|cli|run|pars|args)\w*\(sys\.argv", "", module.text) for module in modules)
    return bool(names - {"", *sys.stdlib_module_names}) and not any("sys.argv" in text for text in own)


def pipeline_commands(plan: Plan, tasks: list[Task]) -> Iterator[Command]:
    """A line to paste for each of these stages and workers, with its folder, its variables and its pin."""
    from expcompile.plan.pipeline.workers import lanes

    for launch_plan in plan.launch_plans:
        assert launch_plan.stage
        if not (own := [task for task in tasks if task.launch_id == launch_plan.id]):
            continue
        where = ", in each of srun's tasks" if launch_plan.srun else ""
        set_up = "; ".join(f"{item.kind} {shown(item.value)}" for item in launch_plan.environment.set_up)
        after = set_up and f", after this set-up: {comment(set_up)}"
        yield Command(f"# stage {launch_plan.stage.name}{where}{after}", {})
        if not launch_plan.stage.workers:
            yield _stage_command(plan, launch_plan, {}, None)
        pins = _pins(launch_plan, lanes(launch_plan))
        for worker in (int(task.values[0]) for task in own if launch_plan.stage.workers):
            pin = pins[worker % len(pins)]
            facts = {"ID": str(worker), "COUNT": str(launch_plan.stage.workers), "GPU": pin}
            command = _stage_command(plan, launch_plan, {f"EXPCOMPILE_WORKER_{k}": v for k, v in facts.items()}, pin)
            is_queued = pin and worker >= len(pins)
            yield command._replace(text=f"{command.text}  # or on the GPU that is free first") if is_queued else command


def _pins(launch_plan: LaunchPlan, lanes: Sequence[tuple[int, ...]]) -> list[str]:
    """The GPUs of the workers that run at once."""
    assert launch_plan.stage
    allowed = launch_plan.config.settings.launch.local.gpu_ids
    if allowed and not launch_plan.stage.gpu_ids:  # the dispatcher will choose among these
        return [",".join(str(allowed[gpu % len(allowed)]) for gpu in lane) for lane in lanes]
    numbers = [",".join(map(str, lane)) for lane in lanes]
    arguments = launch_plan.environment.mask or "", "ids" if launch_plan.stage.gpu_ids else "positions", *numbers
    return ask_bash(["pin.sh", "lanes.sh"], r'pin_lanes "$@"; printf "%s\0" "${lane_gpus[@]}"', *arguments) or numbers


def _stage_command(plan: Plan, launch_plan: LaunchPlan, facts: dict[str, str], pin: str | None) -> Command:
    mask, known = launch_plan.environment.mask, dict(facts)
    assigned = {name: word(text) for name, text in facts.items() if launch_plan.config_text}  # which may read them
    for name, value in exports(plan, launch_plan):
        assigned[name] = filled(value, known)
        # The shell expands a command's words before it makes the assignments in front of them.
        if (text := literal(assigned[name])) is not None:
            known[name] = text
    if mask and pin:
        assigned.pop(mask, None)
        assigned[mask] = word(pin)
    command = standalone_command(plan, launch_plan, known)
    text = " ".join([*(f"{name}={quote(value)}" for name, value in assigned.items()), command.text])
    workdir = launch_plan.config.program.workdir
    return command._replace(text=text if literal(workdir) == os.getcwd() else f"(cd {quote(workdir)} && {text})")


def exports(plan: Plan, launch_plan: LaunchPlan) -> list[tuple[str, Word]]:
    """Without the default mask if the caller has one. HIP falls back on CUDA's mask."""
    environment, values = launch_plan.environment, sample_values(plan, launch_plan)
    allowed = () if "SLURM_JOB_ID" in os.environ else launch_plan.config.settings.launch.local.gpu_ids
    hip_takes_cudas = "CUDA_VISIBLE_DEVICES" in os.environ and "ROCR_VISIBLE_DEVICES" not in os.environ
    result = []
    for name, value in environment.exports:
        if name != environment.mask or value != environment.default_mask:
            result.append((name, filled(value, values)))
        elif allowed:
            result.append((name, word(",".join(map(str, allowed[: launch_plan.gpus])))))
        elif name not in os.environ and not (name == "HIP_VISIBLE_DEVICES" and hip_takes_cudas):
            result.append((name, word(expanded(value))))
    return result


def export_lines(plan: Plan, launch_plan: LaunchPlan) -> str:
    return "\n".join(f"export {name}={quote(value)}" for name, value in exports(plan, launch_plan))


def env_args(launch_plan: LaunchPlan) -> str:
    env = launch_plan.config.settings.env
    return one_line([env.conda_env or word("-"), *words(*env.modules)])


def slurm_values(directives: dict[str, str | bool], gpus: int) -> dict[str, str]:
    options = ("job-name", "partition", "nodes", "ntasks-per-node", "cpus-per-task", "gpus-per-node", "time")
    known = {**directives, "gpus-per-node": str(gpus)}
    return {option.upper().replace("-", "_"): str(known.get(option, "")) for option in options}


def assignments(values: dict[str, str]) -> str:
    return "\n".join(f"{name}={quote(value) if value else ''}" for name, value in values.items())


def content(plan: Plan, launch_plan: LaunchPlan, compose: bool, resolve: bool) -> str:
    config, values = launch_plan.config, sample_values(plan, launch_plan)
    hydra = config.hydra
    if not (resolve or (compose and hydra)):
        return shown(filled(config_text(config, launch_plan.sweep_variables), values))
    if hydra and hydra.composed is None:
        command = check_app_command(plan.config.document, bool(launch_plan.sweep_variables))
        raise UsageError(f"only the app can compose this config: {hydra.not_composed}. Try {command}.")
    tree = hydra.composed if hydra and hydra.composed else config.content
    text = shown(filled(config_with_slots(tree, launch_plan.sweep_variables), values))
    for reference, swept in launch_plan.sweep_variables.items():  # as in the argument `out=runs/${lr}`
        text = text.replace(reference, values[swept.variable.name])
    if not resolve:
        return text
    from expcompile.settings.partial_resolution import resolved

    return to_yaml(resolved(parse_mapping(text, tree.at, [])))


def setting(launch_plan: LaunchPlan, name: str) -> str:
    section, _, key = name.partition(".")
    decided = {"launch.site": launch_plan.config.profile.name, "launch.launcher": launch_plan.layout.launcher}
    value: Any = launch_plan.config.settings
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else getattr(value, part, None)
    if section == "slurm":
        value = launch_plan.directives.get(key.replace("_", "-"))
    if name == "env.modules" or name.endswith(".gpu_ids"):
        value = " ".join(map(str, value or ()))
    text = shown(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return decided.get(name) or (text.lower() if isinstance(value, bool) else text)


def data_files(plan: Plan) -> list[str]:
    paths = [needed.path for needed in plan.config.paths] if plan.stages else []
    for launch_plan in plan.launch_plans:
        own = [needed.path for needed in launch_plan.config.paths]
        paths += [filled(path, values) for values in plan.point_values(launch_plan, own) for path in own]
    return list(dict.fromkeys(map(shown, paths)))
