"""What a run's record and its config.yaml say before the run starts."""

import json
import os
from collections.abc import Iterable
from typing import Any

from expcompile.permissions import closed_for_plan
from expcompile.plan.fingerprint import fingerprint_of, job_variables, portable
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.tasks import TRIAL_LAUNCH_ID
from expcompile.record import RECORD_FORMAT, Digests, RunRecord, SavedScript
from expcompile.resolve.config import ResolvedConfig
from expcompile.settings.experiment_file import Document
from expcompile.settings.meta_keys import WRAPPER
from expcompile.sites.profiles import BUNDLED
from expcompile.yaml.nodes import KeyPath, Map, Node, Seq, dotted, from_python, map_of, merged, strings, with_value
from expcompile.yaml.references import escape
from expcompile.yaml.words import Var, Word, expanded
from expcompile.yaml.writer import to_yaml


def plan_record(plan: Plan, scripts: list[JobScript]) -> RunRecord:
    config, document = plan.config, plan.config.document
    configs, workdir = plan.configs, expanded(config.program.workdir)
    apps = filter(None, (one.hydra for one in configs[1:] if not config.settings.launch.snapshot))
    record = RunRecord(
        RECORD_FORMAT,
        config.settings.name,
        plan.kind,
        [_saved(script, plan) for script in scripts],
        source=None if document.file.startswith("<") else document.path,
        overrides=list(document.overrides),
        site=config.profile.name,
        site_file=None if config.profile.path.parent == BUNDLED else str(config.profile.path),
        workdir=workdir,
        config_paths=sorted({path for app in apps for path in app.config_paths}),
        env_read={name: value for one in configs for name, value in one.env_read.items()},
        variables=variable_digests(variables_of(plan), workdir),
        closed=closed_for_plan(plan, config.output_dir),
        max_array_size=config.profile.site.max_array_size,
        fingerprint="".join(task.fingerprint for task in plan.tasks[:1] if not task.folder),
        stages=stages_of(plan),
        answers=document.answers,
        search=plan.search.objective if plan.search else {},
        code=plan.code_folder,
        snapshot=str(plan.snapshot.copy) if plan.snapshot else None,
    )
    return record._replace(**plan.remembered)


def _saved(script: JobScript, plan: Plan) -> SavedScript:
    ids = [launch.id for launch in script.launch_plans] + [TRIAL_LAUNCH_ID] * bool(plan.search)
    calls_srun = any(launch.srun or (plan.is_swept and not plan.study) for launch in script.launch_plans)
    return SavedScript(script.script, ids, script.mode, script.pack, script.max_parallel, calls_srun, script.directives)


def stages_of(plan: Plan) -> dict[str, list[str]]:
    """The folder of each stage up to the last one that runs, with those of the stages that come before it."""
    if plan.graph:
        return {f"stages/{name}": [f"stages/{other}" for other in after] for name, after in plan.graph.items()}
    order = [folder for last in plan.tasks[-1:] if plan.stages for folder in (*last.after, last.parent or last.folder)]
    return {folder: order[:index] for index, folder in enumerate(order)}


def variables_of(plan: Plan) -> list[str]:
    """Those that its work takes from the caller's shell."""
    if plan.loops:
        return plan.loops.reads
    return sorted({name for launch in plan.launch_plans for name in job_variables(launch.config)})


def variable_digests(names: Iterable[str], workdir: str) -> Digests:
    """What these variables hold here. The values stay out of the record, which a printed script carries."""
    values = {name: os.environ.get(name) for name in names}
    return {name: value and fingerprint_of(portable(json.dumps(value), workdir)) for name, value in values.items()}


def equivalent_file(plan: Plan, with_content: bool) -> str:
    """The experiment as a file that means the same wherever it is saved, with the overrides applied."""
    config = plan.config
    document = config.document
    meta = document.meta if plan.is_swept else _as_read(document.meta, (), config)
    assert isinstance(meta, Map)
    program, hydra = config.program, config.hydra
    # A profile that was named by its file cannot be found by its name.
    site = config.profile.name if config.profile.path.parent == BUNDLED else str(config.profile.path)
    fixed: dict[str, Any] = {"workdir": _as_setting(program.workdir), "site": escape(site)}
    if program.script and not config.old_form and "script" not in meta.section("launch").entries:
        fixed["script"] = _as_setting(program.script)
    if hydra and hydra.changes and not plan.table_rows:
        fixed["args"] = list(map(_as_setting, hydra.arguments.around((change.text,) for change in hydra.changes)))
    top = map_of({"name": escape(config.settings.name), "launch": fixed}, meta.at)
    meta = merged(merged(top, _with_absolute_scripts(meta, document)), top)
    root = with_value(Map({}, meta.at, {}), [WRAPPER], meta) if document.wrapped else meta
    content = document.content if plan.is_swept or hydra else config.content
    if config.is_plain_yaml and not plan.is_swept:  # or a later override would not reach what refers to it
        content = config.root.only(*content.entries)
    return to_yaml(merged(root, content) if with_content else root)


def _with_absolute_scripts(meta: Map, document: Document) -> Map:
    for path, node in strings(meta):
        is_path = path[-1] in ("script", "workdir") and ("launch", "stages") in ((*path[:-1], "stages"), path[:-2])
        if is_path and not node.text.startswith(("~", "${")):
            folder = document.folder_of(node.at)
            meta = with_value(meta, path, from_python(os.path.join(escape(str(folder)), node.text), node.at))
    return meta


def _as_read(node: Node, path: KeyPath, config: ResolvedConfig) -> Node:
    """Values in their one spelling, so that the script does not depend on how they were typed."""
    value = config.values.get(dotted(path))
    if isinstance(node, Map):
        return node._replace(entries={k: _as_read(v, (*path, k), config) for k, v in node.entries.items()})
    if path[-2:-1] == ("setup",) or path[-1:] in (("description",), ("setup",)):
        return node if isinstance(node, Seq) else from_python(node.text, node.at)
    if isinstance(value, str | int | float):
        return from_python(escape(value) if isinstance(value, str) else value, node.at)
    if path == ("env", "modules") and value:
        return from_python([escape(module) for module in value], node.at)
    if isinstance(node, Seq):
        return Seq([_as_read(item, (*path, index), config) for index, item in enumerate(node.items)], node.at)
    return node


def _as_setting(path: Word) -> str:
    return "".join(f"${{{part.name}}}" if isinstance(part, Var) else escape(str(part)) for part in path)
