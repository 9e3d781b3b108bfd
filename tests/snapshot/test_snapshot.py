"""What was submitted is what runs."""

import json
import os
import shutil
from pathlib import Path

import pytest
from project import sh, until

import expcompile

GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
SHOW = "import lib\nprint('{}', lib.VERSION, open('data/x').read(), open('ds.json').read())\n"
# A job waits here until the test has made its edits, as it would wait in a queue.
GATE = "env: {setup: ['until [ -e go ]; do sleep 0.05; done']}\n"
ALONE = "num_gpus: 0, local: {constrain_total: false}"
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "lib" else None
sys.meta_path.insert(0, Finder)
"""


def commit():
    sh(*GIT, "add", "-A")
    sh(*GIT, "commit", "-qm", "work", "--allow-empty")
    return sh("git", "rev-parse", "HEAD").stdout.strip()


def held(project, launch, rest="", overrides=()):
    project.write("x.yaml", f"launch: {{{ALONE}, {launch}}}\n{GATE}{rest}")
    return expcompile.load("x.yaml", overrides).submit("local")


def released(project, job):
    project.write("go", "")
    job.result()
    return job.stdout()


def run(project, launch, code=0):
    project.write("x.yaml", f"launch: {{{ALONE}, {launch}}}")
    return project.quick("run", "--detach", "x.yaml") and finish(project, code)


def finish(project, code=0):
    project.quick("wait", code=code)
    return "".join(log.read_text() for log in project.runs()[-1].glob("log.out"))


def record(project):
    return json.loads((project.runs()[-1] / "record.json").read_text())


@pytest.fixture
def library(project, monkeypatch):
    """A project with a package under src/, and a venv in which it can be installed. Gives its site-packages."""
    project.write("data/x", "data")
    project.write("ds.json", "2")
    project.write("src/lib/__init__.py", "from lib.inner import VERSION")
    project.write("src/lib/inner.py", "VERSION = 'submitted'")
    project.write("app/main.py", SHOW.format("old"))
    sh("python", "-m", "venv", "--without-pip", "venv")
    monkeypatch.setenv("PATH", f"{project.path}/venv/bin:{os.environ['PATH']}")
    packages = next(project.path.glob("venv/lib/*/site-packages"))
    (packages / "lib.pth").write_text(f"{project.path}/src\n")
    return packages


def edit(project):
    project.write("src/lib/__init__.py", "VERSION = 'edited'")
    project.write("src/lib/inner.py", "VERSION = 'edited'")
    project.write("app/main.py", SHOW.format("new"))
    project.write("ds.json", "3")
    project.write("data/x", "more data")


@pytest.mark.cluster
@pytest.mark.parametrize("program", ["script: app/main.py", "module: app.main"])
def test_a_held_job_runs_the_code_as_it_was(project, library, program):
    project.write("x.yaml", f"launch: {{num_gpus: 0, {program}}}\nslurm: {{hold: true}}")
    job = expcompile.load("x.yaml").submit()
    edit(project)
    sh("scontrol", "release", job.job_id)
    job.result()
    assert job.stdout() == "old submitted more data 2\n"


@pytest.mark.parametrize(
    "program",
    [
        "command: [python, app/main.py]",
        "command: [bash, go.sh]",
        "command: [./go.sh]",
        "script: link.py",
        "script: app/main.py, wrapper: [env, PYTHONPATH=src]",
    ],
)
def test_the_program_is_frozen_however_it_is_started(project, library, program):
    project.write("go.sh", "#!/bin/bash\nexport PYTHONPATH=src\npython -u app/main.py", executable=True)
    Path("link.py").symlink_to("app/main.py")
    job = held(project, program)
    edit(project)
    project.write("go.sh", "echo edited")
    assert released(project, job) == "old submitted more data 2\n"


@pytest.mark.each_python
@pytest.mark.parametrize("way", ["finder", "PYTHONPATH", "sys.path"])
def test_no_way_of_importing_beats_the_copy(project, library, monkeypatch, way):
    (library / "lib.pth").write_text("import finder\n" if way == "finder" else "")
    (library / "finder.py").write_text(FINDER.format(f"{project.path}/src/lib/__init__.py"))
    if way == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", "src")
    if way == "sys.path":
        project.write("app/main.py", "import sys; sys.path.append('src')\n" + SHOW.format("old"))
    job = held(project, "script: app/main.py")
    edit(project)
    assert released(project, job) == "old submitted more data 2\n"


def test_a_folder_of_the_project_hides_no_installed_package(project, library):
    project.write("json/__init__.py", "raise SystemExit('shadowed')")
    project.write("app/main.py", "import json, sitecustomize; print(sitecustomize.OWN)")
    project.write("src/sitecustomize.py", "OWN = 'still run'")
    job = held(project, "script: app/main.py", overrides=["env.vars.PYTHONPATH=src"])
    assert released(project, job) == "still run\n"


def test_a_job_survives_the_loss_of_its_files_and_sources_the_submitted_set_up(project, library):
    project.write("env.sh", "echo old set-up")
    setup = ["env.setup=['until [ -e go ]; do sleep 0.05; done', 'source env.sh']"]
    job = held(project, "script: app/main.py", overrides=setup)
    sh("rm", "-r", "app", "src/lib", "ds.json", "env.sh")
    assert released(project, job) == "old set-up\nold submitted data 2\n"


@pytest.mark.hydra
def test_an_app_gets_the_ignored_config_and_the_file_that_it_names(project):
    app = """
        import hydra
        @hydra.main("configs", "train", version_base=None)
        def main(cfg): print(cfg.weight_decay, cfg.deepspeed, open(cfg.deepspeed).read())
        main()
    """
    project.write("app.py", app)
    defaults = "defaults: [_self_, {optional local: default}, {optional late: default}]"
    project.write("configs/train.yaml", f"{defaults}\nweight_decay: 0.0\ndeepspeed: data/ds.json")
    project.write("configs/local/default.yaml", "# @package _global_\nweight_decay: 0.123")
    project.write("data/ds.json", "stage2")
    project.write(".gitignore", "configs/local\ndata")
    sh("git", "init", "-q")
    job = held(project, "script: app.py")
    for name in ("local", "late"):
        project.write(f"configs/{name}/default.yaml", "# @package _global_\nweight_decay: 0.9")
    project.write("data/ds.json", "stage3")
    assert released(project, job) == "0.123 data/ds.json stage2\n"
    assert "ds.json has changed" in job.stderr()


def test_another_program_gets_the_submitted_input_and_writes_its_output_in_place(project):
    project.write("in.json", "old")
    project.write("sum.json", "stale")
    job = held(project, "command: [sort, in.json, --output=sum.json]")
    project.write("in.json", "new")
    released(project, job)
    assert Path("sum.json").read_text() == "old\n"


def test_waiting_points_run_the_submitted_code_and_status_says_when_a_retry_did_not(project):
    program = "import sys\nprint('{}')\nsys.exit({})"
    project.write("train.py", program.format("old", "sys.argv[1] == '2'"))
    job = held(project, "script: train.py, args: ['${n}'], config_style: none, sweep: {grid: {n: [1, 2]}}", "n: 0")
    project.write("train.py", program.format("new", 0))
    project.write("go", "")
    finish(project, code=1)
    logs = sorted(job.run_dir.glob("points/*/log.out"))
    assert [log.read_text() for log in logs] == ["old\n", "old\n"]
    assert "different code" not in project.quick("status", job.run_dir, code=None).stdout
    project.quick("retry", "--detach")
    finish(project)
    assert sorted(log.read_text() for log in logs) == ["new\n", "old\n"]
    first, second = record(project)["code_versions"]
    assert (first["attempt"], second["attempt"]) == (1, 2)
    said = project.quick("status", job.run_dir).stdout
    assert "different code" in said
    assert first["digest"] in said and second["digest"] in said
    assert [version["tasks"] for version in project.status()["different_code"]] == [1, 1]


@pytest.mark.cluster
def test_a_retry_leaves_the_points_that_still_wait_their_code(project):
    project.write("train.py", "print('old'); raise SystemExit(1)")
    project.write("x.yaml", "launch: {num_gpus: 0, sweep: {grid: {n: [1, 2]}}}\nslurm: {hold: true}\nn: 0")
    first, second = expcompile.load("x.yaml").submit_sweep()
    sh("scontrol", "release", first.job_id)
    until(first.done)
    project.write("train.py", "print('mended')")
    project.quick("retry")
    sh("scontrol", "release", ",".join(job["id"] for job in record(project)["attempts"][-1]["jobs"]), check=False)
    finish(project, code=1)
    assert (first.stdout(), second.stdout()) == ("mended\n", "old\n")


def test_a_printed_script_runs_in_place_unless_it_asks_for_a_copy(project, library):
    project.write("x.yaml", "launch: {num_gpus: 0, module: app.main}")
    plain, frozen = (project.quick("script", "x.yaml", *more).stdout for more in ([], ["launch.snapshot=true"]))
    assert "snapshot_" not in plain
    assert frozen == project.quick("script", "x.yaml", "launch.snapshot=true").stdout
    edit(project)
    assert sh("bash", "-c", plain).stdout == "new edited more data 3\n"
    assert sh("bash", project.write("x.sh", frozen.encode())).stdout == "old submitted more data 2\n"


@pytest.mark.parametrize(("setting", "retried"), [("null", "mended"), ("false", "mended"), ("true", "broken")])
def test_retry_takes_the_mended_code_unless_the_file_pins_it(project, setting, retried):
    project.write("train.py", "print('broken'); raise SystemExit(1)")
    run(project, f"snapshot: {setting}", code=1)
    assert Path("outputs/.snapshots").exists() == (setting != "false")
    project.write("train.py", "print('mended')")
    project.quick("retry", "--detach")
    assert finish(project, code=None) == f"{retried}\n"


def test_git_in_the_copy_names_the_submitted_commit(project):
    program = """
        import os, subprocess
        for folder in (os.path.dirname(__file__), os.environ["WANDB_GIT_ROOT"]):
            asked = "git rev-parse HEAD --abbrev-ref HEAD; git remote get-url origin; git status --porcelain"
            subprocess.run(asked, shell=True, cwd=folder)
            subprocess.run(["git", "-C", folder, "rev-parse", "HEAD"])
    """
    project.write("train.py", program)
    project.write("edited.py", "")
    project.write("data/tracked.csv", "")
    sh("git", "init", "-qb", "work")
    sh("git", "remote", "add", "origin", "git@example.org:lab/project.git")
    submitted = commit()
    project.write("edited.py", "1")
    job = held(project, "script: train.py")
    assert commit() != submitted
    answers = f"{submitted}\nwork\ngit@example.org:lab/project.git\n M edited.py\n{submitted}\n"
    assert released(project, job) == answers * 2
    assert record(project)["git"] == {"commit": submitted, "dirty": True}


def test_a_script_started_by_hand_records_the_commit(project):
    project.write("x.yaml", "launch: {num_gpus: 0}")
    sh("git", "init", "-q")
    submitted = commit()
    sh("bash", "-c", project.quick("script", "x.yaml").stdout)
    project.quick("status")
    assert record(project)["git"] == {"commit": submitted, "dirty": False}


WRITER = """
    import pathlib, sys
    here = pathlib.Path(sys.argv[0]).parent
    count = here / "count.json"
    count.write_text(str(int(count.read_text()) + 1))
    (here / "logs/deep").mkdir(parents=True, exist_ok=True)
    (here / "logs/deep" / count.read_text()).write_text((here / "data/x").read_text())
    (here / "new.yaml").write_text(count.read_text())
    sys.exit(1)
"""


def test_what_is_written_beside_the_code_reaches_the_project_and_is_not_taken_for_code(project):
    project.write("train.py", WRITER)
    project.write("count.json", "0")
    project.write("data/x", "data")
    digests = []
    for _ in range(3):
        run(project, "script: train.py", code=1)
        until(lambda: not project.processes())
        digests.append(record(project)["code_versions"][0]["digest"])
    shutil.rmtree("outputs")
    assert (Path("count.json").read_text(), Path("new.yaml").read_text()) == ("3", "3")
    assert {path.name: path.read_text() for path in Path("logs/deep").iterdir()} == dict.fromkeys("123", "data")
    assert digests[1] == digests[2]


def test_neither_an_edit_nor_the_output_that_meets_it_is_lost(project):
    project.write("train.py", "import pathlib; pathlib.Path(__file__).with_name('p.json').write_text('output')")
    project.write("p.json", "first")
    job = held(project, "script: train.py")
    project.write("p.json", "edited")
    released(project, job)
    assert Path("p.json").read_text() == "edited"
    assert Path(job.stderr().split()[-1]).read_text() == "output"


def test_stages_pass_files_on_whether_they_look_beside_their_code_or_in_the_working_folder(project):
    project.write("sets/text/prepare.py", "open(__file__.replace('prepare.py', 'train.bin'), 'w').write('tokens')")
    tune = "import os; open('tmp', 'w').write(open('sets/text/train.bin').read()); os.replace('tmp', 'p.json')"
    project.write("tune.py", tune + "; os.mkdir('made'); open('made/x', 'w').write('!')")
    project.write("train.py", "print(open('p.json').read() + open(__file__.replace('train.py', 'made/x')).read())")
    project.write("p.json", "stale")
    stages = "{name: a, script: sets/text/prepare.py, creates: sets/text/train.bin}, {name: b, script: tune.py}"
    run(project, f"stages: [{stages}, {{name: c, script: train.py}}]")
    assert (project.runs()[0] / "stages/c/log.out").read_text() == "tokens!\n"


def test_what_a_killed_task_wrote_is_there_for_its_retry(project):
    program = """
        import os, pathlib, signal, sys
        saved = pathlib.Path(sys.argv[0]).with_name("ckpt")
        if not saved.exists():
            saved.mkdir()
            os.killpg(0, signal.SIGKILL)
    """
    project.write("train.py", program)
    run(project, "script: train.py", code=1)
    assert (Path(project.quick("status").stdout.split(" are in ")[1].split()[0] + str(project.path)) / "ckpt").is_dir()
    project.write("mended.py", "")
    project.quick("retry", "--detach")
    finish(project)
    assert Path("ckpt").is_dir() and not Path("ckpt").is_symlink()


@pytest.mark.each_python
def test_a_module_that_the_job_writes_anew_is_imported_as_written(project):
    project.write("train.py", "with open('made.py', 'w') as file: file.write('print(\"fresh\")')\nimport made")
    project.write("made.py", "print('stale')")
    assert run(project, "script: train.py") == "fresh\n"


def test_a_waiting_job_reads_what_an_earlier_job_wrote(project):
    project.write("p.json", "stale")
    project.write("train.py", "print(open('p.json').read())")
    project.write("tune.py", "open('p.json', 'w').write('tuned')")
    job = held(project, "script: train.py")
    run(project, "script: tune.py")
    assert released(project, job) == "tuned\n"


def test_the_passes_of_a_shell_file_run_the_submitted_code(project):
    project.write("train.py", "print('old')")
    blocks = ("setup\nuntil [ -e go ]; do sleep 0.05; done", "loop\nfor n in 1; do", "main\npython train.py", "\ndone")
    project.write("x.sh", "".join(f"##### {block}\n#####\n" for block in blocks))
    project.quick("run", "--detach", "x.sh", "launch.num_gpus=0", "launch.local.constrain_total=false")
    project.write("train.py", "print('new')")
    project.write("go", "")
    finish(project)
    assert [log.read_text() for log in project.runs()[0].glob("points/*/log.out")] == ["old\n"]


HOUSEKEEPER = """
    import os, pathlib, pickle, shutil, sys
    here = pathlib.Path(sys.argv[0]).resolve().parent
    print(sorted(str(path.relative_to(here)) for path in (here / "data").rglob("*.jpg")))
    print(sorted(name for _, _, names in os.walk(here / "data") for name in names))
    print(len(list(pathlib.Path().rglob("*.jpg"))), sum(names.count("a.jpg") for _, _, names in os.walk("outputs")))
    shutil.rmtree(here / "plots")
    (here / "plots").mkdir()
    (here / "plots/new.png").write_text("")
    (here / "stale.ckpt").unlink()
    os.rename(here / "model.pt", here / "model_old.pt")
    (here / "model.pt").write_text((here / "model_old.pt").read_text() + "2")
    pickle.loads(pickle.dumps([open, os.remove, os.replace, os.scandir, os.path.islink, shutil.rmtree]))
    print(shutil.rmtree.avoids_symlink_attacks)
"""


@pytest.mark.each_python
def test_a_program_does_to_its_data_what_it_would_do_in_place(project):
    def outcome(place, snapshot):
        for name in ("data/prepare.py", "data/cats/deep/a.jpg", "data/b.jpg", "plots/old.png", "stale.ckpt"):
            project.write(f"{place}/{name}", "")
        project.write(f"{place}/model.pt", "1")
        said = run(project, f"script: {project.write(f'{place}/train.py', HOUSEKEEPER)}, snapshot: {snapshot}")
        files = (path for path in Path(place).rglob("*") if path.is_file())
        return said, {str(path.relative_to(place)): path.read_text() for path in files}

    in_place = outcome("plain", "false")
    shutil.rmtree("plain")
    assert outcome("copied", "null") == in_place


TWO_WAYS = """
    import inspect, multiprocessing, os, pathlib, shutil, sys, lib
    here = pathlib.Path(__file__).resolve().parent
    def places():
        print(*map(os.path.relpath, (__file__, inspect.getfile(places), lib.__file__, *lib.__path__)), flush=True)
    if __name__ == "__main__":
        assert "/.snapshots/" in sys.argv[0]  # for MLflow
        (here / "logs").mkdir()
        open("logs/a", "w").write("a")
        open("b", "w").write("b")
        shutil.copytree(here, "kept", symlinks=True, ignore=shutil.ignore_patterns("outputs", "kept"))
        print((here / "logs/a").read_text(), (here / "b").read_text(), os.path.islink("kept/data"))
        print(lib.caller(), lib.own_caller(), "edited" in inspect.getsource(lib), (here / "ds.json").read_text())
        places()
        (worker := multiprocessing.get_context("spawn").Process(target=places)).start()
        worker.join()
"""


@pytest.mark.each_python
@pytest.mark.parametrize("program", ["script: main.py", "module: main"])
def test_a_path_beside_the_code_and_a_relative_one_reach_the_same_file(project, program):
    project.write("main.py", TWO_WAYS)
    lib = "import inspect\ndef caller(): return inspect.getmodule(inspect.stack()[1].frame).__name__"
    project.write("lib/__init__.py", lib + "\ndef own_caller(): return caller()")
    project.write("data/x", "data")
    project.write("ds.json", "2")
    job = held(project, program)
    for name in ("main.py", "lib/__init__.py", "ds.json"):
        project.write(name, "edited")
    places = "main.py main.py lib/__init__.py lib\n"  # joblib and Numba keep their caches by these
    assert released(project, job) == "a b False\n__main__ lib False 2\n" + places * 2


def test_a_package_that_the_job_makes_is_imported(project):
    project.write("train.py", "import os\nos.system('mkdir made && echo \"print(1)\" > made/x.py')\nimport made.x")
    assert run(project, "script: train.py") == "1\n"


def test_a_package_that_is_added_while_the_job_waits_hides_no_module(project):
    project.write("train.py", "import utils, colorsys")
    project.write("utils.py", "print('submitted')")
    project.write("x.yaml", "launch: {num_gpus: 0, script: train.py, snapshot: true}")
    script = project.quick("script", "x.yaml").stdout
    os.remove("utils.py")
    for name in ("utils", "colorsys"):
        project.write(f"{name}/__init__.py", "print('added')")
    os.utime(".", (2**32, 2**32))  # however coarse the clock
    assert sh("bash", "-c", script).stdout == "submitted\n"


def test_an_optional_config_that_is_added_beside_the_code_is_not_found(project):
    program = """
        import pathlib
        here = pathlib.Path(__file__).parent
        pathlib.Path("own.yaml").touch()
        print(*(name for name in ("local.yaml", "own.yaml", "data.json") if (here / name).exists()))
    """
    project.write("train.py", program)
    project.write("x.yaml", "launch: {num_gpus: 0, script: train.py, snapshot: true}")
    script = project.quick("script", "x.yaml").stdout
    for name in ("local.yaml", "data.json"):
        project.write(name, "")
    assert sh("bash", "-c", script).stdout == "own.yaml data.json\n"


def test_a_linked_package_stays_the_one_that_was_submitted(project):
    for version in "12":
        project.write(f"v{version}/__init__.py", "")
        project.write(f"v{version}/inner.py", f"print({version})")
    project.write("train.py", "import lib.inner")
    Path("lib").symlink_to("v1")
    job = held(project, "script: train.py")
    sh("ln", "-sfT", "v2", "lib")
    assert released(project, job) == "1\n"


def test_import_hooks_work_on_the_project_s_modules(project):
    program = """
        import importlib.machinery, os
        class Loader(importlib.machinery.SourceFileLoader):
            def source_to_code(self, data, path): return compile(data + b"; print('hooked')", path, "exec")
        exec(Loader("lib", "lib.py").get_code("lib"))
        print(os.path.relpath(importlib.machinery.PathFinder.find_spec("lib").origin))  # as pytest finds its tests
    """
    project.write("train.py", program)
    project.write("lib.py", "pass")
    assert run(project, "script: train.py") == "hooked\nlib.py\n"


def test_every_batch_of_a_hydra_sweep_runs_the_same_code(project):
    app = """
        import ctypes, hydra
        @hydra.main(version_base=None)
        def main(cfg):
            import lib
            with open("seen", "a") as file: file.write(lib.VERSION)
            ctypes.CDLL("libc.so.6").rename(b"edited.txt", b"lib.py")  # unseen, as if it were the user's edit
        main()
    """
    project.write("app.py", app)
    project.write("lib.py", "VERSION = 'old'")
    project.write("edited.txt", "VERSION = 'new'")
    launcher = ["hydra/launcher=expcompile", "hydra.launcher.cluster=local", "hydra.launcher.launch.num_gpus=0"]
    launcher += ["hydra.launcher.launch.local.constrain_total=false", "hydra.sweeper.max_batch_size=1"]
    sh("python", "app.py", "-m", "+n=1,2", *launcher)
    assert (len(project.runs()), Path("seen").read_text()) == (2, "oldold")


def test_a_sweep_over_files_gives_another_program_the_submitted_ones(project):
    for name in "ab":
        project.write(f"data/{name}.json", name)
    job = held(project, "command: [cat, '${f}'], sweep: {grid: {f: [data/a.json, data/b.json]}}", "f: none")
    project.write("data/a.json", "new")
    project.write("go", "")
    finish(project)
    assert sorted(log.read_text()[0] for log in job.run_dir.glob("points/*/log.out")) == ["a", "b"]


def test_a_script_whose_path_the_job_fills_in_is_frozen_too(project, monkeypatch):
    for name in "ab":
        project.write(f"{name}/train.py", f"print('{name}')")
    monkeypatch.setenv("PART", "a")
    job = held(project, "script: '${PART}/train.py'", overrides=["env.vars.PART=b"])
    project.write("b/train.py", "print('edited')")
    assert released(project, job) == "b\n"


@pytest.mark.parametrize("folder", [".", "a:b", "it's $here"])
def test_any_output_folder_will_do(project, library, folder):
    digests = set()
    for _ in range(2):
        project.write("x.yaml", f"launch: {{{ALONE}, module: app.main, output_dir: {json.dumps(folder)}}}\n{GATE}")
        job = expcompile.load("x.yaml").submit("local")
        digests.add(json.loads((job.run_dir / "record.json").read_text())["code_versions"][0]["digest"])
    edit(project)
    assert released(project, job) == "old submitted more data 2\n"
    assert len(digests) == 1  # a run folder is no code
