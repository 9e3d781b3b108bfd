"""Programs that read their arguments without a Python parser. Nothing can ask one for a flag's default, or watch it."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from expcompile.source.modules import Module

_READS_ARGV = r"\bin +sys\.argv|sys\.argv(\.index|\[-?[1-9]\d*\])|(= *|\b(zip|iter|enumerate)\()sys\.argv(?!\[0\])"
_UNKNOWN_PARSER = r"\bgetopt\(|\bOptionParser\("
_STARTS_PYTHON = r"python|torchrun|accelerate|deepspeed|\.py\b"
PYTHON_MANAGERS = r"\b(uvx|(uv|poetry|pixi|pdm|hatch|pipenv|pipx|conda|\w*mamba) (tool )?run|(pyenv|asdf)\W+exec)\b"
_MOST_BYTES = 256 * 1024


def python_that_reads_argv(modules: Iterable[Module]) -> Path | None:
    """The first of `modules` is the one that is started. Of the others, only what an import runs counts."""
    for index, module in enumerate(modules):
        if _reads_argv(module.text.partition("\nif __name__")[0] if index else module.text):
            return module.path
    return None


def other_program(command: Sequence[str], workdir: Path, flag: str) -> Path | None:
    """The file of yours that `command` starts, unless it is Python, or a shell script that hands `flag` to Python."""
    if re.search(_STARTS_PYTHON, " ".join(command)):
        return None
    named = (workdir / word for word in command[:3] if "/" in word or "." in word)
    program = next((path for path in named if os.path.isfile(path) and os.access(path, os.R_OK)), None)
    if program is None:
        return None
    with program.open(errors="replace") as file:
        text = file.read(_MOST_BYTES)
    if re.match(r"#!.*python", text):
        return program if _reads_argv(text) else None
    code, name = _without_comments(text), re.escape(flag.lstrip("-").replace("_", "-"))
    hands_on = (
        "\0" not in text and re.search(r"\$\{?[@*]", code) and re.search(f"{_STARTS_PYTHON}|{PYTHON_MANAGERS}", code)
    )
    has_a_case = re.search(rf"--(no-)?{name}['\"=*]* *[|)\]]", code.replace("_", "-"))
    return None if hands_on and not has_a_case else program


def _reads_argv(text: str) -> bool:
    may_read = "sys.argv" in text or "getopt" in text or "optparse" in text
    return may_read and bool(re.search(f"{_READS_ARGV}|{_UNKNOWN_PARSER}", _without_comments(text)))


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text)
