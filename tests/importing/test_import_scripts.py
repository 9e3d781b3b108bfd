"""Imports without a cluster. Where it can, a test runs both forms with bash and compares what the program got."""

import json
import random
import re
import sys
from pathlib import Path

import pytest
import yaml
from project import sh

import expcompile
from expcompile.errors import ConfigError
from expcompile.importing import import_script

SCRIPTS = Path(__file__).parent / "scripts"
# Starts faster than Python does, and writes its folder, its variables and its arguments.
SHOW = '#!/bin/bash\nprintf \'%s\\0\' "$PWD" "${A-unset}" "${B-unset}" "${OMP_NUM_THREADS-unset}" "$@" >"$SEEN"\n'


@pytest.fixture(autouse=True)
def parser(need):
    need("tree_sitter_bash")


def imported(text):
    result = import_script(text, "old.sbatch")
    assert not [problem for problem in result.problems if problem.severity == "error"]
    return yaml.safe_load(result.yaml), [(problem.at.line, problem.code) for problem in result.problems]


def both_ways(project, monkeypatch, text):
    project.write("bin/show", SHOW, executable=True)
    for name in ("data/a.txt", "data/b.txt", "sub dir/.keep"):
        project.write(name, "")
    project.write("env.sh", 'A="from $B"\nlower=sourced\n')
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    monkeypatch.setenv("OUTER", "out er")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    project.write("old.sh", text.encode())
    project.quick("import", "old.sh", "-o", "deep/new.yaml", "--force")
    project.write("new.sh", project.quick("script", "deep/new.yaml").stdout.encode())
    results = []
    for script in ("old.sh", "new.sh"):
        monkeypatch.setenv("SEEN", str(project.path / f"{script}.seen"))
        sh("bash", script, cwd=project.path)
        results.append((project.path / f"{script}.seen").read_text().split("\0"))
    return results


@pytest.mark.parametrize(
    ("text", "is_translated"),
    [
        ('x=1\nx=$x$x\nexport A=$x\nx=3\nshow $x "$A" ${x}y', True),
        ('A=1 B=2\nshow "$A"', True),
        ("A=old\nexport A=new B=$A\nshow", True),
        ("export A=1\nA=2 show $A", True),
        ('export A="$OUTER"\nexport OUTER=changed\nshow "$A" "$OUTER"', True),
        ('C=$(echo one)\nexport B="$C"\nD=$C\nC=$(echo two)\nshow "$C" "$D"', True),
        ('B=b\nexport A=early\nsource env.sh\nshow "$lower"', True),
        ("export A=1\nunset A\nshow", True),
        ("set -a\nA=1\nset +a\nB=2\nshow", True),
        ("export A\nA=late\nexport OMP_NUM_THREADS=$(echo 3)\nshow", True),
        ('here=$PWD\ncd "sub dir"\nshow "$here" "$PWD"', True),
        ("mkdir -p made\ncd made\nshow", True),
        ("false\nshow after\\\na continued\\ line", True),
        ("n=3\nshow $((n * 4 - 7 / 2)) $((n % 2)) ${n:-9} ${MISSING:-1e-3} ${n%3}x", True),
        ("show data/*.txt s-{1..3} {a,b}c '*' \\*", True),
        ('if true; then more="-x 1"; fi\nshow $more "$more"', True),
        ("EXTRA_ARGS=$(echo)\nshow --flag $EXTRA_ARGS", True),
        ('a=(1 "2 3")\na+=(4)\ne=()\nshow "${a[@]}" ${a[1]} "${e[@]}" "$@"', True),
        ("cmd=\"show --text 'two words'\"\neval $cmd", True),
        ("export A=1\nbash -c \"B=\\$A show '$OUTER'\"", True),
        ("show ~ ~/x a=~/x --b=~/x '~' \"a $ b\" $'t\\tab' 'x\\'\"$OUTER\" '${no}' '\\${no}'", True),
        ("d=dir\n: ${A:=given}\nexport A\nB=$d/$d-x\nn=08\nshow ~key x=${d}.$d/$d-e $B $((10#$n + 1))", True),
        ("set_it() { export B=$A; }\nA=5\nset_it\nshow", True),
        ('a=(1)\nif true; then a+=(2); fi\nshow "${a[@]}"', False),
        ('run() { show "$1"; }\nexport A=1\nrun it', False),
        ('v=1\nshow a =~${v}]~--/ "" z', False),
        ("for A in 1 2; do export A; show; done", False),
        ("show <<EOF\ninput\nEOF", False),
    ],
)
def test_means_what_bash_makes_of_it(project, monkeypatch, text, is_translated):
    original, new = both_ways(project, monkeypatch, text)
    assert new == original
    assert (imported(text)[0]["launch"]["command"] != ["true"]) == is_translated


def test_random_words_mean_what_bash_makes_of_them(project, monkeypatch):
    pieces = ["a", "é", "-", "=", ":", ",", "#x", "\\ ", "\\\\", "\\$", "'s q'", "'$v'", "'\\'", '""', '"d q"', "1e-3"]
    pieces += ["${v}", '"$v"', '" ${v} "', "${none}", '"$OUTER"', '"\\"\\a"', "'${'", "'}'", "010", "null", "%", "@"]
    pieces += ["$v", "$w", "$w", "/", "/", ".", "~", "_", "+", "[", "]"]
    choose = random.Random(7)
    words = ["".join(choose.choices(pieces, k=choose.randint(1, 6))).replace("#", "x#") for _ in range(400)]
    words = [re.sub(r"(\$[vw])(?=\w)", r"\1.", word) for word in words]  # or it would name another variable
    words = [word for word in words if not word.startswith(("==", "=~"))]  # these stay shell code
    lines = ["v=' p  q'", "w=word", "none="]
    lines += [f"{'export ' * (n % 2)}v{n}={word}" for n, word in enumerate(words[:200])]
    lines += ["show " + " \\\n ".join([*words, *(f'"$v{n}"' for n in range(200))])]
    original, new = both_ways(project, monkeypatch, "\n".join(lines))
    assert imported("\n".join(lines))[0]["launch"]["command"] == ["show"]
    assert new == original


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("*.sbatch")), ids=lambda path: path.stem)
@pytest.mark.each_python
def test_the_examples_compile_and_keep_no_rendezvous(project, path):
    result = import_script(path.read_text(), path.name)
    assert "#SBATCH" in expcompile.load("new.yaml", text=result.yaml).sbatch()
    assert not any(word in str(yaml.safe_load(result.yaml)) for word in ("MASTER_", "scontrol", "rdzv"))


def test_set_up_becomes_settings_in_its_own_order(project):
    settings, problems = imported(
        "module purge\nsource ~/.bashrc\nmodule load gcc/12 cuda\nml nccl\n"
        "source ~/miniconda3/etc/profile.d/conda.sh\nconda activate chem\nexport A=$SCRATCH/a\npython train.py\n"
    )
    assert settings["env"] == {
        "modules": ["gcc/12", "cuda", "nccl"],
        "conda_env": "chem",
        "vars": {"A": "${SCRATCH}/a", "OMP_NUM_THREADS": None},
        "setup": ["module purge", "source ~/.bashrc || true"],
        "setup_order": ["setup", "modules", "python"],
    }
    assert problems == []


def test_directives_are_read_as_sbatch_reads_them(project):
    settings, problems = imported(
        "#!/bin/bash\n#SBATCH -A proj@a100 --part gpu # why\n#SBATCH -t1:00 -t 2:00\n#SBATCH --exclusive -C 'a&b'\n"
        "#SBATCH --image=x/y:1\n#SBATCH --comment=${HOME}\n#SBATCH --mem=lots\n #SBATCH --qos=indented\n"
        "#SBATCH --wait\npython train.py\n#SBATCH --qos=late\n"
    )
    assert settings["slurm"] == {
        "account": "proj@a100",
        "partition": "gpu",
        "time": "2:00",
        "exclusive": True,
        "constraint": "a&b",
        "comment": "\\${HOME}",
        "extra": {"image": "x/y:1"},
    }
    assert problems == [(line, "import-left-out") for line in (7, 8, 9, 11)]


@pytest.mark.parametrize(
    ("line", "container"),
    [
        (
            "srun --container-image=hub#lab/torch:1 --container-mounts=/a:/a,/b:/c --no-container-mount-home",
            {"runtime": "pyxis", "image": "hub#lab/torch:1", "mounts": ["/a:/a", "/b:/c"]}
            | {"args": ["--no-container-mount-home"]},
        ),
        ("srun shifter --module=gpu", {"runtime": "shifter", "image": "lab/torch:1", "args": ["--module=gpu"]}),
        ("singularity exec --nv -B $S i.sif", {"runtime": "singularity", "image": "i.sif", "mounts": ["${S}"]}),
    ],
)
def test_containers(project, line, container):
    image = "#SBATCH --image=lab/torch:1\n" * ("shifter" in line)
    settings, problems = imported(f"#SBATCH --gres=gpu:1\n{image}source v/bin/activate\n{line} python train.py\n")
    assert (settings["env"]["container"], settings["launch"]["script"], problems) == (container, "train.py", [])
    assert settings["env"]["setup"] == ["source v/bin/activate"]  # `env.venv` would be activated inside


@pytest.mark.parametrize(("array", "indices"), [("3,7-8", [3, 7, 8]), ("10-100:5%4", list(range(10, 101, 5)))])
def test_an_array_becomes_a_sweep(project, array, indices):
    text = import_script(f"#SBATCH -a {array}\npython train.py $SLURM_ARRAY_TASK_ID", "old.sh").yaml
    assert list(expcompile.load("new.yaml", text=text).points().values()) == [f"task_id={index}" for index in indices]


def test_deepspeed_keeps_its_local_rank_argument(project):
    launch = imported("#SBATCH --gres=gpu:4\ndeepspeed --master_port 1 train.py --deepspeed ds.json")[0]["launch"]
    assert (launch["launcher"], launch["num_gpus"]) == ("deepspeed", 4)
    assert launch["args"] == ["--local_rank=${LOCAL_RANK}", "--deepspeed", "ds.json"]


@pytest.mark.parametrize(
    ("text", "line", "code"),
    [
        ("python train.py\ncp -r out results", 2, "import-left-out"),
        ("trap 'scontrol requeue $SLURM_JOB_ID' USR1\npython train.py", 1, "import-left-out"),
        ("python train.py >log.txt", 1, "import-left-out"),
        ("srun \\\n --exclusive \\\n torchrun train.py", 2, "import-left-out"),
        ("\nCONFIG=$1\npython train.py $CONFIG", 2, "import-changed"),
        ("#!/bin/bash -l\npython train.py", 1, "import-changed"),
        ("python train.py\npython eval.py", 1, "import-kept"),
        ("#SBATCH --array=5-1\npython train.py", 1, "import-left-out"),
        ("#SBATCH -N 2\n#SBATCH -n 8\nsrun python train.py", 2, "import-changed"),
        ("#SBATCH -N 2-4\nsrun python train.py", 1, "import-changed"),
        ("#SBATCH -N2\nMASTER_ADDR=$(hostname)\nexport MASTER_ADDR=${MASTER_ADDR}i\nsrun ./a", 3, "import-changed"),
        ("#SBATCH -N 2 -n 8\nmpirun ./solver", 2, "import-kept"),
        ("#SBATCH -N 2\npython train.py", 2, "import-kept"),
        ("python a.py &\npython b.py &\nwait", 2, "import-kept"),
        ("torchrun --nproc_per_node=$(nproc) train.py", 1, "import-kept"),
        ("#SBATCH -n 1\n#SBATCH hetjob\npython train.py", 2, "import-left-out"),
    ],
)
def test_reports_with_the_line(project, text, line, code):
    assert imported(text)[1] == [(line, code)]


def test_what_is_left_out_stays_as_a_comment(project):
    assert "#    2 | cp out results\n" in import_script("python train.py\ncp out results\n", "old.sh").yaml


def test_a_script_that_stays_whole_runs_the_code_that_was_submitted(project):
    project.write("main.py", "print('submitted')")
    project.write("old.sh", "for seed in 1; do python main.py; done\n")
    project.quick("import", "old.sh", "-o", "new.yaml")
    project.write("new.sh", project.quick("script", "new.yaml", "launch.snapshot=true").stdout.encode())
    project.write("main.py", "print('edited')")
    assert sh("bash", "new.sh").stdout == "submitted\n"


def test_never_runs_the_script(project):
    project.write("old.sh", "touch one\nA=$(touch two)\npython train.py `touch three` $((`touch four`))\n")
    project.quick("import", "old.sh")
    assert not {"one", "two", "three", "four"} & {path.name for path in project.path.iterdir()}
    assert project.calls() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.each_python
def test_a_script_saved_on_windows(project, encoding):
    text = (SCRIPTS / "short_options.sbatch").read_text()
    expected = import_script(text, "old.sh").yaml
    project.write("old.sh", text.replace("\n", "\r\n").encode(encoding))
    assert project.quick("import", "old.sh").stdout == expected
    assert import_script("\ufeff" + text.replace("\n", "\r\n"), "old.sh").yaml == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "old.sh: error: the file is empty"),
        ("true\nif true; then\n", "old.sh:2: error: cannot read this as shell code"),
        ("#!/usr/bin/env python\nprint(1)\n", "old.sh:1: error: this is not a bash script"),
        ("true\n" * 3000, "limit of 2,000 lines"),
        ("x \0\1", "not UTF-8 text"),
    ],
    ids=range(5),
)
@pytest.mark.each_python
def test_bad_input(project, text, message):
    project.write("old.sh", text.encode())
    assert message in project.quick("import", "old.sh", "-o", "new.yaml", code=2).stderr
    assert not (project.path / "new.yaml").exists()


def test_a_value_that_doubles_for_ever_is_left_to_the_job(project):
    assert len(import_script("a=xx\n" + "a=$a$a\n" * 60 + "python train.py $a", "old.sh").yaml) < 5000


def test_damaged_scripts_give_a_result_or_an_error_of_ours(project):
    choose = random.Random(3)
    texts = [path.read_text() for path in sorted(SCRIPTS.glob("*.sbatch"))]
    for _ in range(150):
        text = choose.choice(texts)
        for _ in range(3):
            cut = choose.randrange(len(text))
            text = (
                text[:cut] + choose.choice(["", " ", "\n", "$", "=", "-", "0", ";"]) + text[cut + choose.randrange(9) :]
            )
        try:
            assert yaml.safe_load(import_script(text, "old.sh").yaml)["launch"]
        except ConfigError as error:
            assert error.problems[0].code == "syntax"


def test_never_writes_over_a_file_unasked(project):
    project.write("old.sh", "python train.py\n")
    mine = project.write("new.yaml", "mine")
    assert "--force" in project.quick("import", "old.sh", "-o", "new.yaml", code=2).stderr
    assert "script itself" in project.quick("import", "old.sh", "-o", "old.sh", "--force", code=2).stderr
    assert mine.read_text() == "mine"
    project.quick("import", "old.sh", "-o", "new.yaml", "--force")
    assert "train.py" in mine.read_text()


@pytest.mark.each_python
def test_json(project):
    project.write("old.sh", "python train.py\nrm x\n")
    result = json.loads(project.quick("import", "old.sh", "--json").stdout)
    assert "script: train.py" in result["yaml"]
    assert [(problem["code"], problem["line"]) for problem in result["problems"]] == [("import-left-out", 2)]


def test_says_how_to_install_the_parser(project):
    project.write("old.sh", "python train.py\n")
    code = "import sys; sys.modules['tree_sitter'] = None; from expcompile.cli import main; sys.exit(main())"
    done = sh(sys.executable, "-c", code, "import", "old.sh", check=False)
    assert (done.returncode, 'pip install ".[import]"' in done.stderr) == (2, True)


def test_mail_types_add_up(project):
    """As in Slurm 22.05, and as their author meant. Slurm 26.05 keeps only the last."""
    project.write("a.sh", "#!/bin/bash\n#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type=END\npython train.py\n")
    assert "BEGIN,END" in project.quick("import", "a.sh").stdout
