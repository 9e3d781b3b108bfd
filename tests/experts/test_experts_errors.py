"""Bad input is refused with its file, its row and the cause."""

import json
import random

import pytest

pytest.importorskip("pandas")

import pandas as pd

from expcompile import experts
from expcompile.errors import ConfigError, UsageError
from expcompile.experts.summary import summarize

KEEP = {"routing": [[0, 1]]}
HEADER = "domain,hostuid,pid,rank,markId,start_time,expert_hot\n"
GONE = object()


def refusal(source):
    with pytest.raises(ConfigError) as caught:
        experts.analyze(source)
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "column", "value", "cause"),
    [
        *((3, name, GONE, f"missing column `{name}`") for name in HEADER.split(",")[:-1]),
        (3, "expert_hot", GONE, "neither `expert_hot` nor `expert_routing`"),
        (3, "expert_routing", [[0]], "both `expert_hot` and `expert_routing`"),
        (3, "hostuid", " ", "`hostuid` is empty"),
        (3, "hostuid", "a\x1b[2J", "control character"),
        (3, "pid", "#N/A", "`pid` is '#N/A', which is not a number"),
        (3, "rank", 0.5, "`rank` is 0.5, which is not a whole number"),
        (3, "rank", True, "`rank` is True, which is not a number"),
        (3, "rank", -1, "negative"),
        (3, "markId", "2.5", "`markId` is '2.5', which is not a whole number"),
        (3, "markId", "1e999", "too large"),
        (3, "markId", 1, "another row with markId 1, at "),
        (1, "rank", 4, "two ranks in one process: 100 on srv-d0-master-0 is rank 4 here, and rank 0 at"),
        (3, "pid", 999, "rank 0 of srv-d0 is in two processes"),
        (3, "start_time", "noon", "`start_time` is 'noon', which is not a number"),
        (3, "start_time", float("inf"), "too large"),
        (3, "start_time", None, "`start_time` is empty"),
        (2, "expert_hot", [[1, 2, 3], [1, 2, 3]], "wrong shape: 2 × 3, where this instance has 2 × 2"),
        (3, "expert_hot", [[20, 20], [20]], "wrong shape: layer 1 has length 1"),
        (3, "expert_hot", [20, 20], "wrong shape"),
        (3, "expert_hot", [], "wrong shape"),
        (3, "expert_hot", [[], []], "wrong shape"),
        (3, "expert_hot", 3, "wrong shape"),
        (3, "expert_hot", [[[1], [1]], [[1], [1]]], "more than two dimensions"),
        (3, "expert_hot", [[20, 20], [20, 20.5]], "holds 20.5 in layer 1, which is not a whole number"),
        (3, "expert_hot", [[20, 20], [20, True]], "holds True in layer 1"),
        (3, "expert_hot", [[20, None], [20, 20]], "holds None in layer 0"),
        (3, "expert_hot", [[20, float("nan")], [20, 20]], "holds nan in layer 0"),
        (3, "expert_hot", [[20, 20], [20, 10**15]], "past the limit"),
        (3, "expert_hot", [[20, 20], [20, 10**400]], "past the limit"),
        (3, "expert_hot", "[[1 2 ... 8 9]]", "shortened"),
        pytest.param(3, "expert_hot", ("[[" + "1, " * 20000)[:32767], "A spreadsheet cut", id="cut cell"),
        pytest.param(3, "expert_hot", "[" * 100_000, "not a list of lists", id="deep cell"),
        (2, "expert_hot", [[5, -1], [2, 2]], "negative count, -1, in layer 0, slot 1"),
        (3, "expert_hot", [[12, 3], [1, 5]], "falls within a period: layer 1, slot 0 of rank 0 is 1 here"),
        (1, "expert_routing", [[0, 1, -1]], "wrong shape: 1 × 3, where this instance has 2 × 3"),
        (1, "expert_routing", [[0, 4, -1], [1, -1, 0]], "slot 4, but the instance has only slots 0 to 3"),
        (1, "expert_routing", [[0, 0, -1], [1, -1, 0]], "slot 0 of layer 0 is given to expert 0 here"),
        (6, "expert_routing", [[-1, -1, 1], [-1, 3, -1]], "to expert 2 here, and to expert 1 at"),
    ],
)
def test_one_bad_cell(rows, line, column, value, cause):
    table = rows.paper()
    table[line - 1] = {key: v for key, v in {**table[line - 1], column: value}.items() if v is not GONE}
    path = rows.jsonl(table)
    message = refusal(path)
    assert message.startswith(f"{path}:{line}: error: ")
    assert cause in message


@pytest.mark.parametrize(
    ("events", "line"),
    [
        ([KEEP, [[1]], [[2]], [[3]], [[4]]], 10),  # misses the second routing row
        ([[[1]], [[2]], KEEP, [[1]], [[2]]], 10),  # misses the first
        ([[[1]], [[2]]], 7),  # writes none
        ([KEEP, [[1]], [[2]], [[3]], [[4]], KEEP, [[1]]], 4),  # rebalances later
    ],
)
@pytest.mark.parametrize("host", ["srv-d0-master-0", "srv-d0-worker-0"])
def test_ranks_that_disagree_on_the_periods(rows, events, line, host):
    path = rows.jsonl(rows.rank(0, KEEP, [[1]], [[2]], KEEP, [[1]], [[2]]) + rows.rank(1, *events, host=host))
    assert refusal(path).startswith(f"{path}:{line}: error: ranks disagree on the periods")


def test_a_lost_first_period_is_not_taken_for_a_crash(rows):
    events = (KEEP, [[1]], [[2]], KEEP, [[1]], [[2]])
    assert "ranks disagree" in refusal(rows.jsonl(rows.rank(0, *events) + rows.rank(1, *events)[3:]))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"domain": "x"}\n{"domain": oops}\n', ":2:12: error: not valid JSON"),
        ('{"domain": "x"\n{"domain": "x"}', ":1:14: error: not valid JSON"),
        ('# a comment\n{"domain": "x"}\n', ":1:1: error: not valid JSON"),
        ('{"domain": "x"}\n[1]\n', ":2: error: the row is not a JSON object"),
        ('{"loss": 1}\n', ":1: error: missing column `domain`"),
        pytest.param('{"a": ' + "[" * 100_000 + "}\n", ":1: error: not valid JSON: it is nested", id="deep"),
        ("hostuid,pid\na,1\n", ":1: error: missing column `domain`"),
        ("domain,rank,Rank\n", ":1: error: two columns are named `rank`"),
        (f'Title\n\n{HEADER}\neplb_observe,a,1,0,x,0,"[[1]]"\n', ":5: error: `markId` is 'x'"),
        (f"{HEADER}eplb_observe,a,1,0,0,0,[[1,2]]\n", ":2: error: the row has 8 cells and the header 7"),
        (HEADER.replace(",", ";") + "eplb_observe;a;1;0;1.000;0;[[1]]\n", ":2: error: `markId` is '1.000'"),
        ("PK\x03\x04", ": error: this is a workbook"),
        ("\x7fELF\x02\0\0\0\x01", ":1: error: this is not JSON Lines, CSV or Parquet"),
        ("PAR1 and no more", ": error: not valid Parquet"),
    ],
)
def test_bad_files(tmp_path, content, expected):
    if content.startswith("PAR1"):
        pytest.importorskip("pyarrow")
    path = tmp_path / "rows"
    path.write_text(content)
    assert refusal(path).startswith(f"{path}{expected}")


def test_a_line_past_the_limit(tmp_path):
    (tmp_path / "rows").write_text("{" + " " * 2**24)
    assert ":1: error: the line is longer than the limit of 16 MiB" in refusal(tmp_path / "rows")


def test_frames_and_parquet_name_their_rows(rows):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(rows.paper()).astype({"rank": float})
    frame.loc[6, "rank"] = 1.5
    frame.to_parquet(rows.folder / "rows.parquet")
    assert refusal([frame[:5], frame[5:]]).startswith("frames[1]:2: error: `rank` is 1.5")
    assert "rows.parquet:7: error: `rank` is 1.5" in refusal(rows.folder)


def test_a_missing_file(tmp_path):
    assert "cannot read the file: No such file" in refusal(tmp_path / "gone.csv")


@pytest.mark.parametrize("frames", [None, [{"domain": "eplb_observe"}], {"a": 1}])
def test_things_that_are_not_frames(frames):
    with pytest.raises(UsageError, match="DataFrame"):
        experts.analyze(frames)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_damaged_files_give_a_result_or_a_located_error(rows, suffix):
    chance, path, refused = random.Random(0), rows.folder / f"damaged.{suffix}", 0
    good = rows.jsonl(rows.paper()).read_text() if suffix == "jsonl" else pd.DataFrame(rows.paper()).to_csv()
    for _ in range(300):
        start = chance.randrange(len(good))
        patch = chance.choice(["", "9", "-", "e9", ".5", '"', ",", "\n", "[", "]", "\0", "null", "\xff"])
        path.write_bytes((good[:start] + patch + good[start + chance.randrange(3) :]).encode("latin-1"))
        try:
            assert json.dumps(summarize(experts.analyze(path)), allow_nan=False)
        except ConfigError as error:
            assert error.problems[0].at.file == str(path)
            refused += 1
    assert 100 < refused < 300
