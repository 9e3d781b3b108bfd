"""Whatever style a tree is written in, the reader gives the same text back."""

import random

import pytest

from expcompile.errors import Location
from expcompile.yaml.nodes import map_of, to_python
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.writer import inline, to_editable, to_yaml

PIECES = [*"a1 \n\n\t:#-.,[]{}$\"'\\|>*&!%@=~/+é\x85\u2028\xa0", "true", "null", "no", "${x}", "--", "1e3", "..."]


@pytest.mark.parametrize("write", [to_yaml, to_editable, inline])
def test_text_survives(write):
    pick, at = random.Random(0), Location("x")
    for _ in range(2000):
        text = "".join(pick.choices(PIECES, k=pick.randint(0, 5)))
        values = {"a": text, "b": [text, "x"], "c": [{"d": text, "e": []}, [text, " "]]}
        assert to_python(parse_mapping(write(map_of(values, at)), at, [])) == values
