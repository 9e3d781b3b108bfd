"""Part of a snapshot by expcompile: a task notes the metric files that it writes outside its own folder.

Points that run side by side share `lightning_logs`, `mlruns` and `wandb`, and nothing in there says which wrote what.
Each line of opened.tsv has the time, the size that the file had already, and its path.
"""

import io
import os
import time

_WORDS = (
    "metric",
    "result",
    "score",
    "eval",
    "summary",
    "history",
    "progress",
    "stats",
    "log",
    "loss",
    "trainer_state",
)
_MOST_OTHERS = 200  # tables of any name, which a program that prepares data may write without end
_open, _noted = io.open, set()


def note_opened(file, mode):
    if not isinstance(file, (str, bytes, os.PathLike)):
        return
    path = os.fsdecode(file)
    name = os.path.basename(path).lower()
    is_table = name.endswith((".csv", ".tsv", ".jsonl", ".ndjson"))
    if name == "debug.log" and "wandb/" in path and "run-" in path:  # W&B's other files come from a program in Go
        _note(os.path.dirname(os.path.dirname(path)))
    elif (
        ".tfevents." in name
        or (is_table and len(_noted) < _MOST_OTHERS)
        or ((is_table or name.endswith((".json", ".txt"))) and any(word in name for word in _WORDS))
    ):
        _note(path, appends="a" in mode)


def _note(path, appends=False):
    folder = os.environ.get("EXPCOMPILE_UNIT_DIR")
    try:
        path = os.path.abspath(path)
        if not folder or (path, appends) in _noted or path.startswith(folder + "/") or "\n" in path:
            return
        _noted.add((path, appends))
        size = os.path.getsize(path) if appends else 0
        with _open(folder + "/opened.tsv", "ab") as file:
            file.write(b"%f\t%d\t%s\n" % (time.time(), size, os.fsencode(path)))
    except (OSError, ValueError):
        pass


def watch_mlflow(loader):
    """For the loader of `mlflow.tracking.client`. A run in a database has no file of its own."""
    execute = loader.exec_module

    def exec_module(module):
        import contextlib
        import functools

        execute(module)
        client = getattr(module, "MlflowClient", None)
        original = getattr(client, "create_run", None)

        def create_run(self, *args, **options):
            run = original(self, *args, **options)
            with contextlib.suppress(Exception):  # another release of MLflow
                _note_mlflow_run(str(getattr(self, "tracking_uri", "")), run.info)
            return run

        if original:
            client.create_run = functools.wraps(original)(create_run)

    loader.exec_module = exec_module


def _note_mlflow_run(uri, info):
    from urllib.parse import unquote, urlsplit

    parts = urlsplit(uri)
    if parts.scheme == "sqlite":
        _note(os.path.join(unquote(parts.path[1:]), info.run_id))
    elif parts.scheme in ("", "file"):
        _note(os.path.join(unquote(parts.path) if parts.scheme else uri, info.experiment_id, info.run_id, "metrics"))
