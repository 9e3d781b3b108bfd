"""The types of settings. Each kind reads a node and describes itself as JSON Schema."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from expcompile.errors import ConfigError, Location, Problem, bad_input, did_you_mean
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, is_null
from expcompile.yaml.words import Word, with_home, word

Schema = dict[str, Any]
INTERPOLATION: Schema = {"type": "string", "pattern": r"\$\{"}


class References:
    """Takes `${...}` as text, as a site profile does. An `Interpolator` follows it."""

    def follow(self, node: Node, path: KeyPath) -> tuple[Node, KeyPath]:
        """The node that `node` stands for, if it is a single reference."""
        return node, path

    def word(self, node: Node, path: KeyPath) -> Word:
        """Text whose environment variables are left to the job."""
        return word(node.text or "")

    def text(self, node: Node, path: KeyPath) -> str:
        """Text whose environment variables are read now."""
        return node.text or ""


class Endless(ConfigError):
    """Reading on would never end, so this one is not collected with the others."""


class Reader:
    """Reads a tree, keeping every problem, and where each setting came from."""

    def __init__(self, interpolator: References) -> None:
        self.interpolator = interpolator
        self.problems: list[Problem] = []
        self.origins: dict[str, Location] = {}
        self.values: dict[str, Any] = {}
        self.visits = 0

    def read(self, kind: "Kind", node: Node, name: str, path: KeyPath) -> Any:
        """The value, or None if it is null or bad. `name` is for messages; `path` is where it stands."""
        self.origins[name] = node.at
        with self.collecting(node.at):
            node, path = self.interpolator.follow(node, path)
            self.values[name] = None if is_null(node) else kind.read(self, node, name, path)
            return self.values[name]
        return None

    def checked(self, kind: "Kind", node: Node, name: str, path: KeyPath) -> Any:
        """As `read`, but the problems are raised."""
        value = self.read(kind, node, name, path)
        self.raise_problems()
        return value

    @contextmanager
    def collecting(self, at: Location | None = None) -> Iterator[None]:
        """`at` stands in for a place in a Hydra app's composed config, which has no lines."""
        try:
            yield
        except Endless:
            raise
        except ConfigError as error:
            for problem in error.problems:
                has_no_line = problem.at and problem.at.origin == "file" and not problem.at.line
                self.problems.append(problem._replace(at=at) if has_no_line and at and at.line else problem)

    def raise_problems(self) -> None:
        if self.problems:
            raise ConfigError(*dict.fromkeys(self.problems))


class Kind:
    expects = "text"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Any:
        raise NotImplementedError

    def schema(self) -> Schema:
        return {"type": ["string", "number", "boolean"]}

    def wrong(self, node: Node, name: str, fix: str = "", found: str | None = None) -> ConfigError:
        if found is None and isinstance(node, Scalar):
            found = node.text
        what = f"`{found[:60]}`" if found is not None else "a list" if isinstance(node, Seq) else "a mapping"
        code = "wrong-type" if found is None else "bad-value"
        message = f"`{name}` must be {self.expects}, not {what}"
        return bad_input(code, message, node.at, fix or f"Write {self.expects} here, or remove the key.")

    def scalar(self, node: Node, name: str) -> Scalar:
        if node.text is None:
            raise self.wrong(node, name, "Quote text that starts with `[` or `{`, or that holds `: `.")
        return node if isinstance(node, Scalar) else Scalar(node.text, node.text, node.at)


class Text(Kind):
    """Read from the source text, so that `3.10`, `010` and `off` stay as typed."""

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Any:
        text = reader.interpolator.text(self.scalar(node, name), path)
        return self.convert(text, node, name)

    def convert(self, text: str, node: Node, name: str) -> Any:
        if not text.isprintable() and re.search(r"[\x00-\x1f\x7f]", text):
            raise bad_input("bad-value", f"`{name}` must be one line of text", node.at, "Remove the line break or tab.")
        return text


class Verbatim(Kind):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> str:
        text = self.scalar(node, name).text
        if "\0" in text:
            raise bad_input("bad-value", f"`{name}` holds a NUL character", node.at, "Remove it.")
        return text


class JobText(Kind):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Word:
        return reader.interpolator.word(self.scalar(node, name), path)


class JobPath(JobText):
    expects = "a path"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Word:
        value = with_home(super().read(reader, node, name, path))
        if not value:
            raise self.wrong(node, name, found="")
        return value


class Number(Text):
    def __init__(self, minimum: int = 0, maximum: int = 10**9, whole: bool = True) -> None:
        self.minimum, self.maximum, self.whole = minimum, maximum, whole
        limit = f"from {minimum} to {maximum:,}" if maximum < 10**9 else f"of at least {minimum}"
        self.expects = f"a {'whole ' if whole else ''}number {limit}"

    def convert(self, text: str, node: Node, name: str) -> float:
        try:
            value = float(text)
        except ValueError:
            raise self.wrong(node, name, found=text) from None
        if not self.minimum <= value <= self.maximum or (self.whole and not value.is_integer()):
            raise self.wrong(node, name, found=text)
        return int(value) if value.is_integer() else value

    def schema(self) -> Schema:
        number = {"type": "integer" if self.whole else "number", "minimum": self.minimum, "maximum": self.maximum}
        return {"anyOf": [number, {"type": "string", "pattern": r"^[0-9.]+$"}, INTERPOLATION]}


class Switch(Text):
    expects = "true, false, 1 or 0"

    def convert(self, text: str, node: Node, name: str) -> bool:
        if isinstance(node, Scalar) and isinstance(node.value, bool):
            return node.value
        if text.lower() not in ("true", "false", "1", "0"):
            raise self.wrong(node, name, found=text)
        return text.lower() in ("true", "1")

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "boolean"}, {"enum": [0, 1, "0", "1", "true", "false"]}, INTERPOLATION]}


class Choice(Text):
    def __init__(self, *choices: str) -> None:
        self.choices = choices
        self.expects = f"one of {', '.join(choices)}"

    def convert(self, text: str, node: Node, name: str) -> str:
        if text.strip().lower() not in self.choices:
            raise self.wrong(node, name, did_you_mean(text, self.choices), text)
        return text.strip().lower()

    def schema(self) -> Schema:
        any_case = "|".join("".join(f"[{c}{c.upper()}]" for c in choice) for choice in self.choices)
        return {
            "anyOf": [{"enum": list(self.choices)}, {"type": "string", "pattern": f"^({any_case})$"}, INTERPOLATION]
        }


class Raw(Kind):
    """Kept as a node, for later code that needs the lines and the interpolations."""

    def __init__(self, expects: str, *types: str) -> None:
        self.expects, self.types = expects, types

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Node:
        return node

    def schema(self) -> Schema:
        return {"type": list(self.types)}


class ListOf(Kind):
    """A list. One item may stand alone; with `split`, so may several in one string."""

    def __init__(self, item: Kind, split: str | None = None) -> None:
        self.item, self.split = item, split
        self.expects = f"a list, each {item.expects}"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> tuple[Any, ...]:
        if isinstance(node, Seq):
            items = [(item, (*path, index)) for index, item in enumerate(node.items)]
        elif isinstance(node, Scalar) and self.split:
            pieces = re.split(self.split, reader.interpolator.text(node, path))
            items = [(Scalar(piece, piece, node.at), path) for piece in pieces if piece]
        else:
            items = [(node, path)]
        values = [reader.read(self.item, item, f"{name}.{index}", at) for index, (item, at) in enumerate(items)]
        return tuple(value for value in values if value is not None)

    def schema(self) -> Schema:
        alone = [{"type": "string"}] if self.split else []
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema(), *alone]}


class MappingOf(Kind):
    expects = "a mapping"

    def __init__(self, value: Kind, keys: str = r".+", key_rule: str = "") -> None:
        self.value, self.keys, self.key_rule = value, keys, key_rule

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> dict[str, Any]:
        if not isinstance(node, Map):
            raise self.wrong(node, name, "Write `KEY: value` lines under it.")
        values = {}
        for key, item in node.entries.items():
            if not re.fullmatch(self.keys, str(key)):
                problem = Problem("bad-value", f"{key!r} cannot be a key of `{name}`", node.where(key), self.key_rule)
                reader.problems.append(problem)
            else:
                values[str(key)] = reader.read(self.value, item, f"{name}.{key}", (*path, key))
        return values

    def schema(self) -> Schema:
        names = {"pattern": f"^({self.keys})$"}
        return {"type": "object", "propertyNames": names, "additionalProperties": nullable(self.value.schema())}


def nullable(schema: Schema) -> Schema:
    options = schema.get("anyOf", [schema])
    return {"anyOf": [*options, {"type": "null"}, *([] if INTERPOLATION in options else [INTERPOLATION])]}
