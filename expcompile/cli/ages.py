"""A moment in the past, as an option gives it."""

import argparse
import re
import time
from datetime import datetime

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def moment(text: str) -> float:
    """In seconds since 1970. A bare number is refused: it could be days or minutes."""
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([smhdw])", text.strip()):
        return time.time() - float(found[1]) * _SECONDS[found[2]]
    try:
        if "-" in text and (stamp := datetime.fromisoformat(text).timestamp()) <= time.time():
            return stamp
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"`{text}` is no age such as 90m, 12h, 30d or 2w, and no past date such as 2025-01-31"
    )


def age(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{max(0, seconds) // _SECONDS[unit]:.0f}{unit}"
