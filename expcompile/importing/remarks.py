"""Accounting for every statement that the experiment does not carry as it stood."""

import re

from expcompile.importing.directives import Directives
from expcompile.importing.placement import Placement
from expcompile.importing.report import Report, Untranslatable
from expcompile.importing.script import Script
from expcompile.importing.steps import Step, is_profile
from expcompile.importing.syntax import Statement
from expcompile.importing.values import holes, number, shown
from expcompile.importing.variables import RENDEZVOUS

_COPIES = re.compile(r"(?<![\w./-])(cp|mv|rsync|scp|tar|zip|rclone|sgather|gsutil|aws)\s")
_NODE_DISK = re.compile(
    r"TMP|mktemp|JOBSCRATCH|LOCAL_?(SCRATCH|DIR|DISK)|(?<![\w.}])/(tmp|dev/shm|nvme|raid|lscratch|local|scratch[/_]local)"
)


def remark(script: Script, directives: Directives, placed: Placement, report: Report) -> None:
    if re.match(r"#!.*\s(-\w*l\w*|--login)(\s|$)", report.lines[0]):
        fix = "`env.modules` works without one. If more is needed, add `source ~/.bash_profile` to `env.setup`."
        report.warn("import-changed", 1, "the experiment does not run in a login shell", fix)
    dropped = script.provided()  # the variables whose values were not written into any setting
    assigned = [step for step in script.steps if step.role == "assign" and step not in placed.kept]
    for step in assigned:
        if not step.is_known or dropped & {hole.name for hole in holes(*filter(None, step.values.values()))}:
            dropped |= step.statement.writes - placed.variables.keys()
    for step in script.steps:
        if step not in placed.kept:
            _step_not_kept(step, dropped, report)
        elif step.rank > 1:
            message = f"this program runs from `env.setup`; the launch is line {script.main.line}"
            report.warn("import-kept", step.statement.line, message, "`launch.stages` makes each program a stage.")
        elif script.launch.uses_srun and (names := step.statement.writes & script.provided() & {*RENDEZVOUS}):
            message = f"this stays in `env.setup`, but the program gets expcompile's own {min(names)}"
            report.warn("import-changed", step.statement.line, message, "Set it under `env.vars` to choose it.")
        elif step.role == "source" and script.launch.uses_srun and not is_profile(step.statement):
            message = "if this sets RANK, WORLD_SIZE, MASTER_ADDR or their like, the program does not get those values"
            report.warn("import-changed", step.statement.line, message, "Set them under `env.vars` to choose them.")
    report.inlined = {name for step in assigned for name in step.statement.writes} - dropped - script.shell.exported
    _launch(script, directives, report)
    for statement in script.statements[script.main.index + 1 :]:
        if re.fullmatch(r"wait( \S+)?|exit( 0| \$\?)?|(conda )?deactivate", statement.text):
            report.replace(statement.lines)
        else:
            only_prints = {"echo", "date"}.issuperset(statement.commands) and not statement.outputs
            fix = "" if only_prints else "To run more after the program, make each a stage under `launch.stages`."
            report.lose(statement.lines, "this comes after the launch, and is left out", fix)


def refuse_losing_results(script: Script, report: Report) -> None:
    """A job that works on its node's own disk copies its results home at the end, or from a trap."""
    traps = [step.statement for step in script.steps if step.role == "trap"]
    functions = {name: statement.text for statement in script.statements for name in statement.defines}
    for statement in (*traps, *script.statements[script.main.index + 1 :]):
        called = (functions.get(name, "") for name in re.findall(r"[\w-]+", statement.text))
        copies = any(map(_COPIES.search, (statement.text, *called)))
        if copies and any(_NODE_DISK.search(one.text) for one in script.statements):
            raise Untranslatable("this saves results that the node may delete", statement.line)


def remark_on_arguments(statements: list[Statement], report: Report) -> None:
    for statement in statements:
        has_own_arguments = statement.function or "awk" in statement.commands
        if not has_own_arguments and not all(name.isidentifier() for name in statement.reads):
            message = "an experiment gets no arguments from sbatch, so this is read as if none were given"
            report.warn("import-changed", statement.line, message, "Write the values into the file.")
        if "awk" not in statement.commands and re.search(r"\$\{?(0|BASH_SOURCE)", statement.text):
            message = "this reads the script's own path, which is another in an experiment"
            report.warn("import-changed", statement.line, message, "Write the path into the file.")


def _step_not_kept(step: Step, dropped: set[str], report: Report) -> None:
    statement = step.statement
    if step.role == "trap":
        fix = "`launch.requeue` passes a signal on before the time limit, and queues the job again."
        report.lose(statement.lines, "a compiled script has traps of its own, so this one is left out", fix)
    elif step.role in ("set", "hook") or dropped & (statement.reads if step.role == "print" else statement.writes):
        report.replace(statement.lines)
    elif step.role == "print":
        report.lose(statement.lines, "this only prints, and is left out: what it shows has become a setting")
    suffix = re.search(r"MASTER_ADDR=\"?\$\{?\w+\}?([-.\w]*)", statement.text)
    if suffix and suffix[1] and "MASTER_ADDR" in dropped:
        fix = f"Give the site profile `master_suffix: {suffix[1]}`."
        report.warn("import-changed", statement.line, "the master's host name loses this suffix", fix)


def _launch(script: Script, directives: Directives, report: Report) -> None:
    main = script.main
    for option in script.launch.by_default:
        message = f"the count in `{' '.join(map(shown, option.words))}` is fixed at {number(option.value or ())}"
        report.warn("import-changed", main.line, message, "To change it, override the key under `launch`.")
    for option in script.launch.left_out:
        flag = shown(option.words[0]).partition("=")[0]
        line = next((n for n in (*main.lines, *range(main.line, 0, -1)) if flag in report.lines[n - 1]), main.line)
        report.warn("import-left-out", line, f"the launch option `{' '.join(map(shown, option.words))}` is left out")
    if script.request.may_be_uneven and script.launch.tasks_per_node > 1:
        message = f"Slurm was free to spread these tasks unevenly; each node now runs {script.launch.tasks_per_node}"
        report.warn("import-changed", directives["ntasks"].line, message)
    if main.outputs:
        message = f"`{' '.join(main.outputs)}` is left out: the program's output goes to the run's logs"
        report.warn("import-left-out", main.lines[-1], message, "`expcompile logs` prints them.")
    if "time" in main.commands:
        report.warn("import-left-out", main.line, "`time` is left out", "`expcompile status` gives the run's time.")
