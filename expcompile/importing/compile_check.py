"""Compiling the result, so that an import never hands over a file that the other commands refuse."""

import re
from typing import Any

from expcompile import load
from expcompile.errors import ConfigError, Problem
from expcompile.importing.directives import Directives
from expcompile.importing.report import Report, comment
from expcompile.importing.yaml_output import to_text


def checked_text(settings: dict[str, Any], directives: Directives, report: Report, output: str) -> str:
    """A directive that does not compile is taken out and reported. Any other fault is reported as an error."""
    while True:
        text = comment(f"Imported from {report.file}.") + to_text(settings)
        try:
            load(output, text=text)
            return text
        except ConfigError as error:
            if not any(_take_out(problem, settings, directives, report) for problem in error.problems):
                for problem in error.problems:
                    message = f"the experiment file does not compile as it is: {problem.message}"
                    report.problems.append(problem._replace(message=message, at=report.at(0)))
                return text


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
