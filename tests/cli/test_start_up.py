"""What a command must not import. Loading code is most of its time; benchmarks/startup.py measures that."""

import re

import pytest
from project import DEMOS, sh

LIBRARIES = "hydra omegaconf submitit torch optuna pandas numpy asyncio dataclasses logging difflib textwrap"
FEATURES = "advice cleaning experts healing.retry importing remote results search ui usage plan.sweep plan.rehearsal"
NOT_FOR_PRINTING = """api.hosts api.run diagnosis dry_start runs schedulers snapshot attempts lint.before_launch
    lint.sharing lint.site_rules plan.gres plan.pipeline plan.launch.containers
    plan.launch.container_entry plan.launch.late_variables
    resolve.flags resolve.hydra_content settings.extends source.parsers"""


def imported(libraries, ours, *words):
    """Those of these modules, and of what is in them, that the command loads."""
    code = "import sys; from expcompile.cli import main; assert not main(sys.argv[1:]); print(*sys.modules, sep='\\n')"
    loaded = sh("python", "-c", code, *words).stdout.split("\n")
    assert "expcompile.errors" in loaded
    names = (*f"{LIBRARIES} {libraries}".split(), *(f"expcompile.{name}" for name in f"{FEATURES} {ours}".split()))
    return [module for module in loaded if f"{module}.".startswith(tuple(f"{name}." for name in names))]


@pytest.mark.parametrize("demo", ["finetune_dcu.yaml", "two_nodes.yaml"])
def test_sbatch(project, demo):
    assert imported("subprocess shlex signal socket", NOT_FOR_PRINTING, "sbatch", DEMOS / demo) == []


def test_run_and_status(project):
    project.write("x.yaml", "launch: {command: [echo], num_gpus: 0}")
    assert imported("", "dry_start schedulers.slurm diagnosis.kinds", "run", "x.yaml") == []
    assert imported("yaml jinja2", "resolve script snapshot lint diagnosis.kinds", "status") == []
    project.cli("run", "x.yaml", "launch.command=['false']", code=1)  # so that `status` gives advice
    assert [
        name for name in imported("jinja2", "resolve lint", "status") if re.search("jinja|resolve|lint", name)
    ] == []


def test_yaml_is_imported_before_the_modules_that_nest_deeply(project):
    report = sh("python", "-X", "importtime", "-m", "expcompile", "sbatch", DEMOS / "two_nodes.yaml").stderr
    (indent,) = re.findall(r"(?m)\|( +)yaml$", report)
    assert len(indent) <= 3  # two spaces a level; api/experiment.py says why
