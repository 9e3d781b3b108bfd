"""Printing a result as text or as JSON."""

import argparse
import json


def print_result(args: argparse.Namespace, text: str, data: object) -> int:
    if args.json:
        print(json.dumps(data, indent=2))
    elif text:
        print(text)
    return 0
