"""Shell code, changed so that the scripts and the Python programs that it starts come from the snapshot."""

import os
import re
from collections.abc import Collection, Iterator

HOOK = "$EXPCOMPILE_CODE/.expcompile"  # the folder with sitecustomize.py and submitted.sh
_NEW_PYTHON_PATH = re.compile(r"(?m)^[ \t]*(?:(?:export|env|\w+=\S*) +)*PYTHONPATH=(?=\S)(?!.*\$\{?PYTHONPATH)")
# The start of a command that runs a script. Comments, here-documents and strings match too, and so are passed over.
_CALL = re.compile(
    r"""(?mx) (?:(?<!\\\n)^|[;&|(]|\{[ ]) [ \t]*
        (?:(?:if|then|elif|else|while|until|do|!|exec|time|nohup|env|srun(?:[ ]+-\S+)*|\w+=[^\s"'(]*) [ ]+)*
        (?:(?P<shell>(?:/usr)?(?:/bin/)?(?:ba|z)?sh(?:[ ]+-[eux]+)*)[ ]+ | (?P<source>source|\.)[ ]+)?
        (?P<file>"[\w./${}-]+"|[\w./${}-]+) (?=$|[\s;&|)])
    | (?<![^\s;])\#.* | (?<!<)<<-?[ ]*["'\\]?(?P<end>[A-Za-z_]\w*)(?s:.*?)^\t*(?P=end)$
    | \\(?s:.) | '[^']*' | "(?:\\(?s:.)|[^"\\])*"
    """
)


def called_files(code: str) -> Iterator[str]:
    """Those that the code gives to `source`, `bash` or `sh`."""
    return (call["file"].strip('"') for call in _CALL.finditer(code) if call["shell"] or call["source"])


def calling_copies(code: str, copied: Collection[str], whole: str = "") -> str:
    """`copied` holds the base names of the snapshot's files, and `whole` the script that `code` is a part of.

    The job looks each file up, since the code may `cd`.
    """

    def redirected(call: re.Match[str]) -> str:
        file = call["file"] or ""
        name = os.path.basename(file.strip('"'))
        is_run = call["shell"] or call["source"] or ("/" in file and name.endswith((".sh", ".bash")))
        is_known = name in copied or (call["shell"] and re.fullmatch(r'"\$[\w{}]+"', file))
        writes_it = rf"(>|\b(tee|sed -i|cp|mv)\b.* ) *\S*{re.escape(name)}"  # and so it is output
        if not (is_run and is_known) or re.search(writes_it, whole or code):
            return call[0]
        return f'{call[0].removesuffix(file)}"$(/bin/sh "{HOOK}/submitted.sh" {file} || echo {file})"'

    return _CALL.sub(redirected, code)


def in_snapshot(script: str, copied: Collection[str], whole: str = "") -> str:
    """As `calling_copies`; and a line that replaces PYTHONPATH keeps the snapshot's folder on it."""
    return _NEW_PYTHON_PATH.sub(rf'\g<0>"{HOOK}":', calling_copies(script, copied, whole))
