"""Settings as YAML that a person would like to edit."""

from __future__ import annotations

import re
from typing import Any

import yaml

from expcompile.yaml.reader import plain_value

# Settings are read from their source text, so these keep their spelling without quotes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_WIDTH = 100


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    if _NUMBER.fullmatch(text):
        return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_short = len(", ".join(map(str, items))) < _WIDTH - 20 and not any(re.search(r"\s", str(item)) for item in items)
    is_short |= items[:2] in (["env", "-u"], ["bash", "-c"]) and "\n" not in "".join(items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, is_short or all(type(i) is int for i in items))


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def to_text(settings: dict[str, Any]) -> str:
    given = {key: value for key, value in settings.items() if value != {}}
    return yaml.dump(given, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


def arguments(words: list[str]) -> dict[str, Any] | list[str]:
    """A mapping, whose entries can be overridden one by one, if that gives back the very same words."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        key = word.removeprefix("--")
        if _FLAG.fullmatch(word) and key not in flags and key != "when" and plain_value(key) == key:
            flags[key] = values = []
        elif flags and not word.startswith("-") and not (values and "=" in word):  # which is Hydra's, not the flag's
            values.append(word)
        else:
            return words
    return {key: values if len(values) > 1 else values[0] if values else True for key, values in flags.items()}
