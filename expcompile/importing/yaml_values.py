"""Values as an experiment file spells them. What `${NAME}` cannot say is worked out by a line of `env.setup`."""

import re
import shlex
from collections.abc import Callable

from expcompile.importing.values import Hole, Pattern, Value
from expcompile.yaml.references import escape

# Arithmetic, which an index or an offset is too, and `${!name}`
_MAY_FAIL = re.compile(r"\$(\(\(|\[|\{(!|#?\w+(\[|:[^-+=?])))")


class Speller:
    """`is_direct` tells the holes that the launch can read as they stand."""

    def __init__(self, taken: set[str], is_direct: Callable[[Hole], bool]) -> None:
        self.taken, self.is_direct = set(taken), is_direct
        self.captured: dict[tuple[int, str, int], str] = {}  # a new variable for each hole's `at`, code and serial
        self.checked: dict[str, str] = {}  # for each variable that must hold one word, a pattern of that
        self.fallible: set[str] = set()  # captures that only a later shell reads, and that bash may give up on

    def text(self, word: Value) -> str:
        result = ""
        for part in word:
            if isinstance(part, Hole):
                name = self._variable(part)
                if (part.checked or part.splits) and not part.in_task:
                    is_whole = len(word) == 1 or self.checked.get(name) == "+"
                    self.checked[name] = "+" if is_whole else "*"
                # Backslashes before an interpolation would escape it.
                result += "\\" * (len(result) - len(result.rstrip("\\"))) + f"${{{name}}}"
            else:
                result += escape(part if isinstance(part, str) else part.code)
        return result

    def code(self, word: Value) -> str:
        """For a shell that is to split or match the word, as the script's did."""
        result = ""
        for part in word:
            if isinstance(part, Hole):
                name = self._variable(part)
                if _MAY_FAIL.search(part.code):
                    self.fallible.add(name)
                code = f"${{{name}}}"
                result += code if part.splits or part.checked else f'"{code}"'
            else:
                result += part.code if isinstance(part, Pattern) else shlex.quote(part)
        return result or "''"

    def _variable(self, hole: Hole) -> str:
        if self.is_direct(hole):
            return hole.name
        key = hole.at, hole.code, hole.serial
        if key not in self.captured:
            stem = (hole.name or next(iter(re.findall(r"[A-Za-z]\w*", hole.code, re.A)), "value")).upper()
            name = next(name for n in range(1, 10**6) if (name := f"JOB_{stem}" + f"_{n}" * (n > 1)) not in self.taken)
            self.taken.add(name)
            self.captured[key] = name
        return self.captured[key]

    def captures(self, index: int) -> list[str]:
        """The lines to put before the statement at `index`, with commands in the order in which bash ran them."""
        found = sorted(self.captured.items(), key=lambda item: item[0][2])
        return [f'export {name}="{code}"' for (at, code, _), name in found if at == index]

    def checks(self) -> list[str]:
        """These end the job where bash would have made no word, or several, of an unquoted value.

        After an error in an expansion bash skips the whole line, with whatever tests its status, and goes on.
        """
        words = [f"[[ ${name} =~ ^[^[:space:]*?]{more}$ ]] # must be one word" for name, more in self.checked.items()]
        return [*(f"[[ -v {name} ]] # must have been worked out" for name in sorted(self.fallible)), *words]


def needs_shell(word: Value) -> bool:
    return any(isinstance(part, Pattern) or (isinstance(part, Hole) and part.splits) for part in word)
