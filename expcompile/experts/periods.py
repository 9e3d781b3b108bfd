"""Whether an instance's ranks agree on the periods, which were cut short, and when each period began."""

from collections import defaultdict
from fractions import Fraction

from expcompile.errors import Problem, bad_input, warning
from expcompile.experts.ranks import Rank
from expcompile.experts.rows import Row

CLOCK_SKEW = 5 * 10**9  # nanoseconds by which two hosts' clocks may differ

_FIX = "Every rank writes a routing row at each rebalance. Is a row or a file missing?"


def cut_short(ranks: list[Rank], notes: list[Problem]) -> dict[int, int]:
    """The ranks whose rows stop early, each with the first period that it did not finish."""
    count = max(len(rank.periods) for rank in ranks)
    for period in range(count - 1):
        _compare_finished([rank for rank in ranks if len(rank.periods) > period + 1], period, notes)
    stopped = {}
    for rank in ranks:
        reached = len(rank.periods)
        if reached < count:
            _require_stopped(rank, [other for other in ranks if len(other.periods) > reached])
        last = max(reached - 1, 0)
        has, most = len(rank.samples(last)), max(len(other.samples(last)) for other in ranks)
        if reached < count or has < most:
            stopped[rank.number] = last if has < most else reached
            message = f"rank {rank.number} on {rank.host} was cut short in period {last}"
            message += f", after {has} of {most} samples"
            notes.append(warning("experts-cut-short", message, rank.rows[-1].at))
    return stopped


def _require_stopped(rank: Rank, ahead: list[Rank]) -> None:
    """A rank with fewer periods either died before the next rebalance, or went on without noting it."""
    reached = len(rank.periods)

    def until_then(other: Rank) -> list[Row]:
        return [*other.early, *(row for stretch in other.periods[:reached] for row in stretch.samples)]

    own = until_then(rank)
    beyond = own[max(len(until_then(other)) for other in ahead) :]
    witness = next((other for other in ahead if other.host == rank.host), ahead[0])
    if not beyond and (later := witness.samples(reached)):
        deadline = later[0].time + (0 if witness.host == rank.host else CLOCK_SKEW)
        beyond = [row for row in own if row.time > deadline]
    if beyond:
        routing = witness.periods[reached].routing
        assert routing is not None
        raise bad_input(
            "experts-periods",
            f"ranks disagree on the periods: rank {rank.number} goes on sampling with no routing row "
            f"for period {reached}, which rank {witness.number} starts at {routing.at}",
            beyond[0].at,
            _FIX,
        )


def _compare_finished(ranks: list[Rank], period: int, notes: list[Problem]) -> None:
    """A lost sample does no harm to a cumulative count, but a boundary in another place does."""
    fewest = min(ranks, key=lambda rank: len(rank.samples(period)))
    most = max(ranks, key=lambda rank: len(rank.samples(period)))
    short, full, following = fewest.samples(period), most.samples(period), fewest.samples(period + 1)
    if len(short) == len(full):
        return
    routing = fewest.periods[period + 1].routing
    assert routing is not None
    counts = f"rank {fewest.number} ends period {period} after {len(short)} samples"
    counts += f", and rank {most.number} after {len(full)}"
    if following and following[0].time <= full[-1].time:
        raise bad_input("experts-periods", f"ranks disagree on the periods: {counts}", routing.at, _FIX)
    notes.append(warning("experts-uneven", counts, routing.at))


def time_stamps(ranks: list[Rank], stopped: dict[int, int]) -> list[float]:
    """Each period's first sample time and then the last sample's, in milliseconds."""
    stamps = []
    for period in range(max(len(rank.periods) for rank in ranks)):
        stretches = [rank.periods[period] for rank in ranks if period < len(rank.periods)]
        firsts = [stretch.samples[0] for stretch in stretches if stretch.samples]
        stamps.append(_milliseconds(firsts or [stretch.routing for stretch in stretches if stretch.routing]))
    # A crash says nothing of when the run ended.
    survivors = [rank for rank in ranks if rank.number not in stopped]
    sampled = ([stretch.samples[-1] for stretch in rank.periods if stretch.samples] for rank in survivors)
    lasts = [rows[-1] for rows in sampled if rows]
    return [*stamps, _milliseconds(lasts) if lasts else stamps[-1]]


def _milliseconds(rows: list[Row]) -> float:
    by_host = defaultdict(list)
    for row in rows:
        by_host[row.host].append(row.time)
    means = [round(Fraction(sum(times), len(times) * 10**6)) for times in by_host.values()]
    return sum(means) / len(means)
