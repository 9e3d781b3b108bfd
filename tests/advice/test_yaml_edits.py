import random
import re

import pytest
import yaml
from project import DEMOS

from expcompile import UsageError
from expcompile.advice.yaml_edits import value_node, with_setting
from expcompile.yaml.writer import inline, plain_or_quoted

NODES = "launch.num_nodes"


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("launch:\n    num_nodes:   1  # why\nx: 1E-4\n", NODES, "2", "launch:\n    num_nodes:   2  # why\nx: 1E-4\n"),
        ("launch:\n   a: 1 # é😀\n# lr\nx: ~", NODES, "2", "launch:\n   a: 1 # é😀\n   num_nodes: 2\n# lr\nx: ~\n"),
        ("name: a\n\nx: 1\n", NODES, "2", "name: a\nlaunch:\n  num_nodes: 2\n\nx: 1\n"),
        ("launch: # soon\nx: 1\n", NODES, "2", "launch: # soon\n  num_nodes: 2\nx: 1\n"),
        ("launch: null # soon\n", NODES, "2", "launch: # soon\n  num_nodes: 2\n"),
        ("launch:\n  num_nodes: # n\n", NODES, "2", "launch:\n  num_nodes: 2 # n\n"),
        ("launch: {a: 1} # c\n", NODES, "2", "launch: {a: 1, num_nodes: 2} # c\n"),
        ("launch: {}\n", "launch.local.serial", "true", "launch: {local: {serial: true}}\n"),
        ("---\nlaunch:\n  a: |\n    b\nx: 1\n", NODES, "2", "---\nlaunch:\n  a: |\n    b\n  num_nodes: 2\nx: 1\n"),
        (
            "env:\n  modules:\n  - a # old\n  - 'b #c'\nx: 1\n",
            "env.modules",
            "[c]",
            "env:\n  # old\n  modules: [c]\nx: 1\n",
        ),
        ("n: &n 1\nlaunch: {num_nodes: *n}\n", NODES, "2", "n: &n 1\nlaunch: {num_nodes: 2}\n"),
        ("launch:\n  a: 1\n  num_nodes: 2 # why\n", NODES, None, "launch:\n  a: 1\n  # why\n"),
        ("launch:\n  sweep:\n    grid: {lr: [1]}\n  a: 1\n", "launch.sweep.grid.lr", None, "launch:\n  a: 1\n"),
        ("launch: {num_nodes: 2, a: 1}\n", NODES, None, "launch: {a: 1}\n"),
        ("launch: {a: 1, num_nodes: 2}\n", NODES, None, "launch: {a: 1}\n"),
        ("x: 1", NODES, None, "x: 1"),
    ],
)
def test_an_edit_touches_nothing_else(before, key, value, after):
    assert with_setting(before, key.split("."), value) == after


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("launch: {num_nodes: &n 1}\nworld: *n\n", "2"),
        ("launch: &all {num_nodes: 1}\ncopy: *all\n", "2"),
        ("base: &b {a: 1}\nlaunch: *b\n", "2"),
        ("base: &b {num_nodes: 1}\nlaunch: {<<: *b}\n", None),
        ("launch: {num_nodes: 1}\n", "[1], other: [2]"),
        ("launch: {num_nodes: 1}\n", "[1"),
    ],
)
def test_an_edit_that_would_change_another_value_is_refused(text, value):
    with pytest.raises(UsageError):
        with_setting(text, NODES.split("."), value)


@pytest.mark.parametrize("text", ["[1e-3, 010, '1', 'true', true, null, 'null']", "[a b, '#', {k: [x, 'y,z']}]"])
def test_a_value_means_the_same_on_one_line(text):
    assert yaml.safe_load(inline(value_node(text))) == yaml.safe_load(text)


@pytest.mark.parametrize("demo", sorted(DEMOS.glob("*.yaml")), ids=lambda path: path.stem)
def test_any_run_of_edits_keeps_the_comments_and_sets_the_value(demo):
    chance, text = random.Random(demo.name), demo.read_text()
    comments = re.findall(r"(?m)(?:^| )(# .*)", text)
    keys = [NODES, "launch.num_gpus", "slurm.time", "env.conda_env", "env.vars.A", "launch.sweep.grid.lr"]
    values = [None, None, "12:00:00", "a: b", "x #y", "${HOME}/é", "null", "'\"\\", "-", "[", "*a", "010"]
    for _ in range(20):
        path, value = chance.choice(keys).split("."), chance.choice(values)
        text = with_setting(text, path, value and plain_or_quoted(value))
        found = yaml.load(text, yaml.BaseLoader)
        for key in path:
            found = (found or {}).get(key)
        assert found == value
    assert [comment for comment in comments if comment not in text] == []
