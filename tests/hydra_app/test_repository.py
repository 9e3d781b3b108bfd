"""Hydra's own files are read once, and serve many compositions."""

import pytest
from hydra_app.in_process import load

pytestmark = [pytest.mark.hydra, pytest.mark.usefixtures("tree")]


def test_an_override_of_hydra_s_settings_does_not_reach_the_next_composition():
    def level(*overrides):
        return load("lr: 1", *overrides).plan.config.hydra.settings["job_logging"]["root"]["level"]

    assert (level("hydra.job_logging.root.level=ERROR"), level()) == ("ERROR", "INFO")


def test_the_apps_files_are_read_each_time(project):
    for level in ("ERROR", "DEBUG"):
        project.write("conf/hydra/job_logging/mine.yaml", f"root: {{level: {level}}}")
        settings = load("lr: 1", "hydra/job_logging=mine").plan.config.hydra.settings
        assert settings["job_logging"] == {"root": {"level": level}}
