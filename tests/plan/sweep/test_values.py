"""What each point's program receives, in every config style."""

import json

import pytest
from project import sh

AWKWARD = [
    *(
        "epoch=9-step=8.ckpt",
        "~/data",
        "s-{000..123}.tar",
        "données 数据",
        "run#1",
        "0,1,2,3",
        "a_0,a_3|a_1",
        "=mlx5_0",
    ),
    *("-x", " lead", "trail ", "", "a\tb", "two\nlines", "it's", 'say "so"', "back\\", "$(touch hit)", "`touch hit`"),
    *("true", "null", "1e-3", "007", "a: b", "!x %s &", "END_OF_UNITS", -1, 2.5e-7, True, None, [1, "a b"]),
]
LOCAL = {"local": {"constrain_total": False}, "num_gpus": 0}
# Python without its site packages starts in a few milliseconds.
QUICK = {"command": ["python", "-S", "note.py"]}
NOTE = """
import json, os, sys
run = os.environ["EXPCOMPILE_RUN_DIR"]
json.dump({"argv": sys.argv[1:], "env": dict(os.environ)}, open(f"{run}/call.json", "w"))
"""


def sweep(project, launch, grid, *words, **rest):
    """Runs it, and gives each point's folder in order."""
    project.write("note.py", NOTE)
    file = {"launch": {**LOCAL, **launch, "sweep": {"grid": grid}}, **rest}
    project.write("s.yaml", json.dumps(file, ensure_ascii=False).encode())
    project.write("script.sh", project.quick("script", "s.yaml", *words).stdout.encode())
    sh("bash", "script.sh")
    assert not (project.path / "hit").exists()
    return [project.path / unit["folder"] for unit in project.status()["units"]]


def call(folder):
    return json.loads((folder / "call.json").read_text())


def test_the_file_style_gives_each_point_its_own_config(project):
    from omegaconf import OmegaConf

    folders = sweep(project, {**QUICK, "config_style": "file"}, {"a.x": AWKWARD}, a={"x": 0, "y": "${a.x}"})
    assert [call(folder)["argv"] for folder in folders] == [["-c", f"{f}/hydra_config.yaml"] for f in folders]
    got = [OmegaConf.to_container(OmegaConf.load(f / "hydra_config.yaml"), resolve=True)["a"] for f in folders]
    assert repr(got) == repr([{"x": value, "y": value} for value in AWKWARD])


def test_flags_arguments_and_variables_carry_text_intact(project):
    texts = [value for value in AWKWARD if isinstance(value, str)]
    launch = {**QUICK, "config_style": "flags", "args": {"tag": "<${x}>"}}
    folders = sweep(project, launch, {"x": texts}, x=0, env={"vars": {"X": "${x}"}})
    flags = [[f"--x={text}"] if text.startswith("-") else ["--x", text] for text in texts]
    assert [call(f)["argv"] for f in folders] == [[*f, "--tag", f"<{t}>"] for f, t in zip(flags, texts, strict=True)]
    assert [call(folder)["env"]["X"] for folder in folders] == texts


def test_swept_arguments_follow_the_rules_for_arguments(project):
    launch = {**QUICK, "args": {"fast": {"when": "${quick}"}, "n": 5}}
    folders = sweep(project, launch, {"launch.args.n": [-1, True, False, [1, 2]], "quick": [0]}, quick=1)
    assert [call(folder)["argv"] for folder in folders] == [["--n=-1"], ["--n"], [], ["--n", "1", "2"]]


def test_meta_values_keep_their_spelling(project):
    folders = sweep(project, QUICK, {}, "-m", "launch.args.v=3.10,3.1,1e-3,010")
    assert [call(folder)["argv"][1] for folder in folders] == ["3.10", "3.1", "1e-3", "010"]
    project.write("t.yaml", "launch: {script: train.py, sweep: {grid: {slurm.time: [12:00:00, 30]}}}\n")
    project.quick("sbatch", "t.yaml", "-o", "out")
    assert "#SBATCH --time=12:00:00\n" in (project.path / "out/submit_1.sh").read_text()


@pytest.mark.slow
def test_a_hydra_app_gets_groups_and_values(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_]\nx: 0\ny: 0\nz: 0\nown: kept\n")
    project.write("conf/model/small.yaml", "{width: 1, depth: 1}")
    project.write("conf/model/big.yaml", "{width: 2, depth: 2}")
    zipped = {"x": ["epoch=9, données", -2.5e-7], "y": ["it's", [1, "a b"]], "z": ["true", 1], "model.depth": [5, 6]}
    file = {"launch": {**LOCAL, "script": "app.py", "sweep": {"zip": zipped, "grid": {"model": "glob(*)"}}}, "x": 1}
    project.write("s.yaml", json.dumps(file))
    project.cli("run", "s.yaml", "+extra=3")
    expected = [
        {"model": {"width": width, "depth": depth}, "x": x, "y": y, "z": z, "own": "kept", "extra": 3}
        for width in (1, 2)
        for x, y, z, depth in zip(*zipped.values(), strict=True)
    ]
    calls = sorted(project.calls(), key=lambda c: (c["config"]["model"]["width"], c["config"]["model"]["depth"]))
    assert [c["config"] for c in calls] == expected
    assert all(c["output_dir"] == c["env"]["EXPCOMPILE_RUN_DIR"] + "/hydra" for c in calls)
    assert "Did you mean `big`?" in project.quick("run", "s.yaml", "-m", "model=small,bigg", code=2).stderr
    assert "Did you mean `own`?" in project.quick("run", "s.yaml", "-m", "owns=1,2", code=2).stderr
