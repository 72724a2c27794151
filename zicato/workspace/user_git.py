"""Reading the git repository that holds the user's project. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.surface.snapshot import File, Tree

RECENT_COMMITS = 20  # each costs two git calls, and an edit is looked for soon after it is applied


def git(root: Path, *arguments: str, **variables: str) -> bytes | None:
    """Its output, or None if it fails, as it does outside a repository."""
    # A hook that calls zicato has git's variables set for another folder or index.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
    }
    command = ["git", "--literal-pathspecs", *arguments]
    done = subprocess.run(command, cwd=root, env=environment | variables, capture_output=True)
    return None if done.returncode else done.stdout


def commit_of(root: Path, ref: str) -> str | None:
    found = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return found.decode().strip() if found else None


def check_out(root: Path, commit: str, folder: Path) -> None:
    """Write the project's folder, as a commit has it, to a new one. Its index goes beside it."""
    tree = git(root, "rev-parse", "--verify", "--quiet", f"{commit}:./")
    repository = git(root, "rev-parse", "--absolute-git-dir")
    if not tree or not repository:
        raise InvalidInput(f"that commit has no folder {root.name!r}")
    folder.mkdir()
    written = git(
        folder,
        *("read-tree", "--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules"),
        tree.decode().strip(),
        GIT_DIR=os.fsdecode(repository).rstrip("\n"),
        GIT_WORK_TREE=str(folder),
        GIT_INDEX_FILE=f"{folder}.index",
    )
    if written is None:
        raise InvalidInput("git could not check it out; in a partial clone, fetch it first")


def files_at(root: Path, commit: str, paths: Collection[str]) -> Tree:
    """Those of the paths that a commit has."""
    found = {path: git(root, "cat-file", "blob", f"{commit}:./{path}") for path in paths}
    return {path: File(data) for path, data in found.items() if data is not None}


def own_commits(root: Path, paths: Collection[str]) -> list[str]:
    """The latest commits of the checked-out branch that changed these files."""
    return _commits(root, paths, "HEAD")


def unmerged_commits(root: Path, paths: Collection[str]) -> list[str]:
    """The latest commits that changed these files on other branches, or in the stash."""
    return _commits(root, paths, "--full-history", "--all", "--not", "HEAD")


def _commits(root: Path, paths: Collection[str], *which: str) -> list[str]:
    listing = git(root, "rev-list", f"--max-count={RECENT_COMMITS}", *which, "--", *paths)
    return (listing or b"").decode().split()
