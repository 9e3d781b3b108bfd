import subprocess

import pytest

from expcompile.errors import ConfigError
from expcompile.shell_sweep.blocks import BlockScript, parse_blocks

SETUP = "##### setup\nword='données #1'\n#####\n"
LOOP = "##### loop\nfor a in 1 2; do\n  for b in x y; do\n#####\n"
MAIN = '##### main\n    echo "$word" \\\n      "$a$b"\n#####\n'
CLOSE = "#####\n  done\ndone\n#####\n"
WHOLE = SETUP + LOOP + MAIN + CLOSE
PARSED = BlockScript(
    setup="word='données #1'",
    loop="for a in 1 2; do\n  for b in x y; do",
    main='    echo "$word" \\\n      "$a$b"',
    close="  done\ndone",
)


def test_the_blocks_joined_again_run_the_same_loops():
    script = "\n".join(parse_blocks(WHOLE, "loops.sh"))
    out = subprocess.run(["bash", "-c", script], capture_output=True, encoding="utf-8", check=True).stdout
    assert out.splitlines() == [f"données #1 {point}" for point in ("1x", "1y", "2x", "2y")]


@pytest.mark.parametrize(
    "text",
    [
        WHOLE,
        WHOLE.rstrip("\n"),
        "\ufeff#!/bin/bash\n# A sweep.\n\n" + WHOLE + "\n# The end.\n",
        WHOLE.replace("#####", "############"),
        WHOLE.replace("##### ", "#####"),
        WHOLE.replace("#####", "  #####\t"),
        WHOLE.replace("setup", "SETUP #####").replace("loop", "Loop:"),
        "##########\n##### My sweep #####\n# by me\n##########\n" + WHOLE + "##########\n",
        "##########\n".join([SETUP, LOOP, MAIN, CLOSE]),
    ],
)
def test_markers_may_be_typed_loosely(text):
    assert parse_blocks(text, "loops.sh") == PARSED


def test_a_block_keeps_its_text_as_written():
    body = "\n##### load the modules\n#### four\necho 'a\fb\u2028c'  ##### loop\n"
    text = WHOLE.replace(PARSED.setup, body).replace("  done\n", "# inner\n  done\n")
    assert parse_blocks(text, "loops.sh") == PARSED._replace(setup=body, close="# inner\n  done\ndone")


@pytest.mark.parametrize("close", ["", "#####\n#####\n"])
def test_without_loops_there_is_nothing_to_close(close):
    text = "##### setup\n#####\n##### loop\n#####\n##### main\ntrue\n#####\n" + close
    assert parse_blocks(text, "once.sh") == BlockScript("", "", "true", "")


@pytest.mark.parametrize(
    ("text", "line", "message", "fix"),
    [
        ("", 1, "the `setup` block is missing", "`##### setup`"),
        (LOOP + MAIN + CLOSE, 1, "the `setup` block is missing", "`##### setup`"),
        (SETUP + MAIN + CLOSE, 4, "the `loop` block is missing", "`##### loop`"),
        (SETUP + LOOP, 7, "the `main` block is missing", "`##### main`"),
        (WHOLE.replace("##### main", "#####"), 8, "the `main` block is missing", "`##### main`"),
        (SETUP + LOOP + MAIN, 11, "closes the loops is missing", "a `done` for each loop"),
        (SETUP[:-6] + LOOP + MAIN + CLOSE, 1, "the `setup` block is not closed", "before line 3"),
        (SETUP + LOOP + MAIN[:-6], 8, "the `main` block is not closed", "after its last line"),
        (WHOLE[:-6], 12, "the unnamed block is not closed", "after its last line"),
        (SETUP + LOOP + MAIN + MAIN + CLOSE, 12, "the `main` block is given twice", "at line 8"),
        (WHOLE + CLOSE, 16, "the unnamed block is given twice", "at line 12"),
        (SETUP + MAIN + LOOP + CLOSE, 4, "the `main` block comes before the `loop` block", "in that order"),
        (WHOLE.replace("loop", "loops"), 4, "unknown block `loops`", "Did you mean `loop`?"),
        (WHOLE + "##### cleanup\nrm x\n#####\n", 16, "unknown block `cleanup`", "The blocks are"),
        ("#!/bin/bash\nset -e\n" + WHOLE, 2, "outside every block", "Move it"),
        (SETUP + LOOP + MAIN + CLOSE[6:], 12, "outside every block", "a `#####` line of its own"),
        (WHOLE + "echo finished\n", 16, "outside every block", "Move it"),
        (WHOLE.replace(PARSED.main, "# later"), 8, "the `main` block is empty", "Put the command"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, message, fix):
    with pytest.raises(ConfigError) as caught:
        parse_blocks(text, "loops.sh")
    (problem,) = caught.value.problems
    assert (problem.code, problem.at.file, problem.at.line) == ("bad-blocks", "loops.sh", line)
    assert problem.at.source == text.split("\n")[line - 1]
    assert message in problem.message
    assert fix in problem.fix
