"""The `#SBATCH` lines, read as sbatch reads them."""

import re
import shlex
from typing import NamedTuple

from expcompile.importing.options import SBATCH
from expcompile.importing.report import Report
from expcompile.importing.values import shown
from expcompile.settings.sbatch_options import KINDS

_OTHER_NAMES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}
_ABOUT_SUBMITTING = ("wait", "parsable", "test-only", "wrap", "help", "usage", "version")
_SITES_OWN = ("image", "module", "volume")  # not abbreviations, whatever they start


class Directive(NamedTuple):
    value: str | bool
    line: int


Directives = dict[str, Directive]


def read_directives(report: Report) -> Directives:
    found: Directives = {}
    ended = ""
    for number, line in enumerate(report.lines, 1):
        lines = range(number, number + 1)
        if re.match(r"\s+#SBATCH\s", line):
            report.lose(lines, "sbatch ignores an indented directive", "If it was meant, add it under `slurm`.")
        elif re.match(r"#(PBS|BSUB|\$|DW|BB)\s", line):
            report.lose(lines, "only #SBATCH directives are translated")
        elif re.match(r"#SBATCH\s+(hetjob|packjob)", line):
            ended = "an experiment cannot be a heterogeneous job, so only the first component is translated"
            report.lose(lines, ended)
        elif re.match(r"#SBATCH\s", line) and ended:
            report.lose(lines, ended, "If it was meant for this job, add it under `slurm`.")
        elif re.match(r"#SBATCH\s", line):
            _read_line(line, lines, found, report)
        elif line.strip() and not line.lstrip().startswith("#"):
            ended = ended or "sbatch ignores a directive after the first command"
    return found


def _read_line(line: str, lines: range, found: Directives, report: Report) -> None:
    try:
        options, rest = SBATCH.read([(word,) for word in shlex.split(line.removeprefix("#SBATCH"), comments=True)])
    except ValueError:
        report.lose(lines, "a quote in this directive is never closed")
        return
    if rest:
        report.lose(lines, f"`{shown(rest[0])}` is not an option", "Quote a value that holds spaces.")
    for option in options:
        name, value = _OTHER_NAMES.get(option.name, option.name), True if option.value is None else shown(option.value)
        longer = [full for full in KINDS if full.startswith(name)]
        name = longer[0] if len(longer) == 1 and name not in (*_SITES_OWN, *_ABOUT_SUBMITTING) else name
        if name in _ABOUT_SUBMITTING or len(name) < 2:
            report.lose(lines, f"`{shown(option.words[0])}` is not a part of the job's request")
            continue
        if name not in KINDS:
            name = shown(option.words[0])[2:].partition("=")[0]
        if name == "mail-type" and name in found:  # the one option that adds up
            value = f"{found[name].value},{value}"
        found[name] = Directive(value, lines[0])
