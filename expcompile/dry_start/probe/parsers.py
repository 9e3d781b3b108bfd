"""Stepping in where each library would parse the command line."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import pathlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import cases, flags, leash, report, sources, switches
from .flags import Parsed, Parser
from .rules import FLOAT, INT, TEXT, TRUTH, one_of

_BY_TYPE = {int: INT, float: FLOAT, str: TEXT, pathlib.Path: TEXT}
_BY_NAME = {"int": INT, "integer": INT, "float": FLOAT, "str": TEXT, "text": TEXT}


def install() -> None:
    for name in ("lightning.pytorch.cli", "pytorch_lightning.cli"):
        leash.on_load[name] = lambda module: backstop(module.LightningCLI, "instantiate_classes")
    leash.on_load.update({"argparse": _argparse, "jsonargparse": _jsonargparse, "tyro._cli": _tyro})
    leash.on_load.update({"click.core": _click, "typer.core": _click, "transformers.hf_argparser": _transformers})


def backstop(holder: Any, name: str) -> None:
    """For a library that is trusted to reach our hook: if it has not, the program ends here."""
    before(holder, name, lambda *_, **__: leash.stop(f"would begin its work, in `{name}`", None))


def before(holder: Any, name: str, hook: Callable[..., None]) -> None:
    """`hook` is called first, with the real function and its arguments."""
    real = getattr(holder, name)

    @functools.wraps(real)
    def both(*arguments: Any, **options: Any) -> Any:
        if not flags.is_busy:
            hook(real, *arguments, **options)
        return real(*arguments, **options)

    setattr(holder, name, both)


def _actions(parser: Any) -> Iterator[Any]:
    for action in parser._actions:
        yield action
        for inner in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from _actions(inner)


def _agreed(pairs: Iterator[tuple[str, str]]) -> dict[str, str]:
    """Subcommands may give one flag different types."""
    rules: dict[str, str] = {}
    for flag, rule in pairs:
        rules[flag] = rule if rules.get(flag, rule) == rule else ""
    return rules


def _argparse_rules(parser: Any) -> dict[str, str]:
    def rule(action: Any) -> str:
        kind, choices = action.type or str, action.choices
        if type(action).__name__ != "_StoreAction":
            return ""
        if getattr(kind, "__name__", "") == "string_to_bool":
            return TRUTH
        plain = f"{FLOAT}|{TEXT}" if kind is str else next((r for known, r in _BY_TYPE.items() if known is kind), "")
        if choices is None:
            return plain
        return (
            one_of(one for one in choices if type(one) is kind) if plain and isinstance(choices, (list, tuple)) else ""
        )

    return _agreed((flag, rule(action)) for action in _actions(parser) for flag in action.option_strings)


def _by_flag(parser: Any, values: dict[str, Any]) -> dict[str, Any]:
    """A flag that takes a value, or that turns something on, may store it under another name."""
    found = dict(values)
    for action in (action for action in _actions(parser) if action.option_strings and action.dest in values):
        if type(action).__name__ in ("_StoreTrueAction", "BooleanOptionalAction"):
            found.setdefault(action.option_strings[0], values[action.dest])
    for action in (action for action in _actions(parser) if action.nargs != 0 and action.dest in values):
        value = values[action.dest]
        is_text = isinstance(value, str) and isinstance(action.default, bool)
        found.update(dict.fromkeys(action.option_strings, flags.TextForSwitch(value) if is_text else value))
    return found


def of_argparse(parser: Any, is_last: bool = True) -> Parser:
    def parse(arguments: list[str]) -> Parsed:
        found, rest = (parser.parse_args(arguments), []) if is_last else parser.parse_known_args(arguments)
        return Parsed(_by_flag(parser, vars(found)), rest)

    return Parser(
        parse, lambda: _argparse_rules(parser), is_last, True, "", functools.partial(switches.of_argparse, parser)
    )


def _argparse(module: Any) -> None:
    def hook(real: Any, parser: Any, args: Any = None, namespace: Any = None) -> None:
        callers = {sys._getframe(depth).f_globals.get("__name__") for depth in (2, 3, 4)}
        if "hydra.main" in callers and real.__name__ == "parse_args":
            flags.is_busy = True
            refusal = flags.attempt(of_argparse(parser).parse, sys.argv[1:])[1]
            flags.is_busy = False
            if refusal:
                report.found(
                    "error", "refused-flag", f"Hydra refuses its arguments: {refusal}", case=cases.everything[0].number
                )
                flags.finish()
        elif sources.is_own(sys._getframe(2).f_code.co_filename):
            flags.check(of_argparse(parser, real.__name__ == "parse_args"), args)

    for name in ("parse_args", "parse_known_args"):
        before(module.ArgumentParser, name, hook)


def _transformers(module: Any) -> None:
    @contextlib.contextmanager
    def unbuilt(parser: Any) -> Iterator[dict[str, Any]]:
        """TrainingArguments looks for GPUs and joins the other ranks as it is built."""
        values: dict[str, Any] = {}
        real = parser.dataclass_types
        note = {"__init__": lambda self, **given: values.update(given)}
        parser.dataclass_types = [type(one.__name__, (one,), note) for one in real]
        try:
            yield values
        finally:
            parser.dataclass_types = real

    def into_dataclasses(real: Any, parser: Any, args: Any = None, *more: Any, **options: Any) -> None:
        def parse(arguments: list[str]) -> Parsed:
            with unbuilt(parser) as values:
                real(parser, arguments, *more, **options)
            return Parsed(values, [])

        flags.check(of_argparse(parser)._replace(parse=parse, library="transformers"), args)
        flags.finish()

    def from_file(real: Any, parser: Any, args: dict[str, Any], allow_extra_keys: bool = False) -> None:
        known = [field.name for one in parser.dataclass_types for field in dataclasses.fields(one) if field.init]
        first = cases.everything[0]
        for key in () if allow_extra_keys else [key for key in args if key not in known]:
            report.found(
                "error",
                "refused-flag",
                f"the program has no argument `{key}`",
                case=first.number,
                key=[key],
                word=key,
                choices=known,
            )
        cases.rules[first.number] = {".*": "(?s).*"}
        cases.left.update(case.number for case in cases.to_try() if case is not first)
        flags.finish()

    before(module.HfArgumentParser, "parse_args_into_dataclasses", into_dataclasses)
    before(module.HfArgumentParser, "parse_dict", from_file)


def _jsonargparse(module: Any) -> None:
    def rule(action: Any) -> str:
        hint = getattr(action, "_typehint", None)
        is_union = re.match(r"typing\.(Union|Optional)|[\w.]+ \|", str(hint))
        kinds = hint.__args__ if hint and is_union else [hint]
        return "|".join(rule for kind, rule in {**_BY_TYPE, bool: TRUTH}.items() if kind in kinds)

    def hook(real: Any, parser: Any, args: Any = None, *more: Any, **options: Any) -> None:
        def parse(arguments: list[str]) -> Parsed:
            found = real(parser, arguments, *more, **options)
            chosen = found.get(found.get("subcommand") or "subcommand") or found
            return Parsed(dict(chosen.items()), [])

        def rules() -> dict[str, str]:
            named = ((flag, action) for action in _actions(parser) for flag in action.option_strings)
            return _agreed((name, rule(action)) for flag, action in named for name in (flag, f".{flag[2:]}"))

        flags.check(Parser(parse, rules, library="jsonargparse"), args)

    before(module.ArgumentParser, "parse_args", hook)


def _click(module: Any) -> None:
    """typer has its own copy of click's classes."""

    def rule(parameter: Any) -> str:
        limits = (getattr(parameter, name, None) for name in ("callback", "min", "max"))
        if getattr(parameter, "is_flag", False) or any(limit is not None for limit in limits):
            return ""
        if described := getattr(parameter, "type_descriptor", None):  # newer typer's
            plain = next((text for kind, text in _BY_TYPE.items() if described.validation_annotation is kind), "")
            return "" if described.annotation is pathlib.Path or described.parameter_info.parser else plain
        kind = parameter.type
        is_plain = type(kind).__module__.split(".")[0] in ("click", "typer") and not hasattr(kind, "func")
        return _BY_NAME.get(getattr(kind, "name", ""), "") if is_plain and not hasattr(kind, "min") else ""

    def hook(real: Any, top: Any, args: Any = None, prog_name: Any = None, *more: Any, **options: Any) -> None:
        settings = {
            k: v for k, v in options.items() if k not in ("complete_var", "standalone_mode", "windows_expand_args")
        }
        seen: dict[str, str] = {}

        def parse(arguments: list[str]) -> Parsed:
            """No command is invoked, not even a group's own."""
            command, name, parent, values = top, prog_name or "program", None, {}
            while True:
                seen.update({flag: rule(p) for p in command.params for flag in (*p.opts, *p.secondary_opts)})
                context = command.make_context(name, arguments, parent, **({} if parent else settings))
                values.update(context.params)
                values.update(
                    {f: values.get(p.name) for p in command.params for f in p.opts if not getattr(p, "is_flag", 0)}
                )
                protected = vars(context).get("_protected_args", vars(context).get("protected_args"))
                if not protected or getattr(command, "chain", False) or sources.mentions("default_map"):
                    return Parsed(values, [])
                name, command, arguments = command.resolve_command(context, [*protected, *context.args])
                parent = context

        flags.check(Parser(parse, lambda: seen, switches=functools.partial(switches.of_click, top)), args)
        flags.finish()

    for holder in vars(module).values():
        if isinstance(holder, type) and holder.__module__ == module.__name__ and "main" in vars(holder):
            before(holder, "main", hook)


def _tyro(module: Any) -> None:
    defined: list[Any] = []
    definition = sys.modules["tyro._arguments"].ArgumentDefinition
    build = definition.__init__

    def note(argument: Any, *given: Any, **named: Any) -> None:
        build(argument, *given, **named)
        defined.append(argument)

    def rules() -> dict[str, str]:
        lowered = (argument.lowered for argument in defined)
        named = ((name, str(one.metavar).lower()) for one in lowered for name in getattr(one, "name_or_flags", ()))
        spelt = ((flag, kind) for name, kind in named for flag in (name, name[:2] + name[2:].replace("-", "_")))
        return _agreed((flag, _BY_NAME.get(kind, "")) for flag, kind in spelt)

    def hook(real: Any, function: Any, *, args: Any = None, **options: Any) -> None:
        def parse(arguments: list[str]) -> Parsed:
            """tyro gives a function that would call the program's."""
            defined.clear()
            built = real(function, args=arguments, **{**options, "console_outputs": True})
            return Parsed(getattr(built, "keywords", {}), [])

        if not options.get("return_parser"):
            flags.check(Parser(parse, rules, library="tyro"), args)
            flags.finish()

    definition.__init__ = note
    before(module, "_cli_impl", hook)
