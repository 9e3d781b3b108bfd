"""Printing a result as text or as JSON."""

import argparse
import json
from collections.abc import Sequence


def print_result(args: argparse.Namespace, text: str, data: object) -> int:
    if args.json:
        print(json.dumps(data, indent=2))
    elif text:
        print(text)
    return 0


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
