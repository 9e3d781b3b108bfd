"""A script of the project that calls another gets the submitted one."""

import pytest

import expcompile
from expcompile.snapshot.shell_code import calling_copies

MAIN = """#!/bin/bash
set -e
source steps/paths.sh
. ./steps/paths.sh
bash steps/two.sh "$WORD"
if true; then X=1 ./steps/two.sh direct; fi
for step in steps/two.sh; do sh -e "$step" listed; done
(cd steps && bash two.sh moved)
bash steps/gone.sh
echo 'echo fresh' >made.sh
source made.sh
echo 'bash steps/two.sh'
"""


def test_called_scripts_are_the_submitted_ones(project):
    project.write("main.sh", MAIN)
    project.write("steps/paths.sh", "WORD=sourced")
    project.write("steps/two.sh", '#!/bin/sh\necho "old $1"', executable=True)
    project.write("steps/gone.sh", "bash steps/two.sh nested")
    project.write("made.sh", "echo stale")
    env = {"setup": ["until [ -e go ]; do sleep 0.05; done"]}
    job = expcompile.load({"launch": {"command": ["bash", "main.sh"], "num_gpus": 0}, "env": env}).submit("local")
    project.write("steps/paths.sh", "WORD=edited")
    project.write("steps/two.sh", "#!/bin/sh\necho new", executable=True)
    (project.path / "steps/gone.sh").unlink()
    project.write("go", "")
    job.result()
    old = [f"old {word}" for word in ("sourced", "direct", "listed", "moved", "nested")]
    assert job.stdout().splitlines() == [*old, "fresh", "bash steps/two.sh"]


@pytest.mark.parametrize(
    "code",
    [
        "# first; bash a.sh",
        'echo "then; bash a.sh"',
        "cat <<END\nbash a.sh\nEND",
        "ssh host bash a.sh",
        "rm -f \\\n  ./a.sh",
        "source venv/bin/activate",
    ],
)
def test_what_calls_no_copied_script_is_left_as_it_is(code):
    assert calling_copies(code, {"a.sh"}) == code
    assert "submitted.sh" in calling_copies(f"{code}\nbash a.sh", {"a.sh"})
