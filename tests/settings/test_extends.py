"""Files that build on each other."""

import json
import shutil

import pytest

import expcompile

BASE = """
    launch: {script: ../train.py, num_gpus: 0, args: [--a, --b]}
    slurm: {mem: 8G, qos: long, cpus-per-task: 2}
    model: {width: 1, depth: 2, layers: [1, 2]}
    dropout: 0.1
"""


@pytest.fixture
def study(project):
    project.write("shared/base.yaml", BASE)
    project.write("a/b/wide.yaml", "launch: {extends: ../../shared/base.yaml}\nmodel: {width: 8}\n")
    return project


def test_mappings_merge_lists_replace_and_null_removes(study):
    study.write(
        "x.yaml",
        """
        launch: {extends: a/b/wide.yaml, args: [--c]}
        slurm: {mem_per_cpu: 1G, qos: null, cpus_per_task: 3}
        model: {layers: [3]}
        dropout: null
        """,
    )
    study.cli("run", "x.yaml", "model.depth=5")
    [call] = study.calls()
    assert call["config"] == {"model": {"width": 8, "depth": 5, "layers": [3]}, "dropout": None}
    assert "--c" in call["argv"] and "--a" not in call["argv"]
    script = study.quick("sbatch", "x.yaml").stdout
    assert "--mem-per-cpu=1G" in script and "--cpus-per-task=3" in script
    assert "--mem=" not in script and "--qos" not in script


def test_a_shared_base_counts_once_and_a_null_section_goes(study):
    study.write("deep.yaml", "launch: {extends: shared/base.yaml}\nmodel: {depth: 9}")
    study.write("x.yaml", "launch: {extends: [a/b/wide.yaml, deep.yaml]}\nslurm: null")
    experiment = expcompile.load("x.yaml")
    assert "width: 8\n  depth: 9" in experiment.hydra_config()
    assert "--qos" not in experiment.sbatch() and experiment.name == "x"


def test_explain_and_errors_name_the_file_that_wrote_the_value(study):
    settings = json.dumps(json.loads(study.quick("explain", "a/b/wide.yaml", "--json").stdout))
    assert '"shared/base.yaml:2"' in settings
    study.write("shared/base.yaml", BASE.replace("num_gpus", "num_gpu"))
    for command in ("check", "sbatch"):
        done = study.quick(command, "a/b/wide.yaml", code=2)
        assert "shared/base.yaml:1:31: error: unknown key `launch.num_gpu`" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("launch: {extends: y.yaml}", "y.yaml:1:19: error: these files extend each other: x.yaml -> y.yaml -> x.yaml"),
        ("launch: {extends: shared/bse.yaml}", "Did you mean `base.yaml`?"),
        ("launch: {extends: shared}", "which is not a file"),
        ("launch: {extends: {a: 1}}", "must be a file, or a list"),
        ("launch: {extends: '${a}'}", "before any `${...}`"),
        ("expcompile: {launch: {extends: shared/base.yaml}}", "shared/base.yaml does not"),
    ],
)
def test_bad_bases_are_refused(study, text, said):
    study.write("x.yaml", text)
    study.write("y.yaml", "launch: {extends: x.yaml}")
    assert said in study.quick("sbatch", "x.yaml", code=2).stderr


def test_an_override_cannot_name_a_base(study):
    assert "Write it in a file" in study.quick("sbatch", "a/b/wide.yaml", "launch.extends=y.yaml", code=2).stderr


def test_the_run_keeps_one_file_no_more_open_than_any_base(study):
    (study.path / "shared/base.yaml").chmod(0o600)
    study.cli("run", "a/b/wide.yaml")
    [run] = study.runs()
    assert not (run / "config.yaml").stat().st_mode & 0o077
    shutil.rmtree(study.path / "shared")
    shutil.copy(run / "config.yaml", "a/b/kept.yaml")
    study.cli("run", "a/b/kept.yaml")
    first, second = study.calls()
    assert first["config"] == second["config"]


def test_resume_sees_an_edited_base(study):
    study.cli("run", "a/b/wide.yaml")
    [run] = study.runs()
    study.cli("run", "--resume", run)
    study.write("shared/base.yaml", BASE.replace("depth: 2", "depth: 3"))
    study.cli("run", "--resume", run)
    assert [call["config"]["model"]["depth"] for call in study.calls()] == [2, 3]


def test_a_defaults_list_keeps_the_groups_that_only_its_base_chooses(project):
    for name in ("model/big", "data/a", "data/b", "loss/l1"):
        project.write(f"conf/{name}.yaml", f"kind: {name}")
    launch = "launch: {command: [echo], config_style: file, compose: conf}"
    project.write("base.yaml", launch + "\ndefaults: [{model: big}, {data: a}, {loss: l1}, _self_]")
    project.write("x.yaml", "launch: {extends: base.yaml}\ndefaults: [{data: b}, {loss: null}, _self_]")
    assert expcompile.load("x.yaml").hydra_config() == "model:\n  kind: model/big\ndata:\n  kind: data/b\n"


@pytest.mark.parametrize("sweep", ["grid: {model.width: [1, 2]}", "list: [{model: {width: 1}}, {model: {width: 2}}]"])
def test_a_variant_cannot_change_in_vain_what_its_base_sweeps(study, sweep):
    study.write("swept.yaml", f"launch: {{extends: shared/base.yaml, sweep: {{{sweep}}}}}")
    study.write("x.yaml", "launch: {extends: swept.yaml}\nmodel: {width: 8}")
    assert "swept.yaml sweeps `model.width`" in study.quick("sbatch", "x.yaml", code=2).stderr
    study.write("x.yaml", "launch: {extends: swept.yaml, sweep: null}\nmodel: {width: 8}")
    study.write("y.yaml", "launch: {extends: swept.yaml}\nmodel: {width: 1, depth: 8}")
    study.write("z.yaml", f"launch: {{extends: swept.yaml, sweep: {{{sweep}}}}}\nmodel: {{width: 8}}")
    study.quick("sbatch", "x.yaml"), study.quick("sbatch", "y.yaml"), study.quick("sbatch", "z.yaml")


def test_a_run_does_not_differ_from_its_variant(study):
    study.cli("run", "a/b/wide.yaml")
    study.write("a/b/wide.yaml", "launch: {extends: ../../shared/base.yaml}\nmodel: {width: 9}\n")
    found = json.loads(study.quick("diff", "wide", "a/b/wide.yaml", "--json", code=None).stdout)
    assert (found["config"], found["meta"]) == (["model.width: 8 -> 9"], [])
