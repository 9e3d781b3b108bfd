"""The Jinja environment. Users' text reaches it only as data, so it is never read as a template."""

import contextlib
import marshal
import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

from expcompile.bundled import TEMPLATES
from expcompile.errors import Location, UsageError, bad_input
from expcompile.files import write_atomic
from expcompile.script import quoting
from expcompile.yaml.words import shown


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes longer than all the rest; a cache that cannot be used is no error.

    Each file is read in one piece. Jinja's own reader makes a call for each constant and name in the code.
    """

    def _file(self, bucket: Any) -> str:
        """Two Pythons or Jinjas that share a checkout must not undo each other's work."""
        return f"{self.directory}/expcompile_{bucket.key}.{sys.implementation.cache_tag}.{jinja2.__version__}"

    def load_bytecode(self, bucket: Any) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError), open(self._file(bucket), "rb") as file:
            checksum, code = marshal.loads(file.read())
            bucket.code = code if checksum == bucket.checksum else None

    def dump_bytecode(self, bucket: Any) -> None:
        with contextlib.suppress(UsageError):
            write_atomic(self._file(bucket), marshal.dumps((bucket.checksum, bucket.code)), 0o600)


class _Loader(jinja2.FileSystemLoader):
    """A `.sh` file is included as it stands, since `${#list[@]}` would begin a Jinja comment."""

    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        source, *rest = super().get_source(environment, template)
        return "{% raw %}" + source + "{% endraw %}" if template.endswith(".sh") else source, *rest


def _wrapped(words: Iterable[str], width: int = 100, joint: str = " \\\n    ") -> str:
    """Jinja's `wordwrap` imports textwrap, which is 2% of a compile."""
    lines: list[str] = []
    for word in words:
        fits = lines and len(lines[-1]) + len(word) < width
        lines.append(f"{lines.pop()} {word}" if fits else word)
    return joint.join(lines)


def _comment_lines(text: str) -> str:
    return "# " + _wrapped(quoting.comment(text).split(), 158, "\n#   ")


def _indented(text: str, depth: int = 1) -> str:
    """Jinja's own `indent` also breaks lines at characters that are text to the shell."""
    return "\n".join(line and "    " * depth + line for line in text.split("\n"))


def _refuse_unknown_helpers(overrides: str) -> None:
    folder = f"{overrides}/lib"
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name.endswith(".sh") and not os.path.exists(f"{TEMPLATES}/lib/{name}"):
            fix = f"No script would use it. Make your change in a copy of a file from {TEMPLATES}/lib."
            raise bad_input("template", f"expcompile has no lib/{name} to replace", Location(f"{folder}/{name}"), fix)


@cache
def _environment(overrides: str | None) -> jinja2.Environment:
    if overrides and not os.path.isdir(overrides):
        raise UsageError(f"--templates: {overrides} is not a folder")
    own = _Loader(TEMPLATES)
    loaders = [*([_Loader(overrides)] if overrides else []), own]
    try:
        bytecode = _Cache()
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
        quote=quoting.script_word,
        continued=quoting.continued,
        comment_lines=_comment_lines,
        command=quoting.command,
        comment=quoting.comment,
        here_document=quoting.here_document,
        wrapped=_wrapped,
        shown=shown,
        indented=_indented,
    )

    def shell_file(name: str) -> str:
        """What `include` gives for a `.sh` file, without the cost of loading it as a template."""
        return jinja2.FileSystemLoader([*filter(None, [overrides]), TEMPLATES]).get_source(environment, name)[0]

    environment.globals.update(directive=quoting.directive, python=sys.executable, shell_file=shell_file)
    return environment


def ask_bash(names: Iterable[str], code: str, *arguments: str) -> list[str]:
    """What `code` prints, between NULs, with these files of templates/lib. So a preview decides as the script would."""
    import subprocess

    script = "fail() { exit; }\n" + "".join(render(f"lib/{name}", None) for name in names) + code
    printed = subprocess.run(["bash", "-c", script, "bash", *arguments], stdout=subprocess.PIPE).stdout
    return os.fsdecode(printed).split("\0")[:-1]


def render(template: str, overrides: str | None, **context: Any) -> str:
    if overrides:
        _refuse_unknown_helpers(overrides)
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
