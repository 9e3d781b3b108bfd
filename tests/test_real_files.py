"""Other people's experiment files, read in place, with a recording program for their own."""

import shutil

import pytest
import yaml
from omegaconf import OmegaConf
from project import SHARED, sample, sh

import expcompile

FILES = sorted(SHARED.glob("configs/*/demo/configs/*.yaml")) or [SHARED / "absent"]
ALIKE = [file for file in FILES if file.stem.endswith("_8dcu")]  # they differ only in their values
MACE = [file for file in FILES if "uma" not in file.parts and file not in ALIKE] + sample(ALIKE, 5)
FILLED = ["data.dataset_name=oc20", "data.elem_refs=[0.5,1.5]", "data.normalizer_rmsd=0.3"]


def copy_into(project, monkeypatch, site_software, file):
    """The file beside its programs, with its data, conda environment and module in place."""
    copy = project.path / "demo/configs" / file.name
    copy.parent.mkdir(parents=True)
    shutil.copyfile(file, copy)
    project.add_recorder("eval_configs.py")
    project.add_recorder("scripts/run_md.py")
    for name in ("ONESCIENCE_DATASETS_DIR", "ONESCIENCE_MODELS_DIR"):
        monkeypatch.setenv(name, str(project.path / "data"))
    for path in expcompile.load(copy).data_files():
        if path.startswith("$"):
            project.write("data" + path.partition("}")[2], "")
    source = yaml.safe_load(copy.read_text())
    site_software([source["env"]["conda_env"]], source["env"]["modules"])
    return copy, source


@pytest.mark.parametrize("file", FILES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_they_compile_unchanged_for_the_dcu_site(project, shared, need, file):
    need(program="shellcheck")
    experiment = expcompile.load(file)
    gpus = yaml.safe_load(file.read_text())["launch"]["num_gpus"]
    assert f"#SBATCH --gres=dcu:{gpus}\n" in experiment.sbatch()
    assert "HIP_VISIBLE_DEVICES" in experiment.env()
    if file in sample(FILES, 3):
        sh("shellcheck", "-", input=experiment.sbatch())


@pytest.mark.cluster
@pytest.mark.parametrize("name", ["oc20_ef_4dcu", "oc20_ef_16dcu"])
def test_uma_on_the_lab(project, shared, monkeypatch, site_software, need, name):
    need("torch")
    copy, source = copy_into(project, monkeypatch, site_software, shared / f"configs/uma/demo/configs/{name}.yaml")
    if "16" in name:
        assert "`data.elem_refs` is not filled in" in project.cli("submit", copy, code=3).stderr
    project.cli("submit", copy, "slurm.partition=k100ai", "launch.num_gpus=4", *FILLED, "--wait")

    expected = OmegaConf.merge(OmegaConf.load(copy), OmegaConf.from_dotlist(FILLED))
    for key in ("name", "description", "launch", "env", "slurm", "nccl"):
        expected.pop(key, None)
    text = OmegaConf.to_yaml(expected).replace("${ONESCIENCE_", "${oc.env:ONESCIENCE_")
    nodes, calls = source["launch"]["num_nodes"], project.calls()
    assert sorted(int(call["env"]["RANK"]) for call in calls) == list(range(4 * nodes))
    for call in calls:
        env = call["env"]
        assert call["config"] == OmegaConf.to_container(OmegaConf.create(text), resolve=True)
        assert (env["CONDA_DEFAULT_ENV"], env["FROM_MODULE"]) == (source["env"]["conda_env"], "sghpc-mpi-gcc/26.3")
        assert env["HIP_VISIBLE_DEVICES"] == "0,1,2,3"
        network = [env.get("NCCL_IB_HCA"), env.get("HSA_FORCE_FINE_GRAIN_PCIE")]
        assert network == (["mlx5_0", "1"] if nodes > 1 else [None, None])


@pytest.mark.cluster
@pytest.mark.parametrize("file", MACE, ids=lambda path: path.stem)
def test_mace_on_the_lab(project, shared, monkeypatch, site_software, need, file):
    need("torch")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/kept")
    if file != MACE[0] and shutil.which("micromamba"):  # they all name one environment, and conda takes seconds a job
        monkeypatch.setenv("MAMBA_EXE", "micromamba")
        monkeypatch.delenv("CONDA_EXE", raising=False)
    copy, source = copy_into(project, monkeypatch, site_software, file)
    launch = source["launch"]
    gpus = min(launch["num_gpus"], 2)
    project.cli("submit", copy, "slurm.partition=k100ai", "slurm.cpus_per_task=8", f"launch.num_gpus={gpus}", "--wait")

    typed = yaml.load(copy.read_text(), yaml.BaseLoader)
    given = typed["entrypoint"]["args"] if "entrypoint" in typed else {"name": typed["name"], **typed["train_args"]}
    if launch["launcher"] == "torchrun":
        given.setdefault("distributed", "true")
    argv = [f"--{key}" if value == "true" else f"--{key}={value}" for key, value in given.items()]
    for name in ("DATASETS", "MODELS"):
        argv = [word.replace(f"${{ONESCIENCE_{name}_DIR}}", f"{project.path}/data") for word in argv]
    variables = {name: value for name, value in typed.get("extra_env", {}).items() if value}
    assert len(project.calls()) == gpus * launch["num_nodes"]
    for call in project.calls():
        assert call["argv"] == argv
        assert call["program"].endswith(typed.get("entrypoint", {}).get("script", "train.py"))
        assert call["env"].items() >= {**variables, "LD_LIBRARY_PATH": "/kept", "CONDA_DEFAULT_ENV": "matchem"}.items()
        assert ("TORCHELASTIC_RUN_ID" in call["env"]) == (launch["launcher"] == "torchrun" and launch["num_nodes"] == 1)
