"""Shell files that are cut into blocks, through `run` and `script`."""

import signal

import pytest
from project import sh, until

from expcompile.api.shell_file import load_blocks

IDLE = ["launch.local.constrain_total=false", "launch.local.settle_seconds=0", "launch.sweep.max_parallel=4"]
FREE = "20000 24000 0"


def blocks(main, setup=":", loop="for a in 1 2; do", close="done"):
    return f"#!/bin/bash\n##### setup\n{setup}\n#####\n##### loop\n{loop}\n#####\n" + (
        f"##### main\n{main}\n#####\n#####\n{close}\n#####\n"
    )


def states(project):
    return {unit["label"]: unit["state"] for unit in project.status()["units"]}


def lines(project, name="ran"):
    path = project.path / name
    return sorted(path.read_text().splitlines()) if path.exists() else []


def by_hand(project, text, *overrides, code=0):
    for name, script in load_blocks(text, "loop.sh", [*IDLE, *overrides]).script_files().items():
        project.write(f"out/{name}", script.encode())
    done = sh("bash", "out/script.sh", check=False)
    assert done.returncode == code, done.stderr
    assert ": line " not in done.stderr
    return done


def test_each_pass_has_its_log_and_the_dispatcher_s_mask(project, gpus):
    gpus("0 24000 0", FREE, FREE)
    main = 'echo "got $a $b" \\\n  "$word on $CUDA_VISIBLE_DEVICES"'
    setup = "export CUDA_VISIBLE_DEVICES=0\nword='données #1'"
    project.write("loop.sh", blocks(main, setup, "for a in 1 2; do\n for b in 'x y' z; do", "done\ndone"))
    project.cli("run", "loop.sh", *IDLE, "launch.num_gpus=2")
    assert states(project) == {f"a={a} b={b}": "COMPLETED" for a in "12" for b in ("x y", "z")}
    assert project.cli("logs", "--point", "a=2 b=z").stdout == "got 2 z données #1 on 1,2\n"


def test_a_failed_pass_is_named_and_retry_runs_only_it(project):
    project.write("loop.sh", blocks('echo "$a" >>ran\n[[ $a != 2 || -e mended ]]', loop="for a in 1 2 3; do"))
    said = project.cli("run", "loop.sh", *IDLE, code=1).stderr
    assert "a=2 failed with exit status 1; log: " in said
    assert states(project) == {"a=1": "COMPLETED", "a=2": "FAILED", "a=3": "COMPLETED"}
    project.write("mended", "")
    project.cli("retry")
    assert lines(project) == ["1", "2", "2", "3"]
    assert states(project) == dict.fromkeys(("a=1", "a=2", "a=3"), "COMPLETED")


def test_resume_runs_new_passes_and_all_of_a_changed_command(project):
    for values, main, ran in (("1", "$a", ["1"]), ("1 2", "$a", ["1", "2"]), ("2", "x$a", ["1", "2", "x2"])):
        project.write("loop.sh", blocks(f'echo "{main}" >>ran', f"all='{values}'", "for a in $all; do"))
        project.cli("run", "loop.sh", *IDLE, *(["--resume"] if project.runs() else []))
        assert lines(project) == ran
    assert len(project.runs()) == 1


def test_script_writes_files_that_need_only_bash(project):
    project.write("loop.sh", blocks('echo "$a" >>ran'))
    project.quick("script", "loop.sh", "-o", "out", *IDLE)
    project.write("one.sh", project.quick("script", "loop.sh", *IDLE).stdout.encode())
    for script in ("out/script.sh", "one.sh"):
        sh("bash", script, env={"PATH": "/usr/bin:/bin"})
        assert states(project) == {"a=1": "COMPLETED", "a=2": "COMPLETED"}
    assert lines(project) == ["1", "1", "2", "2"]


@pytest.mark.parametrize(
    ("parts", "labels"),
    [
        ({"loop": "for ((a = 1; a < 3; a++)); do"}, ["a=1", "a=2"]),
        ({"loop": "printf '1 x\\n2 y\\n' | while read -r a b; do"}, ["a=1 b=x", "a=2 b=y"]),
        ({"loop": "while IFS= read -r a; do", "close": "done <<END\n1\n2\nEND"}, ["a=1", "a=2"]),
        ({"setup": "a=0", "loop": "while ((a < 2)); do a=$((a + 1))"}, ["a=1", "a=2"]),
        ({"loop": "for n in x x; do a=$((a + 1))"}, ["n=x", "n=x pass=2"]),
        ({"setup": "set -euo pipefail -C\nIFS=$'\\n'"}, ["a=1", "a=2"]),
        ({"setup": "shopt -s extglob\n: +(x)"}, ["a=1", "a=2"]),
        ({"close": "done | cat"}, ["a=1", "a=2"]),
        ({"close": "wait\ndone\nwait\nexit 0"}, ["a=1", "a=2"]),
        ({"setup": 'mkdir -p sub; cd sub; cd "$(dirname "$0")"; main() { :; }'}, ["a=1", "a=2"]),
    ],
    ids=lambda value: next(iter(value.values())).split("\n")[0] if isinstance(value, dict) else "",
)
def test_loops_as_people_write_them(project, parts, labels):
    by_hand(project, blocks('sleep 0.1; echo "$a" >>ran', **parts))
    assert lines(project) == ["1", "2"]
    assert states(project) == dict.fromkeys(labels, "COMPLETED")


@pytest.mark.parametrize(
    ("close", "limit"),
    [("done | tee log\ndone", "launch.sweep.max_parallel=1"), ("done &\ndone\nwait", "launch.local.max_per_gpu=1")],
    ids=["piped", "background"],
)
def test_passes_in_subshells_are_waited_for_and_share_the_limits(project, gpus, close, limit):
    gpus(FREE)
    main = 'mkdir busy || exit 1; sleep 0.3; echo "$a" >>ran; rmdir busy'
    by_hand(project, blocks(main, "set -euC", "for a in 1 2; do\nfor b in x; do", f"{close}\ncp ran seen"), limit)
    assert lines(project, "seen") == ["1", "2"]


@pytest.mark.parametrize(
    ("main", "setup"),
    [
        ("(sleep 0.1; [[ $a == 1 ]]) &", ":"),
        ("[[ $a == 1 ]] && continue\nfalse", ":"),
        ("[[ $a == 1 ]]\ntrue", "set -e"),
        ("[[ $a == 1 ]] | cat", "set -o pipefail"),
        ("trap 'echo bye' EXIT\nexit $((a - 1))", ":"),
    ],
)
def test_a_pass_ends_as_its_commands_do(project, main, setup):
    by_hand(project, blocks(main, setup), code=1)
    assert states(project) == {"a=1": "COMPLETED", "a=2": "FAILED"}


def test_a_loop_s_values_stay_text(project):
    loop = "for a in '$(touch hit)' '] *' '' $'tab\\tline\\n' @; do"
    by_hand(project, blocks('printf "%q\\n" "$a" >>ran', loop=loop))
    assert len(set(lines(project))) == 5
    assert list(states(project)) == ["a=$(touch hit)", "a=] *", "a=", "a=tab line ", "a=@"]
    assert not (project.path / "hit").exists()


def test_what_follows_the_loops_follows_the_passes(project):
    setup, close = "trap 'cp seen last' EXIT", "done\nfor name in seen; do\n  cp ran $name\ndone"
    by_hand(project, blocks('sleep 0.2; echo "$a" >>ran', setup, close=close))
    assert lines(project, "last") == ["1", "2"]


def test_a_set_up_that_fails_fails_the_run(project):
    by_hand(project, blocks("echo >>ran", "set -e\n(exit 7)"), code=7)
    assert project.status()["state"] == "FAILED"
    assert not lines(project)


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_ending_it_leaves_nothing_running_and_retry_carries_on(project, how):
    main = 'echo "$a" >>ran\n[[ $a == 1 || -e go ]] || sleep 300'
    project.write("loop.sh", blocks(main, loop="for a in 1 2 3; do"))
    process = project.start("run", "loop.sh", *IDLE, "--serial")
    until(lambda: lines(project) == ["1", "2"])
    project.cli("cancel") if how == "cancel" else process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    assert not project.processes()
    assert states(project) == {"a=1": "COMPLETED", "a=2": "CANCELLED"}
    project.write("go", "")
    project.cli("retry")
    assert lines(project) == ["1", "2", "2", "3"]


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        ("##### setup\n#####\n##### loop\nfor a in 1; do\n", [], "loop.sh:3:1: error: the `loop` block is not closed"),
        (blocks("if then"), [], "loop.sh:9: error: bash cannot read this file"),
        (blocks("cat <<END"), [], "bash cannot read this file"),
        (blocks(":", "is_done() { :; }"), [], "loop.sh:3:1: error: the compiled script has a function `is_done`"),
        (blocks(":"), ["lr=1"], "a shell file has no setting `lr`"),
        (blocks(":"), ["launch.local.min_free=1"], "Did you mean `min_free_mb`?"),
    ],
)
def test_a_mistake_starts_nothing(project, text, words, said):
    project.write("loop.sh", text)
    assert said in project.quick("run", "loop.sh", *words, code=2).stderr
    assert not project.runs()


@pytest.mark.slow
def test_the_script_is_clean_under_shellcheck(project, need):
    need(program="shellcheck")
    project.write("loop.sh", blocks('echo "$a"'))
    project.write("one.sh", project.quick("script", "loop.sh").stdout.encode())
    sh("shellcheck", "one.sh")


@pytest.mark.parametrize(("value", "mode"), [("hunter2", 0o700), ("/data/v1", 0o755)])
def test_a_hash_of_a_private_variable_is_for_its_owner_alone(project, monkeypatch, value, mode):
    project.write("loop.sh", blocks('echo "$a$DATA" >>ran', "", "for a in 1; do")).chmod(0o644)
    monkeypatch.setenv("DATA", value)
    project.cli("run", "loop.sh", *IDLE)
    project.quick("script", "loop.sh", "-o", "printed")
    assert [path.stat().st_mode & 0o755 for path in (*project.runs(), project.path / "printed/script.sh")] == [mode] * 2


def test_resume_compares_what_a_pass_takes_from_the_shell(project, monkeypatch):
    project.write("loop.sh", blocks('echo "$a$DATA$OWN" >>ran', "DATA=${DATA:-d}\nOWN=o", "for a in 1; do"))
    for data, own, ran in (("x", "p", ["1xo"]), ("x", "q", ["1xo"]), ("y", "q", ["1xo", "1yo"])):
        monkeypatch.setenv("DATA", data), monkeypatch.setenv("OWN", own)
        project.cli("run", "loop.sh", *IDLE, *(["--resume"] if project.runs() else []))
        assert lines(project) == ran
    monkeypatch.delenv("DATA")
    assert "Export the same" in project.quick("run", "loop.sh", "--resume", code=2).stderr


@pytest.mark.parametrize(
    ("setup", "loop"),
    [
        (":", "for a in 1; do\nb=VALUE"),
        (":", "for a in 1; do case $a in 1) b=VALUE ;; esac"),
        ("bs=(VALUE)", 'for a in "${!bs[@]}"; do b=${bs[a]}'),
    ],
)
def test_a_value_that_the_loops_set_for_a_pass_is_compared(project, setup, loop):
    def fingerprint(value):
        text = blocks("echo $a $b", setup, loop).replace("VALUE", value)
        return load_blocks(text, "loop.sh", []).plan.loops.fingerprint

    assert fingerprint("1") != fingerprint("2")


def test_the_lists_of_the_loops_may_grow(project):
    text = blocks("echo $a $b", "as='1'", "for a in $as; do bs='1'; for b in $bs 1; do", "done; done")
    assert (
        len({load_blocks(one, "loop.sh", []).plan.loops.fingerprint for one in (text, text.replace("1", "1 2"))}) == 1
    )


@pytest.mark.parametrize(("setup", "loop"), [(":", "for a in $MY_TOKEN; do"), ("as=$MY_TOKEN", "for a in $as; do")])
def test_a_pass_that_a_private_value_names_is_for_its_owner_alone(project, monkeypatch, setup, loop):
    project.write("loop.sh", blocks("echo $a", setup, loop)).chmod(0o644)
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    project.cli("run", "loop.sh", *IDLE, "launch.snapshot=false")
    assert project.runs()[0].stat().st_mode & 0o077 == 0


def test_resume_keeps_the_passes_of_format_1_whose_loops_set_a_value(project):
    text = blocks('echo "$a$b" >>ran', loop="for a in 1; do b=x")
    project.write("loop.sh", text)
    project.cli("run", "loop.sh", *IDLE)
    today = load_blocks(text, "loop.sh", []).plan.loops.fingerprint
    for path in (path for path in project.runs()[0].rglob("*") if path.is_file()):
        path.write_text(path.read_text().replace(today, "0123456789ab"))  # format 1's leaves `b=x` out
    for old, new, ran in (("in 1", "in 1 2", ["1x", "2x"]), ("b=x", "b=y", ["1x", "1y", "2x"])):
        project.write("loop.sh", text.replace(old, new))
        project.cli("run", "loop.sh", *IDLE, "--resume")
        assert lines(project) == ran
