"""Pieces of the sentences that users read."""

from __future__ import annotations


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """With a blank for each character that would end the line or drive a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
