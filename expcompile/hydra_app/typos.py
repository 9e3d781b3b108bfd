"""Whether one key is another one mistyped."""

import re


def is_typo(typed: str, known: str) -> bool:
    """One letter added, lost, changed or swapped. `beta2` beside `beta1`, or `lr_g` beside `lr_d`, is no typo."""
    if abs(len(typed) - len(known)) > 1:
        return False
    start = _alike(typed, known)
    end = _alike(typed[start:][::-1], known[start:][::-1])
    ours, theirs = typed[start : len(typed) - end], known[start : len(known) - end]
    is_one_edit = max(len(ours), len(theirs)) == 1 or (len(ours) == 2 and ours == theirs[::-1])
    changed_word = known[:start].rpartition("_")[2] + known[start:].partition("_")[0]
    return is_one_edit and not re.search(r"\d", ours + theirs) and (len(changed_word) > 2 or "_" in ours + theirs)


def _alike(first: str, second: str) -> int:
    """How many letters they start with in common."""
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )
