"""Each parser, with its own library."""

import pytest

GUARD = "if __name__ == '__main__':\n    "
ARGPARSE = """import argparse
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int)
parser.add_argument("--name", default="a")
"""
MAIN = "def main(lr: float = 0.1, epochs: int = 1, name: str = 'a'):\n    open('worked', 'w')\n"
PROGRAMS = {
    "argparse": f"{ARGPARSE}{GUARD}parser.parse_args()",
    "argparse, read": f"{ARGPARSE}args = parser.parse_args()\nopen('worked', 'w')",
    "click": "import click\n@click.command()\n@click.option('--lr', type=float)\n@click.option('--epochs', type=int)\n"
    f"@click.option('--name')\n{MAIN}{GUARD}main()",
    "typer": f"import typer\n{MAIN}{GUARD}typer.run(main)",
    "tyro": f"import tyro\n{MAIN}{GUARD}tyro.cli(main)",
    "jsonargparse": f"import jsonargparse\n{MAIN}{GUARD}jsonargparse.auto_cli(main)",
}


def with_args(*lines, script="train.py"):
    return f"launch:\n  script: {script}\n  args:\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("library", PROGRAMS)
def test_what_the_parser_refuses(project, trial, need, library):
    need(library.split(",")[0])
    project.write("train.py", PROGRAMS[library])
    trial.refuses(
        with_args("lr: fast", "epocs: 3", "name: b"),
        refused_flag=[("cfg.yaml:4", "lr"), ("cfg.yaml:5", "Did you mean `--epochs`?")],
    )
    assert trial.is_silent(with_args("lr: 1e-3", "epochs: 3", "name: b"))
    assert trial.is_silent(with_args("lr: 0.5", "epochs: 40", "name: other"))
    assert trial.starts == 2, "the parser's types answer for other values"
    trial.refuses(with_args("lr: 0.5", "epochs: 1.5", "name: b"), refused_flag=[("cfg.yaml:5", "epochs")])


@pytest.mark.slow
def test_transformers(project, trial, need):
    need("transformers")
    project.write(
        "train.py",
        "from transformers import HfArgumentParser, TrainingArguments\n"
        f"{GUARD}HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()",
    )
    trial.refuses(
        "bf16: true\nlearning_rat_e: 0.1\nsave_strategy: epochs\noutput_dir: out",
        refused_flag=[("cfg.yaml:2", "Did you mean `--learning_rate`?"), ("cfg.yaml:3", "invalid choice: 'epochs'")],
    )


@pytest.mark.slow
def test_lightning_cli(project, trial, need):
    need("lightning")
    project.write(
        "train.py",
        "from lightning.pytorch.cli import LightningCLI\nfrom lightning.pytorch.demos.boring_classes import DemoModel\n"
        f"{GUARD}LightningCLI(DemoModel)",
    )
    trial.refuses(
        "launch: {args: [fit]}\ntrainer:\n  max_epoch: 3\nmodel:\n  out_dim: wide",
        refused_flag=[("cfg.yaml:3", "max_epoch"), ("cfg.yaml:5", "wide")],
    )


@pytest.mark.each_python
def test_what_the_parser_misreads(project, trial):
    flags = "for name, kind in dict(amp=bool, sizes=list).items(): parser.add_argument(f'--{name}', type=kind)\n"
    flags += "parser.add_argument(*['--ema'], action='store_true', default=True)\n"
    flags += "parser.add_argument('--fast', default=True)\n"
    project.write("train.py", f"{ARGPARSE}{flags}{GUARD}parser.parse_args()")
    trial.refuses(
        "launch:\n  args:\n    - --amp\n    - false\n    - --sizes=64",
        misread_flag=[("cfg.yaml:3", "would get True"), ("cfg.yaml:5", "['6', '4']")],
    )
    trial.refuses(with_args("ema: false") + "  parser: plain", misread_flag=[("cfg.yaml:4", "would get True")])
    assert trial(with_args("epoch: 3"))[0][:3] == ("warning", "misread-flag", "cfg.yaml:4")
    assert "the text 'false'" in trial("launch: {args: [--fast, false]}")[0][3]
    assert trial.is_silent("launch: {args: [--amp, true, --ema]}")


INSTALLED = """import argparse
def build_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("--name")
    parser.add_argument("--amp", dest="mixed", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--ema", action="store_true")
    parser.add_argument("--no_cuda", dest="cuda", action="store_false")
    return parser
def main():
    build_parser().parse_args()
    open("worked", "w")
"""


@pytest.mark.parametrize(
    ("start", "form"),
    [
        ("inst.main()", "launch:\n  args:"),
        ("inst.build_parser().parse_args()", "launch:\n  args:"),
        ("main()", "name: a\ntrain_args:"),
        ("main()", "entrypoint:\n  args:"),
    ],
)
def test_a_false_that_is_left_out_for_an_installed_parser_must_arrive_as_false(project, trial, start, form):
    project.write("site-packages/inst/__init__.py", INSTALLED)
    project.write("train.py", f"import inst\nfrom inst import main\n{GUARD}{start}")
    rest = "  script: train.py\n" * ("entrypoint" in form) + "env: {vars: {PYTHONPATH: site-packages}}"
    trial.refuses(f"{form}\n    amp: false\n{rest}", misread_flag=[("cfg.yaml:3", "get True Add `--no-amp`")])
    assert trial.is_silent(f"{form}\n    ema: false\n    no_cuda: false\n{rest}")


def test_a_click_group_is_followed_to_its_command_and_not_invoked(project, trial, need):
    need("click")
    group = "import click\n@click.group()\ndef cli():\n    open('worked', 'w')\n"
    project.write("train.py", f"{group}@cli.command('fit')\n@click.option('--epochs')\n{MAIN}{GUARD}cli()")
    trial.refuses("launch: {args: [fit, --epoch, 3]}", refused_flag=[("cfg.yaml:1", "Did you mean `--epochs`?")])


def test_it_says_when_a_missing_guard_leaves_flags_unchecked(project, trial):
    project.write("train.py", f"{ARGPARSE}print(parser)\nparser.parse_args()")
    trial.only_notes(with_args("epocs: 1"), "no `__main__` guard")


def test_a_required_flag_and_an_override(project, trial):
    project.write("train.py", f"{ARGPARSE}parser.add_argument('--data', required=True)\n{GUARD}parser.parse_args()")
    trial.refuses(with_args("dtaa: d"), refused_flag=[("cfg.yaml:4", "Did you mean `--data`?")])
    trial.refuses(with_args("data: d"), "launch.args.lr=x", refused_flag=[("override 'launch.args.lr=x':0", "'x'")])


def test_a_sweep_is_one_process_and_every_value_is_tried(project, trial):
    project.write("train.py", PROGRAMS["argparse"])
    sweep = (
        "launch:\n  config_style: flags\n  sweep:\n    grid:\n      lr: %s\n      epochs: [1, 2, %s]\nlr: 0\nepochs: 0"
    )
    trial.refuses(sweep % (list(range(300)), 2.5), refused_flag=[("cfg.yaml:6", "'2.5'")])
    assert trial.is_silent(sweep % (list(range(300)), 3))
    assert trial.starts == 2


def test_a_parser_that_depends_on_an_earlier_one(project, trial):
    second = "parser.add_argument('--' + parser.parse_known_args()[0].name, type=int)\n    parser.parse_args()"
    project.write("train.py", f"{ARGPARSE}{GUARD}{second}")
    sweep = "launch:\n  config_style: none\n  args: [--name, '${a}', '--${b}', 1]\n"
    sweep += "  sweep: {zip: {a: [vit, cnn], b: [vit, %s]}}\na: 0\nb: 0"
    assert trial.is_silent(sweep % "cnn")
    assert "no flag `--vit`" in trial(sweep % "vit")[0][3]


def test_each_stage_meets_its_own_parser(project, trial):
    project.write("train.py", PROGRAMS["argparse"])
    project.write(
        "score.py", f"{ARGPARSE}parser.add_argument('--of', type=argparse.FileType())\n{GUARD}parser.parse_args()"
    )
    stages = "launch:\n  stages:\n    - {name: a, script: train.py, args: {%s: 1}}\n"
    stages += "    - {name: b, script: score.py, workers: 2, args: {epochs: '${worker:id}', of: model.pt}}"
    trial.refuses(stages % "of", refused_flag=[("cfg.yaml:3", "no flag `--of`")])
    trial.only_notes(stages % "lr", "an earlier stage may write it")
    trial.refuses(with_args("of: model.pt", script="score.py"), refused_flag=[("cfg.yaml:4", "model.pt")])
    trial.only_notes(with_args("of: model.pt", script="score.py"), "the run that it waits for", waits=True)


def test_what_the_job_fills_in_is_not_refused(project, trial):
    project.write("train.py", PROGRAMS["argparse"])
    variables = "env: {vars: {SEED: '${SLURM_JOB_ID}'}, setup: ['export N=$(nproc)']}"
    assert trial.is_silent(with_args("epochs: ${SEED}", "lr: ${N}", "name: ${EXPCOMPILE_RUN_DIR}") + variables)
