"""Reading the git repository that holds the user's project. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from zicato.surface.snapshot import File, Tree

RECENT_COMMITS = 20  # each costs two git calls, and an edit is looked for soon after it is applied


def git(root: Path, *arguments: str, feed: bytes = b"") -> bytes | None:
    """Its output, or None if it fails, as it does outside a repository."""
    # A hook that calls zicato has git's variables set for another folder or index.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
    }
    command = ["git", "--literal-pathspecs", *arguments]
    done = subprocess.run(command, cwd=root, env=environment, input=feed, capture_output=True)
    return None if done.returncode else done.stdout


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
