"""Part of a snapshot by expcompile: what a program's values say about a checkpoint that other work has written."""

import os
import re
import sys

import expcompile_task as task
from expcompile_links import REAL_COPY

_ASKS = r".*(resum|restore|continu).*|ckpt_path|mode|phase|stage"
_ASKS += r"|(eval|evaluate|test|predict|inference|sample|generate)(_only)?"
_TRAINS = r"(is_|do_)?train(ing)?"
_LENGTH = r"(max_|num_|n_|total_)?(train_|training_)?(epochs?|steps?|iters?|iterations|updates)|until"
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin", ".py")
_NUMBER = r"-?\d+(\.\d+)?([eE][-+]?\d+)?"
_UNSET = ("", "null", "none", "false", "no", "0", "~")


def _settings(path):
    """Of YAML, JSON, TOML or the like, line by line. Two runs' are only compared, so this need not be exact."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip(" -,") for line in task.read(path).splitlines())
    found = (re.fullmatch(r"(?:\"?([\w.-]+)\"?(?:: | *= *))?(.*[^:])", line) for line in lines)
    return [(match[1] or "", match[2]) for match in found if match]


def in_named_configs():
    """The settings in the files that the arguments name, as they were submitted."""
    names = (word.rpartition("=")[2] for word in sys.argv[1:] if word.endswith(_CONFIGS))
    paths = (os.path.realpath(name) for name in names)
    copies = (path if path.startswith(REAL_COPY + "/") else REAL_COPY + path for path in paths)
    return [pair for copy in copies if os.path.realpath(copy) == copy for pair in _settings(copy)]


def given():
    """Each value of the configs and the arguments, with the last name of its key. A bare flag is true."""
    hydra = task.folder() + "/hydra/.hydra"
    pairs = _settings(f"{hydra}/rank{task.rank()}/config.yaml") or _settings(hydra + "/config.yaml")
    pairs = (pairs or _settings(task.folder() + "/hydra_config.yaml")) + in_named_configs()
    pairs += [(name[6:], value) for name, value in sorted(os.environ.items()) if name.startswith("point_")]
    key = ""
    for word, following in zip(sys.argv[1:], [*sys.argv[2:], "--"]):  # noqa: B905 (Python 3.8)
        flag = re.fullmatch(r"(?s)([-+]*)([A-Za-z][\w./@-]*)(?:=(.*))?", word)
        if flag and flag[3] is not None:
            key = ""
            pairs.append((flag[2], flag[3]))
        elif flag and flag[1]:
            key = flag[2]
            pairs += [(key, "true")] if following.startswith("--") else []
        else:
            pairs.append((key, word))
    named = ((key.rpartition(".")[2].replace("-", "_"), value.strip("'\"")) for key, value in pairs)
    return [(key, value) for key, value in named if not re.search(r"(?i)(token|secret|password|key)$", key)]


def asking_for(path):
    """The values that name this checkpoint or its folder, or that say to resume, to evaluate or what else to do."""
    names = set(path.split("/")[-3:]) - {"", ".", ".."}
    found = set()
    for key, value in given():
        last = value.rstrip("/").rpartition("/")[2].replace("\\", "")
        is_named = last in names and not re.fullmatch(r"[\d.e-]{1,4}", last)
        is_asked = re.fullmatch(_ASKS, key) or ("/" not in value and re.fullmatch(_ASKS, value) and "split" not in key)
        is_idle = value == "0" and re.fullmatch(f"{_LENGTH}|{_TRAINS}", key)
        if is_named or is_idle or (is_asked and value.lower() not in _UNSET):
            found.add((key, last))
    return sorted(found)


def lengths():
    """How long it is to train."""
    return {key: float(value) for key, value in given() if re.fullmatch(_LENGTH, key) and re.fullmatch(_NUMBER, value)}


def apart_from_lengths(run_id):
    left_out = lengths()
    return sorted({(key, value) for key, value in given() if key not in left_out and run_id not in value})


def apart_from_numbers(run_id):
    """Two runs that agree in these are the same kind of work: neither only evaluates the other, or learns from it."""
    words = ((key, re.sub(_NUMBER, "", value)) for key, value in apart_from_lengths(run_id))
    return sorted({(key, word) for key, word in words if word})
