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
