"""Leaving some of a command's variables to be filled later than the rest: in a rank, or in a container."""

from collections.abc import Collection
from itertools import groupby

from expcompile.yaml.words import Expression, Part, Var, Word, shown, word, words


def deferred(command: list[Word], names: Collection[str], takes_more: bool = False) -> list[Word]:
    """`command`, with the variables in `names` and any expression left to a bash that then becomes it.

    That bash gets everything else as its arguments, so its code holds none of the user's text.
    """

    def is_late(part: Part) -> bool:
        return isinstance(part, Expression) or (isinstance(part, Var) and part.name in names)

    if not any(is_late(part) for item in command for part in item):
        return command
    code: list[str] = []
    arguments: list[Word] = []

    def piece(late: bool, parts: Word) -> str:
        if late:
            return shown(parts)
        arguments.append(parts)
        return f"${{{len(arguments)}}}"

    for has_late, items in groupby(command, lambda item: any(map(is_late, item))):
        if has_late:
            code += ["".join(piece(late, tuple(parts)) for late, parts in groupby(item, is_late)) for item in items]
        else:
            first = len(arguments) + 1
            arguments += items
            code.append(f"${{@:{first}:{len(arguments) - first + 1}}}")
    code += [f"${{@:{len(arguments) + 1}}}"] * takes_more
    return [*words("bash", "-c"), word("exec ", " ".join(f'"{item}"' for item in code)), word("bash"), *arguments]
