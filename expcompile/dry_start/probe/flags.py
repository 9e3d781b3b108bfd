"""Giving each case's flags to the program's parser, and saying what it refuses or misreads."""

from __future__ import annotations

import ast
import contextlib
import io
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from . import cases, failures, leash, report, sources
from .cases import Case
from .switches import Switches, bare

_FLAG = r"--?[A-Za-z_][\w.+-]*"
_UNKNOWN = r"(?i)unrecognized|no such option|are not used by|does not accept option"
_MOST_REFUSALS = 20
is_busy = False  # one parser is built on another
finish: Callable[[], None] = lambda: None  # noqa: E731


class TextForSwitch(str):
    """What a flag gives that has no type, though its default is True or False."""


class Parsed(NamedTuple):
    values: dict[str, Any]  # by flag
    rest: list[str]


class Parser(NamedTuple):
    parse: Callable[[list[str]], Parsed]
    rules: Callable[[], dict[str, str]]  # has every flag that is known so far, with a rule or nothing
    is_last: bool = True  # it leaves no flags for another
    abbreviates: bool = False
    library: str = ""  # as `launch.parser` names it, if it has one rule for all switches
    switches: Callable[[list[str]], Switches] = lambda arguments: {}


def check(parser: Parser, given: list[str] | None) -> None:
    """The program is about to parse `given`, or else `sys.argv`. Unless that is none of our flags, it ends here."""
    global is_busy
    given = sys.argv[1:] if given is None else list(given)
    if is_busy or leash.is_library_loading():
        return
    first = cases.everything[0]
    whole = first.enter()
    is_ours = any(word in given for word in whole if word.startswith("-")) or given in (first.rest, sys.argv[1:])
    if not (is_ours or (given and given == whole[-len(given) :])):
        return
    is_busy = True
    with leash.holding(""):
        _check_cases(parser, given, whole)
    is_busy = False
    parses = (
        re.findall(rb"\.parse_\w*args\w*\(|hydra\.main|CLI\(|cli\(|@click", text) for text in sources.texts.values()
    )
    is_alone = sum(map(len, parses)) == 1 and leash.is_guarded()  # by then, all its files have been read
    if parser.is_last or is_alone or "error" in report.levels:
        finish()
    first.enter()


def _check_cases(parser: Parser, given: list[str], whole: list[str]) -> None:
    first, doubt = cases.everything[0], _doubt(sys._getframe())
    taken = {name for rules in cases.rules.values() for name in rules}  # by an earlier parser
    skipped = len(whole) - len(given)
    is_rest, is_tail = given == first.rest, whole[skipped:] == given
    looks_first = sources.mentions(r"\bargv\[(?!0\]|1:\])")  # so a leading word may choose the parser
    cases.rules.clear()
    results: list[tuple[Case, Parsed]] = []
    for case in cases.to_try():
        arguments = case.enter()
        if is_rest:
            own = case.rest
        elif (
            is_tail
            and arguments[:skipped] == whole[:skipped]
            and not (looks_first and _leading(arguments) != _leading(whole))
        ):
            own = arguments[skipped:]
        else:
            own = given if case is first else None
        if own is None:
            cases.left.add(case.number)
            continue
        sys.argv[1:] = sys.argv[1:] if case is first else arguments
        if case.like == case.number and case.launch["is_unsure"]:
            report.send("answer", case=case.number, parser=parser.library, switches=parser.switches(own))
        if parsed := _parse(parser, own, case, doubt):
            results.append((case, parsed))
            if case.like == case.number and parser.is_last:
                cases.rules[case.number] = _rules(parser, taken) if is_rest or is_tail else {"": ""}
    sys.argv[1:] = given if is_tail and not skipped else whole
    for case, parsed in results:
        case.earlier, case.rest = case.earlier + repr(parsed.values), parsed.rest
        if case.like == case.number and not parser.is_last:
            cases.rules[case.number] = _rules(parser, taken) if is_rest or is_tail else {"": ""}
    cases.rules.setdefault(first.number, {"": ""})


def _rules(parser: Parser, taken: set[str]) -> dict[str, str]:
    return {"": "", **parser.rules(), **dict.fromkeys(taken, "")}


def _leading(arguments: list[str]) -> list[str]:
    return arguments[: next((i for i, word in enumerate(arguments) if word.startswith("-")), len(arguments))]


def _doubt(frame: FrameType | None) -> str:
    while frame:
        if sources.is_own(file := frame.f_code.co_filename):
            tries = (node for node in sources.around(file, frame.f_lineno) if isinstance(node, ast.Try))
            for handler in (handler for node in tries for handler in node.handlers):
                catches = not handler.type or re.search(
                    "SystemExit|BaseException|ArgumentError|ValueError|UsageError", ast.dump(handler.type)
                )
                if catches and not re.search(r"Raise|exit", ast.dump(handler.body[-1])):
                    return "the program may catch that"
        frame = frame.f_back
    return ""


def _parse(parser: Parser, arguments: list[str], case: Case, doubt: str) -> Parsed | None:
    """A parser stops at the first flag or key that it refuses. So that one is taken out, and it is asked again."""
    for turn in range(_MOST_REFUSALS):
        parsed, refusal = attempt(parser.parse, arguments)
        if parsed:
            _misread(parser, parsed, arguments, case)
            return None if turn else parsed
        given = list(dict.fromkeys(word.partition("=")[0] for word in arguments if re.match(_FLAG, word)))
        known = [name for name in parser.rules() if name.startswith("-")]
        keys = re.findall(r"""(?i)(?:key|option|value for|class_path) ['"]([\w.-]+)['"]""", refusal)
        named = [bare(name) for name in (*re.findall(rf"(?<![\w-]){_FLAG}", refusal), *keys)]
        culprits = [flag for flag in given if any(_names(name, flag) for name in named)]
        message, why = f"the program refuses its arguments: {refusal}", doubt or _depends(refusal)
        if re.search(_UNKNOWN, refusal) and (unknown := [flag for flag in culprits if flag not in known]):
            culprits = unknown if "arguments" in refusal.lower() else unknown[:1]
            for flag in culprits:
                _refuse(f"the program has no flag `{flag}`", doubt, case, flag=flag, word=flag, choices=known)
        elif not refusal or re.search(r"(?i)required|missing (option|argument)", refusal):
            stray = [flag for flag in given if known and flag not in known][:1]
            where = {"flag": stray[0], "word": stray[0], "choices": re.findall(_FLAG, refusal)} if stray else {}
            if refusal and not turn:  # later on, it may lack what was taken out
                _refuse(message, why, case, **where)
            return None
        elif culprits := culprits[:1]:
            _refuse(message, why, case, flag=culprits[0])
        else:
            key = case.key_named_by(keys)
            near = (
                {"word": keys[-1], "choices": [flag[2:] for flag in known]} if "not accept" in refusal and keys else {}
            )
            _refuse(message, why, case, key=key, **near)
            if not case.remove(key[:-1] if key[-1:] == ["class_path"] else key):
                return None
        arguments = _without(arguments, culprits)
    return None


def attempt(parse: Callable[[list[str]], Parsed], arguments: list[str]) -> tuple[Parsed | None, str]:
    """What the parser made of them, or else its refusal. Neither, if it ended for another reason."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            return parse(list(arguments)), ""
    except SystemExit as ending:
        text = re.sub(r"\x1b\[[0-9;]*m|[\u2500-\u257f]", " ", said.getvalue())
        text = re.split(r"(?m)^(?:\S.*: )?error: ", text)[-1].split("For full helptext")[0]
        return None, " ".join(text.split())[:1000] if ending.code == 2 else ""
    except Exception as error:
        if hasattr(error, "format_message"):  # click's and typer's
            return None, " ".join(error.format_message().split())
        if type(error).__name__ == "ArgumentError" or "by the HfArgumentParser" in str(error):
            return None, " ".join(str(error).split())[:1000]
        if type(error).__name__ != "Exit":
            failures.report_failure(error)
        return None, ""


def _depends(refusal: str) -> str:
    if re.search(failures.NEEDS_GPU + "|device", refusal) and not re.search("invalid (int|float) value", refusal):
        is_asked = sources.mentions(r"device_count|is_available") and not re.search("required", refusal)
        return "that may depend on the node's GPUs" if is_asked or re.search(r"(?i)import|\.so\b", refusal) else ""
    return ""


def _refuse(message: str, doubt: str, case: Case, **where: Any) -> None:
    doubt = doubt or ("that value is known only in the job" if cases.UNKNOWN in message else "")
    message = f"{message}; {doubt}" if doubt else message
    report.found("note" if doubt else "error", "refused-flag", message, case=case.number, **where)


def _names(name: str, flag: str) -> bool:
    """jsonargparse puts the subcommand before a key."""
    return bare(flag) in (name, name.partition(".")[2])


def _without(arguments: list[str], flags: list[str]) -> list[str]:
    kept, is_dropped = [], False
    for word in arguments:
        is_dropped = word.partition("=")[0] in flags if re.match(_FLAG, word) else is_dropped
        kept += [] if is_dropped else [word]
    return kept


def _misread(parser: Parser, parsed: Parsed, arguments: list[str], case: Case) -> None:
    texts = {}
    for index, word in enumerate(arguments):
        if word.startswith("--") and word != "--":
            flag, equals, value = word.partition("=")
            texts[flag] = value if equals else "".join(arguments[index + 1 : index + 2])
    truths = {flag: text.lower() == "true" for flag, text in texts.items() if text.lower() in ("true", "false")}
    values = {bare(flag): value for flag, value in parsed.values.items()}
    # A bare switch means whatever the program makes it mean.
    written = {flag: truth for flag, truth in case.launch["truths"].items() if flag not in texts}
    for flag, truth in {**truths, **written}.items():
        if isinstance(values.get(bare(flag)), TextForSwitch) and not truth:
            message = (
                f"`{flag}` is false here, but the program would get the text {values[bare(flag)]!r}, which is true"
            )
            report.found("warning", "misread-flag", message, case=case.number, flag=flag)
        elif values.get(bare(flag)) is (not truth):
            message = f"`{flag}` is {str(truth).lower()} here, but the program would get {not truth}"
            offs = [name for name in parser.rules() if bare(name) == f"no_{bare(flag)}" and not truth]
            fix = {"fix": f"Add `{offs[0]}` to the program's arguments."} if offs and flag not in texts else {}
            report.found("error", "misread-flag", message, case=case.number, flag=flag, **fix)
    known = [name for name in parser.rules() if name.startswith("--")]
    for flag, text in texts.items():
        longer = [name for name in known if name.startswith(flag)]
        if text[1:] and values.get(bare(flag)) == list(text):
            message = f"`{flag}` is {text} here, but the program would get {list(text)}"
            report.found("error", "misread-flag", message, case=case.number, flag=flag)
        elif flag in (word.partition("=")[0] for word in parsed.rest):
            message = f"the program's parser passes over `{flag}`"
            report.found(
                "warning",
                "misread-flag",
                message,
                case=case.number,
                flag=flag,
                word=flag,
                choices=known,
                only_if_near=True,
            )
        elif parser.abbreviates and longer and flag not in known:
            message = f"the program has no flag `{flag}`, and takes it for `{longer[0]}`"
            report.found("warning", "misread-flag", message, case=case.number, flag=flag)
