"""The one place where text is made safe for the shell, for `#SBATCH` lines and for comments."""

import re
from collections.abc import Iterable
from itertools import pairwise

from expcompile.yaml.words import Expression, Var, Word, literal, shown

_BARE = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Neither Slurm nor our own script puts a space or a wildcard in these.
_ALWAYS_BARE = ("SLURM_NODEID", "SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT")
_KEYWORDS = ("if", "then", "else", "elif", "fi", "case", "esac", "for", "while", "until", "do", "done", "in", "time")
_WIDTH = 100  # of a command that keeps its arguments on one line
_LONGEST = 152  # of a line before it is indented
_LOOKS_UNEXPANDED = r"'~/|'.*(\$[\w{(]|`)"


def quote(value: Word | str) -> str:
    """One shell word. Text stays text; holes are expanded, and not split."""
    text = value if isinstance(value, str) else literal(value)
    if text is not None:
        return _text(text)
    inside = "".join(_double_quoted(part) for part in value)
    return f'"{inside}"'


def script_word(value: Word | str) -> str:
    """`quote` for a script. shellcheck takes `'$HOME'` for a mistake, and `$'$HOME'` for what it is."""
    quoted = quote(value)
    is_doubtful = quoted[0] == "'" and re.match(_LOOKS_UNEXPANDED, quoted)
    return _escaped(value if isinstance(value, str) else shown(value)) if is_doubtful else quoted


def _escaped(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return "$'" + _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", escaped) + "'"


def _text(text: str) -> str:
    if _BARE.fullmatch(text) and text not in _KEYWORDS:
        return text
    return _escaped(text) if _CONTROL.search(text) else "'" + text.replace("'", "'\\''") + "'"


def _double_quoted(part: str | Var | Expression) -> str:
    if isinstance(part, Expression):
        return part.code
    if isinstance(part, Var):
        default = part.default
        if default is None:
            return f"${{{part.name}}}"
        plain = literal(default)
        if plain is not None and (not plain or _BARE.fullmatch(plain)):
            return f"${{{part.name}-{plain}}}"
        # Inside double quotes, single quotes in a default would be kept as text.
        return f'"${{{part.name}-"{"".join(map(_double_quoted, default))}"}}"'
    if _BARE.fullmatch(part):
        return part
    # `!` cannot be escaped within double quotes, and an interactive shell would expand it.
    return re.sub(r"[\x00-\x1f\x7f!]+", lambda match: f'"{_text(match[0])}"', re.sub(r'([\\"$`])', r"\\\1", part))


def one_line(values: Iterable[Word]) -> str:
    """A command to paste."""

    def bare(value: Word) -> bool:
        return all(_BARE.fullmatch(p) if isinstance(p, str) else p[0] in _ALWAYS_BARE for p in value)

    return " ".join(quote(value).strip('"') if bare(value) else quote(value) for value in values)


def command(values: Iterable[Word], lead: str = "") -> str:
    """A command for a script. A long one gets an argument a line, each flag with its value."""
    quoted = [script_word(value) for value in values]
    if len(line := " ".join(filter(None, [lead, *quoted]))) <= _WIDTH:
        return line
    lines = [" ".join(filter(None, [lead, quoted[0]]))]
    for previous, item in pairwise(quoted):
        follows_flag = re.fullmatch(r"-[\w.-]+", previous) and not item.lstrip("\"'").startswith("-")
        extends_list = re.match(r"-[\w.-]+ ", lines[-1]) and re.fullmatch(r"\w[\w.]*", item)
        if follows_flag or (extends_list and len(lines[-1] + item) < _WIDTH):
            lines[-1] += f" {item}"
        else:
            lines.append(item)
    return " \\\n    ".join(lines)


def continued(halves: tuple[str, str]) -> str:
    """The two halves of a command: on one line if they fit."""
    first, second = halves
    if len(first.rpartition("\n")[2]) + len(second) < _LONGEST and "\n" not in second:
        return f"{first} {second}"
    return f"{first}\n    {second}" if first.endswith("|") else f"{first} \\\n    {second}"


def directive(option: str, value: str | bool) -> str:
    """An option as sbatch reads it from a script, where `#` starts a comment and `\\` escapes."""
    if isinstance(value, bool):
        return f"--{option}"
    assert not _CONTROL.search(value), "settings are checked to be one line"
    if any(character.isspace() or character in "\"'#\\" for character in value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"--{option}={value}"


def comment(text: object) -> str:
    """Text for the middle of a comment line."""
    return " ".join(_CONTROL.sub(" ", str(text)).split())


def here_document(text: Word | str, end: str, depth: int = 1) -> str:
    """Commands that print `text`, which ends with a newline. Lines with holes are printed on their own."""
    lines: list[list[str | Var | Expression]] = [[]]
    for part in (text,) if isinstance(text, str) else text:
        first, *others = part.split("\n") if isinstance(part, str) else [part]
        lines[-1].append(first)
        lines += [[other] for other in others]
    out: list[str] = []
    is_open, indent = False, "    " * depth
    plain = [literal(tuple(line)) for line in lines[:-1]]
    while end in plain:
        end += "_"
    for line, whole in zip(lines, plain, strict=False):
        if is_open != (whole is not None):
            out.append(end if is_open else f"{indent}cat <<'{end}'")
            is_open = not is_open
        out.append(f"{indent}printf '%s\\n' {quote(tuple(line))}" if whole is None else whole)
    return "\n".join([*out, end] if is_open else out)
