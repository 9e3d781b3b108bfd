"""A program's own parser must come to the values that the file holds."""

import json
import shlex

import pytest
import yaml

import expcompile
from expcompile.advice.check import check

pytestmark = pytest.mark.each_python

REPORT = "import json, os\ndef report(values): json.dump(values, open('got.json', 'w'))\n"
ARGPARSE = """
import argparse, ast
def str2bool(text): return {"true": True, "false": False}[text.lower()]
parser = argparse.ArgumentParser()
parser.add_argument("--plain", action="store_true")
parser.add_argument("--shuffle", action="store_false")
parser.add_argument("--no-cache", dest="cache", action="store_false")
parser.add_argument("--use-amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--pin", dest="pin", action="store_true")
parser.add_argument("--no-pin", dest="pin", action="store_false")
parser.set_defaults(pin=True)
parser.add_argument("--as_bool", type=bool, default=True)
parser.add_argument("--worded", type=str2bool, default=True)
parser.add_argument("--compared", type=lambda text: text == "True", default=True)
parser.add_argument("--evaluated", type=ast.literal_eval, default=True)
parser.add_argument("--counted", type=int, default=1)
parser.add_argument("--tags", action="append")
parser.add_argument("--sizes", type=int, nargs="+")
parser.add_argument("--pairs", type=int, nargs="+", action="append")
parser.add_argument("--options", type=json.loads)
parser.add_argument("--mode")
report(vars(parser.parse_args()))
"""
CLICK = """
import click
@click.command()
@click.option("--plain", is_flag=True)
@click.option("--shuffle/--keep-order", default=True)
@click.option("--worded", type=bool, default=True)
@click.option("--tags", multiple=True)
@click.option("--mode")
def main(**values): report(values)
main()
"""
TYPER = """
from typing import Annotated
import typer
def main(use_amp: bool = True, plain: Annotated[bool, typer.Option("--plain")] = False,
         shuffle: bool = typer.Option(True, "--shuffle/--keep-order"), tags: list[str] = [], mode: str = ""):
    report(locals())
typer.run(main)
"""
TYRO = """
import dataclasses, tyro
@dataclasses.dataclass
class Data:
    shuffle: bool = True
@dataclasses.dataclass
class Settings:
    data: Data
    plain: bool
    use_amp: bool = True
    worded: bool | None = None
    sizes: tuple[int, ...] = ()
    mode: str = ""
    limit: int | None = 3
report(dataclasses.asdict(tyro.cli(Settings)))
"""
FIRE = """
import fire
def main(use_amp=True, plain=False, sizes=(), options=None, mode="", limit=3): report(locals())
fire.Fire(main)
"""
ABSL = """
from absl import app, flags
flags.DEFINE_boolean("use_amp", True, "")
flags.DEFINE_list("tags", [], "")
flags.DEFINE_multi_integer("sizes", [], "")
flags.DEFINE_string("mode", "", "")
app.run(lambda _: report({name: flags.FLAGS[name].value for name in ("use_amp", "tags", "sizes", "mode")}))
"""
JSONARGPARSE = """
from jsonargparse import ArgumentParser
parser = ArgumentParser()
parser.add_argument("--use_amp", type=bool, default=True)
parser.add_argument("--plain", action="store_true")
parser.add_argument("--data.shuffle", type=bool, default=True)
parser.add_argument("--sizes", type=list[int])
parser.add_argument("--options", type=dict)
parser.add_argument("--mode", type=str)
parser.add_argument("--limit", type=int | None, default=3)
report(parser.parse_args().as_dict())
"""
# By library: the program, and its switches. It gets those of VALUES that it names.
PROGRAMS = {
    "argparse": (ARGPARSE, "plain shuffle cache use_amp pin as_bool worded compared evaluated counted"),
    "click": (CLICK, "plain shuffle worded"),
    "typer": (TYPER, "use_amp plain shuffle"),
    "tyro": (TYRO, "plain use_amp worded data"),
    "fire": (FIRE, "use_amp plain"),
    "absl": (ABSL, "use_amp"),
    "jsonargparse": (JSONARGPARSE, "use_amp plain data"),
}
VALUES = {
    "tags": ["a", "b c", 'd,"e'],
    "pairs": [[1, 2], [3]],
    "sizes": [64, 128],
    "options": {"min_lr": 1e-6, "on": False, "say": 'a "b"', "inner": {"steps": [1, None]}},
    "limit": None,
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_true_and_false_lists_and_mappings_reach_the_real_parser(project, need, library):
    need(library)
    source, switches = PROGRAMS[library]
    project.write("train.py", REPORT.replace("'got.json'", "os.environ['EXPCOMPILE_RUN_DIR'] + '/got.json'") + source)
    others = {key: value for key, value in VALUES.items() if key in source}

    def wanted(truth):
        return {key: {"shuffle": truth} if key == "data" else truth for key in switches.split()} | others

    launch = {"config_style": "flags", "num_gpus": 0, "local": {"constrain_total": False, "settle_seconds": 0}}
    points = [{key: wanted(truth)[key] for key in switches.split()} for truth in (True, False)]
    project.write(
        "e.yaml", yaml.safe_dump({"launch": launch | {"sweep": {"list": points}}} | wanted(True)) + "mode: no"
    )
    project.cli("run", "e.yaml")
    got = [json.loads(path.read_text()) for path in project.runs()[0].glob("points/*/got.json")]
    got.sort(key=lambda values: not values[switches.split()[0]])
    assert got == [wanted(truth) | {"mode": "no"} for truth in (True, False)]


def arguments(project, text, *overrides):
    project.write("e.yaml", text)
    return shlex.split(project.quick("command", "e.yaml", *overrides).stdout.replace("\\\n", " "))[2:]


@pytest.mark.parametrize("value", ["no", "off", "yes", "on", "No"])
def test_a_word_that_yaml_takes_for_a_boolean_arrives_wherever_it_was_written(project, value):
    flags, wanted = "launch: {config_style: flags}\n", ["--save_strategy", value]
    assert arguments(project, f"launch: {{args: {{save_strategy: {value}}}}}") == wanted
    assert arguments(project, f"{flags}save_strategy: {value}") == wanted
    assert arguments(project, "launch: {args: {save_strategy: 1}}", f"launch.args.save_strategy={value}") == wanted
    referred = f"launch: {{config_style: none, args: {{save_strategy: '${{how}}'}}}}\nhow: {value}"
    assert arguments(project, referred) == wanted
    assert arguments(project, f"train_args: {{name: x, save_strategy: {value}}}")[1:] == ["=".join(wanted)]


def test_a_grid_passes_and_shows_such_a_word_as_it_was_typed(project):
    launch = "config_style: flags, num_gpus: 0, local: {constrain_total: false, serial: true}"
    project.write("e.yaml", f"launch: {{{launch}, sweep: {{grid: {{mode: [no, epoch]}}}}}}\nmode: steps")
    project.cli("run", "e.yaml")
    assert [call["argv"] for call in project.calls()] == [["--mode", "no"], ["--mode", "epoch"]]
    assert "mode=no" in (project.runs()[0] / "units.tsv").read_text()


def test_such_a_word_survives_in_the_settings_that_a_script_carries(project):
    project.write("e.yaml", "launch: {config_style: flags, args: {a: off}}\nb: no")
    project.write("job.sh", project.quick("sbatch", "e.yaml").stdout.encode())
    assert arguments(project, project.quick("import", "job.sh").stdout) == ["--b", "no", "--a", "off"]


def test_a_false_in_train_args_is_said_where_the_default_is_true(project):
    project.write("train.py", ARGPARSE)
    assert arguments(project, "train_args: {name: x, plain: false, worded: false}") == ["--name=x", "--worded", "false"]


@pytest.mark.parametrize(
    ("source", "content", "wanted"),
    [
        (ARGPARSE, "plain: yes\nas_bool: no\nuse_amp: 0", ["--plain", "--as_bool", "", "--no-use-amp"]),
        (ARGPARSE, "no-cache: true\nno-pin: false\nshuffle: {when: true}", ["--no-cache", "--pin", "--shuffle"]),
        (FIRE, "use_amp: off", ["--use_amp=False"]),
        ('parser.add_argument("--untyped", default=False)', "untyped: false", []),
    ],
    ids=["other-words", "negative-names", "fire", "untyped"],
)
def test_a_declared_switch_is_never_given_text_that_it_takes_for_true(project, source, content, wanted):
    project.write("train.py", source)
    assert arguments(project, f"launch: {{config_style: flags}}\n{content}") == wanted


def test_a_switch_that_is_swept_as_a_number_is_still_a_switch(project):
    project.write("train.py", ARGPARSE)
    project.write("e.yaml", "launch: {config_style: flags}\nuse_amp: 1")
    assert "--no-use-amp" in project.quick("sbatch", "e.yaml", "-m", "use_amp=0,1").stdout


def test_the_parser_may_be_in_a_module_that_the_program_imports(project):
    project.write("train.py", "from settings.reading import parse\nparse()")
    project.write("settings/reading.py", "from . import flags")
    project.write("settings/flags.py", ARGPARSE)
    assert arguments(project, "launch: {args: {use_amp: false}}") == ["--no-use-amp"]


def test_a_transformers_script_gets_flags_with_values_and_json(project):
    project.write("train.py", "from transformers import HfArgumentParser\nHfArgumentParser(Arguments)")
    content = "remove_unused_columns: false\ntf32: true\nlr_scheduler_kwargs: {min_lr: 1e-6}\ndeepspeed: false"
    wanted = ["--remove_unused_columns", "false", "--tf32", "true", "--lr_scheduler_kwargs", '{"min_lr": 1.0e-06}']
    assert arguments(project, content) == wanted
    script = project.quick("sbatch", "e.yaml", "-m", "lr_scheduler_kwargs.min_lr=0.5,0.25").stdout
    assert '{"min_lr": 0.5}' in script
    assert '{"min_lr": 0.25}' in script


def test_a_subcommand_comes_before_its_flags(project):
    project.write("train.py", "from lightning.pytorch.cli import LightningCLI\nLightningCLI()")
    content = "trainer: {max_epochs: 2, callbacks: [{class_path: A}]}"
    wanted = ["fit", "--trainer.max_epochs", "2", "--trainer.callbacks", '[{"class_path": "A"}]']
    assert arguments(project, f"launch: {{config_style: flags, args: [fit]}}\n{content}") == wanted
    assert arguments(project, f"launch: {{args: [fit]}}\n{content}")[:2] == ["fit", "-c"]
    assert arguments(project, "launch: {args: [fit]}\nfit: {seed_everything: 1}")[::2] == ["-c", "fit"]


@pytest.mark.parametrize(
    "source",
    [
        'parser.add_argument("--amp", action="store_true", default=True)',
        "parser = argparse.ArgumentParser()\nargs, rest = parser.parse_known_args()",
        '@click.option("--amp", is_flag=True, default=True)\ndef main(amp): ...',
    ],
    ids=["always-true", "left-over", "click"],
)
def test_a_false_that_may_not_arrive_is_refused_until_the_parser_is_named(project, source):
    project.write("train.py", source)
    text = "launch: {config_style: flags}\namp: false"
    project.write("e.yaml", text)
    assert [(p.code, p.severity, p.at.line) for p in check("e.yaml")] == [("unknown-switch", "error", 2)]
    assert arguments(project, text, "launch.parser=values") == ["--amp", "false"]
    assert arguments(project, text, "launch.parser=plain") == []


@pytest.mark.parametrize(("value", "said"), [("[1, null, 2]", "holds a null"), ("[]", "would take its default")])
def test_a_list_that_would_arrive_changed_is_refused(project, value, said):
    project.write(
        "train.py", "import typer\ndef main(sizes: list[int] = [1], tags: list[str] = []): ...\ntyper.run(main)"
    )
    project.write("e.yaml", f"launch: {{config_style: flags}}\ntags: []\nsizes: {value}")
    assert [(p.at.line, said in p.message) for p in check("e.yaml")] == [(3, True)]


BY_HAND = {
    "train.py": (
        "python",
        "import sys\nprint(sys.argv[2] if '--amp' in sys.argv else 'true')",
    ),
    "own.sh": ("bash", 'amp=true; [[ $1 != --amp ]] || amp=$2; echo "$amp"'),
    "both.sh": ("bash", 'amp=true; case $1 in --amp) amp=$2; shift 2 ;; esac; python -c "print(\'$amp\')" "$@"'),
    "own.pl": ("perl", 'print $ARGV[1] // "true", "\\n";'),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_false_for_a_program_that_reads_its_own_arguments_is_refused_until_it_is_spelt(project, name):
    """Its default is true, so both points would run with true."""
    runner, text = BY_HAND[name]
    project.write(name, text)
    project.write("e.yaml", f"launch: {{command: [{runner}, {name}], config_style: flags, num_gpus: 0}}\namp: true")
    said = project.quick("run", "e.yaml", "-m", "amp=true,false", code=2).stderr
    assert (f"{name} reads its arguments itself" in said, project.runs()) == (True, [])
    assert project.cli("run", "e.yaml", "amp=false", "launch.parser=values").stdout == "false\n"


def test_a_shell_script_that_hands_its_arguments_to_python_is_watched(project):
    project.write("go.sh", '# --amp) is its own\nsrun python -m installed --amp-level 2 "$@"')
    project.write("tool.sh", 'installed-train "$@"')
    project.write("e.yaml", "launch: {command: [bash, go.sh], args: {amp: false}}")
    for overrides in ([], ["launch.command=[bash,tool.sh]", "launch.parser=argparse"]):
        assert "EXPCOMPILE_UNSURE=--amp" in project.quick("script", "e.yaml", *overrides).stdout


def test_a_false_for_a_program_that_shows_no_parser_is_left_out_with_a_warning(project):
    project.write("train.py", "import sys, installed, tool\nprint(sys.argv[0])\ninstalled.main(sys.argv[1:])")
    project.write("tool.py", "import sys\nif __name__ == '__main__':\n    print(sys.argv[1])")
    assert arguments(project, "launch: {args: {amp: false, fast: true}}") == ["--fast"]
    assert [(p.code, p.severity) for p in check("e.yaml")] == [("unknown-switch", "warning")]


@pytest.mark.parametrize(
    "text",
    [
        "launch: {config_style: flags}\noutput_dir: runs/${now:%H%M}",
        "launch: {config_style: none, args: [--steps, '${steps}']}\nsteps: ${eval:'2*3'}",
        "launch: {}\nenv: {vars: {OUT: 'runs/${now:%H%M}'}}",
        "launch:\n  command: [echo, '${now:%H}']",
    ],
)
def test_a_call_that_nothing_would_resolve_is_refused_unless_it_is_escaped(project, text):
    project.write("e.yaml", text)
    assert "e.yaml:2:" in project.quick("sbatch", "e.yaml", code=2).stderr
    project.write("e.yaml", text.replace("${now", "\\${now").replace("${eval", "\\${eval"))
    project.quick("sbatch", "e.yaml")


@pytest.mark.hydra
def test_a_hydra_app_gets_such_a_call_in_its_arguments(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "out: x")
    assert "out=${now:%Y}" in arguments(project, "launch: {script: app.py, args: ['out=${now:%Y}']}")


@pytest.mark.parametrize("program", ["script: /cluster/app.py", "module: cluster_only.app"])
def test_nothing_is_guessed_of_a_program_that_is_not_here(project, program):
    project.write("e.yaml", f"launch:\n  {program}\nlr: 0.1")
    error = project.quick("sbatch", "e.yaml", code=3).stderr
    assert error.startswith("e.yaml:2:")
    assert "`launch.config_style`" in error
    assert "--lr" in expcompile.load("e.yaml", ["launch.config_style=flags"]).sbatch()
