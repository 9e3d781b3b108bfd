"""The words with which a real parser turns each of its flags on and off."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterator
from typing import Any, Dict, Tuple  # noqa: UP035 (Python 3.8)

# By bare name: the words for true and for false, or None if there are none; and whether it takes nothing else.
Switches = Dict[str, Tuple[Any, Any, bool]]  # noqa: UP006
_SPELLINGS = (("true", "false"), ("True", "False"), ("1", "0"), ("True", ""))


def bare(flag: str) -> str:
    return flag.lstrip("-").rstrip(".+").replace("-", "_")


def of_argparse(parser: Any, arguments: list[str]) -> Switches:
    actions = [action for action in _chosen_actions(parser, arguments) if action.option_strings]
    defaults: dict[str, Any] = {}
    for action in actions:
        defaults.setdefault(action.dest, action.default)
    setters = {(a.dest, a.const): _longest(a.option_strings) for a in actions if a.nargs == 0 and type(a.const) is bool}
    by_dest, by_flag = {}, {}
    for action in actions:
        flag, default = _longest(action.option_strings), defaults[action.dest]
        words: tuple[Any, Any, bool] | None = None
        if type(action).__name__ == "BooleanOptionalAction":
            flag = next(name for name in action.option_strings if name.startswith("--"))
            words = [flag], [f"--no-{flag[2:]}"], True
        elif action.nargs == 0 and type(action.const) is bool:
            yes, no = (setters.get((action.dest, truth)) for truth in (True, False))
            on = [yes] if yes else [] if default is True else None
            off = [no] if no else [] if default in (False, None, argparse.SUPPRESS) else None
            words = by_dest[action.dest] = on, off, True
            # `--no-cache` is true when it is given, though it stores false.
            if not action.const and (bare(flag) != action.dest or re.match("--no[-_]", flag)):
                words = off, on, True
        elif action.nargs in (None, "?"):
            words = _taking_a_value(action, flag, default)
        names = [flag] if type(action).__name__ == "BooleanOptionalAction" else action.option_strings
        by_flag.update({bare(name): words for name in names if words})
    return {**by_dest, **by_flag}


def _chosen_actions(parser: Any, arguments: list[str]) -> Iterator[Any]:
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            for word in [word for word in arguments if word in action.choices][:1]:
                yield from _chosen_actions(action.choices[word], arguments[arguments.index(word) + 1 :])


def _longest(names: list[str]) -> str:
    return max(names, key=len)


def _taking_a_value(action: Any, flag: str, default: Any) -> tuple[Any, Any, bool] | None:
    """Only a type that looks made for it is called: another may open a file of that name."""
    kind, name = action.type, getattr(action.type, "__name__", "").lower()
    is_switch = isinstance(default, bool) or "bool" in name
    if kind in (None, str) and not is_switch:
        texts = (str(default), *(text for text in action.choices or () if isinstance(text, str)))
        yes, no = _SPELLINGS["True" in texts or "False" in texts]
        return [flag, yes], [] if default is None and not (action.choices or action.required) else [flag, no], False
    for yes, no in _SPELLINGS if is_switch or kind in (int, float) or name.endswith("eval") else ():
        with contextlib.suppress(Exception):
            if (kind or str)(yes) and (kind or str)(no) in (False, ""):
                on = [flag] if action.const is True else [flag, yes]
                return on, [] if default is False and not action.required else [flag, no], is_switch
    return None


def of_click(command: Any, arguments: list[str]) -> Switches:
    options = list(command.params)
    for word in arguments:
        if inner := getattr(command, "commands", {}).get(word):
            command, options = inner, [*options, *inner.params]
    found: Switches = {}
    for option in (option for option in options if option.opts[0].startswith("-")):
        flag = _longest(option.opts)
        if option.secondary_opts:
            words: tuple[Any, Any, bool] = [flag], [_longest(option.secondary_opts)], True
        elif option.is_flag:  # what the flag does to a default of True differs between releases
            words = ([], None, True) if option.default is True else ([flag], [], True)
        elif isinstance(option.default, bool) or "bool" in getattr(getattr(option, "type", None), "name", ""):
            words = [flag, "true"], [flag, "false"], True
        else:
            continue
        found.update(dict.fromkeys(map(bare, option.opts), words))
    return found
