"""Pieces of the sentences that users read."""

import sys


def say(message: str) -> None:
    print(f"expcompile: {message}", file=sys.stderr)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """With a blank for each character that would end the line or drive a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def path_to_paste(path: str) -> str:
    """One word for the shell, which no command takes for an option."""
    import shlex

    return shlex.quote(f"./{path}" if path.startswith(("-", "~", "=")) and path != "-" else path)
