"""Stages and workers that train must not keep their checkpoints in one folder."""

import json

import pytest

from expcompile.advice.check import check

TRAINER = """
from transformers import HfArgumentParser, Trainer, TrainingArguments

def main():
    (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    trainer = Trainer(model, args)
    if args.do_train:
        trainer.train()

if __name__ == "__main__":
    main()
"""
LIGHTNING = "import lightning as L\ntrainer = L.Trainer()\ntrainer.fit(model)"
TWO, WORKERS = [{"name": "a"}, {"name": "b"}], [{"name": "a", "workers": 2}]


def refusals(project, stages, source=TRAINER, **content):
    project.write("train.py", source)
    project.write("e.yaml", json.dumps({"launch": {"config_style": "flags", "stages": stages}, **content}))
    return [problem for problem in check("e.yaml") if problem.severity == "error"]


@pytest.mark.parametrize("stages", [TWO, WORKERS], ids=["stages", "workers"])
@pytest.mark.parametrize("folder", ["out", "${EXPCOMPILE_RUN_DIR}/out"])
def test_one_output_dir_is_refused_and_the_advice_mends_it(project, stages, folder):
    (problem,) = refusals(project, stages, do_train=True, output_dir=folder)
    assert problem.code == "shared-checkpoints"
    advised = problem.fix.partition("output_dir: ")[2].splitlines()[0]
    assert advised == "${EXPCOMPILE_UNIT_DIR}/checkpoints"
    assert refusals(project, stages, do_train=True, output_dir=advised) == []


def test_one_lightning_dirpath_is_refused(project):
    assert [problem.code for problem in refusals(project, TWO, LIGHTNING, dirpath="out")] == ["shared-checkpoints"]


def test_workers_may_name_their_folders_by_their_ids(project):
    stages = [{"name": "a", "workers": 2, "args": ["--output_dir=out/${worker:id}"]}]
    assert refusals(project, stages, do_train=True) == []


def test_a_stage_that_only_evaluates_may_name_the_trainings_folder(project):
    stages = [{"name": "a", "args": ["--do_train"]}, {"name": "b", "args": ["--do_eval"]}]
    assert refusals(project, stages, output_dir="out") == []
    by_mode = TRAINER.replace("args.do_train", "sys.argv[1] == 'train'")
    assert refusals(project, TWO, by_mode, output_dir="out") == []


@pytest.mark.parametrize(
    ("start", "words", "is_refused"),
    [
        ("get_last_checkpoint(args.output_dir)", ["--max_steps=20"], False),
        ("get_last_checkpoint(args.output_dir)", ["--max_steps=10", "--seed=2"], True),
        ("args.resume_from_checkpoint", ["--resume_from_checkpoint=out/checkpoint-10"], False),
        ("args.resume_from_checkpoint", ["--max_steps=20"], True),
    ],
)
def test_a_stage_may_go_on_in_the_folder_of_the_one_before(project, start, words, is_refused):
    stages = [{"name": "a", "args": ["--max_steps=10"]}, {"name": "b", "args": words}]
    source = TRAINER.replace("train()", f"train(resume_from_checkpoint={start})")
    assert bool(refusals(project, stages, source, do_train=True, output_dir="out")) == is_refused
