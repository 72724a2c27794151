"""The agent's source files, held in memory."""

import codecs
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from zicato.base.errors import InvalidInput, ZicatoError

MAX_FILES = 100_000
MAX_BYTES = 512 * 2**20

_NEVER = {".git", ".zicato", "__pycache__", "node_modules", ".DS_Store", ".envrc"}


class File(NamedTuple):
    data: bytes
    executable: bool = False


Tree = Mapping[str, File]  # by path from the project root


def snapshot(root: Path, names: Iterable[str], leave_out: Iterable[Path] = ()) -> Tree:
    """Read files, folders and globs, less secrets, environments and what git ignores."""
    walker = _Walker(str(root), set(map(str, leave_out)))
    paths: dict[str, os.stat_result] = {}
    problems = []
    size = 0
    for name in dict.fromkeys(names):
        matches = [root / name] if (root / name).exists() else root.glob(name)
        found = list(map(str, matches))
        kept = [path for path in found if not walker.left_out(path)]
        if not found:
            problems.append(f"zicato.toml: harness: {name!r} matches no file in the project")
        elif not kept:
            problems.append(
                f"zicato.toml: harness: {name!r} is git-ignored, a secret or one of zicato's own "
                "files, so it cannot be source; a run can read it under $ZICATO_PROJECT_ROOT"
            )
        for path in (file for match in kept for file in walker.files(match)):
            if path not in paths:
                paths[path] = os.stat(path)
                size += paths[path].st_size
            if len(paths) > MAX_FILES or size > MAX_BYTES:
                raise InvalidInput(
                    f"zicato.toml: harness.source: {name!r} passes the limit of {MAX_FILES:,} "
                    f"files or {MAX_BYTES >> 20} MB; read data from $ZICATO_PROJECT_ROOT instead"
                )
    if problems:
        raise InvalidInput(*problems)
    prefix = len(os.path.join(root, ""))
    return {
        path[prefix:]: File(_read(path), bool(status.st_mode & stat.S_IXUSR))
        for path, status in sorted(paths.items())
    }


def same_file(one: File | None, other: File | None) -> bool:
    """Equal but for how an editor saved them."""
    if one is None or other is None or one.data == other.data:
        return (one is None) == (other is None)
    return _plain(one.data) == _plain(other.data)


def _plain(data: bytes) -> bytes:
    if b"\0" in data:
        return data
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


class _Walker:
    """Paths are strings here, since pathlib would take most of the time on a large tree."""

    def __init__(self, root: str, skipped: set[str]) -> None:
        self.root = root
        self.skipped = skipped | _ignored(Path(root))
        self._entered = {root: True}

    def left_out(self, path: str) -> bool:
        if path == self.root:
            return False
        name = os.path.basename(path)
        if name.endswith(".env") or name.startswith(".env.") or name in _NEVER:
            return True
        return not self._enter(os.path.dirname(path)) or path in self.skipped

    def files(self, path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        if os.path.isdir(path) and not self._enter(path):
            return
        target = os.path.realpath(path)
        if not Path(target).is_relative_to(self.root) or target in above:
            raise InvalidInput(
                f"{os.path.relpath(path, self.root)}: a symlink leads out of the project or round "
                "in a circle; copy its target in, or leave it out of harness.source"
            )
        if self.left_out(target):
            return
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path):
            for child in os.scandir(path):
                if self.left_out(child.path):
                    continue
                if child.is_file(follow_symlinks=False) and target == path:
                    yield child.path
                else:
                    yield from self.files(child.path, (*above, target))

    def _enter(self, folder: str) -> bool:
        if folder not in self._entered:
            signs = (os.path.exists(f"{folder}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
            self._entered[folder] = not self.left_out(folder) and not any(signs)
            if self._entered[folder] and os.path.exists(f"{folder}/.git"):
                self.skipped |= _ignored(Path(folder))  # git does not look into a submodule
        return self._entered[folder]


def _ignored(root: Path) -> set[str]:
    if not shutil.which("git"):
        raise ZicatoError("zicato needs git, which is not on the PATH; install it")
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
