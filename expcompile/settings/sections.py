"""Typed records of settings, declared field by field, and the kind that reads one."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, TypeVar

from expcompile.errors import Problem, bad_input, did_you_mean
from expcompile.settings.field_types import Kind, Reader, Schema, Switch, nullable
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, dotted, is_null

S = TypeVar("S", bound="Section")


class Field:
    def __init__(self, kind: Kind, default: Any, doc: str) -> None:
        self.kind, self.default, self.doc = kind, default, doc


setting: Callable[[Kind, Any, str], Any] = Field  # so that an attribute can be declared with its value's type


class Section:
    """A typed record whose attributes are declared with `setting`. It costs less to define than a dataclass."""

    fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        cls.fields = {**cls.fields, **{k: v for k, v in vars(cls).items() if isinstance(v, Field)}}

    def __init__(self, **values: Any) -> None:
        vars(self).update({name: field.default for name, field in self.fields.items()}, **values)

    def replace(self: S, **values: Any) -> S:
        return type(self)(**{**vars(self), **values})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


class Record(Kind):
    """A section's keys. `shorthand` is the key that a lone value sets; `switchable` lets true mean the defaults."""

    expects = "a mapping"

    def __init__(
        self, section: type[Section], shorthand: str = "", switchable: bool = False, required: tuple[str, ...] = ()
    ) -> None:
        self.section, self.shorthand, self.switchable, self.required = (section, shorthand, switchable, required)

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Section | None:
        fields = self.section.fields
        if isinstance(node, Scalar) and self.switchable:
            return self.section() if Switch().read(reader, node, name, path) else None
        if isinstance(node, Scalar) and self.shorthand:
            return self.section(**{self.shorthand: fields[self.shorthand].kind.read(reader, node, name, path)})
        if not isinstance(node, Map):
            raise self.wrong(node, name, f"Write `key: value` lines under it; its keys are {', '.join(fields)}.")
        values = {}
        for key, item in node.entries.items():
            key = "on" if key is True and "on" in fields else key  # YAML reads that word as a boolean
            full_name = dotted((name, key) if name else (key,))
            if key not in fields:
                reader.problems.append(unknown_key(node, key, name, fields))
            elif (value := reader.read(fields[key].kind, item, full_name, (*path, key))) is not None:
                values[key] = value
        for key in self.required:
            if is_null(node.entries.get(key)):
                raise bad_input("missing-key", f"`{name}` needs `{key}`", node.at, fields[key].doc)
        return self.section(**values) if all(key in values for key in self.required) else None

    def schema(self) -> Schema:
        fields = self.section.fields
        properties = {key: {**nullable(f.kind.schema()), "description": f.doc} for key, f in fields.items()}
        record = {"type": "object", "properties": properties, "additionalProperties": False}
        if self.required:
            record["required"] = list(self.required)
        short = Switch() if self.switchable else fields[self.shorthand].kind if self.shorthand else None
        return {"anyOf": [record, short.schema()]} if short else record


def unknown_key(node: Map, key: Any, section: str, known: Collection[str]) -> Problem:
    fix = did_you_mean(str(key), known, f"The keys here are {', '.join(known)}.")
    return Problem("unknown-key", f"unknown key `{f'{section}.{key}' if section else key}`", node.where(key), fix)
