"""What an import has to say about the script's lines."""

from expcompile.errors import Location, Problem, warning
from expcompile.phrases import one_line


class Untranslatable(Exception):
    """The launch means something that the `launch` keys cannot say. The message gives the reason."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


class Report:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = text.split("\n")
        self.problems: list[Problem] = []
        self.inlined: set[str] = set()  # variables whose values went into settings, and that the script did not export
        self._left_out: dict[str, set[int]] = {}

    def at(self, line: int) -> Location:
        return Location(self.file, line, source=self.lines[line - 1] if 0 < line <= len(self.lines) else "")

    def warn(self, code: str, line: int, message: str, fix: str = "") -> None:
        self.problems.append(warning(code, message, self.at(line), fix))

    def lose(self, lines: range, message: str, fix: str = "") -> None:
        """The experiment will not do what these lines did."""
        self.warn("import-left-out", lines[0], message, fix)
        self._left_out.setdefault("Not translated", set()).update(lines)

    def replace(self, lines: range) -> None:
        """The compiled script does the work of these lines in its own way."""
        self._left_out.setdefault("Dropped, since the compiled script does this itself", set()).update(lines)

    def comments(self) -> str:
        """The lines that were left out, for the end of the experiment file."""
        text = ""
        for title, numbers in sorted(self._left_out.items(), reverse=True):
            text += f"\n# {title}:\n"
            text += "".join(comment(f"{n:4} | {self.lines[n - 1]}") for n in sorted(numbers))
        if self.inlined:
            text += f"\n# Written into the settings above: {', '.join(sorted(self.inlined))}.\n"
            text += "# If you export such a name when you submit, the program gets your value, not the script's.\n"
        return text


def comment(text: str) -> str:
    """YAML refuses control characters even in a comment, and ends a line at some others."""
    return f"# {one_line(text).rstrip()}\n"
