"""`write.py [PROGRAM...]` writes PROGRAM.tar.xz: what the real libraries logged, and what their readers make of it.

Each program runs as a sweep of two points, side by side in one working folder. On the way, this checks that
`read_results` gives each point the values that the libraries' readers give for that point's files.

It needs: pip install lightning transformers accelerate tensorboard mlflow-skinny sqlalchemy alembic wandb
Nothing is sent anywhere.
"""

import importlib.metadata
import json
import os
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
import zlib
from collections import defaultdict
from contextlib import closing
from pathlib import Path

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "WANDB_CONSOLE": "off"}
os.environ |= {"WANDB_X_DISABLE_META": "true", "WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_MACHINE_INFO": "true"}

import mlflow
import pandas
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from wandb.proto.wandb_internal_pb2 import Record

import expcompile
from expcompile.results.readers.wandb import _records

HERE = Path(__file__).parent.resolve()
LIBRARIES = ("lightning", "transformers", "tensorboard", "mlflow-skinny", "wandb")
METRICS = ("metrics", "latest_metrics")


def of_csv(folder, kept):
    table = pandas.read_csv(shutil.copy(f"{folder}/metrics.csv", kept)).set_index("step")
    return {name: list(table[name].dropna().items()) for name in table}, {}


def of_tensorboard(folder, kept):
    for number, path in enumerate(sorted(Path(folder).glob("*tfevents*"))):
        shutil.copy2(path, kept / f"events.out.tfevents.{number}")
    events = EventAccumulator(folder, {"tensors": 0}).Reload()
    tags = events.PluginTagToContent("scalars").keys() - {"hp_metric"}
    return {tag: [(e.step, make_ndarray(e.tensor_proto).item()) for e in events.Tensors(tag)] for tag in tags}, {}


def of_mlflow(told, kept):
    store, id = told
    client = mlflow.MlflowClient("sqlite:///" * store.endswith(".db") + os.path.abspath(store))
    run = client.get_run(id)
    if store.endswith(".db"):
        with closing(sqlite3.connect(shutil.copy(store, kept))) as copy:  # the other tables name the machine
            for (table,) in copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                copy.execute(
                    f"DELETE FROM {table} WHERE run_uuid != '{id}'" if table in METRICS else f"DROP TABLE {table}"
                )
            copy.commit()
            copy.execute("VACUUM")
    else:
        shutil.copytree(f"{store}/{run.info.experiment_id}/{id}/metrics", kept / "mlruns/0" / id / "metrics")
    history = {
        name: sorted((m.step, m.value) for m in client.get_metric_history(id, name)) for name in run.data.metrics
    }
    return history, run.data.metrics


def of_wandb(told, kept):
    """It has no reader for an offline run, so the last values are `run.summary`, and the rest is from its classes."""
    (path,) = Path(told[0]).parent.glob("*.wandb")
    data, history = path.read_bytes(), defaultdict(list)
    with path.open("rb") as file:
        for record in map(Record.FromString, _records(file, 0)):
            row = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for name in (name for name in row if is_metric(name, row[name])):
                history[name].append((row.get("trainer/global_step", row["_step"]), row[name]))
    (kept / "run-0.wandb").write_bytes(anonymous(data))
    summary = pandas.json_normalize(told[1]).iloc[0].to_dict()
    return history, {name: value for name, value in summary.items() if is_metric(name, value)}


def is_metric(name, value):
    return isinstance(value, int | float) and not name.startswith(("_", "histogram", "trainer/"))


def anonymous(data):
    """Blanks the records that describe the machine. Each keeps its length, and gets a new checksum."""
    data, at = bytearray(data), 7
    while at + 7 <= len(data):
        start, end = at + 7, at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        kind = data[at + 6] == 1 and Record.FromString(bytes(data[start:end])).WhichOneof("record_type")
        if kind in ("run", "environment", "files", "stats", "config", "output_raw", "artifact"):
            data[start:end] = b"\x08\x80\x00" * ((end - start) % 2) + b"\x08\x00" * (
                (end - start) // 2 - (end - start) % 2
            )
            data[at : at + 4] = zlib.crc32(data[at + 6 : end]).to_bytes(4, "little")
        at = end if -end % 32768 >= 7 else end + -end % 32768
    return bytes(data)


def of_trainer(told, kept):
    from transformers import TrainerState

    folder, final = told
    for path in Path(folder).rglob("*.json"):
        if path.name == "trainer_state.json" or path.name.endswith("_results.json"):
            (kept / path.relative_to(folder)).parent.mkdir(exist_ok=True)
            shutil.copy2(path, kept / path.relative_to(folder))
    history = defaultdict(list)
    for row in TrainerState.load_from_json(f"{folder}/trainer_state.json").log_history:
        for name in row.keys() - {"step"}:
            history[name].append((row["step"], row[name]))
    return history, final


def record(program, kept, expected):
    shutil.copy(HERE / "programs" / program, program)
    launch = {"script": program, "config_style": "flags", "num_gpus": 0, "local": {"constrain_total": False}}
    run = expcompile.load({"launch": launch | {"sweep": {"grid": {"lr": [0.1, 0.3]}}}, "lr": 0}).start("local")
    assert run.wait().state == "COMPLETED", [Path(task.folder, "log.out").read_text() for task in run.tasks()]
    results = expcompile.read_results(run)
    assert not results.notes, results.notes
    for row in results.rows:
        told, last = json.loads(Path(row.folders[0], "log.out").read_text().split("TOLD")[1].splitlines()[0]), {}
        for library, place in told.items():
            (folder := kept / (name := f"{row.settings['lr']}/{library}")).mkdir(parents=True)
            history, final = globals()[f"of_{library}"](place, folder)
            history = {name: list(dict(pairs).items()) for name, pairs in history.items()}  # a step counts once
            expected[name] = {"history": history, "last": {k: pairs[-1][1] for k, pairs in history.items()} | final}
            last |= expected[name]["last"]
        assert row.metrics == pytest.approx(last, rel=1e-6, nan_ok=True), (row.metrics, last)
    print(results)


def without_owner(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write(name, scratch):
    os.chdir(scratch)
    os.environ.update(dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), f"{scratch}/.home"))
    # Two points that start together would both try to make the store.
    if name == "with_trackers":
        mlflow.MlflowClient(f"sqlite:///{scratch}/mlflow.db").search_experiments()
    elif name == "with_lightning":
        mlflow.MlflowClient(f"{scratch}/mlruns").create_experiment("lightning_logs")
    kept, expected = Path(scratch, ".kept"), {}
    record(f"{name}.py", kept, expected)
    versions = {library: importlib.metadata.version(library) for library in LIBRARIES}
    (kept / "expected.json").write_text(json.dumps({"versions": versions, "folders": expected}))
    private = [scratch, str(HERE), sys.prefix, os.path.expanduser("~"), f'"{socket.gethostname()}"']
    for path in filter(Path.is_file, kept.rglob("*")):
        assert not [text for text in private if text.encode() in path.read_bytes()], path
    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(kept, ".", filter=without_owner)


for program in sys.argv[1:] or [path.stem for path in HERE.glob("programs/*.py")]:
    with tempfile.TemporaryDirectory() as folder:
        write(program, folder)
