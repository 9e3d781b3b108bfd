"""One demo on every bundled site, held to what the sources in each profile say. Nothing here ran at those sites."""

import re

import pytest
from project import DEMOS, sh

import expcompile
from expcompile.errors import ConfigError
from expcompile.sites.profiles import BUNDLED, load_profile

ACCOUNTS = {"perlmutter": "m9999", "lumi": "project_1", "juwels-booster": "demo", "jean-zay": "abc@v100"}
NAMES = [path.stem for path in sorted(BUNDLED.glob("*.yaml"))]


class Script:
    def __init__(self, site, *overrides, gpus=4, nodes=2):
        shape = [f"launch.num_gpus={gpus}", f"launch.num_nodes={nodes}", "launch.procs_per_node=null"]
        account = [f"slurm.account={ACCOUNTS[site]}"] if site in ACCOUNTS else []
        overrides = [*shape, *account, *overrides]
        # The demo's own CPU count is taken out, so that the site's shows.
        text = (DEMOS / "two_nodes.yaml").read_text().replace("  cpus_per_task: 2\n", "")
        self.experiment = expcompile.load(DEMOS / "two_nodes.yaml", overrides, site, text=text)
        self.text = self.experiment.sbatch()
        self.options = {k: v.strip("\"'") for k, v in re.findall(r"(?m)^#SBATCH --([\w-]+)=?(.*)", self.text)}
        self.bindings = re.findall(r"--cpu-bind=([^\s']+)", self.text)
        self.gpu_request = {k: v for k, v in self.options.items() if k.startswith(("gres", "gpus"))}

    def has(self, **expected):
        assert {key: self.options.get(key.replace("_", "-")) for key in expected} == expected


def refusal(site, *overrides, **shape):
    with pytest.raises(ConfigError) as caught:
        Script(site, *overrides, **shape)
    assert {problem.code for problem in caught.value.problems} <= {"site-rule", "site-limit"}
    return str(caught.value)


@pytest.mark.parametrize("site", NAMES)
@pytest.mark.slow
def test_the_demo_as_it_stands_renders_clean_bash(site, project, need):
    need(program="shellcheck")
    account = [f"slurm.account={ACCOUNTS[site]}"] if site in ACCOUNTS else []
    done = project.quick("sbatch", DEMOS / "two_nodes.yaml", *account, "--site", site)
    assert done.stderr == ""
    sh("shellcheck", "-", input=done.stdout)


@pytest.mark.parametrize("site", ACCOUNTS)
def test_a_profile_cites_its_sources_and_says_that_it_was_not_run(site, tmp_path):
    profile = load_profile(site, tmp_path).site
    assert profile.status.startswith("Not run there")
    assert any(source.startswith("http") for source in profile.sources)


@pytest.mark.parametrize(
    ("site", "name", "value"),
    [
        ("perlmutter", "NERSC_HOST", "perlmutter"),
        ("lumi", "SLURM_CLUSTER_NAME", "lumi"),
        ("juwels-booster", "SYSTEMNAME", "juwelsbooster"),
        ("jean-zay", "SLURM_CLUSTER_NAME", "jean-zay"),
    ],
)
def test_a_site_is_recognised(site, name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert expcompile.load(DEMOS / "two_nodes.yaml").plan.config.profile.name == site


def test_generic():
    Script("generic", "slurm.time=null").has(partition=None, cpus_per_task=None, gres="gpu:4")


def test_dcu():
    script = Script("dcu", "launch.launcher=srun")
    script.has(partition="k100ai", gres="dcu:4", ntasks_per_node="4", cpus_per_task="32")
    assert script.experiment.env()["HSA_FORCE_FINE_GRAIN_PCIE"] == "1"
    assert "HIP_VISIBLE_DEVICES" in script.experiment.env()


def test_perlmutter():
    script = Script("perlmutter", "launch.launcher=srun")
    script.has(account="m9999", constraint="gpu", qos="regular", partition=None, cpus_per_task="32")
    assert (script.gpu_request, script.bindings) == ({"gpus-per-node": "4"}, ["cores"])
    Script("perlmutter").has(ntasks_per_node="1", cpus_per_task="128")
    Script("perlmutter", gpus=1, nodes=1).has(qos="shared", cpus_per_task="32")
    Script("perlmutter", "launch.sweep={pack: 4, grid: {n: [1, 2, 3, 4]}}", gpus=1, nodes=1).has(qos="regular")
    Script("perlmutter", gpus=0).has(constraint="cpu", gpus_per_node=None, cpus_per_task="256")
    Script("perlmutter", "slurm.constraint=gpu&hbm80g", nodes=256).has(constraint="gpu&hbm80g")


def test_lumi():
    script = Script("lumi", gpus=8)
    script.has(account="project_1", partition="standard-g", cpus_per_task="56", mem_per_gpu="60G")
    assert (script.gpu_request, script.bindings) == ({"gpus-per-node": "8"}, [])
    env = script.experiment.env()
    assert (env["NCCL_SOCKET_IFNAME"], env["NCCL_NET_GDR_LEVEL"]) == ("hsn0,hsn1,hsn2,hsn3", "PHB")
    assert "HIP_VISIBLE_DEVICES" in env and "CUDA_VISIBLE_DEVICES" not in env
    Script("lumi", gpus=1, nodes=1).has(partition="small-g", cpus_per_task="7")
    Script("lumi", gpus=0).has(partition="small", gpus_per_node=None, mem_per_gpu=None)
    Script("lumi", "slurm.mem=480G", gpus=8).has(mem="480G", mem_per_gpu=None)


def test_lumi_binds_each_rank_to_the_cores_beside_its_gpu_only_on_whole_nodes():
    (binding,) = Script("lumi", "launch.launcher=srun", gpus=8).bindings
    masks = [int(mask, 16) for mask in binding.removeprefix("mask_cpu:").split(",")]
    cores = [[core for core in range(64) if mask >> core & 1] for mask in masks]
    assert cores == [list(range(first, first + 7)) for first in (49, 57, 17, 25, 1, 9, 33, 41)]
    assert Script("lumi", "launch.launcher=srun", "slurm.partition=small-g", gpus=8).bindings == []
    assert Script("lumi", "launch.launcher=srun", "slurm.partition=standard-g", gpus=4).bindings == []


def test_juwels_booster():
    script = Script("juwels-booster")
    script.has(account="demo", partition="booster", cpus_per_task="48")
    assert (script.gpu_request, script.bindings) == ({"gres": "gpu:4"}, ["none"])
    assert 'for MASTER_ADDR in "$first_node"i ' in script.text
    Script("juwels-booster", "launch.launcher=srun").has(ntasks_per_node="4", cpus_per_task="12")


def test_jean_zay():
    script = Script("jean-zay", "slurm.constraint=v100-16g")
    script.has(gres="gpu:4", cpus_per_task="40", hint="nomultithread", partition=None, mem=None)
    h100 = ("slurm.constraint=h100", "slurm.account=abc@h100", "slurm.qos=qos_gpu_h100-dev", "env.modules=[torch]")
    script = Script("jean-zay", "launch.launcher=srun", *h100)
    script.has(ntasks_per_node="4", cpus_per_task="24")
    assert script.text.index("arch/h100") < script.text.index(" torch\n")
    script = Script("jean-zay", "slurm.constraint=a100", "slurm.account=abc@a100", "env.modules=[torch]", gpus=8)
    script.has(cpus_per_task="64")
    assert script.text.index("arch/a100") < script.text.index(" torch\n")
    Script("jean-zay", "slurm.partition=gpu_p2s", gpus=8).has(cpus_per_task="24")
    Script("jean-zay", "slurm.qos=qos_gpu-t4", "slurm.time=100:00:00").has(time="100:00:00")


@pytest.mark.parametrize(
    ("site", "overrides", "shape", "said"),
    [
        ("perlmutter", "slurm.account=null", {}, "requires `--account`"),
        ("perlmutter", "slurm.constraint=null", {}, "requires `--constraint`"),
        ("perlmutter", "slurm.constraint=cpu", {}, "must match `*gpu*`"),
        ("perlmutter", "slurm.qos=shared", {"nodes": 1}, "allows 2 GPUs"),
        ("perlmutter", "slurm.qos=preempt", {}, "no less than 02:00:00"),
        ("perlmutter", "slurm.constraint=gpu&hbm80g", {"nodes": 257}, "allows 256 nodes"),
        ("perlmutter", "", {"gpus": 8}, "allows 4 GPUs"),
        ("lumi", "slurm.account=null", {}, "requires `--account`"),
        ("lumi", "slurm.cpus_per_task=64", {"gpus": 8}, "allows 56 CPUs"),
        ("lumi", "slurm.time=3d", {"gpus": 8}, "It would fit in small-g."),
        ("lumi", "", {"nodes": 5}, "It would fit in standard-g, dev-g."),
        ("lumi", "slurm.partition=small", {}, "allows 0 GPUs"),
        ("juwels-booster", "slurm.account=null", {}, "requires `--account`"),
        ("juwels-booster", "slurm.time=25h", {}, "allows 1-00:00:00"),
        ("juwels-booster", "", {"gpus": 8}, "allows 4 GPUs"),
        ("jean-zay", "slurm.constraint=h100", {}, "must match `*@h100`"),
        ("jean-zay", "slurm.time=21h", {}, "allows 20:00:00\nThe QOS `qos_gpu-t4`"),
        ("jean-zay", "slurm.time=21h slurm.constraint=h100 slurm.account=a@h100", {}, "QOS `qos_gpu_h100-t4`"),
        ("jean-zay", "slurm.time=21h slurm.constraint=a100 slurm.account=a@a100", {}, "no QOS for longer jobs"),
        ("jean-zay", "slurm.qos=qos_gpu-t4 slurm.constraint=a100 slurm.account=a@a100", {}, "`qos_gpu_a100-*`"),
        ("jean-zay", "slurm.qos=qos_gpu-dev slurm.time=3h", {}, "allows 02:00:00"),
        ("jean-zay", "slurm.qos=qos_gpu-t4 slurm.time=101h", {}, "allows 4-04:00:00"),
        ("jean-zay", "", {"gpus": 8}, "allows 4 GPUs"),
    ],
)
def test_what_a_site_would_refuse_is_refused(site, overrides, shape, said):
    assert said in refusal(site, *overrides.split(), **shape)
