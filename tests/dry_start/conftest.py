import pytest

from expcompile import load
from expcompile.dry_start import process, start


class Trial:
    """Dry starts of an experiment's text. `starts` counts those that started the program's Python."""

    def __init__(self, project):
        self.project, self.starts, self.notes = project, 0, []

    def __call__(self, text, *overrides, **options):
        """Each problem as its severity, code, place, and message with the fix."""
        self.project.write("cfg.yaml", text)
        before = set(self.project.path.rglob("*"))
        self.problems, self.notes, *_ = start.dry_start(load("cfg.yaml", overrides).plan, **options)
        new = set(self.project.path.rglob("*")) - before
        assert not [path for path in new if not ("site-packages" in path.parts and "__pycache__" in path.parts)]
        return [(p.severity, p.code, f"{p.at.file}:{p.at.line}", f"{p.message} {p.fix}") for p in self.problems]

    def is_silent(self, text, *overrides):
        assert (self(text, *overrides), self.notes) == ([], [])
        return True

    def refuses(self, text, *overrides, **expected):
        """`expected` has a place and some words for each code, which has `_` for `-`."""
        found = self(text, *overrides)
        wanted = [(code.replace("_", "-"), *pair) for code, pairs in expected.items() for pair in pairs]
        assert sorted(row[:3] for row in found) == sorted(("error", *row[:2]) for row in wanted), (found, self.notes)
        for code, place, words in wanted:
            assert any(row[1:3] == (code, place) and words in row[3] for row in found), (words, found)

    def only_notes(self, text, words, **options):
        assert self(text, **options) == []
        assert any(words in note for note in self.notes), self.notes


@pytest.fixture
def trial(project, monkeypatch, dry_start):
    trial, run = Trial(project), process.run

    def counted(script, request, for_probe, deadline):
        trial.starts += bool(for_probe)
        return run(script, request, for_probe, deadline)

    monkeypatch.setattr(process, "run", counted)
    return trial
