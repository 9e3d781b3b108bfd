"""Each mistake gets its file, line, cause and a suggestion, with exit 2 and nothing on stdout."""

import pytest

import expcompile

pytestmark = pytest.mark.each_python

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
DOUBLING = "name: ${a40}\na0: xx\n" + "".join(f"a{n}: ${{a{n - 1}}}${{a{n - 1}}}\n" for n in range(1, 41))

CASES = {
    "broken": ("a: 1\nb: [1, 2\nc: 3", 2, "broken YAML", "brackets"),
    "unknown key": ("launch:\n  num_gpu: 8", 2, "unknown key `launch.num_gpu`", "Did you mean `num_gpus`?"),
    "unknown option": ("slurm:\n  partiton: a", 2, "unknown key `slurm.partiton`", "`partition`"),
    "site option": ("slurm:\n  image: a", 2, "unknown key", "slurm.extra"),
    "negative": ("launch:\n  num_gpus: -1", 2, "whole number from 0", "Write"),
    "no nodes": ("launch:\n  num_nodes: 0", 2, "whole number from 1", "Write"),
    "fraction": ("launch:\n  num_gpus: 1.5", 2, "whole number", "Write"),
    "boolean count": ("launch:\n  num_gpus: true", 2, "whole number", "Write"),
    "not a number": ("launch:\n  num_gpus: nan", 2, "whole number", "Write"),
    "list section": ("\nlaunch: [a]", 2, "must be a mapping", "key: value"),
    "launcher": ("launch:\n  launcher: torchrn", 2, "one of python", "`torchrun`"),
    "time": ("slurm:\n  time: soon", 2, "must be a time", "D-H:M:S"),
    "minutes": ("slurm:\n  time: '12:75:00'", 2, "must be a time", "D-H:M:S"),
    "memory": ("slurm:\n  mem: lots", 2, "must be a size", "K, M, G"),
    "second directive": ('slurm:\n  comment: "a\\n#SBATCH --x"', 2, "one line", "line break"),
    "variable name": ("env:\n  vars: {'A;B': 1}", 2, "cannot be a key", "letters"),
    "NUL": ('env:\n  vars: {A: "\\0"}', 2, "NUL", "Remove"),
    "two programs": ("launch:\n  script: a\n  module: b", 3, "both name the program", "Keep one"),
    "two environments": ("env:\n  conda_env: a\n  venv: b", 3, "both name", "Keep one"),
    "site": ("launch:\n  site: dcuu", 2, "unknown site", "`dcu`"),
    "dangling": ("lr: 1\nname: ${lrr}", 2, "names no key", "`lr`"),
    "circle": ("name: ${a}\na: x${b}\nb: ${a}", None, "circular", "of its own"),
    "self": ("name: ${name}", 1, "circular", "of its own"),
    "args that hold themselves": (
        "launch:\n  args: {a: '${launch.args}', b: '${launch.args}'}",
        2,
        "holds it",
        "one value",
    ),
    "a list that holds itself": ("launch: {args: '${a}'}\na: ['${a}']", 2, "holds it", "one value"),
    "a known option under extra": ("slurm:\n  extra: {ntasks: x}", 2, "whole number", "Write"),
    "unclosed": ("name: ${a", 1, "never closed", "\\${"),
    "shell default": ("env:\n  vars: {A: '${B:-x}'}", 2, "the shell's way", "${oc.env:B,x}"),
    "tab": ("launch:\n\tnum_gpus: 1", 2, "indented with a tab", "spaces"),
    "wide colon": ("launch:\n  num_gpus：1", 2, "full-width colon", "Type `:`"),
    "wide colon among keys": ("a: 1\nname：x\nb: 2", 2, "full-width colon", "Type `:`"),
    "wide colon first": ("launch:\n  num_gpus： 1\n  num_nodes: 1", 2, "full-width colon", "Type `:`"),
    "no-break space": ("a: 1\nb:\xa02\nc: 3", 2, "U+00A0", "ordinary space"),
    "no-break indentation": ("launch:\n\xa0\xa0num_gpus: 2", 2, "U+00A0", "ordinary space"),
    "fence": ("```yaml\na: 1\n```", 1, "Markdown", "Remove"),
    "command as one string": ("launch:\n  command: echo hi", 2, "list of words", "[echo, hi]"),
    "documents": ("a: 1\n---\nb: 2", 2, "second YAML document", "one experiment"),
    "GBK": ("a: 1\n# 启动配置".encode("gbk"), 2, "not UTF-8", "iconv"),
    "Latin-1": ("a: 1\nb: données".encode("latin-1"), 2, "not UTF-8", "iconv"),
    "control": ("a: 1\nb: \x07", 2, "U+0007", "Remove"),
    "tag": ("a: !!python/object/apply:os.system [x]", 1, "not supported", "Remove the tag"),
    "list": ("- a", 1, "found a list", "colon"),
    "recursive alias": ("a: &a [*a]", 1, "names no anchor", "Quote"),
    "aliases": (BOMB, None, "100,000 values", "bulk data"),
    "depth": ("a: " + "[" * 5000 + "]" * 5000, 1, "64 levels", "Flatten"),
    "doubling": (DOUBLING, None, "over", ""),
}


@pytest.mark.parametrize(("text", "line", "cause", "fix"), CASES.values(), ids=CASES)
def test_bad_files(project, text, line, cause, fix):
    project.write("x.yaml", text if isinstance(text, bytes) else text.encode())
    done = project.quick("sbatch", "x.yaml", code=2)
    first, *rest = done.stderr.splitlines()
    assert done.stdout == ""
    assert first.startswith(f"x.yaml:{line}:" if line else "x.yaml:")
    assert cause in first
    assert fix in "\n".join(rest)


def test_an_error_reads_like_a_compilers(project):
    project.write("cfg.yaml", "launch:\n  num_gpu: 8\nslurm: {time: x}")
    assert project.cli("command", "cfg.yaml", code=2).stderr.splitlines()[:5] == [
        "cfg.yaml:2:3: error: unknown key `launch.num_gpu`",
        "    2 |   num_gpu: 8",
        "      |   ^^^^^^^",
        "Did you mean `num_gpus`?",
        "cfg.yaml:3:15: error: `slurm.time` must be a time such as 12:00:00, 1-12:00:00, 90m or 2d, not `x`",
    ]


def test_files_that_cannot_be_read(project):
    project.write("config.yaml", "")
    project.write("huge.yaml", b"#" * (2 * 1024 * 1024 + 1))
    assert "Did you mean `config.yaml`?" in project.quick("name", "confg.yaml", code=2).stderr
    assert "empty" in project.quick("name", "config.yaml", code=2).stderr
    assert "directory" in project.quick("name", "calls", code=2).stderr
    assert "limit of 2 MiB" in project.quick("name", "huge.yaml", code=2).stderr
    with pytest.raises(expcompile.ExpcompileError):
        expcompile.load("confg.yaml")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dpth=1", "Did you mean `model.depth`?"),
        ("depth=1", "Did you mean `model.depth`?"),
        ("lanch.num_gpus=1", "Did you mean `launch.num_gpus`?"),
        ("+model.depth=1", "already in the config"),
        ("~nothing", "no key `nothing`"),
        ("~model.depth=3", "does not delete it"),
        ("model={width:1}", "no key `model.width`"),
        ("model.depth=1,2", "Add -m"),
        ("model.depth=epoch=9-step=8.ckpt", "\"model.depth='epoch=9-step=8.ckpt'\""),
        ("launch.num_gpus=1,2", "whole number"),
        ("launch.nodes=2", "unknown key `launch.nodes`"),
        ("oops", "not an override"),
    ],
)
def test_bad_overrides(project, override, message):
    project.write("x.yaml", "model: {depth: 2}")
    assert message in project.quick("sbatch", "x.yaml", override, code=2).stderr


def test_an_unknown_command_gets_a_near_match(project):
    project.write("x.yaml", "a: 1")
    assert "`sbatch`" in project.quick("sbtch", "x.yaml", code=2).stderr
    assert "`sbatch`" in project.quick("x.yaml", "sbtch", code=2).stderr
