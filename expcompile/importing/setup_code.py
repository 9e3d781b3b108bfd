"""The lines of `env.setup`: the script's own, in its order, and those that pass values on to the launch."""

import re

from expcompile.importing.report import Untranslatable
from expcompile.importing.script import Script
from expcompile.importing.steps import Step
from expcompile.importing.yaml_values import Speller

_MUST_WORK = re.compile(r"(export|unset|declare|cd|mkdir -p|echo|date|hostname|pwd|module|ml|wait|exit|set)\b")
_SAFE = {"date", "hostname", "basename", "dirname", "pwd", "echo"}


def setup_lines(script: Script, kept: set[Step], speller: Speller) -> list[str]:
    """Everything else must have been spelled by now, since that is what decides the values to pass on."""
    lines: list[str] = []
    for step in script.steps:
        captures = speller.captures(step.statement.index)
        if step in kept and any(re.search(r"\$\((?!\()|`|RANDOM", line) for line in captures):
            raise Untranslatable("a command's output is needed both here and in the launch", step.statement.line)
        commands = [index for index, line in enumerate(captures) if re.search(r"\$\((?!\()|`", line)]
        if commands and "errexit" in step.options and not step.statement.words:  # `export` would hide a failure
            name, _, code = captures[commands[-1]].removeprefix("export ").partition("=")
            captures[commands[-1]] = f"{name}={code} && export {name}"
        lines += [_checking_unset(line, step.options) for line in captures]
        if step in kept:
            lines.append(_line(step))
    options = script.shell.options
    return [*lines, *(_checking_unset(line, options) for line in speller.captures(script.shell.at)), *speller.checks()]


def _checking_unset(line: str, options: frozenset[str]) -> str:
    """A compiled script turns `set -u` off after each line."""
    return f"set -u; {line}" if "nounset" in options else line


def _line(step: Step) -> str:
    """A line of `env.setup` ends the job if it fails, which in a script it does only under `set -e`."""
    statement, text = step.statement, step.statement.text
    stops = "errexit" in step.options and not text.startswith("!")
    if stops and statement.hides_failure and not statement.function:
        raise Untranslatable("`set -e` would not reach inside this from `env.setup`", statement.line)
    cannot_fail = statement.function or (step.role == "assign" and _SAFE.issuperset(statement.commands))
    is_vital = cannot_fail or step.role in ("python", "hook") or (statement.is_simple and _MUST_WORK.match(text))
    if statement.background:
        text += " &"
    elif stops and statement.guarded and not statement.must_succeed:
        text = "if {}; then {}; fi".format(*statement.guarded)
    elif not (stops or statement.must_succeed or is_vital):
        text += "\ntrue" if re.search(r"(?<!<)<<(?!<)", text) else " || true"
    needs = {"pipefail": statement.has_pipe, "allexport": statement.writes or statement.is_indirect}
    for option in (option for option in needs if needs[option] and option in step.options and not statement.function):
        text = f"set -o {option}; {{ {text}\n}} && set +o {option}"
    return _checking_unset(text, step.options) if step.may_read_unset else text
