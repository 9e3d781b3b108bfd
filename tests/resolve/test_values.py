"""The values that were written are the ones that the config, the arguments and the request get."""

import sys

import pytest
from omegaconf import OmegaConf

import expcompile
from expcompile.advice.check import check

OUT = "lr: 1e-3\namp: true\nout: runs/${lr}_${amp}\n"


def config(text, *overrides):
    content = expcompile.load("x.yaml", overrides, text=text).hydra_config()
    return OmegaConf.to_container(OmegaConf.create(content), resolve=True)


@pytest.mark.parametrize("sweep", [[], ["launch.sweep.grid.lr=[1e-3,0.10]"]])
def test_a_path_is_one_path_in_the_config_the_arguments_and_the_preflight(project, sweep):
    launch = "num_gpus: 0, args: ['${out}', '${lr}'], preflight: ['${out}'], local: {constrain_total: false}"
    project.write("x.yaml", f"launch: {{{launch}}}\n{OUT}")
    wanted = [["runs/0.001_True", "1e-3"], ["runs/0.1_True", "0.10"]][: 1 + len(sweep)]
    for path, _ in wanted:
        project.write(path, "")
    project.cli("run", "x.yaml", *sweep)
    assert sorted(call["argv"][-2:] for call in project.calls()) == wanted
    for call in project.calls():
        assert OmegaConf.create(call["config"]).out == call["argv"][-2]


def test_a_variable_that_the_file_or_the_job_sets_is_the_same_in_the_config_and_the_arguments(project):
    launch = "launch: {num_gpus: 0, args: ['${root}', '${oc.env:EXPCOMPILE_RUN_DIR,here}']}"
    project.write("x.yaml", launch + "\nenv: {vars: {ROOT: /set}}\nroot: ${oc.env:ROOT,/default}")
    project.cli("run", "x.yaml")
    assert project.calls()[0]["argv"][-2:] == ["/set", str(project.runs()[0])]


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("${oc.select:launch.num_gpus,1}", 4),
        ("${oc.select:slurm.qos,none}", "none"),
        ("${oc.env:NOPE,${name}}", "3.10"),
        ("${oc.env:NOPE,0${name}}", "03.10"),
        ("${oc.select:nope,${env.modules}}", ["a", "1.10"]),
        ("${oc.dict.keys:env.vars}", ["A"]),
        ("${launch.${key}}", 4),
        ("at_${slurm.mem}", "at_16GB"),
        ("${oc.env:NOPE,${env.vars.A}}", "x,y}'"),
    ],
)
def test_resolvers_see_meta_values_with_their_types(project, written, wanted):
    meta = "name: 3.10\nlaunch: {num_gpus: 4}\nslurm: {mem: 16GB}\nenv: {modules: [a, '1.10'], vars: {A: \"x,y}'\"}}"
    assert config(f"{meta}\nkey: num_gpus\nn: {written}")["n"] == wanted


@pytest.mark.parametrize("key", ["name", "launch.output_dir", "slurm.comment"])
def test_a_resolver_of_the_programs_own_is_refused_where_compiling_needs_its_value(project, key):
    assert "only the program can resolve" in check("x.yaml", [f"{key}=a_${{now:%H}}"], text="lr: 1")[0].message


def test_overrides_add_and_merge_as_hydras_do(project):
    text = "m: ???\nd: {a: 1}\nl: [1]"
    assert config(text, "+m=1", "d={a:???}") == {"m": 1, "d": {"a": 1}, "l": [1]}
    for override, said in {"d=[1]": "is a mapping", "l={a:1}": "is a list", "+l.3=1": "has no item"}.items():
        assert said in check("x.yaml", ["m=0", override], text=text)[0].message


@pytest.mark.parametrize("line", ["extends: base.yaml", "include: [base.yaml]", "defaults: [base, _self_]"])
def test_inheriting_from_an_experiment_file_is_refused(project, line):
    project.write("base.yaml", "launch: {num_nodes: 2}")
    project.write("x.yaml", line)
    assert "x.yaml:1:" in project.quick("submit", "x.yaml", "--dry-run", code=2).stderr
    project.write("base.yaml", "lr: 1")  # which the program may well read by itself
    project.write("train.py", "base = config.get('extends')")
    project.quick("submit", "x.yaml", "--dry-run")


@pytest.mark.parametrize("command", ["submit --dry-run", "run --dry-run", "sbatch", "script"])
def test_a_second_file_is_refused(project, command):
    project.write("base.yaml", "lr: 1")
    project.write("wide.yaml", "launch: {num_nodes: 2}")
    assert "second file" in project.quick(*command.split(), "base.yaml", "wide.yaml", code=2).stderr


@pytest.mark.parametrize(
    ("override", "code", "said"),
    [
        ("slurm.mem=16", 2, "16 megabytes to Slurm, too little"),
        ("slurm.mem_per_gpu=8", 2, "Did you mean `8G`?"),
        ("slurm.mem=128", 0, "128 megabytes"),
        ("slurm.time=1:30", 0, "1 minute and 30 seconds to Slurm\nWrite `1m30s` if you mean that, or else `1h30m`"),
        ("slurm.time=12", 0, "12 minutes"),
        *((f"slurm.{given}", 0, "") for given in ("mem=0", "mem=16G", "mem=64000", "time=1:30:00", "time=1m30s")),
    ],
)
def test_an_amount_without_a_unit_is_said_in_words(project, override, code, said):
    project.write("x.yaml", "lr: 1")
    stderr = project.quick("submit", "x.yaml", override, "--dry-run", code=code).stderr
    assert said in stderr and bool(said) == bool(stderr)


def lines(line, count):
    return "".join(line.replace("NEXT", str(n + 1)).replace("THIS", str(n)) + "\n" for n in range(count))


def steps(text):
    """Lines of Python that `check` runs. Unlike its time, this does not depend on the machine's load."""
    count, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        check("x.yaml", text=text)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("head", ["launch:\n", "expcompile:\n", "launch: {config_style: flags}\nz:\n"])
def test_checking_twice_the_mistakes_takes_twice_the_work(project, head):
    small, large = (steps(head + lines("  kTHIS: ${zTHIS}", count)) for count in (400, 800))
    assert large < 2.2 * small


def test_doubling_interpolations_are_each_followed_once(project):
    doubling = "name: x${a16}\na0: ''\n" + lines("aNEXT: ${aTHIS}${aTHIS}", 16)
    assert steps(doubling) < 3 * steps(doubling.replace("x${a16}", "x${a8}"))
    assert expcompile.load("x.yaml", text=doubling).name == "x"


def test_choosing_among_many_keys_compares_each_once():
    from expcompile.errors import Location
    from expcompile.yaml.nodes import map_of

    class Key(str):
        compared = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Key.compared += 1
            return str.__eq__(self, other)

    tree = map_of({Key(n): n for n in range(1000)}, Location("x"))
    assert (tree.only(*tree.entries), tree.without(*tree.entries).entries) == (tree, {})
    assert Key.compared < 5000


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("name: a\nlr 0.1\n\nseed: 1\n", 2, "`lr` needs a colon"),
        ("name a\n# why\nlr: 1\n", 1, "`name` needs a colon"),
        ("name: a\nlaunch\n  num_gpus: 0\n", 2, "`launch` needs a colon"),
        ("launch:\n  num_gpus:0\n  num_nodes: 1\n", 2, "`num_gpus` needs a colon"),
        ('name: "a\nlr: 1\nseed: 1\n', 1, "quote is never closed"),
        ("a: 1\nname: 'a\nlr: 1\ntag: 'b'\n", 2, "quote is never closed"),
        ('launch:\n  args: ["a, b]\n  python: "x"\n', 2, "quote is never closed"),
        ("a: [1,\n  2\nb: 1\n", 1, "bracket is never closed"),
        ("a: 'x'\nb: it's\nc: d: 'e'\n", 3, "mapping values"),
        ("launch:\n  args:\n    - a\n    - b\n    - ${NOT_EXPORTED}\n", 5, "NOT_EXPORTED is not set"),
        ("launch:\n  args:\n    a: 1\n    b: 2\n    c: x${nothing}\n", 5, "names no key"),
    ],
)
def test_a_mistake_is_marked_on_its_own_line(project, text, line, said):
    (problem,) = check("x.yaml", text=text)
    assert (problem.at.line, said in problem.message) == (line, True)
