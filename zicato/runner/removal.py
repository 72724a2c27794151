"""Removing a folder that a run has had its way with."""

import contextlib
import os
import shutil
from pathlib import Path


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
