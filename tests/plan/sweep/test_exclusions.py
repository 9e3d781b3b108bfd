"""`launch.sweep.exclude`, at sizes where looking at each entry for each point would not do."""

import itertools
import random
import sys

import expcompile


def points(grid, exclude):
    file = {"launch": {"script": "train.py", "sweep": {"grid": grid, "exclude": exclude}}, **dict.fromkeys(grid, 0)}
    return list(expcompile.load(file).points().values())


def calls_made(work):
    """A measure of work that the machine's load does not change."""
    count = itertools.count()
    sys.setprofile(lambda *_: next(count))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(count)


def test_the_work_grows_with_the_points_plus_the_entries(project):
    def sweep(size):
        return lambda: points({"a": list(range(size)), "b": [0, 1, 2]}, [{"a": a, "b": 1} for a in range(size)])

    sweep(1)()
    assert calls_made(sweep(400)) < 5 * calls_made(sweep(100))


def test_short_and_long_lists_leave_out_the_same_as_a_plain_loop(project):
    pick, grid = random.Random(0), {key: list(range(14)) for key in "abc"}
    exclude = [{key: pick.sample(range(14), size) for key in keys} for keys, size in (("abc", 11), ("ab", 3), ("c", 1))]
    exclude.append({"a": 2.0})
    kept = [
        " ".join(f"{key}={value}" for key, value in point.items())
        for point in (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
        if point["a"] != 2 and not any(all(point[key] in rule[key] for key in rule) for rule in exclude[:3])
    ]
    assert points(grid, exclude) == kept
