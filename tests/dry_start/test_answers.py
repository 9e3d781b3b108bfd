"""What only the program can tell: it is asked before a launch, and otherwise watched in the job."""

import json
import os

import pytest
from project import sample, sh

import expcompile
from expcompile.api import rerun
from expcompile.dry_start.answers import ask

GUARD = "if __name__ == '__main__':\n    "
NOTE = "def note(values):\n    import json\n    print('got', json.dumps(values, sort_keys=True))\n"
ARGPARSE = """import argparse
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--ema", action="store_true")
    parser.add_argument("--no-cache", dest="cache", action="store_false")
    parser.add_argument("--tf32", type=lambda text: {"True": True, "False": False}[text], default=True)
    parser.add_argument("--stuck", action="store_true", default=True)
    note(vars(parser.parse_args()))
"""
FUNCTION = "def work(amp: bool = True, ema: bool = False):\n    note({'amp': amp})\n"
LIBRARIES = {
    "argparse": ARGPARSE,
    "click": "import click\n@click.command()\n@click.option('--amp/--no-amp', default=True)\n"
    f"@click.option('--ema', is_flag=True)\n{FUNCTION.replace('work', 'main')}",
    "typer": f"import typer\n{FUNCTION}def main():\n    typer.run(work)",
    "tyro": f"import tyro\n{FUNCTION}def main():\n    tyro.cli(work)",
    "jsonargparse": f"import jsonargparse\n{FUNCTION}def main():\n    jsonargparse.auto_cli(work)",
    "fire": f"import fire\n{FUNCTION}def main():\n    fire.Fire(work)",
    "absl": "from absl import app, flags\nflags.DEFINE_bool('amp', True, '')\nflags.DEFINE_bool('ema', False, '')\n"
    "def main():\n    app.run(lambda _: note({'amp': flags.FLAGS.amp}))",
}
FLAGS = "launch: {script: train.py, num_gpus: 0, config_style: flags, local: {constrain_total: false}}\n"


@pytest.fixture
def install(project, tmp_path_factory, monkeypatch):
    """As the package `inst`, whose `main` is all that train.py calls."""
    folder = tmp_path_factory.mktemp("env") / "site-packages"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    project.write("train.py", f"from inst import main\n{GUARD}main()")
    return lambda text: (folder / "inst.py").write_text(NOTE + text)


def load(project, text, *overrides, **options):
    return expcompile.load(project.write("e.yaml", text), overrides, **options)


def got(run):
    run.wait()
    logs = (path.read_text() for path in run.path.rglob("log.out") if "attempts" not in path.parts)
    return [
        json.loads(line[4:]) for line in sorted(line for log in logs for line in log.splitlines() if line[:4] == "got ")
    ]


def printed(project, text, *overrides, **options):
    project.write("script.sh", load(project, text, *overrides, **options).script().encode())
    done = sh("bash", "script.sh", check=False)
    return done.returncode, done.stdout + done.stderr


def test_a_false_is_spelt_as_an_installed_parser_takes_it(project, install, dry_start):
    install(ARGPARSE)
    said = project.cli(
        "run", project.write("e.yaml", f"{FLAGS}amp: false\nema: false\ncache: false\ntf32: false")
    ).stderr
    run = expcompile.find_run()
    assert got(run) == [{"amp": False, "ema": False, "cache": False, "tf32": False, "stuck": True}]
    assert "warning" not in said
    assert "already finished" in project.cli("run", "--resume").stderr
    assert "--no-amp --no-cache --tf32 False" in rerun.again(run)[0].command()
    sweep = load(project, f"{FLAGS}tf32: true", "tf32=true,false", multirun=True).start("local")
    assert [values["tf32"] for values in got(sweep)] == [False, True]
    with pytest.raises(expcompile.ConfigError, match="no known way to say so"):
        load(project, f"{FLAGS}stuck: false").start("local")
    assert "`--typo` is turned off" in project.quick("run", "e.yaml", "~stuck", "+typo=false", "--dry-run").stderr


def test_flags_that_a_loop_declares_are_asked_for_too(project, dry_start):
    loop = "for name, default in dict(amp=True, ema=False).items():\n"
    loop += "    parser.add_argument('--' + name, action=argparse.BooleanOptionalAction, default=default)\n"
    program = f"import argparse\nparser = argparse.ArgumentParser()\n{loop}{GUARD}parser.parse_args()"
    project.write("train.py", program)
    assert load(project, f"{FLAGS}amp: false").dry_run("local").data["commands"][0].endswith("--no-amp")
    assert "`amp` is false in the experiment file" in printed(project, f"{FLAGS}amp: false")[1]
    project.write("train.py", program.replace("parse_args", "parse_known_args"))
    with pytest.raises(expcompile.ConfigError, match="`--other` is turned off"):
        load(project, f"{FLAGS}other: false")


@pytest.mark.parametrize("library", sample(["click", "typer", "tyro", "jsonargparse"], 2))
def test_other_parsers_are_asked_too(project, install, dry_start, need, library):
    need(library)
    install(LIBRARIES[library])
    command = load(project, f"{FLAGS}amp: false").dry_run("local").data["commands"][0]
    assert command.endswith("--amp false" if library == "jsonargparse" else "--no-amp")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_program_that_was_not_asked_is_stopped_before_it_gets_true(project, install, need, library):
    need(library)
    install(LIBRARIES[library])
    status, said = printed(project, f"{FLAGS}ema: false\namp: false")
    fix = "`no-amp: true`" if library in ("argparse", "click", "typer") else f"`launch.parser: {library}`"
    assert (status, "got " in said, "`amp` is false" in said, fix in said) == (1, False, True, True), said


def test_it_is_stopped_behind_a_shell_script_that_replaces_pythonpath(project, install):
    install(ARGPARSE)
    project.write("go.sh", f'PYTHONPATH={os.environ["PYTHONPATH"]} python train.py "$@"')
    run = load(project, "launch: {command: [bash, go.sh], num_gpus: 0, args: {amp: false}}").start("local")
    assert got(run) == []
    assert "`amp` is false" in (run.path / "log.err").read_text()


@pytest.mark.each_python
def test_a_printed_command_is_stopped_too(project, install):
    install(ARGPARSE)
    assert '"ema": false' in sh("bash", "-c", load(project, f"{FLAGS}ema: false").command()).stdout
    assert "`amp` is false" in sh("bash", "-c", load(project, f"{FLAGS}amp: false").command(), check=False).stderr


def test_a_false_that_arrives_stops_nothing_and_hides_no_sitecustomize(project, install):
    install(ARGPARSE)
    project.write("own/sitecustomize.py", "print('own hook')")
    text = f"{FLAGS}env: {{vars: {{PYTHONPATH: 'own:${{PYTHONPATH}}'}}}}\nema: false\nno-cache: false\n"
    status, said = printed(project, text + "amp: false\nno-amp: true", "launch.snapshot=true")
    assert (status, '"amp": false, "cache": true, "ema": false' in said, "own hook" in said) == (0, True, True), said
    assert "sitecustomize" not in load(project, text, "launch.parser=plain").script()


APP = """import hydra
from dataclasses import dataclass, field
from typing import Any
from hydra.core.config_store import ConfigStore
@dataclass
class Config:
    name: str = "default"
    lr: int = 0
    hydra: Any = field(default_factory=lambda: %s)
ConfigStore.instance().store(name="config", node=Config)
"""
SWEEPS = {"mode": "MULTIRUN", "sweeper": {"params": {"lr": "1,2"}}}
MAIN = "import hydra, inst\n@hydra.main(None, 'config', '1.3')\ndef main(config):\n    inst.note(dict(config))\n"
HYDRA = "launch: {script: train.py, num_gpus: 0, local: {constrain_total: false}}\n"


@pytest.mark.slow
@pytest.mark.hydra
def test_a_structured_config_gets_the_name_and_its_params_are_swept(project, install, dry_start):
    install(APP % SWEEPS)
    project.write("train.py", f"{MAIN}{GUARD}main()")
    run = load(project, f"{HYDRA}name: vit").start("local")
    assert got(run) == [{"name": "vit", "lr": 1}, {"name": "vit", "lr": 2}]
    assert list(rerun.again(run)[0].points().values()) == ["lr=1", "lr=2"]


@pytest.mark.hydra
@pytest.mark.parametrize(
    ("text", "overrides", "fix"), [("name: vit", [], "name=VALUE"), ("", ["+seed=1"], "lr=VALUES, with -m")]
)
def test_an_app_that_was_not_asked_is_stopped(project, install, text, overrides, fix):
    install(APP % {"sweeper": SWEEPS["sweeper"]})
    project.write("train.py", f"{MAIN}main()")
    run = load(project, HYDRA + text, *overrides, multirun=bool(overrides)).start("local")
    assert got(run) == []
    assert any(fix in path.read_text() for path in run.path.rglob("log.*"))


@pytest.mark.hydra
def test_a_structured_configs_own_launch_must_agree_with_the_request(project, dry_start):
    app = """
        import hydra
        from dataclasses import dataclass, field
        from hydra.core.config_store import ConfigStore

        @dataclass
        class Launch:
            omp_num_threads: int = 4

        @dataclass
        class Config:
            launch: Launch = field(default_factory=Launch)

        ConfigStore.instance().store(name="config", node=Config)

        @hydra.main(None, "config", None)
        def main(config):
            print("threads", config.launch.omp_num_threads)

        if __name__ == "__main__":
            main()
    """
    project.write("app.py", app)
    project.write("e.yaml", "launch: {script: app.py, num_gpus: 0, omp_num_threads: 1}")
    assert "sets `launch.omp_num_threads` to 4, but the job has 1" in project.cli("run", "e.yaml", code=2).stderr
    assert "threads 4" in project.cli("run", "e.yaml", "launch.omp_num_threads=4").stdout


@pytest.mark.parametrize("launch", ["script: train.py", "module: inst", "command: [tool]"])
def test_a_false_is_refused_for_an_installed_program_without_a_known_parser(
    project, install, dry_start, fake_command, launch
):
    install(f"import getopt, sys\ndef main():\n    getopt.getopt(sys.argv[1:], '', ['amp='])\n{GUARD}main()")
    fake_command("tool", 'echo "${2-true}"')
    text = f"launch: {{{launch}, num_gpus: 0, args: {{amp: false}}}}"
    with pytest.raises(expcompile.ConfigError, match="reads its arguments itself"):
        load(project, text).start("local")
    assert load(project, text, "launch.parser=values").command().endswith("--amp false")


@pytest.mark.parametrize("command", ["env, X=1, tool", "uv, run, hidden", "shim"])
def test_a_false_is_watched_behind_a_command_that_starts_python(project, dry_start, fake_command, command):
    fake_command("uv", "exit"), fake_command("shim", 'exec "/opt/pyenv" exec tool "$@"')
    project.write("bin/tool", "#!/usr/bin/env python\nimport argparse", executable=True)
    experiment = load(project, f"launch: {{command: [{command}], num_gpus: 0, args: {{amp: false}}}}")
    assert not any("own_parsing" in answer for answer in ask(experiment.plan).values())
