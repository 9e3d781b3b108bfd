"""Which other values a parser or a config surely takes. Each rule is a pattern for the value's text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

INT = r"-?(0|[1-9][0-9]*)"
FLOAT = INT + r"(\.[0-9]+)?([eE][-+]?[0-9]+)?"
TEXT = r"(?!(?i:null|none|true|false|yes|no|on|off|inf|nan)$)(\.{0,2}/|[A-Za-z_])[A-Za-z0-9_./-]*"
TRUTH = "true|false"
SCALAR = f"{FLOAT}|{TEXT}|{TRUTH}|null"
ANYTHING = "(?s).*"
# A value is named `--flag`, `.key` if it is in the config, `$VARIABLE`, or nothing. These two name many at once.
ALL, CONTENT = "*", ".*"


def one_of(choices: Iterable[object]) -> str:
    return "|".join(re.escape(str(choice)) for choice in choices) or "(?!)"


def allows(rules: Mapping[str, str], name: str, text: str) -> bool:
    rule = rules.get(name) or (name.startswith(".") and rules.get(CONTENT)) or rules.get(ALL)
    return bool(rule and re.fullmatch(rule, text))
