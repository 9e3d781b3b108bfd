"""Following a script's assignments, exports and inner shells."""

from __future__ import annotations

import re

from expcompile.importing.expanding import Expander
from expcompile.importing.report import Untranslatable
from expcompile.importing.syntax import Statement, Token, text_of, tokens
from expcompile.importing.values import Hole, Value, number, shown, value
from expcompile.importing.variables import FIRST_MARK, Variable

_INHERITED = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")  # exported already, so plain assignment is enough


class Shell(Expander):
    def inner(self, code: Value, sees_all: bool, in_task: bool) -> tuple[Shell, str]:
        """The shell that `bash -c` or `eval` gives `code` to, and that code as text."""
        shell = Shell(self.facts)
        shell.variables = {k: v for k, v in self.variables.items() if sees_all or k in self.exported}
        shell.exported, shell.has_sourced = set(self.exported), self.has_sourced
        shell.at, shell.in_task = self.at, in_task
        shell.marks = [part for part in dict.fromkeys(code) if not isinstance(part, str)]
        return shell, "".join(p if isinstance(p, str) else chr(FIRST_MARK + shell.marks.index(p)) for p in code)

    def forget(self, statement: Statement) -> None:
        """The statement sets its variables in a way that is not followed."""
        for name in statement.writes:
            options = re.search(rf"\b{re.escape(name)}\+?=(['\"]? ?-|''|\"\"|\s|$)", statement.text)
            earlier = self.variables.get(name, Variable(None))
            was_options = any(shown(item).strip()[:1] in ("", "-") for item in earlier.items or ())
            self.variables[name] = Variable(None, None, bool(options) or was_options or earlier.holds_options)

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
        values: dict[str, Value | None] = {}
        earlier = dict(self.variables)
        for token in given:
            name = text_of(*token)
            if token[0].type == "variable_assignment":
                # The words of one `export` are all expanded before any of them is assigned.
                assigned, self.variables = self.variables, dict(earlier) if command else self.variables
                name, values[name] = self._assign(token)
                self.variables = assigned | {name: self.variables[name]}
            elif name in self.variables:
                items = self.variables[name].items
                values[name] = items[0] if items else None
            if command == "export" or self.exports_all or name in _INHERITED:
                self.exported.add(name)
        return values

    def _assign(self, token: Token) -> tuple[str, Value | None]:
        target, sign, *given = *token[0].children, *token[1:]
        name = text_of(target).partition("[")[0]
        items: list[Value] | None
        is_array = bool(given) and given[0].type == "array"
        try:
            if is_array:
                items = self.words(tokens(item for item in given[0].children[1:-1] if item.type != "comment"))
                if sign.type == "+=":
                    items = [*(self.read(name, "@") if name in self.variables else ()), *items]
            else:
                earlier = self.read(name)[0] if sign.type == "+=" and self.is_set(name) else ()
                items = [value(*earlier, *self.text(given))]
        except Untranslatable:
            items = None
        count = number(items[0]) if items else None
        wordy = any(map(is_command_line, items or ()))
        is_indexed = target.type == "subscript" or re.match(r"\(\s*\[", text_of(*given))
        if is_indexed or not (wordy or all(map(_is_known, items or ()))):
            items = None
        self.variables[name] = Variable(None if items is None else tuple(items), count, wordy)
        return name, items[0] if items and not is_array else None


def _is_known(item: Value) -> bool:
    """Whether it can be written into other values: a command's output must be taken once, where it stands."""
    return all(isinstance(part, str) or (isinstance(part, Hole) and bool(part.name)) for part in item)


def is_command_line(item: Value) -> bool:
    """A piece of a command, which has to be read as words even if some of them are not known."""
    return bool(re.search(r"(^|\s)--?[A-Za-z]", "".join(part if isinstance(part, str) else "_" for part in item)))
