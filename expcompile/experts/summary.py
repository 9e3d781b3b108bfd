"""The few figures that answer "was it overloaded, and did rebalancing help?", as data and as text."""

import math
from typing import Any

import numpy as np

from expcompile.experts.analysis import Analysis, Instance
from expcompile.experts.loads import Floats, Period, mean_of_known
from expcompile.experts.rows import DOMAIN, Profile
from expcompile.phrases import counted

HEADINGS = ("Period", "Samples", "Tokens", "Rank imbalance", "Worst layer", "Busiest rank", "Hottest expert")
PRINTED_PERIODS = 12


def summarize(analysis: Analysis) -> dict[str, Any]:
    return {
        "instances": {name: _instance(instance) for name, instance in analysis.instances.items()},
        "warnings": [note.as_json() for note in analysis.notes],
    }


def _instance(instance: Instance) -> dict[str, Any]:
    return {
        "hosts": sorted(set(instance.hosts) - {""}),
        "ranks": instance.ranks,
        "layers": instance.layers,
        "slots_per_rank": instance.slots,
        "experts": instance.periods[0].experts or None,
        "time_stamp": instance.time_stamp,
        "cut_short": instance.cut_short,
        "early_samples": instance.early_samples,
        "periods": [_period(period, instance.ranks) for period in instance.periods],
    }


def _period(period: Period, ranks: list[int]) -> dict[str, Any]:
    worst, by_expert = _peak(period.rank_imbalance), period.expert_imbalance
    busiest = _peak(mean_of_known(period.rank_share.T))
    hottest = None if period.expert_share is None else _peak(period.expert_share)
    return {
        "samples": period.samples,
        "tokens": sum(period.rank_load.sum(axis=1).tolist()),
        "rank_imbalance": _figure(float(mean_of_known(period.rank_imbalance))),
        "expert_imbalance": None if by_expert is None else _figure(float(mean_of_known(by_expert))),
        "rank_imbalance_by_layer": [_figure(value) for value in period.rank_imbalance],
        "worst_layer": worst and {"layer": worst[0], "imbalance": worst[1]},
        "busiest_rank": busiest and {"rank": ranks[busiest[0]], "share": busiest[1]},
        "hottest_expert": hottest and {"layer": hottest[0], "expert": hottest[1], "share": hottest[2]},
    }


def _figure(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)


def _peak(values: Floats) -> tuple[Any, ...] | None:
    """The indices of the largest value, and then the value."""
    if np.isnan(values).all():
        return None
    where = np.unravel_index(np.nanargmax(values), values.shape)
    return (*map(int, where), _figure(float(values[where])))


def describe(instance: dict[str, Any]) -> str:
    parts = [
        f"{counted(len(instance['ranks']), 'rank')} on {counted(len(instance['hosts']), 'host')}",
        counted(instance["layers"], "layer"),
        f"{counted(instance['slots_per_rank'], 'slot')} a rank",
    ]
    return ", ".join([*parts, counted(instance["experts"], "expert")] if instance["experts"] else parts)


def verdict(instance: dict[str, Any]) -> str:
    cut = len(instance["cut_short"])
    return _trend(instance) + (f" It rests on partial data: {counted(cut, 'rank')} cut short." if cut else "")


def _trend(instance: dict[str, Any]) -> str:
    known = [(i, p["rank_imbalance"]) for i, p in enumerate(instance["periods"]) if p["rank_imbalance"]]
    if not known:
        return "Rank imbalance is unknown, with no loads to compare."
    (start, first), (end, last) = known[0], known[-1]
    if start == end:
        return f"Rank imbalance was {first:.2f}, with no other period to compare."
    over = f"after {counted(end - start, 'rebalance')}"
    if f"{first:.2f}" == f"{last:.2f}":
        return f"Rank imbalance was still {last:.2f} {over}."
    return f"Rank imbalance {'fell' if last < first else 'rose'} from {first:.2f} to {last:.2f} {over}."


def table(instance: dict[str, Any]) -> list[list[str]]:
    """A row of cells for each period, to go under HEADINGS."""

    def cell(layout: str, values: dict[str, Any] | None) -> str:
        return layout.format(**values) if values else "-"

    return [
        [
            str(index),
            f"{period['samples']:,}",
            f"{period['tokens']:,}",
            f"{period['rank_imbalance']:.2f}" if period["rank_imbalance"] else "-",
            cell("{layer} ({imbalance:.2f})", period["worst_layer"]),
            cell("{rank} ({share:.2f})", period["busiest_rank"]),
            cell("{expert} in layer {layer} ({share:.2f})", period["hottest_expert"]),
        ]
        for index, period in enumerate(instance["periods"])
    ]


def as_text(summary: dict[str, Any]) -> str:
    blocks = []
    for name, instance in summary["instances"].items():
        rows = table(instance)
        if len(rows) > PRINTED_PERIODS:
            half = PRINTED_PERIODS // 2
            rows[half:-half] = [["...", *[""] * (len(HEADINGS) - 1)]]
        rows.insert(0, list(HEADINGS))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
        blocks.append("\n".join([f"{name}: {describe(instance)}", *lines, verdict(instance)]))
    return "\n\n".join(blocks)


def nothing_found(profile: Profile) -> str:
    if profile.rows:
        return f"The rows with domain `{DOMAIN}` hold no samples, so there is nothing to report."
    message = f"No rows with domain `{DOMAIN}` were found, so there is nothing to report."
    if others := profile.other_domains.most_common(5):
        seen = ", ".join(f"{domain[:40]!r} ({counted(rows, 'row')})" for domain, rows in others)
        return f"{message}\nOther domains: {seen}."
    return message
