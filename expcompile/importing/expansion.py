"""The shell's quoting and expansions, followed as far as they can be without running anything."""

import ast
import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from expcompile.importing.report import Untranslatable
from expcompile.importing.syntax import Token, decoded, text_of
from expcompile.importing.values import (
    Hole,
    Part,
    Pattern,
    Value,
    WordCount,
    holes,
    literal,
    number,
    shown,
    value,
    words_in,
)
from expcompile.importing.variables import FIRST_MARK, Variables

MAX_LENGTH = 64 * 1024
_TOO_LONG = f"it expands to over {MAX_LENGTH >> 10} KiB"
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
# Unquoted text. tree-sitter leaves some variables in it, as in `$A/$B-c`.
_BRACKETS = r"\[[!^]?[\w-]+\]"
_BARE = re.compile(rf"\\(?P<escaped>.)|(?P<variable>\$[A-Za-z_]\w*)|(?P<set>{_BRACKETS})|[\w/.=-]+|.", re.S | re.A)
_DATE = r"""date( -u)? ["']?\+([\w:.-]|%[YymdHMSFTsNj])+["']?"""
_GIVES_ONE_WORD = re.compile(rf"(\$\(|`)(hostname( -[sf])?|nproc|whoami|id -un?|mktemp( -d)?|{_DATE})[)`]")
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
        result = value(*(" " if piece.part is None else piece.part for piece in self._pieces(nodes, assigned=True)))
        if len(shown(result)) > MAX_LENGTH:
            raise Untranslatable(_TOO_LONG)
        return result

    def words(self, given: Sequence[Token]) -> list[Value]:
        result: list[Value] = []
        length = 0
        for token in given:
            fields = _fields(list(self._pieces(token)))
            if any(Pattern("{") in field and any(hole.serial for hole in holes(field)) for field in fields):
                raise Untranslatable(f"`{text_of(*token)[:40]}` is worked out for each item between its braces")
            if len(fields) > 1 and any(Pattern("{") in field for field in fields):  # braces come before splitting
                raise Untranslatable(f"`{text_of(*token)[:40]}` is several words for each item between its braces")
            result += fields
            length += sum(len(shown(field)) + 1 for field in fields)
            if length > MAX_LENGTH:
                raise Untranslatable(_TOO_LONG)
        return result

    def _pieces(self, nodes: Sequence[Node], assigned: bool = False) -> Iterator[_Piece]:
        leaves = [leaf for node in nodes for leaf in _leaves(node)]
        whole = text_of(*leaves)
        bare, start = "", 0
        unquoted = "".join('"' if leaf.type.endswith("string") else text_of(leaf) for leaf in leaves)
        # Braces are expanded before variables are.
        if not assigned and re.search(r"(?<!\$)\{[^{},]*(\$.*\.\.|\.\..*\$)|\$\w+\{|^[^=$]*\[[\w-]*\$.*\]", unquoted):
            raise Untranslatable(f"the word `{whole[:40]}` has a variable within a pattern")
        for index, node in enumerate(leaves):
            if node.type not in (*_EXPANSIONS, "string", "raw_string", "ansi_c_string", "process_substitution"):
                bare += text_of(node)
                if index + 1 < len(leaves):
                    continue
            yield from self._bare(bare, whole, start, assigned)
            start += len(bare) + len(text_of(node))
            bare = ""
            if node.type in _EXPANSIONS:
                code = _from_dollar(text_of(node))
                if re.match(r"(?s)\$\{.*(['\\~]|\$\{?[@*])", code) or (not assigned and re.match(r'(?s)\$\{.*"', code)):
                    raise Untranslatable(f"`{code[:40]}` has quotes of its own")
                yield from self._split(self._expanded(code, whole[start:]), quoted=assigned)
            elif node.type == "string":
                yield from self._string(node)
            elif node.type == "raw_string":
                yield from self._plain(text_of(node)[1:-1])
            elif node.type == "ansi_c_string":
                yield _Piece(self.hole(f'"{text_of(node)}"'))
            elif node.type == "process_substitution":
                raise Untranslatable("it uses a process substitution")

    def _plain(self, text: str) -> Iterator[_Piece]:
        for index, run in enumerate(re.split(f"([{chr(FIRST_MARK)}-{chr(FIRST_MARK + 0xFFFF)}])", text)):
            mark = self.marks[ord(run) - FIRST_MARK :][:1] if index % 2 else []
            part = mark[0] if mark else run
            if isinstance(part, Hole):
                part = part._replace(is_code=part.words == WordCount.ANY, checked=part.words == WordCount.LIKELY_ONE)
            yield _Piece(part)

    def _bare(self, text: str, word: str, start: int, assigned: bool) -> Iterator[_Piece]:
        """`text` is an unquoted run of `word`, from `start`."""
        braces = "{}," if re.search(r"(?<![$\\])\{[^{}]*(,|\.\.)[^{}]*\}", word) else ""
        if re.search(r"['\"`]|\$[({]", re.sub(r"(?s)\\.", "", text)):  # as after `==`, where tree-sitter sees a regex
            raise Untranslatable(f"the word `{word[:40]}` could not be taken apart")
        for match in _BARE.finditer(text):
            if match["variable"]:
                yield from self._split(self._expanded(match[0], word[start + match.end() :]), quoted=assigned)
            elif match[0] == "~" and _is_other_folder(word, start + match.start()):
                raise Untranslatable(f"only the job can know the folder `{word[:40]}`")
            elif match[0] == "~" and _is_home(word, start + match.start(), assigned):
                yield from map(_Piece, self.read("HOME")[0])
            elif (match["set"] or match[0] in ("*", "?", *braces)) and not assigned:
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
            code = _from_dollar(text_of(child)) if child else '"'
            end = (child or node).end_byte - node.start_byte - len(code.encode())
            plain = decoded(source[position:end])
            if re.search(r"`|\$[\w({@*#?!$-]", re.sub(r"(?s)\\.", "_", plain)):
                raise Untranslatable(f"the string `{text_of(node)[:40]}` could not be taken apart")
            if text := re.sub(r'\\\n|\\([$`"\\])', r"\1", plain):
                yield from self._plain(text)
            if child:
                yield from self._split(self._expanded(code), quoted=True)
                position = child.end_byte - node.start_byte

    def _split(self, items: list[Value], quoted: bool) -> Iterator[_Piece]:
        for index, item in enumerate(items):
            if index:
                yield _Piece(None)
            for part in item or ("",):
                if isinstance(part, Hole) and not quoted:
                    is_likely = part.words == WordCount.LIKELY_ONE
                    part = part._replace(splits=part.words == WordCount.ANY, checked=is_likely)
                yield _Piece(part, not quoted)

    def _expanded(self, code: str, after: str = "") -> list[Value]:
        """`after` is the rest of the word."""
        if re.match(r"\$\s", code):  # which tree-sitter takes for an expansion
            return [(code,)]
        if re.fullmatch(r"\$([@*]|\{[@*]\})", code):
            return []
        if code in ("$(pwd)", "`pwd`"):
            return self.read("PWD")
        if match := re.fullmatch(r"(?a)\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:\[(@|[0-9]{1,9})\])?\}", code):
            name = match[1] or match[2]
            items = self.read(name, match[3] or "0")
            if after.startswith("/") and not match[3] and self._may_be_one_word(name):  # a folder
                return [tuple(hole._replace(words=min(hole.words, WordCount.LIKELY_ONE)) for hole in holes(*items))]
            return items
        if match := re.fullmatch(r"\$\{(\w+):-([^$`\\'\"~{}]*)\}", code):
            return [self._with_default(code, match[1], match[2])]
        if code.startswith(("$((", "$[")):
            return [self._arithmetic(code)]
        if re.match(r"\$\{(?!#).*(@[]:}]|\$@)|`.*\\", code, re.S):
            raise Untranslatable(f"only the job can know the words of `{code[:40]}`")
        return [(self.hole(code, self._words_of(code)),)]

    def _words_of(self, code: str) -> WordCount:
        if _GIVES_ONE_WORD.fullmatch(code) or re.fullmatch(r"\$[$#]|\$\{#[\w[@*\]]+\}", code):
            return WordCount.ONE
        array = self.variables.get(match[1]) if (match := re.fullmatch(r"\$\{(\w+)\[[^*]+\]\}", code)) else None
        if array and array.items and "SLURM_ARRAY_TASK_ID" in code:  # a table with a row for each task
            return max(WordCount.LIKELY_ONE, *map(words_in, array.items))
        return WordCount.ANY

    def _may_be_one_word(self, name: str) -> bool:
        return self.is_outer(name) and words_in((os.environ.get(name) or "1",)) == WordCount.ONE

    def _with_default(self, code: str, name: str, default: str) -> Value:
        if name.isdigit():
            return value(default)
        current = self.read(name)[0]
        if (text := literal(current)) is not None:
            return value(text or default)
        if words_in(current) == WordCount.ONE:
            return current
        words = max(
            words_in(value(default)), WordCount.LIKELY_ONE if self._may_be_one_word(name) else words_in(current)
        )
        is_given = name in self.variables or name in self.request.variables()
        count = number(current) if is_given else number((os.environ.get(name) or default,))
        return (self.hole(code, words)._replace(number=None if self.has_sourced and not is_given else count),)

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
        if result is not None and not holes(*read):
            return (str(result),)
        by_default = result is not None and any(hole.words == WordCount.LIKELY_ONE for hole in holes(*read))
        return (self.hole(code, WordCount.LIKELY_ONE if by_default else WordCount.ONE)._replace(number=result),)


def _from_dollar(text: str) -> str:
    """tree-sitter counts the blanks and continued lines before an expansion as part of it."""
    return re.sub(r"^(\s|\\\n|\\ )*", "", text)


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        result = _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
        if abs(result) < 2**63:
            return result
    raise ValueError


def _is_home(word: str, position: int, assigned: bool) -> bool:
    """Whether the `~` there is expanded."""
    before, name = word[:position], None if assigned else re.match(r"[A-Za-z_]\w*=", word)
    starts = not before or (name and before == name[0]) or ((assigned or name) and re.search(r"(?<!\\):$", before))
    return bool(starts and re.match(r"~(/|:|$)", word[position:]))


def _is_other_folder(word: str, position: int) -> bool:
    """`~name` is text, as in Hydra's `~key`, unless there is such a user."""
    match = re.match(r"~[\w.+-]+(?=/|:|$)", word[position:])
    starts = re.fullmatch(r"(\w+=(.*:)?)?", word[:position])
    return bool(match and starts and (match[0] in ("~+", "~-") or os.path.expanduser(match[0]) != match[0]))


def _leaves(node: Node) -> Iterator[Node]:
    if node.type in ("concatenation", "variable_assignment", "translated_string"):
        for child in node.children[node.type == "translated_string" :]:
            yield from _leaves(child)
    else:
        yield node


def _fields(pieces: list[_Piece]) -> list[Value]:
    """Splits the results of unquoted expansions at their blanks."""
    fields: list[list[Part]] = [[]]
    for part, unquoted in pieces:
        if part is None:
            fields.append([])
        elif isinstance(part, str) and unquoted:
            for run in filter(None, re.split(rf"([ \t\n]+|[*?]|{_BRACKETS})", part)):
                if run.strip(" \t\n"):
                    fields[-1].append(Pattern(run) if re.fullmatch(rf"[*?]|{_BRACKETS}", run) else run)
                else:
                    fields.append([])
        else:
            fields[-1].append(part)
    return [_field(parts) for parts in fields if parts]


def _field(parts: list[Part]) -> Value:
    word = value(*parts)
    if any(hole.splits for hole in holes(word)):  # beside which `""` may be a word
        return value(*(Pattern('""') if part == "" else part for part in parts))
    # Hydra's `sizes=[1]` matches no file.
    is_list = re.match(r"[^[/]*=", shown(word)) and all(p.code[0] == "[" for p in word if isinstance(p, Pattern))
    return value(*(part.code if isinstance(part, Pattern) else part for part in word)) if is_list else word
