"""Runs that are started, followed, retried and pulled through a real OpenSSH server."""

import json
import pickle
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from project import sh, until

import expcompile
from expcompile.remote.experiment import RemoteExperiment

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("on_host")]


def test_a_two_node_job_is_submitted_followed_retried_and_pulled(laptop):
    assert sh("ssh", "lab", "ls", laptop.path.parent, check=False).stderr.endswith("Permission denied\n")
    laptop.set_words("first", broken="0.5")
    wanted = "launch.num_nodes=2", "launch.launcher=srun", "+lr=0.5"
    done = laptop.cli("submit", "x.yaml", *wanted, "--on", "lab", "--follow", code=1)
    assert re.match(r"Submitted batch job \d+\nRun folder: ", done.stdout)
    assert "first --lr 0.5 on node" in done.stdout
    run = re.search(r"the run is (lab:\S+)", done.stderr)[1]
    assert f"Then: expcompile retry {run}\n" in done.stderr
    assert re.search(rf"(?m)^{run} +FAILED ", laptop.cli("status").stdout)

    laptop.set_words("mended")
    assert f"{run} COMPLETED" in laptop.cli("retry", "--wait").stderr
    assert len(set(re.findall(r"mended --lr 0.5 on (node\d)", laptop.cli("logs").stdout))) == 2
    assert laptop.cli("logs", run, "--rank", 1).stdout.count("mended") == 1
    assert len(laptop.jobs()) == 2

    folder = laptop.path / laptop.cli("pull").stdout.strip()
    assert folder == laptop.path / "outputs/lab" / run.partition(":")[2]
    assert "mended" in (folder / "ranks/1.out").read_text()
    assert "broken" in (folder / "attempts/1/log.err").read_text()
    assert (folder / "config.yaml").read_text() == (laptop.path / "x.yaml").read_text()
    assert [(one["run"], one["host"], one["state"]) for one in json.loads(laptop.cli("status", "--json").stdout)] == [
        (run, "lab", "COMPLETED")
    ]


def test_a_sweep_and_a_pipeline_are_submitted_followed_retried_and_pulled(laptop):
    laptop.set_words("first", broken="2")
    sweep = "lab:" + laptop.submit("-m", "+n=1,2")["run"]
    stages = "[{name: a, args: ['1']}, {name: b, args: ['2']}]"
    laptop.write("p.yaml", f"launch: {{script: train.py, config_style: none, num_gpus: 0, stages: {stages}}}")
    done = laptop.cli("submit", "p.yaml", "--on", "lab", "--follow", code=1)
    assert "first 1 on node" in done.stdout
    assert re.search(r"Next: expcompile logs lab:p_\S+ --stage b", done.stderr)
    laptop.cli("wait", laptop.name, code=1)
    assert re.search(r"n=1 +COMPLETED.*\n.*n=2 +FAILED", laptop.cli("status", sweep).stdout)

    laptop.set_words("mended")
    laptop.cli("retry", sweep)
    laptop.cli("retry", "p", "--wait")
    followed = laptop.cli("logs", "-f", sweep).stdout
    assert re.findall(r"(\w+) --n (\d)", followed) == [("first", "1"), ("mended", "2")]
    assert f"==> {sweep}/points/" in followed
    assert "GPU-hours" in laptop.cli("usage", sweep).stdout  # any command about a run goes to its host
    laptop.cli("pull", sweep), laptop.cli("pull", "p")
    logs = [path.read_text().split()[0] for path in laptop.path.glob("outputs/lab/*/[ps]*/*/log.out")]
    assert sorted(logs) == ["first", "first", "mended", "mended"]
    assert "is on this machine" not in laptop.cli("pull", f"outputs/lab/{sweep[4:]}").stderr


def test_a_queued_job_keeps_its_code_and_a_resume_goes_to_its_host(laptop):
    laptop.write("lib/pyproject.toml", "")  # on the host, no git says that this is not the project's root
    laptop.write("lib/main.py", "import pathlib; print((pathlib.Path(__file__).parent / '../note.txt').read_text())")
    laptop.write("note.txt", "as submitted")
    sh("bash", "-c", "git init -q && git add -A && git -c user.name=t -c user.email=t@example.org commit -qm code")
    started = laptop.submit("launch.script=lib/main.py", "slurm.hold=true")
    laptop.write("note.txt", "edited")
    laptop.cli("check", "x.yaml", "--on", "lab")
    assert (laptop.copy() / "note.txt").read_text() == "edited"
    sh("scontrol", "release", *started["jobs"])
    assert laptop.cli("logs", "-f", *started["jobs"]).stdout == "as submitted\n"
    record = json.loads(Path(started["folder"], "record.json").read_text())
    assert record["git"] == {"commit": sh("git", "rev-parse", "HEAD").stdout.strip(), "dirty": False}

    again = json.loads(laptop.cli("submit", "--resume", "+lr=2", "--json").stdout)
    assert again["folder"] == started["folder"]
    assert "cancelled" in laptop.cli("cancel").stderr
    assert laptop.status()["state"] == "CANCELLED"


def test_commands_run_in_the_login_shell_and_paths_of_the_project_lead_to_its_copy(laptop, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "Ab1" * 10)
    laptop.write("a b/it's.json", "{}")
    laptop.write("y.yaml", f"launch: {{script: train.py, config_style: flags}}\nspec: {laptop.path}/a b/it's.json\n")
    laptop.write(".expcompile/sites/mine.yaml", "description: of the project\n")
    overrides = "+out=${SCRATCH}/x", f"+token={secret}"
    printed = laptop.cli("sbatch", laptop.path / "y.yaml", *overrides, "--on", "lab", "-o", "scripts").stdout
    assert printed == "scripts/submit.sh\n"
    script = (laptop.path / "scripts/submit.sh").read_text()
    launch = shlex.split(re.search(r"(?s)# Launch\n(.*?)leave_snapshot", script)[1].replace("\\\n", ""))
    assert launch[2] == f"${{EXPCOMPILE_CODE}}{laptop.copy()}/train.py"
    assert launch[launch.index("--spec") + 1] == f"{laptop.copy()}/a b/it's.json"
    assert secret not in script

    explained = laptop.cli("explain", "x.yaml", "launch.output_dir=${SCRATCH}/runs", "--on", "lab").stdout
    assert f"{laptop.server.home}/scratch/runs" in explained
    assert "of the project" in laptop.cli("site", "list", "--on", "lab").stdout
    bad = laptop.cli("check", "-", "--on", "lab", input="launch: {num_gpu: 1}\n", code=2)
    assert "Did you mean `num_gpus`?" in bad.stdout
    assert not (laptop.path / "outputs").exists()  # nothing was started, so there is nothing to remember


def test_a_machine_without_a_scheduler_runs_it_detached(laptop):
    """The client is as bare as a Mac could be: no /proc, and no program but ssh."""
    bare = "unshare", "--mount", "sh", "-ec", f'mount -t tmpfs none /proc; PATH={laptop.ssh_folder} exec "$@"', "sh"
    bare += sys.executable, "-m", "expcompile"
    assert sh(*bare, "run", "x.yaml", "launch.args=[--gate]", "--on", "lab").stdout.startswith("Started process")
    laptop.link.drop()
    assert " RUNNING " in sh(*bare, "status").stdout
    laptop.cli("wait", "--timeout", 0, code=1)
    laptop.server.write("bin/open", "")
    assert sh(*bare, "logs", "-f").stdout.endswith("through the gate\n")
    assert "pulled" in sh(*bare, "pull").stderr
    for command in ("usage", "clean"):
        assert "the runs on lab are not included; for those, add --on lab" in laptop.cli(command).stderr


def test_pull_leaves_checkpoints_resumes_and_says_how_to_sync(laptop):
    program = """
        import os, pathlib
        run = pathlib.Path(os.environ["EXPCOMPILE_RUN_DIR"])
        wandb = pathlib.Path("wandb/offline-run-20260101_120000-a1")
        (run / "model.pt").write_bytes(os.urandom(6_000_000))
        (run / "scores.csv").write_text("loss,0.1")
        wandb.mkdir(parents=True), (wandb / "run-a1.wandb").write_text("history")
        print("wandb: wandb sync", wandb.resolve())
    """
    laptop.write("train.py", program)
    there = Path(json.loads(laptop.cli("run", "x.yaml", "--on", "lab", "--json").stdout)["folder"])
    laptop.cli("wait")
    done = laptop.cli("pull")
    folder = laptop.path / done.stdout.strip()
    assert (folder / "scores.csv").read_text() == "loss,0.1"
    assert "left 1 file (6.0 MB) on lab: model.pt." in done.stderr
    assert Path(shlex.split(done.stderr.partition("wandb sync ")[2])[0], "run-a1.wandb").read_text() == "history"

    laptop.link.drop_at["down"] = laptop.link.passed["down"] + 4_000_000  # ssh holds back 2 MB at most
    assert "pulled 1 file (6.0 MB)" in laptop.cli("pull", "--checkpoints").stderr
    assert not laptop.link.drop_at
    assert (folder / "model.pt").read_bytes() == (there / "model.pt").read_bytes()

    (there / "scores.csv").write_text("loss,0.05,longer")
    (there / "plots").mkdir(), (there / "plots/a.txt").write_text("a")
    (folder / "plots").symlink_to(laptop.path)
    assert "behind a link" in laptop.cli("pull", code=2).stderr
    assert not (laptop.path / "a.txt").exists()
    (folder / "plots").unlink()
    assert "pulled 2 files" in laptop.cli("pull").stderr
    assert (folder / "scores.csv").read_text() == "loss,0.05,longer"

    (folder / "scores.csv").write_text("loss,0.05,longer\nmy note")
    (folder / "plots/a.txt").write_text("mine"), (there / "plots/a.txt").write_text("newer")
    said = laptop.cli("pull").stderr
    assert "scores.csv was changed here, and stays" in said
    assert (folder / "scores.csv").read_text().endswith("my note")
    kept = folder / "plots" / re.search(r"plots/a.txt was changed here and on the host.* now (\S+)", said)[1]
    assert {path: path.read_text() for path in kept.parent.iterdir()} == {kept: "mine", folder / "plots/a.txt": "newer"}
    assert len(list(folder.rglob("*.mine-*"))) == 1


def test_of_several_hosts_the_one_that_would_start_first_gets_the_job(laptop):
    """Both names lead to the lab. The first one's login puts the start off, as a full queue would."""
    laptop.configure_ssh("Host lab\n  SetEnv LAB_DELAY=now+30days")
    laptop.server.write("bin/sbatch", '#!/bin/bash\nexec /usr/bin/sbatch ${LAB_DELAY:+--begin=$LAB_DELAY} "$@"\n')
    laptop.links["single"].is_down = True
    done = laptop.cli("submit", "x.yaml", "slurm.time=5", "--on", "single,lab,lab2")
    assert re.search(
        r"single: no: .* out of reach.*\n.*lab: would start in (29|30) d.*\n.*lab2: would start ", done.stderr
    )
    assert len(laptop.jobs()) == 1
    assert laptop.status()["host"] == "lab2"
    refused = laptop.cli("submit", "x.yaml", "slurm.partition=none", "--on", "lab,lab2", code=4)
    assert "none of lab, lab2 would take the job" in refused.stderr


def test_from_python(laptop):
    with pytest.raises(expcompile.ConfigError) as bad:
        expcompile.load("x.yaml", ["launch.num_gpu=1"], on="lab")
    assert bad.value.problems[0].code == "unknown-key"
    laptop.set_words("first", broken="2")
    experiment = expcompile.load("x.yaml", ["+n=1,2"], multirun=True, on="lab")
    assert (experiment.kind, list(experiment.points().values())) == ("sweep", ["n=1", "n=2"])
    good, failed = experiment.submit_sweep()
    assert good.result() == 0
    with pytest.raises(expcompile.JobFailedError, match="broken"):
        failed.result()
    run = expcompile.find_run()
    assert (run.host, run.wait().state, run.source) == ("lab", "FAILED", f"{laptop.copy()}/x.yaml")
    laptop.set_words("mended")
    assert run.retry()
    assert [task.state for task in run.wait().tasks] == ["COMPLETED"] * 2
    assert run.attempts == 2
    assert "mended --n 2" in run.logs(point="n=2")


@pytest.mark.slow
def test_from_hydra(laptop):
    """The jobs' Python has Hydra, but not expcompile."""
    app = """
        import hydra
        from hydra.experimental.callback import Callback

        class Waits(Callback):
            def on_multirun_end(self, config, **_):
                pass

        @hydra.main("conf", "config", version_base=None)
        def main(config):
            return config.n * 21

        if __name__ == "__main__":
            main()
    """
    laptop.write("app.py", app)
    laptop.write("conf/config.yaml", "n: 0\nhydra: {callbacks: {waits: {_target_: __main__.Waits}}}")
    for name in ("hydra", "omegaconf", "antlr4", "yaml", "packaging"):
        shutil.copytree(Path(__import__(name).__file__).parent, laptop.server.home / "bin/lib" / name)
    laptop.server.write("bin/python", '#!/bin/sh\nPYTHONPATH=$PYTHONPATH:~/bin/lib exec /usr/bin/python3 "$@"\n')
    launcher = "hydra/launcher=expcompile", "hydra.launcher.on=lab", "hydra.launcher.launch.num_gpus=0"
    printed = sh(sys.executable, "app.py", "-m", "n=2,3", "hydra.sweeper.max_batch_size=1", *launcher).stdout
    assert "see `expcompile status lab:app_" in printed
    results = laptop.path.glob("outputs/lab/app_*/points/*/result.pkl")
    assert sorted(pickle.loads(result.read_bytes()).return_value for result in results) == [42, 63]
    records = [json.loads(path.read_text()) for path in laptop.path.glob("outputs/lab/app_*/record.json")]
    assert records[0]["snapshot"] == records[1]["snapshot"]


@pytest.mark.slow
def test_from_the_web_page(laptop, need, monkeypatch):
    need("streamlit")
    from streamlit.testing.v1 import AppTest

    from expcompile.ui import hosts

    def page():
        import streamlit as st

        from expcompile.ui import runs_page, submit_dialog
        from expcompile.ui.draft import Draft

        if not (draft := st.session_state.setdefault("draft", Draft())).name:
            draft.open("x.yaml")
        runs_page.draw(draft) if draft.started else submit_dialog.launch_buttons(draft)

    def click(label):
        next(button for button in app.button if button.label == label).click().run()
        assert not app.exception

    monkeypatch.setattr(hosts, "named", ["lab"])
    monkeypatch.setattr(hosts, "_answers", {})
    app = AppTest.from_function(page, default_timeout=120).run()
    click("Submit on `lab`…")
    click("Submit to Slurm")
    assert expcompile.find_run().wait().state == "COMPLETED"
    until(lambda: hosts.forget() or any("first on node" in code.value for code in app.run().code))
    assert app.dataframe[0].value["Name"].tolist() == [f"lab:{laptop.name}"]
    assert len(laptop.jobs()) == 1


def test_the_laptops_own_packages_and_site_profiles_beat_the_hosts(laptop, monkeypatch, tmp_path):
    """The host has installed other versions of a library and of the project. The job replaces PYTHONPATH."""
    site = sh("/usr/bin/python3", "-m", "site", "--user-site", env={"HOME": str(laptop.server.home)}, check=False)
    installed = Path(site.stdout.strip())
    sh("ssh", "lab", shlex.join(["mkdir", "-p", str(installed), ".config/expcompile/sites"]))
    for name in ("shared_lib", "my_project"):
        (installed / f"{name}.py").write_text("WORD = 'stale'")
    laptop.write("../library/shared_lib/__init__.py", "WORD = 'library'")
    laptop.write(".venv/pyvenv.cfg", "")
    laptop.write(".venv/lib/python3.12/site-packages/library.pth", str(tmp_path / "library"))
    laptop.write("pyproject.toml", "[project]\nname = 'my-project'")
    laptop.write("src/my_project/__init__.py", "WORD = 'project'")
    laptop.write(
        "train.py", "import os, my_project, shared_lib\nprint(my_project.WORD, shared_lib.WORD, os.getenv('A'))"
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    laptop.write("../config/expcompile/sites/dcu.yaml", "defaults: {env: {vars: {A: profile}}}")
    laptop.write("base.yaml", "launch: {script: train.py, config_style: none, num_gpus: 0, site: dcu}")
    laptop.write("x.yaml", "launch: {extends: base.yaml}\nenv: {vars: {PYTHONPATH: elsewhere}}")
    laptop.cli("run", "x.yaml", "--on", "lab")
    assert laptop.cli("logs", "-f").stdout == "project library profile\n"

    laptop.cli("script", "x.yaml", "--on", "lab", "-o", "scripts")
    laptop.write("../library/shared_lib/__init__.py", "WORD = 'edited'")
    laptop.cli("name", "x.yaml", "--on", "lab")
    by_hand = shlex.join(["bash", str(laptop.copy() / "scripts/script.sh")])
    assert "project library profile\n" in sh("ssh", "lab", f"PATH={laptop.server.folder}/programs; {by_hand}").stdout

    other = laptop.server.write(".config/expcompile/sites/dcu.yaml", "description: older")
    try:
        assert f"dcu.yaml differs from {other}" in laptop.cli("run", "x.yaml", "--on", "lab", code=2).stderr
    finally:
        other.unlink()


def test_what_a_waiting_job_reads_in_the_copy_is_not_replaced(laptop):
    laptop.write("data/a.csv", "first"), laptop.write("other.csv", "")
    laptop.submit("slurm.hold=true", "--send", "data", "--skip-check", "dry-start")
    laptop.set_words("second")
    laptop.cli("name", "x.yaml", "--on", "lab", "--send", "other.csv")
    laptop.write("other.csv", "came after the job"), laptop.write("data/a.csv", "second")
    said = laptop.cli("submit", "x.yaml", "--on", "lab", code=2).stderr
    assert "data/a.csv has changed" in said
    assert ((laptop.copy() / "data/a.csv").read_text(), len(laptop.jobs())) == ("first", 1)
    laptop.cli(*re.search(r"`expcompile (cancel \S+)`", said)[1].split())

    laptop.submit("slurm.hold=true", "launch.snapshot=false", "--skip-check", "dry-start")
    assert (laptop.copy() / "data/a.csv").read_text() == "second"
    laptop.set_words("third")
    assert "words.py has changed" in laptop.cli("name", "x.yaml", "--on", "lab", code=2).stderr
    assert "second" in (laptop.copy() / "words.py").read_text()


def test_a_job_that_was_started_by_hand_keeps_what_it_reads_too(laptop):
    def by_hand(*overrides):
        words = ["sbatch", "x.yaml", "slurm.hold=true", *overrides, "--on", "lab", "--send", "data"]
        (script := laptop.write("job.txt", "")).chmod(0o644)
        sh("bash", "-c", '"$@" >job.txt', "-", sys.executable, "-m", "expcompile", *words)
        assert script.stat().st_mode & 0o777 == 0o600
        laptop.server.write("job.sh", script.read_text())
        return sh("ssh", "lab", "bash -lc 'sbatch --parsable job.sh'", input="").stdout.split()[-1]

    (values := laptop.write("values.txt", "")).chmod(0o644)
    sh("bash", "-c", '"$@" >values.txt', "-", sys.executable, "-m", "expcompile", "env", "x.yaml", "--on", "lab")
    assert values.stat().st_mode & 0o777 == 0o600
    laptop.write("data/a.csv", "first")
    job = by_hand()
    laptop.set_words("second"), laptop.cli("name", "x.yaml", "--on", "lab")  # it has a snapshot of that
    laptop.write("data/a.csv", "second")
    assert f"`scancel {job}`" in laptop.cli("name", "x.yaml", "--on", "lab", code=2).stderr
    assert (laptop.copy() / "data/a.csv").read_text() == "first"
    sh("scancel", job)
    job = by_hand("launch.snapshot=false")
    laptop.set_words("third")
    assert f"`scancel {job}`" in laptop.cli("name", "x.yaml", "--on", "lab", code=2).stderr


def test_a_package_with_compiled_code_is_refused_until_the_hosts_is_chosen(laptop, monkeypatch):
    laptop.write("../library/fast/__init__.py", ""), laptop.write("../library/fast/_C.so", "")
    monkeypatch.setenv("PYTHONPATH", str(laptop.path.parent / "library"))
    laptop.write("train.py", "import fast")
    said = laptop.cli("submit", "x.yaml", "--on", "lab", code=2).stderr
    assert "fast has compiled code" in said and not laptop.jobs()
    sh("bash", "-c", re.search("`(printf .*)`", said)[1])
    laptop.cli("name", "x.yaml", "--on", "lab")


def test_why_rerun_and_diff_of_a_file_with_a_base(laptop):
    laptop.write("y.yaml", "launch: {extends: x.yaml}\nlr: 0.5")
    laptop.set_words("first", broken="0.5")
    first = re.search(r"the run is (\S+)", laptop.cli("submit", "y.yaml", "--on", "lab", "--wait", code=1).stderr)[1]
    assert "| broken" in laptop.cli("why").stdout
    laptop.set_words("edited")
    again = laptop.cli("rerun", first, "lr=0.25", "--follow")
    assert "first --lr 0.25" in again.stdout
    differences = laptop.cli("diff", first, re.search(r"the run is (\S+)", again.stderr)[1], code=None).stdout
    assert re.search(r"lr.*0\.5.*0\.25", differences)


def test_a_resume_finds_the_files_run_there_and_a_pull_keeps_the_old_output_apart(laptop, monkeypatch):
    shell = 'cd "$EXPCOMPILE_RUN_DIR"; echo $0 >model.pt; echo $0 >scores_$0.csv; [ $0 = 2 ]'
    laptop.write("x.yaml", json.dumps({"launch": {"num_gpus": 0, "command": ["bash", "-c", shell, "${n}"]}, "n": 1}))
    laptop.cli("run", "x.yaml", "n=2")  # a first try, on the laptop
    laptop.cli("run", "x.yaml", "--on", "lab")
    (run := expcompile.find_run()).wait()
    run.pull(checkpoints=True)
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "Ab1" * 10)
    with pytest.raises(expcompile.UsageError, match="would hold a secret"):
        run.retry(f"slurm.comment={secret}")

    assert f"the run is {run.id}" in laptop.cli("run", "x.yaml", "--resume", "n=2").stderr
    run.wait()
    folder = run.pull()
    found = sorted(str(path.relative_to(folder)) for name in ("*.csv", "*.pt") for path in folder.rglob(name))
    assert found == [".old/1/model.pt", ".old/1/scores_1.csv", "scores_2.csv"]
    assert isinstance(expcompile.load(None, resume=run), RemoteExperiment)
