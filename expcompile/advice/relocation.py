"""Saving an experiment into another folder, so that it still runs the same program in the same place."""

import os
import re

import expcompile
from expcompile import ConfigError, ExpcompileError, UsageError
from expcompile.advice.yaml_edits import with_setting
from expcompile.errors import Location
from expcompile.settings import experiment_file
from expcompile.yaml.files import decode
from expcompile.yaml.nodes import dotted, strings
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.references import escape
from expcompile.yaml.words import Word, shown
from expcompile.yaml.writer import plain_or_quoted

_FROM_THE_FILE = re.compile(r"launch\.((stages\.\d+\.)?(script|workdir)|site|extends(\.\d+)?)")


def moved(text: str, old: str, new: str) -> str:
    """`text`, which means something as the file `old`, for the file `new`."""
    before, after = (os.path.dirname(name) or "." for name in (old, new))
    try:
        found = experiment_file.split(parse_mapping(decode(text.encode(), old), Location(old), []), old, None, [])
    except ConfigError:
        return text
    if before == after:
        return text
    original = text
    for path, node in strings(found.meta):
        if not _FROM_THE_FILE.fullmatch(dotted(path)) or node.text.startswith(("/", "~", "${")):
            continue
        is_there, will_be_there = (os.path.exists(os.path.join(folder, node.text)) for folder in (before, after))
        # A site may be a name, and an upload may have been written for the folder that it is saved into.
        if is_there or not (will_be_there or path[-1] == "site"):
            value = os.path.relpath(os.path.join(escape(before), node.text), escape(after))
            value = f"./{value}" if path[-1] == "site" and "/" not in value else value
            text = with_setting(text, [*found.meta_path, *map(str, path)], plain_or_quoted(value))
    scripts = _scripts(original, old)
    if not scripts or not all(os.path.exists(shown(script)) for script in scripts) or _scripts(text, new) == scripts:
        return text
    if not found.meta.section("launch").only("script", "stages").entries:  # it was found by where the file lay
        script = escape(os.path.relpath(shown(scripts[0]), after))
        text = with_setting(text, [*found.meta_path, "launch", "script"], plain_or_quoted(script))
    if _scripts(text, new) != scripts:
        raise UsageError(f"from {after} the file would not find {shown(scripts[0])}; name it by its absolute path")
    return text


def _scripts(text: str, name: str) -> list[Word]:
    try:
        launch_plans = expcompile.load(name, text=text).plan.launch_plans
    except ExpcompileError:
        return []
    return [script for launch_plan in launch_plans if (script := launch_plan.config.program.script)]
