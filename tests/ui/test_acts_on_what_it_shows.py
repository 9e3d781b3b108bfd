"""A click acts on what the page shows at that moment. These tests share a server and a browser."""

import contextlib
import os

import pytest
from browsing import (
    appears,
    box,
    choose,
    click,
    code,
    dialog,
    download,
    editor,
    enter,
    expect,
    field,
    holds,
    named,
    one,
    open_file,
    reads,
    shows,
)
from project import until

import expcompile

pytestmark = pytest.mark.browser

BLOCKS = "##### setup\n#####\n##### loop\nfor a in 1; do\n#####\n##### main\necho $a\n#####\n#####\ndone\n#####\n"


def start(name, *stages, shell="sleep 600", **launch):
    work = {"stages": list(stages)} if stages else {"command": ["bash", "-c", shell]}
    return expcompile.load({"name": name, "launch": {"num_gpus": 0, **work, **launch}}).start("local")


def state(served, run):
    return served.project.status(run.folder)["state"]


def click_row(page, number):
    one(page.get_by_test_id("stDataFrame")).click(position={"x": 40, "y": 46 + 28 * number})


def shot(page, name):
    if folder := os.environ.get("EXPCOMPILE_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_the_selection_follows_its_run_and_each_tab_has_its_own(served, page):
    older = start("older")
    page.goto(served.server.url + "runs")
    reads(box(page, "info"), "older: RUNNING")
    click_row(page, 0)
    newer = start("newer")
    reads(page.get_by_test_id("glide-cell-0-0"), "newer")
    second = page.context.new_page()
    second.goto(page.url)
    reads(box(second, "info"), "older: RUNNING")

    click_row(page, 0)
    reads(box(page, "info"), "newer: RUNNING")
    page.locator('[class*="st-key-Cancel-"][class*="newer"] button').first.click()
    shows(dialog(page), f"Cancel {newer.id} (RUNNING")
    shot(page, "cancel")
    click(page, "Cancel the run")
    shows(box(page, "warning"), "newer: CANCELLED")
    assert [state(served, run) for run in (older, newer)] == ["RUNNING", "CANCELLED"]
    reads(second.get_by_test_id("glide-cell-1-0"), "CANCELLED")
    reads(box(second, "info"), "older: RUNNING")
    second.close()
    choose(page, "Run", older.id)
    reads(box(page, "info"), "older: RUNNING")
    click_row(page, 0)
    shows(box(page, "warning"), "newer: CANCELLED")


def test_cancel_stops_a_run_that_was_retried_while_the_dialog_was_open(served, page):
    run = start("again")
    page.goto(served.server.url + "runs")
    click(page, "Cancel…")
    appears(dialog(page))
    run.cancel()
    run.wait()
    run.retry()
    until(lambda: state(served, run) == "RUNNING")
    click(page, "Cancel the run")
    shows(box(page, "warning"), "again: CANCELLED")


def test_the_chosen_log_stays_while_others_appear(served, page):
    run = start("ranks", shell="echo whole; sleep 600")
    served.project.write(run.path / "ranks" / "1.out", "from rank one")
    page.goto(served.server.url + "runs")
    shows(code(page), "whole")
    choose(page, "Log", "ranks/1.out")
    shows(code(page), "from rank one")
    served.project.write(run.path / "ranks" / "0.out", "from rank zero")
    served.project.write(run.path / "ranks" / "1.out", "more from rank one")
    shows(code(page), "more from rank one")


def test_a_skipped_stage_is_shown_as_skipped_and_a_running_pipeline_offers_no_retry(served, page):
    served.project.write("there", "")
    shard = "[ $0 = 1 ] || exit 1; sleep 600"
    run = start(
        "stages",
        {"name": "prepare", "command": ["false"], "creates": ["there"]},
        {"name": "train", "command": ["bash", "-c", shard, "${worker:id}"], "workers": 2},
    )
    page.goto(served.server.url + "runs")
    one(page.get_by_title("prepare: SKIPPED")).click()
    appears(page.get_by_text("prepare: SKIPPED: there is"))
    shows(page.get_by_test_id("glide-cell-6-0"), "1 skipped, 1 failed, 1 running")
    expect(named(page, "Retry…").first).to_be_disabled()
    shot(page, "skipped")

    click(page, "Cancel…")
    appears(dialog(page))
    run.cancel()
    run.wait()
    click(page, "Cancel the run")
    appears(page.get_by_text("There was nothing to cancel"))
    run.retry()
    expect(page.get_by_text("There was nothing to cancel")).to_have_count(0)


def test_a_download_holds_the_value_that_was_only_typed(served, page):
    served.project.write("a.yaml", "launch: {num_gpus: 0}\nlr: 1\n")
    open_file(page, served.server.url, "a.yaml")
    shows(code(page), "#SBATCH")
    field(page, "Time limit").fill("1:30")
    assert "#SBATCH --time=1:30\n" in download(page, "submit.sh").read_text()
    field(page, "Nodes").fill("3")
    assert "#SBATCH --nodes=3\n" in download(page, "submit.sh").read_text()
    editor(page).fill(editor(page).input_value().replace("num_nodes: 3", "num_nodes: 4"))
    assert "#SBATCH --nodes=4\n" in download(page, "submit.sh").read_text()
    holds(page, "Nodes", "4")
    shot(page, "compose")

    enter(page, "Nodes", "1")
    enter(page, "Add a key to sweep", "lr=[1e-3 1e-2]")
    appears(page.get_by_text("2 points"))
    click(page, "Share a machine", "link")
    field(page, "min_free_mb").fill("1234")
    assert "=1234" in download(page, "script.sh").read_text()

    click(page, "A block script", "radio")
    field(page, "Block script").fill("for a in 1 2; do\n  python train.py\ndone\n")
    shows(box(page, "error"), "blocks.sh:1:")
    shows(code(page), "##### main")
    shot(page, "share")
    field(page, "Block script").fill(BLOCKS)
    shows(code(page), "echo $a")
    field(page, "Block script").fill(BLOCKS.replace("echo $a", "echo typed $a"))
    assert "echo typed $a" in download(page, "script.sh").read_text()


def test_a_tab_from_before_a_restart_is_told_to_open_the_new_address(served, page):
    """After a restart the tab's token is a stale one, so its requests are sent on with such a token."""
    token, sockets, is_stale = served.server.token, [], False
    page = page.context.new_page()  # a route lasts as long as its tab

    def connect(socket):
        sockets.append(socket)
        socket.close() if is_stale else socket.connect_to_server()

    page.route_web_socket("**/_stcore/stream", connect)
    page.goto(served.server.url)
    appears(page.get_by_text("Start from"))
    is_stale = True
    page.route("**/_stcore/*", lambda route: route.continue_(url=route.request.url.replace(token, token[::-1])))
    with contextlib.suppress(Exception):
        sockets[0].close()
    shows(dialog(page), "Open the whole address that `expcompile ui` printed")
    shot(page, "restart")


def test_resume_keeps_the_runs_overrides_under_those_that_are_typed(served, page):
    text = "launch: {num_gpus: 0, command: [bash, -c, 'echo $0 $1 >>ran', '${a}', '${b}']}\na: 1\nb: 1"
    run = expcompile.load(served.project.write("resumed.yaml", text), ["a=2"]).start("local")
    run.wait()
    page.goto(served.server.url + "runs")
    click(page, "Resume…")
    shows(dialog(page), "already finished")
    field(page, "New overrides").fill("'b=x y'")  # with no Enter
    button = one(named(page, "Resume the run"))
    summary = dialog(page).get_by_text("already finished")
    assert button.bounding_box()["y"] < summary.bounding_box()["y"], "or a new summary moves it from under the click"
    button.click(delay=100)
    until(lambda: (served.project.path / "ran").read_text() == "2 1\n2 x y\n")
    appears(page.get_by_text("keeps its overrides: a=2").first)
    shot(page, "resumed")


def test_a_failed_run_says_why(served, page):
    start("full", shell="echo 'Disk quota exceeded' >&2; exit 1").wait()
    page.goto(served.server.url + "runs")
    reads(box(page, "error"), "full: FAILED: exit status 1: Disk quota exceeded")
    one(page.get_by_text("Why it failed")).click()
    shows(page.get_by_test_id("stExpander"), "Cause: a full disk or quota")
