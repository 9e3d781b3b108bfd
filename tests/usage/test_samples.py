"""The sampler's own bash and awk, against stand-ins for the vendors' tools."""

import os
import shutil
import subprocess

import pytest
from project import ROOT, sh, until

from expcompile.schedulers.local.procfs import start_ticks
from expcompile.usage.samples import parse_sample, read_samples

LIBRARY = ROOT / "templates/lib/usage.sh"
READINGS = "0 61920 81920 90\n1 81900 81920 0\n2 41920 81920 30\n3 81900 81920 N/A\n"


def start(folder, tool, device, count, readings=READINGS, **variables):
    """A shell that samples until its input is closed, on a machine that has only this tool."""
    (folder / "bin").mkdir(parents=True)
    if tool:
        (folder / "bin" / tool).symlink_to(ROOT / "tests/stand_ins" / tool)
    (folder / "gpus").write_text(readings)
    variables |= {"EXPCOMPILE_RUN_DIR": folder, "EXPCOMPILE_UNIT_DIR": folder, "STAND_IN_GPUS": folder / "gpus"}
    code = f'source "$1"; sample_usage {device} {count}; cat'
    environment = {"PATH": f"{folder}/bin:/usr/bin:/bin", **variables}
    return subprocess.Popen(["bash", "-c", code, "bash", LIBRARY], stdin=subprocess.PIPE, env=environment)


SLURM = {"SLURM_JOB_ID": "7"}
CASES = [
    ("nvidia-smi", "cuda", 2, {"CUDA_VISIBLE_DEVICES": "2,0"}, [(2, 30, 40000), (0, 90, 20000)]),
    ("nvidia-smi", "cuda", 1, {"CUDA_VISIBLE_DEVICES": "GPU-2f6c"}, [(2, 30, 40000)]),
    ("nvidia-smi", "cuda", 1, {"CUDA_VISIBLE_DEVICES": "3"}, [(3, None, 20)]),
    ("nvidia-smi", "cuda", 1, {"CUDA_VISIBLE_DEVICES": "MIG-1a2b"}, "not known which"),
    ("rocm-smi", "rocm", 1, {"HIP_VISIBLE_DEVICES": "0", "STAND_IN_HIP_ORDER": "2 3 0 1"}, [(2, 30, 40000)]),
    ("amd-smi", "rocm", 1, {"HIP_VISIBLE_DEVICES": "2", "STAND_IN_HIP_ORDER": "2 3 0 1"}, [(0, 90, 20000)]),
    ("amd-smi", "cuda", 1, {"CUDA_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "0,2"}, [(2, 30, 40000)]),
    ("hy-smi", "dcu", 2, {"HIP_VISIBLE_DEVICES": "0,1", **SLURM}, [(0, 90, 20000), (1, 0, 20)]),
    ("npu-smi", "ascend", 2, {"ASCEND_RT_VISIBLE_DEVICES": "2,3"}, [(2, 30, 40000), (3, None, 20)]),
    ("", "ascend", 1, {"ASCEND_RT_VISIBLE_DEVICES": "0"}, "no tool that reads GPUs"),
]


def test_each_tool_is_read_and_only_the_task_s_gpus_count(tmp_path):
    """All at once, since the first sample comes after a second."""
    shells = [start(tmp_path / str(n), *case[:3], **case[3]) for n, case in enumerate(CASES)]
    try:
        for number, (*case, expected) in enumerate(CASES):
            (sample,) = until(lambda folder=tmp_path / str(number): read_samples(str(folder)))
            if isinstance(expected, str):
                assert (sample.gpus, expected in sample.gap) == ([], True), case
            else:
                assert [(gpu.number, gpu.busy, gpu.memory) for gpu in sample.gpus] == expected, case
                assert {gpu.total_memory for gpu in sample.gpus} == {81920}
    finally:
        for shell in shells:
            shell.communicate()


def test_the_sampler_ends_with_a_shell_that_is_killed_and_a_broken_tool_is_not_zero(tmp_path):
    shell = start(tmp_path / "a", "nvidia-smi", "cuda", 1, "fail 9 NVIDIA-SMI has failed\n", CUDA_VISIBLE_DEVICES="0")
    (sample,) = until(lambda: read_samples(str(tmp_path / "a")))
    assert (sample.gpus, sample.gap) == ([], "nvidia-smi gave no readings")
    sampler = next((tmp_path / "a/.usage").glob("*[0-9]")).suffix[1:]
    shell.kill()
    shell.communicate()
    until(lambda: start_ticks(int(sampler)) is None)


def test_one_task_of_a_node_samples_unless_each_has_its_own_gpus():
    def samples(mask, local_id):
        code = 'source "$1"; sample_usage cuda 2 srun; echo "${usage_pipe-}"'
        variables = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": mask, "SLURM_LOCALID": local_id}
        return bool(sh("bash", "-c", code, "bash", LIBRARY, env=variables).stdout.strip())

    assert [samples("0,1", "0"), samples("0,1", "1"), samples("0", "1")] == [True, False, True]


@pytest.mark.parametrize("awk", [name for name in ("mawk", "gawk") if shutil.which(name)])
def test_the_mean_is_weighted_by_time_and_memory_is_that_of_the_task_s_processes(tmp_path, awk):
    (tmp_path / "awk").symlink_to(shutil.which(awk))

    def stat(pid, parent, ticks, pages):
        return f"{pid} (a) b) S {parent} " + "0 " * 9 + f"{ticks} 1 2 3 " + "0 " * 6 + f"{pages} 0\n"

    sums = ""
    for second, pages, report in (
        (1, 10, "0, 5, 100, 0"),
        (2, 2**22, "0, 900, 100, [N/A]"),
        (11, 20, "0, 7, 100, 100"),
    ):
        processes = stat(5, 1, 999, 999) + stat(6, 5, 100 * second, pages) + stat(7, 6, 0, 2**22) + stat(8, 1, 999, 999)
        code, path = f'source "$1"; _usage_sums 5 {second}', {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        sums = sh("bash", "-c", code, "bash", LIBRARY, input=f"{sums}{processes}---\n{report}\n", env=path).stdout
    sample = parse_sample(facts() + sums, "")
    assert (sample.seconds, sample.memory, sample.cpu_seconds) == (11, 32768, 11.12)
    assert [(gpu.samples, gpu.busy, gpu.memory, gpu.is_idle) for gpu in sample.gpus] == [(2, 90, 900, False)]


def facts(**changed):
    given = {"task": "", "node": "n", "start": 1, "gpus": 1, "mask": "0", "share": 1, "job": "", "pinned": ""}
    given |= {"tool": "nvidia-smi", "listing": "", "rocr": "", "order": "", "given": "", "page": 4096, "sums": "9,1,1"}
    return "".join(f"{key}={value}\n" for key, value in (given | changed).items())


IDLE, BUSY, SMALL = "3,9,0,0,5,5,800", "3,9,450,90,5,700,800", "3,9,0,0,5,5,200"


@pytest.mark.parametrize(
    ("changed", "rows", "expected"),
    [
        ({}, [IDLE, SMALL], []),  # CUDA counts the fastest first
        ({"order": "PCI_BUS_ID"}, [IDLE, SMALL], [0]),
        ({"mask": "0,1"}, [BUSY, IDLE], [0]),
        ({"mask": "0,1"}, [IDLE, BUSY], []),  # the program may have chosen cuda:1
        ({"mask": "0,1", "job": "7"}, [IDLE, BUSY], [0, 1]),
        ({"mask": "4"}, [IDLE], []),
        ({"tool": "rocm-smi", "rocr": "0", "given": "1", "job": "7"}, [IDLE, BUSY], []),  # a cgroup that it ignores
        ({"tool": "rocm-smi", "rocr": "0", "given": "1", "job": "7"}, [BUSY], [0]),
        ({"tool": "rocm-smi", "rocr": "1", "given": "1", "job": "7"}, [IDLE, BUSY], [1]),
    ],
)
def test_a_mask_that_could_mean_several_things_gives_no_gpu(changed, rows, expected):
    sample = parse_sample(facts(**changed) + "".join(f"gpu={n},{row}\n" for n, row in enumerate(rows)), "")
    assert ([gpu.number for gpu in sample.gpus], bool(sample.gap)) == (expected, not expected)


def test_a_damaged_sample_is_none():
    assert [parse_sample(text, "") for text in ("", facts(sums="1,"), facts() + "gpu=0,1\n")] == [None] * 3
