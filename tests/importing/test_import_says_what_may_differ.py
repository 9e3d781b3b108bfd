"""What an import cannot know from the script alone."""

import pytest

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
