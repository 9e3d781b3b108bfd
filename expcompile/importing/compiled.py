"""A script that `expcompile sbatch` printed. It carries its settings; what was edited since shows on recompiling."""

import difflib
import json
import re
import shlex
from typing import Any

from expcompile import load
from expcompile.errors import ConfigError, ExpcompileError, Location, bad_input
from expcompile.importing.directives import Directives, read_directives
from expcompile.importing.report import Report, comment
from expcompile.importing.request import read_request
from expcompile.plan.sweep.overrides import with_deletions
from expcompile.script.helpers import function_names
from expcompile.script.record_comment import PREFIX, read_record_comment
from expcompile.script.scripts import slurm_scripts
from expcompile.settings import experiment_file
from expcompile.settings.experiment_file import Document
from expcompile.settings.meta_keys import WRAPPER
from expcompile.settings.sbatch_options import KINDS
from expcompile.yaml.nodes import Map, from_python, merged, with_value
from expcompile.yaml.references import escape, substituted
from expcompile.yaml.writer import to_yaml

# These say where and from what the script was compiled, or are compared in another way.
_INCIDENTAL = re.compile(r"\s*(#|$|record_start=|code_folder=|begin_(unit|task) )")
_ENV_CALL = re.compile(r"oc\.env:[A-Z_][A-Z0-9_]*")
_FORMAT_1 = ("\nprint_settings() {\n", "\nrecord_start=")
# It ends on its own line, or at a `}` in the first column.
_FUNCTION = re.compile(r"(?m)^(\w+)\(\) \{(?:.*; \}(?: #.*)?$|.*\n(?:.*\n)*?\}$)")


def is_compiled(text: str) -> bool:
    return f"\n\n{PREFIX}{{" in text or all(mark in text for mark in _FORMAT_1)


def recover(report: Report, output: str) -> str:
    text = "\n".join(report.lines)
    is_format_1 = all(mark in text for mark in _FORMAT_1)
    line = next(n for n, line in enumerate(report.lines, 1) if line.startswith((PREFIX + "{", "print_settings() {")))
    try:
        record, settings = _format_1_record(text, report) if is_format_1 else read_record_comment(text)
    except (ValueError, IndexError):
        raise bad_input("syntax", "the script's record cannot be read", report.at(line), "Undo the edit.") from None
    try:
        # Compiling writes the content's `${NAME}` as `${oc.env:NAME}`, which preflight does not check.
        short = substituted(settings, lambda body: f"${{{body[7:]}}}" if _ENV_CALL.fullmatch(body) else None)
        spellings = dict.fromkeys((short, settings))
        candidates = [experiment_file.from_bytes(one.encode(), output) for one in spellings]
    except ConfigError as error:
        message = f"the settings in this script cannot be read: {error.problems[0].message}"
        raise bad_input("syntax", message, report.at(line)) from None
    found = candidates[-1]
    try:
        if record.get("kind") == "sweep" and '"$EXPCOMPILE_UNIT_DIR/conf/' in text:
            # An earlier release's script has a Hydra sweep's `~key` in its record alone.
            candidates = [with_deletions(one, map(str, record.get("overrides") or ())) for one in candidates]
        found = candidates[-1]
        found = min(candidates, key=lambda one: _distance(_closest_script(one, output, text), text))
        found = _with_edited_directives(found, _closest_script(found, output, text), report, output)
        _report_edits(_closest_script(found, output, text), report)
    except ExpcompileError as error:
        reason = error.problems[0].message if isinstance(error, ConfigError) else error
        message = f"the settings do not compile here, so edits to the script were not looked for: {reason}"
        report.warn("import-unchecked", 0, message, "Import it where it was compiled, or compare the two by hand.")
    return comment(f"Imported from {report.file}, which expcompile compiled.") + _as_text(found)


def _as_text(found: Document) -> str:
    meta = with_value(Map({}, found.meta.at, {}), [WRAPPER], found.meta) if found.wrapped else found.meta
    return to_yaml(merged(meta, found.content))


def _printed(text: str, function: str, report: Report) -> tuple[str, str]:
    """The here-document that a function starts with, and what follows it."""
    match = re.search(rf"^{function}\(\) \{{\n +cat <<'(\w+)'\n(.*?)^\1\n", text, re.MULTILINE | re.DOTALL)
    if not match:
        fix = "Import the script as `expcompile sbatch` printed it."
        raise bad_input("syntax", f"`{function}` no longer holds the script's settings", Location(report.file), fix)
    return match[2], text[match.end() :]


def _format_1_record(text: str, report: Report) -> tuple[dict[str, Any], str]:
    settings, rest = _printed(text, "print_settings", report)
    if rest.startswith("    print_config\n"):
        settings += _printed(text, "print_config", report)[0]
    start = text.rpartition("\nrecord_start=")[2].partition("\n")[0]
    return dict(json.loads(shlex.split(start)[0] + "}")), settings


def _closest_script(found: Document, output: str, text: str) -> str:
    """It may have been printed without its checks, or be one of a sweep's several scripts."""
    experiment = load(output, text=_as_text(found))
    # Not `Experiment.sbatch`, which would take a snapshot.
    scripts = [s for e in (experiment, experiment.without_checks()) for s in slurm_scripts(e.plan, None).values()]
    return min(scripts, key=lambda script: _distance(script, text))


def _distance(script: str, text: str) -> int:
    return len({*_code(script.split("\n")).values()} ^ {*_code(text.split("\n")).values()})


def _with_edited_directives(found: Document, script: str, report: Report, output: str) -> Document:
    before, after = read_directives(Report(script, "")), read_directives(report)
    for option in dict.fromkeys((*after, *before)):
        new, old = after.get(option), before.get(option)
        if new and old and new.value == old.value:
            continue
        line = new.line if new else 0
        path, given = _setting(option, before, after)
        edited = found.with_meta(path, from_python(given, found.meta.at))
        try:
            load(output, text=_as_text(edited))
        except ConfigError as error:
            message = f"the edit to `--{option}` is not carried over: {error.problems[0].message}"
            if line:
                report.lose(range(line, line + 1), message)
            else:
                report.warn("import-left-out", 0, message)
        else:
            message = f"`--{option}` was {'edited' if new else 'removed'} after compiling; see `{'.'.join(path)}`"
            report.warn("import-edited", line, message)
            found = edited
    return found


def _setting(option: str, before: Directives, after: Directives) -> tuple[list[str], Any]:
    given = after[option].value if option in after else None
    old, new = (read_request(directives, Report("", "")) for directives in (before, after))
    if option == "nodes" and given:
        return ["launch", "num_nodes"], new.nodes
    was = str(before[option].value) if option in before else ""
    if option in ("gres", "gpus-per-node") and was.removesuffix(str(old.gpus)) + str(new.gpus) == given:
        return ["launch", "num_gpus"], new.gpus
    path = ["slurm", option.replace("-", "_")] if option in KINDS else ["slurm", "extra", option]
    return path, escape(given) if isinstance(given, str) else given


def _report_edits(script: str, report: Report) -> None:
    """`script` is what the recovered file compiles to."""
    lines, helpers = script.split("\n"), _helpers(report.lines)
    # Every release words its helpers a little differently, so their lines are not held up one by one.
    today = {name: [lines[number - 1] for number in body] for name, body in _helpers(lines).items()}
    if other := [name for name, body in helpers.items() if today.get(name) != [report.lines[n - 1] for n in body]]:
        message = f"this release would write {', '.join(f'`{name}`' for name in other)} differently"
        fix = "If you edited these helpers, the edits are not carried over. Otherwise nothing is lost."
        report.warn("import-changed", helpers[other[0]][0], message, fix)
    ours, theirs = _code(lines), _code(report.lines)
    edited_request = any(problem.code == "import-edited" for problem in report.problems)
    matcher = difflib.SequenceMatcher(None, list(ours.values()), list(theirs.values()), autojunk=False)
    numbers, expected = list(theirs), list(ours.values())
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "equal":
            continue
        instead = f"The experiment has `{expected[start].strip()[:100]}` here." if start < end else ""
        cause = "does not follow from the script's settings" + (" and edited directives" if edited_request else "")
        cause += ", unless another release wrote it so" if other else ""
        if first < last:
            report.lose(range(numbers[first], numbers[last - 1] + 1), f"this {cause}, and is left out", instead)
        else:
            line = numbers[min(first, len(numbers) - 1)]
            report.warn("import-changed", line, "lines that the experiment runs are missing before this one", instead)


def _code(lines: list[str]) -> dict[int, str]:
    """By line number, without the settings, which were read as they stand, and without expcompile's helpers."""
    in_helpers = {number for body in _helpers(lines).values() for number in body}
    code: dict[int, str] = {}
    end = None
    for number, line in enumerate(lines, 1):
        if end:
            end = None if line == end else end
        elif match := re.fullmatch(r" +cat <<'(END_OF_SETTINGS_*)'", line):
            end = match[1]
        elif not _INCIDENTAL.match(line) and number not in in_helpers:
            code[number] = line
    return code


def _helpers(lines: list[str]) -> dict[str, range]:
    """The line numbers of each function that came from templates/lib. In format 1 they follow the record."""
    text, ours = "\n".join(lines), function_names("lib/*", "checks/*")
    start = text.rfind("\nrecord_start=") + 1
    found = (match for match in _FUNCTION.finditer(text, start) if start or match[1] in ours)
    return {m[1]: range(text.count("\n", 0, m.start(1)) + 1, text.count("\n", 0, m.end()) + 2) for m in found}
