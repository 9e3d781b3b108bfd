"""What reading finds before a launch. Each mistake has a twin that is sound, and passes in silence."""

import errno
import os
import re
import sys
import tempfile

import pytest
from project import sh

from expcompile import load
from expcompile.advice.check import report

PROGRAM = "import argparse\nargparse.ArgumentParser()\n"
APP = "launch: {script: app.py}\n"
# Each has a code, a file whose last line is at fault, and what to put for the `@` there: wrongly, then rightly.
TWINS = [
    ("missing-input", "lr: 1\ntrain_file: data/@.csv", "trian", "train"),
    ("missing-input", "lr: 1\ndata: {root: @}", "dta", "data"),
    ("missing-input", "root: data\ndataset: {val: {path: '${root}/@.csv'}}", "vall", "train"),
    ("missing-input", "data_files:\n- data/train.csv\n- data/@.csv", "gone", "train"),
    ("missing-input", "lr: 1\nckpt_path: @", "ckpt/gone.ckpt", "last"),
    ("missing-input", "lr: 1\nresume_from_checkpoint: @", "./gone", "true"),
    ("missing-input", "lr: 1\npretrained_model_name_or_path: @", "/gone/llama", "meta-llama/Llama-3.1-8B"),
    ("missing-input", "lr: 1\nmodel_name_or_path: @", "ckpt/llama", "gpt2"),
    ("missing-input", "lr: 1\ntrain_data: @/s-{000..009}.tar", "ckpt", "data"),
    ("missing-input", "lr: 1\ndata_files: @/**/*.csv", "gone", "data"),
    ("missing-input", "lr: 1\ndata_path: @/x", "/gone", "s3://bucket"),
    ("missing-input", "lr: 1\ndata_path: ./data/@", "gone", "train"),  # the stem of several files
    ("missing-input", "lr: 1\n@_dir: gone", "data", "output"),
    ("missing-input", "lr: 1\ncheckpoint_@: ./gone", "path", "dir"),
    ("missing-input", "lr: 1\nmodel: {@_path: gone.model}", "vocab", "class"),
    ("missing-input", "lr: 1\ndata: {root: gone, download: @}", "false", "true"),
    ("missing-input", "data_dir: data\ntrain_file: @.csv", "gone", "train"),
    ("missing-input", "env: {vars: {D: data}}\ntrain_file: ${oc.env:D}/@.csv", "gone", "train"),
    ("missing-input", "lr: 1\ntrain_file: ${oc.env:@}/gone.csv", "HOME", "SLURM_TMPDIR"),
    ("missing-input", "launch: {preflight: [{path: /nvme, when: job}]}\ndata_dir: /@/x", "gone", "nvme"),
    ("missing-input", "launch:\n  args:\n    lr: 1\n    train-file: data/@.csv", "gone", "train"),
    ("missing-input", "launch:\n  args:\n  - --input\n  - data/train.csv\n  - data/@.csv", "gone", "train"),
    ("missing-input", "launch:\n  command:\n  - cat\n  - --config=@.yaml", "gone", "conf/config"),
    ("missing-input", "launch: {config_style: flags}\ndeepspeed: @", "ds.json", "null"),
    ("missing-input", "launch: {config_style: flags, parser: jsonargparse}\ndata_files: [data/@.csv]", "a", "train"),
    (
        "missing-input",
        "n: 1\ntrain_file: data/${n}.csv\nlaunch:\n sweep:\n  grid:\n   n:\n   - train\n   - @",
        "b",
        "0",
    ),
    ("missing-input", "launch:\n stages:\n - {name: a, workers: @, args: {input: 'data/${worker:id}.csv'}}", "2", "1"),
    ("missing-input", APP + "data: {path: data/@.csv}", "gone", "train"),
    ("missing-input", APP + "data: {path: '${hydra:runtime.cwd}/data/@.csv'}", "gone", "train"),
    ("output-folder", "launch:\n  output_dir: @/runs", "train.py", "new/deeper"),
    ("output-folder", "lr: 1\nsave_dir: @/runs", "/proc", "new/deeper"),
    ("output-folder", "launch:\n  stages:\n  - {name: a, creates: @/a.bin}", "train.py", "data"),
    ("idle-resources", "launch: {num_gpus: 1}\ndevice: @", "cpu", "cuda:0"),
    ("idle-resources", "slurm: {time: 5m}\ntrainer: {accelerator: @}", "cpu", "auto"),
    ("idle-resources", "launch:\n  num_gpus: 1\n  args: [--@]", "no-cuda", "no-cache"),
    ("idle-resources", "launch: {num_gpus: 1}\n@: {device: cpu}", "training", "offload_optimizer"),
    ("no-gpus", "launch: {num_gpus: 0}\ntrainer: {accelerator: @}", "gpu", "auto"),
    ("no-gpus", "launch:\n  device: cpu\n  args: {device: @}", "cuda", "cpu"),
    ("no-gpus", "device: cpu\nlaunch: {num_gpus: 0, sweep: {grid: {device: [cpu, @]}}}", "cuda", "auto"),
]


@pytest.fixture
def furnished(project):
    for name in ("data/train.csv", "data/0.csv", "data/s-000.tar", "ckpt/a.ckpt", "conf/data/real.yaml"):
        project.write(name, "path: data/train.csv\n")
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "defaults: [{data: real}, _self_]\n")
    return project


def found(text, *overrides):
    problems, notes, _ = report("cfg.yaml", overrides, text=text)
    return problems, notes


@pytest.mark.parametrize(("code", "text", "wrong", "right"), TWINS)
def test_a_mistake_is_found_at_its_line_and_its_twin_is_silent(furnished, code, text, wrong, right):
    problems, notes = found(text.replace("@", wrong))
    assert ([(p.code, p.at.file, p.at.line) for p in problems], notes) == (
        [(code, "cfg.yaml", text.count("\n") + 1)],
        [],
    )
    assert problems[0].severity == ("error" if "output_dir" in text else "warning")
    assert found(text.replace("@", right)) == ([], [])


def test_a_value_is_traced_to_the_file_or_override_that_wrote_it(furnished):
    furnished.write("conf/data/old.yaml", "size: 1\npath: data/trian.csv\n")
    (problem,), _ = found(APP, "data=old")
    assert problem.at[:2] == ("conf/data/old.yaml", 2)
    assert problem.fix.startswith("Did you mean `train.csv`?")
    (problem,), _ = found(APP, "data.path=data/b.csv")
    assert problem.at.file == "override 'data.path=data/b.csv'"
    (problem,), _ = found("launch: {args: [fit, --config, conf/data/fit.yaml]}")
    assert "conf/data/fit.yaml" in problem.message
    furnished.write("conf/data/fit.yaml", "data:\n  init_args: {data_dir: gone}\n")
    (problem,), _ = found("launch: {args: [fit, --config, conf/data/fit.yaml]}")
    assert problem.at[:2] == ("conf/data/fit.yaml", 2)
    assert found("launch: {args: [--config, conf/data/fit.yaml, --data.init_args.data_dir, data]}") == ([], [])


def test_a_named_input_is_refused_and_not_warned_of_as_well(furnished):
    (problem,), _ = found("train_file: gone.csv\nlaunch: {preflight: ['${train_file}']}")
    assert (problem.code, problem.severity) == ("missing-path", "error")


def test_a_path_that_the_program_writes_is_no_input(furnished):
    text = "launch: {args: {model_path: ckpt/new.pt}}"
    furnished.write("train.py", PROGRAM + "model = torch.load(args.model_path)\n")
    assert [problem.code for problem in found(text)[0]] == ["missing-input"]
    furnished.write("train.py", PROGRAM + "torch.save(model, args.model_path)\n")
    assert found(text) == ([], [])


def test_a_checkpoint_that_the_program_can_do_without_is_warned_of_only_if_it_looks_misspelt(furnished):
    furnished.write("train.py", PROGRAM + "if os.path.isfile(args.resume): ...\n")
    assert found("launch: {args: {resume: new/last.ckpt}}") == ([], [])
    assert [problem.code for problem in found("launch: {args: {resume: ckpt/b.ckpt}}")[0]] == ["missing-input"]


def test_a_syntax_error_is_not_blamed_on_a_switch(furnished):
    furnished.write("train.py", PROGRAM + "parser.add_argument('--fast', action='store_true'\n")
    problems, _ = found("launch: {args: {fast: false}}")
    assert {problem.code for problem in problems} == {"unknown-switch", "python-syntax"}
    assert all(re.search("(?i)syntax ?error", problem.message) for problem in problems)


def test_a_bare_argument_goes_by_its_name_in_the_parser(furnished):
    furnished.write("train.py", PROGRAM + "parser.add_argument('data')\nparser.add_argument('out')\n")
    (problem,), _ = found("launch: {args: [./gone, ./new]}")
    assert problem.message.startswith("`data` looks like an input")
    assert found("launch: {args: [./data, ./new]}") == ([], [])


def test_a_large_sweep_gives_a_few_warnings(furnished):
    problems, _ = found(f"n: 0\ntrain_file: data/${{n}}.csv\nlaunch: {{sweep: {{grid: {{n: {[*range(50)]}}}}}}}")
    assert len(problems) == 3
    assert "and 46 other paths" in problems[-1].message


@pytest.mark.parametrize(
    ("first", "is_note"),
    [("creates: made", True), ("args: {out_dir: made}", True), ("args: [made]", True), ("creates: other", False)],
)
def test_what_an_earlier_stage_may_write_is_a_note(furnished, first, is_note):
    text = f"launch: {{stages: [{{name: a, {first}}}, {{name: b, args: {{input: made/x.bin}}}}]}}"
    problems, notes = found(text)
    assert (len(problems), len(notes)) == ((0, 1) if is_note else (1, 0))
    assert all("the stage `a` may write it" in note for note in notes)
    # Without that stage, nothing writes it.
    assert [problem.code for problem in load("cfg.yaml", text=text, only_stage="b").preflight()] == ["missing-input"]


def test_what_the_set_up_may_copy_is_a_note(furnished):
    text = "data_dir: /tmp/gone/data\nenv: {setup: ['%s']}"
    assert found(text % "cp -r data /tmp/gone") == ([], ["/tmp/gone/data is not there yet; `env.setup` may write it"])
    assert [problem.code for problem in found(text % "export A=1")[0]] == ["missing-input"]


def test_a_launch_warns_and_goes_on_but_printing_does_not_look(furnished):
    furnished.write("cfg.yaml", "train_file: gone.csv\nlaunch: {num_gpus: 0}")
    assert "cfg.yaml:1:13: warning: `train_file` looks like an input" in furnished.cli("run", "cfg.yaml").stderr
    assert len(furnished.calls()) == 1
    printing = sh(sys.executable, "-X", "importtime", "-m", "expcompile", "sbatch", "cfg.yaml").stderr
    assert "gone.csv" not in printing
    assert "before_launch" not in printing


@pytest.mark.cluster
def test_what_an_awaited_run_may_write_is_a_note(furnished):
    furnished.write("first.yaml", "launch: {num_gpus: 0, command: [touch, a.csv]}\nslurm: {hold: true}")
    furnished.write("next.yaml", "val_file: b.csv\nlaunch: {num_gpus: 0, preflight: [a.csv]}")
    furnished.cli("submit", "first.yaml")
    assert "[missing-input]" in furnished.cli("submit", "next.yaml", code=3).stderr
    said = furnished.cli("submit", "next.yaml", "--after", "first").stderr
    assert said.count("the run that this one waits for may write it") == 2
    assert "warning" not in said


@pytest.mark.parametrize(
    ("options", "filler", "said"),
    [
        ("size=1m", 1 << 20, "error: cannot write the output folder"),
        ("size=200m,nr_inodes=2", 0, "error: cannot write the output folder"),
        ("size=200m", 150 << 20, "warning: the disk of"),
        ("size=200m", 0, "No problems"),
    ],
)
def test_a_full_disk(project, need, options, filler, said):
    need(program="unshare")
    if sh("unshare", "--mount", "true", check=False).returncode:
        pytest.skip("this user cannot mount a small file system")
    project.write("cfg.yaml", "lr: 1")
    inside = f"mkdir outputs; mount -t tmpfs -o {options} none outputs; touch outputs/filler; "
    inside += (
        f"fallocate -l {filler} outputs/filler; " * bool(filler) + "$0 -m expcompile check cfg.yaml 2>&1; ls outputs"
    )
    printed = sh("unshare", "--mount", "bash", "-c", inside, sys.executable).stdout
    assert said in printed
    assert ("[disk-full]" in printed) == (said != "No problems")
    assert printed.endswith("file.\nfiller\n")


def test_a_full_quota(project, monkeypatch):
    def over_quota(**options):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(tempfile, "TemporaryFile", over_quota)
    (problem,), _ = found("lr: 1")
    assert (problem.code, problem.severity) == ("disk-full", "error")
    assert "quota" in problem.message


@pytest.mark.each_python
@pytest.mark.parametrize(
    ("script", "module", "settings", "expected"),
    [
        ("x = 1\nif x\n    pass", "", "", ("train.py", "error")),
        ("x = 1\nreturn x", "", "", ("train.py", "error")),
        ("from pkg import net", "x = 1\nf(", "", ("net.py", "error")),
        ("try:\n    import pkg.net\nexcept Exception:\n    pass", "x = 1\nf(", "", ("net.py", "warning")),
        ("import pkg", "x = 1\nf(", "", None),
        ("import pkg", "x = 1\nf(", "model: {_target_: pkg.net.Net}", ("net.py", "warning")),
        ("x = 1\nif x\n    pass", "", "env: {conda_env: other}", ("train.py", "warning")),
        ("x = 1\n  y = 2", "", "env: {conda_env: other}", ("train.py", "error")),
        ("x = t'{1}'", "", "env: {conda_env: other}", None),
        ("x = t'{1}'", "", "launch: {python: newer/python3.14}", None),
        (b"# coding: latin-1\r\nx = '\xe9'\r\n", "", "", None),
        (b"\xef\xbb\xbfx = '\\d'", "", "", None),
    ],
)
def test_a_syntax_error_is_refused_only_if_the_job_would_surely_meet_it(project, script, module, settings, expected):
    project.write("train.py", script)
    project.write("pkg/__init__.py", "")
    project.write("pkg/net.py", module)
    project.write("newer/python3.14", "#!/bin/sh\ntouch ran\n", executable=True)
    problems, _ = found(settings or "name: x")
    assert [(os.path.basename(p.at.file), p.severity) for p in problems] == ([expected] if expected else [])
    assert all((problem.code, problem.at.line) == ("python-syntax", 2) for problem in problems)
    assert not os.path.exists("ran")
