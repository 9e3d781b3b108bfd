"""`submit --on` beside `ssh HOST expcompile submit`, and `status` of 100 runs, with 50 ms of added round trip.

It needs root, openssh-server and the Slurm lab. The peer finds the project on the host, and sends nothing.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import once, side_by_side

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import ssh_lab

FILES, RUNS, ROUNDS = (int(word) for word in sys.argv[1:] or (2000, 100, 9))
EXPCOMPILE = str(Path(sys.executable).with_name("expcompile"))
SOURCE = "def layer_{0}(x):\n    return x + {0}\n" * 100


def make_project(root):
    for number in range(FILES):
        path = root / f"src/lib/part_{number // 20}/{f'module_{number}' if number % 20 else '__init__'}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SOURCE.format(number))
    (root / "train.py").write_text("")
    (root / "x.yaml").write_text("launch: {num_gpus: 0}\nslurm: {hold: true}\n")
    git = "git init -q && git add -A && git -c gc.auto=0 -c user.name=b -c user.email=b@example.org commit -qm code"
    subprocess.run(git, shell=True, cwd=root, check=True)


def on_the_host(server, command):
    """With the variables that a login shell would give, but without the cost of one."""
    python = next(server.home.glob("expcompile-remote/versions/*/bin/python"))
    copy = next(server.home.glob("expcompile-remote/projects/*/project"))
    variables = f"SLURM_CONF={server.slurm_conf} PATH={server.folder}/programs"
    return f"cd {shlex.quote(str(copy))} && {variables} {shlex.quote(str(python))} {command}"


def measure(server, folder):
    submit = [EXPCOMPILE, "submit", "x.yaml", "--on", "lab"]
    print(f"the first submit, which logs in and brings expcompile and {FILES:,} files: {once(submit).seconds:.2f} s")
    shared = ["ssh", "-S", f"{folder}/peer", "lab"]
    subprocess.run([*shared, "-fNM"], check=True, stderr=subprocess.DEVNULL)
    plain = on_the_host(server, "-m expcompile submit x.yaml")
    edit = ["bash", "-c", 'echo "# $RANDOM" >>train.py; exec "$@"', "bash"]
    peers = {"ssh, logging in": [*edit, "ssh", "lab", plain], "ssh, on a shared login": [*edit, *shared, plain]}
    costs = side_by_side({"ours": [*edit, *submit], **peers}, ROUNDS)
    ours = costs.pop("ours").seconds
    print(f"submit --on after a one-file edit, median of {ROUNDS}: {ours:.2f} s")
    for name, cost in costs.items():
        print(f"  {name:24}{cost.seconds:5.2f} s   ratio {ours / cost.seconds:.2f}")

    more = f"""import expcompile
for _ in range({RUNS} - len(expcompile.list_runs())):
    expcompile.load("x.yaml", ["launch.snapshot=false"]).start(preflight=False)"""
    once([*shared, on_the_host(server, f"-c {shlex.quote(more)}")])
    sessions = server.count("Starting session")
    table = subprocess.run([EXPCOMPILE, "status"], capture_output=True, text=True, check=True).stdout
    print(f"status of {table.count('PENDING')} runs: {server.count('Starting session') - sessions} request")
    peer = [*shared, on_the_host(server, "-m expcompile status")]
    costs = side_by_side({"status": [EXPCOMPILE, "status"], "ssh, on a shared login": peer}, ROUNDS)
    for name, cost in costs.items():
        print(f"  {name:24}{cost.seconds:5.2f} s")


if os.getuid() or "SLURM_CONF" not in os.environ or not os.path.exists(ssh_lab.SSHD):
    sys.exit("this needs root, openssh-server and the Slurm lab")
with ssh_lab.Server(os.environ["SLURM_CONF"]) as server, tempfile.TemporaryDirectory(dir="/tmp") as scratch:
    link, root = ssh_lab.Link(server.ports["plain"], round_trip=0.05), Path(scratch, "project")
    ssh_lab.write_client(Path(scratch), server, {"lab": link.port})
    os.environ |= {"PATH": f"{scratch}:{os.environ['PATH']}", "XDG_RUNTIME_DIR": scratch}
    try:
        make_project(root)
        os.chdir(root)
        measure(server, scratch)
    finally:
        subprocess.run(["scancel", f"--user={server.user}"])
        link.close()
