"""Completion, by pressing Tab in the real shells."""

import os
import pty
import select
import subprocess

import pytest
from project import sh, until

from expcompile.advice.completion import complete
from expcompile.cli import COMMANDS, parser_for

pytestmark = pytest.mark.each_python

# What is typed before Tab, what after it, and the words that expcompile then gets.
TYPED = [
    ("subm", "", "submit"),
    ("run exper", "", "run experiment.yaml"),
    ("check --stri", "", "check --strict"),
    ("sbatch experiment.yaml lau", "num_gpus=2", "sbatch experiment.yaml launch.num_gpus=2"),
    ("sbatch experiment.yaml optim.le", "3", "sbatch experiment.yaml optim.learning_rate=3"),
    ("sbatch experiment.yaml launch.launcher=to", "", "sbatch experiment.yaml launch.launcher=torchrun"),
]
SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(expcompile completion bash)"'),
    "zsh": (["zsh", "-f", "-i"], 'autoload -U compinit; compinit -D -u; eval "$(expcompile completion zsh)"'),
}


@pytest.fixture(autouse=True)
def experiment(project):
    project.write("experiment.yaml", "optim: {learning_rate: 1, betas: [1, 2]}\nseed: 0")


def offered(line):
    return set(complete(line, COMMANDS, parser_for))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("expcompile ", set(COMMANDS)),
        ("expcompile experiment.yaml sba", {"sbatch"}),
        ("expcompile experiment.yaml sbatch se", {"seed="}),
        ("expcompile run ", set()),
        ("expcompile run --site gene", {"generic"}),
        ("expcompile run --site=gene", {"--site=generic"}),
        ("expcompile run --site dcu 'experiment.yaml' optim.", {"optim.learning_rate=", "optim.betas="}),
        ("expcompile run experiment.yaml 'slurm.cpus_per_t", {"slurm.cpus_per_task="}),
        ("expcompile run gone.yaml launch.snapshot=", {"launch.snapshot=true", "launch.snapshot=false"}),
        ("expcompile check experiment.yaml ", set()),
        ("expcompile check --ignore dupl", {"duplicate-key"}),
        ("expcompile init --demo sin", {"single"}),
        ("expcompile site ", {"list", "show", "detect", "probe"}),
        ("expcompile site detect --sa", {"--save"}),
        ("expcompile completion ", {"bash", "zsh", "fish"}),
        ("expcompile completion bash ", set()),
        ("expcompile schema ", set()),
    ],
)
def test_candidates(line, expected):
    assert offered(line) == expected


def test_a_wrapped_files_keys_and_runs_are_offered(project):
    project.write("wrapped.yaml", "expcompile: {launch: {num_gpus: 0}}\nenv: {id: 1}")
    assert offered("expcompile run wrapped.yaml e") == {"env.", "expcompile."}
    project.cli("run", "wrapped.yaml")
    assert offered("expcompile logs wra") == {project.runs()[0].name}


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
def test_tab(project, need, shell):
    need(program=shell)
    command, set_up = SHELLS[shell]
    got = project.write("got", "")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "HOME": str(project.path), "INPUTRC": os.devnull}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
    screen = bytearray()

    def prompts():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return screen.count(b"<2>")

    try:
        os.write(ours, f'{set_up}; expcompile() {{ echo "$*" >>got; }}; PS1="<$((1+1))>"\n'.encode())
        until(prompts)
        for number, (before, after, _) in enumerate(TYPED, 1):
            os.write(ours, f"expcompile {before}\t{after}\n".encode())
            until(lambda n=number: prompts() > n and len(got.read_text().splitlines()) == n)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    assert got.read_text().splitlines() == [words for _, _, words in TYPED]


@pytest.mark.slow
def test_fish(project, need):
    need(program="fish")
    asks = [f"complete --do-complete 'expcompile {before}' | cut -f1" for before, _, _ in TYPED]
    script = "; ".join(["expcompile completion fish | source", *asks])
    answers = sh("fish", "--no-config", "-c", script, env={**os.environ, "HOME": str(project.path)}).stdout.split()
    assert answers == [words.split()[-1].removesuffix(after) for _, after, words in TYPED]
