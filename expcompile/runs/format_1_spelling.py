"""A launch as format 1 spelt it, where today's words are others but give the program the same values."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from expcompile.errors import ConfigError
from expcompile.hydra_app.composition import CannotCompose, compose, is_group
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.pipeline.workers import WORKER
from expcompile.plan.sweep.planner import variable_names, with_point
from expcompile.plan.sweep.points import bare, cell
from expcompile.resolve.config import resolve
from expcompile.resolve.flags import ProgramArguments
from expcompile.resolve.program import modules_of
from expcompile.runs.changed_configs import parsed
from expcompile.settings.arguments import Arguments, with_values
from expcompile.settings.experiment_file import Assignment
from expcompile.settings.field_types import JobText, Reader
from expcompile.settings.interpolation import Found, Interpolator, NeedsValue
from expcompile.settings.meta_keys import Settings
from expcompile.settings.secrets import is_surely_secret
from expcompile.settings.sections import Record
from expcompile.source.parsers import bare_flag
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, find, from_python, to_python, with_value
from expcompile.yaml.references import escape
from expcompile.yaml.words import Word, literal, word

# `TrainingArguments` has these off by default. TRL switches some of them on.
_OFF_IN_THE_TRAINER = (
    r"--(do_(train|eval|predict)|[bf][fp]16(_full_eval)?|gradient_checkpointing|push_to_hub|overwrite_output_dir"
    r"|load_best_model_at_end|group_by_length|torch_compile|use_cpu|save_only_model|dataloader_drop_last)"
)


class _Interpolator(Interpolator):
    """Format 1 read every `oc.env` when compiling, secret or not, and put a value into a text as it was typed."""

    env_then: Mapping[str, str | None]
    is_stage: bool

    def _joined(self, node: Node, path: KeyPath) -> Word:
        # A stage must find what an earlier one wrote, so to a pipeline `runs/1e-3` is not `runs/0.001`.
        return super()._joined(node, path) if self.is_stage else self.word(node, path)

    def _variable(self, name: str, default: Found | None, node: Scalar, path: KeyPath) -> Found | Word:
        found = super()._variable(name, default, node, path)
        if name not in self.secrets or name not in self.env_then:
            return found
        then = self.env_then[name]
        if then != os.environ.get(name) and not is_surely_secret(name, then or None):
            return found  # a new token changes no result, but what only looks like one may
        return (default or found) if then is None else Found(from_python(escape(then), node.at), path)


class _Arguments(ProgramArguments):
    """Format 1 gave the bare flag for true, nothing for false, and any other word as it was."""

    def _scalar(self, reader: Reader, node: Scalar, name: str, path: KeyPath, flag: str) -> list[Word]:
        option = self.option(flag)
        # `type=bool` took "0" for true, and so did a bare switch whose parser passes over stray words.
        is_misread = option and (option.on == (option.flag, "True") or self.shown.may_leave_flags())
        if isinstance(node.value, bool) or is_misread:
            return super()._scalar(reader, node, name, path, flag)
        return with_values(flag, [JobText().read(reader, node, name, path)])

    def switch(self, node: Node, name: str, flag: str, truth: bool, may_leave_out: bool = False) -> list[Word]:
        today = super().switch(node, name, flag, truth, may_leave_out)
        if not isinstance(to_python(node), bool):
            return today
        if not truth:
            return [] if self._is_off_by_default(flag) else today
        is_own = today and bare_flag((literal(today[0]) or "").partition("=")[0]) == bare_flag(flag)
        return [word(flag)] if is_own and self.parser.library != "argparse" else today

    def _is_off_by_default(self, flag: str) -> bool:
        if option := self.option(flag):
            return option.default is False
        is_known = self.parser.library == "transformers" and re.fullmatch(_OFF_IN_THE_TRAINER, flag)
        return bool(is_known) and not any(re.search(r"\btrl\b", m.text) for m in modules_of(self.program, self.command))


def respelt(step: LaunchPlan, swept: Collection[str], record: Mapping[str, Any]) -> LaunchPlan:
    """`swept` are the keys of its points. The result is only good for working out a fingerprint."""
    compiled: set[str] = set()
    names = variable_names(swept)
    while True:
        try:
            return _read_again(_with_table(step, {k: v for k, v in names.items() if v not in compiled}), step, record)
        except NeedsValue as need:
            if need.variable in compiled:
                return step
            compiled.add(need.variable)
        except ConfigError:
            return step


def _with_table(step: LaunchPlan, names: dict[str, str]) -> LaunchPlan:
    """Format 1 took a plain value from the sweep's table even where its spelling is now compiled."""
    document, app = step.config.document, step.config.program.app
    given = [change for change in document.content_overrides if isinstance(change, Assignment)]
    in_meta = ((key, document.meta_key(key) or ()) for key in names)
    nodes = [(key, find(document.meta, path)) for key, path in in_meta if {"args", "vars"} & {*path[:-1]}]
    point = tuple(cell(key, node) for key, node in (*given, *nodes) if node)
    names = {one.key: names[bare(one.key)] for one in point if one.form and bare(one.key) in names}
    filled = [i for i, one in enumerate(point) if one.key in names and not is_group(app, bare(one.key))]
    if not filled:
        return step
    others = tuple(change for change in document.content_overrides if not isinstance(change, Assignment))
    document, slots = with_point(document._replace(content_overrides=others), point, filled, names)
    slots = {**step.sweep_variables, **slots}
    document = document.with_meta(("launch", "parser"), from_python("plain", document.meta.at))
    config = resolve(document, {text[2:-1]: word(slot.variable) for text, slot in slots.items()})
    return step._replace(config=config, sweep_variables=slots)


def _read_again(step: LaunchPlan, today: LaunchPlan, record: Mapping[str, Any]) -> LaunchPlan:
    config, launch = step.config, today.config.settings.launch
    if step.stage and not launch.config_style and _content_changes_nothing(step, record.get("created", 0)):
        config = config._replace(hydra=None, program=config.program._replace(style="none"), variables={})
    if config.hydra and isinstance(file := parsed(record.get("file") or ""), Map):
        config = config._replace(content=_with_folders_of(file, config.content))
    provided = {text[2:-1]: word(slot.variable) for text, slot in step.sweep_variables.items()}
    references = _Interpolator(config.root, WORKER if step.stage else provided)
    references.env_then, references.is_stage = record.get("env_read", {}), bool(step.stage)
    reader, path = Reader(references), config.document.meta_path
    answer = config.document.answers.get(config.program.key, {})
    arguments = _Arguments(config.program, launch, answer, [], [])
    settings = reader.read(Record(Settings), with_value(config.meta, ("launch", "args"), None), "", path)
    node, kind = find(config.meta, ("launch", "args")), Arguments() if today.config.hydra else arguments
    args = [*((node and reader.read(kind, node, "launch.args", (*path, "launch", "args"))) or ())]
    if config.old_form:
        args += arguments.falses(config.content, references)
        args += [added for added in launch.args[-1:] if added == word("--distributed") and added not in args]
    flags = arguments.flags(reader, config.content, "", (), "") if config.program.style == "flags" else []
    reader.raise_problems()
    settings = settings.replace(launch=settings.launch.replace(args=tuple(args)))
    return step._replace(config=config._replace(settings=settings, flags=tuple(flags)))


def _with_folders_of(file: Map, content: Map) -> Map:
    """A file's `hydra.run` and `hydra.sweep` had no effect. They have now, so its user may have had to change them."""
    then, now = (to_python(tree.section("hydra").without("run", "sweep")) for tree in (file, content))
    if then != now:
        return content
    keys = list(file.entries)
    if "hydra" not in keys:
        return content.without("hydra")
    later = [key for key in keys[keys.index("hydra") :][1:] if key in content.entries]
    entries = content.without("hydra", *later).entries | {"hydra": file.entries["hydra"]}
    return content._replace(entries=entries | content.only(*later).entries)


def _content_changes_nothing(step: LaunchPlan, since: float) -> bool:
    """A stage that is a Hydra app got only its `args`, and nothing was kept of the app's own config."""
    hydra = step.config.hydra
    if not (hydra and hydra.composed and hydra.app.inspectable) or hydra.whole or "hydra" in hydra.content.entries:
        return False
    files = hydra.app.config_dir.rglob("*.yaml") if hydra.app.config_dir else ()
    if any(file.lstat().st_ctime > since for file in files):
        return False
    with suppress(ConfigError, CannotCompose):
        own = compose(hydra.app, hydra.content.only(), False, hydra._replace(changes=()).overrides).tree
        added = hydra.composed.without(*own.entries).entries
        texts = [module.text for module in modules_of(step.config.program, ())]
        is_read = any(re.search(rf"[\"'.]{re.escape(str(key))}\b", text) for key in added for text in texts)
        return not is_read and to_python(hydra.composed.without(*added)) == to_python(own)
    return False
