"""Finds the code of every Problem that the source can make. Run it to list them with their places."""

import ast
import re
from pathlib import Path

from expcompile.dry_start.findings import _FIXES as FIXES

ROOT = Path(__file__).parents[2]
MAKERS = ("Problem", "warning", "bad_input")


def literals(node, scope):
    """The strings that a code's expression can be, through conditionals and the function's own variables."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return re.findall(r"^[a-z][a-z0-9-]*$", node.value)  # logging has a `warning` too
    if isinstance(node, ast.IfExp):
        return literals(node.body, scope) + literals(node.orelse, scope)
    if isinstance(node, ast.Name):
        assigned = (n for n in ast.walk(scope) if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == node.id)
        return [text for n in assigned for text in literals(n.value, ast.Pass())]
    return []


def called(call):
    return ast.unparse(call.func).rpartition(".")[2]


def codes_in_source():
    trees = {
        path: ast.parse(path.read_text())
        for folder in ("expcompile", "hydra_plugins")
        for path in (ROOT / folder).rglob("*.py")
    }
    # A function with a parameter named `code` that makes a Problem is a maker too.
    position = dict.fromkeys(MAKERS, 0)
    for function in (n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)):
        names = [argument.arg for argument in function.args.args if argument.arg != "self"]
        calls = [n for n in ast.walk(function) if isinstance(n, ast.Call) and called(n) in MAKERS and n.args]
        if "code" in names and any(ast.unparse(call.args[0]) == "code" for call in calls):
            position[function.name] = names.index("code")
    found = {}
    for path, tree in trees.items():
        for call in (n for n in ast.walk(tree) if isinstance(n, ast.Call)):
            given = [k.value for k in call.keywords if k.arg == "code" and called(call) in (*position, "_replace")]
            given += call.args[position[called(call)] :][:1] if called(call) in position else []
            for code in (code for node in given for code in literals(node, tree)):
                found.setdefault(code, []).append(f"{path.relative_to(ROOT)}:{call.lineno}")
    for path in (ROOT / "expcompile/dry_start/probe").glob("*.py"):  # it runs in the job's Python, and sends text
        texts = (node.value for node in ast.walk(trees[path]) if isinstance(node, ast.Constant))
        for code in FIXES.keys() & texts:
            found.setdefault(code, []).append(str(path.relative_to(ROOT)))
    for path in (path for path in (ROOT / "templates").rglob("*") if path.suffix in (".sh", ".j2")):
        for code in re.findall(r"(?m)(?:^|[|&;{)]|then|else) *report ([a-z][a-z-]+) [\"'{]", path.read_text()):
            found.setdefault(code, []).append(str(path.relative_to(ROOT)))
    return found


if __name__ == "__main__":
    for code, places in sorted(codes_in_source().items()):
        print(code, *places[:3])
