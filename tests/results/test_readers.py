import json
import math
import re
import shutil
import sys

import pytest
from project import sh

from expcompile.results.curves import Curve
from expcompile.results.files import files_at, files_in
from expcompile.results.metrics import Sources, compiled
from expcompile.results.readers import WORDS, kind_of, text

pytestmark = pytest.mark.each_python

RECORDED = [
    *(f"with_lightning/0.3/{library}" for library in ("csv", "tensorboard", "mlflow", "wandb")),
    *(f"with_trackers/0.3/{library}" for library in ("tensorboard", "mlflow", "wandb")),
    "with_trainer/0.3/trainer",
]


def read(folder, finished=True, notes=None, **options):
    problems = [] if notes is None else notes
    curves = Sources(dict.fromkeys(files_in(str(folder)), ""), [], finished).read(problems, **options)
    assert notes is not None or not problems
    return curves


def pairs(curves):
    """As text, in which NaN equals NaN."""
    return {name: repr([*zip(curve.steps, curve.values, strict=True)]) for name, curve in curves.items()}


def written(tmp_path, files):
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path


@pytest.mark.parametrize("name", RECORDED)
def test_the_values_are_those_of_the_librarys_own_reader(recorded, name):
    folder, expected = recorded[name]
    curves, last = read(folder), pytest.approx(expected["last"], rel=0, abs=0, nan_ok=True)
    assert {name: curve.last.value for name, curve in curves.items()} == last
    history = {name: repr([(step, float(value)) for step, value in own]) for name, own in expected["history"].items()}
    history = {name: text.replace(str(sys.float_info.max), "inf") for name, text in history.items()}  # in a database
    assert history and {name: pairs(curves)[name] for name in history} == history


@pytest.mark.parametrize("name", RECORDED)
def test_the_end_of_a_file_gives_the_same_latest_values(recorded, name):
    whole, end = (read(recorded[name][0], only_the_end=flag) for flag in (False, True))
    assert end and all(repr(curve.last) == repr(whole[name].last) for name, curve in end.items())


@pytest.mark.parametrize("name", [name for name in RECORDED if "lightning" in name])
def test_a_file_that_is_cut_anywhere_gives_a_beginning_of_its_curve(recorded, tmp_path, name):
    folder = shutil.copytree(recorded[name][0], tmp_path / "copy")
    path = next(folder.rglob("val/loss"), None) or max(folder.iterdir(), key=lambda path: path.stat().st_size)
    whole, data, lengths = read(folder)["val/loss"].values, path.read_bytes(), set()
    for size in range(0, len(data), len(data) // 150 + 1):
        path.write_bytes(data[:size])
        values = read(folder, finished=False).get("val/loss", Curve([], [])).values
        assert values == whole[: len(values)]
        lengths.add(len(values))
    assert lengths >= {0, 1, 2, 3, 4}


def test_reading_imports_no_library_and_unpickles_nothing(recorded):
    code = """import sys
from expcompile.results.files import files_in
from expcompile.results.metrics import Sources
import expcompile.api.results
sys.addaudithook(lambda event, _: event.startswith("pickle") and sys.exit("unpickled"))
assert all(Sources(dict.fromkeys(files_in(folder), ""), [], True).read([]) for folder in sys.argv[1:])
print(*{name.partition(".")[0] for name in sys.modules})"""
    loaded = sh(sys.executable, "-c", code, *(recorded[name][0] for name in RECORDED)).stdout.split()
    assert "expcompile" in loaded
    assert not {"torch", "tensorflow", "tensorboard", "mlflow", "wandb", "numpy", "pandas", "hydra"} & set(loaded)


LOSS = {"loss": "[(1, 0.5), (2, 0.25)]"}
FILES = {
    "csv": ({"metrics.csv": "step,loss\n1,0.5\n2,0.25\n"}, LOSS),
    "as Excel saves it": ({"metrics.csv": '\ufeffstep;"loss"\r\n1;"0.5"\r\n2;0.25'}, LOSS),
    "no end to its last line": ({"metrics.csv": "step,loss\r\n0,\r\n1,0.5\r\n2,0.25"}, LOSS),
    "tsv": ({"log.tsv": "iteration\tloss\n1\t0.5\n2\t0.25\n"}, LOSS),
    "padded, as YOLO's": ({"results.csv": "  step,  loss\n   1,   0.5\n   2,  0.25\n"}, LOSS),
    "no step": ({"metrics.csv": "loss,note\n0.5,a\n0.25,b\n"}, LOSS),
    "pandas' index": ({"metrics.csv": ",step,loss\n0,1.0,0.5\n1,2.0,0.25\n"}, LOSS),
    "a second heading": ({"metrics.csv": "step,loss\n1,0.5\nstep,x,loss\n2,,0.25\n"}, LOSS),
    "a line cut by a kill": ({"metrics.csv": "step,loss\n1,0.5\n2,0.2,0.3\n2,0.25\n"}, LOSS),
    "jsonl": ({"log.jsonl": '{"step":1,"loss":0.5,"ok":true}\n{"st\n[1]\n{"step":2,"loss":0.25}\n{"step":3,"lo'}, LOSS),
    "jsonl as .json": ({"result.json": '{"step":1,"loss":0.5}\n{"step":2,"loss":0.25}\n'}, LOSS),
    "a list": ({"history.json": '[{"step":1,"loss":0.5},\n{"step":2,"loss":0.25}]'}, LOSS),
    "Keras' history": ({"history.json": '{"loss":[0.5,0.25]}'}, LOSS),
    "nested": ({"results.json": '{"a": {"f1": 0, "x": "NaN"}, "b": "c"}'}, {"a.f1": "[(1, 0.0)]", "a.x": "[(1, nan)]"}),
    "splits": (
        {"log.jsonl": '{"step":1,"split":"train","loss":2}\n{"split":"val","loss":3}\n'},
        {"train/loss": "[(1, 2.0)]", "val/loss": "[(1, 3.0)]"},
    ),
    "one name in two files": (
        {"train_log.csv": "step,loss\n1,2\n", "val_log.csv": "step,loss\n1,3\n"},
        {"train_log/loss": "[(1, 2.0)]", "val_log/loss": "[(1, 3.0)]"},
    ),
    "a requeue": ({"metrics.csv": "step,loss\n1,0.5\n2,0.01\n3,0.01\n2,0.25\n"}, LOSS),
    "a requeue into a new version": (
        {"version_9/metrics.csv": "step,loss\n1,0.5\n2,0.01\n", "version_10/metrics.csv": "step,loss\n2,0.25\n"},
        LOSS,
    ),
    "steps within epochs": (
        {"log.csv": "epoch,step,loss\n1,0,9\n1,1,0.5\n2,0,9\n2,1,0.25\n"},
        {**LOSS, "epoch": "[(1, 1.0), (2, 2.0)]"},
    ),
    "every step is 0": ({"log.csv": "step,loss\n0,0.5\n0,0.25\n"}, {"loss": "[(0, 0.5), (1, 0.25)]"}),
    "a return value": ({"return_value.json": "0.5"}, {"return": "[(1, 0.5)]"}),
    "two of them": ({"return_value.json": "[1, null, NaN]"}, {"return.0": "[(1, 1.0)]", "return.2": "[(1, nan)]"}),
    "data and configs": ({"config.json": '{"a":1}', "eval_predictions.jsonl": '{"a":1}', "dialog.csv": "a\n1\n"}, {}),
    "what an older run left in all_results": (
        {"all_results.json": '{"train_loss":1,"eval_loss":2}', "train_results.json": '{"train_loss":1}'},
        {"train_loss": "[(1, 1.0)]"},
    ),
}


@pytest.mark.parametrize(("files", "expected"), FILES.values(), ids=FILES)
def test_files_as_programs_write_them(tmp_path, files, expected):
    assert pairs(read(written(tmp_path, files))) == expected


def test_the_wandb_summary_of_an_online_run(recorded, tmp_path):
    """An offline run writes no such file. It has the layout of `run.summary`."""
    summary = {"_step": 4, "_wandb": {"runtime": 3}, "loss": 0.5, "a": {"max": 2}, "pic": {"_type": "image", "size": 9}}
    curves = read(written(tmp_path, {"files/wandb-summary.json": json.dumps(summary)}))
    assert {name: curve.last.value for name, curve in curves.items()} == {"loss": 0.5, "a.max": 2}


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("results.json", "{'loss': 1}", "line 1 column 2"),
        ("results.json", "[" * 100_000, "recursion"),
        ("metrics.csv", "1,2\n3,4\n", "does not name the columns"),
        ("metrics.csv", b"\xff\xfea\n1\n", "utf-8"),
        ("metrics.csv", "a\n" + "1\n" * 100_000, "over the limit"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_is_named_and_spoils_no_other(tmp_path, monkeypatch, name, data, reason):
    monkeypatch.setattr(text, "MAX_BYTES", 150_000)
    curves = read(written(tmp_path, {name: data, "scores.json": '{"f1": 1}'}), notes=(notes := []))
    assert list(curves) == ["f1"] and name in notes[0] and reason in notes[0]


def test_a_file_that_is_named_is_read_whatever_it_is_called(tmp_path):
    for data in ("step,loss\n1,0.5\n2,0.25\n", '{"step":1,"loss":0.5}\n{"step":2,"loss":0.25}\n'):
        path = str(written(tmp_path, {"out.txt": data}) / "out.txt")
        assert not list(files_at(path))
        assert pairs(Sources(dict.fromkeys(files_at(path, is_named=True), ""), [], True).read([])) == LOSS


def test_lines_of_a_log(tmp_path):
    lines = "step 1 loss \x1b[1m0.5\x1b[0m\rstep 2 loss 0.25\nacc: nan\nloss unknown\nstep 3 loss 0.1"
    patterns = compiled([r"(step (?P<step>\d+) )?loss (?P<loss>\S+)", r"acc: (?P<acc>\S+)"])
    curves = text.read_log(str(written(tmp_path, {"log": lines}) / "log"), 0, False, patterns)
    assert pairs(curves) == {**LOSS, "acc": "[(2, nan)]"}


@pytest.mark.parametrize(
    ("cells", "goal", "best"),
    [
        ([math.nan, 2, 1, 1, -math.inf], "min", (2, 1)),
        ([math.nan, 0, "", -1, math.inf], "max", (1, 0)),
        ([b"", b"nan", b"", b"None", b""], "min", (1, math.nan)),
    ],
)
def test_only_a_finite_value_is_the_best(cells, goal, best):
    assert tuple(Curve(range(5), cells).best(goal)) == pytest.approx(best, nan_ok=True)


def test_jobs_note_the_names_that_are_read():
    from expcompile.bundled import TEMPLATES

    source = (TEMPLATES / "snapshot/expcompile_metrics.py").read_text()
    assert set(re.findall(r'"(\w+)"', re.search(r"(?s)_WORDS = \(.*?\)", source)[0])) == {*WORDS, "trainer_state"}
    assert all(kind_of(f"{word}.json") for word in WORDS) and not kind_of("opened.tsv")
