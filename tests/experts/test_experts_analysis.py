"""Small cases worked out on paper."""

import copy

import pytest

pytest.importorskip("pandas")

import numpy as np
import pandas as pd

from expcompile import experts

KEEP = {"routing": [[0, 1]]}


def analyze(rows):
    return experts.analyze([pd.DataFrame(rows)])


def test_the_three_keys(rows):
    assert rows.plain(analyze(rows.paper())) == {
        "expert_hot": {
            "srv-d0": [
                [[[[5, 1], [2, 2]], [[7, 2], [1, 3]]], [[[2, 0], [0, 4]], [[3, 0], [0, 8]]]],
                [[[[4, 1], [1, 4]]], [[[2, 3], [0, 5]]]],
            ]
        },
        "expert_map": {"srv-d0": [[[0, 1, 2, -1], [2, 0, -1, 1]], [[0, 1, 2, 0], [2, 0, -1, 1]]]},
        "time_stamp": {"srv-d0": [10.5, 40.5, 40.5]},
    }


def test_loads_and_imbalance(rows):
    result = analyze(rows.paper())
    before, after = result.instances["srv-d0"].periods
    assert before.rank_load.tolist() == [[15, 5], [8, 12]]
    assert before.expert_load.tolist() == [[12, 3, 5], [5, 12, 3]]
    assert before.rank_imbalance.tolist() == [1.5, 1.2]
    assert before.expert_imbalance == pytest.approx([1.8, 1.8])
    assert before.sample_imbalance.ravel() == pytest.approx([6 / 4, 1, 9 / 6, 8 / 6])
    assert after.expert_load.tolist() == [[4 + 3, 1, 2], [4, 5, 1]]
    assert after.rank_imbalance.tolist() == [1, 1]
    assert result.notes == []


def test_no_routing_rows_give_one_period_and_no_map(rows):
    result = analyze(rows.rank(0, [[1, 2]], [[4, 2]]))
    assert rows.plain(result) == {
        "expert_hot": {"srv-d0": [[[[[1, 2]], [[3, 0]]]]]},
        "expert_map": {},
        "time_stamp": {"srv-d0": [0, 10]},
    }


@pytest.mark.parametrize(
    ("hosts", "instances"),
    [
        (["srv-d0-master-0", "srv-d0-worker-1"], {"srv-d0": [0, 1]}),
        (["srv-p0-master-0", "srv-d0-master-0", "srv-p0-worker-0"], {"srv-d0": [1], "srv-p0": [0, 2]}),
        (["a-b-c", "b-b-c"], {"a": [0], "b": [1]}),
        (["srv-p0-master-0", "zed-1", "srv-d0-master-0"], {"srv-d0-master-0": [0, 1, 2]}),
        ([7, 10], {"10": [0, 1]}),
    ],
)
def test_hosts_form_instances(rows, hosts, instances):
    result = analyze([row for n, host in enumerate(hosts) for row in rows.rank(n, [[1]], host=host)])
    assert {name: instance.ranks for name, instance in result.instances.items()} == instances


def test_ranks_are_ordered_as_numbers_and_need_not_start_at_zero(rows):
    result = analyze([*rows.rank(10, KEEP, [[7]]), *rows.rank(9, KEEP, [[3]])])
    assert result.instances["srv-d0"].periods[0].expert_load.tolist() == [[3, 7]]


def test_times_are_averaged_by_host_and_rounded_before_hosts_are_averaged(rows):
    now = 1_750_000_000_000 * 10**6
    starts = {0: ("a-x-0", 1_000_000), 1: ("a-x-0", 2_000_002), 2: ("a-x-1", 7_499_999)}
    table = [row for n, (host, at) in starts.items() for row in rows.rank(n, [[1]], host=host, start=now + at)]
    assert analyze(table)["time_stamp"]["a"] == [1_750_000_000_000 + (2 + 7) / 2] * 2


def test_early_samples_are_left_out_and_counted(rows, caplog):
    result = analyze([*rows.rank(0, [[9]], [[90]], KEEP, [[1]]), *rows.rank(1, [[9]], KEEP, [[2]])])
    assert rows.plain(result["expert_hot"]["srv-d0"]) == [[[[[1]]], [[[2]]]]]
    assert result.instances["srv-d0"].early_samples == 3
    assert "before the first routing row were left out: 3" in caplog.text


def test_a_period_without_samples_keeps_its_place(rows):
    result = analyze(rows.rank(0, KEEP, {"routing": [[1, 0]]}, [[1, 2]]))
    assert [hot[0].shape for hot in result["expert_hot"]["srv-d0"]] == [(0, 1, 2), (1, 1, 2)]
    assert result["time_stamp"]["srv-d0"] == [0, 20, 20]


def test_a_rank_cut_short_is_judged_by_its_pace(rows):
    result = analyze([*rows.rank(0, KEEP, [[2]], [[4]], [[6]], [[8]]), *rows.rank(1, KEEP, [[2]])])
    instance = result.instances["srv-d0"]
    assert instance.cut_short == [1]
    assert "rank 1 on srv-d0-master-0 was cut short in period 0, after 1 of 4" in result.notes[0].message
    assert instance.periods[0].rank_load.tolist() == [[8, 2]]
    assert instance.periods[0].rank_imbalance.tolist() == [1]
    assert instance.time_stamp == [10, 40]


def test_a_rank_that_dies_before_a_rebalance_is_left_out_after_it(rows):
    keep = {"routing": [[0, 1, 2]]}
    table = [*rows.rank(0, keep, [[1]], keep, [[3]]), *rows.rank(1, keep, [[1]])]
    result = analyze([*table, *rows.rank(2, keep, [[1]], keep, [[1]])])
    after = result.instances["srv-d0"].periods[1]
    assert [len(hot) for hot in after.hot] == [1, 0, 1]
    assert after.rank_imbalance.tolist() == after.expert_imbalance.tolist() == [1.5]


def test_a_crash_is_told_from_a_disagreement_though_clocks_differ(rows):
    ahead = rows.rank(1, KEEP, [[1]], host="srv-d0-worker-0", start=10**9)
    assert analyze([*rows.rank(0, KEEP, [[1]], KEEP, [[1]]), *ahead]).instances["srv-d0"].cut_short == [1]


@pytest.mark.parametrize(("silent", "load"), [(0, [0, 11, 12]), (1, [10, 0, 12])])
def test_a_rank_with_no_rows_keeps_its_slots(rows, silent, load):
    keep = {"routing": [[0, 1, 2]]}
    result = analyze([row for n in {0, 1, 2} - {silent} for row in rows.rank(n, keep, [[10 + n]])])
    assert result.instances["srv-d0"].periods[0].expert_load.tolist() == [load]
    assert result.instances["srv-d0"].cut_short == [silent]


def test_a_lost_sample_leaves_the_totals_right(rows):
    table = [*rows.rank(0, KEEP, [[1]], [[4]], KEEP, [[1]]), *rows.rank(1, KEEP, [[2]], [[4]], KEEP, [[1]])]
    del table[1]
    result = analyze(table)
    assert result.instances["srv-d0"].periods[0].rank_imbalance.tolist() == [1]
    assert [note.code for note in result.notes] == ["experts-uneven"]


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda rows: rows.rank(0, {"routing": [[0]]}, [[1, 5]]), "experts-unplaced"),
        (lambda rows: rows.rank(0, [[1]]) + rows.rank(2, [[1]]), "experts-gap"),
        (lambda rows: rows.rank(0, [[1]]) * 2, "experts-repeat"),
        (lambda rows: rows.rank(0, KEEP), "experts-empty"),
        (lambda rows: [{**row, "start_time": 1.75e18} for row in rows.paper()], "experts-time"),
    ],
)
def test_doubtful_input_is_noted(rows, build, code):
    assert [note.code for note in analyze(build(rows)).notes] == [code]


@pytest.mark.parametrize("frames", [[], [pd.DataFrame()], pd.DataFrame({"domain": ["http"], "rank": ["?"]})])
def test_no_matching_rows(frames):
    assert experts.analyze(frames) == {"expert_hot": {}, "expert_map": {}, "time_stamp": {}}


def test_frames_are_not_changed_or_shared(rows):
    table = rows.rank(0, np.array([[1, 2]]), np.array([[3, 4]]))
    frame, original = pd.DataFrame(table), pd.DataFrame(copy.deepcopy(table))
    experts.analyze(frame)["expert_hot"]["srv-d0"][0][0][:] = 0
    pd.testing.assert_frame_equal(frame, original)
