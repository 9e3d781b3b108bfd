"""The Jinja environment. Users' text reaches it only as data, so it is never read as a template."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

from expcompile.bundled import TEMPLATES
from expcompile.errors import Location, UsageError, bad_input
from expcompile.script import quoting
from expcompile.yaml.words import literal, shown


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes longer than all the rest; a cache that cannot be written is no error."""

    def dump_bytecode(self, bucket: Any) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _wrapped(names: Iterable[str], width: int, indent: int) -> str:
    """Shell words over continued lines. Jinja's `wordwrap` imports textwrap, which is 2% of a compile."""
    lines: list[str] = []
    for name in names:
        fits = lines and len(lines[-1]) + len(name) < width
        lines.append(f"{lines.pop()} {name}" if fits else name)
    return (" \\\n" + " " * indent).join(lines)


@cache
def _environment(overrides: str | None) -> jinja2.Environment:
    if overrides and not os.path.isdir(overrides):
        raise UsageError(f"--templates: {overrides} is not a folder")
    own = jinja2.FileSystemLoader(TEMPLATES)
    loaders = [*([jinja2.FileSystemLoader(overrides)] if overrides else []), own]
    try:
        # Jinja's own key leaves the Python out, so two that share a checkout would undo each other's work.
        bytecode = _Cache(pattern=f"expcompile_%s.{sys.implementation.cache_tag}.cache")
    except (OSError, RuntimeError):
        bytecode = None
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PrefixLoader({"expcompile": own})]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        bytecode_cache=bytecode,
    )
    environment.filters.update(
        quote=quoting.quote,
        command=quoting.command,
        comment=quoting.comment,
        here_document=quoting.here_document,
        literal=literal,
        wrapped=_wrapped,
        shown=shown,
        # Jinja's own `indent` also breaks lines at characters that are text to the shell.
        nested=lambda text, width=4: text.replace("\n", "\n" + " " * width),
    )
    environment.globals.update(directive=quoting.directive, library=lambda name: library(name, overrides))
    return environment


def library(name: str, overrides: str | None = None) -> str:
    """A file of shell functions, without the line that is only for linting it alone."""
    own = f"{overrides}/lib/{name}"
    with open(own if overrides and os.path.isfile(own) else f"{TEMPLATES}/lib/{name}", encoding="utf-8") as file:
        return file.read().removeprefix("# shellcheck shell=bash\n")


def render(template: str, overrides: str | None, **context: Any) -> str:
    try:
        return _environment(overrides).get_template(template).render(context)
    except jinja2.TemplateError as error:
        import traceback

        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
        at = Location(frames[-1].filename, frames[-1].lineno or 0) if frames else Location(template)
        fix = 'To change one block, start with {% extends "expcompile/sbatch.sh.j2" %}.'
        raise bad_input("template", f"{type(error).__name__}: {error.message}", at, fix) from None
    except RecursionError:
        fix = f'Extend the bundled one as "expcompile/{template}".'
        raise bad_input("template", "a template extends itself", Location(template), fix) from None
