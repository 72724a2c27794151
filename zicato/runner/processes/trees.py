"""A slot's own copy of the source, brought to each candidate by rewriting only what differs."""

import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from zicato.runner.processes.removal import remove
from zicato.surface.snapshot import File, Tree

Stamp = tuple[int, int, int, int]

_YEAR_1982 = 400_000_000  # in Unix seconds; zip files cannot hold a time before 1980


class SlotTree:
    def __init__(self, path: Path, base: Tree) -> None:
        self.path = path
        self.base = base
        self._overlay: Tree = {}
        self._stamps: dict[str, Stamp] = {}
        self._folders = set(map(os.path.dirname, base))
        self._folders |= {str(above) for own in self._folders for above in Path(own).parents}

    def sync(self, overlay: Tree) -> None:
        """Undo whatever the last run did, and become the base with this overlay."""
        for name in {*overlay, *self._overlay}:
            if overlay.get(name) != self._overlay.get(name):
                self._stamps.pop(name, None)
        if not self._is_folder():
            remove(self.path)
            self.path.mkdir(parents=True)
        intact: set[str] = set()
        for foreign in self._sweep(str(self.path), "", intact):
            remove(foreign)
        self._overlay = overlay
        missing = (self.base.keys() | overlay.keys()) - intact
        for folder in set(map(os.path.dirname, missing)):
            os.makedirs(f"{self.path}/{folder}", exist_ok=True)
        for name in missing:
            self._write(name, overlay[name] if name in overlay else self.base[name])

    def is_untouched(self) -> bool:
        """Whether it is still as `sync` left it."""
        intact: set[str] = set()
        if not self._is_folder():
            return False
        return not any(self._sweep(str(self.path), "", intact)) and intact == self._stamps.keys()

    def _is_folder(self) -> bool:
        """A run may have removed it, or put a link or a file in its place."""
        try:
            return stat.S_ISDIR(os.lstat(self.path).st_mode)
        except OSError:
            return False

    def _sweep(self, folder: str, prefix: str, intact: set[str]) -> Iterator[str]:
        """The paths that do not belong. The files that do are added to `intact`."""
        if os.stat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, 0o755)
        for item in list(os.scandir(folder)):
            name = prefix + item.name
            if not item.is_dir(follow_symlinks=False):
                if self._stamps.get(name) == _stamp(item.stat(follow_symlinks=False)):
                    intact.add(name)
                else:
                    yield item.path
            elif name in self._folders:
                yield from self._sweep(item.path, name + "/", intact)
            elif item.name != "__pycache__":
                yield item.path

    def _write(self, name: str, file: File) -> None:
        path = f"{self.path}/{name}"
        mode = 0o755 if file.executable else 0o644
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as target:
            target.write(file.data)
        # Python reuses bytecode if the source's size and time are unchanged, so the time is made
        # from the content. It lies in the past, so any write by a run changes it.
        moment = _YEAR_1982 + zlib.crc32(file.data) // 4  # at most 34 years later
        os.utime(path, (moment, moment))
        self._stamps[name] = _stamp(os.stat(path))


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode
