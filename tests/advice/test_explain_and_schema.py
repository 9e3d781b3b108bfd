import json

import jsonschema
import pytest
import yaml
from project import DEMOS, ROOT

from expcompile.advice.check import check
from expcompile.advice.schema import schema
from expcompile.settings.meta_keys import Launch


def explained(project, text, *words):
    project.write("cfg.yaml", text)
    result = json.loads(project.quick("explain", "--json", "cfg.yaml", *words).stdout)
    return {**result, **keyed(result)}


def keyed(result):
    return {
        "settings": {row["key"]: row for row in result["settings"]},
        **{
            part: {row["what"]: (row["value"], row["reason"]) for row in result[part]}
            for part in ("choices", "request")
        },
    }


def test_each_layer_is_named_with_its_line(project):
    site = project.write("here.yaml", "defaults:\n  slurm:\n    partition: p\n    qos: low\n")
    text = "launch:\n  num_gpus: 2\n  args: {a: 1}\nslurm:\n  qos: high\nenv: {container: '${IMAGES}/x.sif'}\nlr: 1"
    result = explained(project, text, "--site", site, "launch.num_gpus=4", "launch.args.b=2", "lr=3")
    rows = {key: (row["value"], row["origin"], row["file"], row["line"]) for key, row in result["settings"].items()}
    assert rows["launch.num_nodes"] == (1, "default", None, None)
    assert rows["name"] == ("cfg", "default", None, None)
    assert rows["slurm.partition"] == ("p", "site", str(site), 3)
    assert rows["slurm.qos"] == ("high", "file", "cfg.yaml", 5)
    assert rows["launch.num_gpus"] == (4, "override", None, None)
    assert rows["lr"] == (3, "override", None, None)
    assert rows["env.container.image"] == ("${IMAGES}/x.sif", "file", "cfg.yaml", 6)
    assert rows["env.container.runtime"][:2] == ("apptainer", "default")
    assert rows["launch.args"][0] == ["--a", "1", "--b", "2"]
    assert "launch.args.b=2" in result["settings"]["launch.args"]["source"]
    assert {key.split(".")[1] for key in rows if key.startswith("launch.")} == set(Launch.fields)
    assert result["choices"]["launcher"] == ("torchrun", "there are 4 processes")
    assert result["choices"]["program"][0] == str(project.path / "train.py")
    assert "no program is named" in result["choices"]["program"][1]
    assert result["choices"]["config style"][0] == "file"


def test_the_request_is_that_of_the_script(project):
    request = explained(project, "launch: {num_gpus: 2, site: dcu, requeue: true}\nslurm: {exclusive: true}")["request"]
    script = project.quick("sbatch", "cfg.yaml").stdout
    written = [line.split()[1] for line in script.splitlines() if line.startswith("#SBATCH")]
    assert [f"{option}={value}".removesuffix("=") for option, (value, _) in request.items()] == written
    assert [option for option, (_, reason) in request.items() if "num_gpus" in reason] == ["--gres"]


def test_a_sweep_a_pipeline_and_a_translated_file(project):
    sweep = explained(project, "lr: 0\nlaunch: {args: {lr: '${lr}'}, sweep: {grid: {lr: [0.5, 2]}}}")
    assert sweep["choices"]["sweep"][0] == "2 points"
    assert sweep["settings"]["launch.args"]["value"] == ["--lr", "0.5"]
    stages = explained(project, "launch:\n  stages:\n  - {name: a}\n  - {name: b, num_gpus: 2}")["stages"]
    assert [keyed(stage)["choices"]["launcher"][0] for stage in stages.values()] == ["python", "torchrun"]
    assert keyed(stages["b"])["settings"]["launch.num_gpus"]["line"] == 4
    old = explained(project, "train_args: {a: 1}\nlaunch: {num_nodes: 2, num_gpus: 4}\nslurm: {cpus_per_task: 32}")
    assert old["choices"]["launcher"][0] == "srun"
    assert "train_args" in old["choices"]["launcher"][1]
    assert old["settings"]["slurm.cpus_per_task"]["value"] == "8"
    assert "32 there" in old["settings"]["slurm.cpus_per_task"]["source"]


@pytest.mark.parametrize("demo", sorted(DEMOS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_demo_is_explained_and_fits_the_schema(project, demo):
    shown = project.quick("explain", "--changed", demo).stdout
    assert f"{demo}:" in shown
    assert "launch.local.max_ram" not in shown
    jsonschema.Draft7Validator(schema()).validate(yaml.safe_load(demo.read_text()))


def test_the_printed_schemas_are_valid_and_fit_the_bundled_sites(project):
    jsonschema.Draft7Validator.check_schema(json.loads(project.quick("schema").stdout))
    profile = json.loads(project.quick("schema", "--profile").stdout)
    jsonschema.Draft7Validator.check_schema(profile)
    for site in (ROOT / "expcompile/sites").glob("*.yaml"):
        jsonschema.Draft7Validator(profile).validate(yaml.safe_load(site.read_text()))


def test_real_files_fit_the_schema(shared):
    for file in shared.glob("configs/*/demo/configs/*.yaml"):
        jsonschema.Draft7Validator(schema()).validate(yaml.safe_load(file.read_text()))


@pytest.mark.each_python
@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("launch: {num_gpus: '8', launcher: TorchRun}", True),
        ("launch: {num_gpus: '${n}', requeue: true, preflight: [train.py, {path: y, when: job}]}\nn: 1", True),
        ("env: {modules: a b, conda_env: null, vars: {A: 1}}\nslurm: {cpus-per-task: 4, extra: {x: y}}", True),
        ("expcompile: {name: x}\nenv: {own: 1}\nname: [own]", True),
        ("launch:\nslurm:\nanything: [1]", True),
        ("launch: {num_gpu: 1}", False),
        ("launch: {num_nodes: 0}", False),
        ("launch: {launcher: mpirun}", False),
        ("launch: {stages: [{script: train.py}]}", False),
        ("env: {vars: {1A: x}}", False),
        ("slurm: {partiton: x}", False),
        ("expcompile: {lr: 1}", False),
        ("expcompile: {launch: {snapshot: maybe}}", False),
    ],
)
def test_the_schema_and_the_compiler_agree(project, text, is_valid):
    assert jsonschema.Draft7Validator(schema()).is_valid(yaml.safe_load(text)) == is_valid
    errors = [p for p in check("cfg.yaml", text=text) if p.severity == "error" and p.code != "missing-program"]
    assert (not errors) == is_valid
