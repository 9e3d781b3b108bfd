"""The syntax of `${...}`: reading it, and writing text so that OmegaConf reads it back."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.yaml.nodes import KeyPath, Node, Scalar, dotted, strings, undotted
from expcompile.yaml.reader import MAX_DEPTH
from expcompile.yaml.words import joined

CALL = re.compile(r"\s*([\w.-]+)\s*:")
# Text that means itself anywhere among a resolver's arguments.
PLAIN = r"(?a)(?!(?i:true|false|null|inf|nan)\b)[A-Za-z_/][\w./-]*"
_START = re.compile(r"(?<!\\)(\\*)\$\{")
_TOKEN = re.compile(r"\\.|\$\{|[{}'\"]", re.DOTALL)


class Reference(NamedTuple):
    body: str  # what stands between `${` and `}`


def escape(text: str) -> str:
    """Text that OmegaConf will read as it is."""
    return _START.sub(lambda match: match[1] * 2 + "\\${", text)


def texts_with_references(root: Node) -> list[str]:
    """The places that a sweep has left for its values do not count."""
    return [node.text for _, node in strings(root) if "${" in node.text.replace("${point:", "")]


def may_refer_to(key: str, root: Node) -> bool:
    """By the text alone: whether a value with `${...}` in `root` names the key's first part."""
    name = re.compile(rf"[{{.:]\s*{re.escape(key.partition('.')[0])}\b")
    return any(map(name.search, texts_with_references(root)))


def split(node: Scalar) -> list[str | Reference]:
    text, position = node.text, 0
    pieces: list[str | Reference] = []
    while match := _START.search(text, position):
        pieces.append(text[position : match.start()] + "\\" * (len(match[1]) // 2))
        if len(match[1]) % 2:
            pieces.append("${")
            position = match.end()
        else:
            position = _closing_brace(text, match.end(), node.at)
            pieces.append(Reference(text[match.end() : position - 1]))
    return [piece for piece in (*pieces, text[position:]) if piece != ""]


def written(pieces: Iterable[str | Reference], quoted: bool = False) -> str:
    """The reverse of `split`. With `quoted`, as one argument of a resolver."""
    parts, text = joined(pieces), []
    for number, part in enumerate(parts, 1):
        if isinstance(part, Reference):
            text.append(f"${{{part.body}}}")
            continue
        part = re.sub(r"(?<!\\)(\\*)'", r"\1\1\\'", escape(part)) if quoted else escape(part)
        text.append(part + "\\" * (len(part) - len(part.rstrip("\\"))) * (quoted or number < len(parts)))
    return "'" * quoted + "".join(text) + "'" * quoted


def _closing_brace(text: str, start: int, at: Location) -> int:
    closers = ["}"]
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if token == closers[-1]:
            closers.pop()
        elif token == "${" or (closers[-1] == "}" and token in "{'\""):
            closers.append("}" if token.endswith("{") else token)
        if not closers:
            return match.end()
    raise bad_input("bad-interpolation", "`${` is never closed", at, "Close it, or write `\\${` for the text.")


def nested(body: str, at: Location) -> Iterator[tuple[int, int, bool]]:
    """Where each interpolation directly within `body` starts and ends, and whether it is inside quotes."""
    position, quote = 0, ""
    while match := _TOKEN.search(body, position):
        position = match.end()
        if match[0] == "${":
            position = _closing_brace(body, position, at)
            yield match.start(), position, bool(quote)
        elif match[0] in ((quote,) if quote else ("'", '"')):
            quote = "" if quote else match[0]


def bodies(text: str) -> list[str]:
    """What stands within each interpolation, also within one that is an argument of another."""
    found: list[str] = []
    substituted(text, lambda body: found.append(body.strip()))
    return found


def substituted(text: str, new: Callable[[str], str | None], depth: int = 0) -> str:
    """`text` with each interpolation replaced by what `new` makes of its body. None keeps that interpolation."""
    result, position = [], 0
    while depth < MAX_DEPTH and (match := _START.search(text, position)):
        start, end = match.end() - 2, match.end()
        result.append(text[position:start])
        if len(match[1]) % 2:
            result.append("${")
        else:
            try:
                end = _closing_brace(text, end, Location(""))
            except ConfigError:  # the rest is only text
                return "".join(result) + text[start:]
            body = text[start + 2 : end - 1]
            result.append(f"${{{substituted(body, new, depth + 1)}}}" if (value := new(body)) is None else value)
        position = end
    return "".join(result) + text[position:]


def circle(paths: Sequence[KeyPath], at: Location) -> ConfigError:
    """The error for values of which each refers to the next, and the last to the first."""
    names = list(dict.fromkeys(map(dotted, paths)))
    message = f"circular interpolation: {' -> '.join([*names[:8], *['...'][: len(names[8:])], names[0]])}"
    return bad_input("circular-interpolation", message, at, "Give one of them a value of its own.")


def key_path(body: str, origin: KeyPath) -> KeyPath:
    """The key that `${body}` names when it is written at `origin`."""
    dots = len(body) - len(body.lstrip("."))
    return (*(origin[:-dots] if dots else ()), *undotted(body))


def arguments(text: str, at: Location) -> list[Any]:
    """A resolver's arguments as values of a config, whose strings keep their interpolations."""
    plain = [item.strip() for item in text.split(",")]
    if all(re.fullmatch(PLAIN, item) for item in plain):
        return plain  # which spares most files the import of OmegaConf
    values: list[Any] = element(f"[{text}]", at)
    return values


def element(text: str, at: Location) -> Any:
    """One such value."""
    try:
        return _parsed(text)
    except (ValueError, RecursionError):
        fix = "Quote text that holds commas, brackets or quotes."
        raise bad_input("bad-interpolation", "OmegaConf cannot read what this resolver is given", at, fix) from None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    from omegaconf.errors import GrammarParseError
    from omegaconf.grammar_parser import parse
    from omegaconf.grammar_visitor import GrammarVisitor

    kept: list[Reference] = []

    class KeepingInterpolations(GrammarVisitor):
        def visitInterpolation(self, ctx: Any) -> str:
            kept.append(Reference(text[ctx.start.start + 2 : ctx.stop.stop]))
            return f"\0{len(kept) - 1}\0"

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        if not isinstance(value, str):
            return value
        return written(kept[int(part)] if i % 2 else part for i, part in enumerate(value.split("\0")))

    try:
        tree = parse(text, parser_rule="singleElement", lexer_mode="VALUE_MODE")
    except GrammarParseError:
        raise ValueError(text) from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the empty default of `${oc.env:NAME,}`
        return restored(KeepingInterpolations(None, None, None).visit(tree))  # type: ignore[arg-type]
