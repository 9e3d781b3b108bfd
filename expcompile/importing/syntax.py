"""Shell text to statements, with tree-sitter. Nothing is ever run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# One shell word. tree-sitter ends some words early, as at a backslash and newline, or within `$A/$B-c`.
Token = tuple[Node, ...]

# tree-sitter skips `\ ` at the start of a word, and refuses `$((10#$n))`. It is given stand-ins of the same length.
_STAND_INS = {b"\\ ": b"\\\x01", b"10#$": b"0_+$"}
_BASH = Language(tree_sitter_bash.language())
_LINE_END = re.compile(rb"[ \t]*\n|[ \t]+#")
_SIMPLE = ("command", "declaration_command", "variable_assignment", "variable_assignments")
# Before `&&`, these make a statement that must succeed; any other command may be a condition.
_STEPS = re.compile(r"(cd|source|\.|module|ml|conda|mamba|micromamba|export|mkdir|srun|torchrun|python[\d.]*)\s")
_SETS_ITS_ARGUMENTS = ("read", "mapfile", "readarray", "getopts", "let")
_CANNOT_FAIL = ("echo", "printf", ":", "true", "date", "hostname", "exit", "return", "break", "continue")
# These may read or set any variable.
_INDIRECT = re.compile(
    r"\$\{!\w+(?!\w|\[[@*]\]\})|\b(declare|typeset|local) +-\w*n"
    r'|\b(read|unset|printf -v|export|declare|let)( +-\w+)* +"?\$'
)
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class ShellSyntaxError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(eq=False)
class Statement:
    """One top-level statement. A simple one has assignments or words; any other is known only by its text."""

    index: int
    text: str
    lines: range
    assignments: list[Token] = field(default_factory=list)
    words: list[Token] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # redirections, and `| tee`
    must_succeed: bool = False
    background: bool = False
    function: str = ""  # the one that it defines
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    commands: list[str] = field(default_factory=list)  # every command's name, however deep
    mentions: set[str] = field(default_factory=set)  # every name in its text, since arithmetic needs no `$`
    defines: list[str] = field(default_factory=list)  # functions, however deep
    calls: bool = False  # one of the script's functions
    is_indirect: bool = False  # it may read or set any variable
    has_pipe: bool = False
    hides_failure: bool = False  # a command within it can fail, and leave its status 0
    guarded: tuple[str, str] | None = None  # the two sides of `A && B`

    @property
    def line(self) -> int:
        return self.lines[0]

    @property
    def is_simple(self) -> bool:
        return bool(self.assignments or self.words)


def text_of(*nodes: Node) -> str:
    return decoded(b"".join(node.text or b"" for node in nodes))


def decoded(source: bytes) -> str:
    for real, stand_in in _STAND_INS.items():
        source = source.replace(stand_in, real)
    return source.decode()


def parse(text: str) -> list[Statement]:
    source = re.sub(rb"\\.|10#\$", lambda match: _STAND_INS.get(match[0], match[0]), text.encode()) + b"\n"
    root = Parser(_BASH).parse(source).root_node
    # tree-sitter reads a line of several assignments as the start of the next line's command.
    while ends := sorted(node.end_byte for node in _descendants([root]) if _runs_into_next_line(node, source)):
        source = b";".join(source[start:end] for start, end in pairwise([0, *ends, len(source)]))
        root = Parser(_BASH).parse(source).root_node
    if root.has_error:
        faults = [node for node in _descendants([root]) if node.is_error or node.is_missing]
        line = (faults or [root])[0].start_point[0] + 1
        raise ShellSyntaxError(min(line, text.rstrip("\n").count("\n") + 1))
    reader = _Reader(source)
    for node in root.children:
        if node.type == "&":
            reader.statements[-1].background = True
        elif node.is_named and node.type != "comment":
            reader.read(node, [])
    return reader.statements


def _runs_into_next_line(node: Node, source: bytes) -> bool:
    outer = node.parent
    is_within = outer and outer.type in ("command", "variable_assignments", "ERROR") and outer.end_byte > node.end_byte
    return bool(node.type == "variable_assignment" and is_within and _LINE_END.match(source, node.end_byte))


def tokens(nodes: Iterable[Node]) -> list[Token]:
    """Joins the nodes that only a backslash and newline, or nothing at all, keep apart."""
    found: list[Token] = []
    for node in nodes:
        last = found[-1][-1] if found else None
        is_continued = last and node.start_byte - last.end_byte == 2 and node.start_point[1] == 0
        if last and (node.start_byte == last.end_byte or (is_continued and _gap(last) == b"\\")):
            found[-1] += (node,)
        else:
            found.append((node,))
    return found


def _gap(node: Node) -> bytes:
    """The character after a node."""
    outer = node
    while outer.parent and outer.end_byte <= node.end_byte:
        outer = outer.parent
    return (outer.text or b"")[node.end_byte - outer.start_byte :][:1]


def _descendants(nodes: Iterable[Node]) -> Iterator[Node]:
    stack = list(nodes)[::-1]
    while stack:
        yield (node := stack.pop())
        stack += node.children[::-1]


class _Reader:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.statements: list[Statement] = []

    def read(self, node: Node, tail: list[Node], must_succeed: bool = False) -> None:
        """`tail` holds what tree-sitter hangs on a whole list, though it belongs to the list's last command."""
        children = [child for child in node.children if child.type != "comment"]
        only_outputs = all(re.match(r"[12&]?>" if one.type == "file_redirect" else "tee", text_of(one)) for one in tail)
        if node.type == "redirected_statement" and children[0] == node.child_by_field_name("body"):
            self.read(children[0], [*children[1:], *tail], must_succeed)
        elif node.type == "pipeline" and len(children) == 3 and re.match(r"tee\s", text_of(children[2])):
            self.read(children[0], [children[2], *tail], must_succeed)
        elif node.type == "list" and children[1].type == "&&" and self.is_step(children[0]):
            self.read(children[0], [], True)
            self.read(children[2], tail, must_succeed)
        elif node.type == "list" and not tail and re.fullmatch(r"\|\|exit( [1-9$]\S*)?", text_of(*children[1:])):
            self.read(children[0], [], True)
        elif node.type in _SIMPLE and only_outputs:
            self.read_simple(children if node.type != "variable_assignment" else [node], tail, must_succeed)
        else:
            name = node.child_by_field_name("name") if node.type == "function_definition" else None
            statement = self.add([node, *tail], must_succeed)
            statement.function = text_of(name) if name else ""
            if node.type == "list" and children[1].type == "&&":
                right = statement.text.encode()[children[2].start_byte - node.start_byte :].decode()
                statement.guarded = text_of(children[0]), right + "\n:" * ("<<" in right)

    def is_step(self, node: Node) -> bool:
        if node.type == "list":
            return node.children[1].type == "&&" and all(map(self.is_step, node.named_children))
        return node.type in _SIMPLE and bool(_STEPS.match(text_of(node) + " "))

    def read_simple(self, parts: list[Node], tail: list[Node], must_succeed: bool) -> None:
        statement = self.add([*parts, *tail], must_succeed)
        if any(part.type.endswith("_redirect") or part.type == "subshell" for part in parts):
            return
        for output in tail:
            parts += output.children_by_field_name("destination")[1:]  # `prog >log --more`
            statement.outputs.append(text_of(output))
        statement.words = tokens(part.children[0] if part.type == "command_name" else part for part in parts)
        while statement.words and statement.words[0][0].type == "variable_assignment":
            statement.assignments.append(statement.words.pop(0))
        for name in (part for part in parts if part.type == "command_name" and not statement.words):
            statement.commands.remove(text_of(name))  # it was the rest of a value

    def add(self, nodes: list[Node], must_succeed: bool) -> Statement:
        text = decoded(self.source[nodes[0].start_byte : nodes[-1].end_byte]).rstrip("\n")
        first = nodes[0].start_point[0] + 1
        lines = range(first, first + text.count("\n") + 1)
        statement = Statement(len(self.statements), text, lines, must_succeed=must_succeed)
        for node in _descendants(nodes):
            _note(statement, node)
        # By the text, since a variable in single quotes may be read later, by `bash -c` or `eval`.
        statement.reads |= set(re.findall(r"\$\{?[#!]?([A-Za-z_]\w*|[1-9@*])", text))
        statement.mentions = set(NAME.findall(text))
        statement.is_indirect |= bool({"source", ".", "eval"} & {*statement.commands} or _INDIRECT.search(text))
        self.statements.append(statement)
        return statement


def _note(statement: Statement, node: Node) -> None:
    """Adds what one node reads, sets or calls."""
    text = text_of(node) if node.type != "program" else ""
    if node.type == "command_name":
        statement.commands.append(text)
        # tree-sitter ends some values early, and takes the assignments after them for a command.
        is_rest = node.prev_sibling and node.prev_sibling.end_byte == node.start_byte and node.next_sibling
        statement.is_indirect |= bool(is_rest or re.match(r"\w+\+?=", text))
        statement.hides_failure |= text not in _CANNOT_FAIL and _hides_failure(node)
        if text == "printf" and node.parent:
            statement.writes |= set(re.findall(r"^printf +-v *[\"']?(\w+)", text_of(node.parent)))
        elif text in _SETS_ITS_ARGUMENTS and node.parent:
            statement.writes |= set(NAME.findall(text_of(node.parent))) - {text}
        elif text in ("cd", "pushd", "popd"):
            statement.writes.add("PWD")
        elif text == "pwd":
            statement.reads.add("PWD")
    elif node.type in ("variable_assignment", "for_statement"):
        target = node.child_by_field_name("name") or node.child_by_field_name("variable")
        name = text_of(target).partition("[")[0] if target else ""
        statement.writes.add(name)
        if re.match(r"\w+(\+=|\[)", text):
            statement.reads.add(name)
    elif node.is_named and node.parent and node.parent.type in ("declaration_command", "unset_command"):
        names = set(re.findall(r"^[\"']?([A-Za-z_]\w*)", text))
        statement.reads |= names
        statement.writes |= names
    elif node.type == "expansion":
        statement.writes |= set(re.findall(r"\$\{(\w+):?=", text))
    elif node.type in ("arithmetic_expansion", "c_style_for_statement") or text.startswith("(("):
        head = text.partition("))")[0] if node.type == "c_style_for_statement" else text
        statement.reads |= set(NAME.findall(head)) - {"for"}
        changed = re.findall(r"(\w+)(?:\[.*?\])?\s*(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=))|(?:\+\+|--)\s*(\w+)", head)
        statement.writes |= {before or after for before, after in changed}
    elif node.type == "function_definition" and (function := node.child_by_field_name("name")):
        statement.defines.append(text_of(function))
    statement.has_pipe |= node.type == "pipeline"


def _hides_failure(node: Node) -> bool:
    """Whether `set -e` would end the script at this command, though the whole statement's status need not show it."""
    is_hidden = False
    while (outer := node.parent) and outer.type != "program":
        later = [one for one in outer.children if one.start_byte >= node.end_byte and one.type != "comment"]
        is_tested = outer.type in ("list", "while_statement") and later
        if is_tested or outer.type == "negated_command" or any(one.type == "then" for one in later):
            return False
        is_body = outer.type in ("compound_statement", "subshell", "case_item") or outer.type.startswith(("if_", "el"))
        goes_on = is_body and any(one.is_named and not one.type.endswith("_clause") for one in later)
        is_hidden |= goes_on or outer.type == "do_group"
        node = outer
    return is_hidden
