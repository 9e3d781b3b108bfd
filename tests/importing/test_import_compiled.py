"""Importing what `expcompile sbatch` printed."""

import re
import tarfile

import pytest
import yaml
from project import DEMOS, ROOT

import expcompile
from expcompile.importing import import_script
from expcompile.script.record_comment import read_record_comment


def without_origin(script):
    """All that a script does, without the settings that it carries and where they came from."""
    return [line for line in script.splitlines() if not line.startswith(("# record: ", "# Experiment "))]


def round_trip(project, monkeypatch, *words):
    """The file is saved, and compiled again, in another folder."""
    script = project.quick("sbatch", *words).stdout
    monkeypatch.chdir(project.write("else/where/job.sh", script.encode()).parent)
    assert project.quick("import", "job.sh", "-o", "back.yaml").stderr == ""
    again = project.quick("sbatch", "back.yaml", *(word for word in words if word == "--no-preflight")).stdout
    assert without_origin(again) == without_origin(script)


@pytest.mark.parametrize("name", sorted(path.name for path in DEMOS.glob("*.yaml")))
def test_every_demo_comes_back(project, monkeypatch, name):
    round_trip(project, monkeypatch, project.copy_demos() / name)


@pytest.mark.parametrize(
    "words",
    [
        ["lr=0.5", "+extra=[1,2]", "launch.num_nodes=2", "slurm.time=90m"],
        ["-m", "lr=1,2", "seed=7"],
        ["-m", "launch.args.size=1,2"],
        ["launch.sweep.grid.lr=[1,2]", "seed=7"],
        ["--site", "dcu"],
        ["--no-preflight"],
    ],
    ids=" ".join,
)
def test_the_command_line_comes_back_too(project, monkeypatch, words):
    project.write("configs/a.yaml", "launch: {script: ../train.py}\nlr: 0.1\nseed: 1\nnote: 'END_OF_CONFIG ${HOME}'\n")
    round_trip(project, monkeypatch, "configs/a.yaml", *words)


@pytest.mark.parametrize("words", [["seed=5"], ["-m", "seed=range(2,5)", "lr=3"]], ids=" ".join)
def test_a_hydra_app_comes_back_with_its_overrides(project, monkeypatch, words):
    project.write("app.py", "import hydra\n@hydra.main('conf', 'config', version_base=None)\ndef main(cfg): ...\n")
    project.write("conf/config.yaml", "lr: 1\nseed: 1\n")
    project.write("a.yaml", "launch: {script: app.py}\nlr: 2\n")
    round_trip(project, monkeypatch, "a.yaml", *words)


@pytest.mark.parametrize("kind", ["single", "sweep", "pipeline"])
def test_a_script_that_the_first_release_printed_comes_back(project, kind):
    with tarfile.open(ROOT / "tests/release/format-1.tar.xz") as archive:
        folder = f"{kind}-by_hand-finished/project"
        script = archive.extractfile(f"{folder}/submit.sh").read().decode()
        source = next(name for name in archive.getnames() if re.fullmatch(rf"{folder}/[^/]*\.yaml", name))
        written = yaml.safe_load(archive.extractfile(source))
    result = import_script(script, "job.sh")
    settings = yaml.safe_load(result.yaml)
    assert {problem.severity for problem in result.problems} <= {"warning"}
    assert (expcompile.load("back.yaml", text=result.yaml).kind, settings["name"]) == (kind, written["name"])
    assert written.keys() <= settings.keys() and written["launch"].keys() <= settings["launch"].keys()


@pytest.fixture
def script(project):
    project.write("a.yaml", "launch: {script: train.py, num_gpus: 2}\nslurm: {qos: low}\nlr: 0.1\n")
    return project.quick("sbatch", "a.yaml").stdout


def test_edited_directives_and_config_are_carried_over(project, script):
    edited = script.replace("--time=12:00:00", "-t 30\n#SBATCH --mem=8G").replace("#SBATCH --qos=low\n", "")
    result = import_script(edited.replace("lr: 0.1", "lr: 0.2").replace("--gres=gpu:2", "--gres=gpu:4"), "job.sh")
    settings = yaml.safe_load(result.yaml)
    assert settings["slurm"] == {"qos": None, "time": "30", "mem": "8G"}
    assert (settings["lr"], settings["launch"]["num_gpus"]) == (0.2, 4)
    assert sum(problem.code == "import-edited" for problem in result.problems) == 4


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# Launch\n", "export MINE=1\n# Launch\n"),
        ("OMP_NUM_THREADS=1", "OMP_NUM_THREADS=8"),
        ("--time=12:00:00", "--time=soon"),
    ],
)
def test_any_other_edit_is_reported_with_its_line(project, script, old, new):
    edited = script.replace(old, new)
    result = import_script(edited, "job.sh")
    (problem,) = result.problems
    assert (problem.code, problem.at.line) == ("import-left-out", script[: script.index(old)].count("\n") + 1)
    assert new.split("\n")[0].strip() in result.yaml.partition("# Not translated")[2]


def test_a_hydra_sweep_keeps_the_keys_that_it_deletes(project):
    project.write("app.py", "import hydra\n@hydra.main('conf', 'config', version_base=None)\ndef main(cfg): ...\n")
    project.write("conf/config.yaml", "lr: 1\nseed: 1\n")
    project.write("a.yaml", "launch: {script: app.py}\n")
    script = project.quick("sbatch", "a.yaml", "-m", "lr=3,4", "~seed").stdout
    carried = read_record_comment(script)[1]
    for text in (carried, import_script(script, "job.sh").yaml):
        assert yaml.safe_load(text)["launch"]["args"] == ["~seed"]


def test_another_releases_helpers_get_one_remark(project, script):
    other = script.replace("trap '' INT TERM HUP USR1\n", ":\n").replace(" copier status", "") + "echo mine\n"
    helpers, appended = import_script(other, "job.sh").problems
    assert (helpers.code, helpers.at.source) == ("import-changed", "end_task() { # EXIT_STATUS")
    assert "`end_task`, `run_rank`" in helpers.message
    assert (appended.code, appended.at.source) == ("import-left-out", "echo mine")
