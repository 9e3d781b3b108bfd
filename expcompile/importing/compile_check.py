"""Compiling the result, so that an import never hands over a file that the other commands refuse."""

import re
from typing import Any

from expcompile import load
from expcompile.errors import ConfigError, Location, Problem
from expcompile.importing.directives import Directives
from expcompile.importing.report import Report, comment
from expcompile.yaml.nodes import Scalar, map_of
from expcompile.yaml.reader import plain_value
from expcompile.yaml.writer import to_editable

# Settings are read from their source text, so these keep their spelling without quotes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NOWHERE = Location("")


def checked_text(settings: dict[str, Any], directives: Directives, report: Report, output: str) -> str:
    """A directive that does not compile is taken out and reported. Any other fault is reported as an error."""
    while True:
        tree = map_of({key: _typed(value) for key, value in settings.items() if value != {}}, _NOWHERE)
        text = comment(f"Imported from {report.file}.") + to_editable(tree)
        try:
            load(output, text=text)
            return text
        except ConfigError as error:
            if not any(_take_out(problem, settings, directives, report) for problem in error.problems):
                for problem in error.problems:
                    message = f"the experiment file does not compile as it is: {problem.message}"
                    report.problems.append(problem._replace(message=message, at=report.at(0)))
                return text


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return Scalar(plain_value(value), value, _NOWHERE) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _take_out(problem: Problem, settings: dict[str, Any], directives: Directives, report: Report) -> bool:
    slurm = settings["slurm"]
    for key in reversed(re.findall(r"`slurm\.(?:extra\.)?([^`]+)`", problem.message)):
        for section in (slurm, slurm.get("extra", {})):
            name = next((n for n in section if n.replace("-", "_") == key.replace("-", "_")), "")
            directive = directives.get(name) or directives.get(name.replace("_", "-"))
            if directive and section[name] is not None:
                del section[name]
                report.lose(range(directive.line, directive.line + 1), f"{problem.message}, so it is left out")
                return True
    return False
