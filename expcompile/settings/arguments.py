"""`launch.args`, and content in the `flags` style, as the words of a command line."""

from expcompile.errors import Problem, bad_input
from expcompile.settings.field_types import Endless, JobText, Kind, ListOf, Reader, Schema, Switch
from expcompile.yaml.nodes import BOOLEAN_WORDS, KeyPath, Map, Node, Scalar, Seq, is_null
from expcompile.yaml.reader import MAX_DEPTH, MAX_VALUES
from expcompile.yaml.words import Var, Word, with_home, word


def _refuse_several_words(kind: Kind, node: Node, name: str) -> None:
    """Splitting a string would need a shell's rules, and users' text is never read by those."""
    if isinstance(node, Scalar) and " " in node.text.strip():
        raise kind.wrong(node, name, f"Write one list item for each word: [{', '.join(node.text.split())}].")


def followed(reader: Reader, node: Node, name: str, path: KeyPath) -> tuple[Node, KeyPath]:
    """References can make a list or mapping hold itself, or double its size at each level."""
    reader.visits += 1
    if name.count(".") > MAX_DEPTH:
        message = "this refers to a list or mapping that holds it"
        raise Endless(Problem("circular-interpolation", message, node.at, "Refer to one value inside it."))
    if reader.visits > MAX_VALUES:
        raise Endless(
            Problem("too-large", f"the arguments expand to over {MAX_VALUES:,} values", node.at, "Use fewer.")
        )
    return reader.interpolator.follow(node, path)


def with_values(flag: str, values: list[Word]) -> list[Word]:
    first = values[0][0] if len(values) == 1 and values[0] else ""
    if first.startswith("-") if isinstance(first, str) else isinstance(first, Var) and first.dashed:
        return [word(flag, "=", *values[0])]
    return [word(flag), *values]


class WordList(ListOf):
    """A command, or the start of one."""

    def __init__(self) -> None:
        super().__init__(_WordOrPath())
        self.expects = "a list of words"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> tuple[Word, ...]:
        _refuse_several_words(self, node, name)
        return super().read(reader, node, name, path)


class _WordOrPath(JobText):
    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> Word:
        return with_home(super().read(reader, node, name, path))


class Arguments(Kind):
    expects = "a mapping of flags or a list of words"

    def read(self, reader: Reader, node: Node, name: str, path: KeyPath) -> tuple[Word, ...]:
        if isinstance(node, Map):
            return tuple(self.flags(reader, node, name, path, ""))
        _refuse_several_words(self, node, name)
        return tuple(self.values(reader, node, name, path))

    def flags(self, reader: Reader, node: Map, name: str, path: KeyPath, prefix: str) -> list[Word]:
        result: list[Word] = []
        for key, item in node.entries.items():
            with reader.collecting():
                result += self.flag(reader, item, f"{name}.{key}".lstrip("."), (*path, key), f"{prefix}{key}")
        return result

    def flag(self, reader: Reader, node: Node, name: str, path: KeyPath, key: str) -> list[Word]:
        node, path = followed(reader, node, name, path)
        flag = key if key.startswith("-") else f"--{key}"
        if isinstance(node, Map) and "when" in node.entries and node.entries.keys() <= {"when", "value"}:
            if not reader.read(Switch(), node.entries["when"], f"{name}.when", (*path, "when")):
                return []
            if "value" not in node.entries:
                return [word(flag)]
            return self.flag(reader, node.entries["value"], name, (*path, "value"), key)
        return self.spelt(reader, node, name, path, flag)

    def spelt(self, reader: Reader, node: Node, name: str, path: KeyPath, flag: str) -> list[Word]:
        if isinstance(node, Map):
            return self.flags(reader, node, name, path, f"{flag}.")
        if is_null(node) or self.is_switch(node):
            return [word(flag)] if isinstance(node, Scalar) and node.value else []
        return with_values(flag, self.values(reader, node, name, path))

    @staticmethod
    def is_switch(node: Node) -> bool:
        return isinstance(node, Scalar) and isinstance(node.value, bool) and node.text.lower() not in BOOLEAN_WORDS

    def values(self, reader: Reader, node: Node, name: str, path: KeyPath) -> list[Word]:
        node, path = followed(reader, node, name, path)
        if isinstance(node, Seq):
            return [
                w for i, item in enumerate(node.items) for w in self.values(reader, item, f"{name}.{i}", (*path, i))
            ]
        if isinstance(node, Map):
            message = f"a mapping inside the list `{name}` cannot be written as arguments"
            raise bad_input("wrong-type", message, node.at, "Quote it as one word, or use `config_style: file`.")
        return [] if is_null(node) else [JobText().read(reader, node, name, path)]

    def schema(self) -> Schema:
        return {"type": ["object", "array", "string", "number"]}
