"""The same rows give the same result, however they were saved."""

import csv
import gzip
import io
import json

import pytest

pytest.importorskip("pandas")

import numpy as np
import pandas as pd

from expcompile import experts
from expcompile.errors import ConfigError

pytestmark = pytest.mark.each_python

NOW = 1_750_000_000_123_000_001
HOSTS = ("sérv-d0-master-0", "sérv-d0-worker-1")
COLUMNS = ["domain", "hostuid", "pid", "rank", "markId", "start_time", "expert_hot", "expert_routing"]


def table_text(table, delimiter=",", number=str, header=COLUMNS):
    text = io.StringIO()
    cells = ([row.get(column, "") for column in COLUMNS] for row in table)
    spelled = ([number(cell) if isinstance(cell, int) else cell for cell in row] for row in cells)
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *spelled])
    return text.getvalue()


def lines_text(table):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table)


def with_lists(table, convert):
    return [{key: convert(v) if isinstance(v, list) else v for key, v in row.items()} for row in table]


def through_parquet(table):
    pytest.importorskip("pyarrow")
    return pd.read_parquet(io.BytesIO(pd.DataFrame(table).to_parquet()))


SAVED = {
    "csv": table_text,
    "floats": lambda t: table_text(with_lists(t, lambda v: np.array(v, float).tolist()), number="{}.0".format),
    "numpy cells": lambda t: table_text(with_lists(t, lambda v: np.array(v, float))),
    "numpy scalars": lambda t: table_text(with_lists(t, lambda v: [list(layer) for layer in np.array(v)])),
    "tuple cells": lambda t: table_text(with_lists(t, lambda v: tuple(map(tuple, v)))),
    "parquet to csv": lambda t: through_parquet(t).to_csv(),
    "excel utf-8": lambda t: table_text(t).replace("\n", "\r\n").encode("utf-8-sig"),
    "excel tabs": lambda t: table_text(t, "\t"),
    "excel europe": lambda t: "sep=;\n" + table_text(t, ";", "{},00".format),
    "windows title": lambda t: "Répartition\n".encode("cp1252") + table_text(t).encode(),
    "old mac": lambda t: table_text(t).replace("\n", "\r"),
    "thousands": lambda t: table_text(t, number="{:,}".format),
    "thousands with dots": lambda t: table_text(t, ";", lambda n: f"{n:,}".replace(",", ".")),
    "scientific": lambda t: table_text(t, number="{:.14E}".format),
    "title and blank rows": lambda t: "Expert load by rank,,\n,,\n" + table_text(t) + ",,,,,,,\n\n",
    "retyped header": lambda t: table_text(t, header=[f" {c.replace('_', ' ').title()} " for c in COLUMNS]),
    "joined csv": lambda t: table_text(t[:4]).encode("utf-8-sig") + table_text(t[4:]).encode("utf-8-sig"),
    "no last newline": lambda t: table_text(t).rstrip(",\n"),
    "jsonl blank lines": lambda t: "\n" + lines_text(t).replace("\n", "\r\n\r\n"),
    "jsonl gzip": lambda t: gzip.compress(lines_text(t).encode()),
    "jsonl nulls": lambda t: pd.DataFrame(t).to_json(orient="records", lines=True),
    "jsonl quoted lists": lambda t: lines_text(with_lists(t, json.dumps)),
    "jsonl quoted counts": lambda t: lines_text(with_lists(t, lambda v: np.array(v).astype(str).tolist())),
    "json array": lambda t: json.dumps(t, indent=2),
    "other domains": lambda t: lines_text([{"domain": "http", "rank": "?"}, {"loss": 1}, *t]),
}
FRAMES = {
    "from parquet": through_parquet,
    "read_json": lambda t: pd.read_json(io.StringIO(lines_text(t)), lines=True),
    "read_csv": lambda t: pd.read_csv(io.StringIO(table_text(t))),
    "nullable": lambda t: pd.DataFrame(t).convert_dtypes(),
    "indexed": lambda t: pd.DataFrame(t).set_index(["rank", "markId"]),
    "with gaps": lambda t: pd.DataFrame([{"domain": "http"}, *t]),
}


@pytest.fixture
def table(rows):
    return rows.paper(NOW, HOSTS)


@pytest.fixture
def expected(rows, table):
    result = rows.plain(experts.analyze(pd.DataFrame(table)))
    assert result["time_stamp"] == {"sérv-d0": [1_750_000_000_133.5, *[1_750_000_000_163.5] * 2]}
    return result


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_refused_with_the_cure(rows, table, encoding):
    (rows.folder / "rows.csv").write_bytes(table_text(table).encode(encoding))
    with pytest.raises(ConfigError, match=r"(?s)rows.csv:\d.*as UTF-8"):
        experts.analyze(rows.folder)


@pytest.mark.parametrize("way", SAVED)
def test_files(rows, table, expected, way):
    content = SAVED[way](table)
    content = content if isinstance(content, bytes) else content.encode()
    path = rows.folder / "rows.csv"
    path.write_bytes(content)
    for given in (path, rows.folder):
        result = experts.analyze(given)
        assert (rows.plain(result), result.notes) == (expected, [])
    assert path.read_bytes() == content


@pytest.mark.parametrize("way", FRAMES)
def test_frames(rows, table, expected, way):
    result = experts.analyze(FRAMES[way](table))
    assert (rows.plain(result), result.notes) == (expected, [])


def test_parquet_with_dates(rows, table, expected):
    pytest.importorskip("pyarrow")
    FRAMES["read_json"](table).to_parquet(rows.folder / "rows.bin")
    assert rows.plain(experts.analyze(rows.folder / "rows.bin")) == expected


def test_times_that_read_json_may_have_scaled_are_noted(rows):
    result = experts.analyze(FRAMES["read_json"](rows.paper(start=10**9)))
    assert "convert_dates=False" in result.notes[0].fix


def test_a_cell_may_be_larger_than_the_csv_module_allows(rows):
    limit = csv.field_size_limit()
    (rows.folder / "wide.csv").write_text(table_text(rows.rank(0, [[123456] * 400] * 60)))
    assert experts.analyze(rows.folder)["expert_hot"]["srv-d0"][0][0].sum() == 123456 * 400 * 60
    assert csv.field_size_limit() == limit


def test_a_folder_yields_only_its_profiler_rows(rows, table, expected):
    run = rows.folder / "run"
    first = rows.jsonl(table[:3], "run/profile/a.jsonl")
    rows.jsonl([{"domain": "http", "url": "x" * 2**20}] * 3 + table[3:], "run/stage/profile/b.ndjson")
    rows.jsonl(rows.rank(5, [[1]]), "source/fixture.jsonl")
    (run / "code").symlink_to(rows.folder / "source")
    (run / "record.json").write_text('{"overrides": ["domain=eplb_observe"]}')
    (run / "config.json").write_text('{\n  "domain": "eplb_observe"\n}')
    (run / "units.tsv").write_text("0\tdomain=eplb_observe\n")
    (run / "metrics.jsonl").write_text('{"loss": 1}\nnot json\n')
    (run / "scores.csv").write_text("domain,score\nnews,1,2,3\n")
    (run / "1_0_log.out").write_text("writing eplb_observe rows\n")
    result = experts.analyze([run, first])
    assert (rows.plain(result), result.notes) == (expected, [])


def test_an_unfinished_parquet_file_in_a_folder_is_reported(rows, table, expected):
    pytest.importorskip("pyarrow")
    rows.jsonl(table)
    (rows.folder / "crashed.parquet").write_bytes(pd.DataFrame(table).to_parquet()[:-20])
    result = experts.analyze(rows.folder)
    assert rows.plain(result) == expected
    assert "crashed.parquet: warning: left out" in str(result.notes[0])


@pytest.mark.parametrize("write", [lines_text, table_text])
def test_a_last_row_torn_at_any_point_is_a_crash(rows, table, write):
    text, path = write(table), rows.folder / "torn"
    for end in range(text.rindex("\n", 0, -1) + 2, text.rindex("]") + 1):
        path.write_text(text[:end] + "\0" * (end % 2), encoding="utf-8")
        result = experts.analyze(path)
        assert [note.code for note in result.notes] == ["experts-torn", "experts-cut-short"], text[:end]


def test_a_torn_gzip_keeps_its_whole_rows(rows):
    packed = gzip.compress(lines_text(rows.rank(0, *([[n]] for n in range(1, 2000)))).encode())
    (rows.folder / "rows.jsonl.gz").write_bytes(packed[: len(packed) // 2])
    result = experts.analyze(rows.folder)
    hot = result["expert_hot"]["srv-d0"][0][0]
    assert len(hot) > 500 and (hot == 1).all()
    assert [note.code for note in result.notes] == ["experts-torn"]
