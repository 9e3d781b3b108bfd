"""Reading a whole script: its request, the line that launches, and the steps before that line."""

import re
from dataclasses import replace
from typing import NamedTuple

from expcompile.importing.directives import Directives
from expcompile.importing.invocation import Invocation, read_invocation
from expcompile.importing.launch import ImportedLaunch, keep_own_ranks, plan_launch
from expcompile.importing.report import Report, Untranslatable
from expcompile.importing.request import JobRequest
from expcompile.importing.shell import Shell, is_command_line
from expcompile.importing.steps import Step, launch_rank, may_read_unset, read_step, with_options
from expcompile.importing.syntax import Statement
from expcompile.importing.values import Hole, Pattern, holes, shown
from expcompile.importing.variables import RENDEZVOUS
from expcompile.importing.verbatim import interpreter, refuse_what_needs_one_shell
from expcompile.importing.yaml_values import needs_shell

_RUNS_A_VALUE = re.compile(r'\b(eval|(exec|nohup|time|env|sh|bash)( +(-\w+|\w+=\S*))*) +"?[$`]')


class Script(NamedTuple):
    statements: list[Statement]
    request: JobRequest
    steps: list[Step]  # the statements before `main`
    shell: Shell  # as it is after the steps
    main: Statement
    launch: ImportedLaunch
    option_holes: list[Hole]  # in the options of srun and the launcher, which the compiled script may replace

    def provided(self) -> set[str]:
        """The variables that the compiled script sets in this one's place."""
        # Without srun, nothing sets them until the ranks have started.
        early = set() if self.launch.uses_srun else {hole.name for hole in self.launch.holes()}
        return self.launch.provided - early

    def feeding(self, names: set[str]) -> set[Step]:
        """The assignments that lead up to these variables or to the rendezvous."""
        wanted = self.provided() | names
        feeding = set()
        for step in reversed(self.steps):
            if step.role == "assign" and step.statement.writes & wanted:
                feeding.add(step)
                wanted |= step.statement.reads
        return feeding

    def exported(self) -> set[str]:
        """Without those such as LAUNCHER, which spell out a rendezvous that the compiled script replaces."""
        program = " ".join(map(shown, self.launch.program))
        given = [(name, text) for step in self.feeding(self.main.reads) for name, text in step.values.items() if text]
        lines = [(name, text) for name, text in given if is_command_line(text)]
        replaced = {name for name, text in lines if self.provided() & {hole.name for hole in holes(text)}}
        return self.shell.exported - {name for name in replaced if name not in program}


def read_script(statements: list[Statement], directives: Directives, request: JobRequest, report: Report) -> Script:
    _add_function_effects(statements)
    ranks = {step.statement: step.rank for step in _read_steps(statements, request, report)[0]}
    if not any(ranks.values()):
        raise Untranslatable("no line starts a program")
    main = max(reversed(statements), key=ranks.__getitem__)
    try:
        if any(other.background and ranks[other] > 1 and other is not main for other in statements):
            raise Untranslatable("several programs run side by side")
        if any(main.commands[0] in other.defines for other in statements if main.commands):
            raise Untranslatable("the program is started by a shell function")
        for later in statements[main.index + 1 :]:
            is_hidden = any(re.search(r"[$`][^/]*$", name) for name in later.commands)
            if ranks[later] == 1 and (is_hidden or _RUNS_A_VALUE.search(later.text)):
                raise Untranslatable("this command is in a variable, and may be the launch", later.line)
        refuse_what_needs_one_shell(statements[: main.index + 1], report)
        steps, shell = _read_steps(statements[: main.index], request, report)
        found = read_invocation(Invocation(), main, shell)
        given = holes(*(word for option in (*(found.srun or ()), *found.launcher_options) for word in option.words))
        launch = plan_launch(found, request, directives, main.index)
        ranks_set = {name for step in steps if step.role != "assign" for name in step.statement.writes}
        if launch.launcher == "srun" and (names := ranks_set & launch.provided - {*RENDEZVOUS}):
            raise Untranslatable(f"only the job can know what `{min(names)}` is")
        if launch.container and any(map(needs_shell, launch.program)):
            raise Untranslatable("its arguments are split or matched outside the container")
        options = [*launch.launcher_args, *(launch.container.args if launch.container else ())]
        if any(isinstance(part, Pattern) for word in options for part in word):
            raise Untranslatable("only the job can know the launcher's options")
    except Untranslatable as reason:
        reason.line = reason.line or main.line
        raise
    exported = {name: shell.read(name)[0] for name in sorted(launch.provided & shell.exported)}
    keep_own_ranks(launch, exported, request)
    return Script(statements, request, steps, shell, main, launch, given)


def _read_steps(statements: list[Statement], request: JobRequest, report: Report) -> tuple[list[Step], Shell]:
    shell, steps = Shell(request), []
    shell.options = with_options(shell.options, interpreter(report)[1:])
    for statement in statements:
        shell.at = statement.index
        rank, options = launch_rank(statement, shell), shell.options
        unset = "nounset" in options and may_read_unset(statement, shell)
        steps.append(replace(read_step(statement, shell), rank=rank, options=options, may_read_unset=unset))
    shell.at = len(statements)
    return steps, shell


def _add_function_effects(statements: list[Statement]) -> None:
    """A function reads, sets and runs things where it is called, not where it is defined."""
    functions: dict[str, list[Statement]] = {}
    for statement in statements:
        seen: set[str] = set()
        while not statement.function and (called := functions.keys() & ({*statement.commands} - seen)):
            seen |= called
            statement.calls = True
            for function in (one for name in sorted(called) for one in functions[name]):
                statement.reads |= {name for name in function.reads if name.isidentifier()}
                statement.mentions |= function.mentions
                statement.writes |= function.writes
                statement.commands = list(dict.fromkeys((*statement.commands, *function.commands)))
                statement.is_indirect |= function.is_indirect
                statement.has_pipe |= function.has_pipe
                statement.hides_failure |= function.hides_failure
        # A sourced file, or a variable as the command, may call any of them.
        statement.is_indirect |= bool(functions) and any("$" in name for name in statement.commands)
        for name in statement.defines:
            functions.setdefault(name, []).append(statement)
