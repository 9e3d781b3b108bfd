"""Part of a snapshot by expcompile: notes the packages of the job's Python, from the names of their folders."""

import os
import sys


def note_packages():
    """A file for each environment in the run's .packages/, with a line for each package's folder."""
    run = os.environ.get("EXPCOMPILE_SWEEP_DIR") or os.environ.get("EXPCOMPILE_RUN_DIR")
    if not run or not os.path.exists(run + "/record.json"):
        return
    path = run + "/.packages/" + sys.prefix.replace("/", "%")[-200:]
    try:
        places = [entry for entry in sys.path if entry.endswith("-packages") and os.path.isdir(entry)]
        names = [f"{place}/{name}\n" for place in places for name in sorted(os.listdir(place)) if name[-5:] == "-info"]
        data = os.fsencode("".join(names))
        if os.path.exists(path):
            with open(path, "rb") as file:
                if file.read() == data:
                    return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = f"{run}/.packages/.{os.urandom(4).hex()}"
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        pass
