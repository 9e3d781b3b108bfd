import os
import sys
import threading

import pytest
from project import DEMOS, until

import expcompile
from expcompile import ConfigError, UsageError
from expcompile.cli import ui
from expcompile.ui import project_files, run_data
from expcompile.ui.draft import Confirmation, Draft, WouldOverwrite

FILE = "launch: {script: train.py, num_gpus: 0} # mine\nlr: 0.1\n"


@pytest.fixture
def draft(project):
    project.write("a.yaml", FILE)
    draft = Draft()
    draft.open("a.yaml")
    return draft


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "theirs.yaml").write_text("theirs: 1\n")
    return folder


def test_nothing_is_opened_or_saved_outside_the_project(project, draft, outside):
    (project.path / "link.yaml").symlink_to(outside / "theirs.yaml")
    (project.path / "door").symlink_to(outside)
    names = [f"{outside}/theirs.yaml", f"../{outside.name}/theirs.yaml", "link.yaml", "door/theirs.yaml", "a\0.yaml"]
    for name in [*names, "door/new.yaml"]:
        with pytest.raises(UsageError, match="outside the project"):
            draft.open(name)
        with pytest.raises(UsageError, match="outside the project"):
            draft.save(name, overwrite=True)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"theirs.yaml": "theirs: 1\n"}
    assert (draft.name, draft.yaml.text) == ("a.yaml", FILE)


def test_a_demo_is_not_copied_through_a_link_that_leaves_the_project(project, outside):
    (project.path / "demo_configs").symlink_to(outside)
    with pytest.raises(UsageError, match="outside the project"):
        project_files.copy_demo("single.yaml")
    assert os.listdir(outside) == ["theirs.yaml"]


def test_only_yaml_files_are_opened_or_saved(project, draft):
    os.mkfifo(project.path / "pipe.yaml")
    for name in ("train.py", "pipe.yaml", ""):
        with pytest.raises(UsageError, match=r"not a \.yaml"):
            draft.save(name, overwrite=True)
    with pytest.raises(ConfigError, match=r"Did you mean `a\.yaml`"):
        draft.open("aa.yaml")


def test_saving_never_replaces_unseen_text_unasked(project, draft):
    project.write("b.yaml", "other: 1\n")
    with pytest.raises(WouldOverwrite, match="already exists"):
        draft.save("b.yaml")
    project.write("a.yaml", FILE + "more: 1\n").chmod(0o664)
    with pytest.raises(WouldOverwrite, match="changed on disk"):
        draft.save("a.yaml")
    draft.save("a.yaml", overwrite=True)
    assert (project.path / "a.yaml").read_text() == FILE
    assert (project.path / "a.yaml").stat().st_mode & 0o777 == 0o664


def test_every_demo_compiles_where_it_is_copied_and_an_edited_copy_is_kept(project):
    project.write("demo_configs/single.yaml", "launch: {script: programs/fit_line.py}\nmine: 1\n")
    for name in (path.name for path in DEMOS.glob("*.yaml")):
        draft = Draft()
        draft.open(project_files.copy_demo(name))
        assert draft.compiled().experiment
        assert "missing-path" not in [problem.code for problem in draft.compiled().problems]
    assert "mine" in project_files.read("demo_configs/single.yaml")


def test_the_list_of_files_leaves_out_what_is_generated(project):
    for name in ("deep/b.yml", "a.yaml", "outputs/x/c.yaml", ".git/c.yaml", "env/pyvenv.cfg", "env/lib/c.yaml"):
        project.write(name, "a: 1")
    assert project_files.experiments() == ["a.yaml", "deep/b.yml"]


def test_the_form_writes_under_the_wrapper(project, draft):
    draft.yaml.replace("expcompile:\n  launch: {script: train.py}\nenv: cartpole\n")
    draft.change(["env", "conda_env"], "rl")
    assert draft.compiled().experiment.env_args().split() == ["rl"]
    assert draft.yaml.text.endswith("\nenv: cartpole\n")


def test_confirming_many_times_at_once_starts_one_run(project, draft):
    launch = Confirmation(draft.compiled().experiment, "local")
    clicks = [threading.Thread(target=launch.confirm) for _ in range(4)]
    for click in clicks:
        click.start()
    for click in clicks:
        click.join()
    assert launch.error == ""
    assert launch.run.wait().state == "COMPLETED"
    assert (len(project.runs()), len(project.calls())) == (1, 1)


def test_the_end_of_a_huge_log_is_read_as_a_terminal_would_show_it(tmp_path):
    with open(tmp_path / "log.out", "wb") as log:
        log.seek(1 << 30)
        log.write(b"\n" * 1000 + b"10%\r50%\r100%\nbad \xff byte\r\n")
    lines = run_data.end_of_log(None, str(tmp_path), "log.out").split("\n")
    assert (len(lines), lines[-2:]) == (run_data.LOG_LINES, ["100%", "bad \ufffd byte"])


def test_without_the_extra_the_command_says_how_to_install_it(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "streamlit", None)
    assert not ui.find_spec("streamlit")
    assert 'pip install ".[ui]"' in project.quick("ui", code=2).stderr


def test_a_bad_file_or_port_is_refused_before_anything_listens(project, outside, need):
    need("streamlit")
    assert "outside the project" in project.quick("ui", outside / "theirs.yaml", code=2).stderr
    assert "no such file" in project.quick("ui", "absent.yaml", code=2).stderr
    assert "0 to 65535" in project.quick("ui", "--port", 70000, code=2).stderr


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        *((text, ["1e-3", "1e-2"]) for text in ("1e-3, 1e-2", "[1e-3, 1e-2]", "1e-3 1e-2", "[1e-3 1e-2]", "1e-3;1e-2")),
        ("'a b' c", ["a b", "c"]),
        ("[1, 2] [3]", ["[1,2]", "[3]"]),
        ("[[1, 2]]", ["[1,2]"]),
        ("range(0, 2)", ["0", "1"]),
    ],
)
def test_a_sweep_box_takes_values_as_people_type_them(project, draft, need, typed, values):
    need("streamlit")
    from expcompile.advice import form

    path = ["launch", "sweep", "grid", "lr"]
    for _ in range(2):  # the box then shows them in its own way, which must mean the same
        draft.change(path, form.values_to_yaml(typed))
        assert list(draft.compiled().experiment.points().values()) == [f"lr={value}" for value in values]
        typed = form.values_as_typed(draft.written(path))


@pytest.mark.parametrize(
    "text",
    [
        "launch: {script: train.py, workdir: data, site: ./mine.yaml}  # kept",
        "launch:\n  stages:  # kept\n  - name: a\n    script: train.py\n  - {name: b, script: ./train.py, workdir: .}",
        "lr: 1  # kept",
    ],
)
def test_a_file_saved_into_another_folder_runs_the_same_program(project, text):
    project.write("data/x", "")
    project.write("mine.yaml", "format: 1")
    draft = Draft()
    draft.begin("a.yaml", text)
    before = draft.compiled().experiment
    draft.save("deep/er/still/a.yaml")
    after = expcompile.load("deep/er/still/a.yaml")
    assert after.command(write=False) == before.command(write=False)
    assert [step.config.program.workdir for step in after.plan.launch_plans] == [
        step.config.program.workdir for step in before.plan.launch_plans
    ]
    assert draft.is_saved and "# kept" in draft.yaml.text


def test_a_file_that_was_written_for_the_folder_is_saved_as_it_is(project):
    draft = Draft()
    draft.begin("a.yaml", "launch: {script: ../train.py}\n")
    (project.path / "configs").mkdir()
    draft.save("configs/a.yaml")
    assert project_files.read("configs/a.yaml") == "launch: {script: ../train.py}\n"


def test_runs_that_differ_only_in_a_variable_are_shown_to_differ(project, monkeypatch):
    project.write("a.yaml", "launch: {command: echo, num_gpus: 0, args: ['${oc.env:LR,1}']}")
    first = expcompile.load("a.yaml").start("local")
    monkeypatch.setenv("LR", "0.5")
    second = expcompile.load("a.yaml").start("local")
    for run in (first, second):
        run.wait()
    second._run.record = second._run.record._replace(
        env_read={**second._run.record.env_read, "HF_TOKEN": "kept by an older version"}
    )
    difference = second.diff(first)
    assert "-# variable: LR is not set\n+# variable: HF_TOKEN is hidden\n+# variable: LR=0.5" in difference


def test_resume_does_only_what_its_dialog_showed(project, need):
    need("streamlit")
    from streamlit.testing.v1 import AppTest

    def page():
        import expcompile
        from expcompile.ui.resume_dialog import confirm_resume

        confirm_resume(expcompile.find_run(), 1)

    text = "launch: {num_gpus: 0, snapshot: false, command: [echo, '${n}']}\nn: "
    (run := expcompile.load(project.write("a.yaml", text + "1")).start("local")).wait()
    app = AppTest.from_function(page, default_timeout=120).run()
    assert "already finished" in app.text[-1].value
    project.write("a.yaml", text + "2")
    app.button[0].click().run()
    assert expcompile.Run(run).attempts == 1 and "has changed" in app.session_state["notice"][1]


def test_a_run_that_its_user_has_confirmed_is_shown_so(project, monkeypatch):
    monkeypatch.setattr(run_data, "_FRESH_SECONDS", 0)
    (run := expcompile.load({"launch": {"num_gpus": 0, "command": ["true"]}}).start("local")).wait()
    status = run.path / "status.txt"
    status.write_text((ended := status.read_text()).replace("=COMPLETED", "=RUNNING"))
    project.write(run.path / "exit_unknown", "")
    until(lambda: run.status().state == "UNCONFIRMED")
    assert run_data.all_statuses()[0][0].state == "UNCONFIRMED"
    status.write_text(ended)
    assert run_data.all_statuses()[0][0].state == "COMPLETED"
