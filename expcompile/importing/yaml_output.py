"""Settings as YAML that a person would like to edit."""

import re
from typing import Any

from expcompile.errors import Location
from expcompile.yaml.nodes import Scalar, map_of
from expcompile.yaml.reader import plain_value
from expcompile.yaml.writer import to_editable

# Settings are read from their source text, so these keep their spelling without quotes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_NOWHERE = Location("")


def to_text(settings: dict[str, Any]) -> str:
    return to_editable(map_of({key: _typed(value) for key, value in settings.items() if value != {}}, _NOWHERE))


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    return Scalar(plain_value(value), value, _NOWHERE) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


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
