"""Following a script's assignments, exports and inner shells."""

import os
import re

from expcompile.importing.expansion import Expander
from expcompile.importing.report import Untranslatable
from expcompile.importing.syntax import NAME, Statement, Token, text_of, tokens
from expcompile.importing.values import Value, holes, number, value, words_in
from expcompile.importing.variables import FIRST_MARK, Variable
from expcompile.importing.yaml_values import needs_shell

_INHERITED = ("PATH", "HOME")  # exported already, so plain assignment is enough
_QUOTED = r"""\\.|'[^']*'|"(\\.|[^"\\])*["]"""
_OFTEN_EXPORTED = re.compile(r".*(PATH|_HOME|_DEVICES|_THREADS)|(SLURM|NCCL|CONDA|LC|HF|WANDB)_.*|TMPDIR|LANG|TZ")


class Shell(Expander):
    options: frozenset[str] = frozenset()  # that `set` has turned on, by their long names

    def inner(self, code: Value, sees_all: bool, in_task: bool) -> "tuple[Shell, str]":
        """The shell that `bash -c` or `eval` gives `code` to, and that code as text."""
        shell = Shell(self.request)
        certain = self.exported - self.untracked
        shell.variables = {k: v for k, v in self.variables.items() if sees_all or k in certain}
        shell.exported, shell.untracked, shell.has_sourced = set(certain), set(self.untracked), self.has_sourced
        shell.at, shell.in_task, shell.serials = self.at, in_task or not sees_all, self.serials
        shell.marks = [part for part in dict.fromkeys(code) if not isinstance(part, str)]
        return shell, "".join(p if isinstance(p, str) else chr(FIRST_MARK + shell.marks.index(p)) for p in code)

    def forget(self, names: set[str]) -> None:
        """They were set in a way that is not followed."""
        self.variables |= dict.fromkeys(names, Variable(None))
        self.untracked |= names

    def may_export(self, name: str) -> bool:
        """Whether a plain assignment may reach the program, because something else has exported the name."""
        is_outer = name in os.environ or _OFTEN_EXPORTED.fullmatch(name) or self.has_unknown_exports
        return name in self.untracked or (name not in self.exported and bool(is_outer))

    def declare(self, statement: Statement) -> dict[str, Value | None] | None:
        """Follows a statement that only sets or exports variables, and gives their values; None for any other.

        A value is None if it is an array, or if only the job can know it.
        """
        given = [*statement.assignments, *statement.words[1:]]
        command = text_of(*statement.words[0]) if statement.words else ""
        if command == "declare" and given and text_of(*given[0]) in ("-a", "-x", "-r"):
            command = "export" if text_of(*given.pop(0)) == "-x" else command
        is_plain = all(token[0].type == "variable_assignment" or text_of(*token).isidentifier() for token in given)
        if not (given and is_plain and command in ("", "export", "declare", "readonly")) or statement.outputs:
            return None
        if statement.background or statement.is_indirect or statement.calls or changed_within(statement):
            return None
        if command and re.search(r"(?<!\$)\{[^{}]*(,|\.\.)", re.sub(_QUOTED, "", statement.text)):
            return None  # `export` expands braces
        values: dict[str, Value | None] = {}
        earlier = dict(self.variables)
        for token in given:
            name = text_of(*token)
            if token[0].type == "variable_assignment":
                # The words of one `export` are all expanded before any of them is assigned.
                assigned, self.variables = self.variables, dict(earlier) if command else self.variables
                name, values[name] = self._assign(token, set() if command else {*values})
                self.variables = assigned | {name: self.variables[name]}
            elif name in self.variables:
                items = self.variables[name].items
                values[name] = items[0] if items else None
            is_assigned = token[0].type == "variable_assignment"
            if command == "export" or (is_assigned and "allexport" in self.options) or name in _INHERITED:
                self.exported.add(name)
                self.untracked |= set() if is_assigned or name in self.variables else {name}
        self.untracked |= {*values} if re.match(r"readonly|declare +-r", statement.text) else set()
        return values

    def _assign(self, token: Token, beside: set[str]) -> tuple[str, Value | None]:
        """`beside` were assigned earlier in the same statement."""
        target, sign, *given = *token[0].children, *token[1:]
        name = text_of(target).partition("[")[0]
        items: list[Value] | None
        is_array = bool(given) and given[0].type == "array"
        try:
            if is_array:
                items = self.words(tokens(item for item in given[0].children[1:-1] if item.type != "comment"))
                if sign.type == "+=":
                    items = [*(self.read(name, "@") if name in self.variables or self.has_sourced else ()), *items]
            else:
                earlier = self.read(name)[0] if sign.type == "+=" else ()
                rest = self.variables.get(name, Variable(None)).items or ()  # of an array, whose first item this sets
                items = [value(*earlier, *self.text(given)), *rest[1:]]
        except Untranslatable:
            items = None
        is_indexed = target.type == "subscript" or re.search(r"[(\s]\[.*\]=", text_of(*given) if is_array else "")
        is_late = any(beside & {*NAME.findall(hole.code)} for hole in holes(*items or ()))
        if items is None or is_indexed or is_late or name in self.untracked or any(map(needs_shell, items)):
            self.forget({name})
            return name, None
        first = items[0] if items else ()
        # A value that only the job knows is taken once, where it stands, unless it must be read as a command's words.
        can_wait = (h.is_set or (h.in_task and h.name) or (h.name == name and name.isupper()) for h in holes(*items))
        is_known = is_array or is_command_line(first) or all(can_wait)
        self.variables[name] = Variable(tuple(items) if is_known else None, number(first), words_in(first))
        self.untracked |= {name} if is_array and (name in self.exported or name in os.environ) else set()
        return name, first if is_known and not is_array and len(items) == 1 else None


def changed_within(statement: Statement) -> set[str]:
    """The variables that a simple statement's expansions set, as `${A:=1}` and `$((i++))` do."""
    inner = re.findall(r"\$\{(\w+):?=|\$\(\((.*(?:\+\+|--|[^=!<>]=[^=]).*)\)\)", statement.text)
    return statement.writes & set(re.findall(r"\w+", " ".join(map(" ".join, inner))))


def is_command_line(item: Value) -> bool:
    """A piece of a command, which has to be read as words even if some of them are not known."""
    return bool(re.search(r"(^|\s)--?[A-Za-z]", "".join(part if isinstance(part, str) else "_" for part in item)))
