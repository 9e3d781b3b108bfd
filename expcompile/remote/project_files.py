"""Which of the project's files go to a host: those that a snapshot would copy, less secrets and large files."""

import contextlib
import hashlib
import io
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from expcompile.files import list_folder, read_text
from expcompile.phrases import one_line
from expcompile.remote.mirror import PACKAGES, SITES
from expcompile.remote.own_packages import Package
from expcompile.remote.wire import BLOCK
from expcompile.sites.profiles import user_folder
from expcompile.snapshot.code_files import CONFIG, SOURCE, Sources, Survey, Tree, is_small_file, suffix

LARGEST = 10 << 20
_SECRET_NAME = re.compile(
    r"(?i)(.*\.)?env(\.(?!ya?ml$|py$|sh$|example$|json$|toml$).*)?|.*\.(pem|key|p12|pfx)|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|\.(netrc|pypirc)|kaggle\.json|client_secret.*\.json|(.*[._-])?(secrets?|credentials?|api_?keys?)\.(sh|bash|cfg)"
    r"|(.*[._-])?(secrets?|credentials?|api_?keys?|token)([._-]\w+)?\.(ya?ml|json|toml|ini|txt)"
)
_SECRET_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\\n|\s)+[\w+/]{20}")
_FOR_BUILDING = re.compile(r"uv\.lock|\.python-version|(?i:README|LICEN[CS]E).*")  # an environment, with `env.uv`
_LIKE_A_PATH = re.compile(r"[\w@+./-]+(?![\w@+./:-])")


class ProjectFiles:
    """`named` are the words of the command, some of which are paths. `asked` are sent whatever they hold."""

    def __init__(
        self, root: str, here: str, named: Sequence[str], asked: Sequence[str], packages: Iterable[Package] = ()
    ) -> None:
        self.root, self.here, self.asked = root, here, asked
        self.paths: dict[str, str] = {}  # by their names within the project, as are the rest
        self.links: dict[str, str] = {}
        self.marks: dict[str, str] = {}  # equal marks mean equal files
        self.left: dict[str, str] = {}  # each with the reason
        self.packages: list[Package] = []
        self.compiled: list[str] = []
        mentioned = self._mentioned(named)
        code = [path for path in mentioned if suffix(path) in SOURCE | CONFIG and os.path.isfile(path)]
        folders = [os.path.dirname(path) for path in code if suffix(path) in SOURCE]
        configs = [folder for up in {root, self.here} if os.path.isdir(folder := f"{up}/.expcompile")]
        tree = Survey(Sources([root, self.here], [root, *folders], configs, code, [f"{root}/outputs"]), ()).tree
        self._add_tree(tree, root, "", ())
        for name in filter(_FOR_BUILDING.fullmatch, os.listdir(root)):
            self._add(name, f"{root}/{name}")
        self._add_packages([one for one in packages if f"!{one.name}" not in asked], " ".join(("", *named)))
        for name in list_folder(sites := user_folder() / "sites"):
            if suffix(name) in ("yaml", "yml") and not name.startswith((".", "generic.")):  # which is for this machine
                self._add(f"{SITES}/{name}", f"{sites}/{name}")
        for name in asked:
            inside = [f"{folder}/{file}" for folder, _, files in os.walk(f"{root}/{name}") for file in files]
            for path in inside or [f"{root}/{name}"]:
                self._add(path[len(root) + 1 :], path, is_asked=True)
        for path in mentioned:
            name = path[len(root) + 1 :]
            is_empty = name not in self.marks and not any(other.startswith(f"{name}/") for other in self.marks)
            if is_empty and not name.startswith(("outputs", ".venv")):
                self.left.setdefault(name, "it is not code or config")

    def _mentioned(self, words: Iterable[str]) -> list[str]:
        """The paths in the project that the command names, or that the files which it names do."""
        found: dict[str, None] = {}
        waiting = [(self.here, word) for word in words]
        for folder, word in waiting:
            for text in {word, word.rpartition("=")[2]}:
                path = os.path.normpath(os.path.join(folder, text))
                if path not in found and path.startswith(f"{self.root}/") and os.path.exists(path):
                    found[path] = None
                    if suffix(path) in ("yaml", "yml", "sh") and is_small_file(path):
                        inner = set(_LIKE_A_PATH.findall(read_text(path) or ""))
                        waiting += [(up, text) for up in {self.here, os.path.dirname(path)} for text in inner]
        return [path for path in found if not f"{self.here}/".startswith(f"{path}/")]

    def _add_packages(self, packages: list[Package], words: str) -> None:
        """Those that the project uses, or that those use in turn."""
        own = {part.removesuffix(".py") for name in self.marks if suffix(name) == "py" for part in name.split("/")}
        left = [one for one in packages if self._place_of(one) != PACKAGES or one.name not in own]
        files = ["", *self.paths.values()]
        for file in files:  # which grows
            is_code = left and suffix(file) in ("py", "sh", "yaml", "yml") and is_small_file(file)
            text = read_text(file) or "" if is_code else words * (not file)
            for one in [one for one in left if one.is_named_in(text)]:
                left.remove(one)
                if one.is_compiled():
                    self.compiled += [one.name] * ("-packages" not in one.folder)  # or nobody edits it, as PyTorch
                    continue
                self.packages.append(one)
                for path in one.files() if self._place_of(one) == PACKAGES else ():
                    self._add(f"{PACKAGES}{path.removeprefix(one.folder)}", path)
                    files.append(path)

    def _place_of(self, package: Package) -> str:
        """The folder of the host's copy from which it is imported."""
        folder = os.path.relpath(package.folder, self.root)
        main = os.path.normpath(f"{folder}/{package.name}")
        return folder if {f"{main}.py", f"{main}/__init__.py"} & self.marks.keys() else PACKAGES

    def about(self) -> dict[str, list[str]]:
        """For the copy's record."""
        return {"imports": sorted(set(map(self._place_of, self.packages))), "data": list(self.asked)}

    def _add_tree(self, tree: Tree, folder: str, prefix: str, within: tuple[str, ...]) -> None:
        """Code that a link brings in from elsewhere takes the link's place."""
        start = len(folder) + 1
        for path in (path for path in tree.files if path.startswith(f"{folder}/")):
            self._add(prefix + path[start:], path)
        for path, real in ((path, real) for path, real in tree.links.items() if path.startswith(f"{folder}/")):
            name = prefix + path[start:]
            if real.startswith(f"{folder}/") and (real in tree.files or real in tree.folders):
                self.links[name] = os.path.relpath(real, os.path.dirname(path))
            elif real in tree.files:
                self._add(name, real)
            elif real in tree.folders and real not in within:
                self._add_tree(tree, real, f"{name}/", (*within, folder, real))
            elif _SECRET_NAME.fullmatch(os.path.basename(name)) and os.path.isfile(path):
                self.left[name] = "it looks like a secret"
            elif suffix(name) in (*SOURCE, "yaml", "yml") and os.path.isfile(path) and not is_small_file(path):
                self.left[name] = "it is too large"
            elif os.path.islink(path) and not os.path.exists(path):  # such as data -> /scratch/me/data
                self.links[name] = os.readlink(path)
        self.marks |= {name: f"link {target}" for name, target in self.links.items()}

    def _add(self, name: str, path: str, is_asked: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            facts = os.stat(path)
            if not stat.S_ISREG(facts.st_mode):
                return
            if facts.st_size > LARGEST and not is_asked:
                self.left[name] = "it is too large"
                return
            with open(path, "rb", buffering=0) as file:
                mark, data = _mark(file)
            has_key = data and b"PRIVATE KEY" in data and _SECRET_TEXT.search(data)
            if not is_asked and (has_key or (suffix(name) != "py" and _SECRET_NAME.fullmatch(name.rpartition("/")[2]))):
                self.left[name] = "it looks like a secret"
                return
            self.paths[name], self.marks[name] = path, mark
            self.left.pop(name, None)
            self.links.pop(name, None)

    def changes(self, held: Mapping[str, str]) -> Iterator[tuple[str, Any, bytes]]:
        """The messages that bring a copy with these marks up to date."""
        for name in held.keys() - self.marks.keys():  # an earlier command may have named it, and its retry needs it
            path = f"{self.root}/{name}"
            if os.path.realpath(path) == path and (suffix(name) in SOURCE or suffix(name) in CONFIG):
                self._add(name, path)
            if name not in self.marks:
                yield "remove", name, b""
        for name in sorted(name for name, mark in self.marks.items() if held.get(name) != mark):
            if name in self.links:
                yield "link", [name, self.links[name]], b""
                continue
            with open(self.paths[name], "rb") as file:
                mark, data = _mark(file)  # anew, since an editor may have saved it meanwhile
                yield "file", [name, mark], b""
                source = file if data is None else io.BytesIO(data)
                while block := source.read(BLOCK):
                    yield "block", None, block
            yield "end", None, b""

    def notes(self, host: str) -> Iterator[str]:
        for one in (one for one in self.packages if self._place_of(one) == PACKAGES):
            yield f"the package {one.name} goes to {host} too, from {one_line(one.folder)}"
        for reason in sorted(set(self.left.values())):
            names = sorted(one_line(name) for name, why in self.left.items() if why == reason)
            listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
            yield f"not sent to {host}, since {reason}: {listed}. `--send PATH` sends it."


def _mark(file: IO[bytes]) -> tuple[str, bytes | None]:
    """And the contents, unless the file is so large that its size and time must stand for them."""
    facts = os.fstat(file.fileno())
    data = file.read() if facts.st_size <= LARGEST else None
    stamp = b"%d %d" % (facts.st_size, facts.st_mtime_ns) if data is None else data
    return f"{facts.st_mode & 0o777:o} {hashlib.sha256(stamp).hexdigest()[:20]}", data
