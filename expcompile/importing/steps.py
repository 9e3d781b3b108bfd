"""What each statement before the launch is for."""

import re
from dataclasses import dataclass, field

from expcompile.importing.invocation import CONTAINERS, LAUNCHERS, MPI, PREFIXES, PYTHON
from expcompile.importing.report import Untranslatable
from expcompile.importing.shell import Shell
from expcompile.importing.syntax import NAME, Statement, text_of
from expcompile.importing.values import (
    Pattern,
    Value,
    WordCount,
    holes,
    literal,
    program_name,
    shown,
    without_prefix,
    without_suffix,
    words_in,
)
from expcompile.importing.variables import Variable

_PRINTS = {"echo", "printf", "date", "hostname", "pwd"}
# These do the same whatever is loaded or exported.
_INERT = _PRINTS | {
    *("true", ":", "wait", "sleep"),
    *("awk", "basename", "cat", "chmod", "cp", "cut", "df", "dirname", "du", "exit", "expr", "find", "free", "getent"),
    *("git", "grep", "head", "ln", "ls", "lscpu", "mkdir", "mktemp", "mv", "nproc", "nslookup", "nvidia-smi", "read"),
    *("readlink", "realpath", "rm", "rocm-smi", "rsync", "scontrol", "sed", "seq", "shuf", "sort", "squeue", "tail"),
    *("tar", "tee", "test", "touch", "tr", "ulimit", "umask", "uname", "unzip", "wc", "whoami"),
}
_HOUSEKEEPING = _INERT | {
    *("cd", "pushd", "popd", "set", "shift", "trap", "source", ".", "module", "ml", "which", "type", "env", "printenv"),
    *("conda", "mamba", "micromamba", "deactivate", "pip", "pip3", "virtualenv", "sbatch", "sacct", "seff", "kill"),
    *("xargs", "let", "mapfile", "readarray", "break", "continue", "return", "false", "[", "shopt"),
}
LOADING = ("modules", "python", "hook", "loads")
GUIDES_LOADING = re.compile(r".*PATH|(CONDA|MAMBA|LMOD|MODULE).*|.*_(HOME|ROOT)|HOME|VIRTUAL_ENV")
_PROFILE = re.compile(r'(source|\.) +"?((~|\$\{?HOME\}?)/\.(bashrc|(bash_)?profile)|/etc/profile)"?')
_OPTIONS = {"a": "allexport", "e": "errexit", "u": "nounset"}
_CONDA = ("conda", "mamba", "micromamba")
# Where a compiled script looks for conda by itself.
_KNOWN_HOOK = re.compile(
    r"""eval "\$\((conda shell\.bash hook|micromamba shell hook (--shell[ =]|-s )bash)\)"|(source|\.) +"?"""
    r"""(\$\(conda info --base\)|(~|\$\{?HOME\}?)/(miniforge3|miniconda3|anaconda3)|/opt/conda)"?"""
    r"""/etc/profile\.d/conda\.sh"?"""
)


@dataclass(eq=False)
class Step:
    """The role is `modules`, `python`, `cd`, `assign`, `hook`, `loads`, `source`, `set`, `trap`, `print` or `code`."""

    statement: Statement
    role: str
    words: list[Value] = field(default_factory=list)  # the modules, the environment or the folder
    key: str = ""  # `conda_env` or `venv`
    values: dict[str, Value | None] = field(default_factory=dict)
    rank: int = 0  # see `launch_rank`
    is_known: bool = False  # its values are written into the words that use them
    may_export: bool = False  # see `Shell.may_export`
    may_read_unset: bool = False
    options: frozenset[str] = frozenset()  # the shell's, before it

    @property
    def is_inert(self) -> bool:
        return bool(self.statement.function) or _INERT.issuperset(self.statement.commands)


def may_read_unset(statement: Statement, shell: Shell) -> bool:
    plain = NAME.findall(re.sub(r"\$\{\w+:?[-+=]|(?<![\w(${])\w+=", "", statement.text))
    read = statement.reads if statement.calls else statement.reads & {*plain}
    is_set = {name for name in read if name in shell.variables or words_in(shell.read(name)[0]) == WordCount.ONE}
    return statement.is_indirect or bool(read - (is_set - shell.untracked))


def with_options(options: frozenset[str], words: list[str]) -> frozenset[str]:
    """After `set` with these words."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if re.fullmatch(r"[-+]\w+", word):
            names = {following if letter == "o" else _OPTIONS.get(letter, "") for letter in word[1:]}
            options = options | names if word[0] == "-" else options - names
    return options


def read_step(statement: Statement, shell: Shell) -> Step:
    """Also moves the shell on to after the statement."""
    inherited = list(filter(shell.may_export, statement.writes))
    if (values := shell.declare(statement)) is not None:
        is_known = all(shell.variables[name].items is not None for name in values)
        may_export = any(map(shell.may_export, inherited))
        return Step(statement, "assign", values=values, is_known=is_known, may_export=may_export)
    try:
        is_plain = not (statement.assignments or statement.background or statement.calls)
        step = _command(statement, shell.words(statement.words) if is_plain else [], shell)
    except Untranslatable:
        step = _command(statement, [], shell)
    if statement.function:
        return step
    folder = shell.read("PWD")[0]
    shell.forget(statement.writes)
    if step.role == "cd":
        shell.variables["PWD"] = Variable(None, None, words_in((*folder, *step.words[0])))
    elif step.role == "source":
        shell.forget(shell.variables.keys() - {"PWD"})
        shell.has_sourced = True
        # What a profile exports is in the environment of the import too.
        shell.has_unknown_exports |= not is_profile(statement)
    elif step.role in LOADING or {"module", "ml", *_CONDA} & {*statement.commands}:
        shell.forget(set(filter(GUIDES_LOADING.fullmatch, shell.variables)))
    return step


def is_profile(statement: Statement) -> bool:
    return bool(_PROFILE.fullmatch(statement.text))


def _command(statement: Statement, words: list[Value], shell: Shell) -> Step:
    name, *rest = [shown(word) for word in words] or [""]
    if _KNOWN_HOOK.fullmatch(statement.text):
        return Step(statement, "hook")
    if name in ("module", "ml"):
        listed = words[2:] if rest[:1] in (["load"], ["add"]) else words[1:] if name == "ml" else []
        is_action = rest[:1] and rest[0] in ("purge", "list", "use", "unload", "reset", "restore", "swap", "av")
        if listed and not is_action and all(re.fullmatch(r"\w\S*", literal(word) or "") for word in listed):
            return Step(statement, "modules", listed)
        return Step(statement, "loads")
    if name in (*_CONDA, "source", ".") and rest[:1] == ["activate"] and len(rest) == 2:
        return Step(statement, "python", words[2:], "conda_env")
    if name in ("source", ".") and len(rest) == 1 and rest[0].endswith("/bin/activate"):
        is_conda = re.search(r"(conda|forge)\d?/bin/activate", rest[0])
        folder = without_suffix(words[1], "/bin/activate")
        return Step(statement, "loads") if is_conda else Step(statement, "python", [folder], "venv")
    if name in ("source", ".") and rest and re.search(r"/(conda\.sh|activate)$", rest[0]):
        return Step(statement, "loads")
    if name in _CONDA and rest[:1] == ["deactivate"]:
        return Step(statement, "loads")
    is_plain = not statement.outputs and not any(isinstance(part, Pattern) for word in words for part in word)
    if name == "cd" and len(rest) == 1 and re.match("[^-]", rest[0]) and is_plain:
        is_from_submit_folder = [hole.name for hole in holes(words[1][:1])] == ["SLURM_SUBMIT_DIR"]
        folder = (without_prefix(words[1][1:], "/") or (".",)) if is_from_submit_folder else words[1]
        return Step(statement, "cd", [folder])
    if name == "set":
        shell.options = with_options(shell.options, rest)
        return Step(statement, "set", words[1:])
    if name == "trap":
        return Step(statement, "trap")
    if statement.is_indirect and not statement.function:
        return Step(statement, "source", words[1:2])
    prints = name in _PRINTS and not statement.outputs and _INERT.issuperset(statement.commands) and "-v" not in rest
    return Step(statement, "print" if prints and not statement.writes else "code")


def launch_rank(statement: Statement, shell: Shell) -> int:
    """How much a statement looks like the job's main work: 3 for a launcher, 2 for Python, 1 for another program."""
    if statement.function or (statement.is_simple and not statement.words):
        return 0
    if statement.words and text_of(*statement.words[0]) in ("export", "declare", "readonly", "local"):
        return 0
    try:
        texts = [shown(word) for word in shell.words(statement.words)]
    except Untranslatable:
        texts = []
    texts = texts or statement.commands
    names = [program_name((text,)) for text in texts]
    if statement.words and names and names[0] in _HOUSEKEEPING and "run" not in names[1:2] and names[0] != "env":
        return 0
    if statement.words and names[:1] and names[0] not in (*PREFIXES, *CONTAINERS, "srun", "env", "eval", "exec"):
        names = names[:1] if names[0] not in ("nohup", "bash", "sh") else names
    if re.match(r"\S*python\S* (-V|--version|-m (pip|venv)\b|-c )", " ".join(texts)):
        return 0
    inside = {program_name((word,)) for name in texts[: len(names)] for word in name.split()}
    if "srun" in inside and statement.words and next((n for n in names[1:] if n[:1].isalpha()), "") in _HOUSEKEEPING:
        return 3 if "env" in names or "run" in names else 0
    if inside & {"srun", *LAUNCHERS, *MPI} or any(text.startswith("torch.distributed.") for text in texts[:4]):
        return 3
    if any(map(PYTHON.fullmatch, inside)):
        return 2
    return int(not _HOUSEKEEPING.issuperset(names) and not _KNOWN_HOOK.fullmatch(statement.text))
