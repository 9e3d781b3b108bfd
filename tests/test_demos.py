import re
import sys

import pytest
from project import DEMOS, ROOT, sh, until

pytestmark = pytest.mark.usefixtures("dry_start")


def test_one_process(project):
    assert "slope=2.99 intercept=-1.00" in project.cli("run", DEMOS / "single.yaml").stdout


def test_fine_tuning(project):
    before, after = re.findall(r"[\d.]+", project.cli("run", project.copy_demos() / "finetune_dcu.yaml").stdout)
    assert float(after) < float(before) / 100


@pytest.mark.slow
def test_two_torchrun_jobs_at_once(project, need):
    need("torch")
    project.write("other.yaml", "launch: {script: train.py, num_gpus: 0, procs_per_node: 2}")
    stay = "env.vars.THEN=while not os.path.exists('go'): time.sleep(0.2)"
    with project.start("run", "other.yaml", stay) as other:
        try:
            until(project.calls)
            assert re.findall("ranks=.*", project.cli("run", DEMOS / "torchrun.yaml").stdout) == ["ranks=2 sum=5050"]
        finally:
            project.write("go", "")
    assert other.returncode == 0


@pytest.mark.parametrize("demo", sorted(DEMOS.glob("*.yaml")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_scripts_are_clean_under_shellcheck(project, need, demo):
    need(program="shellcheck")
    assert "num_gpus" in demo.read_text()
    for command in ("sbatch", "script"):
        sh("shellcheck", "-", input=project.quick(command, demo).stdout)


@pytest.mark.slow
def test_installed_outside_the_checkout(project):
    """CI also installs from a fresh clone, with pip, by the README's command."""
    uv = [sys.executable, "-m", "uv"]
    sh(*uv, "build", "--wheel", "--out-dir", "dist", ROOT)
    sh(sys.executable, "-m", "venv", "--without-pip", "fresh")
    sh(*uv, "pip", "install", "--python", "fresh/bin/python", *project.path.glob("dist/*.whl"))
    done = sh(
        "bash",
        "-ec",
        ". fresh/bin/activate; expcompile run fresh/lib/*/site-packages/expcompile/demo_configs/single.yaml",
    )
    assert "slope=2.99" in done.stdout
