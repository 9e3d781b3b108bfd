import csv
import io
import json
import math
import os
import random
import shlex
import statistics
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from project import sh

import expcompile
from expcompile import UsageError, read_results
from expcompile.results.metrics import Sources

OK = "COMPLETED"


def curve(*losses):
    return "step,loss,acc\n" + "".join(f"{step},{loss},{step / 10}\n" for step, loss in enumerate(losses, 1))


@pytest.fixture
def sweep(finished):
    return finished(
        [
            ({"lr": 0.1, "seed": 0, "batch": 8}, OK, curve(9, 1, 4)),
            ({"lr": 0.1, "seed": 1, "batch": 8}, OK, curve(9, 3, 6)),
            ({"lr": 0.2, "seed": 0, "batch": 8}, OK, curve(9, 8, 3)),
            ({"lr": 0.2, "seed": 1, "batch": 8}, "FAILED", curve(0)),
            ({"lr": 0.3, "seed": 0, "batch": 8}, OK, curve(9, 2, "nan")),
            ({"lr": 0.3, "seed": 1, "batch": 8}, OK, curve(9, 4, 2)),
        ]
    )


def printed(project, *words):
    done = project.quick("results", *words)
    return [line.split() for line in done.stdout.splitlines()], done.stderr


def test_the_last_step_ranks_and_neither_nan_nor_a_failure_wins(project, sweep):
    lines, notes = printed(project, "--metric", "loss", "--min")
    assert [[line[0], *line[2:]] for line in lines] == [
        ["rank", "lr", "seed", "state", "step", "loss"],
        ["1", "0.3", "1", OK, "3", "2"],
        ["2", "0.2", "0", OK, "3", "3"],
        ["3", "0.1", "0", OK, "3", "4"],
        ["4", "0.1", "1", OK, "3", "6"],
        ["-", "0.2", "1", "FAILED", "1", "0"],
        ["-", "0.3", "0", OK, "3", "nan"],
    ]
    assert "not ranked: 1 failed" in notes
    assert read_results(metric="loss", goal="max").best.metrics == {"loss": 6}


def test_at_the_best_step_the_other_metrics_are_of_that_step(sweep):
    best = read_results(metric=["loss", "acc"], goal="min", at="best").best
    assert (best.settings, best.step, best.metrics) == ({"lr": 0.1, "seed": 0}, 2, {"loss": 1, "acc": 0.2})


def test_over_seeds(project, sweep):
    results = read_results(metric="loss", goal="min", over="seed")
    assert [(row.rank, row.settings["lr"], row.state, row.n["loss"]) for row in results.rows] == [
        (1, 0.2, "1 completed, 1 failed", 1),
        (2, 0.1, OK, 2),
        (None, 0.3, OK, 2),
    ]
    assert results.notes == ["not averaged: 1 failed", "n differs between rows, from 1 to 2"]
    assert results.texts()[1:] == [
        ["1", "0.2", "1 completed, 1 failed", "1", "3"],
        ["2", "0.1", OK, "2", "5 ± 1.4"],
        ["-", "0.3", OK, "2", "nan ± nan"],
    ]
    band = results.curves(results.rows[1])["loss"]
    assert band == ([1, 2, 3], [9, 2, 5], pytest.approx([0, 2**0.5, 2**0.5]))
    assert results.curves(results.rows[0])["loss"] == ([1, 2, 3], [9, 8, 3], [])


def test_means_and_the_dataframe_agree_with_pandas(finished, need):
    chance = random.Random(0)
    losses = {(lr, seed): 1e6 + chance.random() for lr in (1, 2, 3) for seed in range(4)}
    finished([({"lr": lr, "seed": seed}, OK, curve(loss)) for (lr, seed), loss in losses.items()])
    for row in read_results(over="seed").rows:
        own = [loss for (lr, _), loss in losses.items() if lr == row.settings["lr"]]
        assert (row.metrics["loss"], row.std["loss"]) == pytest.approx((statistics.mean(own), statistics.stdev(own)))
    try:
        frame = read_results().dataframe()
    except UsageError as error:
        assert "needs pandas" in str(error)
    else:
        expected = frame.groupby("lr")["loss"].std().tolist()
        assert read_results(over="seed").dataframe()["loss std"].tolist() == pytest.approx(expected)


def test_a_seed_that_lacks_a_metric_is_counted_apart(finished):
    finished([({"seed": 0}, OK, "loss,f1\n1,5\n"), ({"seed": 1}, OK, "loss\n3\n")])
    results = read_results(over="seed")
    assert results.texts()[1] == [OK, "2", "5 (n=1)", "2 ± 1.4"] and results.records()[0]["f1 n"] == 1


def test_runs_show_what_differs_in_their_files_and_overrides_but_no_secret(finished):
    runs = [
        finished(
            [({"seed": seed}, OK, curve(loss))], overrides, model={"depth": depth}, wd=0, api_key=f"k3y-{seed}" * 3
        )
        for seed, depth, overrides, loss in ((0, 2, [], 3), (1, 2, [], 5), (2, 4, ["wd=1e-2", "slurm.time=5m"], 1))
    ]
    results = read_results(*runs, metric="loss", goal="min", over="seed")
    assert [(row.settings, row.metrics["loss"]) for row in results.rows] == [
        ({"model.depth": 4, "wd": 0.01}, 1),
        ({"model.depth": 2, "wd": 0}, 4),
    ]
    assert results.overrides() == ["wd=1e-2", "slurm.time=5m", "model.depth=4"]
    assert len(read_results(*runs, runs[0]).rows) == 3


def test_the_winners_overrides_give_the_winners_point(project, finished):
    winner = {"lr": 1e-05, "tag": "a b,c'$x", "id": "007", "dims": [1, 2], "on": True, "none": None, "+new": 3}
    finished([(dict.fromkeys(winner, 1), OK, curve(2)), (winner, OK, curve(1))])
    overrides = shlex.split(project.quick("results", "--metric", "loss", "--min", "--best").stdout)
    (task,) = expcompile.load("sweep.yaml", overrides).plan.tasks
    assert task.params == {key.lstrip("+"): value for key, value in winner.items()}


def test_a_search_is_ranked_by_its_own_metric_and_its_winner_runs_alone(project, finished):
    folder = Path(finished([({"lr": lr}, OK, curve(*losses)) for lr, losses in ((1, (3, 2)), (2, (1, 4)))]))
    record = json.loads((folder / "record.json").read_text())
    search = {"metric": "loss", "goal": "min", "at": "best"}
    (folder / "record.json").write_text(json.dumps(record | {"search": search}))
    overrides = read_results().overrides()
    assert overrides == ["launch.sweep=null", "lr=2"] and expcompile.load("sweep.yaml", overrides).plan.kind == "single"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--metric los", "Did you mean `loss`?"),
        ("--over sed", "Did you mean `seed`?"),
        ("--min", "which metric"),
        ("--best", "what makes a winner"),
        ("--metric loss --at best", "needs a metric and a goal"),
        ("--pattern (", "no regular expression"),
        ("--pattern loss", "names no metric"),
        ("--html sweep.yaml", "file name"),
        ("--best --csv", "does not go with"),
        ("nothing", "no run `nothing`"),
    ],
)
def test_a_bad_call(project, sweep, words, message):
    assert message in project.quick("results", *words.split(), code=2).stderr


def test_there_may_be_no_winner(project, finished):
    finished([({"lr": 1}, OK, curve("nan")), ({"lr": 2}, "FAILED", curve(1)), ({"lr": 3}, OK, curve("-inf"))])
    assert "no winner" in project.quick("results", "--metric", "loss", "--min", "--best", code=2).stderr


@pytest.mark.each_python
def test_the_last_values_of_long_tables(finished):
    rows = "".join(f"{step},1,{step / 7}\n" for step in range(1, 5000))
    tables = [f"step,a,b\n{rows}", f"step,a,b\n0,5,\n{rows.replace(',1,', ',,')}", f"step,a,b\n0,0,0\nstep,b,a\n{rows}"]
    finished([({"p": p}, OK, table) for p, table in enumerate(tables)])
    last = 4999 / 7
    assert [row.metrics for row in read_results().rows] == [
        {"a": 1, "b": last},
        {"a": 5, "b": last},
        {"a": last, "b": 1},
    ]


def test_a_second_call_reads_only_what_has_changed(sweep, monkeypatch):
    first, reads, read = read_results(), [], Sources.read
    monkeypatch.setattr(Sources, "read", lambda *arguments: reads.append(1) or read(*arguments))
    assert read_results().to_json() == first.to_json() and not reads
    with open(f"{first.rows[0].folders[0]}/metrics.csv", "a") as file:
        file.write("4,0.5,0\n")
    assert read_results().rows[0].metrics["loss"] == 0.5 and len(reads) == 1
    for damage in ("[1]", '{"points', ""):
        with open(f"{sweep}/.results.json", "w") as file:
            file.write(damage)
        assert read_results().rows[0].metrics["loss"] == 0.5


@pytest.mark.each_python
@pytest.mark.parametrize("fault", ["pass", "os.getpid() == parent or os._exit(1)"])
def test_several_processes_give_the_same_rows(sweep, fault):
    """In a new Python, since pytest's workers have threads. If a process dies, its share is read after all."""
    code = f"""import os, expcompile
from expcompile.results import summaries
summaries._BYTES_TO_SHARE, os.sched_getaffinity = 0, lambda _: range(4)
parent, summary = os.getpid(), summaries._summary
def watched(*arguments):
    {fault}
    os.write(2, b"%d " % os.getpid())
    return summary(*arguments)
summaries._summary = watched
print(expcompile.read_results().to_json(), end="")"""
    done = sh(sys.executable, "-c", code)
    os.unlink(f"{sweep}/.results.json")
    assert done.stdout == read_results().to_json() and len(set(done.stderr.split())) == (4 if fault == "pass" else 1)


HOSTILE = [
    "=1+1",
    "@x",
    "-a",
    "</script><b id=x>&amp;",
    r"\input{x} 5% #1 a_b ~^ $ & [1]",
    "a|b *c* `d`",
    "a\nb\x1b[2J",
]


@pytest.fixture
def hostile(finished):
    name = '"=<i>\\x_{|"'
    finished([({"tag": tag.replace("$", "$ ")}, OK, f"step,{name}\n1,-1\n2,inf\n") for tag in HOSTILE])
    return read_results()


@pytest.mark.each_python
def test_csv_and_json_keep_text_and_numbers_apart(hostile):
    heading, *rows = csv.reader(io.StringIO(hostile.to_csv(), newline=""))
    assert heading[-1] == "'=<i>\\x_{|" and [row[1] for row in rows[:3]] == ["'=1+1", "'@x", "'-a"]
    assert rows[-1][1] == HOSTILE[-1] and float(rows[0][-1]) == math.inf
    data = json.loads(hostile.to_json(), parse_constant=pytest.fail)
    assert data["rows"][0]["settings"] == {"tag": "=1+1"} and [*data["rows"][0]["metrics"].values()] == ["Infinity"]


def test_latex_markdown_and_the_terminal_get_only_text(hostile):
    assert (
        r"\textbackslash{}input\{x\} 5\% \#1 a\_b \textasciitilde{}\textasciicircum{} \$  \& {[}1]"
        in hostile.to_latex()
    )
    assert {line.replace(r"\&", "").count("&") for line in hostile.to_latex().splitlines() if line[-2:] == r"\\"} == {3}
    assert r"a\|b \*c\* \`d\`" in hostile.to_markdown() and r"\</script\>\<b id=x\>\&amp;" in hostile.to_markdown()
    assert "\x1b" not in hostile.to_text() and hostile.to_text().count("\n") == len(HOSTILE) + 1


def test_the_page_gets_no_element_from_a_value(hostile):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(hostile.to_html())
    assert HOSTILE[3] in texts and tags.count("script") == 2 and not {"b", "i"} & set(tags)


def test_the_page_is_no_more_open_than_the_run(project, sweep):
    os.chmod(sweep, 0o700)
    project.quick("results", "--html", "r.html")
    assert os.stat("r.html").st_mode & 0o077 == 0


@pytest.mark.parametrize("steps", [2, 6000])  # of a long file, only the end may be read
def test_folds_in_one_file_stay_apart(project, finished, steps):
    def table(*folds):
        return "fold,step,loss\n" + "".join(f"{k},{step},{k + 1}\n" for k in folds for step in range(steps))

    finished([({"lr": 1}, OK, table(0, 1)), ({"lr": 2}, OK, table(1))])
    metrics = [row.metrics for row in read_results().rows]
    assert metrics == [{"fold_0/loss": 1, "fold_1/loss": 2}, {"fold": 1, "loss": 2}]
