"""Dry starts that found no error, with all that each rests on: files, folders, variables, and the values that it took.

Another value passes only by a rule that the program's own parser or config gave, such as "any float".
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from expcompile.dry_start.probe.rules import allows
from expcompile.dry_start.process import PROBE, Outcome
from expcompile.dry_start.requests import Case, Request, firsts
from expcompile.errors import UsageError
from expcompile.files import write_atomic
from expcompile.settings.secrets import hide_secrets
from expcompile.yaml.words import expanded, word

_OF_THE_TERMINAL = re.compile(
    r"_|OLDPWD|SHLVL|LINES|COLUMNS|DISPLAY|WINDOWID|STY|(SSH|TERM|TMUX|XDG_SESSION|VSCODE|DBUS).*|KRB5CCNAME|PYTEST_CURRENT_TEST"
)
_MOST_ENTRIES, _MOST_FOLDERS = 8, 50
_SLACK = 2_000_000_000  # nanoseconds; a network file system may keep only whole seconds


def _digest(*parts: object) -> str:
    """Values are kept only in this form, since one may be a secret."""
    return hashlib.blake2s(ascii(parts).encode(), digest_size=8).hexdigest()


def folder_for(script: str, request: Request) -> Path:
    variables = sorted(item for item in os.environ.items() if not _OF_THE_TERMINAL.fullmatch(item[0]))
    shapes = [request.cases[number].launch.shape for number in firsts(request.cases).values()]
    ours = [_status(str(file)) for file in sorted(PROBE.glob("*.py"))]
    key = _digest(script, request.launch.program.module, request.decisive, shapes, variables, os.getcwd(), ours)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "expcompile", "dry-start", key)


def recall(folder: Path, request: Request, enter: Callable[[], Outcome]) -> Outcome | None:
    """A module or a sourced file can depend on anything, so a set-up that has one is run again and compared."""
    for file in _newest_first(folder):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(file, encoding="utf-8") as lines:
            entry = json.loads(next(lines))
            if not _takes(entry["launches"], request.cases) or not _is_unchanged(json.loads(next(lines, ""))):
                continue
            outcome, environment = Outcome(*entry["outcome"]), request.launch.plan.environment
            if any(item.kind in ("module", "code") for item in environment.set_up) and enter().last(
                "entered"
            ) != outcome.last("entered"):
                return None
            first = dict(zip(entry["firsts"], firsts(request.cases).values(), strict=True))
            return outcome._replace(
                facts=[{**f, "case": first.get(f["case"], 0)} if "case" in f else f for f in outcome.facts]
            )
    return None


def _takes(launches: list[dict[str, Any]], cases: list[Case]) -> bool:
    known = dict(zip(firsts(cases), launches, strict=True))
    taken = {id: list(map(set, launch["taken"])) for id, launch in known.items()}
    return all(
        _digest(text) in taken[id][index] or allows(known[id]["rules"], name, text)
        for id, index, name, text in _values(cases)
    )


def _values(cases: list[Case]) -> set[tuple[str, int, str, str]]:
    found, seen = set(), set()
    for case in cases:
        id = case.launch.plan.id
        for index, (name, value) in enumerate(case.launch.values):
            if id not in seen or not all(isinstance(part, str) for part in value):
                found.add((id, index, name, case.text(index)))
        seen.add(id)
    return found


def keep(folder: Path, request: Request, outcome: Outcome, began: int) -> None:
    """`began` is when the dry start did, in nanoseconds."""
    (end,), first = outcome.of_kind("end"), firsts(request.cases)
    taken: dict[str, list[list[str]]] = {id: [[] for _ in request.cases[n].launch.values] for id, n in first.items()}
    for id, index, _, text in _values(request.cases):
        taken[id][index].append(_digest(text))
    basis = _basis(request, outcome, end)
    if any(began <= status[0] <= began + 3600 * 10**9 for status in basis["files"].values() if status):
        return  # it changed meanwhile, so what was read is not known
    # Within a tick of the file system's clock, a second edit would leave the time as it is.
    young = [file for file, status in basis["files"].items() if status and status[0] > began - _SLACK]
    basis["young"] = {file: _content(file) for file in young}
    findings = [{**fact, "message": hide_secrets(fact["message"])} for fact in outcome.of_kind("finding")]
    answers = [fact for fact in outcome.of_kind("answer") if fact["case"] in first.values()]
    if any(
        {**f, "case": first[request.cases[f["case"]].launch.plan.id]} not in answers for f in outcome.of_kind("answer")
    ):
        return  # the points of one launch disagree, and an entry speaks for all
    entry = {
        "launches": [{"taken": taken[id], "rules": end["rules"][str(number)]} for id, number in first.items()],
        "firsts": list(first.values()),
        "outcome": outcome._replace(
            facts=[*findings, *answers, {"kind": "end", "left": [], "path": end["path"], "modules": end["modules"]}],
            errors="\n".join(re.findall(r".*(?:No such file|not found).*", outcome.errors)),
        ),
    }
    with contextlib.suppress(OSError, UsageError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomic(
            folder / f"{_digest(entry['launches'])}.json", f"{json.dumps(entry)}\n{json.dumps(basis)}\n", 0o600
        )
        for file in _newest_first(folder)[_MOST_ENTRIES:]:
            file.unlink()
        for old in _newest_first(folder.parent)[_MOST_FOLDERS:]:
            for file in old.iterdir():
                file.unlink()
            old.rmdir()


def _basis(request: Request, outcome: Outcome, end: dict[str, Any]) -> dict[str, Any]:
    launch_plan, places = request.launch.plan, outcome.last("places").split(":")
    programs = [os.path.join(place, expanded(name)) for place in places for name in launch_plan.launch.programs]
    prefix = Path(outcome.last("python")).parent.parent
    activation = [prefix / "bin/activate", prefix / "conda-meta", prefix / "conda-meta/state", Path.home() / ".condarc"]
    activation += [prefix / "etc/conda/activate.d", *prefix.glob("etc/conda/activate.d/*")]
    installed = [folder for folder in end["path"] if folder not in end["searched"]]
    files = [*end["files"], *programs, *map(str, activation), *installed]
    files += [str(file) for folder in installed for file in Path(folder).glob("*.pth")]
    folders = [*end["searched"], *end["listed"], *end["config_folders"]]
    if container := launch_plan.container:
        image = expanded(container.image)
        hosts = {path: expanded(container.host_path(word(path)) or word(path)) for path in (*files, *folders)}
        files = [image, *hosts.values(), *(image + path for path in hosts if os.path.isdir(image))]
        files = [file for file in files if not (file in folders and os.path.isdir(file))]
    given = {
        os.path.join(places[0], text) for _, _, _, text in _values(request.cases[:1]) if "/" in text or "." in text
    }
    basis = {key: end[key] for key in ("searched", "sought", "listed", "config_folders")}
    basis["given"] = [path for path in given if os.path.exists(path) and path == hide_secrets(path)]
    kept = (file for file in files if not re.match(r"/(proc|sys|dev|run)/|.*/expcompile-dry-", file))
    return {**basis, "files": {file: _status(file) for file in kept}, "names": _names(basis)}


def _is_unchanged(basis: dict[str, Any]) -> bool:
    return (
        all(_status(file) == status for file, status in basis["files"].items())
        and all(_content(file) == content for file, content in basis["young"].items())
        and all(map(os.path.exists, basis["given"]))
        and _names(basis) == basis["names"]
    )


def _status(file: str) -> list[int] | None:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def _content(path: str) -> str:
    try:
        return _digest(sorted(os.listdir(path)) if os.path.isdir(path) else Path(path).read_bytes())
    except OSError:
        return ""


def _names(basis: dict[str, Any]) -> str:
    """A project's folders change with each run. So only the names that an import or Hydra could find there count."""
    sought = set(basis["sought"])
    modules = [
        (folder, [n for n in _listing(folder) if n.partition(".")[0] in sought or n.endswith((".env", ".args"))])
        for folder in basis["searched"]
    ]
    listed = [[name for name in _listing(folder) if name.endswith((".py", ".yaml"))] for folder in basis["listed"]]
    return _digest(
        modules, listed, [_configs(folder) for folder in basis["config_folders"] if "/expcompile-dry-" not in folder]
    )


def _configs(top: str, depth: int = 0) -> Iterable[object]:
    """An app's config folder may be the project itself, with its data and its runs."""
    names = _listing(top)[:200]
    inner = (name for name in names if "." not in name and name not in ("outputs", "multirun", "logs", "data", "wandb"))
    found = [(name, _configs(f"{top}/{name}", depth + 1)) for name in inner] if depth < 3 else []
    return [*(name for name in names if name.endswith(".yaml")), *(pair for pair in found if pair[1])]


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _newest_first(folder: Path) -> list[Path]:
    return sorted((folder / name for name in _listing(str(folder))), key=lambda p: _status(str(p)) or [], reverse=True)
