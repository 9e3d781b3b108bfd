"""Most modules are imported only by the command that needs them, so a Python that cannot load one would go unseen."""

import importlib
import pkgutil
import sys

import pytest
from project import ROOT, sh

import expcompile

EXTRAS = {"numpy", "optuna", "pandas", "pyarrow", "psutil", "streamlit", "tree_sitter", "tree_sitter_bash"}


@pytest.mark.each_python
def test_every_module_imports_or_lacks_only_an_extra():
    names = [module.name for module in pkgutil.walk_packages(expcompile.__path__, "expcompile.")]
    names = [name for name in names if not name.startswith(("expcompile.__main__", "expcompile.ui."))]  # they run
    assert len(names) > 100
    for name in names:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            assert error.name in EXTRAS, name


@pytest.mark.each_python
def test_so_does_every_module_of_a_snapshot():
    """Some load only in a program that imports PyTorch, which CI has for one Python."""
    folder = ROOT / "templates/snapshot"
    names = [path.stem for path in folder.glob("expcompile_*.py")]
    sh(sys.executable, "-B", "-W", "error", "-c", f"import {', '.join(names)}", cwd=folder)
