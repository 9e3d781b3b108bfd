"""A shell file's blocks, laid out for the dispatcher: what names a pass, and where the loops end."""

import re
from collections.abc import Callable

from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.plan import Loops
from expcompile.shell_sweep.blocks import BlockScript

_NAME = r"[A-Za-z_]\w*"
_FOR = re.compile(rf"\bfor\s+({_NAME})\s*(?:in\b|;|do\b|$)|\bfor\s*\(\(\s*({_NAME})", re.ASCII | re.MULTILINE)
_READ = re.compile(rf"\bread((?:\s+-[a-z]*[dnNptu]\s*\S+|\s+-[a-z]+)*)((?:[ \t]+{_NAME})+)", re.ASCII)
_CONDITION = re.compile(rf"\b(?:while|until)\s+(?:\(\(\s*\$?|(?:\[+|test)\s+\"?\$\{{?)({_NAME})", re.ASCII)
_PIPED = re.compile(r"\bdone(?:\s+\d?[<>]+\s*[^\s|;]+)*(?=\s*\|(?!\|).*\Z)")


def plan_loops(blocks: BlockScript, parses: Callable[[str], bool]) -> Loops:
    """`parses` says whether some shell code is complete."""
    lines = blocks.close.split("\n")
    ends = [0, *(n for n, line in enumerate(lines, 1) if re.search(r"\b(done|fi|esac)\b|[})]|^\s*\w+$", line))]
    end = next((n for n in ends if parses("\n".join([blocks.loop, ":", *lines[:n]]))), len(lines))
    close, after = "\n".join(lines[:end]), "\n".join(lines[end:])
    loop = blocks.loop
    if piped := _PIPED.search(close):
        # Such a loop has a shell of its own, which alone can wait for its passes.
        loop, close = f"{{\n{loop}", f"{close[: piped.end()]}; dispatch_finish; }} {close[piped.end() :]}"
    return Loops(blocks.setup, loop, blocks.main, close, after, _variables(blocks.loop), _fingerprint(blocks))


def _variables(loop: str) -> list[str]:
    """The loops' own variables. Others may hold a time or a random number, and would rename a pass on retry."""
    code = re.sub(r"(?m)(^|\s)#.*", "", loop)
    found = [(match.start(), match[1] or match[2]) for match in _FOR.finditer(code)]
    found += [(match.start(), match[1]) for match in _CONDITION.finditer(code)]
    found += [(match.start(), name) for match in _READ.finditer(code) for name in match[2].split()]
    return list(dict.fromkeys(name for _, name in sorted(found, key=lambda item: item[0]) if name != "_"))


def _fingerprint(blocks: BlockScript) -> str:
    """Of what a pass does. A list that the set-up defines for the loops can grow without changing it."""
    heads = "\n".join(re.findall(r"\bfor\b[^\n]*", blocks.loop))
    lists = set(re.findall(_NAME, heads)) - set(re.findall(rf"\$\{{?({_NAME})", blocks.main))
    setup = [line for line in blocks.setup.split("\n") if line.strip().partition("=")[0] not in lists]
    return fingerprint_of(setup, blocks.main)
