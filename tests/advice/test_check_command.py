"""`check` as people use it: everything at once, many files, and nothing run."""

import json
import os
import random
import shlex

import pytest
import yaml
from project import DEMOS, ROOT, sh

from expcompile.advice.check import check

MANY_FAULTS = """\
name: ${titel}
Slurm: {partition: gpu}
launch:
  scirpt: gone.py
  num_gpus: eight
  preflight: [gone.txt]
env:
  vars: {HF_TOKEN: hf_AbCdEfGhIjKlMnOpQrStUv, X: "${no.key}"}
slurm:
  time: soon
  mem: 1G
  mem_per_cpu: 1G
title: x
lr: ???
a: ${a}
title: y
trainer: {num_nodes: 4, devices: 8}
"""


def found(text, *overrides, **options):
    return [(problem.at.line, problem.code) for problem in check("cfg.yaml", overrides, text=text, **options)]


def test_every_problem_is_found_at_once_though_the_file_does_not_compile(project):
    assert found(MANY_FAULTS, "lrr=1", "a=[", "launch.device=tpu") == [
        (1, "dangling-interpolation"),
        (2, "near-miss"),
        (4, "unknown-key"),
        (4, "missing-program"),
        (5, "bad-value"),
        (6, "missing-path"),
        (8, "secret"),
        (8, "dangling-interpolation"),
        (10, "bad-value"),
        (12, "sbatch-conflict"),
        (14, "placeholder"),
        (15, "circular-interpolation"),
        (16, "duplicate-key"),
        (17, "count-mismatch"),  # of nodes; the GPUs cannot be compared with `eight`
        (0, "bad-override"),
        (0, "unknown-override"),
        (0, "bad-value"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("launch:\n  script: [a.py]", [(2, "wrong-type")]),
        ("launch:\n  script: train.py\n  workdir: [d]\n  preflight: [in_d.txt]", [(3, "wrong-type")]),
        ("name: ${a}\na: ${gone}\nb: ${a}\nlaunch: {script: train.py}", [(2, "dangling-interpolation")]),
        ("launch: {script: train.py, num_gpus: x}\nslurm: {gres: 'gpu:4'}", [(1, "bad-value")]),
        ("launch: {script: train.py, num_gpu: 0}\nslurm: {gres: 'gpu:4'}", [(1, "unknown-key"), (2, "idle-resources")]),
        ("launch:\n  script: train.py\n  stages:\n  - name: a b\n  - {name: c, args: '${gone}'}", [
            (4, "bad-stage"), (5, "dangling-interpolation")]),
        ("launch:\n  script: train.py\n  sweep:\n    grid:\n      lrr: [1, 2]\nlr: ???", [
            (5, "unknown-override"), (6, "placeholder")]),
        ("expcompile:\n  lanch: {script: gone.py}\n  other: 1\n", [
            (2, "unknown-key"), (2, "missing-program"), (3, "unknown-key")]),
    ],
)  # fmt: skip
def test_going_past_an_error_invents_no_other(project, text, expected):
    (project.path / "elsewhere").mkdir()
    assert [(p.at.line, p.code) for p in check("elsewhere/deep/er/../../../cfg.yaml", text=text)] == expected


def test_tabs_and_full_width_colons_hide_nothing_else(project):
    assert found("launch:\n\tnum_gpu: 1\nlr：1\nseed： ???") == [
        (2, "syntax"),
        (2, "unknown-key"),
        (3, "syntax"),
        (4, "syntax"),
        (4, "placeholder"),
    ]
    assert found("a: 1\nlr:\xa0???") == [(2, "syntax"), (2, "placeholder")]
    assert found("a:\n    b: 1\n\tc: ???") == [(3, "syntax")]  # how deep this tab goes is not clear


def test_a_wrong_site_hides_nothing_else(project):
    assert found("lr: ???", site="nowhere") == [(0, "unknown-site"), (1, "placeholder")]


def test_a_project_with_no_program_gets_one_error(project):
    (problem,) = check("a/b/c/cfg.yaml", text="lr: 1")
    assert (problem.code, problem.severity) == ("missing-program", "error")
    assert "no program is named" in problem.message


def test_each_point_of_a_sweep_has_its_paths_checked(project):
    project.write("a.pt", "")
    text = "m: a\ncheckpoint_location: ${m}.pt"
    (problem,) = check("cfg.yaml", ["m=a,b"], text=text, multirun=True)
    assert problem.code == "missing-path"
    assert "b.pt" in problem.message


def test_a_mapping_is_checked_too(project):
    assert {p.code for p in check({"launch": {"num_gpus": "x"}, "lr": "???"})} == {"bad-value", "placeholder"}


def test_the_text_names_place_code_and_fix_but_no_secret(project):
    project.write("cfg.yaml", MANY_FAULTS)
    done = project.quick("check", "cfg.yaml", code=2)
    assert (
        "cfg.yaml:4:3: error: unknown key `launch.scirpt` [unknown-key]\n"
        "    4 |   scirpt: gone.py\n"
        "      |   ^^^^^^\n"
        "Did you mean `script`?\n"
    ) in done.stdout
    assert "hf_AbCd" not in done.stdout + done.stderr
    assert done.stderr == "11 errors and 3 warnings in 1 file.\n"


def test_many_files_json_strict_and_ignore(project):
    project.write("lr=1.yaml", "lr: 1")
    project.write("warned.yaml", "lr: 1\nlr: 2")
    project.write("bad.yaml", "lr: ???\nb: ${c}")
    assert project.quick("check", "--strict", "--json", "lr=1.yaml").stdout == "[]\n"
    project.quick("check", "lr=1.yaml", "warned.yaml")
    project.quick("check", "lr=1.yaml", "warned.yaml", "--strict", code=2)
    project.quick("check", "warned.yaml", "--strict", "--ignore", "duplicate-key,secret")
    assert "`duplicate-key`" in project.quick("check", "bad.yaml", "--ignore", "duplicate-keys", code=2).stderr
    rows = json.loads(project.quick("check", "--json", "bad.yaml", "warned.yaml", "lr=3", "+b=1", code=2).stdout)
    assert [(row["checked"], row["line"], row["code"], row["severity"]) for row in rows] == [
        ("bad.yaml", 2, "dangling-interpolation", "error"),
        ("bad.yaml", None, "bad-override", "error"),
        ("warned.yaml", 2, "duplicate-key", "warning"),
    ]


def test_standard_input(project):
    assert "<stdin>:1:5: error" in project.cli("check", "-", input="lr: ???", code=2).stdout


def test_nothing_of_the_users_runs_and_nothing_is_written(project, monkeypatch):
    project.write("pkg/__init__.py", "open('ran', 'w')")
    project.write("pkg/train.py", "open('ran', 'w')")
    project.write("bin/python", "#!/bin/sh\ntouch ran", executable=True)
    project.write("bin/apptainer", "#!/bin/sh\ntouch ran", executable=True)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{project.path}/bin")
    before = set(project.path.rglob("*"))
    assert found("env: {container: train.py}") == []
    assert found("launch: {module: pkg.train, node_checks: {imports: [pkg]}}") == []
    assert found("launch: {module: pkg.trian}") == [(1, "missing-program")]
    assert found(f"launch: {{module: pkg.train, python: {project.path}/bin/python}}") == []
    assert found("env: {setup: [touch ran], vars: {A: '$(touch ran)'}}\nlaunch: {preflight: ['`touch ran`']}") == [
        (2, "missing-path")
    ]
    assert set(project.path.rglob("*")) == before


def test_the_pre_commit_hook_passes_over_other_yaml_and_absent_data(project):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *words = [*shlex.split(hook["entry"]), *hook["args"]]
    assert program == "expcompile"
    project.write("workflow.yml", "name: CI\nenv: {A: '${{ secrets.A }}'}\non: push")
    project.write("good.yaml", "launch: {preflight: ['${DATA}/x', /no/such]}")
    project.write("broken.yaml", "launch:\n\tnum_gpus: 1")
    assert project.quick(*words, "workflow.yml", "good.yaml").stderr == "No problems in 1 file.\n"
    assert "broken.yaml:2:1" in project.quick(*words, "workflow.yml", "broken.yaml", code=2).stdout


def test_certain_findings_stop_or_warn_every_command(project):
    project.write("cfg.yaml", "lanch: {num_gpus: 2}\nslurm: {mem: 1G}")
    assert "Did you mean `launch`?" in project.quick("submit", "--dry-run", "cfg.yaml", code=2).stderr
    project.write("cfg.yaml", "descripton: x\nslurm: {mem: 1G}")
    assert "Did you mean `description`?" in project.quick("submit", "--dry-run", "cfg.yaml").stderr
    refused = project.quick("submit", "cfg.yaml", "slurm.mem_per_cpu=1G", code=2)
    assert "exclude each other" in refused.stderr
    assert project.runs() == []


def test_the_demos_are_clean(project, need):
    need("torch")
    project.quick("check", "--strict", *DEMOS.glob("*.yaml"))


def test_damaged_demos_are_reported_and_never_raise(project):
    demos, chance = project.copy_demos(), random.Random(0)
    values = ["[]", "{a: 1}", "null", "-1", "x y", "${gone}", "${name}", "${launch}", "???", "''", "1e99", "[[1]]", "²"]
    for _ in range(int(os.environ.get("EXPCOMPILE_TEST_ROUNDS", 80))):
        file = chance.choice(sorted(demos.glob("*.yaml")))
        lines = file.read_text().splitlines()
        for number in chance.sample(range(len(lines)), 3):
            key, colon, value = lines[number].partition(": ")
            lines[number] = chance.choice(
                [f"{key}{colon}{chance.choice(values) * bool(colon)}", f"{key}x{colon}{value}"]
            )
        for problem in check(file, text="\n".join(lines)):
            assert problem.fix and problem.at, problem
            assert problem.code != "cannot-check", problem


@pytest.mark.cluster
def test_live_holds_the_request_against_the_cluster(project):
    project.write("cfg.yaml", "slurm: {partition: debug, time: 5m}")
    assert "expected start" in project.quick("check", "--live", "cfg.yaml").stderr
    project.quick("check", "cfg.yaml", "launch.num_gpus=16", "launch.procs_per_node=1")
    done = project.quick(
        "check", "--live", "--json", "cfg.yaml", "launch.num_gpus=16", "launch.procs_per_node=1", code=4
    )
    assert {row["code"] for row in json.loads(done.stdout)} == {"live-limit"}


@pytest.mark.cluster
@pytest.mark.parametrize(
    "options",
    [
        ["--mem=1G", "--mem-per-cpu=1G"],
        ["--cpus-per-task=1", "--cpus-per-gpu=1"],
        ["--ntasks-per-gpu=1"],
        ["--time=00:05:00", "--time-min=00:10:00"],
        ["--gpus-per-socket=1"],
        ["--core-spec=1", "--thread-spec=1"],
        ["--ntasks=4"],
    ],
)
def test_slurm_too_refuses_what_is_called_a_conflict(project, options):
    base = ["sbatch", "--test-only", "--wrap=true", "--nodes=1", "--ntasks-per-node=1", "--gres=gpu:1"]
    sh(*base)
    assert sh(*base, *options, check=False).returncode
    (problem,) = check("cfg.yaml", [f"slurm.{option[2:]}" for option in options], text="lr: 1")
    assert problem.code.endswith("conflict")
