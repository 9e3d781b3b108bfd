"""What can come next on a command line. The shells' scripts only pass the line here and show the answer."""

import argparse
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from expcompile.api.sites import site_names
from expcompile.errors import ExpcompileError
from expcompile.settings import experiment_file
from expcompile.settings.field_types import Choice, Kind, Switch
from expcompile.settings.meta_keys import Settings
from expcompile.settings.sbatch_options import KINDS, SbatchOptions
from expcompile.settings.sections import Record, Section
from expcompile.yaml.nodes import Map, dotted, walk

Candidates = Mapping[str, str]  # each word, with a line about it
ParserFor = Callable[[str], argparse.ArgumentParser]


def complete(line: str, commands: Candidates, parser_for: ParserFor) -> Candidates:
    """`line` ends at the cursor. With no candidate, the shell offers files."""
    *before, current = _words(line)[1:] or [""]
    if before and before[0] not in commands:  # expcompile FILE COMMAND
        before[:2] = reversed(before[:2])
    if not before or before[0] not in commands:
        found: Candidates = {**commands, **({"--help": "", "--version": ""} if current.startswith("-") else {})}
    else:
        found = _arguments(parser_for(before[0]), before[1:], current)
    return {word: about for word, about in found.items() if word.startswith(current) and word.isprintable()}


def _words(line: str) -> list[str]:
    """The last is the word at the cursor, which may be empty or lack its closing quote."""
    for closer in ("", "'", '"'):
        try:
            *words, last = shlex.split(f"{line}\0{closer}")
        except ValueError:
            continue
        return [*words, last.removesuffix("\0")]
    return []


def _arguments(parser: argparse.ArgumentParser, before: list[str], current: str) -> Candidates:
    options = {name: action for action in parser._actions for name in action.option_strings}
    slots = [action for action in parser._actions if not action.option_strings]
    given: list[str] = []
    waiting: argparse.Action | None = None
    for index, word in enumerate(before):
        if word in options:
            waiting = options[word] if options[word].nargs != 0 else None
        elif waiting:
            waiting = None
        elif slots and isinstance(slots[0].choices, dict) and word in slots[0].choices:
            return _arguments(slots[0].choices[word], before[index + 1 :], current)
        elif word == "-" or not word.startswith("-"):
            given.append(word)
    name, equals, _ = current.partition("=")
    if equals and name in options:
        return {f"{name}={value}": about for value, about in _values(options[name]).items()}
    if current.startswith("-"):
        shown = {name: action for name, action in options.items() if action.help != argparse.SUPPRESS}
        return {name: (one.help or "").replace("%(default)s", str(one.default)) for name, one in shown.items()}
    if waiting:
        return _values(waiting)
    if given and slots and slots[-1].dest in ("overrides", "files"):
        # After `check FILE` comes another file more often than an override.
        return _overrides(given[0], current) if current or slots[-1].dest == "overrides" else {}
    is_open = given[len(slots) - 1 :] == [] or (slots and slots[-1].nargs in ("*", "+"))
    return _values(slots[min(len(given), len(slots) - 1)]) if slots and is_open else {}


def _values(action: argparse.Action) -> Candidates:
    if action.choices:
        return dict.fromkeys(map(str, action.choices), "")
    if action.dest == "site" or action.metavar == "SITE":
        return dict.fromkeys(site_names(Path.cwd()), "")
    if action.dest == "demo":
        from expcompile.advice.demos import demos

        return demos()
    if action.dest == "ignore":
        from expcompile.lint.catalogue import CODES

        return {code: entry.meaning for code, entry in CODES.items()}
    if action.metavar == "RUN":
        from expcompile.runs.lookup import list_runs

        return {run.id: "" for run in list_runs()[0]}
    return {}


def _overrides(file: str, current: str) -> Candidates:
    """Keys are offered a level at a time."""
    prefix, keys = "", {}
    try:
        if os.path.isfile(file := os.path.expanduser(file)):
            found = experiment_file.from_file(file)
            prefix = dotted((*found.meta_path, "")) if found.wrapped else ""
            leaves = (path for path, node in walk(found.content) if not isinstance(node, Map) and path != ("defaults",))
            keys = {f"{dotted(path)}=": "" for path in leaves if all(isinstance(key, str) for key in path)}
    except ExpcompileError:
        pass  # the meta keys can still be offered
    meta = {prefix + key: (kind, about) for key, kind, about in _meta_keys(Settings, "")}
    key, equals, _ = current.partition("=")
    if equals:
        kind = meta[key][0] if key in meta else None
        values = kind.choices if isinstance(kind, Choice) else ("true", "false") if type(kind) is Switch else ()
        return {f"{key}={value}": "" for value in (site_names(Path.cwd()) if key == f"{prefix}launch.site" else values)}
    keys |= {f"{key}=": about for key, (_, about) in meta.items()}
    cuts = {key: key.find(".", len(current)) + 1 for key in keys}
    return {key[:cut] if cut else key: "" if cut else keys[key] for key, cut in cuts.items()}


def _meta_keys(section: type[Section], prefix: str) -> Iterator[tuple[str, Kind, str]]:
    for key, field in section.fields.items():
        if isinstance(field.kind, Record):
            yield from _meta_keys(field.kind.section, f"{prefix}{key}.")
        elif isinstance(field.kind, SbatchOptions):
            yield from ((f"{key}.{name.replace('-', '_')}", kind, f"sbatch --{name}") for name, kind in KINDS.items())
        else:
            yield prefix + key, field.kind, field.doc
