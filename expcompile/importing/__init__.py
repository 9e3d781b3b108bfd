"""An sbatch script as an experiment file. The script is only read, never run."""

import os
from typing import NamedTuple

from expcompile.errors import Location, Problem, bad_input, missing_extra
from expcompile.importing.report import Report
from expcompile.yaml.files import decode

# Of a script that expcompile did not print
MAX_LINES = 2000
MAX_CHARACTERS = 200_000
_SHELLS = {"bash", "sh", "zsh", "dash", "ksh"}


class Imported(NamedTuple):
    yaml: str
    problems: list[Problem]  # by the script's lines: whatever was left out, changed, or kept as shell code


def import_script(text: str, file: str, output: str | None = None) -> Imported:
    """Paths are written for a file that is saved as `output`, or else in the current folder.

    The script is taken to have been submitted from the current folder. Raises `ConfigError` if it is not shell code.
    """
    from expcompile.importing import compiled

    text = decode(text.encode(errors="surrogateescape"), file)
    report = Report(text, file)
    if not text.strip():
        raise bad_input("syntax", "the file is empty", Location(file), "Name the script that you give to sbatch.")
    output = output or "experiment.yaml"
    result = compiled.recover(report, output) if compiled.is_compiled(text) else _translate(text, report, output)
    problems = sorted(dict.fromkeys(report.problems), key=lambda problem: problem.at.line if problem.at else 0)
    return Imported(result + report.comments(), problems)


def _translate(text: str, report: Report, output: str) -> str:
    try:
        from expcompile.importing.syntax import ShellSyntaxError, parse
    except ImportError:
        raise missing_extra("import", "the shell parser tree-sitter") from None
    from expcompile.importing.compile_check import checked_text
    from expcompile.importing.directives import read_directives
    from expcompile.importing.translation import translate

    first = report.lines[0]
    if first.startswith("#!") and _SHELLS.isdisjoint(map(os.path.basename, first[2:].split())):
        fix = "Only scripts for bash and its kin can be imported; `expcompile init` writes a starter."
        raise bad_input("syntax", "this is not a bash script", report.at(1), fix)
    if len(report.lines) > MAX_LINES or len(text) > MAX_CHARACTERS:
        message = f"the script is over the limit of {MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters"
        raise bad_input("too-large", message, Location(report.file), "Move the bulk to a file that the script sources.")
    try:
        statements, directives = parse(text), read_directives(report)
        settings = translate(statements, directives, report, os.path.dirname(output) or ".")
        return checked_text(settings, directives, report, output)
    except ShellSyntaxError as error:
        fix = "Check it with `bash -n`. If bash accepts it, move that part to a file that the script sources."
        raise bad_input("syntax", "cannot read this as shell code", report.at(error.line), fix) from None
    except RecursionError:
        raise bad_input("too-large", "the script nests too deeply", Location(report.file), "Flatten it.") from None
