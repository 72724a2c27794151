"""The agent's source files, held in memory."""

import codecs
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from zicato.errors import InvalidInput

MAX_FILES = 100_000
MAX_BYTES = 512 * 2**20

_NEVER = {".git", ".zicato", "__pycache__", "node_modules", ".DS_Store", ".envrc"}


class File(NamedTuple):
    data: bytes
    executable: bool = False


Tree = Mapping[str, File]  # by path from the project root


def snapshot(root: Path, names: Iterable[str], leave_out: Iterable[Path] = ()) -> Tree:
    """Read files, folders and globs, less secrets, environments and what git ignores."""
    names = list(dict.fromkeys(names))
    skipped = {str(path) for path in leave_out} | _ignored(root)
    paths: dict[str, os.stat_result] = {}
    size, prefix = 0, len(str(root).rstrip("/")) + 1
    for name in names:
        matches = [root / name] if (root / name).exists() else sorted(root.glob(name))
        if not matches:
            raise InvalidInput(f"zicato.toml: harness: {name!r} matches no file in the project")
        matches = [match for match in matches if not _left_out(match, root, skipped)]
        if not matches:
            raise InvalidInput(
                f"zicato.toml: harness: {name!r} is git-ignored, a secret or one of zicato's own "
                "files, so it cannot be source; a run can read it under $ZICATO_PROJECT_ROOT"
            )
        for path in (file for match in matches for file in _walk(str(match), root, skipped)):
            if path not in paths:
                paths[path] = os.stat(path)
                size += paths[path].st_size
            if len(paths) > MAX_FILES or size > MAX_BYTES:
                raise InvalidInput(
                    f"zicato.toml: harness.source: {name!r} passes the limit of {MAX_FILES:,} "
                    f"files or {MAX_BYTES >> 20} MB; read data from $ZICATO_PROJECT_ROOT instead"
                )
    return {
        path[prefix:]: File(Path(path).read_bytes(), bool(status.st_mode & 0o100))
        for path, status in sorted(paths.items())
    }


def same_file(one: File | None, other: File | None) -> bool:
    """Equal but for how an editor saved them."""
    if one is None or other is None or one.data == other.data:
        return (one is None) == (other is None)
    return _plain(one.data) == _plain(other.data)


def same_tree(one: Tree, other: Tree) -> bool:
    return one.keys() == other.keys() and all(same_file(one[path], other[path]) for path in one)


def _plain(data: bytes) -> bytes:
    if b"\0" in data:
        return data
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")


def _skip(path: str, skipped: set[str]) -> bool:
    name = os.path.basename(path)
    secret = name.endswith(".env") or name.startswith(".env.")
    return secret or name in _NEVER or path in skipped


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))


def _left_out(path: Path, root: Path, skipped: set[str]) -> bool:
    steps = [str(step) for step in (path, *path.parents) if step.is_relative_to(root)][:-1]
    return any(_skip(step, skipped) or _is_environment(step) for step in steps)


def _walk(path: str, root: Path, skipped: set[str]) -> Iterator[str]:
    if os.path.islink(path):
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root) or Path(path).parent.resolve().is_relative_to(target):
            raise InvalidInput(
                f"{os.path.relpath(path, root)}: this symlink leads out of the project or round "
                "in a circle; copy its target in, or leave it out of harness.source"
            )
        if _left_out(target, root, skipped):
            return
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and not (_is_environment(path) and path != str(root)):
        for child in os.scandir(path):
            if not _skip(child.path, skipped):
                plain = child.is_file(follow_symlinks=False)
                yield from [child.path] if plain else _walk(child.path, root, skipped)


def _ignored(root: Path) -> set[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

    def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *arguments], cwd=root, env=environment, capture_output=True)

    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if git("check-ignore", "-q", ".").returncode == 1:
        found = git(*listing).stdout
    else:  # no repository covers the project, but its own .gitignore files still count
        with tempfile.TemporaryDirectory() as empty:
            git("init", "-q", "--bare", "--template=", empty)
            found = git(f"--git-dir={empty}", "--work-tree=.", *listing).stdout
    return {str(root / os.fsdecode(name)) for name in found.split(b"\0") if name}
