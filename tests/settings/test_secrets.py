"""A secret from the environment reaches the program, and is written and printed nowhere."""

import json
from pathlib import Path

import pytest
from project import sh

import expcompile

SECRETS = {
    "HF_TOKEN": "a plain phrase",
    "WANDB_API_KEY": "0123456789abcdef0123456789abcdef01234567",
    "HUB": "hf_AbCdEfGhIjKlMnOpQrStUv",
    "DB": "postgres://me:hunter2@db.example/x",
    "TRACKER": "correct-horse",
    "LOGIN": "battery-staple",
    "SITE_PASSWORD": "from-the-site",
}
FILE = """
    launch:
      num_gpus: 0
      site: ./site.yaml
      local: {constrain_total: false}
      KIND
    env:
      vars:
        HF_TOKEN: ${oc.env:HF_TOKEN}
        TRACKED: ${oc.env:TRACKER,off}
        HEADER: Bearer ${hub}
        SEED: ${oc.env:SEED,0}
    hub: ${oc.env:HUB,null}
    words: ["${oc.decode:${oc.env:WANDB_API_KEY}}", --password, "${oc.env:LOGIN}", "${oc.env:UNSET,${oc.env:DB}}"]
    checkpoint_location: ${oc.env:DB}
    copied: ${env.vars.HF_TOKEN}
    lr: 1
"""
KINDS = {
    "single": "args: ${words}",
    "sweep": "args: ${words}\n      sweep: {grid: {lr: [1]}}",
    "pipeline": "stages: [{name: a, script: train.py, args: '${words}'}]",
}
OVERRIDE = "env.vars.GIVEN=${oc.env:WANDB_API_KEY}"


@pytest.fixture(autouse=True)
def exported(project, monkeypatch):
    for name, value in {**SECRETS, "SEED": "7"}.items():
        monkeypatch.setenv(name, value)
    project.write("site.yaml", "format: 1\ndefaults:\n  env:\n    vars:\n      SITE: ${oc.env:SITE_PASSWORD}")


def leaked(text):
    return [name for name, value in SECRETS.items() if value in text]


def written(project):
    files = [p for p in project.path.rglob("*") if p.is_file() and "calls" not in p.relative_to(project.path).parts]
    return {path: names for path in files if (names := leaked(path.read_text(errors="replace")))}


def assert_received_and_not_written(project):
    (call,) = project.calls()
    assert call["argv"][-4:] == [SECRETS["WANDB_API_KEY"], "--password", SECRETS["LOGIN"], SECRETS["DB"]]
    given = [call["env"][name] for name in ("HF_TOKEN", "TRACKED", "HEADER", "GIVEN", "SITE", "SEED")]
    wanted = ["{HF_TOKEN}", "{TRACKER}", "Bearer {HUB}", "{WANDB_API_KEY}", "{SITE_PASSWORD}", "7"]
    assert given == [text.format(**SECRETS) for text in wanted]
    assert written(project) == {}
    assert json.loads((project.runs()[0] / "record.json").read_text())["env_read"]["SEED"] == "7"


@pytest.mark.parametrize("kind", KINDS)
def test_a_secret_reaches_the_program_and_nothing_else(project, kind):
    project.write("x.yaml", FILE.replace("KIND", KINDS[kind]))
    commands = "sbatch, script, command, env, env --json, explain, explain --json, check, data-files, preflight"
    commands += ", hydra-config, hydra-config --resolve, run --dry-run --json, submit --dry-run"
    for command in commands.split(", "):
        done = project.quick(*command.split(), "x.yaml", OVERRIDE)
        assert (command, leaked(done.stdout + done.stderr)) == (command, [])
    done = project.cli("run", "x.yaml", OVERRIDE)
    assert leaked(done.stdout + done.stderr) == []
    assert_received_and_not_written(project)


@pytest.mark.cluster
def test_slurm_is_given_no_secret_in_the_script(project):
    project.write("x.yaml", FILE.replace("KIND", KINDS["single"]))
    project.cli("submit", "x.yaml", OVERRIDE, "--wait")
    assert_received_and_not_written(project)


@pytest.mark.parametrize(
    "override",
    [
        "name=${oc.env:HF_TOKEN}",
        "slurm.export=ALL,T=${HF_TOKEN}",
        "slurm.comment=${token}",
        "launch.num_gpus=${oc.env:WANDB_API_KEY}",
        "launch.output_dir=${oc.env:DB}",
        "launch.args=[${d.${oc.env:HUB}}]",
    ],
)
def test_a_secret_is_refused_where_it_would_be_written(project, override):
    project.write("x.yaml", "token: ${oc.env:HUB}\nd: {}")
    said = project.quick("sbatch", "x.yaml", override.replace("[", "['").replace("]", "']"), code=2).stderr
    assert "looks like a secret" in said
    assert leaked(said) == []


def test_a_secret_that_the_shell_put_into_an_override_is_named_again(project):
    project.write("x.yaml", "launch: {num_gpus: 0}")
    override = f"env.vars.HEADER=Bearer {SECRETS['HUB']}"
    for done in (project.quick("check", "x.yaml", override), project.cli("run", "x.yaml", override)):
        assert leaked(done.stdout + done.stderr) == []
    assert project.calls()[0]["env"]["HEADER"] == f"Bearer {SECRETS['HUB']}"
    assert written(project) == {}


def test_a_hydra_app_gets_a_secret_from_its_arguments_and_does_not_save_it(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "{token: null, other: null}")
    words = ["token=${oc.env:HF_TOKEN}", "other=${oc.env:NO_TOKEN,none}"]
    project.write("x.yaml", f"launch: {{script: app.py, num_gpus: 0, args: {words}}}")
    project.cli("run", "x.yaml")
    assert project.calls()[0]["config"] == {"token": SECRETS["HF_TOKEN"], "other": "none"}
    assert written(project) == {}


def test_a_refused_override_does_not_print_the_secret_that_it_met(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "token: ${oc.env:HF_TOKEN}")
    project.write("x.yaml", "token: ${oc.env:HF_TOKEN}")
    for script in ("train.py", "app.py"):
        assert leaked(project.quick("sbatch", "x.yaml", f"launch.script={script}", "~token=x", code=2).stderr) == []


def test_a_secret_that_is_not_set_stops_the_job_unless_it_has_a_default(project, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    project.write("x.yaml", "launch: {num_gpus: 0}\nenv:\n  vars:\n    HF_TOKEN: ${oc.env:HF_TOKEN}")
    assert "HF_TOKEN is not set" in project.quick("preflight", "x.yaml", code=3).stderr
    script = expcompile.load("x.yaml").script()
    assert sh("bash", "-c", script, check=False).returncode == 3
    sh("bash", "-c", expcompile.load("x.yaml", ["env.vars.HF_TOKEN=${oc.env:HF_TOKEN,none}"]).script())
    assert [call["env"]["HF_TOKEN"] for call in project.calls()] == ["none"]


def test_settings_that_resemble_secrets_are_still_read_when_compiling(project, monkeypatch):
    given = {"MAX_TOKENS": "4096", "SORT_KEY": "loss", "TOKEN_DIR": str(Path.cwd()), "COMMIT": "0a" * 20}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    args = [f"${{oc.env:{name}}}" for name in list(given)[:3]]
    experiment = expcompile.load({"name": "${oc.env:COMMIT}", "launch": {"command": "echo", "args": args}})
    assert [*experiment.command().split()[1:], experiment.name] == list(given.values())


@pytest.mark.parametrize(
    ("override", "name", "sweep"),
    [
        ("token={HUB}", "HUB", []),
        ("token='{HF_TOKEN}'", "HF_TOKEN", ["-m", "lr=1"]),
        ("token={LOGIN}", "LOGIN", ["-m"]),
    ],
)
def test_a_secret_that_the_shell_put_into_a_content_override_is_not_written(project, override, name, sweep):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "{token: null, lr: 0}")
    project.write("x.yaml", "launch: {script: app.py, num_gpus: 0, local: {constrain_total: false}}")
    done = project.cli("run", "x.yaml", override.format(**SECRETS), *sweep)
    assert project.calls()[0]["config"]["token"] == SECRETS[name]
    assert (leaked(done.stdout + done.stderr), written(project)) == ([], {})


def test_a_flag_gets_a_short_secret_that_the_shell_put_into_an_override(project, monkeypatch):
    monkeypatch.setitem(SECRETS, "DB_PASSWORD", "hunter3")
    monkeypatch.setenv("DB_PASSWORD", "hunter3")
    project.write("x.yaml", "launch: {num_gpus: 0, config_style: flags}\npassword: null")
    project.cli("run", "x.yaml", "password=hunter3")
    assert project.calls()[0]["argv"][-2:] == ["--password", "hunter3"]
    assert written(project) == {}


def test_a_secret_for_a_config_file_is_refused_unless_the_program_uses_omegaconf(project):
    project.write("x.yaml", "launch: {script: own.py}\ntoken: null")
    project.write("own.py", "import yaml")
    said = project.quick("sbatch", "x.yaml", f"token={SECRETS['HUB']}", code=2).stderr
    assert ("would be written into the program's config file" in said, leaked(said)) == (True, [])
    project.write("own.py", "from omegaconf import OmegaConf")
    assert project.quick("hydra-config", "x.yaml", f"token={SECRETS['HUB']}").stdout == 'token: "${oc.env:HUB}"\n'


def test_hydra_does_not_save_an_argument_that_only_its_key_marks_as_secret(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "{password: null, token: null, other: null}")
    words = ["password=${oc.env:LOGIN,'not set'}", "token=${LOGIN}", "other=${secret}"]
    project.write("x.yaml", f"launch: {{script: app.py, num_gpus: 0, args: {words}}}\nsecret: ${{oc.env:TRACKER}}")
    project.cli("run", "x.yaml")
    config = project.calls()[0]["config"]
    assert [config[key] for key in ("password", "token", "other")] == [*[SECRETS["LOGIN"]] * 2, SECRETS["TRACKER"]]
    assert written(project) == {}
    assert "LOGIN" not in json.loads((project.runs()[0] / "record.json").read_text()).get("variables", {})  # its hash


def test_a_secret_that_the_shell_put_into_the_set_up_or_the_description_is_not_written(project):
    project.write("x.yaml", "launch: {num_gpus: 0}")
    for command in ("run", "sbatch", "check"):
        done = project.quick(command, "x.yaml", f"env.setup=['login {SECRETS['HUB']}']", code=None)
        said = done.stdout + done.stderr
        assert (done.returncode != 0, "holds the value of HUB" in said, leaked(said)) == (True, True, [])
    project.cli("run", "x.yaml", f"+description='with {SECRETS['HUB']}'", "env.setup=['export GOT=$HUB']")
    assert project.calls()[0]["env"]["GOT"] == SECRETS["HUB"]
    assert written(project) == {}


def test_an_argument_in_which_hydra_would_save_a_secret_is_refused(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "password: null")
    project.write("x.yaml", 'launch:\n  script: app.py\n  args:\n    - password=${oc.env:HF_TOKEN,"it\'s"}')
    said = project.quick("sbatch", "x.yaml", code=2).stderr
    assert ("Hydra would save the secret HF_TOKEN" in said, leaked(said)) == (True, [])


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("", ["name=hunter2"]),
        ("", ["slurm.comment=for-hunter2"]),
        ("name: ${oc.env:RUN_LABEL}", []),
        ("slurm: {comment: '${tag}'}\ntag: x", ["tag=hunter2"]),
        ("name: run-${api_key}\napi_key: hunter3-typed", []),
        ("api_key: x", ["api_key=hunter3-typed", "launch.output_dir=out/${api_key}"]),
    ],
)
def test_a_secret_gets_into_nothing_public_by_another_way(project, monkeypatch, text, overrides):
    monkeypatch.setenv("DB_PASSWORD", "hunter2"), monkeypatch.setenv("RUN_LABEL", "a-hunter2")
    project.write("p.yaml", f"launch: {{script: train.py, config_style: flags}}\n{text}")
    said = project.quick("sbatch", "p.yaml", *overrides, code=2).stderr
    assert "looks like a secret" in said and "hunter" not in said


@pytest.mark.parametrize(("secret", "mode"), [("1234", 0o700), ("abc", 0o700), ("p", 0o755)])
def test_a_secret_that_may_be_in_an_override_by_chance_closes_the_script(project, monkeypatch, secret, mode):
    monkeypatch.setenv("DB_PASSWORD", secret)
    project.write("p.yaml", "launch: {script: train.py, config_style: flags}\na: 0\nb: 0").chmod(0o644)
    project.quick("sbatch", "p.yaml", "a=1234", "b=abc", "-o", ".")
    assert (project.path / "submit.sh").stat().st_mode & 0o755 == mode
