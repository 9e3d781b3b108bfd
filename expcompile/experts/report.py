"""One HTML page that carries its data, style and script, so that it opens anywhere."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from expcompile.experts import summary
from expcompile.experts.analysis import Analysis, Instance
from expcompile.experts.loads import Period, mean_of_known

# A long run still has to give a page that a browser opens at once.
MAX_HEAT_CELLS = 1_000_000
MAX_POINTS = 600


def render(analysis: Analysis) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    figures = summary.summarize(analysis)["instances"]
    sections = [
        {
            "name": name,
            "description": summary.describe(figures[name]),
            "verdict": summary.verdict(figures[name]),
            "table": summary.table(figures[name]),
            "charts": _charts(instance, MAX_HEAT_CELLS // len(figures)),
        }
        for name, instance in analysis.instances.items()
    ]
    template = environment.get_template("report.html.j2")
    return template.render(sections=sections, headings=summary.HEADINGS, notes=analysis.notes)


def _charts(instance: Instance, cells: int) -> dict[str, Any]:
    sampled = [index for index, period in enumerate(instance.periods) if period.samples]
    experts = instance.periods[0].experts
    columns = len(instance.ranks) + (experts or len(instance.ranks) * instance.slots)
    room = min(len(sampled), max(2, cells // (instance.layers * columns)))
    shown = [sampled[round(place)] for place in np.linspace(0, len(sampled) - 1, room)]
    return {
        "ranks": instance.ranks,
        "hosts": instance.hosts,
        "unit": "expert" if experts else "slot",
        "sampled": len(sampled),
        "maps": [_heat_maps(index, instance.periods[index]) for index in shown],
        **_timeline(instance),
    }


def _heat_maps(index: int, period: Period) -> dict[str, Any]:
    load = period.slot_load if period.expert_load is None else period.expert_load
    share = period.slot_share if period.expert_share is None else period.expert_share
    return {
        "period": index,
        "rank": {"tokens": period.rank_load.tolist(), "share": _listed(period.rank_share, 2)},
        "unit": {"tokens": load.tolist(), "share": _listed(share, 2)},
    }


def _timeline(instance: Instance) -> dict[str, Any]:
    times = np.concatenate([period.times for period in instance.periods])
    timed = len(times) > 1 and bool((np.diff(times) >= 0).all() and times[-1] > times[0])
    step = max(1, -(-len(times) // MAX_POINTS))
    lines: list[dict[str, Any]] = []
    stops: dict[int, float] = {}  # where the last sample of each rank that was cut short falls
    start = 0
    for index, period in enumerate(instance.periods):
        if not period.samples:  # nothing to draw, but its rebalance is still marked
            at = lines[-1]["x"][-1] if lines else 0
            lines.append({"period": index, "x": [at], "mean": [None], "worst": [None]})
            continue
        x = period.times if timed else np.arange(start, start + period.samples, dtype=np.float64)
        start += period.samples
        for rank, counts in zip(instance.ranks, period.hot, strict=True):
            if len(counts) and rank in instance.cut_short:
                stops[rank] = float(x[len(counts) - 1])
        mean, worst = mean_of_known(period.sample_imbalance), np.fmax.reduce(period.sample_imbalance, axis=1)
        padded = np.pad([x, mean, worst], ((0, 0), (0, -len(x) % step)), constant_values=np.nan)
        x, mean, worst = mean_of_known(padded.reshape(3, -1, step))
        lines.append({"period": index, "x": x.tolist(), "mean": _listed(mean, 3), "worst": _listed(worst, 3)})
    return {"timed": timed, "step": step, "lines": lines, "stops": sorted(set(stops.values()))}


def _listed(values: NDArray[Any], digits: int) -> Any:
    listed = values.round(digits).astype(object)
    listed[np.isnan(values)] = None
    return listed.tolist()
