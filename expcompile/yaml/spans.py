"""Where each value stands in a YAML text, for editing it in place."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import yaml

from expcompile.errors import bad_input


class Span(NamedTuple):
    """Where a value stands in the text. A mapping or list also has the span of each key and of its value."""

    start: int
    end: int
    entries: "dict[str, tuple[Span, Span]] | None" = None
    is_block: bool = False


def spans(text: str) -> Span:
    events = islice(yaml.parse(text, yaml.SafeLoader), 2, None)  # past the stream's and the document's start
    try:
        return _span(next(events), events)
    except yaml.YAMLError as error:
        raise bad_input("syntax", f"broken YAML: {error}") from None


def _span(first: Any, events: Iterator[Any]) -> Span:
    start = first.start_mark.index
    if type(first) in (yaml.ScalarEvent, yaml.AliasEvent):
        return Span(start, first.end_mark.index)
    names, parts = [], []
    while type(event := next(events)) not in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
        names.append(getattr(event, "value", ""))
        parts.append(_span(event, events))
    is_block, is_mapping = not first.flow_style, isinstance(first, yaml.MappingStartEvent)
    if is_mapping:
        entries = {names[i]: (parts[i], parts[i + 1]) for i in range(0, len(parts), 2)}
    else:
        entries = {str(i): (part, part) for i, part in enumerate(parts)}
    end = parts[-1].end if is_block else event.end_mark.index
    return Span(start, end, entries, is_block)
