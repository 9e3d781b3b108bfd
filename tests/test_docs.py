"""The manual's examples run, a page at a time, and print what the page shows.

A block whose first line is `# NAME.yaml` or `# NAME.py` is saved as that file. Every page starts with the tutorial's
train.py. A `bash` block must succeed. In a `console` block each `$` line is a command, and the lines below it are its
output, in which `...` stands for any lines.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from project import DEMOS, ROOT, sh

from expcompile.attempts import Attempt, Job
from expcompile.record import RunRecord, SavedScript

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```$")
FILE_NAME = re.compile(r"# (\S+\.(?:yaml|py))\n")
COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")
SHOWN_FOLDER = "/home/me/project"
MASKS = {
    r"\d{8}-\d{6}(-\d+)?": "STAMP",
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d": "DATE",
    r"(?<= )\d:\d\d:\d\d +\S+ +\S+": "ELAPSED JOB NODES",
    r"(?<=job )\d+": "JOB",
    r"(?<=after )\d+ s": "SECONDS",
    r"\bnode\d\b|(?<=\(on )\S+(?=\))": "NODE",
    r"\b[0-9a-f]{12,}\b": "ID",
    r" +": " ",
}


def masked(text):
    for pattern, name in MASKS.items():
        text = re.sub(pattern, name, text)
    return [line.rstrip() for line in text.splitlines()]


def matches(shown, printed):
    pattern = "".join(r"(?:.*\n)*" if line.strip() == "..." else re.escape(line) + r"\n" for line in masked(shown))
    return re.fullmatch(pattern, "".join(line + "\n" for line in masked(printed))) is not None


def examples(page, folder):
    """Carries out a page in `folder`. Yields each console command with its shown output, real output and exit code."""
    shutil.copytree(DEMOS, folder / "demo_configs", ignore=shutil.ignore_patterns("outputs"))
    tutorial = (text for _, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()))
    (folder / "train.py").write_text(next(text for text in tutorial if text.startswith("# train.py")))
    options = {"cwd": folder, "env": {**os.environ, "PYTHONUNBUFFERED": "1"}, "stdin": subprocess.DEVNULL}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "bash":
            sh("bash", "-ec", text, **options)
        elif language == "console":
            for command, shown in COMMAND.findall(text):
                done = sh("bash", "-c", f"exec 2>&1; {command}", check=False, **options)
                yield command, shown, done.stdout.replace(str(folder), SHOWN_FOLDER), done.returncode
        elif name := FILE_NAME.match(text):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(text)


@pytest.fixture
def short_folder(lab):
    """As short as the one that the pages show, since a long command is broken into lines."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
        jobs = (line.split(" ", 1) for line in sh("squeue", "-ho", "%F %Z").stdout.splitlines())
        if left := {job for job, place in jobs if place.startswith(folder)}:
            sh("scancel", *left)


@pytest.mark.cluster
@pytest.mark.usefixtures("dry_start")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(bash|console)", page.read_text())], ids=lambda page: page.name
)
def test_the_commands_print_what_the_page_shows(short_folder, page):
    for command, shown, printed, code in examples(page, short_folder / "project"):
        assert matches(shown, printed), f"$ {command}\n{printed}\nbut the page shows\n{shown}"
        assert not code or re.search("error:|FAILED|preflight:", shown), f"$ {command}\n{printed}\nexit code {code}"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("Submitted batch job 7\nwaiting\nfit_20260101-000000  COMPLETED\n", True),
        ("Submitted batch job 7\nfit_20260101-000000 FAILED\n", False),
        ("Submitted batch job 7\nfit_20260101-000000 COMPLETED\nmore\n", False),
    ],
)
def test_only_times_ids_and_dots_may_differ(printed, expected):
    assert matches("Submitted batch job 4812\n...\nfit_20260105-101500 COMPLETED\n", printed) is expected


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_design_page_names_every_package_and_every_field_of_the_record():
    text = (ROOT / "docs/design.md").read_text()
    packages = [f" {path.parent.name}/ " for path in (ROOT / "expcompile").glob("*/**/__init__.py")]
    fields = [f"`{field}`" for kind in (RunRecord, SavedScript, Attempt, Job) for field in kind._fields]
    assert [name for name in packages + fields if name not in text] == []
