"""The checks within a job, with the real libraries. A fork stands for a rank, and a written status for its script."""

import itertools
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from project import Project

PROGRAMS = Path(__file__).parent / "programs"
ALL, TRAINERS = ("by_hand", "with_lightning", "with_transformers"), ("with_lightning", "with_transformers")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("training")]
_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    for module in ("lightning", "transformers"):
        if not find_spec(module) and "EXPCOMPILE_TEST_EVERYTHING" not in os.environ:
            pytest.skip(f"{module} is not installed")
    project = Project(tmp_path_factory.mktemp("training"))
    file = project.write("e.yaml", f"launch: {{script: train.py, snapshot: true, workdir: {project.path}}}")
    project.quick("sbatch", file)
    (hook,) = project.path.glob("outputs/.snapshots/*/.expcompile")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "EXPCOMPILE"))}
    variables |= {"PYTHONPATH": str(hook), "EXPCOMPILE_REQUEUE": "yes", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, PROGRAMS / "fork_server.py"]
    with subprocess.Popen(command, cwd=project.path, env=variables, **pipes) as process:
        yield project.path, process


@pytest.fixture
def train(server):
    """Runs a task, such as `a/points/1` of the run `a`. Gives the steps that it took, or the check that stopped it."""
    (root, process), case = server, next(_NUMBERS)

    def train(how, task, *words, restarts=0, goes_on=False, **variables):
        unit, log = root / f"outputs/{case}{task}", root / f"{next(_NUMBERS)}.log"
        unit.mkdir(parents=True, exist_ok=True)
        status = f"fingerprint={words}\nstart={int(unit.stat().st_mtime)}\n"
        (unit / "status.txt").write_text(status)
        variables |= {"EXPCOMPILE_RUN_DIR": f"{root}/outputs/{case}{task[0]}", "EXPCOMPILE_UNIT_DIR": str(unit)}
        command = [str(PROGRAMS / "trainings.py"), how, *(word.replace("@", f"saved{case}") for word in words)]
        request = [command, variables | {"SLURM_RESTART_COUNT": str(restarts)}, str(log)]
        print(json.dumps(request), file=process.stdin, flush=True)
        ending, said = int(process.stdout.readline()), log.read_text()
        (unit / "status.txt").write_text(status + "end=1\n" * (not goes_on))
        assert ending in (0, 3), said
        train.starts_again = any(path.read_text() for path in unit.glob("ranks/*.warned"))
        train.folder, train.said = root / f"saved{case}", said
        found = re.findall(r"(?m)^step (\w+)$" if ending == 0 else r"expcompile: error: .* \[(.*)\]", said)
        return " ".join(found)

    return train


@pytest.mark.parametrize("how", [*TRAINERS, "with_fabric"])
def test_ranks_that_would_each_train_alone_are_stopped(train, how):
    ranks = {"RANK": "0", "WORLD_SIZE": "2"}
    assert train(how, "a", "out=@", "group=1", **ranks) == "separate-trainings"
    assert train(how, "a", "out=@", "steps=1", EXPCOMPILE_UNCHECKED="separate-trainings", **ranks) == "1"


@pytest.mark.parametrize("how", ALL)
def test_only_the_same_work_goes_on_from_a_checkpoint_that_it_finds(train, how):
    assert train(how, "a/points/1", "out=@", "lr=1") == "1 2"
    assert train(how, "a/points/2", "out=@", "lr=2") == "shared-checkpoints"
    assert train(how, "a/points/3", "out=@", "lr=1", "steps=3") == "shared-checkpoints"
    assert train(how, "b", "out=@", "lr=2") == "shared-checkpoints"
    assert train(how, "c", "out=@", "lr=2", "steps=3") == "shared-checkpoints"
    assert train(how, "a/points/1", "out=@", "lr=1") == "", "a retry"
    assert train(how, "d", "out=@", "lr=1") == "", "the same experiment again"
    assert train(how, "e", "out=@", "lr=1", "steps=3") == "3", "the same for longer"


@pytest.mark.parametrize(("how", "name"), list(zip(ALL, ("net.pt", "last.ckpt", "checkpoint-2"), strict=True)))
def test_a_checkpoint_that_is_named_is_a_warm_start(train, how, name):
    train(how, "a", "out=@", "lr=1")
    assert train(how, "b/points/1", "out=@/other", "lr=2", "steps=3", f"start=@/{name}") == "3"
    assert train(how, "c", "out=@", "lr=2", "steps=3", f"start=@/{name}") == "3"


@pytest.mark.parametrize("how", ALL)
def test_a_later_stage_goes_on_only_to_train_for_longer(train, how):
    train(how, "a/stages/first", "out=@", "steps=2")
    assert train(how, "a/stages/other", "out=@", "steps=2", "seed=2") == "shared-checkpoints"
    assert train(how, "a/stages/more", "out=@", "steps=3", "lr=2") == "3"


@pytest.mark.parametrize(("how", "word"), [(how, "afresh=1") for how in TRAINERS])
def test_a_trainer_does_not_write_over_the_checkpoints_of_another_of_its_run(train, how, word):
    train(how, "a/stages/s/worker_0", "out=@", word)
    assert train(how, "a/stages/s/worker_1", "out=@", word) == "shared-checkpoints"
    assert train(how, "a/stages/t", "out=@", word) == "shared-checkpoints"
    assert train(how, "b", "out=@", word, "lr=2") == "1 2"


def test_points_may_save_to_one_file_as_long_as_none_gets_another_s_model(train):
    how = "with_early_stopping"
    assert train(how, "a/points/1/stages/s", "out=@", "reload=1") == "1"
    assert train("testing", "a/points/1/stages/t", "out=@") == "test"
    first = (train.folder / "best.pt").stat()
    assert train(how, "a/points/2/stages/s", "out=@", "reload=1") == "1", "one after the other"
    kept = Path(re.search(r"is now (.*/\d+a/points/1/stages/s/replaced/.*/best\.pt)\. ", train.said)[1])
    assert (kept.stat().st_ino, kept.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)
    assert train("testing", "a/points/1/stages/t", "out=@") == "shared-checkpoints"
    assert train(how, "a/stages/other", "out=@") == "shared-checkpoints"
    assert train(how, "b/points/1", "out=@", goes_on=True) == "1"
    assert train(how, "b/points/2", "out=@", "reload=1") == "shared-checkpoints", "the two may have written at once"
    assert train(how, "b/points/3", "out=@", goes_on=True) == "1"
    assert train(how, "b/points/4", "out=@") == "1"


def test_a_warm_start_needs_no_value_that_names_it(train):
    assert train("with_a_warm_start", "a", "out=@", "lr=1") == "1 2"
    assert train("with_a_warm_start", "b", "out=@", "lr=2") == "1 2"
    assert train("with_a_warm_start", "a/points/1", "out=@", "lr=3") == "1 2"
    assert train("with_a_warm_start", "c", "out=@", "lr=1", "steps=0") == "", "it only evaluates"
    assert train("with_a_warm_start", "d", "out=@/d", "is_training=1") == "1 2"
    assert train("with_a_warm_start", "e", "out=@/d", "is_training=0") == ""


@pytest.mark.parametrize("archive", ["zip", "tar"])
def test_keeping_a_copy_of_the_last_checkpoint_is_not_going_on_from_it(train, archive):
    train("with_early_stopping", "a", "out=@")
    assert train("with_early_stopping", "b", "out=@", f"backup={archive}") == "1"


def test_going_on_from_a_copy_is_going_on_from_the_checkpoint(train):
    train("by_hand", "a", "out=@", "copy=last.pt")
    assert train("by_hand", "b", "out=@", "copy=last.pt", "lr=2") == "shared-checkpoints"


def test_weights_are_no_progress_whatever_their_name(train):
    train("with_early_stopping", "a/points/1", "out=@")
    assert train("with_early_stopping", "a/points/2", "out=@", "teacher=1", "reload=1") == "1"


def test_a_loop_may_share_data_learn_from_and_evaluate_the_work_of_others(train):
    train("by_hand", "a/stages/teacher", "out=@")
    assert train("by_hand", "a/stages/test", "out=@", "mode=eval") == ""
    assert train("by_hand", "b", "out=@/student", "teacher=of-@") == "1 2"
    (train.folder / "net.pt").unlink()
    assert train("by_hand", "a/points/2", "out=@", "lr=2") == "1 2"
    os.utime(train.folder / "net.pt", (2e9, 2e9))  # as when its user has put another there
    assert train("by_hand", "c", "out=@", "lr=3") == ""


def test_a_loop_shows_that_it_goes_on_by_its_values_its_optimizer_or_its_saving(train):
    train("by_hand", "a", "out=@", "no_optimizer=1")
    assert train("by_hand", "b", "out=@", "no_optimizer=1", "lr=2") == "shared-checkpoints"
    assert train("by_hand", "c", "out=@", "no_optimizer=1", "plot=yes") == ""
    assert train("by_hand", "d", "out=@", "no_optimizer=1", "steps=3", "loss=huber") == "shared-checkpoints"
    train("by_hand", "e", "out=@/e")
    assert train("by_hand", "f", "out=@/e", "loss=huber") == "shared-checkpoints"


def test_only_a_later_stage_may_update_the_weights_that_it_finds(train):
    train("by_hand", "a/stages/s/worker_0", "out=@", "only_weights=1")
    assert train("by_hand", "a/stages/s/worker_1", "out=@", "only_weights=1") == "shared-checkpoints"
    assert train("by_hand", "b", "out=@", "only_weights=1", "lr=2") == "shared-checkpoints"
    assert train("by_hand", "a/stages/t", "out=@", "only_weights=1", "lr=2") == "1 2"


@pytest.mark.parametrize("how", TRAINERS)
def test_a_training_that_the_time_limit_has_cut_short_must_go_on(train, how):
    assert train(how, "a", "out=@", "steps=3", "warn_at=2").startswith("1 2")
    assert train.starts_again
    assert train(how, "a", "out=@", "steps=3", "afresh=1", restarts=1) == "no-resume"
    assert train(how, "a", "out=@", "steps=3", restarts=1) in ("3", "2 3")
    assert train(how, "a", "out=@", "steps=1", "afresh=1", restarts=2) == "1", "that was no time limit"


def test_a_training_that_has_reached_its_end_does_not_start_again(train):
    assert (train("with_transformers", "a", "out=@/a", "warn_at=2"), train.starts_again) == ("1 2", False)
    assert (train("with_lightning", "b", "out=@/b", "warn_at=test"), train.starts_again) == ("1 2 test", False)
    # Had it been cut short afterwards, it would have to go on from its checkpoint, or to the next fold.
    assert train("with_transformers", "a", "out=@/a", "afresh=1", restarts=1) == "no-resume"
    assert train("with_transformers", "a", "out=@/fold", "afresh=1", restarts=1) == "1 2"
    # The program's own handler may have made it skip what follows.
    assert (train("with_transformers", "c", "out=@/c", "warn_at=2", "own_handler=1"), train.starts_again)[1]
