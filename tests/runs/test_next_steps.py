"""The commands that expcompile suggests do what they say when they are pasted into a shell."""

import os
import re
from types import SimpleNamespace

import pytest
from project import sh, until

import expcompile
from expcompile.api.next_steps import next_steps

ODD = "it's a $dir! (x=1)"
TRAIN = 'echo "$1" >>ran; echo "said $1"; [[ -e mended ]]'
LAUNCH = "launch:\n  num_gpus: 0\n  command: [bash, train.sh]\n  local: {constrain_total: false}\n"
FILES = {
    "single": "  args: ['${text}']",
    "sweep": "  args: ['${text}', '${seed}']\n  sweep: {grid: {seed: [1]}}",
    "pipeline": "  stages: [{name: v1.0, workers: 1, args: ['${text}'], slurm: {time: 2m}}]",
}
CONTENT = "\ntext: ${oc.env:TEXT,none}\nseed: 0\nslurm: {time: 2m}"


def advice(said):
    """Each suggested command, by the first word of its line."""
    return dict(re.findall(r"(?m)^(Next|Then|Or)\b[^:]*: (.*)$", said))


def paste(command, folder):
    """Into a shell that expands `!`, and lacks the variables that the run was started with."""
    environment = {name: value for name, value in os.environ.items() if name != "TEXT"}
    return sh("bash", input=f"set -o history -H\n{command}\n", cwd=folder, env=environment)


@pytest.fixture
def odd(project, monkeypatch):
    """A project with an awkward name, and a variable with an awkward value."""
    monkeypatch.setenv("TEXT", ODD)
    project.write(f"{ODD}/train.sh", TRAIN)
    monkeypatch.chdir(ODD)
    return project.path / ODD


@pytest.mark.parametrize("kind", FILES)
def test_the_advice_after_a_failure(project, odd, monkeypatch, kind):
    project.write(f"{ODD}/-e.yaml", LAUNCH + FILES[kind] + CONTENT)
    project.quick("run", "./-e.yaml", "launch.output_dir=-out", "--detach")
    [run] = odd.glob("-out/[!.]*")
    here = advice(project.quick("wait", run, code=1).stderr)
    assert f"said {ODD}" in paste(here["Next"], odd).stdout
    monkeypatch.chdir(project.path)
    elsewhere = advice(project.quick("status", run).stdout)
    (odd / "mended").touch()
    paste(elsewhere["Then" if kind == "sweep" else "Or"], project.path)
    assert (odd / "ran").read_text() == f"{ODD}\n" * 2
    assert project.status(run)["state"] == "COMPLETED"


def test_a_set_up_that_fails_is_not_met_with_retry(project, odd):
    file = project.write(f"{ODD}/e.yaml", LAUNCH + FILES["single"] + CONTENT + "\nenv: {setup: 'false'}")
    project.quick("run", "e.yaml", "--detach", "--no-preflight")
    said = project.quick("wait", code=1).stderr
    file.write_text(file.read_text().replace("'false'", "'touch mended'"))
    assert "retry" not in said
    paste(advice(said)["Then"], odd)
    assert (odd / "ran").read_text() == f"{ODD}\n"


@pytest.mark.cluster
def test_the_advice_after_a_time_limit(project, odd, monkeypatch):
    """All kinds at once, since Slurm looks at time limits only twice a minute."""
    project.write(f"{ODD}/train.sh", 'echo "$1" >>ran; [[ -e mended ]] || sleep 300')
    for kind, text in FILES.items():
        project.write(f"{ODD}/{kind}.yaml", LAUNCH + text + CONTENT)
        project.quick("submit", f"{kind}.yaml", f"name=big-{kind}", "--no-live")
    runs = list(odd.glob("outputs/big-*"))
    until(lambda: (odd / "ran").exists() and (odd / "ran").read_text().count("\n") == 3)
    for run in runs:
        sh("scontrol", "update", f"job={project.status(run)['job']}", "EndTime=now+1")
    monkeypatch.chdir(project.path)
    commands = [advice(project.quick("wait", run, code=1).stderr)["Next"] for run in runs]
    (odd / "mended").touch()
    for run, command in zip(runs, commands, strict=True):
        paste(command, project.path)
        assert "TimeLimit=00:04:00" in sh("scontrol", "show", "job", project.status(run)["job"]).stdout
    for run in runs:
        project.quick("wait", run)
        assert run.name.startswith(f"{project.status(run)['name']}_")
    assert (odd / "ran").read_text() == f"{ODD}\n" * 6


def suggested(said):
    return re.search(r"`(expcompile .*)`", said)[1]


@pytest.mark.parametrize("text", [None, ""], ids=["missing", "empty"])
def test_init_writes_the_file_that_was_asked_for(project, text):
    name = "./-it's mine!.yaml"
    if text is not None:
        project.write(name, text)
    said = paste(suggested(project.quick("run", name, code=2).stderr), project.path).stderr
    assert "train.py" in (project.path / name).read_text()
    paste(advice(said)["Next"], project.path)


def test_a_value_that_is_quoted_for_us_arrives(project):
    project.write("e.yaml", "launch: {script: train.py}\ntext: x")
    word = project.quick("run", "e.yaml", "text=a,b!c $d", code=2).stderr.rpartition("for the shell: ")[2]
    assert paste(f"expcompile hydra-config e.yaml {word}", project.path).stdout == 'text: "a,b!c $d"\n'


def test_the_app_is_asked_about_the_same_file_and_overrides(project, dry_start):
    app = """
        import hydra
        from hydra.core.config_store import ConfigStore

        ConfigStore.instance().store(name="config", node={"width": 1})

        @hydra.main(version_base="1.3", config_name="config")
        def main(config):
            pass

        main()
        """
    project.write("app.py", app)
    project.write("it's.yaml", "launch: {script: app.py, num_gpus: 0}")
    command = suggested(project.quick("hydra-config", "it's.yaml", "model.deep=1", "--compose", code=2).stderr)
    done = paste(f"! {command}", project.path)
    assert "model.deep=1" in done.stdout + done.stderr


def test_a_missing_point_leads_to_the_list_of_points(project, odd, monkeypatch):
    project.write(f"{ODD}/e.yaml", LAUNCH + FILES["sweep"] + CONTENT)
    project.quick("run", "e.yaml", "--detach")
    project.quick("wait", code=1)
    [run] = odd.glob("outputs/[!.]*")
    monkeypatch.chdir(project.path)
    said = project.quick("logs", run, "--point", "seed=9", code=2).stderr
    assert "seed=1" in paste(suggested(said), project.path).stdout


@pytest.mark.cluster
def test_more_time_for_a_rerun_keeps_its_code(project):
    project.write("e.yaml", "launch: {command: ['true'], num_gpus: 0}\nslurm: {time: 2m}")
    project.cli("submit", "e.yaml", "--wait")
    project.cli("rerun", "e", "--wait")
    status = expcompile.find_run().status()
    status.overall = status.overall._replace(state="TIMEOUT")
    assert re.fullmatch(r"Next: expcompile retry \S+ slurm.time=00:04:00", status.next_steps()[0])


@pytest.mark.cluster
def test_more_time_for_one_stage_keeps_the_code_and_the_other_stages(project):
    stages = "[{name: a, slurm: {time: 9m}}, {name: b}]"
    launch = f"{{command: ['true'], num_gpus: 0, snapshot: true, stages: {stages}}}"
    project.write("e.yaml", f"launch: {launch}\nslurm: {{time: 2m, hold: true}}")
    project.cli("submit", "e.yaml")
    (run := expcompile.find_run()).cancel()
    status = run.wait()
    late = status.tasks[1]._replace(state="TIMEOUT")
    advice = next_steps(run._run, SimpleNamespace(overall=late, run=run, failed_tasks=[late]))[0]
    assert re.fullmatch(r"Next: expcompile retry \S+ launch.stages.b.slurm.time=00:04:00", advice)
    paste(advice.removeprefix("Next: "), project.path)
    (run := expcompile.find_run()).cancel()
    assert [script.options["time"] for script in run._run.record.scripts] == ["00:09:00", "00:04:00"]
    assert run._run.record.overrides == ["launch.stages.b.slurm.time=00:04:00"]
