"""Part of a snapshot by expcompile: what a program's values say about a checkpoint that other work has written."""

import os
import re
import sys

import expcompile_task as task

_ASKS = r".*(resum|restore|continu).*|ckpt_path|(eval|evaluate|test|predict|inference|sample|generate)(_only)?"
_LENGTH = r"(max_|num_|n_|total_)?(train_|training_)?(epochs?|steps?|iters?|iterations|updates)|until"
_UNSET = ("", "null", "none", "false", "no", "0", "~")


def given():
    """Each value of the config and the arguments, with the last name of its key. A bare flag is true."""
    config = task.read(task.folder() + "/hydra_config.yaml")
    pairs = re.findall(r"(?m)^[ -]*(?:\"?([\w.-]+)\"?: )?(.*[^:\n])$", config)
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
    """The values that name this checkpoint or its folder, or that say to resume or to evaluate."""
    names = set(path.split("/")[-3:]) - {"", ".", ".."}
    found = set()
    for key, value in given():
        last = value.rstrip("/").rpartition("/")[2].replace("\\", "")
        is_named = last in names and not re.fullmatch(r"[\d.e-]{1,4}", last)
        is_asked = re.fullmatch(_ASKS, key) or ("/" not in value and re.fullmatch(_ASKS, value) and "split" not in key)
        if is_named or (is_asked and value.lower() not in _UNSET):
            found.add((key, last))
    return sorted(found)


def lengths():
    """How long it is to train."""
    return {key: float(value) for key, value in given() if re.fullmatch(_LENGTH, key) and _is_number(value)}


def _is_number(text):
    return re.fullmatch(r"\d+\.?\d*(e\d+)?", text)


def apart_from_lengths(run_id):
    left_out = lengths()
    return sorted({(key, value) for key, value in given() if key not in left_out and run_id not in value})
