"""Which files a snapshot copies, which it links to, and who can read the result."""

import os
from pathlib import Path

import pytest
from project import sh

import expcompile
from expcompile.snapshot import store

pytestmark = pytest.mark.each_python

COPIED = """train.py run.sh .env ds.json configs/a/b.yaml configs/prompt.txt src/pkg/__init__.py src/pkg/kernel.cu
    src/data/__init__.py src/data/labels.json data/sets/prepare.py sweeps/lr.yaml third_party/dep/dep.py
    mixed/model.yaml"""
LINKED = """model.pt notes.csv results.json data/train.json data/sets/train.bin data/raw/a.jpg run7/config.json
    run7/weights.bin logs/v0/hparams.yaml wandb/run/files/code.py env/pyvenv.cfg env/lib/os.py .cache/x.py
    mixed/figure.png mixed/points.json run7/hparams.yaml"""


def copy_of(project, launch="script: train.py", folder=None):
    """The project's folder in a new snapshot."""
    project.write("x.yaml", f"launch: {{num_gpus: 0, {launch}}}")
    snapshot = store.for_run(expcompile.load("x.yaml").plan).snapshot
    store.take(snapshot)
    return Path(snapshot.copy + str(folder or project.path))


def is_copied(copy, name):
    assert (copy / name).exists(), name
    return "/.snapshots/" in str((copy / name).resolve())


@pytest.mark.parametrize("ignored", [None, "*"])
def test_code_and_configs_are_copied_and_the_rest_is_linked(project, ignored):
    for name in (COPIED + " " + LINKED).split():
        project.write(name, "")
    if ignored:
        sh("git", "init", "-q")
        sh("git", "init", "-q", "third_party/dep")
        project.write(".gitignore", ignored)
    copy = copy_of(project)
    assert [name for name in (COPIED + " " + LINKED).split() if is_copied(copy, name)] == COPIED.split()


def test_data_is_neither_copied_nor_a_reason_to_refuse(project):
    for number in range(201):
        project.write(f"annotations/{number}.json", "{}")
        project.write(f"code_data/{number}.py", "")
    for name, size in (("weights.bin", 300 << 20), ("corpus.json", 17 << 20), ("table.json", 2 << 20)):
        with open(name, "wb") as file:
            file.truncate(size)
    copy = copy_of(project, "script: train.py, args: [corpus.json]")
    assert all((copy / name).is_symlink() for name in ("annotations", "code_data", "weights.bin", "corpus.json"))
    assert not is_copied(copy, "table.json")
    assert is_copied(copy_of(project, "script: train.py, args: [table.json]"), "table.json")


def test_a_config_that_the_program_names_is_copied_from_among_many_json_files(project):
    for name in (*range(201), "settings"):
        project.write(f"{name}.json", "{}")
    project.write("train.py", "json.load(open('settings.json'))")
    copy = copy_of(project)
    assert (is_copied(copy, "settings.json"), is_copied(copy, "0.json")) == (True, False)


def test_the_work_on_a_data_set_does_not_grow_with_it(project, monkeypatch):
    monkeypatch.setattr("expcompile.snapshot.code_files._PATIENCE", 20)
    for number in range(200):
        project.write(f"images/{number}/a.jpg", "")
    listed, real = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or real(folder))
    assert (copy_of(project) / "images/199/a.jpg").exists()
    assert len(listed) < 30


def test_links_cost_the_same_however_many_files_there_are(project):
    """Counted in calls, which a loaded machine does not change."""
    import cProfile
    import pstats

    def calls(count):
        for number in range(count):
            project.write(f"lib/m{number}.py", "")
            Path(f"lib/link{number}.py").unlink(missing_ok=True)
            Path(f"lib/link{number}.py").symlink_to(f"m{number}.py")
            Path(f"lib/data{number}").unlink(missing_ok=True)
            Path(f"lib/data{number}").symlink_to(project.write(f"raw/{number}.bin", ""))
        with cProfile.Profile() as profile:
            assert is_copied(copy_of(project), "lib/link0.py")
        return pstats.Stats(profile).total_calls

    assert calls(100) * 5 > calls(400)


def test_links_to_code_lead_into_the_copy(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    for name in ("pkg/__init__.py", "base.yaml", "images/a.py"):
        (outside / name).parent.mkdir(exist_ok=True)
        (outside / name).touch()
    project.write("src/a.py", "")
    for name, target in {"lib": "src", "loop": ".", "gone.py": "nowhere"}.items():
        Path(name).symlink_to(target)
    for name in ("pkg", "base.yaml", "images"):
        Path(name).symlink_to(outside / name)
    copy = copy_of(project)
    names = ("lib/a.py", "loop/train.py", "pkg/__init__.py", "base.yaml", "images/a.py")
    assert [is_copied(copy, name) for name in names] == [True, True, True, True, False]


def test_a_script_in_the_home_folder_does_not_bring_every_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.path))
    sh("git", "init", "-q")
    names = ("train.py", "helper.py", "pkg/__init__.py", "tools/io.py", "thesis/plot.py")
    for name in names:
        project.write(name, "import tools.io")
    copy = copy_of(project)
    assert [is_copied(copy, name) for name in names] == [True, True, True, True, False]


def test_a_program_elsewhere_brings_its_project_and_reaches_the_data_beside_it(project, tmp_path_factory):
    place = tmp_path_factory.mktemp("place")
    for name in ("repo/pyproject.toml", "repo/tools/train.py", "repo/lib/model.py", "sets/a.bin"):
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).touch()
    copy = copy_of(project, f"script: {place}/repo/tools/train.py", place / "repo")
    assert is_copied(copy, "lib/model.py") and not is_copied(copy, "../sets/a.bin")


def test_copies_share_unchanged_files_but_never_a_rewrite(project):
    project.write("train.py", "import sys; open(sys.argv[0].replace('train.py', 'version.py'), 'w').write('rewritten')")
    project.write("version.py", "first")
    first, second = copy_of(project), copy_of(project)
    assert (first / "version.py").samefile(second / "version.py")
    assert not (first / "version.py").samefile("version.py")
    job = expcompile.load("x.yaml").submit("local")
    job.result()
    assert (first / "version.py").read_text() == Path("version.py").read_text() == "first"
    assert Path(job.stderr().split()[-1]).read_text() == "rewritten"


def test_a_copy_is_no_more_open_than_its_source(project):
    project.write("keys/load.py", "").parent.chmod(0o700)
    project.write(".env", "TOKEN=X").chmod(0o600)
    shared = project.write("shared.py", "")
    copy_of(project)
    shared.chmod(0o600)
    copy = copy_of(project)
    assert [(copy / name).stat().st_mode & 0o077 for name in ("keys", ".env", "shared.py")] == [0, 0, 0]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file to any group")
def test_a_copy_is_not_opened_to_another_group(project):
    secret = project.write("secret.py", "")
    secret.chmod(0o640)
    os.chown(secret, -1, os.getegid() + 1)
    assert (copy_of(project) / "secret.py").stat().st_mode & 0o077 == 0
