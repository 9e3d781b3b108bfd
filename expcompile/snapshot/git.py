"""Which commit the code is, and a `.git` for its copy that keeps saying so."""

import os
import re
import shutil

from expcompile.attempts import Commit
from expcompile.files import read_text
from expcompile.snapshot.code_files import Tree, git, project_of, sent_to


def git_state(folder: str) -> Commit | None:
    if "commit" in (sent := sent_to(project_of(folder) or folder)):
        return Commit(*sent["commit"]) if sent["commit"] else None
    if (commit := git(folder, "rev-parse", "HEAD")) is None:
        return None
    return Commit(commit.strip(), bool(git(folder, "status", "--porcelain", "-uno")))


def pin_commit(tree: Tree, work_tree: str, copy: str) -> None:
    """A repository of its own that borrows the objects, so that nothing done in the copy can harm the real one."""
    asked = ("--absolute-git-dir", "--git-common-dir", "HEAD", "--symbolic-full-name", "HEAD")
    facts = (git(work_tree, "rev-parse", *asked) or "").splitlines()
    if len(facts) != 4:
        return
    own, common, commit, branch = facts
    common, folder = os.path.join(work_tree, common), f"{copy}{work_tree}/.git"
    settings = [
        f"[core]\nrepositoryformatversion = {int(is_sha256 := len(commit) == 64)}",
        "[extensions]\nobjectformat = sha256" * is_sha256,
        "[status]\nshowUntrackedFiles = no",  # ignoring the links instead would make MLflow drop the commit
        *re.findall(r"(?ms)^\[(?:remote|branch)\b.*?(?=^\s*\[|\Z)", read_text(f"{common}/config") or ""),
    ]
    files = {
        "HEAD": f"ref: {branch}" if branch != "HEAD" else commit,
        branch: commit,
        "objects/info/alternates": f"{common}/objects",
        "config": "\n".join(settings),
    }
    os.mkdir(folder, os.stat(common).st_mode & 0o777 | 0o700)
    os.mkdir(f"{folder}/refs")
    for name, text in files.items():
        os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
        mode = os.stat(f"{common}/config").st_mode & 0o666  # a remote's address may hold a token
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(os.fsencode(text) + b"\n")
    for name in ("refs/tags", "packed-refs", "shallow"):
        if os.path.exists(f"{common}/{name}"):
            os.symlink(f"{common}/{name}", f"{folder}/{name}")
    for name in os.listdir(own):
        if name == "index" or name.startswith("sharedindex."):
            shutil.copy(f"{own}/{name}", folder)
    # Or git would take each link for a change.
    linked = [name for name in tree.tracked[work_tree] if f"{work_tree}/{name}" not in tree.files]
    if linked := [name for name in linked if os.path.lexists(f"{work_tree}/{name}")]:
        git(copy + work_tree, "update-index", "--skip-worktree", "-z", "--stdin", given=os.fsencode("\0".join(linked)))
