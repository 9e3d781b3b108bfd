"""What an import cannot know from the script alone."""

import pytest
from project import sh

from expcompile.importing import import_script


def test_a_variable_that_may_be_exported_at_submission_is_named(project):
    text = import_script("#!/bin/bash\nSTEPS=100\nexport SEED=1\npython train.py $STEPS $SEED\n", "a.sh").yaml
    assert "# Written into the settings above: STEPS.\n" in text


@pytest.mark.parametrize(
    ("file", "launch", "lines"),
    [("ranks.sh", "srun python", [3]), ("ranks.sh", "python", []), ("~/.bashrc", "srun python", [])],
)
def test_a_sourced_file_may_set_the_ranks(project, file, launch, lines):
    problems = import_script(f"#!/bin/bash\n#SBATCH -N 1\nsource {file}\n{launch} train.py\n", "a.sh").problems
    assert [problem.at.line for problem in problems if "WORLD_SIZE" in problem.message] == lines


@pytest.mark.parametrize(
    "lines",
    [
        'bash fit.sh "$TMPDIR"\ncp "$TMPDIR/model.pt" .',
        'save() { mv "$TMPDIR"/*.pt .; }\ntrap save EXIT\nbash fit.sh "$TMPDIR"',
    ],
)
def test_results_still_come_home_from_the_nodes_own_disk(project, monkeypatch, lines):
    monkeypatch.setenv("TMPDIR", str(project.write("node/.keep", "").parent))
    project.write("fit.sh", 'echo weights >"$1/model.pt"')
    project.write("old.sh", f"#!/bin/bash\n{lines}\n")
    assert "the node may delete" in project.quick("import", "old.sh", "-o", "new.yaml").stderr
    sh("bash", project.write("new.sh", project.quick("script", "new.yaml").stdout.encode()))
    assert (project.path / "model.pt").read_text() == "weights\n"
