"""The Results view and the offline page, in a real browser."""

import pytest
from browsing import choose, download, expect, one, reads

from expcompile import read_results

pytestmark = pytest.mark.browser

NAME = "</script><img src=x onload=alert(1)> **b**"
PROGRAM = f"""
import os, sys
lr, seed = map(float, sys.argv[1:])
with open(os.environ["EXPCOMPILE_RUN_DIR"] + "/metrics.csv", "w") as file:
    print("step,loss,{NAME}", file=file)
    for step in range(5):
        print(step, abs(1 - step * lr) + seed, -step, sep=",", file=file)
"""


def sweep(project):
    project.write("fit.py", PROGRAM)
    launch = "script: fit.py, config_style: none, args: ['${lr}', '${seed}'], num_gpus: 0"
    project.write("x.yaml", f"launch: {{{launch}, local: {{constrain_total: false}}}}\nlr: 0\nseed: 0")
    project.quick("run", "x.yaml", "--detach", "-m", "lr=0.125,0.25", "seed=0,1")
    project.quick("wait")


def test_the_offline_page_draws_bands_and_dots(project, page):
    sweep(project)
    project.quick("results", "--metric", "loss", "--metric", NAME, "--min", "--over", "seed", "--html", "r.html")
    page.goto((project.path / "r.html").as_uri())
    assert page.locator("tbody tr").first.inner_text().split()[:7] == [
        "1",
        "0.25",
        "COMPLETED",
        "2",
        "0.5",
        "±",
        "0.71",
    ]
    assert page.locator("#curves .band").count() == 2
    winner, other = (page.locator(f'#settings [data-row="{row}"] circle').bounding_box() for row in (0, 1))
    assert winner["x"] > other["x"] and winner["y"] > other["y"]  # a higher rate, and a lower loss
    page.locator("tbody tr").last.hover()
    assert page.inner_text("#pointed") == "lr=0.125" and page.locator("#curves .pointed").count() == 1

    page.select_option("#metric", NAME)
    assert page.locator("#curves .line").count() == 2 and not page.locator("img").count()
    page.check("#log")  # its values are all negative
    assert "no curve" in page.inner_text("#curves")


def test_the_view_has_the_numbers_of_the_command(project, serve, page):
    sweep(project)
    page.goto(f"{serve().url}results")
    reads(one(page.locator(".st-key-winner code")), "lr=0.25 seed=0")
    choose(page, "Average over", "seed")
    page.keyboard.press("Escape")
    reads(page.locator(".st-key-winner code").last, "lr=0.25")
    results = read_results(metric=["loss", NAME], goal="min", over="seed")
    expect(page.locator("canvas td")).to_have_text([cell for row in results.texts()[1:] for cell in row])
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(2)
    assert download(page, "results.csv").read_bytes().decode() == results.to_csv()
    assert not page.locator('img[src="x"]').count()
