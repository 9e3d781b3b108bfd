"""Shell code, changed so that the scripts and the Python programs that it starts come from the snapshot.

Each snapshot holds this file too, for the commands that Python starts. There it runs under the job's Python.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

HOOK = "$EXPCOMPILE_CODE/.expcompile"  # the folder with sitecustomize.py and submitted.sh
_NEW_PYTHON_PATH = r"(?m)^[ \t]*(?:(?:export|env|\w+=\S*) +)*PYTHONPATH=(?=\S)(?!.*\$\{?PYTHONPATH)"
# The start of a command that runs a script. Comments, here-documents and strings match too, and so are passed over.
_CALL = r"""(?mx) (?:(?<!\\\n)^|[;&|(]|\{[ ]) [ \t]*
        (?:(?: if|then|elif|else|while|until|do|!|exec|time|nohup|\w+=[^\s"'(]* | timeout[ ]+"?\$[\w{}]+"?
            | (?:/usr/bin/)?(?:env|srun|mpirun|timeout|xargs|nice|ionice|stdbuf|setsid|taskset|numactl)
              (?:[ ]+[-\d{%][^\s;&|]*)* ) [ ]+)*
        (?: (?:[\w/]*/)?(?:ba|z)?sh(?:[ ]+-[eulx]+)*[ ]+-[eulx]*c[ ]+(?P<text>'[^']*'|"[^"\\]*")
        | (?:(?P<shell>(?:[\w/]*/)?(?:(?:ba|z)?sh(?:[ ]+-[eulx]+)*|Rscript|julia|perl))[ ]+
            | (?P<source>source|\.)[ ]+)?
          (?P<file>"[\w./${}-]+"|[\w./${}-]+) (?=$|[\s;&|)]) )
    | (?<![^\s;])\#.* | (?<!<)<<-?[ ]*["'\\]?(?P<end>[A-Za-z_]\w*)(?s:.*?)^\t*(?P=end)$
    | \\(?s:.) | '[^']*' | "(?:\\(?s:.)|[^"\\])*"
    """
_WRITES = r"""(?mx) (?: >[ ]* | (?:\btee(?:[ ]-a)?|[ ]-o|--out(?:put)?(?:[-_](?:file|path))?)[ =]+
        | \b(?:sed[ ]-i|yq[ ]-i|cp|mv)\b[^\n#]*?[ ](?=\S+[ ]*(?:$|[;&|])) )
    ["']?([\w./-]+\.\w+)(?![^\s"';&|)])"""


def called_files(code: str) -> Iterator[str]:
    """Those that the code gives to `source`, a shell or another interpreter."""
    return (call["file"].strip('"') for call in re.finditer(_CALL, code) if call["shell"] or call["source"])


def written_files(code: str) -> list[str]:
    """Those that the code plainly writes, and names without a variable."""
    return re.findall(_WRITES, code)


def _is_run(call: re.Match[str]) -> bool:
    file = (call["file"] or "").strip('"')
    return bool(call["shell"] or call["source"] or ("/" in file and file.endswith((".sh", ".bash"))))


def script_among(words: list[str]) -> tuple[int | None, bool]:
    """Which word of a command is the script that it runs, and whether that word is code, as after `bash -c`."""
    plain = (re.sub(r"[^\w./={}%-]", "_", item) or "_" for item in words[:40])
    text = re.sub(r"( -[eulx]*c) \S+", r"\1 ''", " ".join(plain))
    call = re.match(_CALL, text)
    if not call or not (call["text"] or _is_run(call)):
        return None, False
    return call[0].count(" "), bool(call["text"])


def calling_copies(code: str, copied: Collection[str], whole: str = "", is_quoted: bool = False) -> str:
    """`copied` holds the base names of the snapshot's files, and `whole` the script that `code` is a part of.

    The job looks each file up, since the code may `cd`. With `is_quoted`, the code stands in double quotes.
    """

    def redirected(call: re.Match[str]) -> str:
        if call["text"] and not is_quoted:
            quote, text = call["text"][0], call["text"][1:-1]
            inner = calling_copies(text, copied, whole or code, quote == '"')
            return call[0][: -len(text) - 1] + inner + quote
        file = call["file"] or ""
        name = os.path.basename(file.strip('"'))
        is_known = name in copied or (call["shell"] and re.fullmatch(r'"\$[\w{}]+"', file))
        writes_it = rf"(>|\b(tee|sed -i|cp|mv)\b.* ) *\S*{re.escape(name)}"  # and so it is output
        if not (_is_run(call) and is_known) or re.search(writes_it, whole or code):
            return call[0]
        lookup = f'"$(/bin/sh "{HOOK}/submitted.sh" {{0}} || echo {{0}})"'
        return call[0][: -len(file)] + (re.sub(r'["$]', r"\\\g<0>", lookup) if is_quoted else lookup).format(file)

    return re.sub(_CALL, redirected, code)


def keeping_hook(code: str) -> str:
    """A line that replaces PYTHONPATH keeps the snapshot's folder on it."""
    return re.sub(_NEW_PYTHON_PATH, rf'\g<0>"{HOOK}":', code)


def in_snapshot(script: str, copied: Collection[str], whole: str = "") -> str:
    return keeping_hook(calling_copies(script, copied, whole))
