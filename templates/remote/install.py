"""Runs on a host that lacks this version: unpacks it into a virtual environment, whole or not at all."""

import contextlib
import io
import json
import os
import shutil
import site
import subprocess
import sys
import time
import venv
import zipfile

UNUSED_DAYS = 60


def works(folder):
    command = [f"{folder}/bin/python", "-Ic", "import expcompile.remote.server"]
    return os.path.exists(command[0]) and subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0


def install(archive, folder):
    versions, draft = os.path.dirname(folder), f"{folder}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(versions), 0o700, exist_ok=True)
        venv.create(draft, symlinks=True)
        archive.extractall(packages := f"{draft}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
        with open(f"{packages}/host.pth", "w") as file:  # after ours come this Python's, for an extra such as Optuna
            print(site.getusersitepackages(), *site.getsitepackages(), sep="\n", file=file)
        os.mkdir(f"{packages}/for-jobs")  # what the Hydra launcher's jobs import, whatever their environment has
        for name in ("expcompile", "hydra_plugins", "cloudpickle"):
            os.symlink(f"../{name}", f"{packages}/for-jobs/{name}")
        try:
            os.rename(draft, folder)
        except OSError:  # another command was quicker, or the Python that it was made from is gone
            if not works(folder):
                shutil.rmtree(folder)
                os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for entry in os.scandir(versions):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < time.time() - UNUSED_DAYS * 86400:
                shutil.rmtree(entry.path)


size = int(next(filter(bytes.strip, sys.stdin.buffer)).split(b",")[1])  # from a message as wire.py sends it
try:
    install(zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(size))), sys.argv[1])
    failure = None
except (OSError, zipfile.BadZipFile) as error:
    failure = f"{os.path.dirname(sys.argv[1])}: {getattr(error, 'strerror', error)}"
print(f"\n\x1eexpcompile {json.dumps(['installed', 0, failure])}", flush=True)
