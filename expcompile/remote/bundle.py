"""This very expcompile, with the libraries that it needs, packed for a host. All of it is pure Python."""

import functools
import glob
import hashlib
import importlib.util
import io
import os
from collections.abc import Iterator

from expcompile.bundled import TEMPLATES

LIBRARIES = "antlr4 cloudpickle hydra jinja2 markupsafe omegaconf packaging submitit typing_extensions yaml"


def _places() -> dict[str, str]:
    specs = filter(None, map(importlib.util.find_spec, ("expcompile", *LIBRARIES.split())))
    places = [os.path.dirname(str(s.origin)) if s.submodule_search_locations else str(s.origin) for s in specs]
    named = {os.path.basename(place): place for place in places} | {"expcompile/templates": str(TEMPLATES)}
    plugins = glob.glob(f"{glob.escape(os.path.dirname(named['expcompile']))}/hydra_plugins/expcompile_*")
    return named | {f"hydra_plugins/{os.path.basename(place)}": place for place in sorted(plugins)}


def _files(name: str, path: str) -> Iterator[tuple[str, str]]:
    if os.path.isfile(path):
        yield name, path
    for folder, inner, files in os.walk(path):
        inner[:] = sorted({*inner} - {"__pycache__", "outputs", "demo_configs", "test_utils"})
        for file in sorted(files):
            if not file.endswith((".so", ".dylib", ".jar")):  # PyYAML and MarkupSafe do without theirs
                yield f"{name}{folder[len(path) :]}/{file}", f"{folder}/{file}"


@functools.cache
def version() -> str:
    """Changes with any edit to expcompile, and when a library is installed anew."""
    stamps = []
    for name, place in _places().items():
        main = f"{place}/__init__.py" if os.path.isdir(place) else place
        for path in [path for _, path in _files(name, place)] if "expcompile" in name else [main]:
            stamps.append((path, (facts := os.stat(path)).st_size, facts.st_mtime_ns))
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:12]


def archive() -> bytes:
    import zipfile

    files = dict(file for name, place in _places().items() for file in _files(name, place))
    with zipfile.ZipFile(
        data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as z:
        for name, path in files.items():
            z.write(path, name)
    return data.getvalue()
