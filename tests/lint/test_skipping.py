"""One check is turned off by its name, and the others stay."""

import json

import pytest

from expcompile import ConfigError, load
from expcompile.advice.check import check
from expcompile.lint.catalogue import CODES
from expcompile.settings.check_names import check_names

# A fault for a check of each stage: of reading the file, of the launch, of the site, and of this machine.
FAULTY = """
lanch: {num_gpus: 2}
lr: ???
launch: {site: site.yaml, num_gpus: 0, preflight: [gone.txt], %s}
slurm: {time: 1:30, mem: 1G}
"""
NAMES = {"near-miss", "placeholder", "missing-path", "no-unit", "site-rule"}
SITE = "forbidden: [mem]\n"


def found(text, *overrides):
    return {problem.code for problem in check("cfg.yaml", overrides, text=text)}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_the_file_turns_off_one_check_and_no_other(project, name):
    project.write("site.yaml", SITE)
    assert found(FAULTY % f"skip_checks: [{name}]") == NAMES - {name}


def test_the_layers_add_up_until_one_empties_the_list(project, monkeypatch):
    rule = "rules: {cpu: {when: {launch.num_gpus: 0}, defaults: {launch: {skip_checks: site-rule}}}}"
    project.write("site.yaml", SITE + "defaults: {launch: {skip_checks: [no-unit]}}\n" + rule)
    text = FAULTY % "skip_checks: near-miss"
    assert found(text, "launch.skip_checks=placeholder") == {"missing-path"}
    assert found(text, "launch.skip_checks=[]") == NAMES
    monkeypatch.setenv("EXPCOMPILE_SKIP_CHECKS", "missing-path,placeholder")
    assert found(text) == set()


def test_a_stage_turns_a_check_off_for_itself_alone(project):
    stages = "[{name: a, preflight: [a.txt], skip_checks: [missing-path]}, {name: b, preflight: [b.txt]}]"
    (problem,) = check("cfg.yaml", text=f"launch: {{skip_checks: no-unit, stages: {stages}}}\nslurm: {{time: 1:30}}")
    assert "b.txt" in problem.message


@pytest.mark.parametrize("wrapper", ["%s", "expcompile: {%s}"])
def test_the_flag_reaches_the_job_and_stays_with_the_run(project, wrapper):
    project.write("cfg.yaml", wrapper % "launch: {num_gpus: 0, preflight: [gone.txt], args: ['${WANTED}']}")
    refusal = project.quick("run", "cfg.yaml", code=3).stderr
    assert "[missing-path]" in refusal
    assert "[unset-variable]" in refusal
    assert "[missing-path]" not in project.quick("run", "cfg.yaml", "--skip-check", "missing-path", code=3).stderr
    project.cli("run", "cfg.yaml", "--skip-check", "missing-path", "--skip-check=unset-variable")
    assert len(project.calls()) == 1
    project.cli("run", "cfg.yaml", "--resume", "--force")
    assert "missing-path" in json.loads((project.runs()[0] / "record.json").read_text())["overrides"][0]


@pytest.mark.parametrize(
    ("name", "said"), [("missing-paths", "Did you mean `missing-path`?"), ("unknown-key", "cannot be turned off")]
)
def test_a_name_that_is_no_check_is_refused(project, name, said):
    with pytest.raises(ConfigError) as refusal:
        load({}, skip_checks=[name])
    assert said in str(refusal.value)


def test_every_warning_about_an_experiment_can_be_turned_off():
    warnings = {code for code, row in CODES.items() if row.severity != "error"}
    assert {code.partition("-")[0] for code in warnings - set(check_names())} == {"import", "experts", "uv"}
