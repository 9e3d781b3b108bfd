"""Whether what went wrong here would certainly go wrong in the job."""

from __future__ import annotations

import ast
import re
import sys
import traceback
from typing import Any

from . import report, sources

# What a node with a GPU has, and a login node may lack.
NEEDS_GPU = r"(?i)cuda|nvidia|nvml|nccl|cudnn|cublas|rocm|\bhip\b|libamd|ascend|\bnpu\b|\bgpus?\b|driver|\.so\b|GLIBC"


def own_lines(error: BaseException) -> list[tuple[str, int]]:
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return [(file, line) for file, line in lines if sources.is_own(file)]


def why_unsure(error: BaseException) -> str:
    """Nothing, if the job would meet this error too."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if any(re.search(NEEDS_GPU, str(cause)) and not _is_plain(cause) for cause in causes):
        return "it may need a GPU or a compute node's libraries"
    if not (_is_plain(error) or isinstance(error, (SyntaxError, NameError))):
        return "the job may have what it lacks here"
    branches: tuple[type, ...] = (ast.If, ast.While, ast.For, getattr(ast, "Match", ast.If))
    branches += () if all(map(_is_plain, causes)) else (ast.ExceptHandler,)
    holders = (node for place in own_lines(error) for node in sources.around(*place))
    if any(isinstance(node, branches) and not sources.is_guard(node) for node in holders):
        return "the job may take another branch"
    return ""


def _is_plain(error: BaseException) -> bool:
    """A module that is not installed, or a name that it lacks, unless a GPU's library makes its names as it loads."""
    if isinstance(error, ModuleNotFoundError):
        return bool(error.name) and str(error).startswith("No module named")
    named = re.match(r"cannot import name \S+ from (partially initialized module )?'([\w.]+)'", str(error))
    gpu_libraries = r"vllm|triton|bitsandbytes|apex|flash_attn|xformers|transformer_engine|cupy|torch_npu|.*(cuda|_C\b)"
    return isinstance(error, ImportError) and bool(named and not re.match(gpu_libraries, named[2]))


def describe(error: BaseException) -> tuple[str, str, dict[str, Any]]:
    """Its code, its message, and where it is."""
    file, line = (own_lines(error) or [("", 0)])[-1]
    where: dict[str, Any] = {"file": file, "line": line}
    if isinstance(error, SyntaxError):
        where = {"file": error.filename or file, "line": error.lineno or 1, "column": error.offset or 0}
        return "python-syntax", f"Python {sys.version_info[0]}.{sys.version_info[1]}: {error.msg}", where
    if isinstance(error, ModuleNotFoundError) and error.name:
        return "missing-import", no_module(error.name), {**where, "module": error.name}
    if isinstance(error, ImportError) and (
        named := re.match(r"cannot import name '(\w+)' from '([\w.]+)'", str(error))
    ):
        where.update(word=named[1], choices=public_names(sys.modules.get(named[2])))
        return "missing-import", f"the module `{named[2]}` has no `{named[1]}`", where
    return "missing-import" if isinstance(error, ImportError) else "app-failed", report.summary(error), where


def no_module(name: str) -> str:
    return f"there is no module `{name}` for {sys.executable}"


def public_names(holder: object) -> list[str]:
    return [name for name in dir(holder) if not name.startswith("_")]


def report_failure(error: BaseException, doubt: str = "", level: str = "note") -> None:
    code, message, where = describe(error)
    if doubt := doubt or why_unsure(error):
        report.found(level, code, f"the dry start ended early, and {doubt}: {message}", **where)
    else:
        report.found("error", code, message, **where)
