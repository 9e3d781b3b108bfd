"""Commands and scripts for each launcher and runtime, and what is refused."""

import json
import os
import re

import pytest
from project import sh

from expcompile import ExpcompileError, load

NODE = "${SLURM_NODEID}"
COMMANDS = [
    (
        "launcher: accelerate",
        "accelerate launch --num_machines=1 --num_processes=1 --main_process_port=${MASTER_PORT-29500} SCRIPT",
    ),
    (
        "launcher: accelerate, num_nodes: 2, num_gpus: 4",
        f"accelerate launch --multi_gpu --num_machines=2 --num_processes=8 --machine_rank={NODE} "
        "--main_process_ip=${MASTER_ADDR} --main_process_port=${MASTER_PORT} --rdzv_backend=static SCRIPT",
    ),
    (
        "launcher: accelerate, num_gpus: 2, python: python3, launcher_args: {config_file: fsdp.yaml}",
        "python3 -m accelerate.commands.launch --num_machines=1 --num_processes=2 "
        "--main_process_port=${MASTER_PORT-29500} --config_file fsdp.yaml SCRIPT",
    ),
    (
        "launcher: deepspeed, num_gpus: 2",
        'deepspeed --num_gpus=2 "--master_port=${MASTER_PORT-29500}" --no_local_rank --no_python '
        'env "CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-0,1}" python SCRIPT',
    ),
    (
        "num_gpus: 2, prefix: [uv, run], wrapper: [nsys, profile], launcher_args: [--max-restarts=2]",
        "uv run torchrun --standalone --nnodes=1 --nproc_per_node=2 --max-restarts=2 --no-python "
        "nsys profile python SCRIPT",
    ),
    ("launcher: srun, num_gpus: 2, prefix: [uv, run], wrapper: [numactl, -l]", "uv run numactl -l python SCRIPT"),
]


@pytest.mark.parametrize(("launch", "command"), COMMANDS)
def test_commands(project, launch, command):
    project.write("e.yaml", f"launch: {{script: train.py, {launch}}}")
    said = project.quick("command", "e.yaml").stdout.replace(f"{project.path}/train.py", "SCRIPT")
    assert said.replace('"', "") == command.replace('"', "") + "\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("launch: {launcher_args: [--tee=3]}", "has no launcher to go to, since there is one process"),
        ("launch: {launcher: accelerate, launcher_args: {num_processes: 3}}", "cannot hold `--num-processes`"),
        ("launch: {launcher: srun, launcher_args: [--ntasks=3]}", "cannot hold `--ntasks`"),
        ("launch: {num_gpus: 2, prefix: [taskset, '${RANK}']}", "not set until torchrun has started the ranks"),
        ("launch: {launcher: deepspeed, procs_per_node: 2}", "deepspeed gives each process a GPU"),
        ("launch: {node_checks: {imports: ['os; exit()']}}", "is not a module's name"),
        ("env: {container: {image: a.sif, mounts: ['/a:relative']}}", "`/a:relative` is not a mount"),
        ("env: {container: {image: a.sif, mounts: ['/a:/b:fast']}}", "`/a:/b:fast` is not a mount"),
        (
            "env: {container: {runtime: pyxis, image: a}}\nlaunch: {sweep: {grid: {a: [1, 2]}, pack: 2}}\na: 0",
            "`pack` cannot be used with Pyxis",
        ),
        ("env: {container: {runtime: pyxis, image: a, mounts: ['/a,b']}}", "pyxis cannot mount /a,b"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(project, text, reason):
    project.write("e.yaml", f"name: e\n{text}")
    done = project.quick("sbatch", "e.yaml", "launch.script=train.py", code=2)
    assert re.search(rf"e.yaml:2:\d+: error: .*{re.escape(reason)}", done.stderr) and not done.stdout


def test_an_executor_does_not_silently_leave_the_container(project):
    with pytest.raises(ExpcompileError, match=r"cannot run in `env\.container`"):
        load({"launch": {"script": "train.py"}, "env": {"container": "a.sif"}}).executor("local")


def test_prefix_and_wrapper_surround_one_process_in_that_order(project):
    project.write("note", '#!/bin/bash\nORDER+="$1;" exec "${@:2}"', executable=True)
    project.write("e.yaml", "launch: {script: train.py, prefix: [./note, a b], wrapper: [./note, 'rank ${RANK}']}")
    project.cli("run", "e.yaml")
    assert [call["env"]["ORDER"] for call in project.calls()] == ["a b;rank 0;"]


@pytest.mark.parametrize(("given", "mask"), [("CUDA", "2,3"), ("CUDA ROCR", "0,1"), ("", "0,1")])
def test_hip_keeps_to_the_gpus_that_the_caller_chose(project, monkeypatch, given, mask):
    for name in given.split():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", "2,3")
    project.write("e.yaml", "launch: {command: [printenv, HIP_VISIBLE_DEVICES], device: rocm, num_gpus: 2}")
    assert sh("bash", project.write("job.sh", project.quick("script", "e.yaml").stdout.encode())).stdout == f"{mask}\n"


def test_a_missing_wrapper_is_named_with_its_line(project):
    project.write("e.yaml", "launch:\n  script: train.py\n  wrapper: [no-such-profiler]")
    said = project.quick("preflight", "e.yaml", code=3).stderr
    assert re.search(r"e.yaml:3:\d+: error: cannot find the program no-such-profiler", said)


def test_a_site_s_conda_environment_stays_out_of_a_container_but_the_file_s_goes_in(project):
    project.write("e.yaml", "launch: {script: train.py, site: dcu}\nenv: {container: a.sif}")
    assert "activate_conda" not in project.quick("sbatch", "e.yaml").stdout
    assert (
        "set_up_container() {\n    activate_conda own\n"
        in project.quick("sbatch", "e.yaml", "env.conda_env=own").stdout
    )


def options_given_to(project, monkeypatch, tool, runtime, *overrides, knows="--container-env"):
    """Runs the script with a `tool` that notes its options and runs the command on the host."""
    text = f"""
        #!/bin/bash
        [[ $1 != --help ]] || exec echo --container-image {knows}
        [[ -n "{knows}" && {tool} != shifter ]] || export OMP_NUM_THREADS=99 NOTE=image # as an image would
        for word; do [[ $word != bash ]] || break; echo "$word"; shift; done >options
        exec "$@"
    """
    project.write(f"bin/{tool}", text, executable=True)
    project.write("bin/scontrol", "#!/bin/sh\necho node1", executable=True)
    project.write("bin/getent", "#!/bin/sh\necho 10.0.0.1", executable=True)
    project.write("bin/timeout", "#!/bin/sh\nexit 1", executable=True)  # the port is free
    monkeypatch.setenv("SLURM_JOB_NODELIST", "node1")
    monkeypatch.setenv("PATH", f"{project.path}/bin{os.pathsep}{os.environ['PATH']}")
    container = {"runtime": runtime, "image": "hub/torch:24", "mounts": ["bin:/tools:ro"], "args": ["--own"]}
    project.write("e.yaml", json.dumps({"launch": {"script": "train.py"}, "env": {"container": container}}))
    sh("bash", project.write("job.sh", project.quick("sbatch", "e.yaml", *overrides).stdout.encode()))
    assert len(project.calls()) == 1
    return (project.path / "options").read_text().splitlines()


def test_shifter_s_options(project, monkeypatch):
    options = options_given_to(project, monkeypatch, "shifter", "shifter")
    wanted = ["--image=hub/torch:24", "--module=gpu", "--own", f"--volume={project.path}/bin:/tools:ro"]
    assert options == wanted
    env = project.calls()[0]["env"]
    assert (env["OMP_NUM_THREADS"], env["CUDA_VISIBLE_DEVICES"], "EXPCOMPILE_SAVED" in env) == ("1", "0", False)


def test_shifter_gets_the_nccl_plug_in_on_several_nodes(project):
    project.write("e.yaml", "launch: {script: train.py, num_nodes: 2}\nenv: {container: {runtime: shifter, image: a}}")
    assert " --module=gpu,nccl-plugin " in project.quick("command", "e.yaml").stdout


def test_shifter_s_modules_stay_on_the_library_path(project, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/udiImage/modules/gpu/lib64")
    options_given_to(project, monkeypatch, "shifter", "shifter", "env.vars.LD_LIBRARY_PATH=/own")
    assert project.calls()[0]["env"]["LD_LIBRARY_PATH"] == "/own:/opt/udiImage/modules/gpu/lib64"


def test_the_file_s_variables_win_under_a_pyxis_without_container_env(project, monkeypatch):
    monkeypatch.setenv("TEXT", "it's $(a)\nb")
    options = options_given_to(project, monkeypatch, "srun", "pyxis", "env.vars.NOTE=${TEXT}", knows="")
    assert not any(option.startswith("--container-env") for option in options)
    assert [project.calls()[0]["env"][name] for name in ("OMP_NUM_THREADS", "NOTE")] == ["1", "it's $(a)\nb"]


def test_pyxis_s_options(project, monkeypatch):
    """The lab has no Pyxis."""
    options = dict(o.partition("=")[::2] for o in options_given_to(project, monkeypatch, "srun", "pyxis"))
    here = project.path
    assert options["--container-mounts"] == f"{here}:{here},{here}/bin:/tools:ro"
    assert (options["--container-image"], options["--container-workdir"]) == ("hub/torch:24", str(here))
    assert {"OMP_NUM_THREADS", "NVIDIA_VISIBLE_DEVICES", "EXPCOMPILE_RUN_DIR"} <= {
        *options["--container-env"].split(",")
    }
    assert (options["--ntasks"], options["--own"]) == ("1", "")


@pytest.mark.parametrize(
    ("device", "flags"), [("cuda", ["--nv"]), ("rocm", ["--rocm"]), ("dcu", ["--rocm"]), ("cpu", [])]
)
def test_apptainer_s_gpu_flag_follows_the_device(project, monkeypatch, device, flags):
    project.write("hub/torch:24", "")
    options = options_given_to(project, monkeypatch, "apptainer", "apptainer", f"launch.device={device}")
    assert [option for option in options if option in ("--nv", "--rocm")] == flags


def test_without_the_runtime_only_what_the_host_provides_is_checked_before_queueing(project):
    project.write("big/train/0", "")
    project.write(
        "e.yaml",
        """
        launch: {script: /app/main.py, python: /opt/python, preflight: [/data/train, /data/val, vocab, /opt/weights]}
        env: {container: {runtime: pyxis, image: nvcr.io#nvidia/pytorch, mounts: ["big:/data"]}}
        """,
    )
    missing = re.findall(r"error: (.*) \(on", project.quick("preflight", "e.yaml", code=3).stderr)
    assert missing == [f"missing path {project.path}/big/val", f"missing path {project.path}/vocab"]


EVERYTHING = """
launch:
  script: train.py
  num_nodes: 2
  num_gpus: 2
  requeue: true
  wrapper: [numactl, "--cpunodebind=${LOCAL_RANK}"]
  preflight: [/data/*.tar]
  node_checks: {gpus: true, master: true, interface: true, imports: [torch], free_disk: {"${TMPDIR}": 1G}}
env:
  conda_env: chem
  modules: [apptainer]
  vars: {PATH: "/x:${PATH}"}
  container: {image: a.sif, mounts: ["/big:/data:ro"]}
lr: 1
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "launch.launcher=deepspeed",
        "launch.launcher=accelerate env.container.runtime=pyxis launch.device=rocm",
        "launch.launcher=srun env.container.runtime=shifter launch.device=ascend -m lr=1,2",
        "launch.launcher=deepspeed launch.num_nodes=1 env.container=null",
    ],
)
@pytest.mark.slow
def test_scripts_are_clean_under_shellcheck(project, need, overrides):
    need(program="shellcheck")
    project.write("e.yaml", EVERYTHING)
    sh("shellcheck", project.write("job.sh", project.quick("sbatch", "e.yaml", *overrides.split()).stdout.encode()))


def defined(script):
    return set(re.findall(r"(?m)^(\w+)\(\) \{", script))


def test_a_script_holds_only_the_helpers_that_it_calls(project):
    project.write("e.yaml", "launch: {script: train.py}\ncheck_path: find_master")
    names = defined(project.quick("sbatch", "e.yaml").stdout)
    assert names == {"fail", "report", "write_status", "end_task", "print_config"}


def test_a_user_s_block_can_include_a_helper(project):
    project.write("e.yaml", "launch: {script: train.py}")
    block = "{% include 'checks/disk.sh' %}check_disk . 999999999999; ((failed_checks)) && exit 9\n"
    block = "{% block preflight %}" + block + "{% endblock %}"
    project.write("own/script.sh.j2", '{% extends "expcompile/script.sh.j2" %}' + block)
    script = project.write("job.sh", project.quick("script", "e.yaml", "--templates", "own").stdout.encode())
    assert sh("bash", script, check=False).returncode == 9


def test_a_helper_that_no_script_would_use_is_refused(project):
    project.write("e.yaml", "launch: {script: train.py}")
    project.write("own/lib/unit.sh", "")
    assert "has no lib/unit.sh" in project.quick("script", "e.yaml", "--templates", "own", code=2).stderr


@pytest.mark.parametrize(
    ("content", "words"), [("trainer: {max_epochs: 2}", "fit --trainer.max_epochs 2"), ("lr: 2", "--lr 2 fit")]
)
def test_an_installed_lightning_cli_gets_its_subcommand_first(project, content, words):
    project.write("e.yaml", f"launch: {{command: [terratorch], config_style: flags, args: [fit]}}\n{content}")
    assert project.quick("command", "e.yaml").stdout == f"terratorch {words}\n"
