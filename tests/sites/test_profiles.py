"""Finding, choosing, extending and applying site profiles."""

import json
import os

import pytest

import expcompile
from expcompile.errors import ConfigError
from expcompile.sites import profiles


@pytest.fixture
def site(project):
    """Writes a profile of the project's, and an experiment file beside it."""
    project.write("exp.yaml", "launch:\n  script: train.py\n")
    return lambda text, name="here": project.write(f".expcompile/sites/{name}.yaml", text)


def load(*overrides, site="here"):
    return expcompile.load("exp.yaml", list(overrides), site)


def options(*overrides, site="here"):
    lines = load(*overrides, site=site).sbatch().splitlines()
    return dict(line.removeprefix("#SBATCH --").partition("=")[::2] for line in lines if line.startswith("#SBATCH"))


def problems(*overrides, site="here"):
    with pytest.raises(ConfigError) as caught:
        options(*overrides, site=site)
    return caught.value.problems


def chosen(*overrides, site=None):
    return load(*overrides, site=site).plan.config.profile.name


def test_each_way_of_choosing_beats_the_next(project, site, monkeypatch):
    for name in ("flag", "file", "variable", "project", "user"):
        site(f"description: {name}", name)
    assert chosen() == "generic"
    site(f"match: {{host: '{os.uname().nodename}'}}", "matched")
    assert chosen() == "matched"
    project.write(profiles.user_folder() / "settings.yaml", "site: user")
    assert chosen() == "user"
    project.write(".expcompile/settings.yaml", "site: null")
    assert chosen() == "user"
    project.write(".expcompile/settings.yaml", "site: project")
    assert chosen() == "project"
    monkeypatch.setenv("EXPCOMPILE_SITE", "variable")
    assert chosen() == "variable"
    assert chosen("launch.site=file") == "file"
    assert chosen("launch.site=file", site="flag") == "flag"


def test_each_folder_shadows_the_next_and_can_extend_it(project, site):
    folders = [os.environ["EXPCOMPILE_SITE_PATH"], profiles.user_folder() / "sites", ".expcompile/sites"]
    for folder, option in zip(folders, ("account", "qos", "comment"), strict=True):
        project.write(f"{folder}/dcu.yaml", f"extends: dcu\ndefaults: {{slurm: {{{option}: x, wckey: {option}}}}}")
    found = options("slurm.partition=hpctest01", site=None)  # the bundled profile's rule picks the name
    assert [found[key] for key in ("account", "qos", "comment", "wckey", "gres")] == [*"xxx", "comment", "dcu:1"]


@pytest.mark.parametrize(
    "rule",
    [
        "match: {cluster: big*}",
        "match:\n  # a comment\n\n  cluster:\n  - other\n  - big-1\ndescription: x",
        "match:\n# a comment at the margin\n  cluster: big-1",
        "description: &name big-1\nmatch: {cluster: *name}",
        '{"match": {"cluster": "big-1"}}',
        "match: {\ncluster: big-1}",
        "match:\r\n  env: {WHERE: big*}\r\n",
    ],
)
def test_a_match_rule_in_any_yaml_spelling(project, site, monkeypatch, rule):
    site(rule.encode())
    assert chosen() == "generic"
    monkeypatch.setenv("SLURM_CONF", str(project.write("slurm.conf", "clustername=big-1 # ours\n")))
    monkeypatch.setenv("WHERE", "big-1")
    assert chosen() == "here"


def test_a_match_rule_is_not_inherited(site):
    site("extends: dcu", "a-child")
    assert chosen("slurm.partition=k100ai") == "dcu"


def test_a_fault_elsewhere_in_an_unused_profile_stops_nothing(site):
    site("match: {cluster: far}\nmax_nodes: [oops")
    assert chosen() == "generic"


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("format: 1\nformat_: 2", 2, "Did you mean `format`"),
        ("format: 2", 1, "from 1 to 1"),
        ("defaults: 3", 1, "a mapping of meta keys"),
        ("defaults:\n  slrum: {}", 2, "Did you mean `slurm`"),
        ("defaults:\n  slurm:\n    time: soon", 3, "must be a time"),
        ("max_time: 1h\ndefaults:\n  slurm:\n    time: soon", 4, "must be a time"),
        ("gpu_request: gres=gpu", 1, "{count}"),
        ("gpu_request: 'gres=gpu:{n}'", 1, "{count}"),
        ("partitions:\n  a: {max_nodes: many}", 2, "whole number"),
        ("rules:\n  a: {max_nodes: 1}", 2, "needs `when`"),
        ("rules:\n  a:\n    when: {slurm.qso: x}", 3, "Did you mean `slurm.qos`"),
        ("extends: lumy", 1, "Did you mean `lumi`"),
        ("extends: here", 1, "extends itself"),
        ("extends: ./gone.yaml", 1, "no site profile at"),
        ("description: x\nmatch:\n  clutser: a", 3, "Did you mean `cluster`"),
    ],
)
def test_a_bad_profile_is_reported_with_its_line(site, text, line, said):
    path = site(text)
    (problem,) = problems()
    assert (problem.at.file, problem.at.line) == (str(path), line)
    assert said in str(problem)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("gres=gpu:a100:{count}", {"gres": "gpu:a100:4"}),
        ("--gpus-per-node={count}", {"gpus-per-node": "4"}),
        ("gpus={total}", {"gpus": "8"}),
        ("gpus-per-task={per_task}", {"gpus-per-task": "2"}),
    ],
)
def test_gpus_are_asked_for_in_the_sites_spelling_only(site, spelling, expected):
    site(f"gpu_request: '{spelling}'")
    found = options("launch.num_nodes=2", "launch.num_gpus=4", "launch.launcher=srun", "launch.procs_per_node=2")
    assert {key: value for key, value in found.items() if key.startswith(("gres", "gpus"))} == expected


def test_defaults_stack_as_site_rules_partition_file(site):
    site("""
        defaults: {slurm: {comment: site, wckey: site, account: site, qos: site}}
        rules:
          first: {when: {launch.num_gpus: 1}, defaults: {slurm: {partition: p, wckey: rule, account: rule}}}
          second: {when: {slurm.partition: p, slurm.mem: null}, defaults: {slurm: {nice: 5}}}
        partitions:
          p: {defaults: {slurm: {account: partition, qos: partition}}}
    """)
    found = options("slurm.qos=file")
    assert [found[key] for key in ("comment", "wckey", "account", "qos", "nice")] == [
        *("site", "rule", "partition", "file", "5")
    ]
    assert "nice" not in options("slurm.mem=1G")
    assert "partition" not in options("launch.device=cpu")
    assert options("+n=1", "launch.num_gpus=${n}")["partition"] == "p"


def test_a_child_can_drop_or_change_one_rule(site):
    site("extends: lumi\nrequired: []\nrules: {gpu_jobs: null, cpu_jobs: {defaults: {slurm: {partition: debug}}}}")
    assert "mem-per-gpu" not in options()
    assert options("launch.num_gpus=0")["partition"] == "debug"


def test_only_a_default_time_is_cut_to_the_limit(site):
    site("extends: generic\npartitions:\n  short: {max_time: 30m}\n  long: {max_time: 2d}")
    assert options("slurm.partition=short")["time"] == "00:30:00"
    assert options("slurm.partition=long")["time"] == "12:00:00"
    (problem,) = problems("slurm.partition=short", "slurm.time=1h")
    assert problem.fix == "It would fit in long."


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("slurm: {time: 0}", "unlimited time"),
        ("slurm: {time: 1m}", "no less than 00:05:00"),
        ("launch: {num_nodes: 3}", "3 nodes"),
        ("launch: {num_gpus: 5}", "5 GPUs a node"),
        ("slurm: {cpus_per_task: 33}", "33 CPUs a node"),
        ("slurm: {mem: 65G}", "65G of memory"),
        ("slurm: {mem_per_cpu: 9G}", "72G of memory"),
        ("slurm: {mem_per_gpu: 65G}", "65G of memory"),
        ("slurm: {exclusive: true}", "refuses `--exclusive`"),
        ("slurm: {qos: other}", "must match `a` or `b*`"),
    ],
)
def test_each_limit_and_rule_names_the_files_line(project, site, lines, said):
    site("""
        cpus_per_gpu: 8
        forbidden: [exclusive]
        allowed: {qos: [a, b*]}
        min_time: 5m
        max_time: 1h
        max_nodes: 2
        max_gpus: 4
        max_cpus: 32
        max_mem: 64G
    """)
    at_the_limits = ("launch.num_nodes=2", "launch.num_gpus=4", "slurm.time=1h", "slurm.mem=64G", "slurm.qos=b1")
    assert options(*at_the_limits)["cpus-per-task"] == "32"
    project.write("exp.yaml", f"name: x\n{lines}\n")
    (problem,) = problems()
    assert (problem.at.file, problem.at.line) == ("exp.yaml", 2)
    assert said in str(problem)


def test_an_exported_account_meets_the_requirement(project, site, monkeypatch):
    site("extends: generic\nrequired: [account]")
    project.write("exp.yaml", "name: x\nslurm:\n  time: 5m")
    (problem,) = problems()
    assert (str(problem.at), problem.fix) == ("exp.yaml:2:1", "Set `slurm.account`, or export SBATCH_ACCOUNT.")
    monkeypatch.setenv("SBATCH_ACCOUNT", "mine")
    assert "account" not in options()


def test_a_sweep_meets_the_rules_point_by_point(project, site):
    site("rules: {big: {when: {launch.num_gpus: 4}, defaults: {slurm: {partition: big}}}}")
    scripts = expcompile.load("exp.yaml", ["launch.num_gpus=1,4"], "here", multirun=True).sbatch_files()
    requests = [("gres=gpu:4" in text, "partition=big" in text) for text in scripts.values() if "#SBATCH" in text]
    assert sorted(requests) == [(False, False), (True, True)]


def test_set_up_runs_in_the_sites_order(project, site):
    site("setup_order: [setup, modules]\nmodules: [arch]")
    project.write("bin/module", '#!/bin/sh\n[ "$1" != load ] || echo "$2" >>order\n', executable=True)
    project.write("exp.yaml", "launch: {script: train.py}\nenv: {modules: [cuda], setup: [echo setup >>order]}")
    project.cli("run", "exp.yaml", "--site", "here", "--no-preflight", env=_with_path(project.path / "bin"))
    assert (project.path / "order").read_text().split()[-3:] == ["setup", "arch", "cuda"]


def _with_path(folder):
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("BASH_", "MODULE"))}
    return {**plain, "PATH": f"{folder}:{os.environ['PATH']}"}


def test_list_marks_the_chosen_one_and_survives_a_broken_one(project, site, monkeypatch):
    site("extends: lumi\ndescription: ours", "lumi")
    site("max_nodes: x", "broken")
    monkeypatch.setenv("EXPCOMPILE_SITE", "lumi")
    done = project.quick("site", "list", "--json", code=2)
    rows = json.loads(done.stdout)
    assert [row["name"] for row in rows] == ["dcu", "generic", "jean-zay", "juwels-booster", "lumi", "perlmutter"]
    assert [row["description"] for row in rows if row["chosen"]] == ["ours"]
    assert "broken.yaml:1:12" in done.stderr


@pytest.mark.parametrize("name", [path.stem for path in sorted(profiles.BUNDLED.glob("*.yaml"))])
def test_what_show_prints_is_the_same_profile(project, site, name):
    site(project.quick("site", "show", name).stdout.encode(), "copy")
    first, second = (json.loads(project.quick("site", "show", each, "--json").stdout) for each in (name, "copy"))
    assert first["profile"] == second["profile"]
    overrides = ("slurm.account=a@v100", "launch.num_gpus=4", "launch.num_nodes=2")
    assert options(*overrides, site="copy") == options(*overrides, site=name)


def test_show_keeps_a_time_as_typed(project, site):
    site("max_time: 12:00:00")
    assert json.loads(project.quick("site", "show", "here", "--json").stdout)["profile"] == {"max_time": "12:00:00"}


def test_an_unknown_site_lists_the_known_ones(project):
    assert "juwels-booster, lumi" in project.quick("site", "show", "summit", code=2).stderr


@pytest.mark.parametrize(("theirs", "ours"), [("cpus-per-task", "cpus-per-gpu"), ("cpus-per-gpu", "cpus-per-task")])
def test_one_way_to_ask_for_cpus_drops_the_sites_other_way(site, theirs, ours):
    site(f"defaults: {{slurm: {{{theirs}: 8}}}}")
    found = options(f"slurm.{ours}=2")
    assert (found[ours], theirs in found) == ("2", False)


def test_the_files_program_replaces_the_sites(site):
    site("defaults: {launch: {module: their.trainer}}")
    assert load().command().endswith("/train.py")
