"""The metrics of runs, side by side."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from expcompile.api.run import Run, StrPath, find_run
from expcompile.errors import UsageError, did_you_mean
from expcompile.files import write_atomic
from expcompile.results import exports
from expcompile.results.code import CODE, code_versions
from expcompile.results.entries import Entry, entries_of
from expcompile.results.exports import Mean, Table
from expcompile.results.plots import Line, lines_of
from expcompile.results.ranking import Row as Row
from expcompile.results.ranking import averaged, ranked, single_rows, without_repeats
from expcompile.results.summaries import Best
from expcompile.runs.folder import RECORD, RunFolder
from expcompile.runs.status import statuses

if TYPE_CHECKING:
    import pandas

_SHARED_PLACES = ("lightning_logs", "mlruns", "mlflow.db", "wandb", "runs", "trainer_output")
_MOST_NOTES = 10


def read_results(
    *runs: StrPath,
    metric: str | Sequence[str] = (),
    goal: str | None = None,
    at: str | None = None,
    over: str | Sequence[str] = (),
    files: str | Sequence[str] = (),
    pattern: str | Sequence[str] = (),
) -> Results:
    """The metrics of these runs, each a `Run`, a folder, a name or a job id; by default of the latest.

    `metric` chooses the columns. With a `goal`, `min` or `max`, the first of them ranks the rows, `at` its `last` or
    `best` step. `over` names the settings to average over. `files` and `pattern` add to `launch.results`.
    """
    if goal not in (None, "min", "max") or at not in (None, "last", "best"):
        raise UsageError("`goal` must be min or max, and `at` must be last or best")
    found = [run if isinstance(run, Run) else find_run(run) for run in runs] or [find_run()]
    for run in (run for run in found if run.host):
        raise UsageError(f"{run.id} is not on this machine; `pull` it first, or use `expcompile results`")
    states, damaged = statuses(
        [RunFolder(folder) for folder in {os.path.realpath(r): r.folder for r in found}.values()]
    )
    if damaged:
        raise damaged[0]
    metrics, notes = _listed(metric), list[str]()
    search = states[0].run.record.search
    if search and metrics[:1] in ([], [search["metric"]]):
        metric, goal, at = search["metric"], goal or search["goal"], at or search["at"]
    ranks_by = metrics[0] if metrics else search.get("metric")
    if goal and not ranks_by:
        raise UsageError(f"say which metric to rank by, as in --metric val/loss --{goal}")
    if at == "best" and not goal:
        raise UsageError("the best step needs a metric and a goal, as in --metric val/loss --min")
    best = Best(ranks_by, goal) if ranks_by and goal and at == "best" else None
    entries = [e for one in states for e in entries_of(one, best, _listed(files), _listed(pattern), notes)]
    return Results(entries, metrics, ranks_by, goal, at or "last", _listed(over), notes)


def _listed(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(dict.fromkeys(texts))


class Results:
    """What `read_results` gives. `rows` has a `Row` for each point or run, the best first.

    `settings` and `metrics` name its columns, and `notes` says what was left out or is not comparable.
    """

    def __init__(
        self,
        entries: list[Entry],
        metrics: list[str],
        metric: str | None,
        goal: str | None,
        at: str,
        over: list[str],
        notes: list[str],
    ) -> None:
        self._entries = {entry.folder: entry for entry in entries}
        self.metric, self.goal, self.at, self.over = metric, goal, at, over
        self.runs = list(dict.fromkeys(entry.owners.run.id for entry in entries))
        found = sorted({name for entry in entries for name in entry.summary}, key=self._interest)
        for name in (name for name in metrics if found and name not in found):
            hint = did_you_mean(name, found, f"They have: {', '.join(found[:30])}.")
            raise UsageError(f"no point or run has the metric `{name}`. {hint}")
        self.metrics = metrics or found
        rows = single_rows(entries, metric)
        lacks_metric = any(row.counts and metric not in row.metrics for row in rows)
        self._unread = notes[0] if notes and lacks_metric else ""  # what was not read might have won
        self.notes = notes[:_MOST_NOTES] + [f"and {len(notes) - _MOST_NOTES:,} more such"] * (len(notes) > _MOST_NOTES)
        self.notes += self._gaps(rows) if found else self._advice(entries)
        if over:
            runs = {entry.owners.run.id: entry.owners.run for entry in entries}
            if versions := code_versions(list(runs.values())):
                rows = [row._replace(settings=row.settings | {CODE: versions.get(row.run)}) for row in rows]
                self.notes += [f"these runs ran different code; --over {CODE} averages them"] * (CODE not in over)
            rows = without_repeats(rows, {id: run.record.created for id, run in runs.items()}, self.notes)
            known = {key for row in rows for key in row.settings} | {key for one in entries for key in one.params}
            rows = averaged(rows, over, known)
            if len(sizes := {self._n(row) for row in rows}) > 1:
                self.notes.append(f"n differs between rows, from {min(sizes)} to {max(sizes)}")
        rows = ranked(rows, metric, goal) if metric and goal else rows
        self.rows = [
            row._replace(metrics={n: row.metrics[n] for n in self.metrics if n in row.metrics}) for row in rows
        ]
        self.settings = list(dict.fromkeys(key for row in rows for key in row.settings))

    def __repr__(self) -> str:
        return self.to_text()

    def _interest(self, name: str) -> tuple[object, ...]:
        """Scores on held-out data come first, and timings last."""
        wishes = (r"runtime|second|time|flos", r"^(val|eval|test|dev|return)", r"loss|acc|score|error|f1|reward")
        is_timing, *others = (bool(re.search(wish, name, re.I)) for wish in wishes)
        return name != self.metric, is_timing, *(not one for one in others), name

    def _gaps(self, rows: list[Row]) -> Iterator[str]:
        states = Counter(row.state for row in rows if row.state != "COMPLETED")
        if states and (self.goal or self.over):
            counts = ", ".join(f"{count:,} {state.lower()}" for state, count in states.items())
            yield f"not {'averaged' if self.over else 'ranked'}: {counts}"
        done = [row for row in rows if row.state == "COMPLETED"]
        if lacking := sum(self.metric not in row.metrics if self.metric else not row.metrics for row in done):
            yield f"{lacking:,} of the {len(done):,} that completed logged no {self.metric or 'metric'}"

    def _advice(self, entries: list[Entry]) -> Iterator[str]:
        yield "found no metrics. Name a file with --file, or lines of the log with --pattern 'loss (?P<loss>\\S+)'"
        for workdir in dict.fromkeys(entry.owners.workdir for entry in entries):
            for place in filter(os.path.exists, (f"{workdir}/{name}" for name in _SHARED_PLACES)):
                yield f"nothing shows who wrote what in {os.path.relpath(place)}; name it with --file to go by time"

    def _n(self, row: Row) -> int:
        return row.n.get(self.metric, 0) if self.metric else max(row.n.values(), default=0)

    @property
    def best(self) -> Row:
        """The winner. It is an error if there is none."""
        if not self.goal:
            raise UsageError("say what makes a winner, as in --metric val/loss --min")
        if not (self.rows and self.rows[0].rank):
            raise UsageError(f"there is no winner: nothing has completed with a finite `{self.metric}`")
        if self._unread:
            message = f"there is no sure winner, since not all that completed show `{self.metric}`: {self._unread}"
            raise UsageError(f"{message}. Let each write its metrics under ${{EXPCOMPILE_RUN_DIR}}.")
        return self.rows[0]

    def overrides(self, row: Row | None = None) -> list[str]:
        """Those that run a row again, by default the winner. They leave out the settings in `over`."""
        from expcompile.results.overrides import overrides_of

        row = row or self.best
        return overrides_of(self._entries[row.folders[0]], row.settings, [*self.over, CODE])

    def curves(self, row: Row, points: int = 200) -> dict[str, Line]:
        """By metric, a row's `steps`, `values` and `std`, thinned to about that many `points`."""
        entries = [self._entries[folder] for folder in row.folders]
        counted = [entry for entry in entries if not self.over or entry.state == "COMPLETED"]
        return lines_of(counted, self.metrics, points)

    def _leading_columns(self) -> list[tuple[str, list[Any]]]:
        rows, is_single = self.rows, not self.over
        columns: list[tuple[str, list[Any], object]] = [
            ("rank", [row.rank for row in rows], self.goal),
            ("run", [row.run for row in rows], is_single and (self.runs[1:] or not any(row.point for row in rows))),
            ("point", [row.point or None for row in rows], any(row.point for row in rows)),
            *((key, [row.settings.get(key) for row in rows], True) for key in self.settings),
            ("state", [row.state for row in rows], True),
            ("n", list(map(self._n, rows)), self.over),
            ("step", [row.step for row in rows], any(row.step is not None for row in rows)),
        ]
        return [(name, values) for name, values, is_shown in columns if is_shown]

    def _table(self, most: int | None = None) -> Table:
        def cell(row: Row, name: str) -> Any:
            if not self.over or name not in row.metrics:
                return row.metrics.get(name)
            return Mean(row.metrics[name], row.std.get(name), None if row.n[name] == self._n(row) else row.n[name])

        leading = self._leading_columns()
        columns = _apart([*leading, *((name, [cell(row, name) for row in self.rows]) for name in self.metrics[:most])])
        return Table(list(columns), list(map(list, zip(*columns.values(), strict=True))), len(leading))

    def records(self) -> list[dict[str, Any]]:
        """Each row as one flat mapping with the columns of `--csv`. No number is rounded."""
        columns = self._leading_columns()
        for name in self.metrics:
            columns.append((name, [row.metrics.get(name) for row in self.rows]))
            if self.over:
                columns.append((f"{name} std", [row.std.get(name) for row in self.rows]))
            if any(row.n.get(name, 0) not in (0, self._n(row)) for row in self.rows):
                columns.append((f"{name} n", [row.n.get(name, 0) for row in self.rows]))
        named = _apart(columns)
        return [dict(zip(named, values, strict=True)) for values in zip(*named.values(), strict=True)]

    def dataframe(self) -> pandas.DataFrame:
        """The `records` as a DataFrame. It needs pandas."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise UsageError("a DataFrame needs pandas, which is not installed; `records` does not") from None
        return pandas.DataFrame(self.records())

    def texts(self) -> list[list[str]]:
        """The headings and then each row, rounded as they are printed."""
        return self._table().texts()

    def to_text(self, most_metrics: int | None = None) -> str:
        """The table that `expcompile results` prints."""
        return exports.text(self._table(most_metrics))

    def to_csv(self) -> str:
        """Text that a spreadsheet would take for a formula gets a `'` before it."""
        return exports.comma_separated(self.records())

    def to_markdown(self) -> str:
        """A Markdown table."""
        return exports.markdown(self._table())

    def to_latex(self) -> str:
        """A `tabular`."""
        return exports.latex(self._table())

    def to_json(self) -> str:
        """What `--json` prints. NaN and the infinities are the texts `NaN`, `Infinity` and `-Infinity`."""
        about = {name: getattr(self, name) for name in ("runs", "metric", "goal", "at", "over", "notes")}
        data = exports.strict(about | {"rows": [row._asdict() for row in self.rows]})
        return json.dumps(data, indent=2, default=str) + "\n"

    def to_html(self) -> str:
        """One page with the table, curves and parameter plots. It needs no network."""
        from expcompile.results.page import render

        caption = f"Ranked by the {'lowest' if self.goal == 'min' else 'highest'} {self.metric}. " * bool(self.goal)
        caption += f"Values are those of the {self.at} step."
        caption += f" Each is a mean over {' and '.join(self.over)}, ± its standard deviation." * bool(self.over)
        about = {"runs": self.runs, "notes": self.notes, "over": self.over, "caption": caption}
        return render(self._table(), self.rows, self.metrics, self.curves, **about)

    def write_html(self, path: StrPath) -> None:
        """Saves that page, no more open to others than the runs' folders."""
        from expcompile.permissions import closed_bits

        sources = {f"{entry.owners.run.folder}/{RECORD}" for entry in self._entries.values()}
        closed = closed_bits(sources, os.path.dirname(os.path.abspath(path)))
        write_atomic(os.fspath(path), self.to_html().encode(errors="replace"), 0o666 & ~closed)


def _apart(columns: Iterable[tuple[str, list[Any]]]) -> dict[str, list[Any]]:
    """A program may log `lr` and be given `lr`."""
    named: dict[str, list[Any]] = {}
    for name, values in columns:
        while name in named:
            name += "'"
        named[name] = values
    return named
