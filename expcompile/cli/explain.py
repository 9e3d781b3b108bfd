"""`expcompile explain`"""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

from expcompile.advice.explain import Explanation, explain
from expcompile.advice.graph import drawn
from expcompile.cli.file_options import add_experiment, load_experiment
from expcompile.cli.output import print_result

_WIDEST = 44  # a longer cell pushes only its own row to the right


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)
    parser.add_argument("--changed", action="store_true", help="leave out the settings that have their default")


def run(args: argparse.Namespace) -> int:
    explanation = explain(load_experiment(args))
    if args.changed:
        explanation = explanation._replace(settings=[s for s in explanation.settings if s.origin != "default"])
    return print_result(args, "\n\n".join(_sections(explanation)), explanation.as_json())


def _sections(explanation: Explanation, of: str = "") -> Iterator[str]:
    if explanation.graph:
        yield f"Stages\n{drawn(explanation.graph)}"
    tables: dict[str, Sequence[tuple[str, str, str]]] = {
        "Choices": explanation.choices,
        "Settings": [(setting.key, _shown(setting.value), setting.source) for setting in explanation.settings],
        "Slurm request": explanation.request,
    }
    yield from (f"{title}{of}\n{_table(rows)}" for title, rows in tables.items() if rows)
    for name, stage in explanation.stages.items():
        yield from _sections(stage, f" of stage {name}")


def _shown(value: Any) -> str:
    if isinstance(value, str) and value and value.isprintable():
        return value
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:96]} ..."


def _table(rows: Sequence[tuple[str, str, str]]) -> str:
    first, second = (max((len(row[n]) for row in rows if len(row[n]) <= _WIDEST), default=0) for n in (0, 1))
    return "\n".join(f"  {key:{first}}  {value:{second}}  {why}" for key, value, why in rows)
