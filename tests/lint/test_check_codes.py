"""Each code is in the catalogue and the docs, and is tripped by a test."""

import json
import re

import pytest
from lint.codes_in_source import codes_in_source
from project import ROOT

from expcompile.advice.check import check
from expcompile.lint.catalogue import CODES, GROUPS

APP = "launch: {script: app.py}\n"
# Each file has one fault, on its last line.
CASES = [
    ("encoding", "lr: 1\n# 学习率".encode("gbk")),
    ("syntax", "launch:\n\tnum_gpus: 1"),
    ("syntax", "lr: 1\nseed： 2"),
    ("several-documents", "lr: 1\n--- {lr: 2}"),
    ("too-large", "lr: 1\nx: " + "[" * 70 + "]" * 70),
    ("duplicate-key", "lr: 1\nlr: 2"),
    ("unknown-key", "launch:\n  num_gpu: 2"),
    ("unknown-key", "expcompile:\n  lanch: {num_gpus: 2}"),
    ("missing-key", "env:\n  container: {runtime: apptainer}"),
    ("wrong-type", "launch:\n  num_gpus: [1]"),
    ("bad-value", "slurm:\n  time: soon"),
    ("near-miss", "lr: 1\nlanch: {num_gpus: 2}"),
    ("near-miss", "lr: 1\nSlurm: {partition: gpu}"),
    ("near-miss", "lr: 1\nslrum: {cpus-per-task: 4}"),
    ("near-miss", "lr: 1\nenvs: {conda_env: x}"),
    ("near-miss", "lr: 1\nncll: {proto: Simple}"),
    ("near-miss", "lr: 1\nName: x"),
    ("near-miss", "lr: 1\ndescripton: x"),
    ("near-miss", "lr: 1\nexpcompiler: {launch: {}}"),
    ("near-miss", "expcompile: {name: x}\nlaunch: {num_gpus: 2}"),
    ("unknown-site", "launch:\n  site: dcuu"),
    ("bad-sweep", "lr: 1\nlaunch: {sweep: {grid: {lr: []}}}"),
    ("bad-stage", "launch:\n  stages:\n  - name: a\n  - name: a"),
    ("unsupported", "launch:\n  stages: [{name: a}]\n  sweep: {grid: {+lr: [1]}, pack: 2}"),
    ("secret", "env:\n  vars: {WANDB_API_KEY: 0123456789abcdef0123}"),
    ("secret", "env:\n  vars: {ANY: hf_AbCdEfGhIjKlMnOpQrStUv}"),
    ("secret", "env:\n  vars: {DB: 'postgres://me:pw@db.example/x'}"),
    ("secret", "name: run_${oc.env:SOME_TOKEN}"),
    ("no-unit", "slurm: {time: 1:30}"),
    ("placeholder", "a: 1\nlr: ???"),
    ("placeholder", "a: ${lr.x}\nlr: ??"),
    ("dangling-interpolation", "lr: 1\na: ${lrr}"),
    ("dangling-interpolation", "lr: 1\na: ${eval:'2*${lrr}'}"),
    ("dangling-interpolation", "b: {c: 1}\nd: ${b}\na: x${d.e}"),
    ("dangling-interpolation", "b: [1]\na: ${b[1]}"),
    ("dangling-interpolation", "lr: 1\na: {b: '${.lr}'}"),
    ("dangling-interpolation", "lr: 1\nname: ${lrr}"),
    ("circular-interpolation", "lr: 1\na: ${a}"),
    ("circular-interpolation", "lr: 1\na: {b: '${a}'}"),
    ("circular-interpolation", "lr: 1\nx: {a: 'to ${x.b}', b: '${eval:${x.a}}'}"),
    ("circular-interpolation", "launch:\n  args: {a: '${.}'}"),
    ("bad-interpolation", "lr: 1\na: ${lr"),
    ("bad-interpolation", "lr: 1\na: ${HOME:-/tmp}"),
    ("unknown-group", APP + "defaults:\n- model: bigg"),
    ("unknown-group", APP + "defaults:\n- modle: big"),
    ("compose-failed", "{launch: {script: app.py}, defaults: [{model: [[big]]}]}"),
    ("count-mismatch", "launch: {num_nodes: 2}\njob: {scheduler: {num_nodes: 1}}"),
    ("count-mismatch", "launch: {num_gpus: 4}\njob: {scheduler: {ranks_per_node: 8}}"),
    ("count-mismatch", "n: 8\ntrainer: {devices: '${n}'}"),
    ("count-mismatch", "lr: 1\ntrainer: {devices: [0, 1]}"),
    ("count-mismatch", "launch: {num_gpus: 2}\nworld_size: 8"),
    ("count-mismatch", "lr: 1\nnum_gpus: 8"),
    ("conflict", "launch: {num_nodes: 2}\nslurm: {nodes: 3}"),
    ("conflict", "launch: {num_gpus: 4}\nslurm: {gres: 'gpu:a100:2'}"),
    ("conflict", "launch: {num_gpus: 4}\nslurm: {gpus_per_node: 2}"),
    ("conflict", "launch: {num_gpus: 4, num_nodes: 2}\nslurm: {gpus: 4}"),
    ("conflict", "launch: {num_gpus: 4, launcher: srun}\nslurm: {ntasks_per_node: 1}"),
    ("conflict", "launch: {num_nodes: 2}\nslurm: {ntasks: 1}"),
    ("conflict", "lr: 1\nslurm: {ntasks: 4}"),
    ("conflict", "launch: {num_gpus: 0}\nslurm: {mem_per_gpu: 1G}"),
    ("conflict", "launch: {requeue: true}\nslurm: {no_requeue: true}"),
    ("conflict", "launch: {requeue: true}\nslurm: {signal: 'B:TERM@300'}"),
    ("conflict", "lr: 1\nslurm: {array: 0-3}"),
    ("sbatch-conflict", "slurm:\n  mem_per_cpu: 1G\n  mem: 1G"),
    ("sbatch-conflict", "slurm:\n  cpus_per_gpu: 1\n  cpus_per_task: 1"),
    ("sbatch-conflict", "slurm:\n  ntasks_per_gpu: 1"),
    ("sbatch-conflict", "slurm:\n  time: 1h\n  time_min: 2h"),
    ("sbatch-conflict", "slurm:\n  gpus_per_socket: 1"),
    ("conflict", "launch: {num_gpus: 4}\nslurm: {gres: 'gpu:a100'}"),  # to Slurm, no count means one
    ("idle-resources", "lr: 1\nslurm: {gres: 'gpu:4'}"),
    ("idle-resources", "launch: {num_gpus: 8}\nslurm: {ntasks_per_node: 8}"),
    ("hidden-gpus", "launch: {num_gpus: 2}\nenv: {vars: {CUDA_VISIBLE_DEVICES: 0}}"),
    ("hidden-gpus", "launch: {num_gpus: 2, launcher: srun}\nslurm: {gpus_per_task: 1}"),
    ("too-many-threads", "slurm: {cpus_per_task: 8}\nlaunch: {num_gpus: 4, omp_num_threads: 4}"),
    ("too-many-threads", "slurm: {cpus_per_gpu: 2}\nenv: {vars: {OMP_NUM_THREADS: 4}}"),
    ("too-many-threads", "launch: {num_gpus: 4}\nslurm: {cpus_per_task: 2}"),
    ("early-signal", "slurm: {time: 2m}\nlaunch: {requeue: true}"),
    ("site-rule", "launch: {site: strict.yaml}\nslurm: {mem: 1G}"),
    ("site-limit", "launch: {site: strict.yaml}\nslurm: {partition: short, time: 2h}"),
    ("missing-path", "launch:\n  preflight: [gone.txt]"),
    ("missing-path", "lr: 1\nmodel: {checkpoint_location: gone.pt}"),
    ("missing-program", "launch:\n  script: gone.py"),
    ("missing-program", "launch:\n  command: [no-such-program]"),
    ("missing-program", "launch:\n  module: no_such_module"),
    ("missing-program", "launch:\n  module: json.no_such_module"),
    ("missing-image", "env:\n  container: gone.sif"),
    ("missing-path", "env:\n  container: {image: train.py, mounts: [/no/such/folder]}"),
    ("unset-variable", "slurm:\n  account: ${NO_SUCH_VARIABLE}"),
    ("unset-variable", "lr: 1\nroot: ${NO_SUCH_VARIABLE}"),
    ("workdir", "launch:\n  workdir: gone"),
    ("group-as-key", APP + "model: big"),
    ("new-key", APP + "model:\n  widht: 3"),
    ("new-key", APP + "sed: 3"),
    ("new-key", APP + "model: {width: 2}\nmaxsteps: 3"),
    ("unset-variable", "launch:\n  script: app.py\n  preflight: ['${data}']"),
    ("count-mismatch", "launch: {num_gpus: 0, procs_per_node: 2}\ntrainer: {accelerator: cpu, devices: 1}"),
    ("unchecked-path", "lr: 1\ncheckpoint_location: ${latest:runs}"),
]
# Each resembles a case above, and is sound.
SOUND = [
    "envs: {pusht: {max_steps: 300}}\nnames: [a]\ngame: pong\nlauncher: {backend: ray}\ndescriptions: x\nend: {a: 1}",
    "num_nodes: 207\nmodel: {num_nodes: 207, num_gpus: 3}\ngpus: 3",
    "trainer: {accelerator: cpu, devices: 2}\nfabric: {devices: -1}\npl_trainer: {devices: auto}",
    "launch: {num_gpus: 4, num_nodes: 2}\ntrainer: {devices: '${launch.num_gpus}', num_nodes: 2}\nnum_gpus: 8",
    "env: {vars: {TOKENIZERS_PARALLELISM: false, MAX_TOKENS: 1000000000, HF_TOKEN: '${SOME_TOKEN}'}}",
    "env: {vars: {HF_TOKEN_PATH: /etc/token.txt, SSH_PRIVATE_KEY: ~/.ssh/id_ed25519, PROXY: 'http://proxy:3128/a@b'}}",
    "a: ${oc.select:b,1}\nc: ${now:%H:%M}\nd: \\${e}\nf: ${own:x}\ng: ${f.deep}\nh: ${${k}.x}\nk: m\nm: {x: 1}",
    "a: {b: [1, {c: 2}], d: '${.b.1.c}', e: '${..z}'}\nz: ${a.b[0]}\ny: ${a}\nx: ${y.b}\n1: x\nw: ${name}",
    "defaults: [base]\na: ${from_base}",
    "launch: {num_gpus: 4}\nslurm: {gres: 'gpu:a100:4,lscratch:10', cpus_per_task: 4, nodes: 1, ntasks: 1}",
    "launch: {num_gpus: 4, launcher: srun, omp_num_threads: 2}\nslurm: {ntasks_per_node: 4, cpus_per_task: 2}",
    "launch: {command: [env], num_gpus: 0}\nslurm: {ntasks_per_node: 8, ntasks: 8}",
    "launch: {requeue: true}\nslurm: {signal: 'B:USR1@300', mem: 0}",
    "launch: {stages: [{name: a, num_gpus: 0}, {name: b, num_gpus: 2}]}\nslurm: {gres: 'gpu:2'}",
    "launch: {module: json.tool}",
    APP + "seed: 2\nmin_steps: 1\nbeta2: 0.9\nlr_g: 1\nmodel: {width: 3}\nextra: {sed: 1}",
    pytest.param(APP + "k" * 300 + ": 1", id="a key too long for a file name"),
    APP + "seeds: [1]",  # the app has it, beside `seed`
]


@pytest.fixture
def furnished(project, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "0123456789abcdef")
    project.add_recorder("app.py", "hydra_recorder.py")
    values = "lr: 1\nseed: 0\nseeds: []\nmax_steps: 9\nbeta1: 0\nlr_d: 1\ndata: ${oc.env:NO_SUCH_VARIABLE}/x\n"
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_, {debug: null}]\n" + values)
    project.write("conf/debug/quick.yaml", "# @package _global_\nmax_steps: 1\nseed: 7\nlr: 1\n")
    project.write("conf/model/small.yaml", "width: 1\n")
    project.write("conf/model/big.yaml", "width: 2\n")
    project.write("strict.yaml", "forbidden: [mem]\npartitions: {short: {max_time: 1h}}\n")
    project.write("bin/torchrun", "", executable=True)
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    return project


@pytest.mark.parametrize(("code", "text"), CASES)
def test_a_fault_is_found_alone_with_its_line_and_a_fix(furnished, code, text):
    data = text if isinstance(text, bytes) else text.encode()
    problems = check(furnished.write("cfg.yaml", data).name)
    assert [problem.code for problem in problems] == [code], "\n".join(map(str, problems))
    (problem,) = problems
    assert (problem.at.file, problem.at.line) == ("cfg.yaml", data.count(b"\n") + 1)
    assert problem.fix
    assert CODES[code].severity in (problem.severity, "either")


@pytest.mark.parametrize("text", SOUND)
def test_a_sound_file_raises_no_alarm(furnished, text):
    assert [str(problem) for problem in check("cfg.yaml", text=text)] == []


@pytest.mark.parametrize(
    ("code", "override"), [("bad-override", "lr=[1"), ("bad-override", "+lr=2"), ("unknown-override", "lrr=2")]
)
def test_a_faulty_override_is_named(project, code, override):
    (problem,) = check("cfg.yaml", [override], text="lr: 1")
    assert (problem.code, problem.at.file) == (code, f"override {override!r}")


@pytest.mark.parametrize(
    ("code", "text", "is_refused"),
    [
        ("near-miss", "lanch: {num_gpus: 2}", True),
        ("near-miss", "slurm: {mem: 1G}\nSlurm: {partition: gpu, queue: long}", True),
        ("near-miss", "environment: {modules: [cuda]}", True),
        ("near-miss", "launch: {num_gpus: 2}\nlauncher: {num_gpus: 2}", False),
        ("near-miss", "environment: {container: box, gravity: 9.8}", False),
        ("near-miss", "ccl: {debug: 1}", False),
        ("near-miss", "x-slurm: &short {time: 1h}\nslurm: *short", False),
        ("duplicate-key", "slurm: {mem: 1G}\nslurm: {time: 1h}", True),
        ("duplicate-key", "model: {head: {width: 1}}\nmodel: {head: {depth: 1}}", True),
        ("duplicate-key", "model: {width: 1}\nmodel:", True),
        ("duplicate-key", "model: {sizes: [1, 2]}\nmodel: {sizes: [3], depth: 1}", False),
        ("new-key", APP + "sed: 3", True),
        ("new-key", APP + "sed: 3\nout: runs/${sed}", False),
        ("new-key", APP + "model: {_target_: nets.Net, widths: [1]}", False),
    ],
)
def test_a_mistake_that_drops_a_value_is_refused_unless_it_may_be_meant(furnished, code, text, is_refused):
    furnished.write("cfg.yaml", text)
    assert furnished.quick("sbatch", "cfg.yaml", code=2 * is_refused).stderr.startswith("cfg.yaml:")
    assert furnished.quick("sbatch", "cfg.yaml", "--skip-check", code).stderr == ""


@pytest.mark.parametrize("words", [["optimizer.lr=2"], ["-m", "optimizer.lr=2,3"]])
def test_a_value_that_a_command_would_never_get_is_refused(project, words):
    text = "optimizer: {lr: 1}\nlaunch: {command: [python, train.py], %s}"
    project.write("cfg.yaml", text % "args: [--fast]")
    advice = re.search(r"Add `(.*?)` under", project.quick("command", "cfg.yaml", *words, code=2).stderr)[1]
    for mended in (advice, "config_style: flags"):
        project.write("cfg.yaml", text % mended)
        assert "--optimizer.lr 2" in project.quick("command", "cfg.yaml", *words).stdout


def test_extends_is_refused_unless_the_program_may_read_it(project):
    project.write("base.yaml", "lr: 1")
    project.write("cfg.yaml", "extends: base.yaml"), project.write("train.py", "pass")
    assert "`launch.extends`" in project.quick("sbatch", "cfg.yaml", code=2).stderr
    project.write("train.py", "base = config['extends']")
    assert "warning" in project.quick("sbatch", "cfg.yaml").stderr


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("id: %s\nlaunch: {args: ['sub-${id}']}", ("010", "'010'")),
        ("id: %s\nlaunch: {args: ['sub-${id}']}", ("007", "7")),
        ("id: %s\nlaunch: {args: ['at-${id}']}", ("12:30", "'12:30'")),
        ("id: 1\nlaunch: {sweep: {grid: {id: [%s]}}}", ("009, 010", "001, '010'")),
        ("id: 1\nlaunch: {sweep: {grid: {id: [%s]}}}", ("3.1, 3.10", "1e-3, 0.001, 0.5, 0.50")),
    ],
)
def test_text_that_yaml_takes_for_another_number_is_refused_where_it_would_be_respelt(project, text, values):
    project.write("cfg.yaml", text % values[0])
    assert "quotes" in project.quick("sbatch", "cfg.yaml", code=2).stderr
    project.write("cfg.yaml", text % values[1])
    project.quick("sbatch", "cfg.yaml")


def test_a_value_that_beats_a_chosen_group_is_pointed_out(furnished):
    text = APP + "max_steps: 500\nseed: 7\nlr: 2"
    (problem,) = check("cfg.yaml", ["debug=quick", "model=big"], text=text)
    assert (problem.code, problem.at.line) == ("overruled-group", 2)
    assert check("cfg.yaml", ["debug=quick", "max_steps=1"], text=text) == []


@pytest.mark.parametrize(
    ("text", "override", "meant"),
    [
        ("trainer: {num_nodes: 1}", "lanch.num_nodes=2", "`launch.num_nodes`?"),
        ("trainer: {num_nodes: 1}", "num_nodes=2", "`trainer.num_nodes` or `launch.num_nodes`?"),
        ("expcompile: {}", "launch.num_nodes=2", "`expcompile.launch.num_nodes`?"),
    ],
)
def test_an_override_that_was_meant_for_launch_is_told_so(project, text, override, meant):
    (problem,) = check("cfg.yaml", [override], text=text)
    assert problem.fix.startswith(f"Did you mean {meant}")


def test_a_missing_file_is_a_problem_too(project):
    (problem,) = json.loads(project.quick("check", "--json", "gone.yaml", code=2).stdout)
    assert (problem["code"], problem["file"]) == ("unreadable-file", "gone.yaml")


def test_a_machine_without_bash_is_reported(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path))
    (problem,) = check("cfg.yaml", text="lr: 1")
    assert problem.code == "cannot-check"
    assert "bash" in problem.message


def test_the_catalogue_holds_exactly_the_codes_of_the_source():
    found = codes_in_source()
    missing = {code: places for code, places in found.items() if code not in CODES}
    assert not missing, "add these to expcompile/lint/catalogue.py, then run docs/generate.py"
    assert not CODES.keys() - found.keys()


def test_each_code_has_a_row_in_the_docs():
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \| (?:error|warning|either) \|", (ROOT / "docs/checks.md").read_text())
    assert sorted(rows) == sorted(CODES)


def spellings(code):
    """As text, as the keyword that the dry start's tests take, or as a check to turn off."""
    return f'"{code}"', f"{code.replace('-', '_')}=[(", f"skip_checks=[{code}]"


def test_each_code_of_check_is_named_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    of_check = [
        code for title, group in GROUPS.items() if not title.startswith(("From ", "In the job")) for code in group
    ]
    assert [code for code in of_check if not any(name in tests for name in spellings(code))] == []
