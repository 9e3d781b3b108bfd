"""The line that starts the program, peeled from the outside in: srun, container, prefix, launcher, program."""

import re
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from expcompile.importing import options
from expcompile.importing.options import CommandOption
from expcompile.importing.report import Untranslatable
from expcompile.importing.shell import Shell, changed_within
from expcompile.importing.syntax import NAME, ShellSyntaxError, Statement, parse, text_of
from expcompile.importing.values import (
    Value,
    WordCount,
    holes,
    literal,
    program_name,
    shown,
    value,
    without_suffix,
)
from expcompile.importing.yaml_values import needs_shell
from expcompile.yaml.words import split

PYTHON = re.compile(r"python[\d.]*")
LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "horovodrun", "ibrun")
CONTAINERS = ("apptainer", "singularity", "shifter")
PREFIXES = (
    *("uv", "poetry", "pixi", "pipenv", "pdm", "conda", "mamba", "micromamba"),
    *("nsys", "ncu", "rocprof", "numactl", "taskset", "timeout", "stdbuf", "nice", "time", "xvfb-run"),
)
_LAUNCHER_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torch.distributed.launch",
    "accelerate.commands.launch": "accelerate",
}
_GRAMMARS = {"accelerate": options.ACCELERATE, "deepspeed": options.DEEPSPEED}
_MAX_NESTING = 4


@dataclass
class Invocation:
    variables: dict[str, Value] = field(default_factory=dict)  # set for this command alone
    task_variables: dict[str, Value] = field(default_factory=dict)  # set within each of srun's tasks
    srun: list[CommandOption] | None = None
    runtime: str = ""
    runtime_options: list[CommandOption] = field(default_factory=list)
    image: Value = ()
    prefix: list[Value] = field(default_factory=list)
    launcher: str = ""
    launcher_options: list[CommandOption] = field(default_factory=list)
    python: Value = ("python",)
    kind: str = "command"  # or script, or module
    program: list[Value] = field(default_factory=list)  # with its arguments


def read_invocation(found: Invocation, statement: Statement, shell: Shell, depth: int = 0) -> Invocation:
    if not statement.words:
        raise Untranslatable("the program starts within a loop, a condition or a pipe, or reads redirected input")
    words = shell.words(statement.words)
    if re.match(r"\w+\+?=", text_of(*statement.words[0])):  # tree-sitter took an assignment for the command
        raise Untranslatable("its assignments could not be taken apart")
    if changed_within(statement):
        raise Untranslatable("its words set variables")
    before, assigned = dict(shell.variables), set[str]()
    for node, *rest in statement.assignments:  # each sees those before it, and the words see none
        name, sign = map(text_of, node.children[:2])
        earlier = shell.read(name)[0] if sign == "+=" else ()
        _variables(found)[name] = given = value(*earlier, *shell.text([*node.children[2:], *rest]))
        if any(not hole.name and assigned & {*NAME.findall(hole.code)} for hole in holes(given)):
            raise Untranslatable("one of its assignments is worked out from another")
        shell.assign(name, given)
        assigned.add(name)
    shell.variables = before
    while True:
        if not words:
            raise Untranslatable("its command is empty")
        name, texts = program_name(words[0]), [shown(word) for word in words]
        has_no_option = len(texts) > 1 and not texts[1].startswith("-")
        if texts[0] in ("exec", "nohup", "time") and has_no_option:
            words = words[1:]
        elif name == "env" and has_no_option:
            words = words[1:]
            while words and re.match(r"[A-Za-z_]\w*=", shown(words[0])):
                if needs_shell(words[0]):
                    raise Untranslatable("only the job can know the words that `env` is given")
                key, given_value = split(words.pop(0), "=", 1)
                _variables(found)[shown(key)] = given_value
        elif name == "srun" and found.srun is None and not found.runtime:
            found.srun, words = options.SRUN.read_command(words)
        elif name == "shifter" and not found.runtime:
            found.runtime, (found.runtime_options, words) = name, options.SHIFTER.read_command(words)
        elif name in CONTAINERS and not found.runtime and texts[1:2] == ["exec"]:
            found.runtime = name
            found.runtime_options, (found.image, *words) = options.APPTAINER.read_command(words[1:])
        elif name == "eval" or (name in ("bash", "sh") and texts[1:2] == ["-c"] and len(words) == 3):
            return _nested(found, words, shell, depth)
        elif name in (*MPI, "srun"):
            raise Untranslatable(f"`{name}` starts the ranks in a way of its own")
        else:
            _launcher(found, _after_prefix(found, words))
            return found


def _variables(found: Invocation) -> dict[str, Value]:
    return found.variables if found.srun is None else found.task_variables


def _nested(found: Invocation, words: list[Value], shell: Shell, depth: int) -> Invocation:
    """Looks inside `bash -c` and `eval`. What is more than assignments and a launch stays one `bash -c` command."""
    is_eval = shown(words[0]) == "eval"
    code = value(*(part for word in words[1:] for part in (*word, " "))) if is_eval else words[2]
    inner, text = shell.inner(code, sees_all=is_eval, in_task=found.srun is not None)
    for name, given in (found.variables | found.task_variables).items():
        inner.assign(name, given)
    attempt = replace(found, variables={**found.variables}, task_variables={**found.task_variables})
    try:
        if depth >= _MAX_NESTING or needs_shell(code):
            raise Untranslatable("only the job can know the command")
        *before, last = parse(text)
        for statement in before:
            names = inner.declare(statement)
            if names is None or None in names.values() or any(map(inner.may_export, names)):
                raise Untranslatable("it does more than start the program")
            _variables(attempt).update({name: given or () for name, given in names.items() if name in inner.exported})
        if not last.words or last.outputs or last.background:
            raise Untranslatable("it is not a plain command")
        read_invocation(attempt, last, inner, depth + 1)
        kept = [*attempt.program, *attempt.prefix, *attempt.variables.values(), *attempt.task_variables.values()]
        for hole in holes(*kept, attempt.python):
            is_known = hole.name.isupper() and (hole.is_set or (hole.words == WordCount.ONE and found.srun is not None))
            if hole.is_code or (hole.in_task and not is_known):
                raise Untranslatable("its arguments are worked out in each task")
        return attempt
    except (Untranslatable, ShellSyntaxError, ValueError):
        if is_eval:
            raise Untranslatable("`eval` is given more than one plain command") from None
    found.program = words
    return found


def _after_prefix(found: Invocation, words: list[Value]) -> list[Value]:
    if program_name(words[0]) in PREFIXES:
        for index, word in enumerate(words):
            name = program_name(word)
            if name in ("srun", *MPI, *CONTAINERS):
                raise Untranslatable(f"`{shown(words[0])}` comes before `{name}`")
            is_value = shown(words[index - 1]) in ("--python", "-p", "-n", "--name", "--with", "--extra")
            if (name in LAUNCHERS or PYTHON.fullmatch(name)) and not is_value:
                found.prefix = words[:index]
                return words[index:]
    return words


def _launcher(found: Invocation, words: list[Value]) -> None:
    name = program_name(words[0])
    if name in LAUNCHERS and (name != "accelerate" or words[1:2] == [("launch",)]):
        found.python = value(*without_suffix(words[0], name), "python")
        words = words[name == "accelerate" :]
    else:
        found.program, is_python = words, PYTHON.fullmatch(name)
        rest = list(dropwhile(lambda word: word == ("-u",), words[1:]))  # compiled scripts set PYTHONUNBUFFERED
        if is_python and rest[:1] == [("-m",)] and rest[1:] and literal(rest[1]):
            found.python, found.kind, found.program = words[0], "module", rest[1:]
        elif is_python and rest and not shown(rest[0]).startswith("-"):
            found.python, found.kind, found.program = words[0], "script", rest
        name = _LAUNCHER_MODULES.get(shown(found.program[0]), "") if found.kind == "module" else ""
        if not name:
            return
        words = found.program
    found.launcher = name
    found.launcher_options, found.program = _GRAMMARS.get(name, options.TORCHRUN).read_command(words)
    given = {option.name for option in found.launcher_options}
    found.kind = "command" if "no-python" in given else "module" if "module" in given else "script"
