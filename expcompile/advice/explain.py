"""Each setting with its value and its origin, and the reasons for what the compiler chose."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from expcompile import Experiment
from expcompile.advice.graph import StageNode, stage_graph
from expcompile.errors import Location
from expcompile.hydra_app.overrides import read_change
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.layers import DEFAULT
from expcompile.settings.arguments import Arguments
from expcompile.settings.field_types import JobText, Kind, ListOf, MappingOf
from expcompile.settings.meta_keys import META_KEYS
from expcompile.settings.sbatch_options import SbatchOptions, setting_of
from expcompile.settings.sections import Record, Section
from expcompile.yaml.nodes import Map, Scalar, Seq, find, to_python, walk
from expcompile.yaml.words import shown

# The settings that each generated sbatch option is made from.
_MADE_FROM = {
    "job-name": "`name`",
    "output": "`name`",
    "nodes": "`launch.num_nodes`",
    "ntasks-per-node": "the launcher",
    "cpus-per-task": "the site's CPU count",
    "requeue": "`launch.requeue`",
    "signal": "`launch.requeue`",
    "open-mode": "expcompile, so that a requeued job keeps its log",
}
_TRANSLATED = ("launch.args", "launch.preflight", "launch.config_style")
_OF_THE_WHOLE = ("launch.stages", "launch.config_style")


class ExplainedSetting(NamedTuple):
    key: str
    value: Any  # as JSON has it
    at: Location
    note: str = ""

    @property
    def origin(self) -> str:
        """`default`, `site`, `file` or `override`."""
        return self.at.origin

    @property
    def source(self) -> str:
        """Where it came from, in words."""
        place = f"{self.at.file}:{self.at.line}" if self.at.line else self.at.file
        source = {"default": "default", "site": f"site {place}"}.get(self.origin, place)
        return f"{source}; {self.note}" if self.note else source

    def as_json(self) -> dict[str, Any]:
        file = self.at.file if self.origin in ("file", "site") else None
        place = {"origin": self.origin, "file": file, "line": self.at.line or None, "source": self.source}
        return {"key": self.key, "value": json.loads(json.dumps(self.value, default=repr, skipkeys=True)), **place}


class Decision(NamedTuple):
    what: str
    value: str
    reason: str


class Explanation(NamedTuple):
    choices: list[Decision]
    settings: list[ExplainedSetting]
    request: list[Decision]  # the sbatch options
    stages: dict[str, Explanation]  # each with the settings in which it differs from the file
    graph: Sequence[StageNode] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "choices": [choice._asdict() for choice in self.choices],
            "settings": [setting.as_json() for setting in self.settings],
            "request": [option._asdict() for option in self.request],
            "stages": {name: stage.as_json() for name, stage in self.stages.items()},
            **({"graph": [stage._asdict() for stage in self.graph]} if self.graph else {}),
        }


def explain(compiled: Experiment) -> Explanation:
    """Of a sweep, the first point is explained."""
    plan = compiled.plan.study.plain() if compiled.plan.study else compiled.plan
    whole = compiled.plan.config
    settings = _settings(whole)
    for change in (read_change(text) for text in whole.document.content_overrides if isinstance(text, str)):
        node = None if change.prefix == "~" else change.value
        settings.append(ExplainedSetting(change.key, node and to_python(node), change.at, "" if node else "removed"))
    terms = "".join(f"; `{kind}.{name}` applies" for kind, name in whole.profile.applied)
    choices = [Decision("site", whole.profile.name, whole.profile.reason + terms)]
    if study := compiled.plan.study:
        label = next(iter(study.labels.values()))
        choices.append(Decision("sweep", f"{len(study.points):,} points", f"this is the first, with {label}"))
    if plan.is_swept:
        first = plan.tasks[0]
        choices.append(Decision("sweep", f"{len(plan.tasks):,} points", f"this is the first, with {first.label}"))
        slots = (f"${{{slot.variable.name}}}" for slot in plan.launch_plans[0].sweep_variables.values())
        values = dict(zip(slots, first.values, strict=True))
        settings = [setting._replace(value=_filled(setting.value, values)) for setting in settings]
    if not plan.stages:
        only = plan.launch_plans[0]
        return Explanation([*choices, *_choices(only)], settings, list(_request(only)), {})
    shared = {setting.key: setting for setting in _settings(plan.config)}
    stages = {}
    for launch_plan in plan.launch_plans:
        assert launch_plan.stage
        own = [s for s in _settings(launch_plan.config) if s != shared.get(s.key) and s.key not in _OF_THE_WHOLE]
        stages[launch_plan.stage.name] = Explanation(list(_choices(launch_plan)), own, list(_request(launch_plan)), {})
    return Explanation(choices, settings, [], stages, stage_graph(compiled))


def _choices(launch_plan: LaunchPlan) -> Iterator[Decision]:
    config = launch_plan.config
    found, launch = config.program, config.settings.launch
    program = shown(found.script) if found.script else launch.module or " ".join(map(shown, launch.command))
    style_reason, launcher_reason = found.style_reason, launch_plan.layout.reason
    if config.old_form:
        style_reason = "the file has `train_args` or `entrypoint`, which become arguments"
        if config.values.get("launch.launcher", "python") != launch.launcher:
            launcher_reason = (
                "a `train_args` file has a task for each GPU on several nodes; an `entrypoint`, one process"
            )
    elif launch_plan.stage and config.at("launch.config_style").origin == "default":
        style_reason = "a stage gets no config unless it sets `config_style`"
    is_entrypoint = config.old_form and "entrypoint" in config.document.content.entries
    yield Decision("program", program, "`entrypoint.script` names it" if is_entrypoint else found.script_reason)
    yield Decision(
        "workdir", shown(found.workdir), "`launch.workdir` names it" if launch.workdir else "you called from it"
    )
    yield Decision("launcher", launch_plan.layout.launcher, launcher_reason)
    yield Decision("config style", found.style, style_reason)
    if hydra := config.hydra:
        yield Decision("config mode", "whole" if hydra.whole else "overlay", hydra.reason)


def _settings(config: ResolvedConfig) -> list[ExplainedSetting]:
    found = _of_section(config, config.settings, "", DEFAULT)
    return sorted(found, key=lambda setting: META_KEYS.index(setting.key.partition(".")[0]))


def _of_section(config: ResolvedConfig, section: Section, prefix: str, short: Location) -> Iterator[ExplainedSetting]:
    """`short` is where a lone value stands for the whole section."""
    origins = config.origins
    for key, field in section.fields.items():
        name, kind, value = prefix + key, field.kind, getattr(section, key)
        at = origins.get(name, short if value != field.default and not isinstance(value, Section) else DEFAULT)
        if isinstance(kind, Record) and value is not None:
            yield from _of_section(config, value, f"{name}.", at)
        elif isinstance(kind, SbatchOptions):
            for option, item in value.items():
                spelt = option.replace("-", "_")
                own = f"{name}.extra.{spelt}" if f"{name}.extra.{spelt}" in origins else f"{name}.{spelt}"
                yield ExplainedSetting(own, item, origins.get(own, at), _note(config, own, item))
        elif isinstance(kind, MappingOf) and value:
            yield from (
                ExplainedSetting(f"{name}.{key}", _plain(kind.value, item), origins.get(f"{name}.{key}", at))
                for key, item in value.items()
            )
        else:
            yield ExplainedSetting(name, _plain(kind, value), at, _note(config, name, value))


def _note(config: ResolvedConfig, name: str, value: Any) -> str:
    read, at = config.values.get(name), config.at(name)
    if config.old_form and isinstance(read, str | int) and value is not None and str(read) != str(value):
        return f"{read} there, adjusted for the `train_args` form"
    if config.old_form and name in _TRANSLATED:
        return "made from `train_args` or `entrypoint`"
    if name == "launch.num_gpus" and at.origin == "default" and config.settings.launch.device == "cpu":
        return "since `launch.device` is cpu"
    parts = walk(find(config.meta, name.split(".")) or config.meta.only())
    changes = dict.fromkeys(node.at.file for _, node in parts if node.at.origin == "override" and node.at != at)
    return f"in part from {', '.join(changes)}" if changes else ""


def _plain(kind: Kind, value: Any) -> Any:
    if isinstance(value, Scalar | Seq | Map):
        return to_python(value)
    if value is None:
        return None
    if isinstance(kind, JobText):
        return shown(value)
    if isinstance(kind, Arguments):
        return [shown(item) for item in value]
    if isinstance(kind, ListOf):
        return [_plain(kind.item, item) for item in value]
    if isinstance(value, Section):
        return {key: _plain(field.kind, getattr(value, key)) for key, field in value.fields.items()}
    return value


def _filled(value: Any, values: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    for reference, text in values.items() if isinstance(value, str) else ():
        value = value.replace(reference, text)
    return value


def _request(launch_plan: LaunchPlan) -> Iterator[Decision]:
    given = launch_plan.config.settings.slurm
    for option, value in launch_plan.directives.items():
        made_from = _MADE_FROM.get(option, "`launch.num_gpus`, as the site spells it")
        reason = f"`{setting_of(option)}`" if given.get(option) else made_from
        yield Decision(f"--{option}", "" if value is True else str(value), f"from {reason}")
