"""One cell's value as a name, a number or a matrix, however a program or a spreadsheet spelled it."""

import json
import math
import re
import reprlib
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

MAX_COUNT = 10**14  # tens of thousands of these still add up within 64 bits
MAX_NUMBER = 10**20
SPREADSHEET_CELL = 32_767

_BLANKS = {"", "nan", "null", "none", "na", "n/a", "#n/a", "<na>", "\\n"}
_PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([,.'’ \xa0\u202f])\d{2,3}(?:\2\d{2,3})*(?<=\d{3}))([.,]\d+)?")
_ONE_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_NUMPY_WORDS = re.compile(r"(?:np\.\w{1,9}|array|list)\(|,? ?dtype=\w+|\)")


class CellError(ValueError):
    """What is wrong with a cell, worded to follow the column's name."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 32 and value.strip().lower() in _BLANKS
    return value is None or (isinstance(value, float) and math.isnan(value))


def name(value: Any) -> str:
    """A host or a process. `7`, `7.0` and `"7"` are the same one."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise CellError(f"is {_shown(value)}, which is not a name")
    text = str(value).strip()
    if re.search("[\ud800-\udfff]", text):
        raise CellError(f"is {_shown(value)}, which is not UTF-8", "Save the file as UTF-8.")
    if _CONTROL.search(text):
        raise CellError(f"is {_shown(value)}, which holds a control character")
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def process(value: Any, any_locale: bool) -> str:
    """A process id. It is only compared, so it need not be a number."""
    try:
        return str(whole(value, any_locale))
    except CellError:
        if not isinstance(value, str) or is_blank(value) or value.startswith("#"):  # as in #REF!
            raise
        return name(value)


def whole(value: Any, any_locale: bool) -> int:
    exact = _number(value, any_locale)
    if exact != int(exact):
        raise CellError(f"is {_shown(value)}, which is not a whole number")
    return int(exact)


def nanoseconds(value: Any, any_locale: bool) -> int:
    return round(_number(value, any_locale))


def _number(value: Any, any_locale: bool) -> int | float | Decimal:
    # Text goes through Decimal, since a float cannot hold today's date in nanoseconds.
    exact = _read_number(value.strip(), any_locale) if isinstance(value, str) else value
    if isinstance(exact, np.integer | np.floating):
        exact = exact.item()
    if isinstance(exact, bool) or not isinstance(exact, int | float | Decimal) or exact != exact:
        raise CellError(f"is {_shown(value)}, which is not a number")
    if not -MAX_NUMBER < exact < MAX_NUMBER:
        raise CellError(f"is {_shown(value)}, which is too large")
    return exact


def _read_number(text: str, any_locale: bool) -> Decimal | None:
    """`any_locale` is for tables with semicolons or tabs, where a comma may be the decimal mark."""
    if len(text) > 64:
        return None
    text = text.removeprefix("'").replace("−", "-")
    if any_locale and _ONE_MARK.fullmatch(text):
        raise CellError(
            f"is {text!r}, whose mark may be a decimal point or a thousands separator",
            "Save the column as plain whole numbers.",
        )
    if _PLAIN.fullmatch(text):
        return Decimal(text)
    if grouped := _GROUPED.fullmatch(text):
        digits, separator, fraction = grouped.groups(default="")
        if not fraction.startswith(separator):
            return Decimal(digits.replace(separator, "") + fraction.replace(",", "."))
    text = text.replace(",", ".")
    return Decimal(text) if _PLAIN.fullmatch(text) else None


def matrix(value: Any) -> Ints:
    """A new `[layer][item]` array of whole numbers."""
    if isinstance(value, str):
        value = _read_matrix(value.strip())
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.size and value.dtype.kind in "iuf":
        return _whole_numbers(value)
    layers = _as_list(value)
    if layers is None:
        raise CellError(f"has the wrong shape: {_shown(value)} is not a list of layers")
    if set(map(type, layers)) != {list}:
        layers = [_as_list(layer) for layer in layers]
        if not layers or None in layers:
            raise CellError(f"has the wrong shape: {_shown(value)} does not hold one list for each layer")
    width = len(layers[0])
    if set(map(len, layers)) != {width}:
        odd = next(index for index, layer in enumerate(layers) if len(layer) != width)
        raise CellError(f"has the wrong shape: layer {odd} has length {len(layers[odd])} and layer 0 {width}")
    if not width:
        raise CellError("has the wrong shape: its layers are empty")
    items = list(chain.from_iterable(layers))
    kinds = set(map(type, items))
    if not kinds <= {int, float}:  # numpy would take True for a number
        items = [_item(item, index // width) for index, item in enumerate(items)]
    try:
        flat = np.fromiter(items, np.int64 if kinds == {int} else np.float64, len(items))
    except OverflowError:
        raise CellError(f"holds a number past the limit of {MAX_COUNT:.0e}") from None
    return _whole_numbers(flat.reshape(-1, width))


def _as_list(value: Any) -> list[Any] | None:
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple) else None


def _item(item: Any, layer: int) -> float:
    if isinstance(item, list | tuple | np.ndarray):
        raise CellError("has the wrong shape: it has more than two dimensions")
    if isinstance(item, str) and _PLAIN.fullmatch(item):  # some JSON writers quote 64-bit integers
        return float(item)
    if isinstance(item, bool) or not isinstance(item, int | float | np.integer | np.floating):
        raise CellError(f"holds {_shown(item)} in layer {layer}, which is not a number")
    return float(min(max(item, -MAX_NUMBER), MAX_NUMBER) if isinstance(item, int) else item)


def _whole_numbers(array: NDArray[Any]) -> Ints:
    if array.dtype.kind == "f" and (broken := array != np.floor(array)).any():
        layer, item = np.argwhere(broken)[0]
        raise CellError(f"holds {array[layer, item]} in layer {layer}, which is not a whole number")
    if array.max().item() > MAX_COUNT or array.min().item() < -MAX_COUNT:
        raise CellError(f"holds a number past the limit of {MAX_COUNT:.0e}")
    return array.astype(np.int64)


def _read_matrix(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    if "..." in text:
        raise CellError("was shortened with `...` when it was saved", "Write arrays with `.tolist()`.")
    # DataFrame.to_csv writes a cell's repr: `[[1 2]\n [3 4]]` or `[array([1., 2.]) array([3., 4.])]`.
    spaced = " ".join(text.split())
    bare = _NUMPY_WORDS.sub("", spaced) if text.startswith("[") else spaced.translate({40: "[", 41: "]"})
    bare = re.sub(r"(?<=\d)\.(?!\d)", "", bare)
    bare = re.sub(r"(?<=[\d\]]) (?=[-\d\[])", ",", bare).replace(",]", "]")
    try:
        return json.loads(bare)
    except (ValueError, RecursionError):
        cut = len(text) == SPREADSHEET_CELL
        fix = f"A spreadsheet cut this cell at {SPREADSHEET_CELL:,} characters: use the original file."
        raise CellError(f"is {_shown(text)}, which is not a list of lists", fix if cut else "") from None


def _shown(value: Any) -> str:
    text = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."
