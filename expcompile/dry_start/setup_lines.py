"""`env.setup` without its work. Commands that set up the shell are kept; each of the others becomes `:`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from expcompile.dry_start.probe.cases import UNKNOWN

OF_THE_JOB = r"(SLURMD?|PBS|OMPI|PMIX?|TORCHELASTIC|MASTER)_(?!SUBMIT_DIR|CONF)\w+"
FINDS_CODE = r"\w*PATH|PYTHON\w+|LD_\w+|VIRTUAL_ENV|CONDA\w+"
_SETS_UP = (
    r"(source|\.|export|unset|declare|typeset|readonly|local|cd|pushd|popd|set|shopt|umask|eval|deactivate|workon"
    r"|exit|return|break|continue|ml|module(?! save))( .*)?"
    r"|(\S*/)?(conda|mamba|micromamba|pyenv|spack) (activate|deactivate|shell|env activate|load|unload)\b.*"
)
# These only look, and give here what they will give in the job.
_LOOKS = (
    r"(\[\[?|test|true|false|:|echo|printf|pwd|dirname|basename|realpath|readlink|which|type|command -v|cat|grep|cut|tr"
    r"|head|tail|xargs$|whoami|id|expr|seq|date|(\S*/)?conda info|pyenv init|pixi shell-hook|spack location"
    r"|poetry env (info|activate))( .*)?"
)
_CHANGES_NO_CODE = (
    r"(echo|printf|cat|date|hostname|uname|nproc|mkdir|mktemp|touch|chmod|ls|env|printenv|df|du|free|sleep|wait|trap|ulimit"
    r"|nvidia-smi|rocm-smi|scontrol|squeue|sinfo|getent|ip|lscpu|shuf|awk|sort|wc|tee|nvcc|wandb|(huggingface-cli|hf)"
    r"|git (log|status|rev-parse|diff|describe)|(pip3?|conda) (list|freeze)|python3? (-V|--version))( .*)?"
)
_COPIES = r"(?:srun (?:-\S+ )*)?(?:cp|rsync|scp|mv|ln|sbcast|tar|unzip|rm) (.*)"
_INSTALLS = (
    r"\b(pip3?|uv|conda|mamba|micromamba|poetry|pixi|git|patch|sed|venv|virtualenv|source|module)\b|\.py$|\*\.py"
)
_BEFORE = ("if", "then", "elif", "else", "do", "{", "!", "time", "while", "until", "fi", "done", "}", "esac")
_OPERATOR = re.compile(r"&&|\|\||;;&?|\|&?|[;\n()]|&(?!>)")
_ASSIGNMENT = r"([A-Za-z_]\w*)(?:\[.*?\])?\+?="
_QUIET = r"\d*>&[\d-]|(\d*|&)>>? */dev/(null|stderr|stdout)"


class SetUpCode(NamedTuple):
    code: str
    skipped: list[str]  # the commands that may change files
    unentered: str  # a command without which the environment is not the job's


class _Command(NamedTuple):
    start: int
    end: int
    words: list[str]
    inner: list[str]  # the code of its substitutions
    ending: str  # the operator after it


def without_work(code: str) -> SetUpCode:
    try:
        return _filtered(code)
    except IndexError:  # a quote or a bracket is not closed, as far as we can tell
        return SetUpCode(":", [code], code)


def _filtered(code: str) -> SetUpCode:
    pieces: list[str] = []
    skipped: list[str] = []
    functions = set(re.findall(r"(?m)^\s*(?:function +)?([\w-]+) *\(\)", code))
    unknown, unentered, position, is_waiting = [OF_THE_JOB], "", 0, False
    for command in _commands(code):
        count = next((index for index, word in enumerate(command.words) if word not in _BEFORE), len(command.words))
        keywords, words = command.words[:count], command.words[count:]
        text, line = " ".join(words), code[command.start : command.end]
        if is_waiting and "do" in keywords:  # a loop that waits for work would never end
            pieces += [code[position : command.start], "do break; "]
            position, is_waiting, keywords = code.index("do", command.start) + 2, False, keywords[1:]
            command = command._replace(start=position)
        is_waiting = is_waiting or bool({"while", "until"} & set(keywords))
        decides = (
            bool({"if", "elif", "while", "until"} & set(keywords))
            or command.ending in ("&&", "||")
            or words[:1] == ["case"]
        )
        reads_unknown = re.search(rf"\$\{{?({'|'.join(unknown)})\b", text)
        is_kept = command.ending != "&" and _is_set_up(command._replace(words=words), functions)
        is_test = text.startswith(("[", "test ", "case "))
        is_mild = re.fullmatch(f"{_CHANGES_NO_CODE}|{_COPIES}", text) and command.ending == "&&"
        if decides and ((reads_unknown and is_test) or not (is_kept or is_mild)) and _has_more_set_up(code, command):
            unentered = unentered or line
        if is_kept:
            continue
        assigned = [found[1] for word in words if (found := re.match(_ASSIGNMENT, word))]
        is_assignment = words and re.match(rf"(export|declare|local|readonly)$|{_ASSIGNMENT}", words[0])
        if (is_assignment and not _program_words(words)) or words[:1] == ["export"]:
            skipped += [part for part in command.inner if not _only_tells(part)]
            is_needed = any(re.fullmatch(FINDS_CODE, name) for name in assigned)
            unknown += assigned
            instead = ":" if is_needed or not assigned else "export " + " ".join(f"{n}={UNKNOWN}" for n in assigned)
        else:
            skipped += [] if _only_tells(text) or not words else [text]
            is_needed = bool(re.fullmatch(_SETS_UP, text, re.DOTALL)) or words[:1] in (["for"], ["case"], ["read"])
            instead = {"for": "for _ in", "case": "case _ in"}.get(words[0] if words else "", ":")
            instead = "" if keywords[-1:] in (["done"], ["fi"], ["}"]) else instead
        unentered = unentered or (line if is_needed else "")
        pieces += [code[position : command.start], " ".join([*keywords, instead])]
        position = command.end
    return SetUpCode("".join([*pieces, code[position:]]), skipped, unentered)


def _has_more_set_up(code: str, command: _Command) -> bool:
    return bool(
        re.search(r"\b(source|module|ml|activate|cd|eval|exit|return|\w*PATH)\b|(^|\s)\. ", code[command.end :])
    )


def _program_words(words: list[str]) -> list[str]:
    """After the assignments in front."""
    return words[next((i for i, word in enumerate(words) if not re.match(_ASSIGNMENT, word)), len(words)) :]


def _is_set_up(command: _Command, functions: set[str]) -> bool:
    words = _program_words([word for word in command.words if not re.fullmatch(_QUIET, word)])
    unquoted = re.sub(rf"""'[^']*'|"(\\.|[^"\\])*"|\$\(.*\)|{_QUIET}""", "", " ".join(command.words))
    if (">" in unquoted or "<<" in unquoted) and words[:1] != ["[["]:
        return False
    inner = [without_work(code) for code in command.inner]
    if any(one.code != code for one, code in zip(inner, command.inner, strict=True)):
        return False
    if words[:1] == ["eval"]:  # of what a known command prints, and of nothing else
        return bool(inner) and bool(re.fullmatch(r'"?(\$\(.*\)|`.*`)"?', " ".join(words[1:]), re.DOTALL))
    is_syntax = not words or words[0] in ("for", "case", "function", *functions) or command.ending == "pattern"
    return is_syntax or bool(
        re.fullmatch(f"{_SETS_UP}|{_LOOKS}", " ".join(words).replace("'", "").replace('"', ""), re.DOTALL)
    )


def _only_tells(code: str) -> bool:
    commands = (" ".join(_program_words(command.words)) for command in _commands(code))
    is_known = all(re.fullmatch(f"{_CHANGES_NO_CODE}|{_LOOKS}", text, re.DOTALL) for text in commands)
    return is_known and ">" not in re.sub(_QUIET, "", code)


def installs(command: str) -> bool:
    """Whether it may change the environment's packages or the project's code."""
    is_program = re.match(r"\S*python[\d.]* (?!-m (pip|venv))", command)
    return not is_program and bool(re.search(_INSTALLS, command))


def may_bring_code(command: str, places: str) -> bool:
    """A copy cannot, if it goes to a folder that `places`, which says where code is looked for, does not name."""
    if not (copy := re.fullmatch(_COPIES, command, re.DOTALL)):
        return not re.fullmatch(_CHANGES_NO_CODE, command, re.DOTALL) or bool(re.search(r"\.py\b", command))
    is_archive = re.search(r"\b(tar|unzip) ", command)
    to = re.search(r"(?:-C|-d|--directory)[ =]*(\S+)" if is_archive else r"(\S+)$", copy[1])
    top = to and re.match(r"\$\{?(\w+)|(/[^/$]+(/[^/$]+)?)", to[1].strip("\"'"))
    return not top or bool(re.search(r"HOME|PWD|SUBMIT|CONDA|VIRTUAL", top[0])) or (top[1] or top[2]) in places


def _commands(code: str) -> Iterator[_Command]:
    words: list[str] = []
    inner: list[str] = []
    start = end = index = cases = 0
    while index <= len(code):
        if blank := re.compile(r"([ \t]|\\\n)+|#.*").match(code, index):
            index = blank.end()
            continue
        is_testing = "[[" in words and "]]" not in words
        operator = None if is_testing else _OPERATOR.match(code, index)
        if operator or index == len(code):
            ending, index = (operator[0], operator.end()) if operator else ("\n", index + 1)
            cases += (words[:1] == ["case"]) - (words[:1] == ["esac"])
            if here := re.search(r"(?<!<)<<-? *['\"\\]?(\w+)", " ".join(words)):
                body = re.compile(rf"(?ms)^\s*{here[1]}$").search(code, index)
                end = index = body.end() if body else len(code)
            is_pattern = cases and ending in (")", "|") and (len(words) == 1 or words[:1] == ["case"])
            if words:
                yield _Command(start, end, words, inner, "pattern" if is_pattern else ending)
            words, inner = [], []
            continue
        start = start if words else index
        end = max(index + 1, _word_end(code, index, inner))
        words.append(code[index:end])
        index = end


def _word_end(code: str, index: int, inner: list[str]) -> int:
    is_quoted = False
    while is_quoted or index < len(code):
        character = code[index]
        if character == "\\":
            index += 1
        elif character == '"':
            is_quoted = not is_quoted
        elif character == "`" or (character == "'" and not is_quoted):
            close = index + 1 + [*code[index + 1 :], character].index(character)
            inner += [code[index + 1 : close]] if character == "`" else []
            index = close
        elif character == "(" and code[index - 1] in ("$" if is_quoted else "$<>="):
            close = _closing(code, index + 1)
            if code[index - 1] != "=" and code[index + 1] != "(":
                inner.append(code[index + 1 : close])
            else:  # a list or a sum, whose words may hold substitutions
                inner += [part for command in _commands(code[index + 1 : close]) for part in command.inner]
            index = close
        elif not is_quoted and (
            character in " \t\n;|()" or (character == "&" and ">" not in code[index - 1 : index + 2])
        ):
            break
        index += 1
    return index


def _closing(code: str, index: int) -> int:
    depth = 1
    while depth := depth + (code[index] == "(") - (code[index] == ")"):
        index = max(index + 1, _word_end(code, index, [])) if code[index] not in "()" else index + 1
    return index
