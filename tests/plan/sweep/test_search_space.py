"""What `launch.sweep.search` compiles to. Nothing is run here; see tests/search."""

import json
import random

import pytest

import expcompile
from expcompile.plan.sweep.space import SearchPlan


@pytest.fixture
def load(project, need):
    need("optuna")

    def load(space, *overrides, sweep="", trials=2, **options):
        project.write(
            "s.yaml",
            f"""
            launch:
              script: train.py
              config_style: flags
              num_gpus: 0
              sweep:
                search:
                  {{metric: loss, goal: min, trials: {trials},
                   space: {space}}}
                {sweep}
            x: 1
            y: 2
            """,
        )
        return expcompile.load("s.yaml", overrides, **options)

    return load


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("range(1, 4)", [1, 2, 3]),
        ("range(-4, 5, 4)", [-4, 0, 4]),
        ("range(0, 0.4, 0.1)", [0.0, 0.1, 0.2, 0.3]),
        ("int(interval(1, 3))", [1, 2, 3]),
        ("tag(log, int(interval(1, 3)))", [1, 2, 3]),
        ("choice(a, 'b c', true, 1, [1, 2])", ["a", "b c", True, 1, [1, 2]]),
        ([None, "0.1", 0.1], [None, "0.1", 0.1]),
        ("a, b, a", ["a", "b"]),
    ],
)
def test_the_values_of_a_range_and_a_launch_for_each(load, text, values):
    search = SearchPlan.from_text(load(json.dumps({"x": text})).plan.search.as_text())
    chance = random.Random(0)
    assert {repr(search.space[0].drawn(chance)) for _ in range(200)} == set(map(repr, values))
    assert all(search.launch_for({"x": value}) for value in values)
    assert search.launch_for({"x": 5}) is None


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("{x: interval(0, 1)}", {}, "put the range in quotes"),
        ("{x: 'intervall(0, 1)'}", {}, "Unknown function 'intervall'"),
        ("{x: 0.5}", {}, "has no range"),
        ("{x: {uniform: [0, 1]}}", {}, "has no range"),
        ("{x: 'interval(1, 0)'}", {}, "empty or endless"),
        ("{x: 'interval(0, inf)'}", {}, "empty or endless"),
        ("{x: 'range(0, 5, 0)'}", {}, "empty or endless"),
        ("{x: 'interval(1, 1.00000001)'}", {}, "too narrow"),
        ("{x: 'tag(log, interval(0, 1))'}", {}, "ends above zero"),
        ("{x: 'tag(lgo, interval(1, 2))'}", {}, "the tag `lgo`"),
        ("{x: 'shuffle(range(1000000000))'}", {}, "over 10,000 choices"),
        ("{x: [1, 2], y: [a, b]}", {"trials": 5}, "only 4 points"),
        ("{z: [1, 2]}", {}, "no key `z`"),
        ("{slurm.time: [5m, 9m]}", {}, "resources cannot be searched"),
        ("{launch.omp_num_threads: 'range(1, 9999)'}", {}, "few and known beforehand"),
        ("{x: [1, 2]}", {"sweep": "grid: {y: [1, 2]}"}, "`y` has several values"),
        ("{x: [1, 2]}", {"sweep": "exclude: {x: 1}"}, "cannot `exclude`"),
    ],
)
def test_a_bad_search_is_refused_at_its_line(load, space, options, message):
    with pytest.raises(expcompile.ConfigError, match=r"s\.yaml:[6-9]") as raised:
        load(space, **options)
    assert message in str(raised.value)


def test_an_override_takes_its_key_out_of_the_space_also_in_the_saved_file(load, project):
    experiment = load("{x: [1, 2], y: 'interval(0, 1)'}", "x=7")
    assert [one.key for one in experiment.plan.search.space] == ["y"]
    assert "--x 7" in " ".join(experiment.command().replace("\\\n", "").split())
    from expcompile.script.record import equivalent_file

    again = expcompile.load("s.yaml", text=equivalent_file(experiment.plan, with_content=True))
    assert again.plan.search == experiment.plan.search


@pytest.mark.parametrize(
    ("overrides", "limit"),
    [([], 4), (["launch.sweep.search.parallel=6"], 6), (["launch.sweep.max_parallel=2"], 2)],
)
def test_the_trials_are_one_job_array_with_so_many_slots(load, overrides, limit):
    assert f"#SBATCH --array=0-8%{limit}\n" in load("{x: 'interval(0, 1)'}", *overrides, trials=9).sbatch()


def test_a_printed_search_is_never_split_into_several(load):
    with pytest.raises(expcompile.ConfigError, match="one job array"):
        load("{x: 'interval(0, 1)'}", trials=1002).sbatch_files()


def test_the_optuna_that_hydra_s_sweeper_pins_is_refused_before_anything_is_queued(load, project, monkeypatch):
    project.write("old/optuna-2.10.1.dist-info/METADATA", "Name: optuna\nVersion: 2.10.1\n")
    monkeypatch.syspath_prepend(project.path / "old")
    with pytest.raises(expcompile.ConfigError, match=r"Optuna 4\.3 or later, and this Python has 2\.10\.1"):
        load("{x: [1, 2]}")
