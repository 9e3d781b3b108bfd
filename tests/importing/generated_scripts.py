"""Random sbatch scripts, made of the shapes that people write."""

import random

# What the scripts find when they start. RESUME and EXTRA_ARGS are not set.
OUTER = {"OUTER": "out er", "DATA_DIR": "/data/sets", "BLANK": "", "SCRATCH": "/scratch/me", "SEED": "11"}
FILES = {
    "train.py": "",
    "data/a1.txt": "first line\nsecond\n",
    "data/a2.txt": "--from file\n",
    "sub dir/.keep": "",
    "env.sh": 'A="sourced $B"\nexport LR=7\nlower=low\n',
    "venv/bin/activate": "export VIRTUAL_ENV=$PROJECT/venv PATH=$PROJECT/venv/bin:$PATH TOOL_HOME=/venv/tool\n",
}
NAMES = ["A", "B", "LR", "OUT", "ARGS", "lower", "name", "SEED", "TOOL_HOME"]
TEXTS = [
    "1",
    "0.1",
    "1e-3",
    "010",
    "true",
    "no",
    "null",
    "run",
    "a/b",
    "k=v",
    "é",
    "x,y",
    "-3",
    "+k=[1,2]",
    "~key",
    "a#b",
]
QUOTED = ["'two words'", '"two  words"', "''", '""', "'$A'", '"it\'s"', "a\\ b", '"q\\"q"', "'${no}'", "'*'", "'a\\b'"]
PATTERNS = ["data/*.txt", "data/a[12].txt", "data/a?.txt", "s{1..3}", "{a,b}c", "none*", "~", "~/x", "$'a\\tb\\n'"]
COMMANDS = ["$(echo one)", "$(echo a b)", "`echo tick`", "$(cat data/a2.txt)", "$(true)", "$(ls | wc -l)", "$(pwd)"]
COMMANDS += ["$(date +%Y)", "$(printenv A)", "$(basename /a/b.c .c)", "$(count)"]
FROM_OUTSIDE = [*OUTER, "RESUME", "EXTRA_ARGS", "HOME", "PWD", "SLURM_JOB_ID", "SLURM_NNODES", "SLURM_PROCID"]
FROM_OUTSIDE += ["SLURMD_NODENAME", "SLURM_STEP_ID", "SLURM_ARRAY_TASK_ID", "RANK"]
# A capital in angle brackets stands for a Variable, a Number's variable, a Word, an Expansion, a Text or a Statement.
EXPANSIONS = [
    "$<V>",
    "$<V>",
    "${<V>}",
    "${<V>}",
    "$<N>",
    "${<V>:-<T>}",
    "${<V>:-<T>}",
    "$((<N> * 2 + 1))",
    "$(($<N> / 2))",
]
RARE_EXPANSIONS = ["${<V>-unset}", "${<V>:-$<V>}", "${<V>:+on}", "${<V>%.*}", "${<V>// /_}", "${#<V>}", "${<V>:0:<N>}"]
RARE_EXPANSIONS += [
    "${<V>^^}",
    "${list[1]}",
    "${list[<N>]}",
    "${#list[@]}",
    "${list[*]}",
    "${<V>:-a b}",
    "$((<N> % 2))",
]
COMMON = [
    *["<V>=<W>"] * 5,
    *["export <V>=<W>"] * 4,
    "<N>=3",
    "<N>=$((<N> + 1))",
    "export <V>",
    "<V>=${<V>:-<T>}",
    '<V>="--flag <E> --other <T>"',
    '<V>="<E> \\\n    <E> \\\n    <T>"',
    '<V>="$<V> --more <E>"',
    "<V>+=<W>",
    "list=(<W> <W>)",
    "list+=(--item <W>)",
    "list=(\n  <W>  # why\n  <W>\n)",
    "mkdir -p logs",
    'echo "at <E>"',
    "module load tool",
    "source venv/bin/activate",
    "export PYTHONPATH=$PWD:$PYTHONPATH",
    "export PATH=/opt/<T>:$PATH",
]
OCCASIONAL = [
    "<V>=<W> <V>=<W>",
    "export <V>=<W> <V>=<W>",
    "<V>=<W>; <V>=<W> # both",
    "declare -x <V>=<W>",
    "declare -i <N>=2",
    "<N>=<N>+1",
    "unset <V>",
    "export -n <V>",
    ': "${<V>:=<T>}"',
    ": ${<V>:?needed}",
    "((<N>++))",
    "((<N> += <N>))",
    "let <N>=<N>*2",
    'printf -v <V> "%03d" 4',
    "read -r <V> <V> <data/a1.txt",
    'IFS=, read -r <V> <V> <<<"p,q"',
    "mapfile -t list <data/a1.txt",
    "list[1]=<W>",
    "for ((i = 0; i < <N>; i++)); do <V>+=x; done",
    "for <V> in <W> <W>; do <S>; done",
    'for i in $(seq 1 "$<N>"); do\n    <S>\ndone',
    "while read -r line; do <V>=$line; done <data/a1.txt",
    'if [ -n "<E>" ]; then\n    <S>\nelse\n    <S>\nfi',
    "if [[ <N> -gt 2 ]]; then <S>; fi",
    "if [[ -v <V> ]]; then <S>; fi",
    "if ((<N> > 1)); then <S>; <S>; fi",
    '[ -z "$<V>" ] && <V>=<W>',
    "[[ -d data ]] || <V>=<W>",
    "grep -q second data/a2.txt && export <V>=<W>",
    'case "<E>" in\n  1|run) <S> ;;\n  *) <S> ;;\nesac',
    "prepare() { <S>; }\n<S>\nprepare",
    "outer() { inner; }\ninner() { local <V>=1; <S>; }\n<S>\nouter",
    "value() { echo $<V>; }\n<V>=$(value)",
    "{ <S>; <S>; }",
    "(<S>)",
    "source env.sh",
    'eval "<V>=<T>"',
    "pointer=<V>\n<V>=${!pointer}",
    "python prepare.py <W>",
    "cat >note.txt <<EOF\n<E>\nEOF\n<V>=$(cat note.txt)",
    'cd "sub dir"',
    "cd data",
    "cd $SLURM_SUBMIT_DIR",
    "module purge",
    "set -a",
    "set +a",
    "set +e",
    "false",
    "false | cat",
    "# a note about $<V>\n\n<V>=<W>",
    "<V>=$(cat <<EOF\n--one <E> \\\n--two\nEOF\n)",
    'if [ -f data/a1.txt ]; then RESUME="--resume <E>"; fi',
    "function setup {\n  <S>\n}\nsetup",
    "i=0\nwhile [ $i -lt $<N> ]; do i=$((i + 1)); <S>; done",
    'for item in "${list[@]}"; do <V>="$<V> $item"; done',
    "declare -A table=([a]=<T> [b]=<T>)\n<V>=${table[a]}",
    "list=($<V> data/*.txt)",
    "readonly FIXED=<W>\n<V>=$FIXED",
    "<V>=$(( $<N> * SLURM_NNODES ))",
    '<V>=$(echo "$<V>" | tr a-z A-Z)',
    "mkdir -p logs && <S>",
    "pushd data >/dev/null; <S>; popd >/dev/null",
    "export TZ=Asia/Tokyo\n<V>=$(date +%Z)",
    "! grep -q x data/a1.txt",
    "for i in 1 2; do grep -q second data/a$i.txt; <V>=$i; done",
]
RARE = ["IFS=,", "shopt -s nullglob", "set -f", "set -- <W>", "false\n<V>=$?", "report() { :; }", "exit 0"]
WHOLE_WORDS = ['"${list[@]}"', "${list[@]}", '${<V>:+--opt "$<V>"}', '"$@"', "{1..$<N>}", "$((<N>++))"]
LAUNCHES = ["python train.py", "python -u $PROJECT/train.py", "<V>=<W> <V>=<W> python train.py"]
SRUN_LAUNCHES = ["srun python train.py", "srun python train.py", "<V>=<W> srun -l python train.py"]
SRUN_LAUNCHES += [
    "srun env <V>=<W> python train.py",
    "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 2 train.py",
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes = self.random.choice([1, 1, 2])
        self.names = self.random.sample(NAMES, 4)  # few, so that statements meet

    def pick(self, *choices):
        """From pairs of a weight and a list of shapes."""
        (shapes,) = self.random.choices(choices[1::2], choices[::2])
        first, *rest = self.random.choice(shapes).split("<")
        for piece in rest:
            first += self.fill(piece[0], first) + piece[2:] if piece[1:2] == ">" else f"<{piece}"
        return first

    def fill(self, kind, before):
        if kind == "V":
            is_read = before.endswith(("$", "${", "${#"))
            return self.pick(3, self.names, is_read, FROM_OUTSIDE)
        if kind == "W":
            return "".join(self.piece() for _ in range(self.random.choice([1, 1, 1, 1, 2, 3])))
        return self.pick(
            *{
                "N": (1, ["N", "n"]),
                "T": (1, TEXTS),
                "E": (10, EXPANSIONS, 2, RARE_EXPANSIONS, 2, COMMANDS),
                "S": (1, [shape for shape in COMMON if "#" not in shape]),
            }[kind]
        )

    def piece(self):
        return self.pick(8, TEXTS, 2, QUOTED, 1, PATTERNS, 3, ["<E>"], 1, ["<E>/x"], 5, ['"<E>"', '"<T> <E>"'])

    def launch(self):
        words = [self.pick(12, ["--key <W>", "--opt=<W>", "<W>"], 2, ["--switch"], 1, WHOLE_WORDS) for _ in range(3)]
        arguments = self.random.choice([" ", " \\\n    "]).join(words[: self.random.randint(1, 3)])
        one_node = [*LAUNCHES, *LAUNCHES, "torchrun --standalone --nproc-per-node=2 train.py"]
        start = self.pick(2 * (self.nodes == 1), one_node, 1, SRUN_LAUNCHES)
        if self.random.random() < 0.85:
            return f"{start} {arguments}"
        inner = self.pick(1, ["--key <E> <E>", "--rank \\$SLURM_PROCID \\$<V>", "'<E>' <T>"])
        shapes = [f'srun bash -c "python train.py {inner}"', "srun bash -c 'python train.py $<V> \"$<V>\"'"]
        shapes += [f'CMD="srun python train.py {inner}"\n{use}' for use in ("$CMD", "eval $CMD", 'eval "$CMD"')]
        return self.pick(1, [*shapes, "for i in 1 2; do srun python train.py $i <W>; done"])

    def script(self):
        lines = ["#!/bin/bash", f"#SBATCH --nodes={self.nodes} --ntasks-per-node=1"]
        lines += [self.pick(6, [""], 2, ["set -e"], 1, ["set -euo pipefail", "set -eo pipefail"]), "N=2", "n=1"]
        lines += [f"{name}={self.pick(1, TEXTS)}" for name in self.names[: self.random.randint(0, 4)]]
        lines += [self.pick(60, COMMON, 30, OCCASIONAL, 1, RARE) for _ in range(self.random.randint(1, 7))]
        return "\n".join([*lines, self.launch(), ""])
