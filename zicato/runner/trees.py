"""A slot's own copy of the source, brought to each candidate by rewriting only what differs."""

import contextlib
import os
import shutil
import stat
import zlib
from pathlib import Path

from zicato.surface.snapshot import File, Tree

Stamp = tuple[int, int, int, int]


class SlotTree:
    def __init__(self, path: Path, base: Tree) -> None:
        self.path, self.base = path, base
        self._overlay: Tree = {}
        self._stamps: dict[str, Stamp] = {}
        self._folders = {str(parent) for name in base for parent in Path(name).parents}

    def sync(self, overlay: Tree) -> None:
        """Undo whatever the last run did, and become the base with this overlay."""
        stale = {p for p in {*overlay, *self._overlay} if overlay.get(p) != self._overlay.get(p)}
        intact: set[str] = set()
        self.path.mkdir(parents=True, exist_ok=True)
        self._sweep(str(self.path), "", stale, intact)
        self._overlay = overlay
        for name in (self.base.keys() | overlay.keys()) - intact:
            self._write(name, overlay[name] if name in overlay else self.base[name])

    def _sweep(self, folder: str, prefix: str, stale: set[str], intact: set[str]) -> None:
        if os.stat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, 0o755)
        for item in list(os.scandir(folder)):
            name = prefix + item.name
            if not item.is_dir(follow_symlinks=False):
                same = self._stamps.get(name) == _stamp(item.stat(follow_symlinks=False))
                if same and name not in stale:
                    intact.add(name)
                else:
                    os.unlink(item.path)
            elif name in self._folders:
                self._sweep(item.path, name + "/", stale, intact)
            elif item.name != "__pycache__":
                remove(item.path)

    def _write(self, name: str, file: File) -> None:
        path = f"{self.path}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o755 if file.executable else 0o644
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as target:
            target.write(file.data)
        # Python trusts bytecode whose source has the same size and second. A time taken from the
        # content keeps that cache right, and lying in the past it shows any write by a run.
        moment = 400_000_000 + zlib.crc32(file.data) // 4
        os.utime(path, (moment, moment))
        self._stamps[name] = _stamp(os.stat(path))


def remove(folder: str | Path) -> None:
    """Remove a folder that a run has had its way with."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.islink(folder) or os.path.isfile(folder):
        os.unlink(folder)
    elif os.path.exists(folder):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
            for child in os.scandir(folder):
                remove(child.path)
            os.rmdir(folder)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode
