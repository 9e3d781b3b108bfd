"""What a run's record says before the run starts. Python and the script both write it from here."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from expcompile.plan.fingerprint import job_variables, portable
from expcompile.plan.launch.launch_plan import digest
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.tasks import RECORD_FORMAT
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.meta_keys import WRAPPER
from expcompile.sites.profiles import BUNDLED
from expcompile.snapshot.permissions import closed_for
from expcompile.snapshot.project import code_folder
from expcompile.yaml.nodes import (
    KeyPath,
    Map,
    Node,
    Seq,
    dotted,
    from_python,
    map_of,
    merged,
    strings,
    with_value,
)
from expcompile.yaml.references import escape
from expcompile.yaml.words import Var, Word, expanded
from expcompile.yaml.writer import to_yaml


def fixed_record(plan: Plan, parts: list[JobScript]) -> dict[str, Any]:
    experiment = plan.config
    document = experiment.document
    return {
        "format": RECORD_FORMAT,
        "name": experiment.settings.name,
        "kind": plan.kind,
        "source": None if document.file.startswith("<") else os.path.abspath(document.file),
        "overrides": list(document.overrides),
        "site": experiment.profile.name,
        **({} if experiment.profile.path.parent == BUNDLED else {"site_file": str(experiment.profile.path)}),
        "workdir": expanded(experiment.program.workdir),
        "code": str(code_folder(experiment)),
        "snapshot": str(plan.snapshot.copy) if plan.snapshot else None,
        **_closed(plan),
        "max_array_size": experiment.profile.site.max_array_size,
        "env_read": {k: v for e in (experiment, *(s.config for s in plan.launch_plans)) for k, v in e.env_read.items()},
        **_app_configs(plan),
        **({"variables": found} if (found := _variables(plan)) else {}),
        **plan.remembered,
        "parts": [
            {
                "script": part.script,
                "steps": [step.id for step in part.launch_plans],
                "mode": part.mode,
                "pack": part.pack,
                "max_parallel": part.max_parallel,
                "fingerprint": part.launch_plans[0].fingerprint if plan.kind == "single" else "",
                "srun": any(step.srun or plan.kind == "sweep" for step in part.launch_plans),  # the script calls it
                "options": part.directives,
            }
            for part in parts
        ],
    }


def _app_configs(plan: Plan) -> dict[str, Any]:
    apps = (step.config.hydra for step in plan.launch_plans if not plan.config.settings.launch.snapshot)
    paths = {path for hydra in apps if hydra for path in hydra.config_paths}
    return {"config_paths": sorted(paths)} if paths else {}


def _variables(plan: Plan) -> dict[str, str | None]:
    names = {name for step in plan.launch_plans for name in job_variables(step.config)}
    return variable_digests(sorted(names), expanded(plan.config.program.workdir))


def variable_digests(names: Iterable[str], workdir: str) -> dict[str, str | None]:
    """What these variables hold here. The values stay out of the record, which a printed script carries."""
    values = {name: os.environ.get(name) for name in names}
    return {name: value and digest(portable(json.dumps(value), workdir)) for name, value in values.items()}


def _closed(plan: Plan) -> dict[str, int]:
    """The permission bits that the run's files go without, if its sources are private."""
    closed = closed_for([plan.config, *(step.config for step in plan.launch_plans)], plan.config.output_dir)
    return {"closed": closed} if closed else {}


def equivalent_file(plan: Plan, with_content: bool) -> str:
    """The experiment as a file that means the same wherever it is saved, with the overrides applied."""
    experiment = plan.config
    document = experiment.document
    meta = _as_read(document.meta, (), experiment) if plan.kind != "sweep" else document.meta
    assert isinstance(meta, Map)
    program, hydra = experiment.program, experiment.hydra
    fixed: dict[str, Any] = {"workdir": _as_setting(program.workdir), "site": _site_reference(experiment)}
    if program.script and not experiment.old_form and "script" not in meta.section("launch").entries:
        fixed["script"] = _as_setting(program.script)
    if hydra and hydra.changes and plan.kind == "single":
        fixed["args"] = list(map(_as_setting, hydra.arguments.around((change.text,) for change in hydra.changes)))
    top = map_of({"name": escape(experiment.settings.name), "launch": fixed}, meta.at)
    meta = merged(merged(top, _with_absolute_scripts(meta, document.folder)), top)
    root = with_value(Map({}, meta.at, {}), [WRAPPER], meta) if document.wrapped else meta
    content = document.content if plan.kind == "sweep" or hydra else experiment.content
    return to_yaml(merged(root, content) if with_content else root)


def _site_reference(experiment: ResolvedConfig) -> str:
    """A profile that was named by its file cannot be found by its name."""
    profile = experiment.profile
    return escape(profile.name if profile.path.parent == BUNDLED else str(profile.path))


def _with_absolute_scripts(meta: Map, folder: Path) -> Map:
    for path, node in strings(meta):
        if re.fullmatch(r"launch\.(stages\.\d+\.)?(script|workdir)", dotted(path)) and not node.text.startswith(
            ("~", "${")
        ):
            meta = with_value(meta, path, from_python(os.path.join(escape(str(folder)), node.text), node.at))
    return meta


def _as_read(node: Node, path: KeyPath, experiment: ResolvedConfig) -> Node:
    """Values in their one spelling, so that the script does not depend on how they were typed."""
    value = experiment.values.get(dotted(path))
    if isinstance(node, Map):
        return node._replace(entries={k: _as_read(v, (*path, k), experiment) for k, v in node.entries.items()})
    if path[-2:-1] == ("setup",) or path[-1:] in (("description",), ("setup",)):
        return node if isinstance(node, Seq) else from_python(node.text, node.at)
    if isinstance(value, str | int | float):
        return from_python(escape(value) if isinstance(value, str) else value, node.at)
    if path == ("env", "modules") and value:
        return from_python([escape(module) for module in value], node.at)
    if isinstance(node, Seq):
        return Seq([_as_read(item, (*path, index), experiment) for index, item in enumerate(node.items)], node.at)
    return node


def _as_setting(path: Word) -> str:
    return "".join(f"${{{part.name}}}" if isinstance(part, Var) else escape(str(part)) for part in path)
