"""Removing a folder, whatever state a run has left it in."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

_MODE = 0o755  # a container that mounts the folder may run as another user


def make_empty(folder: Path) -> None:
    """Most runs leave their folder empty, and checking that costs less than making it again."""
    with contextlib.suppress(OSError):
        if os.lstat(folder).st_mode == stat.S_IFDIR | _MODE and not os.listdir(folder):
            return
    remove(folder)
    folder.mkdir()
    folder.chmod(_MODE)


def remove(folder: str | Path) -> None:
    """Follows no link, and is not stopped by missing permissions."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)  # most are empty
        return
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        if os.path.islink(folder) or not os.path.isdir(folder):
            os.unlink(folder)
            return
        os.chmod(folder, 0o700)
        for child in os.scandir(folder):
            remove(child.path)
        os.rmdir(folder)
