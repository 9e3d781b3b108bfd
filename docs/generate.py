"""Writes the reference pages from the code that they describe. With --check, fails if one is stale instead."""

from __future__ import annotations

import argparse
import inspect
import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import expcompile
from expcompile import errors
from expcompile.advice import check, explain, schema
from expcompile.api import clean, usage
from expcompile.cli import COMMANDS, parser_for
from expcompile.lint import catalogue
from expcompile.settings import field_types, meta_keys, sbatch_options, sections
from expcompile.sites import profile_format

Fields = dict[str, sections.Field]

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py from {}. Change that, and run the script. -->"
EXIT_CODES = {
    0: "Done.",
    errors.JobFailedError.exit_code: "The job failed, timed out or was cancelled. For `clean`, a named run stays.",
    errors.ConfigError.exit_code: "A bad call or a bad file. For `check`, any error; with `--strict`, any warning.",
    errors.PreflightError.exit_code: "Preflight, a check before the launch or the dry start failed.",
    errors.SlurmError.exit_code: "Slurm refused the request or would refuse it, or Slurm or a host is out of reach.",
    130: "Interrupted.",
    141: "The reader of the output went away.",
}


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (heading, *rows))
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(heading) + "|", *rest])


def takes(kind: field_types.Kind) -> str:
    if isinstance(kind, sections.Record):
        alone = ", or true" if kind.switchable else f", or its `{kind.shorthand}` alone" if kind.shorthand else ""
        return f"a mapping{alone}"
    if isinstance(kind, field_types.ListOf):
        return "a list of texts" if takes(kind.item) == "text" else f"a list, each {takes(kind.item)}"
    if isinstance(kind, field_types.MappingOf):
        return f"a mapping, each value {takes(kind.value)}"
    if isinstance(kind, field_types.Choice):
        return "one of " + ", ".join(f"`{choice}`" for choice in kind.choices)
    return kind.expects


def default(field: sections.Field) -> str:
    value = field.default
    if isinstance(value, tuple):
        value = "".join(value) if isinstance(field.kind, field_types.JobText) else ", ".join(map(str, value))
    if not isinstance(value, str | int | float) or value == "":
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def key_table(fields: Fields) -> str:
    rows = ((f"`{key}`", takes(field.kind), default(field), field.doc) for key, field in fields.items())
    return table(("Key", "Takes", "Default", "Meaning"), rows)


def key_sections(fields: Fields, prefix: str, level: str) -> Iterator[str]:
    """A table for each mapping among `fields`, without the keys that it shares with them."""
    for key, field in fields.items():
        kind, name = field.kind, prefix + key
        if isinstance(kind, field_types.ListOf | field_types.MappingOf):
            kind, name = (
                (kind.item, f"{name}[]") if isinstance(kind, field_types.ListOf) else (kind.value, f"{name}.NAME")
            )
        if not isinstance(kind, sections.Record):
            continue
        own = {k: inner for k, inner in kind.section.fields.items() if fields.get(k) is not inner}
        yield f"{level} `{name}`"
        if repeated := ", ".join(f"`{k}`" for k in kind.section.fields if k not in own):
            yield textwrap.fill(f"It shares these keys with the mapping that holds it: {repeated}.", 120)
        if own:
            yield key_table(own)
        if kind.required:
            yield f"It must have {' and '.join(f'`{k}`' for k in kind.required)}."
        yield from key_sections(own, f"{name}.", "###")


def sbatch_table() -> str:
    groups: dict[str, list[str]] = {}
    for option, kind in sorted(sbatch_options.KINDS.items()):
        what = "text, or a list that is joined by commas" if isinstance(kind, field_types.ListOf) else kind.expects
        what = "true, or text" if what == "text" else what
        groups.setdefault(what, []).append(f"`{option.replace('-', '_')}`")
    return table(("Takes", "Options"), ((what, ", ".join(options)) for what, options in groups.items()))


def keys_page() -> Iterator[str]:
    yield "# Keys"
    yield NOTICE.format("settings/meta_keys.py and sites/profile_format.py")
    yield (
        "These are the meta keys of an [experiment file](experiment-files.md). Where a key takes a list, one item may\n"
        "stand alone. `expcompile explain FILE` shows the values in force."
    )
    meta = {key: meta_keys.Settings.fields[key] for key in meta_keys.META_KEYS}
    yield key_table(meta)
    yield from key_sections(meta, "", "##")
    yield "## A stage in `launch.stages`"
    yield key_table(meta_keys.StageOnly.fields)
    also = ", ".join(f"`{key}`" for key in (*meta_keys.StageLaunch.fields, *meta_keys.JobSettings.fields))
    yield textwrap.fill(f"A stage may also set {also}.", 120)
    yield "## `slurm`"
    yield "Write an option with `_` or `-`. Those of a site's own plug-ins go, unchecked, under `slurm.extra`."
    yield sbatch_table()
    yield "## A site profile"
    yield key_table(profile_format.Site.fields)
    yield from key_sections(profile_format.Site.fields, "", "###")


def argument_name(action: argparse.Action) -> str:
    choices = "|".join(map(str, action.choices or ()))
    value = str(action.metavar or choices or action.dest.upper())
    value = {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}.get(str(action.nargs), value)
    return " ".join(filter(None, (", ".join(action.option_strings), value * (action.nargs != 0))))


def argument_rows(parser: argparse.ArgumentParser) -> list[tuple[str, str]]:
    listed = (a for a in parser._actions if a.dest != "help" and a.help != argparse.SUPPRESS and a.nargs != "A...")
    return [(f"`{argument_name(action)}`", (action.help or "") % vars(action)) for action in listed]


def subcommands(name: str, parser: argparse.ArgumentParser, about: str) -> Iterator[tuple[str, Any, str]]:
    action: Any = next((action for action in parser._actions if action.nargs == argparse.PARSER), None)
    if action is None:
        yield name, parser, about
    for choice in action._choices_actions if action else ():
        yield f"{name} {choice.dest}", action.choices[choice.dest], choice.help


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def commands_page() -> Iterator[str]:
    commands = [each for name, about in COMMANDS.items() for each in subcommands(name, parser_for(name), about)]
    common = [row for row in argument_rows(parser_for("name")) if row in argument_rows(parser_for("sbatch"))]
    yield "# Commands"
    yield NOTICE.format("the parsers in cli/")
    yield (
        "Results go to standard output, and everything else to standard error. `expcompile FILE COMMAND` works too.\n"
        "`EXPCOMPILE_FULL_ERROR=1` adds the traceback to an error."
    )
    yield table(("Command", "Does"), ((f"[`{n}`](#{n.replace(' ', '-')})", about) for n, _, about in commands))
    yield "## Exit codes"
    yield table(("Code", "Meaning"), ((str(code), meaning) for code, meaning in EXIT_CODES.items()))
    yield "Only a rendered script exits with its program's own status."
    yield "## Naming an experiment"
    yield "Every command that compiles one file takes these."
    yield table(("Argument", "Meaning"), common)
    for name, parser, about in commands:
        rows = argument_rows(parser)
        compiles = set(common) <= set(rows)
        positionals = (argument_name(action) for action in parser._actions if not action.option_strings)
        has_options = any(row[0].startswith("`-") for row in rows)
        yield f"## {name}"
        yield " ".join(["    expcompile", name, *positionals, *["[OPTIONS]"] * has_options])
        yield sentence(about) + " It takes [the arguments that name an experiment](#naming-an-experiment)." * compiles
        if own := [row for row in rows if not compiles or row not in common]:
            yield table(("Argument", "Meaning"), own)


def signature(name: str, function: Callable[..., Any]) -> str:
    """Annotations are kept as they are written, so that the page is the same for every Python."""
    given = inspect.signature(function)
    parts: list[str] = []
    for item in (item for item in given.parameters.values() if item.name != "self"):
        if item.kind == item.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {item.VAR_POSITIONAL: "*", item.VAR_KEYWORD: "**"}.get(item.kind, "")
        value = "" if item.default is item.empty else " = ..." if callable(item.default) else f" = {item.default!r}"
        parts.append(f"{stars}{item.name}: {item.annotation}{value}")
    line = f"{name}({', '.join(parts)}) -> {given.return_annotation}"
    lines = "".join(f"    {part},\n" for part in parts)
    return line if len(line) <= 110 else f"{name}(\n{lines}) -> {given.return_annotation}"


def function_section(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    yield f"```text\n{signature(name, value)}\n```"
    yield from filter(None, [inspect.cleandoc(value.__doc__ or "")])


def class_section(name: str, public_class: type) -> Iterator[str]:
    members = {key: value for key, value in vars(public_class).items() if not key.startswith("_")}
    yield f"## `expcompile.{name}`"
    yield inspect.cleandoc(public_class.__doc__ or "")
    if fields := getattr(public_class, "_fields", ()):
        yield textwrap.fill(f"Its fields are {', '.join(f'`{field}`' for field in fields)}.", 120)
    rows = [
        (f"`{key}`", f"`{inspect.signature(value.fget).return_annotation}`", " ".join((value.__doc__ or "").split()))
        for key, value in members.items()
        if isinstance(value, property)
    ]
    if rows:
        yield table(("Property", "Type", "Meaning"), rows)
    for key, value in members.items():
        yield from function_section(f"{name}.{key}", value) if inspect.isfunction(value) else ()


def api_page() -> Iterator[str]:
    public = {name: getattr(expcompile, name) for name in expcompile.__all__}
    yield "# Python API reference"
    yield NOTICE.format("the signatures and docstrings")
    yield "[Submit from Python](python.md) has examples. `StrPath` is a string or a path."
    yield "## Functions"
    for name, value in public.items():
        yield from function_section(f"expcompile.{name}", value) if inspect.isfunction(value) else ()
    for name in ("Experiment", "Run", "Status", "TaskStatus", "Results", "Row"):
        yield from class_section(name, public[name])
    for result in (usage.RunUsage, usage.PartUsage, usage.GpuHours, usage.Change, clean.Cleanup, clean.StoredFolder):
        title, *rest = class_section(result.__name__, result)
        yield from (title.replace("expcompile.", ""), *rest)
    yield "## Advice"
    for function in (check.check, explain.explain, schema.schema):
        yield from function_section(f"{function.__module__}.{function.__name__}", function)
    yield "## `expcompile.Problem`"
    fields = ", ".join(f"`{field}`" for field in errors.Problem._fields)
    yield f"{errors.Problem.__doc__} Its fields are {fields}.\n[Checks](checks.md) lists the codes."
    yield "## Errors"
    raised = [value for value in public.values() if inspect.isclass(value) and issubclass(value, Exception)]
    rows = (
        (f"`{e.__name__}`", ", ".join(f"`{base.__name__}`" for base in e.__bases__), str(e.exit_code), e.__doc__ or "")
        for e in sorted(raised, key=lambda error: len(error.__mro__))
    )
    yield table(("Error", "Derives from", "Exit code", "Meaning"), rows)


def checks_page() -> Iterator[str]:
    """The text above the notice is written by hand."""
    yield (DOCS / "checks.md").read_text(encoding="utf-8").partition("<!-- Written by")[0].rstrip()
    yield NOTICE.format("lint/catalogue.py")
    for title, group in catalogue.GROUPS.items():
        yield f"### {title}"
        yield table(("Code", "Severity", "Meaning"), ((f"`{code}`", *entry) for code, entry in group.items()))


PAGES = {"keys.md": keys_page, "commands.md": commands_page, "api.md": api_page, "checks.md": checks_page}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a page is stale")
    only_look, stale = parser.parse_args().check, []
    for name, page in PAGES.items():
        path, text = DOCS / name, "\n\n".join(page()) + "\n"
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            stale.append(name)
            print(f"docs/{name} is stale; run docs/generate.py" if only_look else f"wrote docs/{name}")
            if not only_look:
                path.write_text(text, encoding="utf-8")
    return int(only_look and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
