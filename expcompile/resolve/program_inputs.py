"""What a program will find under a key or in an expression, as far as its config, arguments and source tell."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from expcompile.errors import ConfigError, Location
from expcompile.resolve.config import ResolvedConfig
from expcompile.resolve.program import modules_of
from expcompile.settings.interpolation import Interpolator, NeedsValue
from expcompile.source.frameworks import CLASSES
from expcompile.source.modules import Module
from expcompile.source.parsers import COMPUTED, Parser, bare_flag
from expcompile.yaml.files import read_text
from expcompile.yaml.nodes import KeyPath, Map, Node, Seq, dotted, is_null, walk
from expcompile.yaml.reader import parse
from expcompile.yaml.words import Word, expanded, shown

_VARIABLES = {"lightning": "PL_TRAINER_", "fabric": "LT_"}  # each reads these for the arguments that it is not given
_TRAINING_ARGUMENTS = (
    r"transformers\.[\w.]*TrainingArguments|trl\.[\w.]*(?<!Model)Config|sentence_transformers\..*Arguments"
)


class Value(NamedTuple):
    text: str | None  # empty if it is null or absent; None if only the running program knows
    key: str = ""  # that sets it, or would; empty if it is written in the source
    at: Location | None = None


class Received:
    """`provided` holds the values that the script fills in. These and variables stay in a text as `${NAME}`."""

    def __init__(self, config: ResolvedConfig, provided: Mapping[str, Word]) -> None:
        self.config, self.provided = config, provided
        self.modules = list(modules_of(config.program, config.settings.launch.command))
        self._parser = Parser(self.modules)
        self.is_complete = not config.hydra or config.hydra.composed is not None
        self._given: dict[str, Value | tuple[Node, KeyPath]] = {}
        arguments = list(map(shown, config.settings.launch.args))
        for index, text in enumerate(arguments):
            if re.search(r"\.(ya?ml|json)$", text) and (index == 0 or arguments[index - 1] in ("-c", "--config")):
                self._read_file(expanded(config.settings.launch.args[index]))
            elif text.startswith("--config="):
                self._read_file(expanded(config.settings.launch.args[index]).removeprefix("--config="))
        if config.program.style != "none":
            content = (config.hydra and config.hydra.composed) or config.content
            if config.program.style == "flags" and (file := content.entries.get("config")) and file.text:
                self._read_file(file.text)
            self._given |= {bare_flag(dotted(path)): (node, path) for path, node in walk(content) if path}
        for text, following in zip(arguments, [*arguments[1:], "--"], strict=False):
            if match := re.fullmatch(r"(?s)(--|\+*)([\w.-]+)(=(.*))?", text):
                value = match[4] if match[3] else "true" if following.startswith("--") else following
                if match[3] or match[1] == "--":
                    value = "" if value in ("null", "None") else value
                    self._given[bare_flag(match[2])] = Value(value, match[2], config.at("launch.args"))

    def _read_file(self, name: str) -> None:
        file = os.path.join(expanded(self.config.program.workdir), name)
        try:
            root = parse(read_text(file), Location(file), []) if os.path.isfile(file) else None
        except ConfigError:
            root = None
        self.is_complete &= isinstance(root, Map)
        for path, node in walk(root) if isinstance(root, Map) else ():
            text = None if "${" in (node.text or "") else self._text(node, path)
            self._given[bare_flag(dotted(path))] = Value(text, dotted(path), node.at)

    def keys(self, pattern: str) -> list[str]:
        return [key for key in self._given if re.fullmatch(pattern, key)]

    def __getitem__(self, key: str) -> Value:
        found = self._given.get(bare_flag(key))
        if found is None:
            return Value("" if self.is_complete else None, key)
        if isinstance(found, Value):
            return found
        node, path = found
        return Value(self._text(node, path), dotted(path), node.at if node.at.line else None)

    def _text(self, node: Node, path: KeyPath) -> str | None:
        interpolator = Interpolator(self.config.root, self.provided, defer_env=True)
        try:
            node, path = interpolator.follow(node, path)
            if isinstance(node, Seq):
                return f"[{','.join(item.text or '' for item in node.items)}]"
            return "" if is_null(node) else shown(interpolator.word(node, path))
        except (ConfigError, NeedsValue):
            return None

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, module.text) for module in self.modules)

    def calls(self, word: str, pattern: str) -> list[tuple[Module, ast.Call]]:
        """Those of a function whose full name fits `pattern`, in the files that hold `word`."""
        modules = (module for module in self.modules if re.search(word, module.text))
        return [(m, call) for m in modules for call in m.calls if re.fullmatch(pattern, m.full_name(call.func))]

    def argument(self, module: Module, call: ast.Call, name: str, position: int | None = None) -> list[Value]:
        """What the call may pass as `name`; nothing if it surely passes none."""
        for keyword in call.keywords:
            if keyword.arg == name:
                return list(self.values(module, keyword.value))
        if position is not None and call.args[position:]:
            return list(self.values(module, call.args[position]))
        for keyword in call.keywords:
            if keyword.arg is None:
                section = _key_of(keyword.value)
                return [self[f"{section}.{name}"] if section in self._given else Value(None)]
        return []

    def values(self, module: Module, node: ast.expr, depth: int = 0) -> Iterator[Value]:
        """Each value that an expression may have."""
        if isinstance(node, ast.Constant):
            at = Location(str(module.path), node.lineno, node.col_offset + 1, module.text.split("\n")[node.lineno - 1])
            yield Value("" if node.value is None else str(node.value), "", at)
        elif isinstance(node, ast.Name) and depth < 3 and (assigned := _assignments(module, node.id)):
            yield from (value for item in assigned for value in self.values(module, item, depth + 1))
        elif not (key := _key_of(node)) or self.mentions(rf"\.{re.escape(key.rpartition('.')[2])} *=[^=]"):
            yield Value(None)
        elif bare_flag(key) in self._given:
            yield self[key]
        elif option := self._parser.option(f"--{key}"):
            text = None if option.default is COMPUTED or not self.is_complete else str(option.default or "")
            yield Value(text, option.flag.lstrip("-"))
        else:
            is_known = key == "resume_from_checkpoint" and self._parser.library == "transformers"
            yield self[key] if is_known else Value(None)


def _key_of(node: ast.expr) -> str:
    """`cfg.trainer.devices`, `cfg["trainer"]["devices"]` and `cfg.trainer.get("devices")` give `trainer.devices`."""
    text = re.sub(r"\['(\w+)'\]|\.get\('(\w+)'(, None)?\)", lambda m: f".{m[1] or m[2]}", ast.unparse(node))
    return text.removeprefix("self.").partition(".")[2] if re.fullmatch(r"[\w.]+", text) else ""


def _assignments(module: Module, name: str) -> list[ast.expr]:
    """Nothing, unless plain assignments are all that bind the name."""
    plain = [
        node.value
        for node in module.nodes
        if isinstance(node, ast.Assign) and any(getattr(target, "id", "") == name for target in node.targets)
    ]
    bindings = sum(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in module.nodes
    )
    return plain if len(plain) == bindings else []


def trainer_setting(received: Received, framework: str, name: str) -> list[Value]:
    """Each value that it may have: a program may build several trainers, or choose between values."""
    if framework == "transformers":
        return _of_transformers(received, name)
    if calls := received.calls("Trainer|Fabric", CLASSES[framework].replace("|LightningCLI", "")):
        unset = [variable(received, framework, name)]
        return [value for module, call in calls for value in received.argument(module, call, name) or unset]
    if is_lightning_cli(received):
        return _of_lightning_cli(received, name)
    targets = [
        key for key in received.keys(r".*\._target_") if (received[key].text or "").endswith(("Trainer", "Fabric"))
    ]
    if not targets or received.mentions(rf"\b{name} *=[^=]"):
        return [Value(None)]
    values = (received[key.removesuffix("_target_") + name] for key in targets)
    given = variable(received, framework, name)
    return [given if value.text == "" and given.text != "" else value for value in values]


def is_lightning_cli(received: Received) -> bool:
    return received.mentions(r"LightningCLI *[()]")


def cli_setting(received: Received, key: str) -> Value:
    """A config that comes before LightningCLI's subcommand has a section for it."""
    return received[f"fit.{key}" if received.keys("fit") and not received.keys(re.escape(key)) else key]


def variable(received: Received, framework: str, name: str) -> Value:
    config, key = received.config, _VARIABLES[framework] + name.upper()
    if any(key in code for code in config.settings.env.setup):
        return Value(None)
    text = shown(config.settings.env.vars.get(key) or ())
    return Value(text, f"env.vars.{key}", config.origins.get(f"env.vars.{key}"))


def _of_lightning_cli(received: Received, name: str) -> list[Value]:
    given = cli_setting(received, f"trainer.{name}")
    if given.text != "" or not received.mentions(rf"['\".]{name}['\"]|\b{name} *=|default_config_files|default_env"):
        return [given]
    defaults = [
        value._replace(key=given.key)
        for module, call in received.calls("trainer_defaults", ".*")
        for keyword in call.keywords
        if keyword.arg == "trainer_defaults" and isinstance(keyword.value, ast.Dict)
        for key, item in zip(keyword.value.keys, keyword.value.values, strict=True)
        if isinstance(key, ast.Constant) and key.value == name
        for value in received.values(module, item)
    ]
    return defaults or [Value(None)]


def _of_transformers(received: Received, name: str) -> list[Value]:
    if received.mentions(rf"\.{name} *\+?=[^=]"):
        return [Value(None)]
    if calls := received.calls("TrainingArguments|Config", _TRAINING_ARGUMENTS):
        position = 0 if name == "output_dir" else None
        return [value for m, call in calls for value in received.argument(m, call, name, position) or [Value("")]]
    if received.mentions(r"(HfArgumentParser|TrlParser) *[()]") and not received.config.hydra:
        value = received[name]
        has_default = received.mentions(rf"(?m)^\s+{name} *:.*=")  # in a dataclass of the program's own
        return [Value(None) if value.text == "" and has_default else value]
    return [received[key] for key in received.keys(rf"(.*\.)?(\w*args|\w*arguments|train\w*)\.{name}")] or [Value(None)]
