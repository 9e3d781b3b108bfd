"""`import` is held to bash: a script and what it compiles to give their programs the same arguments and environment.

EXPCOMPILE_TEST_CASES sets the number of generated scripts, and EXPCOMPILE_TEST_SEED the first seed. To keep a case
cheap, srun and torchrun are stood in for; test_import_on_the_lab.py runs the real ones.
"""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from importing.generated_scripts import FILES, OUTER, Generator

import expcompile
from expcompile.errors import ConfigError
from expcompile.importing import import_script

CASES = int(os.environ.get("EXPCOMPILE_TEST_CASES", "150"))
FIRST = int(os.environ.get("EXPCOMPILE_TEST_SEED", "0"))
STAND_INS = Path(__file__).parent / "stand_ins"
FUNCTIONS = {
    "module": "() { [[ $1 != load ]] || export TOOL_HOME=/tool SAW=$(printenv A) PYTHONPATH=/tool; }",
    "count": '() { echo >>"$SEEN.count"; wc -l <"$SEEN.count"; }',  # a command that answers differently each time
}
# The run folder and the rendezvous would be most of a case's cost.
BOOKKEEPING = {
    r"^# Run folder.*?^write_status RUNNING[^\n]*": "export EXPCOMPILE_{RUN,UNIT}_DIR=$PROJECT/.run; end_task() { :; }",
    r"^\[\[ -n ..SLURM_JOB_NODELIST.*?^while timeout[^\n]*": "export MASTER_ADDR=node0 MASTER_PORT=29500",
    r"^export MASTER_PORT=...10000.*?^while timeout[^\n]*": "export MASTER_PORT=29500",
    r"^command -p mkdir.*?/rank.sh.$": "",
    r"^[^\n]*job_info=[^\n]*": "",
}
ADDED = re.compile(
    r"_|SHLVL|OLDPWD|SEEN|PYTHONUNBUFFERED|PYTHON_EXEC|(EXPCOMPILE|JOB|MASTER|PET)_.*|SLURM_(LOCALID|STEP_ID)"
)


class Outcome(NamedTuple):
    calls: list  # for each start of the recorder: its folder and arguments, and its environment
    failed: bool
    errors: str


class Bench:
    def __init__(self, project):
        self.path = project.path
        for name, text in {**FILES, "data/train.py": "", "sub dir/train.py": "", "logs/.keep": ""}.items():
            project.write(name, text)
        rank = '#!/bin/sh\n[ "$1" != -u ] || set -- "$EXPCOMPILE_PYTHON" "$@"\nexec "$@"\n'
        project.write(".run/rank.sh", rank, executable=True)

    def run(self, text, nodes):
        for path in (*self.path.glob(".run/seen*"), *self.path.glob("*/note.txt"), *self.path.glob("note.txt")):
            path.unlink()
        for path in self.path.glob("*/logs"):
            path.rmdir()
        seen, script = self.path / ".run/seen", self.path / ".run/job.sh"
        script.write_text(text)
        seen.touch()
        env = {"PATH": f"{STAND_INS}:/usr/bin:/bin", "HOME": "/home/me", "SEEN": seen, "PROJECT": self.path, **OUTER}
        env |= {"SLURM_JOB_ID": 7, "SLURM_SUBMIT_DIR": self.path, "SLURMD_NODENAME": "node0"}
        env |= dict.fromkeys(("SLURM_NNODES", "SLURM_NTASKS"), nodes) | dict.fromkeys(
            ("SLURM_PROCID", "SLURM_NODEID"), 0
        )
        env |= {f"BASH_FUNC_{name}%%": body for name, body in FUNCTIONS.items()}
        env = {name: str(value) for name, value in env.items()}
        done = subprocess.run(["bash", script], env=env, capture_output=True, stdin=subprocess.DEVNULL, timeout=240)
        calls = [call.split("\1") for call in seen.read_text(errors="replace").split("\2")[:-1]]
        calls = [(words.split("\0"), variables(listing)) for words, listing in calls]
        return Outcome(calls, done.returncode != 0, done.stderr.decode(errors="replace"))

    def verdict(self, text, nodes):
        """How the script fared. It raises if the two forms differ in silence."""
        try:
            imported = import_script(text, "old.sh")
        except ConfigError as error:
            assert error.problems[0].at.line
            return "refused"
        assert not [problem for problem in imported.problems if problem.severity == "error"], imported.problems
        script = expcompile.load("new.yaml", text=imported.yaml).sbatch()
        for lines, instead in BOOKKEEPING.items():
            script = re.sub(f"(?ms){lines}", instead, script)
        old = self.run(text, nodes)
        new = self.run(script, nodes)
        # A `cd` or an activation that fails ends the job, and so does an unquoted value that is not one word after all.
        has_cause = "must be one word" in new.errors or re.search(
            "No such file|recursion|readonly|valid identifier", old.errors
        )
        if has_cause and new.failed and not old.failed and "expcompile: " in new.errors:
            return "stopped"
        assert (new.calls, new.failed) == (old.calls, old.failed), f"{imported.yaml}\n{new.errors}\n{old.errors}"
        if "END_OF_SCRIPT" in imported.yaml:
            return "kept whole"
        return "never launches" if old.failed or not old.calls else "translated"


def variables(listing):
    found = re.findall(r"(?ms)^declare -\w+ (\w+)=(.*?)\n(?=declare -|\Z)", listing)
    result = {name: value for name, value in found if not ADDED.fullmatch(name)}
    return result | {
        "PATH": list(dict.fromkeys(result["PATH"].strip("$'\"").split(":")))
    }  # a repeated folder is never used


@pytest.fixture
def bench(project, need, monkeypatch):
    need("tree_sitter_bash")
    for name, value in OUTER.items():
        monkeypatch.setenv(name, value)
    return Bench(project)


def test_generated_scripts_never_differ_in_silence(bench):
    verdicts, differences = Counter(), {}
    for seed in range(FIRST, FIRST + CASES):
        generator = Generator(seed)
        text = generator.script()
        try:
            verdicts[bench.verdict(text, generator.nodes)] += 1
        except AssertionError as error:
            differences[seed] = f"Seed {seed}:\n{text}\n{error}"
    print(dict(verdicts), len(differences), "differ:", list(differences))
    assert not differences, "\n".join(list(differences.values())[:5])
    assert verdicts["translated"] > 0.6 * CASES
    assert verdicts["refused"] + verdicts["stopped"] < 0.05 * CASES


@pytest.mark.parametrize(
    ("nodes", "text"),
    [
        (1, "N=3\nfor ((i = 0; i < N; i++)); do python prepare.py $i; done\npython train.py"),
        (1, "N=3\nwhile [[ i -lt N ]]; do let i++; python prepare.py $i; done\npython train.py"),
        (1, 'A="--a 1"\nB="--b 2"\nALL="$A \\\n    $B \\\n    --c"\npython train.py $ALL'),
        (2, "export HEAD=$SLURMD_NODENAME\nsrun python train.py"),
        (2, "export RANK=$SLURM_PROCID\nsrun python train.py $SLURM_NODEID"),
        (1, 'python train.py $RESUME --resume "$RESUME"'),
        (2, "S=$(date +%Y)\nexport OUT=runs/$S\nsrun python train.py"),
        (2, 'name=$(echo a b)\nsrun python train.py --name $name "$name"'),
        (1, "python train.py --blank ${BLANK:-default} $(count) $(count)"),
        (1, "LR=1\nsource env.sh\npython train.py $LR"),
        (1, 'export TOOL_HOME=mine\nmodule load tool\npython train.py "$(printenv TOOL_HOME)"'),
        (1, "export RESUME=$RESUME\npython train.py"),
        (1, "mkdir -p logs\nmodule load tool\nfor i in 1; do export A=late; done\npython train.py"),
        (1, "SEED=5\npython train.py"),
        (1, "A=1 B=2\nexport C=$A\nC=3\npython train.py"),
        (1, "A=1\nB=$A A=2 C=$A python train.py data/a[12].txt sizes=[1]"),
        (1, 'export XLA_FLAGS="--fast 1"\npython train.py $XLA_FLAGS'),
        (1, "A=$(count)\npython train.py '$A' $(count)"),
    ],
)
def test_is_translated_exactly(bench, nodes, text):
    assert bench.verdict(f"#SBATCH -N {nodes}\n{text}\n", nodes) == "translated"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("set -e\nfor i in 1 2; do grep -q first data/a$((3 - i)).txt; done\npython train.py", 2),
        ("false\nstatus=$?\npython train.py $status", 2),
        ("A=1,2\nIFS=,\npython train.py $A", 2),
        ('python train.py ${OUTER:+--name "$OUTER"}', 1),
        ("N=3\npython train.py {1..$N}", 2),
        ('A="1 2"\npython train.py ${A}s{1..3}', 2),
        ("list=(1 2)\npython train.py {a,b}${list[@]}", 2),
        ("supervise() { :; }\npython train.py", 1),
        ('python prepare.py\nCMD="srun python train.py $RESUME k=v"\n$CMD', 3),
        ('python prepare.py\nCMD="srun python train.py $RESUME k=v"\neval $CMD', 3),
        ('python prepare.py\nCMD="srun python train.py $RESUME k=v"\nbash -c "$CMD"', 3),
        ('list=("$(count)" "$(count)")\npython train.py "${list[1]}"', 1),
    ],
)
def test_stays_whole_and_says_at_which_line(bench, text, line):
    assert bench.verdict(text, 1) == "kept whole"
    assert [(problem.code, problem.at.line) for problem in import_script(text, "old.sh").problems] == [
        ("import-kept", line)
    ]


@pytest.mark.parametrize("lines", ['A="--name $(false)"', "A=$(false)\nA=1", "set -u\nB=$UNSET\nA=1"])
def test_a_script_that_ends_early_still_does(bench, lines):
    assert bench.verdict(f"set -e\n{lines}\npython train.py $A\n", 1) == "never launches"


@pytest.mark.parametrize(
    "text",
    [
        "set -e\nLR=$(false)\nsrun bash -c 'python train.py $LR'",
        "set -e\nA=$(false)\nB=$A\nB=1\npython train.py $B",
        "N=N+1\npython train.py --opt=${list[N]}",
        "set -e\nN=0\npython train.py $RESUME $((1 / N))",
    ],
)
def test_a_failure_on_the_way_to_the_launch_is_not_lost(bench, text):
    assert bench.verdict(text, 1) == "never launches"


def test_a_default_is_read_in_the_job_and_several_words_end_it(bench, monkeypatch):
    text = "RATE=${RATE:-0.1}\npython train.py --lr $RATE\n"
    monkeypatch.setitem(OUTER, "RATE", "5")
    assert bench.verdict(text, 1) == "translated"
    assert "lr: ${JOB_RATE}" in import_script(text, "old.sh").yaml
    monkeypatch.setitem(OUTER, "RATE", "5 6")
    assert bench.verdict(text, 1) == "stopped"
    monkeypatch.setenv("RATE", "5 6")  # which the import can see
    assert bench.verdict(text, 1) == "translated"
