"""However a file was saved or spelled, it compiles to the same script."""

import subprocess

import pytest

import expcompile

CLEAN = """\
name: démo
launch:
  launcher: torchrun
  num_gpus: 8
env:
  modules: [cuda/12]
slurm:
  time: "01:30:00"
  mem: 64G
  cpus_per_task: 4
train: {lr: 1e-4, note: "数据"}
tune: {lr: 1e-4, note: "数据"}
"""

VARIANTS = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n".encode(),
    "no last newline": CLEAN.strip().encode(),
    "merge key": CLEAN.replace("train: {", "train: &t {")
    .replace('tune: {lr: 1e-4, note: "数据"}', "tune: {<<: *t}")
    .encode(),
    **{
        new: CLEAN.replace(old, new).encode()
        for old, new in [
            ("num_gpus: 8", 'num_gpus: "8"'),
            ("num_gpus: 8", "num_gpus: 8.0\t# a tab before a comment"),
            ("torchrun", "TorchRun"),
            ("[cuda/12]", "cuda/12"),
            ('"01:30:00"', "90m"),
            ('"01:30:00"', "1h 30min"),
            ('"01:30:00"', "01:30:00"),
            ("64G", "64GB"),
            ("64G", "64 GiB"),
            ("cpus_per_task", "cpus-per-task"),
            ("env:", "nccl:\nenv:"),
        ]
    },
}


@pytest.mark.parametrize("data", VARIANTS.values(), ids=VARIANTS)
def test_variants(project, data):
    project.write("x.yaml", CLEAN)
    clean = project.quick("sbatch", "x.yaml").stdout
    project.write("x.yaml", data)
    assert project.quick("sbatch", "x.yaml").stdout == clean


@pytest.mark.parametrize(
    ("typed", "meant"), [("2d", "2-00:00:00"), ("1-12:00:00",) * 2, ("15",) * 2, ("100:00:00",) * 2]
)
def test_times(project, typed, meant):
    assert expcompile.load("x.yaml", text=f"slurm: {{time: {typed}}}").slurm()["TIME"] == meant


def test_yml_and_standard_input(project):
    project.write("x.yml", CLEAN)
    expected = project.quick("command", "x.yml", "/c.yaml").stdout
    assert project.cli("command", "-", "/c.yaml", input=CLEAN).stdout == expected
    assert project.cli("-", "command", "/c.yaml", input=CLEAN).stdout == expected


def test_a_duplicate_key_warns_with_both_lines_and_the_last_wins(project):
    project.write("x.yaml", "a: 1\nb: 2\na: 3")
    done = project.quick("hydra-config", "x.yaml")
    assert done.stdout == "a: 3\nb: 2\n"
    assert "on line 1 and again on line 3" in done.stderr


@pytest.mark.parametrize("encoding", ["UTF-16LE", "UTF-16BE", "UTF-32"])
def test_another_encoding_is_refused_and_opens_after_the_advised_conversion(project, encoding):
    project.write("x.yaml", CLEAN)
    clean = project.quick("sbatch", "x.yaml").stdout
    project.write("x.yaml", CLEAN.encode(encoding))
    said = project.quick("sbatch", "x.yaml", code=2).stderr
    assert said.startswith("x.yaml:1: error: the file is not UTF-8")
    assert "iconv -f ENCODING -t UTF-8 FILE" in said
    project.write("x.yaml", subprocess.check_output(["iconv", "-f", encoding, "-t", "UTF-8", "x.yaml"]))
    assert project.quick("sbatch", "x.yaml").stdout == clean
