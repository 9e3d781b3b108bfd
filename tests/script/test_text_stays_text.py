"""Seeded property tests: whatever a user writes arrives as it was written."""

import json
import random

import pytest
import yaml
from omegaconf import OmegaConf
from project import sh

import expcompile
from expcompile.errors import Location
from expcompile.script.quoting import quote
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.references import escape
from expcompile.yaml.words import Var, word
from expcompile.yaml.writer import to_yaml

PIECES = [
    *"'\"\\$`!#%&*()[]{}<>|;:,=?~@^- \t\n\r\x01\x7f\x85\xa0\u2028\ufeffaZ09é数😀",
    *("$(touch pwned)", "`touch pwned`", "${HOME}", "${a.b}", "\\${x}", "{{ 7*7 }}", "{% raw %}", "{#", "../"),
    *("\nEND_OF_CONFIG\n", "\nEND_OF_SETTINGS\n", "\n#SBATCH --nodes=9\n", "null", "1e3", "yes", ": ", " #", "%j"),
]


def awkward(seed, count):
    rng = random.Random(seed)
    texts = ("".join(rng.choices(PIECES, k=rng.randrange(7))) for _ in range(count))
    return [text for text in texts if text.strip("\\") not in ("??", "???")]


def experiment_with(texts, **launch):
    escaped = [escape(text) for text in texts]
    return {
        "description": "".join(texts),
        "launch": {"num_gpus": 0, "args": escaped, **launch},
        "env": {"vars": {f"V{n}": text for n, text in enumerate(escaped)}},
        "values": escaped,
        "keys": {f"k{text}": 1 for text in texts},
    }


def assert_arrived(project, texts):
    assert project.calls()
    for call in project.calls():
        assert call["argv"][2:] == texts
        assert [call["env"][f"V{n}"] for n in range(len(texts))] == texts
        assert call["config"] == {"values": texts, "keys": {f"k{text}": 1 for text in texts}}
    assert not list(project.path.rglob("pwned"))


@pytest.mark.parametrize("seed", range(3))
def test_through_a_script(project, seed):
    texts = awkward(seed, 150)
    project.write("x.yaml", yaml.safe_dump(experiment_with(texts), default_style='"').encode())
    project.write("x.sh", project.quick("script", "x.yaml").stdout.encode())
    sh("bash", "x.sh")
    assert_arrived(project, texts)


def test_through_the_printed_command_and_exports(project):
    texts = awkward(3, 150)
    experiment = expcompile.load(experiment_with(texts))
    sh("bash", "-c", f"{experiment.env_exports()}\n{experiment.command()}")
    assert_arrived(project, texts)


@pytest.mark.cluster
@pytest.mark.parametrize("launcher", ["srun", "torchrun"])
def test_through_slurm(project, need, launcher):
    need("torch")
    texts = awkward(4, 150)
    expcompile.load(experiment_with(texts, launcher=launcher, num_nodes=2)).submit().result()
    assert_arrived(project, texts)


def test_text_around_and_inside_variables():
    texts = awkward(5, 300)
    values = [word(text, Var("SET"), Var("UNSET", word(text, Var("SET"))), text) for text in texts]
    script = "SET='a *'; printf '%s\\0' " + " ".join(map(quote, values))
    printed = sh(
        "python", "-c", "import subprocess as s, sys; print(s.check_output(['bash', '-c', sys.argv[1]]).hex())", script
    )
    assert bytes.fromhex(printed.stdout).decode().split("\0")[:-1] == [f"{t}a *{t}a *{t}" for t in texts]


def names(seed, count):
    printable = ("".join(c for c in text if c >= " " and c != "\x7f") for text in awkward(seed, count))
    return ["..", "../../x", "/etc", "-rf", "x" * 500, *(text for text in printable if text.strip())]


def test_a_name_cannot_leave_the_output_folder(project):
    for name in names(6, 12):
        run = expcompile.load({"name": escape(name), "launch": {"command": ["true"]}}).start("local")
        assert run.path.parent == project.path / "outputs"
        assert json.loads((run.path / "record.json").read_text())["name"] == name


@pytest.mark.cluster
def test_directives_reach_slurm_unchanged(project):
    for name in names(7, 15):
        project.write(
            "x.yaml", json.dumps({"name": escape(name), "slurm": {"hold": True}}, ensure_ascii=False).encode()
        )
        shown = sh("squeue", "-h", "-j", project.sbatch("x.yaml"), "-o", "%D %j").stdout
        assert shown == f"1 {name}\n"


def test_plain_values_mean_what_omegaconf_reads():
    rng = random.Random(8)
    atoms = [*"0159._:-+exEob~", "inf", "nan", ".inf", "true", "No", "y", "null", "2024-01-05", "0x", "00"]
    checked = 0
    for _ in range(1500):
        source = "v: " + "".join(rng.choices(atoms, k=rng.randint(1, 4)))
        try:
            expected = OmegaConf.to_container(OmegaConf.create(source))
        except (yaml.YAMLError, ValueError):
            continue
        written = to_yaml(parse_mapping(source, Location("x"), []))
        assert repr(OmegaConf.to_container(OmegaConf.create(written))) == repr(expected), source
        checked += 1
    assert checked > 1000
