import pytest

from expcompile.ui.draft import Draft


@pytest.mark.parametrize("is_there", [False, True])
def test_a_private_file_stays_private_under_another_name(project, is_there):
    project.write("private.yaml", "launch: {script: train.py}").chmod(0o600)
    if is_there:
        project.write("copy.yaml", "a: 1").chmod(0o664)
    draft = Draft()
    draft.open("private.yaml")
    draft.save("copy.yaml", overwrite=True)
    assert (project.path / "copy.yaml").stat().st_mode & 0o777 == 0o600
