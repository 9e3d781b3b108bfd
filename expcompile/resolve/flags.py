"""The program's flags, with switches, lists and mappings spelt as its parser takes them."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from expcompile.errors import Problem, bad_input, warning
from expcompile.resolve.program import FoundProgram, modules_of
from expcompile.settings.arguments import Arguments, followed, with_values
from expcompile.settings.field_types import JobText, Reader, References
from expcompile.settings.interpolation import NeedsValue
from expcompile.settings.meta_keys import Launch
from expcompile.source.modules import read_module
from expcompile.source.own_parsing import other_program, python_that_reads_argv
from expcompile.source.parsers import Option, Parser, Words, bare_flag
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, children, dotted, is_null, to_python
from expcompile.yaml.words import Part, Var, Word, expanded, literal, word, words

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_LISTS = {"jsonargparse": "json", "fire": "python", "typer": "repeated", "absl": "commas"}
_MAPPINGS = {"transformers": "json", "fire": "python"}
_NULLS = {"jsonargparse": "null", "fire": "None", "tyro": "None"}
_GROUPS = r"--(trainer|model|data|optimizer|lr_scheduler|.*\.init_args)"  # LightningCLI's
# The Trainer reads these as text, in which `false` would name a file or a mode.
_TRAINER_TEXTS = ("--resume_from_checkpoint", "--deepspeed", "--fsdp")
_NAME_THE_PARSER = (
    "If the program's default is false, set `launch.parser: plain`. "
    "If its switches take `true` or `false`, set `launch.parser: values`."
)
_OR_ITS_LIBRARY = "If it hands them to a Python parser, name that library there, such as `argparse`."


class ProgramArguments(Arguments):
    """`answer` is what the parser told a dry start. It counts for what neither the source nor the file says."""

    def __init__(
        self, program: FoundProgram, launch: Launch, answer: dict[str, Any], warnings: list[Problem], unsure: list[str]
    ) -> None:
        self.program, self.command, self.warnings, self.unsure = program, launch.command, warnings, unsure
        self.parser = self.shown = Parser(modules_of(program, launch.command), launch.parser)
        self.switches = answer.get("switches", {}) if not launch.parser else {}
        self.own_parsing = answer.get("own_parsing")
        if answer.get("parser") and not self.shown.library:
            self.parser = Parser((), answer["parser"])

    def option(self, flag: str) -> Option | None:
        if (option := self.parser.option(flag)) or bare_flag(flag) not in self.switches:
            return option
        *spellings, is_switch = self.switches[bare_flag(flag)]
        on, off = (None if spelling is None else tuple(spelling) for spelling in spellings)
        return Option((flag,), on=on, off=off, is_switch=is_switch)

    def falses(self, content: Map, references: References) -> Iterator[Word]:
        """Those of the `train_args` form. It warns of one that the program's source shows no way to say."""
        path = ("entrypoint", "args") if content.section("entrypoint").entries else ("train_args",)
        for key, given in reduce(Map.section, path, content).entries.items():
            node, _ = references.follow(given, (*path, key))
            if self.is_switch(node) and not to_python(node):
                yield from self.switch(given, dotted((*path, key)), f"--{key}", False, may_leave_out=True)

    def spelt(self, reader: Reader, node: Node, name: str, path: KeyPath, flag: str) -> list[Word]:
        if is_null(node):
            null = _NULLS.get(self.parser.library) if flag != "--config" else None
            return words(flag, null) if null else []
        if isinstance(node, Scalar):
            return self._scalar(reader, node, name, path, flag)
        library, option = self.parser.library, self.option(flag)
        form = (option and option.several) or (_MAPPINGS if isinstance(node, Map) else _LISTS).get(library)
        if library == "jsonargparse" and isinstance(node, Map):
            declared = (name for one in self.parser.options() for name in one.names)
            if option or not (re.fullmatch(_GROUPS, flag) or any(name.startswith(f"{flag}.") for name in declared)):
                form = "json"  # with dotted flags, each item of a dict would arrive as text
        if form in ("json", "python"):
            return [word(flag), word(*self._encoded(reader, node, name, path, form))]
        if isinstance(node, Map):
            return super().spelt(reader, node, name, path, flag)
        return self._list(reader, node, name, path, flag, form or "")

    def _list(self, reader: Reader, node: Seq, name: str, path: KeyPath, flag: str, form: str) -> list[Word]:
        if null := next(filter(is_null, node.items), None):
            message = f"the list `{name}` holds a null, which no word can say, so the items after it would move up"
            raise bad_input("wrong-type", message, null.at, "Write the word that the program takes, such as None.")
        items = [followed(reader, item, f"{name}.{i}", (*path, i)) for i, item in enumerate(node.items)]
        if form == "groups" and items and all(isinstance(item, Seq) for item, _ in items):
            return [w for item, at in items for w in with_values(flag, self.values(reader, item, name, at))]
        values = self.values(reader, node, name, path)
        if form == "repeated":
            if not values and (option := self.option(flag)) and option.default not in (None, False):
                message = f"`{name}` is empty, but `{flag}` cannot say so, and the program would take its default"
                raise bad_input("wrong-type", message, node.at, "For that default, write null.")
            return [w for value in values for w in with_values(flag, [value])]
        if form == "commas":
            parts = [part for value in values for part in (",", *_in_csv(value))]
            return [word(flag, "=", *parts[1:])]
        return with_values(flag, values)

    def _scalar(self, reader: Reader, node: Scalar, name: str, path: KeyPath, flag: str) -> list[Word]:
        value = JobText().read(reader, node, name, path)
        truth = _TRUTH.get((literal(value) or "").lower())
        swept = _swept(value) if len(value) == 1 else None
        option = self.option(flag) if truth is not None or swept else None
        if option and option.is_switch and swept:
            raise NeedsValue(swept)
        takes_words = option is not None and option.on == (option.flag, "true") and not isinstance(node.value, bool)
        if truth is None or takes_words or not (self.is_switch(node) or (option and option.is_switch)):
            return with_values(flag, [value])
        return self.switch(node, name, flag, truth)

    def _can_be_asked(self) -> bool:
        """A parser shows the dry start, or the watch in the job, even the flags that a loop declares."""
        main = read_module(self.program.app.source)
        return not self.shown.library or not ((main and not main.nodes) or self.shown.may_leave_flags())

    def _read_by_hand_in(self, flag: str) -> Path | None:
        if self.parser.library:
            return None
        if self.own_parsing:
            return Path(self.own_parsing)
        if modules := list(modules_of(self.program, self.command)):
            return python_that_reads_argv(modules)
        return other_program([*map(expanded, self.command)], Path(expanded(self.program.workdir)), flag)

    def switch(self, node: Node, name: str, flag: str, truth: bool, may_leave_out: bool = False) -> list[Word]:
        """A false for a flag that the source does not show is left to the dry start, where that can tell."""
        if (spelling := self._spelling(flag, truth)) is not None:
            return words(*spelling)
        if option := self.option(flag):
            message = f"`{name}` is {node.text}, but the program's `{option.flag}` has no known way to say so"
            fix = f"To give the bare flag, write `{{when: true}}`; to leave it out, null. {_NAME_THE_PARSER}"
            raise bad_input("unknown-switch", message, node.at, fix)
        message = f"`{name}` is false, but the program's source does not show how `{flag}` is turned off"
        if not (may_leave_out or self._can_be_asked()):
            if (main := read_module(self.program.app.source)) and not main.nodes:
                message = f"{main.path} has a syntax error, or needs a newer Python, so `{flag}` cannot be looked up"
                raise bad_input("unknown-switch", message, node.at, f"`expcompile check` shows it. {_NAME_THE_PARSER}")
            raise bad_input("unknown-switch", message, node.at, _NAME_THE_PARSER)
        if file := self._read_by_hand_in(flag):
            message = f"`{name}` is false, but {file.name} reads its arguments itself, so nothing shows how to say so"
            raise bad_input("unknown-switch", message, node.at, f"{_NAME_THE_PARSER}\n{_OR_ITS_LIBRARY}")
        self.warnings.append(warning("unknown-switch", f"{message}, so it is left out", node.at, _NAME_THE_PARSER))
        self.unsure.append(flag)
        return []

    def _spelling(self, flag: str, truth: bool) -> Words | None:
        """None if no words are known to give the program this value."""
        library, option = self.parser.library, self.option(flag) or Option((flag,))
        if (option.on, option.off) != (None, None):
            return option.on if truth else option.off
        if library == "transformers" and not truth and flag in _TRAINER_TEXTS:
            return ()
        if library in ("transformers", "jsonargparse", "values"):
            return flag, str(truth).lower()
        if library in ("fire", "absl"):
            return (f"{flag}={truth}",)
        if option.takes_truth:
            return flag, str(truth)
        if library in ("typer", "tyro"):
            return ((flag if truth else re.sub(r"(^--(.*\.)?)", r"\1no-", flag)).replace("_", "-"),)
        return (flag,) if truth else () if library == "plain" else None

    def _encoded(self, reader: Reader, node: Node, name: str, path: KeyPath, form: str) -> Iterator[Part]:
        node, path = followed(reader, node, name, path)
        if not isinstance(node, Scalar):
            yield "{" if isinstance(node, Map) else "["
            for index, (key, item) in enumerate(children(node)):
                yield ", " * bool(index) + (f"{_quoted(str(key))}: " if isinstance(node, Map) else "")
                yield from self._encoded(reader, item, f"{name}.{key}", (*path, key), form)
            yield "}" if isinstance(node, Map) else "]"
        elif isinstance(node.value, str | bytes):
            value = JobText().read(reader, node, name, path)
            if swept := _swept(value):
                raise NeedsValue(swept)
            yield from ('"', *(_quoted(part)[1:-1] if isinstance(part, str) else part for part in value), '"')
        else:
            # YAML 1.1, in which jsonargparse reads this, takes `1e-06` for text.
            text = json.dumps(node.value) if form == "json" else repr(node.value)
            yield re.sub(r"^(-?\d+)e", r"\1.0e", text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _in_csv(value: Word) -> Word:
    if not any(isinstance(part, str) and re.search('[,"]', part) for part in value):
        return value
    return word('"', *(part.replace('"', '""') if isinstance(part, str) else part for part in value), '"')


def _swept(value: Word) -> str | None:
    """The sweep's variable in this word."""
    return next((part.name for part in value if isinstance(part, Var) and part.name.startswith("point_")), None)
