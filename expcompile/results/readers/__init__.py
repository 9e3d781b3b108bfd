"""Which files hold metrics, and the reader of each. No reader imports the library that wrote the file, or unpickles.

A reader takes a path, the byte to start from, and whether the program has finished. It gives what is whole so far.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from expcompile.results.curves import Curves
from expcompile.results.readers import mlflow, tensorboard, text, wandb

READERS: dict[str, Callable[[str, int, bool], Curves]] = {
    "csv": text.read_csv,
    "json": text.read_json,
    "jsonl": text.read_json_lines,
    "any": text.read_any,
    "return": text.read_return_value,
    "trainer": text.read_json,
    "tensorboard": tensorboard.read_events,
    "wandb": wandb.read_wandb,
    "wandb summary": text.read_json,
}
MLFLOW_READERS = {"mlflow": mlflow.read_folder, "mlflow database": mlflow.read_database}
# Their libraries make up a new name for each run, so no other run writes to them.
NAMED_FOR_ONE_RUN = ("tensorboard", "wandb", "wandb summary", *MLFLOW_READERS)

_BY_NAME = {"return_value.json": "return", "trainer_state.json": "trainer", "wandb-summary.json": "wandb summary"}
_BY_SUFFIX = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "jsonl", "ndjson": "jsonl"}
# templates/snapshot/expcompile_metrics.py has these words too.
WORDS = ("metric", "result", "score", "eval", "summary", "history", "progress", "stats", "log", "loss")
_METRICS = re.compile(rf"(?i)(?<![a-z])({'|'.join(WORDS)})(s|es|uation)?(?![a-z])")
_OTHER = re.compile(r"(?i)prediction|preds|sample|config|generation|dataset")


def kind_of(name: str, is_named: bool = False) -> str | None:
    """By a file's name. Most JSON and CSV is data, so its name must speak of metrics, unless the user `is_named` it."""
    stem, _, suffix = name.rpartition(".")
    if name in _BY_NAME:
        return _BY_NAME[name]
    if ".tfevents." in name:
        return "tensorboard"
    if suffix == "wandb":
        return "wandb"
    if suffix == "json" and re.fullmatch(r"(all|train|eval|test|predict)_results", stem):
        return "trainer"
    if is_named or (suffix in _BY_SUFFIX and _METRICS.search(stem) and not _OTHER.search(stem)):
        return _BY_SUFFIX.get(suffix, "any")
    return None
