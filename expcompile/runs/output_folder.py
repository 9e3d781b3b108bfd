"""Keeping what runs write out of git."""

from __future__ import annotations

import os

IGNORE_ALL = "*\n"


def make_ignored(folder: str) -> None:
    """Makes a folder that git ignores. One that is there already may hold the user's own files, and is left alone."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/.gitignore", "w") as file:
            file.write(IGNORE_ALL)
