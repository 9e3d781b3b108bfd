"""The shell's quoting and expansions, followed as far as they can be without running anything."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from expcompile.importing.report import Untranslatable
from expcompile.importing.syntax import Token, decoded, text_of
from expcompile.importing.values import Hole, Part, Pattern, Value, holes, literal, number, shown, value
from expcompile.importing.variables import FIRST_MARK, HOLDS_OPTIONS, Variables

MAX_LENGTH = 64 * 1024
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
# Unquoted text. tree-sitter leaves some variables in it, as in `$A/$B-c`.
_BARE = re.compile(r"\\(?P<escaped>.)|(?P<variable>\$[A-Za-z_]\w*)|[\w/.=-]+|.", re.S | re.A)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1),
}


class _Piece(NamedTuple):
    part: Part | None  # None stands between the items of an array
    unquoted: bool = False  # the result of an expansion that the shell goes on to split


class Expander(Variables):
    def text(self, nodes: Sequence[Node]) -> Value:
        """As the right side of an assignment is read: neither split nor matched against files."""
        parts = [" " if piece.part is None else piece.part for piece in self._pieces(nodes, assigned=True)]
        result = value(*(p._replace(splits=False) if isinstance(p, Hole) and not p.name else p for p in parts))
        _check_length(len(shown(result)))
        return result

    def words(self, given: Sequence[Token]) -> list[Value]:
        result: list[Value] = []
        length = 0
        for token in given:
            fields = _fields(list(self._pieces(token)))
            result += fields
            length += sum(len(shown(field)) + 1 for field in fields)
            _check_length(length)
        for index, word in enumerate(result):
            # `--seed $(cat seed)` is one value, whereas `$(cat options)` may be any number of words.
            follows_flag = index and shown(result[index - 1]).startswith("-") and "=" not in shown(result[index - 1])
            if any(hole.splits and (len(word) > 1 or (follows_flag and not hole.name)) for hole in holes(word)):
                result[index] = tuple(p._replace(splits=False) if isinstance(p, Hole) else p for p in word)
        return result

    def _pieces(self, nodes: Sequence[Node], assigned: bool = False) -> Iterator[_Piece]:
        leaves = [leaf for node in nodes for leaf in _leaves(node)]
        whole = text_of(*leaves)
        bare, start = "", 0
        for index, node in enumerate(leaves):
            if node.type not in (*_EXPANSIONS, "string", "raw_string", "ansi_c_string", "process_substitution"):
                bare += text_of(node)
                if index + 1 < len(leaves):
                    continue
            yield from self._bare(bare, whole, start, assigned)
            start += len(bare) + len(text_of(node))
            bare = ""
            if node.type in _EXPANSIONS:
                yield from self._split(self._expanded(text_of(node).lstrip()), quoted=False)
            elif node.type == "string":
                yield from self._string(node)
            elif node.type == "raw_string":
                yield from self._plain(text_of(node)[1:-1])
            elif node.type == "ansi_c_string":
                yield _Piece(self.hole(f"$(printf %s {text_of(node)})"))
            elif node.type == "process_substitution":
                raise Untranslatable("it uses a process substitution")

    def _plain(self, text: str) -> Iterator[_Piece]:
        for index, run in enumerate(re.split(f"([{chr(FIRST_MARK)}-{chr(FIRST_MARK + 0xFFFF)}])", text)):
            mark = self.marks[ord(run) - FIRST_MARK :][:1] if index % 2 else []
            yield _Piece(mark[0] if mark else run)

    def _bare(self, text: str, word: str, start: int, assigned: bool) -> Iterator[_Piece]:
        """`text` is an unquoted run of `word`, from `start`."""
        braces = "{}," if re.search(r"(?<![$\\])\{[^{}]*(,|\.\.)[^{}]*\}", word) else ""
        # Brackets are left out: they are far more often Hydra's lists, which match no file.
        if re.search(r"['\"`]|\$[({]", re.sub(r"(?s)\\.", "", text)):  # as after `==`, where tree-sitter sees a regex
            raise Untranslatable(f"the word `{word[:40]}` could not be taken apart")
        for match in _BARE.finditer(text):
            if match["variable"]:
                yield from self._split(self._expanded(match[0]), quoted=False)
            elif match[0] == "~" and _is_home(word, start + match.start(), assigned):
                yield from map(_Piece, self.read("HOME")[0])
            elif match[0] in ("*", "?", *braces) and not assigned:
                yield _Piece(Pattern(match[0]))
            elif match["escaped"] != "\n":
                # tree-sitter takes `] [` for one word.
                yield from [_Piece(None)] if match[0] in " \t" else self._plain(match["escaped"] or match[0])

    def _string(self, node: Node) -> Iterator[_Piece]:
        source, position = node.text or b"", 1
        expansions = [child for child in node.children if child.type in _EXPANSIONS]
        if not re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', text_of(node)):
            yield _Piece("")  # even an empty string is a word
        for child in [*expansions, None]:
            # tree-sitter counts the blanks before an expansion as part of it.
            blanks = len(child.text or b"") - len((child.text or b"").lstrip()) if child else 0
            end = child.start_byte - node.start_byte + blanks if child else len(source) - 1
            if text := re.sub(r'\\\n|\\([$`"\\])', r"\1", decoded(source[position:end])):
                yield from self._plain(text)
            if child:
                yield from self._split(self._expanded(text_of(child).lstrip()), quoted=True)
                position = child.end_byte - node.start_byte

    def _split(self, items: list[Value], quoted: bool) -> Iterator[_Piece]:
        for index, item in enumerate(items):
            if index:
                yield _Piece(None)
            for part in item or ("",):
                yield _Piece(part._replace(splits=False) if quoted and isinstance(part, Hole) else part, not quoted)

    def _expanded(self, code: str) -> list[Value]:
        if re.match(r"\$\s", code):  # which tree-sitter takes for an expansion
            return [(code,)]
        if re.fullmatch(r"\$([@*]|\{[@*]\})", code):
            return []
        if code in ("$(pwd)", "`pwd`"):
            return self.read("PWD")
        if match := re.fullmatch(r"(?a)\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:\[(@|[0-9]{1,9})\])?\}", code):
            return self.read(match[1] or match[2], match[3] or "0")
        if match := re.fullmatch(r"\$\{(\w+):-([^$`\\'\"~{}]*|\"[^$`\\\"]*\")\}", code):
            return [self._with_default(code, match[1], match[2].strip('"'))]
        if code.startswith(("$((", "$[")):
            return [self._arithmetic(code)]
        return [(self.hole(code)._replace(splits=not re.match(r"\$([^{(]|\{[0-9])", code)),)]

    def _with_default(self, code: str, name: str, default: str) -> Value:
        if name.isdigit():
            return value(default)
        current = self.read(name)[0]
        if (text := literal(current)) is not None:
            return value(text or default)
        count = number(current) if name in self.variables or name in self.facts else number((default,))
        hole = self.hole(code)._replace(number=count, splits=bool(HOLDS_OPTIONS.search(name)) or not default)
        is_outer = not (self.is_set(name) or name.startswith("SLURM") or hole.splits or re.search(r"[\s']", default))
        return (hole._replace(name=name, default=default) if is_outer else hole,)

    def _arithmetic(self, code: str) -> Value:
        read: list[Value] = []

        def operand(match: re.Match[str]) -> str:
            read.extend(self.read(match[1] or match[2]))
            return f"({number(read[-1])})"

        expression = re.sub(r"\$\{([A-Za-z_]\w*)\}|\$?\b([A-Za-z_]\w*)", operand, code.strip("$[]"))
        try:
            result = _evaluate(ast.parse(expression.strip(), mode="eval").body) if len(expression) < 500 else None
        except (SyntaxError, ValueError, ZeroDivisionError):
            result = None
        return (self.hole(code)._replace(number=result),) if result is None or holes(*read) else (str(result),)


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        result = _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
        if abs(result) < 2**63:
            return result
    raise ValueError


def _is_home(word: str, position: int, assigned: bool) -> bool:
    """Whether the `~` there is expanded. `~name` is left alone: it is far more often Hydra's than a user's."""
    before, name = word[:position], None if assigned else re.match(r"[A-Za-z_]\w*=", word)
    starts = not before or (name and before == name[0]) or ((assigned or name) and re.search(r"(?<!\\):$", before))
    return bool(starts and re.match(r"~(/|:|$)", word[position:]))


def _leaves(node: Node) -> Iterator[Node]:
    if node.type in ("concatenation", "variable_assignment", "translated_string"):
        for child in node.children[node.type == "translated_string" :]:
            yield from _leaves(child)
    else:
        yield node


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise Untranslatable(f"it expands to over {MAX_LENGTH >> 10} KiB")


def _fields(pieces: list[_Piece]) -> list[Value]:
    """Splits the results of unquoted expansions at their blanks."""
    fields: list[list[Part]] = [[]]
    for part, unquoted in pieces:
        if part is None:
            fields.append([])
        elif isinstance(part, str) and unquoted:
            for run in filter(None, re.split(r"([ \t\n]+|[*?])", part)):
                if run.strip(" \t\n"):
                    fields[-1].append(Pattern(run) if run in "*?" else run)
                else:
                    fields.append([])
        else:
            fields[-1].append(part)
    return [value(*parts) for parts in fields if parts]
