"""A script that has no exact translation. It runs unchanged, in a shell of its own, from `env.setup`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from expcompile.importing.report import Report, Untranslatable
from expcompile.importing.request import JobRequest
from expcompile.importing.syntax import Statement
from expcompile.script.helpers import function_names

_DIRECTIVE = re.compile(r"#(!|SBATCH\s)")
_PLAIN_SET = re.compile(r"set( +([-+][aeuxvoEh]+|pipefail|errexit|nounset|xtrace|allexport))+")
# What a compiled script uses besides the library's functions
_OUR_FUNCTIONS = re.compile(r"main|task|preflight|print_\w+")
_OUR_VARIABLES = re.compile(
    r"first_(path|node)|batch_job|run_folder|failed_checks|exit_status|job_info|lenient|(point|EXPCOMPILE)_\w+"
    r"|task_(cause|state|run|attempt|claimed|fingerprint|descriptor|start|earlier)"
)


def interpreter(report: Report) -> list[str]:
    first = report.lines[0]
    words = first[2:].split() if first.startswith("#!") else ["bash"]
    return words[1:] if words and os.path.basename(words[0]) == "env" and words[1:2] != ["-S"] else words


def refuse_what_needs_one_shell(statements: Sequence[Statement], report: Report) -> None:
    """`env.setup` runs line by line in the compiled script's shell, and words are read by bash's default rules."""
    if {"zsh", "ksh"} & {*map(os.path.basename, interpreter(report))}:
        raise Untranslatable("this shell's rules are not bash's", 1)
    for statement in statements:
        sets_ifs = "IFS" in statement.writes and re.search(r"""\bIFS=(?!(\S*|' '|" ") +read\b)""", statement.text)
        if sets_ifs or "shopt" in statement.commands:
            raise Untranslatable("this changes how the shell reads words", statement.line)
        if "set" in statement.commands and not _PLAIN_SET.fullmatch(statement.text):
            raise Untranslatable("this changes the shell's options or arguments", statement.line)
        if re.search(r"\$\{?(\?|_\b|PIPESTATUS|OLDPWD|LINENO)|\bcd +-(\s|$)", statement.text):
            raise Untranslatable("this depends on the command before it", statement.line)
        taken = [name for name in statement.defines if _OUR_FUNCTIONS.fullmatch(name) or name in function_names()]
        if taken := taken or sorted(filter(_OUR_VARIABLES.fullmatch, statement.writes)):
            raise Untranslatable(f"a compiled script has a `{taken[0]}` of its own", statement.line)


def verbatim_keys(request: JobRequest, report: Report) -> tuple[dict[str, Any], dict[str, Any]]:
    """`launch` and `env`. Only a launcher can ask for several nodes or tasks."""
    launch: dict[str, Any] = {"command": ["true"]}
    if request.nodes > 1 or request.tasks > 1:
        each = 1 if request.may_be_uneven else max(1, request.tasks // request.nodes)
        launch |= {"launcher": "srun", "num_nodes": request.nodes, "procs_per_node": each}
    first = next((n for n, line in enumerate(report.lines) if line.strip() and not _DIRECTIVE.match(line)), 0)
    lines, end = "\n".join(report.lines[first:]).rstrip("\n"), "END_OF_SCRIPT"
    while end in lines:
        end += "_"
    # Not on standard input, which the script's commands would read.
    code = f"{' '.join(interpreter(report))} /dev/fd/9 9<<'{end}'\n{lines}\n{end}"
    return launch | {"num_gpus": str(request.gpus), "site": "generic"}, {"setup": [code]}
