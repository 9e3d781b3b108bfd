"""Whether a project has runs on other machines. One that has none pays for this module alone."""

import os

HOSTS = "outputs/.hosts"


def project_with_hosts() -> str | None:
    """The project around the current folder, if it has used `--on`."""
    try:
        folder = os.getcwd()
    except OSError:
        return None
    while not os.path.isdir(f"{folder}/{HOSTS}"):
        if folder == "/" or os.path.isdir(f"{folder}/.git"):
            return None
        folder = os.path.dirname(folder)
    return None if os.stat(folder).st_mode & 0o1000 else folder  # in /tmp, anybody may have made it
