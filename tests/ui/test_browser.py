"""The page as a user meets it: a real server, and a real browser."""

import http.client
import zipfile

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
from project import ROOT, sh, until

pytestmark = pytest.mark.browser

FILE = """
    # Why this run exists
    name: mine
    launch:
      script: train.py
      num_gpus: 0  # none needed
    slurm: {time: 5m}
    lr: 1E-3
"""
BLOCKS = """\
##### setup
greeting='héllo #1'
#####
##### loop
for seed in 1 2 3; do
#####
##### main
echo "$greeting" > "made_$seed.txt"
#####
#####
done
#####
"""
MARKUP = "<img src=x onerror=alert(1)> **b** [l](x) ![i](y) :red[r]"


def test_an_edited_demo_downloads_as_the_bytes_that_the_command_line_prints(served, page):
    project = served.project
    page.goto(served.server.url)
    choose(page, "Demo", "two_nodes.yaml")
    click(page, "Open the demo")
    shows(code(page), "#SBATCH --nodes=2")

    editor(page).press("Control+End")
    editor(page).press_sequentially("extra: 7 # données")  # and the editor keeps the focus
    shows(code(page), "extra: 7")
    enter(page, "Nodes", "3")
    shows(code(page), "#SBATCH --nodes=3")
    choose(page, "Launcher", "srun")
    shows(code(page), "#SBATCH --ntasks-per-node=2")
    editor(page).fill(editor(page).input_value().replace("time: 5m", "time: 2h"))
    holds(page, "Time limit", "2h")
    shows(code(page), "#SBATCH --time=02:00:00")

    click(page, "Save…")
    (project.path / "demo_configs" / "two_nodes.yaml").write_text("changed: elsewhere\n")
    click(page, "Save")
    shows(dialog(page), "has changed on disk")
    click(page, "Overwrite")
    saved = project.path / "demo_configs" / "two_nodes.yaml"
    until(lambda: "# données" in saved.read_text())
    assert saved.read_text() == editor(page).input_value()
    printed = project.cli("sbatch", "demo_configs/two_nodes.yaml").stdout
    assert download(page, "submit.sh").read_bytes() == printed.encode()


def test_broken_yaml_shows_its_error_and_keeps_what_was_typed(served, page):
    project = served.project
    good = project.write("a.yaml", FILE).read_text()
    open_file(page, served.server.url, "a.yaml")
    shows(code(page), "--job-name=mine")
    click(page, "Config", "tab")
    broken = good.replace("num_gpus: 0", "num_gpus: a: 0")
    editor(page).fill(broken)
    shows(box(page, "error"), "a.yaml:5:")
    shows(page.locator(".line.error"), "num_gpus: a: 0")
    expect(named(page, "Run here…").first).to_be_disabled()
    editor(page).fill(good.replace("1E-3", "0.25"))
    reads(code(page), "lr: 0.25")

    editor(page).fill(broken)
    appears(box(page, "error"))
    click(page, "Runs", "link")
    shows(box(page, "info"), "No run")
    page.reload()
    click(page, "Compose", "link")
    expect(editor(page)).to_have_value(broken)
    assert (project.path / "a.yaml").read_text() == good


def test_a_pasted_block_script_downloads_as_two_files_that_run(served, page):
    project = served.project
    project.write("gpus.txt", "0 12345 16000 37\n")
    page.goto(served.server.url)
    click(page, "Block script", "tab")
    field(page, "Paste a block script").fill(BLOCKS)
    click(page, "Use the block script")
    appears(page.get_by_text("12,345 MB free"))
    project.write("gpus.txt", "0 9000 16000 37\n")
    appears(page.get_by_text("9,000 MB free"))

    one(page.get_by_text("constrain_total", exact=True)).click()
    shows(code(page), "local_constrain_total=false")
    enter(page, "settle_seconds", "0")
    shows(code(page), "local_settle_seconds=0")
    one(page.get_by_text("serial", exact=True)).click()
    shows(code(page), "local_serial=true")
    files = {name: download(page, name).read_bytes() for name in ("script.sh", "gpu_utility.sh")}
    with zipfile.ZipFile(download(page, "both as a zip")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files
    expect(page.get_by_role("textbox", name="Block script").first).to_have_value(BLOCKS)
    shows(code(page), "local_serial=true")

    for name, data in files.items():
        project.write(f"downloads/{name}", data)
    sh("bash", "downloads/script.sh")
    assert [(project.path / f"made_{seed}.txt").read_text() for seed in "123"] == ["héllo #1\n"] * 3


def test_an_upload_and_a_pasted_sbatch_script_become_experiments(served, page):
    page.goto(served.server.url)
    click(page, "Upload", "tab")
    pipeline = (ROOT / "demo_configs" / "pipeline.yaml").read_bytes()
    one(page.locator("input[type=file]")).set_input_files(
        {"name": "p.yaml", "mimeType": "text/yaml", "buffer": pipeline}
    )
    click(page, "Open the upload")
    click(page, "Stages", "tab")
    expect(page.get_by_test_id("stGraphVizChart").locator(".node")).to_have_count(4)

    click(page, "Open…")
    click(page, "sbatch script", "tab")
    script = "#!/bin/bash\n#SBATCH --gres=gpu:2\n#SBATCH --time=03:00:00\ntorchrun --nproc_per_node=2 train.py --lr 1\n"
    field(page, "Paste an sbatch script").fill(script)
    click(page, "Import the script")
    holds(page, "GPUs a node", "2")
    enter(page, "Add a key to sweep", "launch.args.seed=range(0, 5)")
    click(page, "Points", "tab")
    shows(page.get_by_role("tabpanel", name="Points"), "5 points, at most 30 GPU-hours")


@pytest.mark.cluster
def test_submit_watch_read_the_log_and_cancel_another(served, page):
    project = served.project
    project.write(
        "train.py", "import sys, time\nprint('the answer is', 6 * 7, flush=True)\ntime.sleep(int(sys.argv[1]))"
    )
    text = project.write("a.yaml", "name: short\nlaunch: {script: train.py, num_gpus: 0, args: [0]}\n").read_text()
    open_file(page, served.server.url, "a.yaml")
    click(page, "Submit…")
    one(page.get_by_text("Rehearse first")).click()
    expect(one(page.get_by_role("checkbox", name="Rehearse first"))).to_be_checked()
    one(named(page, "Submit to Slurm")).dblclick()
    until(project.runs)
    page.reload()
    appears(page.get_by_text("Started short_").or_(page.get_by_test_id("stDataFrame")).first)
    click(page, "Runs", "link")
    reads(box(page, "success"), "short: COMPLETED")
    shows(code(page), "the answer is 42")
    assert len(project.runs()) == 1
    assert "the answer is 42" in project.cli("logs", "--rehearsal").stdout

    click(page, "Compose", "link")
    editor(page).fill(text.replace("short", "long").replace("[0]", "[600]"))
    shows(code(page), "--job-name=long")
    click(page, "Submit…")
    click(page, "Submit to Slurm")
    reads(box(page, "info"), "long: RUNNING")
    click(page, "Cancel…")
    click(page, "Cancel the run")
    reads(box(page, "warning"), "long: CANCELLED")
    job = project.status("long")["job"]
    assert sh("squeue", "-h", "-j", job, "-t", "RUNNING,PENDING", check=False).stdout == ""

    click(page, "Compare configs", "tab")
    shows(code(page), "-name: short")
    shows(code(page), "+name: long")
    assert len(project.runs()) == 2


def test_a_failed_point_shows_its_cause_as_text_and_is_retried_by_a_job_that_outlives_the_page(project, serve, page):
    program = f"""
        import os, sys, time
        if sys.argv[-1] == "2" and not os.path.exists("mended"):
            raise ValueError({MARKUP!r})
        while sys.argv[-1] == "2" and os.path.exists("mended"):
            time.sleep(0.05)
    """
    project.write("train.py", program)
    launch = "script: train.py, num_gpus: 0, config_style: flags, local: {constrain_total: false}"
    project.write("a.yaml", f"name: '{MARKUP}'\nlaunch: {{{launch}, sweep: {{grid: {{seed: [1, 2]}}}}}}\nseed: 0\n")
    server = serve("a.yaml")
    page.goto(server.url)
    click(page, "Run here…")
    shows(dialog(page), f"{MARKUP}: 2 points")
    assert project.runs() == []
    click(page, "Run now")

    reads(box(page, "error"), f"{MARKUP}: FAILED: seed=2: ValueError: {MARKUP}")
    reads(page.get_by_test_id("glide-cell-0-0"), MARKUP)
    shows(code(page), f"ValueError: {MARKUP}")
    expect(one(page.get_by_title("seed=2: FAILED"))).to_have_css("background-color", "rgb(207, 52, 52)")
    one(page.get_by_title("seed=1: COMPLETED")).click()
    reads(box(page, "success"), "seed=1: COMPLETED")
    click(page, "Timeline", "tab")
    shows(page.get_by_test_id("stVegaLiteChart"), "seed=2")
    assert page.locator('img, a[href="x"], strong').count() == 0

    mended = project.write("mended", "")
    try:
        click(page, "Retry…")
        click(page, "Retry the run")
        appears(page.get_by_title("seed=2: RUNNING"))
        server.stop()
        assert project.status()["state"] == "RUNNING"
    finally:
        mended.unlink()
    assert project.until_state("COMPLETED", "FAILED", "CANCELLED")["counts"] == {"COMPLETED": 2}


def test_previewing_runs_none_of_the_users_code_and_writes_nothing(project, serve, page):
    mark = f"open({str(project.path / 'ran')!r}, 'w')\n"
    project.write("app/__init__.py", mark)
    project.write("app/__main__.py", f"{mark}import hydra\n@hydra.main('conf', 'main')\ndef main(cfg): ...\n")
    project.write("app/conf/main.yaml", "hydra: {searchpath: ['pkg://app']}\nlr: 1\n")
    project.write("psutil.py", mark)
    project.write("python", f"#!/bin/bash\ntouch {project.path}/ran\n", executable=True)
    launch = f"module: app, python: {project.path}/python, num_gpus: 0, snapshot: true"
    text = project.write("a.yaml", f"launch: {{{launch}}}\nlr: 2\n").read_text()
    sh("git", "init", "-q")
    page.goto(serve("a.yaml").url)
    shows(code(page), "#SBATCH")
    click(page, "Checks", "tab")
    appears(box(page, "success"))
    editor(page).fill(text + "env: {setup: [touch ran], vars: {A: $(touch ran)}}\n")
    for tab, shown in {"Environment": "touch ran", "Command": "--config-dir", "Config": "lr: 2"}.items():
        click(page, tab, "tab")
        shows(code(page), shown)
    click(page, "Share a machine", "link")
    shows(code(page), "touch ran")
    assert not (project.path / "ran").exists()
    assert not (project.path / "outputs").exists()


@pytest.mark.cluster
def test_submitting_makes_the_dry_start(served, page):
    project = served.project
    project.write("train.py", "import absent\nif __name__ == '__main__':\n    pass\n")
    project.write("a.yaml", "launch: {num_gpus: 0}")
    open_file(page, served.server.url, "a.yaml")
    click(page, "Submit…")
    click(page, "Submit to Slurm")
    shows(box(page, "error"), "there is no module `absent`")
    assert not project.runs()


def test_without_the_token_there_is_nothing(served, page):
    project = served.project
    server = served.server
    assert f"ssh -N -L {server.port}:127.0.0.1:{server.port} " in server.log.read_text()
    page.goto(server.url)
    appears(page.get_by_text("Start from"))

    assert page.goto(server.root).status == 403
    assert page.locator("body").inner_text().startswith("Open the whole address")

    def status(path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="
    for prefix in ("", f"/{server.token[:-1]}", f"/{'0' * len(server.token)}", "/%C3%A9"):
        assert [status(f"{prefix}/{path}") for path in ("", "runs", "_stcore/health", "media/x")] == [403] * 4
        assert status(f"{prefix}/_stcore/stream", **upgrade) == 403
    assert status(f"/{server.token}/_stcore/stream", **upgrade) == 101
    assert status(f"/{server.token}/_stcore/stream", **upgrade, Origin="http://127.0.0.1:1") == 403

    import psutil

    listening = [c.laddr for c in psutil.Process(server.process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == [("127.0.0.1", server.port)]
    assert "already in use" in project.quick("ui", "--port", server.port, code=2).stderr
