"""The files that the command leaves: the arrays and the page."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import numpy as np

from expcompile.errors import UsageError
from expcompile.experts import report
from expcompile.experts.analysis import Analysis

_DERIVED = ("expert_map", "expert_load", "rank_load", "expert_imbalance", "rank_imbalance")


def arrays(analysis: Analysis) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, instance in analysis.instances.items():
        # Keys become paths in a zip file, and a host may be called anything.
        key = quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")
        found[f"ranks/{key}"] = np.array(instance.ranks, np.int64)
        found[f"time_stamp/{key}"] = np.array(instance.time_stamp)
        for index, period in enumerate(instance.periods):
            for position, counts in enumerate(period.hot):
                found[f"expert_hot/{key}/{index}/{position}"] = counts
            for kind in _DERIVED:
                if (values := getattr(period, kind)) is not None:
                    found[f"{kind}/{key}/{index}"] = values
    return found


def write(analysis: Analysis, folder: Path) -> dict[str, Path]:
    paths = {"report": folder / "experts.html", "arrays": folder / "experts.npz"}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=folder) as draft:  # so that no reader sees half a file
            np.savez(Path(draft, "experts.npz"), **arrays(analysis))  # compressing would take longer than all the rest
            Path(draft, "experts.html").write_text(report.render(analysis), "utf-8", "replace")
            for path in paths.values():
                Path(draft, path.name).replace(path)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write to {folder}: {cause}. Choose another folder with -o.") from None
    return paths
