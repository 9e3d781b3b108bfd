"""The user's own packages on the client. A host may have another version of one, so the job is given these."""

import contextlib
import glob
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from expcompile.files import read_text
from expcompile.snapshot.editables import _installed, _modules

_COMPILED = (".so", ".dylib", ".pyd", ".pyx")


class Package(NamedTuple):
    name: str
    folder: str  # from which it is imported
    environment: str = ""

    def files(self) -> Iterator[str]:
        yield f"{self.folder}/{self.name}.py"
        for place, inner, names in os.walk(f"{self.folder}/{self.name}"):
            inner[:] = [name for name in inner if name[0] != "." and name not in ("__pycache__", "outputs")]
            yield from (f"{place}/{name}" for name in names)

    def is_compiled(self) -> bool:
        """It may have been built only on the host."""
        builds = (read_text(f"{self.folder}/{up}setup.py") or "" for up in ("", "../"))
        return any("ext_modules" in text for text in builds) or any(file.endswith(_COMPILED) for file in self.files())

    def is_named_in(self, text: str) -> bool:
        name = re.escape(self.name)
        return self.name in text and bool(re.search(rf"(import|from|-m|module:|,) +{name}\b|[\s\"'=]{name}\.\w", text))


def own_packages(root: str, earlier: Iterable[str]) -> list[Package]:
    """Of two with one name, the one that Python would import here. `earlier` are environments that had some before."""
    active = os.path.dirname(os.path.dirname(shutil.which("python") or shutil.which("python3") or ""))
    paths = map(os.path.realpath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    own = (path for path in paths if "-packages" not in path and not os.path.isdir(f"{path}/expcompile"))
    found = [Package(name.removesuffix(".py"), path) for path in own for name in _modules(path)]
    for prefix in dict.fromkeys(filter(None, (active, f"{root}/.venv", sys.prefix, *earlier))):
        found += [Package(*pair, prefix) for pair in (*_installed(prefix), *_copied_from_folders(prefix))]
    # The project need not be installed here for the host to have a clone of it installed.
    declared = "".join(read_text(f"{root}/{name}") or "" for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    names = {name.replace("-", "_").lower() for name in re.findall(r"\bname *= *['\"]?([\w-]+)", declared)}
    project = [
        Package(name, place) for place in (f"{root}/src", root) for name in _modules(place) if name.lower() in names
    ]
    return list({one.name: one for one in reversed([*project, *found]) if one.name != "hydra_plugins"}.values())


def _copied_from_folders(prefix: str) -> Iterator[tuple[str, str]]:
    """As by `pip install ../library`. conda's packages name a folder too, but one that is not on this machine."""
    for path in glob.glob(f"{glob.escape(prefix)}/lib/python3*/site-packages/*.dist-info/direct_url.json"):
        with contextlib.suppress(ValueError, KeyError):
            origin, about = json.loads(read_text(path) or ""), os.path.dirname(path)
            names = set(re.findall(r"(?m)^(\w+)(?:/__init__)?\.py,", read_text(f"{about}/RECORD") or ""))
            is_local = os.path.isdir(unquote(origin["url"].removeprefix("file://")))
            if is_local and not origin["dir_info"].get("editable") and "expcompile" not in names:
                yield from ((name, os.path.dirname(about)) for name in sorted(names))
