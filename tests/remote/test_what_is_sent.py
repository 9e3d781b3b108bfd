import importlib.metadata
import io
import os
import re
import zipfile

import pytest

from expcompile import UsageError
from expcompile.remote import bundle
from expcompile.remote.host import Host
from expcompile.remote.memory import Memory
from expcompile.remote.mirror import PACKAGES, Mirror
from expcompile.remote.own_packages import own_packages
from expcompile.remote.project_files import LARGEST, ProjectFiles
from expcompile.remote.pull import _Receiver
from expcompile.remote.wire import MARK, Message, Wire


def chosen(project, *words, asked=()):
    return ProjectFiles(str(project.path), str(project.path), words, Memory(str(project.path), "h").asked(asked))


def test_secrets_large_files_and_data_are_named_and_left_unless_asked_for(project):
    key = "-----BEGIN PRIVATE KEY-----\\n" + "A" * 40
    secrets = {".env": "A=1", "conf/prod.env": "A=1", "id_rsa": "", "conf/secrets.yaml": "", "conf/gcp.json": key}
    harmless = dict.fromkeys(("conf/env.yaml", "conf/tokenizer.json", "secrets.py", "uv.lock"), "")
    for name, text in {**secrets, **harmless, "x.yaml": "input: data/train.csv", "data/train.csv": ""}.items():
        project.write(name, text)
    project.write("table.py", b"#" * (LARGEST + 1))
    files = chosen(project, "x.yaml")
    assert set(files.marks) == {*harmless, "x.yaml", "train.py"}
    assert [note.split(": ")[1].partition(". `")[0] for note in files.notes("h")] == [
        "data/train.csv",
        "table.py",
        ".env, conf/gcp.json, conf/prod.env, conf/secrets.yaml, id_rsa",
    ]
    assert {".env", "table.py", "data/train.csv"} < set(chosen(project, asked=[".env", "table.py", "data"]).marks)
    assert ".env" in chosen(project).marks  # a queued job may need it
    with pytest.raises(UsageError, match="within the project"):
        chosen(project, asked=[".."])


def test_shell_files_of_secrets_and_google_s_are_left_too(project):
    names = {"secrets.sh", "scripts/api_keys.sh", "client_secret_1-a.apps.example.json"}
    for name in names:
        project.write(name, "")
    assert chosen(project).left.keys() == names


def test_a_host_cannot_ask_for_a_file_by_saying_that_it_has_it(project):
    project.write(".env", "A=1"), project.write("../beside.py", "")
    changes = list(chosen(project).changes({".env": "", "../beside.py": ""}))
    assert [value[0] for kind, value, _ in changes if kind == "file"] == ["train.py"]


def test_links_stay_links_unless_they_bring_code_from_elsewhere(project, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("package") / "__init__.py").write_text("")
    os.symlink(outside.parent, "borrowed")
    os.symlink("train.py", "main.py")
    os.symlink("/scratch/of/the/cluster", "data")
    files = chosen(project)
    assert files.links == {"main.py": "train.py", "data": "/scratch/of/the/cluster"}
    assert files.paths["borrowed/__init__.py"] == str(outside)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/me/p", "/copy"),
        ("a=[/me/p/x,'/me/p']", "a=[/copy/x,'/copy']"),
        ("path: /me/p/x # /me/p:/me/p/y", "path: /copy/x # /copy:/copy/y"),
        ("/me/p2 /me/p.old /scratch/me/p ${SCRATCH}/me/p ~/me/p", None),
    ],
)
def test_only_paths_in_the_project_are_mapped(text, expected):
    assert Mirror("/copy", ["/me/p"]).mapped(text) == (expected or text)


def test_nothing_is_written_through_a_link_that_leaves_the_copy(tmp_path):
    for name in ("copy", "scratch"):
        (tmp_path / name).mkdir()
    (tmp_path / "copy/data").symlink_to(tmp_path / "scratch")
    with pytest.raises(UsageError, match="behind a link"):
        Mirror(str(tmp_path / "copy"), ["/me/p"])._write("data/x.yaml", "644 0", iter([b""]))
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x"])
def test_pull_writes_nowhere_but_in_the_runs_folder(tmp_path, name):
    with pytest.raises(UsageError, match="would lie outside"):
        _Receiver(str(tmp_path)).take(Message("file", [name, 0, 0], b""), None)


@pytest.mark.parametrize("kind", ["os.system", "expcompile.files.write_atomic", "expcompile.__main__.x"])
def test_an_answer_builds_only_our_own_values(kind):
    with pytest.raises(UsageError, match="not ours"):
        Wire(io.BytesIO(MARK + b'["answer", 0, {"$": "%s", "of": []}]\n' % kind.encode()), None).receive()


@pytest.mark.parametrize("name", ["", "-oProxyCommand=x", "a b", "../a"])
def test_a_host_is_a_name_and_never_an_option(project, name):
    assert "is no host" in project.quick("name", "x.yaml", f"--on={name}", code=2).stderr


def test_a_home_folder_is_never_sent(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.path))
    with pytest.raises(UsageError, match="works on a project"):
        Host("h")


@pytest.mark.hydra
def test_the_bundle_has_every_library_that_is_needed_and_no_compiled_code():
    names, needed = zipfile.ZipFile(io.BytesIO(bundle.archive())).namelist(), ["expcompile"]
    for name in needed:
        needed += (re.match(r"[\w.-]+", line)[0] for line in importlib.metadata.requires(name) or () if ";" not in line)
    packed = {name.partition("/")[0] for name in names}
    for name in needed[1:]:
        assert packed & {file.parts[0] for file in importlib.metadata.files(name)} - {"hydra_plugins"}, name
    assert not [name for name in names if name.endswith(".so")]


def test_the_own_packages_that_the_project_uses_go_with_it(project, tmp_path_factory, monkeypatch):
    elsewhere, site = tmp_path_factory.mktemp("elsewhere"), ".venv/lib/python3.12/site-packages"
    texts = {"used/__init__.py": "import inner", "used/vocab.bin": "", "used/id_rsa": "", "inner.py": ""}
    texts |= {"unused.py": "", "utils.py": "", "declined.py": "", "fast/__init__.py": "", "fast/_C.so": ""}
    for name, text in texts.items():
        project.write(elsewhere / "editable" / name, text)
    project.write(elsewhere / "path/on_path.py", "")
    monkeypatch.setenv("PYTHONPATH", str(elsewhere / "path"))
    project.write(".venv/pyvenv.cfg", ""), project.write(f"{site}/a.pth", str(elsewhere / "editable"))
    for name, origin in {"copied": elsewhere, "of_conda": "/home/conda/feedstock_root"}.items():
        project.write(f"{site}/{name}-1.dist-info/direct_url.json", f'{{"url": "file://{origin}", "dir_info": {{}}}}')
        project.write(f"{site}/{name}-1.dist-info/RECORD", f"{name}.py,,"), project.write(f"{site}/{name}.py", "")
    project.write("utils.py", "import used, utils, declined, fast, on_path, copied, of_conda")
    root = str(project.path)
    files = ProjectFiles(root, root, [], ["!declined"], own_packages(root, []))
    sent = {name.partition("/")[2] for name in files.marks if name.startswith(PACKAGES)}
    assert sent == {"used/__init__.py", "used/vocab.bin", "inner.py", "on_path.py", "copied.py"}
    assert files.compiled == ["fast"]
