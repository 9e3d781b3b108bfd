"""Describing a sweep: which points it has, what they are called, and what is refused."""

import json
import math

import pytest

import expcompile
from expcompile.script.record_comment import read_record_comment

CONTENT = "lr: 0.5\nseed: 9\nopt: {name: sgd}\nrates: [1, 2]\n"


def write(project, sweep):
    project.write("s.yaml", f"launch:\n  script: train.py\n  sweep: {sweep}\n{CONTENT}")


def points(project, sweep, *words):
    write(project, sweep)
    listed = json.loads(project.quick("run", "s.yaml", "--dry-run", "--json", *words).stdout)
    return {point["values"]: point["id"] for point in listed}


@pytest.mark.parametrize(
    ("sweep", "words", "expected"),
    [
        ("{grid: {lr: [1e-3, 0.1], seed: [0, 1]}}", "", "lr=1e-3 seed=0|lr=1e-3 seed=1|lr=0.1 seed=0|lr=0.1 seed=1"),
        ("{grid: {opt: {name: [a, b], +beta: [1]}}}", "", "opt.name=a opt.beta=1|opt.name=b opt.beta=1"),
        ("{grid: {seed: 'range(2)', lr: '${rates}'}}", "", "seed=0 lr=1|seed=0 lr=2|seed=1 lr=1|seed=1 lr=2"),
        ("{zip: {lr: [1, 2], seed: [3, 4]}}", "", "lr=1 seed=3|lr=2 seed=4"),
        ("{list: [{lr: 1}, {seed: 2, rates: [3]}, {}]}", "", "lr=1|seed=2 rates=[3]|-"),
        ("{grid: {lr: [1, 2]}, list: [{seed: 1}]}", "", "lr=1 seed=1|lr=2 seed=1"),
        ("{grid: {lr: [0.001, 1e-3, 1]}}", "", "lr=0.001|lr=1"),
        ("{grid: {lr: [0.0, 1], seed: [0, 1]}, exclude: [{lr: 0}, {lr: 1, seed: [1, 5]}]}", "", "lr=1 seed=0"),
        ("{grid: {launch.args.v: [3.1, 3.10]}}", "", "launch.args.v=3.1|launch.args.v=3.10"),
        ("null", "-m lr=1e-3,1e-4 seed=range(1)", "lr=1e-3 seed=0|lr=1e-4 seed=0"),
        ("null", "-m rates=[1,2],[3] opt.name='a,b'", "rates=[1,2] opt.name=a,b|rates=[3] opt.name=a,b"),
        ("null", "-m lr=range(0,1,0.5) slurm.nodelist=n[1,2] launch.local.gpu_ids=0,1", "lr=0.0|lr=0.5"),
        ("{grid: {lr: [1, 2], seed: [3, 4]}, exclude: {lr: 2, seed: 3}}", "lr=2", "seed=4 lr=2"),
        ("{zip: {lr: [1, 2], seed: [3, 3]}}", "-m lr=5,6", "seed=3 lr=5|seed=3 lr=6"),
        ("{grid: {+new: [1, 2], lr: [1, 2]}}", "new=7 ~lr", "new=7"),
    ],
)
def test_the_points_of_a_description(project, sweep, words, expected):
    assert "|".join(points(project, sweep, *words.split())) == expected
    assert not (project.path / "outputs").exists()


def test_an_id_depends_on_the_values_alone(project):
    (id,) = points(project, "{grid: {lr: [1e-3], seed: [1]}}").values()
    assert id == "626a31990eda"  # runs that are resumed after an upgrade rely on it
    assert id in points(project, "{zip: {seed: [0, 1], lr: [5, 0.001]}}").values()
    assert id in points(project, "{grid: {lr: [1, 2], seed: [1, 2]}}", "lr=0.001").values()
    assert id in points(project, "null", "-m", "seed=range(3)", "lr=1e-3").values()
    assert id not in points(project, "{list: [{lr: '1e-3', seed: 1}, {lr: 1e-3, seed: true}]}").values()


def test_random_points_follow_their_seed_and_their_distributions(project):
    def drawn(count, seed):
        keys = "lr: {log_uniform: [1e-6, 1]}, +x: {uniform: [-1, 3]}, params: {seed: {choice: [a, b]}}"
        labels = points(project, f"{{random: {{count: {count}, seed: {seed}, {keys}}}}}")
        return [[word.partition("=")[2] for word in label.split()] for label in labels]

    many = drawn(400, 1)
    assert many[:5] == drawn(5, 1) != drawn(5, 2)
    exponents, numbers = sorted(math.log10(float(p[0])) for p in many), sorted(float(p[1]) for p in many)
    assert [exponents[i] for i in (0, 200, -1)] == pytest.approx([-6, -3, 0], abs=0.5)
    assert [numbers[i] for i in (0, 200, -1)] == pytest.approx([-1, 1, 3], abs=0.3)
    assert 160 < [p[2] for p in many].count("a") < 240


@pytest.mark.parametrize(
    ("sweep", "words", "said"),
    [
        ("{}", "", "varies nothing"),
        ("{grid: {lr: []}}", "", "s.yaml:3:18: error: `lr` has no values"),
        ("{grid: {lrr: [1]}}", "", "Did you mean `lr`?"),
        ("{grid: {'': [1]}}", "", "not a key that can be swept"),
        ("{grid: [1]}", "", "must be a mapping"),
        ("{grid: {name: [a, b]}}", "", "the same for a whole sweep"),
        ("{grid: {launch.num_gpus: [1, x]}}", "", "s.yaml:3:39: error"),
        ("{grid: {lr: [1]}, zip: {lr: [2]}}", "", "swept twice"),
        ("{grid: {launch.args.x: [1]}}", "launch.args=[a]", "is a list, which has no `x`"),
        ("{grid: {lr: [1, 2]}}", "launch.output_dir=out${lr}", "the output folder must be the same"),
        ("{zip: {lr: [1, 2], seed: [1]}}", "", "`lr` has 2, `seed` has 1"),
        ("{zip: {}}", "", "it has none"),
        ("{list: [3]}", "", "a point must be a mapping"),
        ("{grid: {lr: [1]}, exclude: {lr: 1}}", "", "leaves no point"),
        ("{grid: {lr: [1]}, exclude: {seed: 1}}", "", "does not vary"),
        ("{random: {lr: {uniform: [0, 1]}}}", "", "needs a `count`"),
        ("{random: {count: 2, lr: {unifrom: [0, 1]}}}", "", "Did you mean `uniform`?"),
        ("{random: {count: 2, lr: {log_uniform: [0, 1]}}}", "", "0 < low < high"),
        ("{random: {count: 1000001, lr: {uniform: [0, 1]}}}", "", "the limit is 1,000,000"),
        ("null", "-m lr=range(1000000000000) seed=range(1000)", "the limit is 1,000,000"),
        ("null", "-m slurm.time=range(1,2002)", "over 2,000 separately compiled"),
        ("null", "-m lr=range(0,1,0)", "never ends"),
        ("null", "-m lr=interval(0,1)", "launch.sweep.random"),
        ("null", "lr=1,2", "Add -m to sweep"),
        ("{grid: {lr: [1, 2]}}", "slurm.array=0-3", "array"),
        ("{grid: {lr: [1, 2]}, pack: 2}", "launch.num_nodes=2", "packed points cannot use srun"),
    ],
)
def test_a_bad_description_is_refused(project, sweep, words, said):
    write(project, sweep)
    assert said in project.quick("sbatch", "s.yaml", *words.split(), code=2).stderr


def test_plain_values_share_one_compiled_command(project):
    write(project, "{grid: {lr: 'range(100)', opt.name: [adam, some words], launch.args.n: 'range(50)'}}")
    plan = expcompile.load("s.yaml").plan
    assert (len(plan.launch_plans), len({unit.folder for unit in plan.tasks})) == (1, 10_000)


@pytest.mark.parametrize(
    "content",
    [
        "checkpoint_location: ${which}",
        "data: {a: {splits: {b: {src: './${which}'}}}}",
        "env: {vars: {PLACE: '${which}'}}\ncheckpoint_location: ${PLACE}",
    ],
)
def test_every_point_s_paths_are_checked_before_any_starts(project, content):
    project.write("here", "")
    sweep = "{grid: {which: [here, gone]}}"
    project.write("s.yaml", f"launch: {{script: train.py, sweep: {sweep}}}\nwhich: here\n{content}\n")
    said = project.quick("run", "s.yaml", code=3).stderr
    assert "gone" in said
    assert not project.runs()


def test_a_swept_pattern_or_url_is_not_taken_for_a_missing_path(project):
    project.write("part-0.tar", "")
    sweep = "{grid: {checkpoint_location: ['part-{0..3}.tar', 'part-?.tar', 's3://bucket/a']}}"
    project.write("s.yaml", f"launch: {{script: train.py, sweep: {sweep}}}\ncheckpoint_location: gone\n")
    assert expcompile.load("s.yaml").preflight() == []


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ("null", "-m lr=1e-3,0.1 seed=range(3) launch.args.n=1,2"),
        ("{grid: {opt: {name: [a, b]}, lr: [1, 2]}, exclude: {lr: 1, opt.name: c}}", "-m opt.name=c,d"),
        ("{zip: {lr: [1, 2], seed: [3, 4]}, list: [{opt.name: a}, {rates: [5]}]}", "lr=7 opt.name=z +new=1"),
        ("{random: {count: 2, seed: 5, lr: {uniform: [0, 1]}, params: {seed: {choice: [1, 2]}}}}", "seed=4"),
        ("{random: {count: 2, lr: {uniform: [0, 1]}}}", "-m lr=1,2"),
    ],
)
def test_the_file_that_a_script_records_has_the_same_points(project, sweep, words):
    write(project, sweep)
    given = expcompile.load("s.yaml", words.replace("-m", "").split(), multirun="-m" in words)
    recorded = read_record_comment(given.script())[1]
    again = expcompile.load("elsewhere/s.yaml", text=recorded)
    assert again.points().keys() == given.points().keys()
    assert again.hydra_config() == given.hydra_config()
