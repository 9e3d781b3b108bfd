"""An override that could not change what the program gets is refused."""

import pytest

import expcompile

FLAGS = {"command": ["echo"], "config_style": "flags", "parser": "values"}


@pytest.mark.parametrize("args", [{"lr": 9}, ["--lr", 9], ["--lr=9"]])
@pytest.mark.parametrize("override", ["lr=5", "lr=5,6"])
def test_a_flag_that_the_arguments_give_again(project, args, override):
    with pytest.raises(expcompile.ConfigError, match="gives `--lr` again"):
        expcompile.load({"launch": FLAGS | {"args": args}, "lr": 1}, [override], multirun="," in override)


def test_an_argument_may_build_on_its_own_key_and_a_list_may_add_up(project):
    file = {"launch": FLAGS | {"args": {"out": "${out}/a", "tags": "x"}}, "out": "o", "tags": []}
    assert expcompile.load(file, ["out=p", "tags=[y]"]).command() == "echo --out p --tags y --out p/a --tags x"


@pytest.mark.parametrize("sweep", [None, {"grid": {"n": [1, 2]}}], ids=["pipeline", "study"])
@pytest.mark.parametrize("override", ["lr=5", "launch.args.lr=5", "env.vars.X=new"])
def test_a_value_that_no_stage_gets(project, sweep, override):
    stages = [{"name": "a", "args": {"lr": 1, "n": "${n}"}, "env": {"vars": {"X": "own"}}}]
    file = {"launch": {"command": ["echo"], "stages": stages, "sweep": sweep}, "lr": 1, "n": 1}
    expcompile.load(file, ["n=2", "env.vars.Y=new"])
    with pytest.raises(expcompile.ConfigError, match="reaches no stage"):
        expcompile.load(file, [override])


PLAIN_READER = "import sys, yaml\nconfig = yaml.safe_load(open(sys.argv[2]))\nprint(config['out'], config['copy'])"
REFERRING = (
    "launch: {script: plain.py, num_gpus: 0}\nlr: 1e-3\nm: {a: true, b: '${.a}'}\ncopy: ${m.b}\nunread: ${HOME}\n"
)


def test_a_program_without_omegaconf_gets_the_values_of_references(project):
    project.write("plain.py", PLAIN_READER)
    project.write("e.yaml", REFERRING + "out: runs/${lr}_${copy}")
    project.cli("run", "e.yaml", "-m", "lr=1e-2,2")
    logs = sorted(path.read_text() for path in project.runs()[0].glob("points/*/log.out"))
    assert logs == ["runs/0.01_True True\n", "runs/2_True True\n"]
    assert len(expcompile.load("e.yaml", ["lr=1,2,3"], multirun=True).plan.launch_plans) == 1  # as a search needs
    project.write("job.sh", project.quick("sbatch", "e.yaml").stdout.encode())
    assert "${lr}_${copy}" in project.quick("import", "job.sh").stdout


@pytest.mark.parametrize("value", ["${EXPCOMPILE_RUN_DIR}/a", "${oc.env:X,a}", "${now:%H}"])
def test_a_program_without_omegaconf_gets_no_call_to_resolve(project, value):
    project.write("e.yaml", REFERRING + f"out: {value}")
    project.write("plain.py", PLAIN_READER)
    assert "would get the text" in project.quick("sbatch", "e.yaml", code=2).stderr
    project.write("own.py", PLAIN_READER + "\nimport omegaconf")
    assert "copy: " in project.quick("sbatch", "e.yaml", "launch.script=own.py").stdout


def test_a_program_that_expands_variables_gets_their_names(project):
    project.write("e.yaml", REFERRING + "out: ${HOME}/a")
    project.write("plain.py", PLAIN_READER.replace("config['out']", "os.path.expandvars(config['out'])"))
    assert 'out: "${HOME}/a"' in project.quick("hydra-config", "e.yaml").stdout


@pytest.mark.parametrize("own", ["string.Template(config['out'])", r"re.sub(r'\$\{(\w+)\}', fill, config['out'])"])
def test_a_program_that_fills_in_references_itself_gets_them_as_written(project, own):
    project.write("e.yaml", REFERRING + "out: runs/${lr}")
    project.write("plain.py", f"{PLAIN_READER}\n{own}")
    assert "runs/${lr}" in project.quick("hydra-config", "e.yaml").stdout
