"""The plan of a shell file that is cut into blocks: a sweep for one machine."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from expcompile.errors import Location, UsageError, bad_input
from expcompile.plan.fingerprint import compared, fingerprint_of
from expcompile.plan.loops import Loops
from expcompile.plan.plan import Plan
from expcompile.resolve.config import resolve
from expcompile.runs.folder import RunFolder
from expcompile.runs.format_1 import stored_blocks
from expcompile.settings.experiment_file import Document, from_mapping, override_location
from expcompile.shell_sweep.blocks import BlockScript, parse_blocks
from expcompile.yaml.references import escape

_DEFINITION = re.compile(r"(?m)^[ \t]*(?:function\s+(\w+)|(\w+)\s*\(\))")
_SETTABLE = re.compile(
    r"name|launch\.(local(\..+)?|num_gpus|device|workdir|output_dir|snapshot|sample_usage|sweep\.max_parallel)"
)
_NAME = r"[A-Za-z_]\w*"
_FOR = re.compile(rf"\bfor\s+({_NAME})\s*(?:in\b|;|do\b|$)|\bfor\s*\(\(\s*({_NAME})", re.ASCII | re.MULTILINE)
_READ = re.compile(rf"\bread((?:\s+-[a-z]*[dnNptu]\s*\S+|\s+-[a-z]+)*)((?:[ \t]+{_NAME})+)", re.ASCII)
_CONDITION = re.compile(rf"\b(?:while|until)\s+(?:\(\(\s*\$?|(?:\[+|test)\s+\"?\$\{{?)({_NAME})", re.ASCII)
_ASSIGNMENT = re.compile(
    rf"""(?m)(?:^|[;&|)]|\b(?:do|then|else|local|declare)\b)\s*((?:export )?{_NAME}\+?=(?:"[^"]*"|'[^']*'|[^;\n])*)"""
)
_PIPED = re.compile(r"\bdone(?:\s+\d?[<>]+\s*[^\s|;]+)*(?=\s*\|(?!\|).*\Z)")


def shell_document(file: str, site: str | None) -> Document:
    """The settings of a shell file, which only overrides can change."""
    meta = {"name": escape(Path(file).stem), "launch": {"command": ["bash", escape(os.path.abspath(file))]}}
    return from_mapping(meta)._replace(file=file, site=site, cwd=Path.cwd(), folder=Path.cwd())


def plan_shell_file(text: str, document: Document, overrides: Sequence[str], taken: Collection[str]) -> Plan:
    """It has no tasks yet: the script lists each pass as the loops reach it. `taken` names the script's functions."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    blocks = parse_blocks(text, document.file)
    if error := _syntax_error(text + "\n"):  # the markers are comments, so bash's line numbers are the file's
        lines = text.removesuffix("\n").split("\n")
        found = re.search(r"line (\d+): (?:warning: )?(.*)", error)
        number = min(int(found[1]), len(lines)) if found else 1
        message = f"bash cannot read this file: {found[2] if found else error.strip()}"
        at = Location(document.file, number, 0, lines[number - 1])
        raise bad_input("bad-blocks", message, at, "Each loop needs its `done`, and each quote its end.")
    # The blocks share a shell with our functions. A `fail` of the user's does no harm.
    for number, line in enumerate(text.split("\n"), 1):
        if (found := _DEFINITION.match(line)) and (name := found[1] or found[2]) in taken and name != "fail":
            at = Location(document.file, number, line.index(name) + 1, line, len(name))
            message = f"the compiled script has a function `{name}` of its own"
            raise bad_input("bad-blocks", message, at, "Rename yours.")
    for override in overrides:
        if not _SETTABLE.fullmatch(key := override.partition("=")[0].lstrip("+~")):
            fix = "It takes `name`, and `local.*`, `num_gpus`, `device`, `workdir`, `output_dir`, `snapshot`, "
            fix += "`sample_usage` and `sweep.max_parallel` under `launch`."
            raise bad_input("bad-override", f"a shell file has no setting `{key}`", override_location(override), fix)
    loops = _loops(blocks)
    config = resolve(document.with_overrides(overrides))
    return Plan("sweep", config, [], [], remembered={"pass_fingerprint": loops.fingerprint}, loops=loops)


def with_fingerprint_of(run: RunFolder, plan: Plan) -> Plan:
    """Passes that would do what the run's did keep its fingerprint, which may be of format 1."""
    if not (plan.loops and (stored := stored_blocks(run))):
        return plan
    if _fingerprint(BlockScript(stored[1], stored[2], stored[3], "")) != plan.loops.fingerprint:
        return plan
    return plan._replace(remembered={"pass_fingerprint": stored[0]}, loops=plan.loops._replace(fingerprint=stored[0]))


def _syntax_error(code: str) -> str:
    command = ["bash", "-n", *(["-O", "extglob"] if re.search(r"[?*+@!]\(", code) else [])]
    try:
        done = subprocess.run(command, input=os.fsencode(code), capture_output=True, env={**os.environ, "LC_ALL": "C"})
    except FileNotFoundError:
        raise UsageError("bash is not on the PATH") from None
    # An unended here-document is only a warning to bash, but it would swallow the rest of the script.
    return os.fsdecode(done.stderr) if done.returncode or b"here-document" in done.stderr else ""


def _loops(blocks: BlockScript) -> Loops:
    lines = blocks.close.split("\n")
    ends = [0, *(n for n, line in enumerate(lines, 1) if re.search(r"\b(done|fi|esac)\b|[})]|^\s*\w+$", line))]
    end = next((n for n in ends if not _syntax_error("\n".join([blocks.loop, ":", *lines[:n]]))), len(lines))
    close, after = "\n".join(lines[:end]), "\n".join(lines[end:])
    loop = blocks.loop
    if piped := _PIPED.search(close):
        # Such a loop has a shell of its own, which alone can wait for its passes.
        loop, close = f"{{\n{loop}", f"{close[: piped.end()]}; dispatch_finish; }} {close[piped.end() :]}"
    setup, variables = _setup_of_a_pass(blocks), _variables(blocks.loop)
    reads = compared(_from_the_shell(code := "\n".join([*setup, blocks.main]), variables), code)
    recorded = sorted({*reads, *_from_the_shell(_feeding(blocks.setup, f"{blocks.loop}\n{close}"), variables)})
    return Loops(blocks.setup, loop, blocks.main, close, after, variables, _fingerprint(blocks), reads, recorded)


def _fingerprint(blocks: BlockScript) -> str:
    return fingerprint_of(_setup_of_a_pass(blocks), blocks.main)


def _variables(loop: str) -> list[str]:
    """The loops' own variables. Others may hold a time or a random number, and would rename a pass on retry."""
    code = _without_comments(loop)
    found = [(match.start(), match[1] or match[2]) for match in _FOR.finditer(code)]
    found += [(match.start(), match[1]) for match in _CONDITION.finditer(code)]
    found += [(match.start(), name) for match in _READ.finditer(code) for name in match[2].split()]
    return list(dict.fromkeys(name for _, name in sorted(found, key=lambda item: item[0]) if name != "_"))


def _from_the_shell(code: str, own: Collection[str]) -> set[str]:
    """The variables that it reads before a line of its own has set them."""
    names, assigned = set(), set(own)
    for line in re.sub(r"(?m)^\s*#.*", "", code).split("\n"):
        names |= set(re.findall(rf"\$\{{?({_NAME})", line)) - assigned
        assigned.update(re.findall(rf"^(?:export )?({_NAME})=", line))
    return names


def _feeding(setup: str, code: str) -> str:
    """`code`, after the lines of the set-up that may give it a value."""
    lines, names = [code], set(re.findall(_NAME, code))
    for line in reversed(setup.split("\n")):
        if names.intersection(re.findall(rf"({_NAME})(?:\+?=|\s*<)", line)):
            lines.append(line)
            names.update(re.findall(rf"\$\{{?({_NAME})", line))
    return "\n".join(reversed(lines))


def _setup_of_a_pass(blocks: BlockScript) -> list[str]:
    """What a pass depends on. A list that is defined only for the loops can grow without changing it."""
    assigned = _ASSIGNMENT.findall(re.sub(r"\bfor\s*\(\(.*?\)\)", "", _without_comments(blocks.loop)))
    heads = "\n".join(re.findall(r"\bfor\b[^\n]*", blocks.loop))
    lists = set(re.findall(_NAME, heads)) - set(re.findall(rf"\$\{{?({_NAME})", "\n".join([*assigned, blocks.main])))
    return [line for line in (*blocks.setup.split("\n"), *assigned) if line.strip().partition("=")[0] not in lists]


def _without_comments(code: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", code)
