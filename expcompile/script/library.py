"""Picking, from the shell functions in templates/lib, those that a script calls."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from expcompile.bundled import TEMPLATES
from expcompile.script.jinja import library

# With the comment above it. It ends on its own line, or at a `}` in the first column.
FUNCTION = re.compile(r"(?m)^(?:#.*\n)*(\w+)\(\) \{(?:.*; \}(?: #.*)?$|.*\n(?:.*\n)*?\}$)")
_FILE_DIRECTIVES = re.compile(r"\A(?:# shellcheck .*\n)+")
_NOT_CODE = re.compile(r"(?m)^ *#.*|<<'(\w+)'\n(?:.*\n)*?\1$")
# Lines between `# if FEATURE` and `# end if` are left out of a script that does without the feature.
_OPTIONAL = re.compile(r"(?m)^ *# if (\w+)\n((?:.*\n)*?) *# end if\n")
_WHOLE = "gpu_utility.sh"  # a program of its own, with state outside its functions


class Library:
    def __init__(self, overrides: str | None, leave_out: Collection[str] = ()) -> None:
        """`leave_out` names files and features."""
        names = sorted({name for name in os.listdir(TEMPLATES / "lib") if name.endswith(".sh")} - {_WHOLE, *leave_out})
        names.sort(key=lambda name: name != "unit.sh")  # the rest build on it
        self._functions: dict[str, str] = {}
        self._files: list[tuple[str, list[str]]] = []  # what each holds outside its functions, and their names
        for name in names:
            rest, own = _parsed(library(name, overrides), frozenset(leave_out))
            self._functions |= own
            self._files.append((rest, list(own)))

    def __contains__(self, function: str) -> bool:
        return function in self._functions

    def function(self, name: str) -> str:
        return self._functions[name]

    def with_helpers(self, names: Iterable[str]) -> list[str]:
        """These functions, and all of the library's that they lead to."""
        found = list(dict.fromkeys(names))
        for name in found:  # which grows
            code = re.sub(r"(?m)(^| )# .*", "", self._functions.get(name, ""))
            found += [other for other in self._mentioned(code) if other not in found]
        return found

    def text_for(self, script: str) -> str:
        used = self.with_helpers(self._mentioned(_NOT_CODE.sub("", script)))
        pieces: list[str] = []
        for rest, names in self._files:
            if functions := [self._functions[name] for name in names if name in used]:
                pieces += filter(None, [rest, *functions])
        return "".join(f"{piece}\n\n" for piece in pieces)

    def _mentioned(self, code: str) -> list[str]:
        return [name for name in dict.fromkeys(re.findall(r"[\w/.]+", code)) if name in self._functions]


@lru_cache(maxsize=256)  # a pipeline has a script for each stage
def _parsed(source: str, leave_out: frozenset[str]) -> tuple[str, dict[str, str]]:
    """What a file holds outside its functions, and those by name."""
    source = _OPTIONAL.sub(lambda found: "" if found[1] in leave_out else found[2], _FILE_DIRECTIVES.sub("", source))
    return FUNCTION.sub("", source).strip(), {found[1]: found[0] for found in FUNCTION.finditer(source)}
