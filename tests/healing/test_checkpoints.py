"""`launch.resume`: which checkpoint a later start gets, and how."""

import io
import json
import os
import struct
import time
import zipfile

import pytest
from project import sh

from expcompile.script.jinja import render

FAILS_ONCE = """
    import os, sys, time
    [open(word[5:]).close() for word in sys.argv if word.startswith("from=")]
    print("got", sys.argv[1:])
    if not os.path.exists(mark := os.environ["EXPCOMPILE_UNIT_DIR"] + "/failed"):
        time.sleep(0.02)
        os.makedirs("ck", exist_ok=True)
        open("ck/epoch=1 & it's.ckpt", "w").write("x"), open(mark, "w"), sys.exit(1)
"""


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "x" * 100)
    return data.getvalue()


HEADER = json.dumps({"b": {"data_offsets": [40, 100]}, "a": {"data_offsets": [0, 40]}}).encode()
TENSORS = struct.pack("<Q", len(HEADER)) + HEADER + bytes(100)


@pytest.mark.parametrize(
    ("old", "new", "is_whole"),
    [
        ({"1.ckpt": zipped()}, {"2.ckpt": zipped()}, True),
        ({"1.ckpt": zipped()}, {"2.ckpt": zipped()[:-1]}, False),
        ({"1.json": b"1"}, {"2.json": b""}, False),
        ({"1.json": b"1"}, {"2.json.tmp": b"1"}, False),
        ({"1.safetensors": TENSORS}, {"2.safetensors": TENSORS}, True),
        ({"1.safetensors": TENSORS}, {"2.safetensors": TENSORS[:-1]}, False),
        ({"1/a.pt": zipped(), "1/b": b""}, {"2/a.pt": zipped(), "2/b": b""}, True),
        ({"1/a.pt": zipped(), "1/b": b""}, {"2/a.pt": zipped()}, False),
        ({"1/a.pt": zipped()}, {"2/a.pt": zipped()[:50]}, False),
        ({"1/__0_0.distcp": b"1", "1/.metadata": b"1"}, {"2/__0_0.distcp": b"1", "2/__1_0.distcp": b"1"}, False),
        ({"checkpoint-1/x": b"1"}, {"checkpoint-2/config.json": b"1"}, False),
    ],
)
def test_a_half_written_checkpoint_is_passed_over(project, old, new, is_whole):
    for name, data in (old | new).items():
        project.write(name, data)
    names = [next(iter(files)).partition("/")[0] for files in (new, old)]
    found = sh("bash", "-c", render("lib/checkpoint.sh", None) + "newest_whole", input="\n".join(names) + "\n")
    assert found.stdout == names[not is_whole] + "\n"


def test_only_a_later_start_gets_a_checkpoint_and_only_its_own(project):
    project.write("p.py", FAILS_ONCE)
    resume = "{find: ck/*.ckpt, override: [--from, '{}']}"
    project.write("x.yaml", f"launch: {{script: p.py, num_gpus: 0, config_style: none, args: [a], resume: {resume}}}")
    os.utime(project.write("ck/other.ckpt", "x"), (time.time() - 9, time.time() - 9))
    assert "got ['a']" in project.cli("run", "x.yaml", code=1).stdout
    saved = str(project.path / "ck/epoch=1 & it's.ckpt")
    assert f"got {['a', '--from', saved]}" in project.cli("retry").stdout
    assert "got ['a']" in project.cli("run", "x.yaml", code=1).stdout  # a new run
    assert "got ['b']" in project.cli("run", "x.yaml", "--resume", "launch.args=[b]", code=1).stdout  # other values


def test_points_that_share_a_folder_never_get_each_others_checkpoint(project):
    project.write("p.py", FAILS_ONCE)
    launch = "script: p.py, num_gpus: 0, sweep: {grid: {a: [1, 2]}}, local: {serial: true, constrain_total: false}"
    launch += ", snapshot: false"  # in one, the second point is stopped before it saves
    project.write("x.yaml", f"a: 0\nlaunch: {{{launch}, resume: {{find: ck/*.ckpt, override: 'from={{}}'}}}}")
    project.cli("run", "x.yaml", code=1)
    first, second = sorted(project.runs()[0].glob("points/*"), key=lambda point: (point / "failed").stat().st_mtime)
    project.cli("retry", code=1)
    assert f"from={project.path}/ck/" in (second / "log.out").read_text()  # which wrote it last
    assert f"may be the checkpoint of {second.relative_to(project.path / 'outputs')}" in (first / "log.out").read_text()
    project.write(first / "ck/own.ckpt", "x")
    project.cli("retry")
    assert f"from={first}/ck/own.ckpt" in (first / "log.out").read_text()


def test_a_retry_does_not_go_on_from_a_later_runs_checkpoint(project):
    project.write("p.py", FAILS_ONCE)
    project.write("x.yaml", "a: 0\nlaunch: {script: p.py, num_gpus: 0, resume: {find: ck/*.ckpt, override: 'from={}'}}")
    for name in ("early", "late"):
        project.cli("run", "x.yaml", f"name={name}", code=1)
    done = project.cli("retry", "early", code=1)
    assert "may be the checkpoint of late_" in done.stderr and "got" not in done.stdout
    assert f"from={project.path}/ck/" in project.cli("retry", "late").stdout  # the other had ended by then


def test_nor_from_that_of_a_run_without_launch_resume(project):
    project.write("p.py", FAILS_ONCE)
    project.write("x.yaml", "a: 0\nlaunch: {script: p.py, num_gpus: 0, resume: {find: ck/*.ckpt, override: 'from={}'}}")
    project.cli("run", "x.yaml", "name=early", code=1)
    project.cli("run", "x.yaml", "name=late", "a=1", "launch.resume=null", code=1)
    done = project.cli("retry", "early", code=1)
    assert "which late_" in done.stderr and "got" not in done.stdout


def test_a_stage_finds_its_checkpoint_in_the_run_folder(project):
    project.write("p.py", FAILS_ONCE.replace("import os, sys, time", "import os, sys, time; os.chdir(sys.argv[1])"))
    stages = "[{name: prepare, command: ['true']}, {name: train, args: ['${EXPCOMPILE_RUN_DIR}']}]"
    resume = "{find: '${EXPCOMPILE_RUN_DIR}/ck/*.ckpt', override: 'from={}'}"
    project.write("x.yaml", f"launch: {{script: p.py, num_gpus: 0, resume: {resume}, stages: {stages}}}")
    project.cli("run", "x.yaml", code=1)
    assert f"from={project.runs()[0]}/ck/" in project.cli("retry").stdout


def test_a_hydra_app_gets_the_path_whatever_it_holds(project):
    project.write("conf/config.yaml", "ckpt_path: null")
    main = "@hydra.main('conf', 'config', None)\ndef main(cfg): print('path', cfg.ckpt_path)\nmain()\n"
    project.write("p.py", "import hydra\n" + main + FAILS_ONCE.replace("\n    ", "\n"))
    project.write("x.yaml", "launch: {script: p.py, num_gpus: 0, resume: {find: ck/*.ckpt, override: 'ckpt_path={}'}}")
    assert "path None" in project.cli("run", "x.yaml", code=1).stdout
    assert f"path {project.path}/ck/epoch=1 & it's.ckpt" in project.cli("retry").stdout


def test_a_config_file_can_name_the_checkpoint(project):
    project.write("p.py", FAILS_ONCE + "    import omegaconf; print(omegaconf.OmegaConf.load(sys.argv[2]).start)\n")
    launch = "launch: {script: p.py, num_gpus: 0, config_style: file, resume: {find: ck/*.ckpt}}"
    project.write("x.yaml", "start: ${oc.env:EXPCOMPILE_CHECKPOINT,null}\n" + launch)
    project.cli("run", "x.yaml", code=1)
    assert f"\n{project.path}/ck/epoch=1 & it's.ckpt\n" in project.cli("retry").stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("resume: {find: a, override: ckpt=x}", "needs one `{}`"),
        ("config_style: flags, resume: {find: a, override: 'ckpt={}'}", '"--ckpt={}"'),
        ("watchdog: {silence: 0}", "above zero"),
        ("retry: {on: [exception]}", "one of hardware, stall"),
        ("retry: {max: 1000}", "from 1 to 100"),
        ("retry: {factor: 1}", "above 1"),
        ("retry: true, sweep: {grid: {a: [1, 2]}, pack: 2}", "packed points cannot have `retry`"),
        ("retry: true, stages: [{name: one}]", "cannot have `retry` in one allocation"),
    ],
)
def test_settings_that_could_not_work_are_refused(project, settings, message):
    project.write("x.yaml", f"a: 1\nlaunch: {{script: train.py, {settings}}}")
    error = project.quick("sbatch", "x.yaml", code=2).stderr
    assert message in error and error.startswith("x.yaml:2:")
