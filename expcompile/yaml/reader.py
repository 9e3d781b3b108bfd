"""YAML text to a tree of nodes, with values as OmegaConf reads them."""

import re
from functools import lru_cache
from typing import Any

import yaml

from expcompile.errors import ConfigError, Location, Problem, bad_input, warning
from expcompile.phrases import path_to_paste
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, dotted, is_null, walk

MAX_DEPTH = 64
MAX_VALUES = 100_000  # counted with every alias written out
MAX_TEXT = 16 * 1024 * 1024

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_RESOLVER = yaml.resolver.Resolver()
_CONSTRUCTOR = yaml.constructor.SafeConstructor()
_LONGEST_NUMBER = 4000
# OmegaConf reads these as floats, though PyYAML wants a dot and a signed exponent.
_EXPONENT = r"[-+]?[0-9]+(_[0-9]+)*(\.[0-9_]*)?[eE][-+]?[0-9]+"
# What an input method or a web page puts in place of `: ` after a key, or of indentation.
_LOOKALIKE = r" *(?:- +)?(?:[\w.-]+ *(?:(：)|:([\xa0\u3000]))|([\xa0\u3000]))"
_WITHOUT_COLON = r"(?!.*:(?: |$)) *(\w[\w./-]*).*"
_TAB_INDENT = r" *\t\s*[^\s#]"


@lru_cache(maxsize=1024)  # a value is read, and later written
def plain_value(text: str) -> Any:
    """The value of an unquoted scalar."""
    if len(text) > _LONGEST_NUMBER or text.endswith("\n") or text[:1] not in _RESOLVER.yaml_implicit_resolvers:
        return text
    if text.isascii() and text.isdecimal() and text[0] != "0":  # as most numbers are
        return int(text)
    kind = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False)).removeprefix(_TAG)  # type: ignore[no-untyped-call]
    if kind == "str" and text[-1:].isdecimal() and "e" in text.lower() and re.fullmatch(_EXPONENT, text):
        return float(text.replace("_", ""))
    try:
        return _construct(kind, text) if kind in ("null", "bool", "int", "float") else text
    except ValueError:
        return text


def _construct(kind: str, text: str) -> Any:
    return getattr(_CONSTRUCTOR, f"construct_yaml_{kind}")(yaml.ScalarNode(_TAG + kind, text))


def parse(text: str, origin: Location, warnings: list[Problem]) -> Node | None:
    """The one document in `text`, or None if it is empty. `origin` names the file."""
    return _Builder(text, origin, warnings).build()


def parse_mapping(text: str, origin: Location, warnings: list[Problem]) -> Map:
    root = parse(text, origin, warnings)
    if isinstance(root, Map):
        return root
    if root is None or is_null(root):
        place = "" if origin.file.startswith("<") else f" {path_to_paste(origin.file)} --force"
        raise bad_input("syntax", "the file is empty", origin, f"`expcompile init{place}` writes a starter.")
    found = "a list" if isinstance(root, Seq) else "plain text"
    raise bad_input("syntax", f"expected `key: value` lines, found {found}", root.at, "Put a space after each colon.")


class _Builder:
    """Builds from parser events, so that limits hold before anything deep or large exists."""

    def __init__(self, text: str, origin: Location, warnings: list[Problem]) -> None:
        self.lines = text.split("\n")
        self.text = text
        self.origin = origin
        self.warnings = warnings
        self.events = yaml.parse(text, _LOADER)
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        self.values = self.characters = self.deepest = 0

    def build(self) -> Node | None:
        root = None
        try:
            for event in self.events:
                if not isinstance(event, yaml.DocumentStartEvent):
                    continue
                node = self.node(next(self.events), 0)
                if root is not None and not is_null(node):
                    message = "a second YAML document starts here"
                    fix = "Keep one experiment in a file; `launch.sweep` describes several runs."
                    raise bad_input("several-documents", message, self.at(event), fix)
                root = root if is_null(node) else node
        except yaml.MarkedYAMLError as error:
            raise self.syntax_error(error) from None
        except (yaml.reader.ReaderError, UnicodeEncodeError):
            found = yaml.reader.Reader.NON_PRINTABLE.search(self.text)
            position = found.start() if found else 0
            at = self.origin._replace(line=self.text.count("\n", 0, position) + 1)
            message = f"the control character U+{ord(self.text[position]):04X} is not allowed in YAML"
            raise bad_input("syntax", message, at, "Remove it, or write it as an escape in double quotes.") from None
        return root

    def place(self, line: int, column: int, width: int = 1) -> Location:
        if self.origin.origin == "override":
            return self.origin
        line = min(line, len(self.lines) - 1)
        return Location(self.origin.file, line + 1, column + 1, self.lines[line], width, self.origin.origin)

    def at(self, event: Any) -> Location:
        start, end = event.start_mark, event.end_mark
        return self.place(start.line, start.column, end.column - start.column if start.line == end.line else 1)

    def count(self, values: int, characters: int, depth: int, at: Location) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise _too_deep(at)
        if self.values > MAX_VALUES or self.characters > MAX_TEXT:
            message = f"over the limit of {MAX_VALUES:,} values or {MAX_TEXT >> 20} MiB, with aliases expanded"
            raise bad_input("too-large", message, at, "Keep bulk data in a file that the config names.")

    def node(self, event: Any, depth: int) -> Node:
        at = self.at(event)
        if isinstance(event, yaml.ScalarEvent) and not event.anchor:  # as most are
            self.count(1, len(event.value), depth, at)
            return self.scalar(event, at)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"`*{event.anchor}` names no anchor that ends before it"
                raise bad_input("syntax", message, at, "Quote a value that starts with `*`.")
            node, values, characters, height = self.anchors[event.anchor]
            self.count(values, characters, depth + height, at)
            return node
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, depth
        self.count(1, len(getattr(event, "value", "")), depth, at)
        if isinstance(event, yaml.ScalarEvent):
            node = self.scalar(event, at)
        elif event.tag not in (None, "!", _TAG + "seq", _TAG + "map"):
            raise self.bad_tag(event.tag, at)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Seq([], at)
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                node.items.append(self.node(item, depth + 1))
        else:
            node = self.mapping(at, depth)
        if event.anchor:
            size = self.values - values, self.characters - characters, self.deepest - depth
            self.anchors[event.anchor] = (node, *size)
        self.deepest = max(deepest, self.deepest)
        return node

    def scalar(self, event: Any, at: Location) -> Scalar:
        text = event.value
        if event.tag in (None, "!"):
            is_key_like = not event.style and not text.isascii() and at.column == _indent(at.source) + 1
            if is_key_like and (error := self.lookalike(at.line - 1)):
                raise error
            return Scalar(text if event.style else plain_value(text), text, at)
        kind = event.tag.removeprefix(_TAG)
        if kind not in ("str", "null", "bool", "int", "float", "binary"):
            raise self.bad_tag(event.tag, at)
        try:
            return Scalar(_construct(kind, text), text, at)
        except (ValueError, LookupError):
            raise bad_input("syntax", f"`{text}` is not a valid !!{kind}", at, "Remove the tag.") from None

    def mapping(self, at: Location, depth: int) -> Map:
        own, inherited = Map({}, at, {}), Map({}, at, {})
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, value = self.node(event, depth + 1), self.node(next(self.events), depth + 1)
            if not isinstance(key, Scalar) or key.value is None:
                fix = "Quote a value that starts with `{` or `[`."
                raise bad_input("syntax", "a key must be text or a number", key.at, fix)
            if key.text == "<<" and not getattr(event, "style", None):
                for source in reversed(value.items) if isinstance(value, Seq) else [value]:
                    if not isinstance(source, Map):
                        raise bad_input("syntax", "`<<` merges only mappings", key.at, "Write `<<: *anchor`.")
                    inherited.entries.update(source.entries)
                    inherited.key_at.update(source.key_at)
                continue
            if key.value in own.entries:
                self.warnings.append(_duplicate(own, key, value))
            own.entries[key.value], own.key_at[key.value] = value, key.at
        return Map({**inherited.entries, **own.entries}, at, {**inherited.key_at, **own.key_at})

    def bad_tag(self, tag: str, at: Location) -> ConfigError:
        message = f"the tag `{tag.replace(_TAG, '!!')}` is not supported"
        return bad_input("syntax", message, at, "Remove the tag, or quote a value that starts with `!`.")

    def lookalike(self, line: int) -> ConfigError | None:
        if not (match := re.match(_LOOKALIKE, self.lines[line])):
            return None
        at = self.place(line, match.end() - 1)
        if match[1]:
            return bad_input("syntax", "a full-width colon `：` follows this key", at, "Type `:` and a space instead.")
        message = f"this is a no-break or full-width space (U+{ord(match[0][-1]):04X}), which YAML takes for text"
        return bad_input("syntax", message, at, "Type an ordinary space instead.")

    def syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        last = min(marks[0].line, len(self.lines) - 1)
        if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and may meet its own limit first
            return _too_deep(self.place(last, marks[0].column))
        for line in (last, max(0, last - 1)):
            if re.match(_TAB_INDENT, self.lines[line]):
                at = self.place(line, self.lines[line].index("\t"))
                return bad_input("syntax", "this line is indented with a tab", at, "YAML indents with spaces only.")
            if lookalike := self.lookalike(line):
                return lookalike
        if self.lines[last].startswith("```"):
            return bad_input("syntax", "this line is a Markdown code fence", self.place(last, 0, 3), "Remove it.")
        if earlier := self.earlier_cause(error, last):
            return earlier
        message = f"broken YAML: {error.problem}"
        if error.context and len(marks) == 2:
            message += f" ({error.context}, from line {marks[1].line + 1})"
        fix = "Check the indentation, and that quotes and brackets are closed."
        if "flow" in (error.context or "") and "${" in self.lines[last]:
            fix = 'Inside [ ] or { }, quote an interpolation: "${...}".'
        return bad_input("syntax", message, self.place(last, marks[0].column), fix)

    def earlier_cause(self, error: yaml.MarkedYAMLError, last: int) -> ConfigError | None:
        """YAML notices a missing colon, quote or bracket only on a later line, `last`."""
        problem, context, start = error.problem or "", error.context or "", error.context_mark
        is_at_end = error.problem_mark is not None and error.problem_mark.index >= len(self.text.rstrip())

        def unclosed(what: str, line: int, column: int) -> ConfigError:
            message = f"broken YAML: this {what} is never closed"
            return bad_input("syntax", message, self.place(line, column), "Check that quotes and brackets are closed.")

        if start and "quoted" in context and "unexpected" in problem:
            return unclosed("quote", start.line, start.column)
        for quote in "\"'":  # the next quote of its kind has closed it
            line = next((n for n in reversed(range(last)) if quote in self.lines[n]), None)
            opened = line is not None and re.search(rf"(^ *|[:,\[{{-] +|\[){quote}(?=[^{quote}]*$)", self.lines[line])
            if opened and line is not None and quote in self.lines[last] and "#" not in opened.string[: opened.end()]:
                return unclosed("quote", line, opened.end() - 1)
        if start and "flow" in context:
            is_outside = start.line < last and _indent(self.lines[last]) <= _indent(self.lines[start.line])
            return unclosed("bracket", start.line, start.column) if is_outside or is_at_end else None
        line = next((n for n in reversed(range(last)) if self.lines[n].strip()[:1] not in ("", "#")), last)
        if start and "simple key" in context:
            line = start.line
        elif _indent(self.lines[line]) > _indent(self.lines[last]):
            return None
        if key := re.fullmatch(_WITHOUT_COLON, self.lines[line].partition(" #")[0].rstrip()):
            at = self.place(line, key.start(1), len(key[1]))
            return bad_input("syntax", f"broken YAML: `{key[1]}` needs a colon and a space", at, "Write `key: value`.")
        return None


def _duplicate(mapping: Map, key: Scalar, value: Node) -> Problem:
    """People expect two sections of one name to add up, but YAML drops the first."""
    message = f"`{key.text}` is set on line {mapping.key_at[key.value].line} and again on line {key.at.line}"
    kept = {path for path, _ in walk(value)}
    first = walk(mapping.section(key.value))
    if lost := next((path for path, _ in first if path not in kept and int not in map(type, path)), None):
        message += f", which drops `{key.text}.{dotted(lost)}`"
        return Problem("duplicate-key", message, key.at, "Join the two sections, or remove one.")
    return warning("duplicate-key", message, key.at, "The last one wins; remove the other.")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _too_deep(at: Location) -> ConfigError:
    return bad_input("too-large", f"nested deeper than the limit of {MAX_DEPTH} levels", at, "Flatten it.")
