"""The commands that print."""

import json
import os
import shlex

import pytest
from omegaconf import OmegaConf
from project import DEMOS, sh

import expcompile

RENDEZVOUS = "--rdzv_id=${SLURM_JOB_ID} --master_addr=${MASTER_ADDR} --master_port=${MASTER_PORT}"


@pytest.mark.parametrize(
    ("launch", "start"),
    [
        ("{}", "python"),
        ("null", "python"),
        ("{num_gpus: 0}", "python"),
        ("{num_gpus: 8, procs_per_node: 1}", "python"),
        ("{num_gpus: 4}", "torchrun --standalone --nnodes=1 --nproc_per_node=4"),
        ("{launcher: torchrun}", "torchrun --standalone --nnodes=1 --nproc_per_node=1"),
        ("{launcher: srun, num_nodes: 2, num_gpus: 4}", "python"),
        (
            "{num_nodes: 2, num_gpus: 8}",
            f"torchrun --nnodes=2 --node_rank=${{SLURM_NODEID}} --nproc_per_node=8 {RENDEZVOUS}",
        ),
    ],
)
def test_the_launcher_follows_the_counts(project, launch, start):
    project.write("x.yaml", f"launch: {launch}\nlr: 1")
    expected = f"{start} {project.path}/train.py -c /given.yaml\n"
    assert project.quick("command", "x.yaml", "/given.yaml").stdout == expected
    assert project.quick("x.yaml", "command", "/given.yaml").stdout == expected
    assert project.quick("command", "x.yaml", "--hydra-config", "/given.yaml").stdout == expected


@pytest.mark.each_python
def test_the_printed_command_runs_as_it_is(project):
    project.write("x.yaml", "lr: 1e-3\nlaunch: {args: {note: two words}}")
    sh("bash", "-c", project.quick("command", "x.yaml", "lr=2e-3").stdout)
    [call] = project.calls()
    assert call["config"] == {"lr": 0.002}
    assert call["argv"][2:] == ["--note", "two words"]


def test_the_default_program_is_two_folders_up_and_then_the_nearest(project):
    project.write("a/b/c/x.yaml", "name: x")
    warned = project.quick("command", "a/b/c/x.yaml")
    assert warned.stdout == f"python {project.path}/a/train.py\n"
    assert "warning: no program is named" in warned.stderr
    for place in ("a/b", "a/b/c", "a"):
        project.write(f"{place}/train.py", "")
        assert project.quick("command", "a/b/c/x.yaml").stdout == f"python {project.path}/{place}/train.py\n"


@pytest.mark.each_python
def test_arguments(project):
    project.write(
        "x.yaml",
        """
        launch:
          command: [prog]
          args:
            max_steps: 0
            amp: true
            off: false
            none: null
            -v: 1
            shift: -0.5
            sizes: [1, 2]
            deep: {when: "${deep}"}
            level: {when: 0, value: 3}
            width: {when: "true", value: 010}
            model: {depth: 2}
        deep: 1
        """,
    )
    words = shlex.split(project.quick("command", "x.yaml").stdout)
    assert (
        " ".join(words) == "prog --max_steps 0 --amp -v 1 --shift=-0.5 --sizes 1 2 --deep --width 010 --model.depth 2"
    )


def test_the_flags_style_renders_content_and_args_come_last(project):
    project.write("x.yaml", "launch: {config_style: flags, args: [last]}\nlr: 1e-4\nnet: {wide: true, name: '${name}'}")
    words = shlex.split(project.quick("command", "x.yaml", "lr=3e-4").stdout)
    assert words[2:] == ["--lr", "3e-4", "--net.wide", "--net.name", "x", "last"]


def test_env(project, monkeypatch):
    project.write(
        "x.yaml",
        """
        launch: {num_gpus: 2, omp_num_threads: 3}
        nccl: {socket_ifname: ib0, ib_disable: true, debug: WARN}
        env: {vars: {NCCL_DEBUG: INFO, HF_HOME: "${SCRATCH}/hf", TEXT: $HOME}}
        """,
    )
    own = "export NCCL_DEBUG=INFO\nexport HF_HOME=\"${SCRATCH}/hf\"\nexport TEXT='$HOME'\n"
    assert project.quick("env", "x.yaml").stdout == f"export OMP_NUM_THREADS=3\nexport CUDA_VISIBLE_DEVICES=0,1\n{own}"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6")
    monkeypatch.setenv("SCRATCH", "/s")
    assert expcompile.load("x.yaml", ["launch.num_nodes=2"]).env() == {
        "OMP_NUM_THREADS": "3",
        "NCCL_SOCKET_IFNAME": "ib0",
        "NCCL_IB_DISABLE": "1",
        "NCCL_DEBUG": "INFO",
        "HF_HOME": "/s/hf",
        "TEXT": "$HOME",
    }


@pytest.mark.parametrize(
    ("launch", "mask"),
    [
        ({"device": "rocm"}, {"HIP_VISIBLE_DEVICES": "0"}),
        ({"device": "ascend"}, {"ASCEND_RT_VISIBLE_DEVICES": "0"}),
        ({"device": "cpu"}, {}),
        ({"num_gpus": 0}, {}),
    ],
)
def test_the_device_picks_the_mask(project, launch, mask):
    experiment = expcompile.load({"launch": launch})
    assert experiment.env() == {"OMP_NUM_THREADS": "1", **mask}
    assert ("#SBATCH --gres" in experiment.sbatch()) == bool(mask)


def test_env_args_and_slurm(project):
    project.write("x.yaml", "name: it's $(x)\nenv: {modules: [a/1, b]}")
    assert project.quick("env-args", "x.yaml").stdout == "- a/1 b\n"
    assert project.quick("env-args", "x.yaml", "--site", "dcu").stdout == "chem a/1 b\n"
    script = project.quick("slurm", "x.yaml").stdout + 'echo "$JOB_NAME|$PARTITION|$NODES|$CPUS_PER_TASK|$TIME"'
    assert sh("bash", "-c", script).stdout == "it's $(x)||1||12:00:00\n"
    values = json.loads(
        project.quick("slurm", "x.yaml", "--json", "--site=dcu", "launch.launcher=srun", "launch.num_gpus=4").stdout
    )
    assert [values[key] for key in ("PARTITION", "NTASKS_PER_NODE", "CPUS_PER_TASK", "GPUS_PER_NODE")] == [
        "k100ai",
        "4",
        "32",
        "4",
    ]


def test_data_files(project):
    project.write(
        "x.yaml",
        """
        launch:
          preflight: ["${data.vocab}", ~/cache, {path: /skipped, when: never}, /d/train]
        model: {deep: [{checkpoint_location: "${MODELS}/m.pt"}], other: {checkpoint_location: 3}}
        splits: {outside: {src: /not/under/data}}
        data:
          root: /d
          vocab: vocab.json
          splits: {train: {src: "${data.root}/train"}, later: {src: "??"}, never: {src: /skipped}}
          a: {b: {splits: {val: {src: [/v1, /v2, /d/train, "s3://bucket/x"]}}}}
        """,
    )
    expected = ["/d/train", "/v1", "/v2", "${MODELS}/m.pt", f"{project.path}/vocab.json", "${HOME}/cache"]
    assert project.quick("data-files", "x.yaml").stdout.splitlines() == expected


def test_content_keeps_its_order_and_text_and_stands_alone(project, monkeypatch):
    project.write(
        "x.yaml",
        """
        z: données 数据 😀
        launch: {num_gpus: "4"}
        slurm: {time: 12:00:00, cpus_per_task: 8}
        a: ["${launch.num_gpus}", "${launch.num_nodes}", "${slurm.time}", "${name}_${slurm.cpus_per_task}"]
        env_var: ${FROM_JOB}/x
        LR: 3
        key: ${LR}
        text: \\${FROM_JOB} $HOME
        own: ${mine:${FROM_JOB},${launch.num_gpus}}
        """,
    )
    text = project.quick("hydra-config", "x.yaml").stdout
    assert "données 数据 😀" in text
    config = OmegaConf.create(text)
    assert list(config) == ["z", "a", "env_var", "LR", "key", "text", "own"]
    assert OmegaConf.to_container(config)["own"] == "${mine:${oc.env:FROM_JOB},4}"
    monkeypatch.setenv("FROM_JOB", "/j")
    assert [config.a, config.env_var, config.key] == [[4, 1, "12:00:00", "x_8"], "/j/x", 3]
    assert config.text == "${FROM_JOB} $HOME"
    resolved = OmegaConf.to_container(OmegaConf.create(project.quick("hydra-config", "x.yaml", "--resolve").stdout))
    assert [resolved["env_var"], resolved["key"], resolved["own"]] == ["/j/x", 3, "${mine:${oc.env:FROM_JOB},4}"]


@pytest.mark.each_python
@pytest.mark.parametrize("text", ["3.10", "010", "off", "2024-01-05", "695e0514", "1_000", "[a]"])
def test_meta_text_is_read_as_typed(project, text):
    project.write("x.yaml", f"name: {text!r}" if "[" in text else f"name: {text}\nslurm: {{account: {text}}}")
    assert project.quick("name", "x.yaml").stdout == text + "\n"
    assert f"#SBATCH --account={text}\n" in project.quick("sbatch", "x.yaml", f"slurm.account={text}").stdout


def test_meta_may_refer_to_content_and_to_the_environment(project, monkeypatch):
    project.write(
        "x.yaml",
        """
        name: run_${model.size}
        launch: {num_gpus: "${gpus}", num_nodes: "${oc.decode:${oc.env:NODES,'2'}}"}
        slurm: {partition: "${QUEUE}"}
        gpus: ${oc.env:GPUS,4}
        model: {size: small}
        """,
    )
    assert "`QUEUE` is not set" in project.quick("slurm", "x.yaml", code=2).stderr
    monkeypatch.setenv("QUEUE", "q")
    monkeypatch.setenv("GPUS", "3")
    values = expcompile.load("x.yaml", ["model.size=big"]).slurm()
    assert [values[key] for key in ("JOB_NAME", "PARTITION", "NODES", "GPUS_PER_NODE")] == ["run_big", "q", "2", "3"]


def directives(script):
    return [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")]


def test_slurm_options(project):
    project.write(
        "x.yaml",
        """
        slurm:
          time: null
          mail-type: [END, FAIL]
          exclusive: true
          hold: false
          gres: nvme:100
          mem: 1.5GB
          extra: {image: nersc/pytorch}
        """,
    )
    found = directives(project.quick("sbatch", "x.yaml", "slurm.nodelist=n[1-2]", "~slurm.output").stdout)
    assert set(found) == {
        *("--job-name=x", "--nodes=1", "--ntasks-per-node=1", "--open-mode=append", "--gres=gpu:1,nvme:100"),
        *("--mail-type=END,FAIL", "--exclusive", "--mem=1536M", "--image=nersc/pytorch", "--nodelist=n[1-2]"),
    }
    own_request = directives(project.quick("sbatch", "x.yaml", "slurm.gres=null", "slurm.gpus_per_node=a100:1").stdout)
    assert [option for option in own_request if "gpu" in option] == ["--gpus-per-node=a100:1"]


@pytest.mark.each_python
def test_overrides_follow_hydra(project):
    project.write("x.yaml", "a: 1\nb: {c: 2, d: [1, 2]}\ne: 5")
    overrides = ["a=1e-3", "+f='x y'", "++b.c=null", "++g=[1,{h:i}]", "~e", "b.d.1=3", "b={c:4}"]
    config = OmegaConf.create(project.quick("hydra-config", "x.yaml", *overrides).stdout)
    assert config == {"a": 0.001, "b": {"c": 4, "d": [1, 3]}, "f": "x y", "g": [1, {"h": "i"}]}


def test_the_wrapper_leaves_the_apps_own_keys_alone(project):
    project.write(
        "x.yaml",
        """
        expcompile: {name: mine, launch: {num_gpus: 2}}
        name: theirs
        env: {id: CartPole, workers: "${expcompile.launch.num_gpus}"}
        """,
    )
    overrides = ["expcompile.launch.num_gpus=3", "env.id=Pong"]
    config = OmegaConf.create(project.quick("hydra-config", "x.yaml", *overrides).stdout)
    assert config == {"name": "theirs", "env": {"id": "Pong", "workers": 3}}
    assert project.quick("name", "x.yaml").stdout == "mine\n"
    project.write("y.yaml", "env: {id: CartPole}")
    assert "under a top-level `expcompile:`" in project.quick("name", "y.yaml", code=2).stderr


@pytest.mark.each_python
def test_a_template_or_one_block_can_be_replaced(project):
    project.write("x.yaml", "name: x")
    block = (
        '{% extends "expcompile/BASE" %}{% block setup %}{{ super() }}    export SITE={{ name|quote }}\n{% endblock %}'
    )
    project.write("mine/script.sh.j2", block.replace("BASE", "script.sh.j2"))
    project.cli("run", "x.yaml", "--templates", "mine")
    assert project.calls()[0]["env"]["SITE"] == "x"
    project.write("mine/sbatch.sh.j2", "all mine: {{ name }}\n")
    assert project.quick("sbatch", "x.yaml", "--templates", "mine").stdout == "all mine: x\n"
    project.write("bad/sbatch.sh.j2", "one\n{{ nonsense }}\n")
    assert "bad/sbatch.sh.j2:2: error" in project.quick("sbatch", "x.yaml", "--templates", "bad", code=2).stderr


def test_the_same_input_gives_the_same_bytes_and_writes_nothing(project):
    before = set(os.listdir())
    scripts = {
        project.cli("sbatch", DEMOS / "two_nodes.yaml", env={**os.environ, "PYTHONHASHSEED": s}).stdout for s in "12"
    }
    assert scripts == {expcompile.load(DEMOS / "two_nodes.yaml").sbatch()}
    assert set(os.listdir()) == before


def test_two_pythons_keep_each_others_compiled_templates(project):
    def compile_with(disguise):
        code = f"import sys; from expcompile.cli import main; {disguise}; sys.exit(main())"
        sh("python", "-c", code, "sbatch", DEMOS / "two_nodes.yaml", env={**os.environ, "TMPDIR": str(project.path)})
        return {(path, path.read_bytes()) for path in project.path.glob("_jinja2-cache-*/*")}

    ours = compile_with("pass")
    both = compile_with("sys.dont_write_bytecode = True; sys.implementation.cache_tag = 'b'")
    assert set() < ours < both
    for path, data in ours:  # as a full disk may leave them
        path.write_bytes(data[: len(data) // 2])
    assert {path for path, data in compile_with("pass") if len(data) > len(dict(both)[path]) // 2} == set(dict(both))


def test_overrides_given_as_a_mapping_are_shown_as_a_list(project):
    with pytest.raises(expcompile.UsageError, match=r"\['lr=2'\]"):
        expcompile.load({"lr": 1}, {"lr": 2})


def test_an_experiment_without_checks_still_tells_its_caller(project):
    experiment, said = expcompile.load({"launch": {"command": ["true"], "num_gpus": 0}}), []
    experiment.notify = said.append
    experiment.submit("local").result()
    experiment.without_checks().start("local", resume=True)
    assert "already finished" in said[-1]
