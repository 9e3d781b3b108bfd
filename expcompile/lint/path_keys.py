"""Guessing, from a key's name and its value, whether the program reads a path there or writes one."""

import re
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FOLDERS = _words("dir dirs directory folder folders root dirpath datadir dataroot outdir logdir savedir workdir")
_PLACES = _FOLDERS | _words("path paths file files filepath location")
_NO_PATH = _words(
    "class module import python url uri hub remote repo drop suffix ext extension prefix pattern format template "
    "regex filename subdir subfolder tmp temp"
)
_LOADED = _words("load pretrained resume restore init input inputs from")
_WRITTEN = _words(
    "o out output outputs outdir save savedir log logs logdir logging result results dest destination dst export cache "
    "dump write run work workdir exp experiment tensorboard wandb plot plots report predictions metrics dirpath default"
)
_MODELS = _words("model models ckpt ckpts checkpoint checkpoints")
_DATA = _words("data dataset datasets datamodule datadir dataroot input inputs tokenizer pretrained")
_READ = _LOADED | _MODELS | _DATA | _words(
    "train training val valid validation dev test eval corpus vocab merges annotation annotations ann label labels "
    "image images img manifest c config cfg deepspeed weights teacher adapter embeddings prompt prompts src"
)  # fmt: skip
_WRITING_SECTIONS = _words("output outputs logger loggers logging callbacks profiler wandb export save")
_EXTENSION = re.compile(
    r"[^/.]\.(ckpt|pth?|safetensors|bin|pkl|pickle|np[yz]|h5|hdf5|[ct]sv|jsonl?|txt|ya?ml|toml|parquet|arrow|tar|gz|zst"
    r"|zip|zarr|lmdb|db|tfrecords?|xyz|extxyz|fasta|model|onnx|png|jpe?g|wav|mp4)$"
)
_NO_VALUE = re.compile(r"(?i)|none|null|true|false|auto|last|best|latest|hpc|-|\?{2,3}|[-+\d.e]+|[\w+.-]+:.*")
_FILLED_LATER = re.compile(r"\{\w*(:[^{}]*)?\}|%\d*[dsj]|\$\w|[\x00-\x1f]")


@lru_cache(maxsize=4096)
def _names(key: str) -> tuple[list[str], frozenset[str]]:
    """The words of the key's last name, and those of the sections above it."""
    *above, last = [name for name in key.split(".") if not name.isdecimal() and name != "init_args"] or [""]
    own, around = (
        re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", t).lower()) for t in (last, " ".join(above))
    )
    return own or [""], frozenset(around)


@lru_cache(maxsize=4096)
def role_of(key: str) -> str:
    """`input`, `output`, or nothing."""
    own, around = _names(key)
    if _NO_PATH.intersection(own):
        return ""
    keeps_models = own[-1] in _FOLDERS and _MODELS.intersection(own)
    if (_WRITTEN.intersection(own) or keeps_models or around & _WRITING_SECTIONS) and _LOADED.isdisjoint(own):
        return "output"
    is_in_data = own[-1] in _PLACES and around & (_DATA | {"model"})
    return "input" if not key or _READ.intersection(own) or is_in_data else ""


def is_folder(key: str) -> bool:
    return _names(key)[0][-1] in _FOLDERS


def resumes(key: str) -> bool:
    return bool(re.search(r"(?i)resume|restore|ckpt|checkpoint", key))


def is_path(key: str, text: str) -> bool:
    if _NO_VALUE.fullmatch(text) or _FILLED_LATER.search(text):
        return False
    if not key:  # any other bare argument may as well be an output
        return text.endswith((".yaml", ".yml")) and " " not in text
    if _names(key)[0][-1] in _PLACES:
        return True
    # A library downloads `model: yolo.pt` by that name.
    is_named_model = "/" not in text and _names(key)[0][-1] in ("model", "weights", "name")
    return " " not in text and not is_named_model and bool(re.match(r"\.{0,2}/|~/", text) or _EXTENSION.search(text))


def may_be_on_a_hub(key: str, text: str) -> bool:
    """As `gpt2` and `meta-llama/Llama-3.1-8B` are."""
    is_local = is_folder(key) or _names(key)[0][-1] in ("file", "files") or _EXTENSION.search(text)
    return not is_local and bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", text))
