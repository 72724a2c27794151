"""What a model's commands may see and change."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zicato.errors import InvalidInput
from zicato.text import one_line

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/nix/store")
# Not all of /etc, which holds keys too.
_SETTINGS = ("alternatives", "ld.so*", "passwd", "group", "nsswitch.conf", "localtime", "java*")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")


@dataclass(frozen=True)
class Sandbox:
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()  # even where they lie inside something that is readable

    def bubblewrap(self) -> list[str]:
        """The start of a command line. The sandbox begins empty, so nothing else is in it."""
        patterns = [*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS)]
        system = [Path(path) for pattern in patterns for path in glob.glob(pattern)]
        shown = [*system, *(p for p in self._shown() if not _inside(p, system) or self._hides(p))]
        covered = [path for path in self.hidden if path.is_dir() and _inside(path, shown)]
        secrets = [file for path in shown if path not in system for file in path.glob(".env*")]
        mounts = {path: ["--tmpfs"] for path in covered}
        mounts |= {path: ["--ro-bind", str(path)] for path in shown}
        mounts |= {path: ["--bind", str(path)] for path in self.writable}
        mounts |= {path: ["--ro-bind", os.devnull] for path in secrets if path.is_file()}
        command = [shutil.which("bwrap") or "bwrap", *_ISOLATION]
        command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in sorted(mounts):  # a folder comes before what is mounted inside it
            if not (path.is_symlink() and _inside(path.parent, shown)):
                command += [*mounts[path], str(path)]
        return [*command, "--remount-ro", "/"]

    def claude_settings(self, keys: Sequence[str]) -> dict[str, Any]:
        """The same limits for Claude Code's own sandbox, with no way round it."""
        return {
            "sandbox": {
                "enabled": True,
                "failIfUnavailable": True,
                "autoAllowBashIfSandboxed": True,
                "allowUnsandboxedCommands": False,
                "network": {"allowedDomains": [], "strictAllowlist": True},
                "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in keys]},
                "filesystem": {
                    "allowWrite": [str(path) for path in self.writable],
                    "denyRead": [str(path) for path in self.hidden],
                    "allowRead": [str(path) for path in (*self._shown(), *self.writable)],
                },
            }
        }

    def _shown(self) -> list[Path]:
        paths = {form for path in self.readable if path.exists() for form in (path, path.resolve())}
        return sorted(path for path in paths if not Path.home().is_relative_to(path))

    def _hides(self, path: Path) -> bool:
        return _inside(path, self.hidden)


def _inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def require_sandbox(runtime: str) -> None:
    """Raises InvalidInput unless this machine can confine that runtime's commands."""
    if runtime == "claude" and sys.platform == "darwin":
        return
    if fault := sandbox_fault():
        raise InvalidInput(
            f"a model's shell commands need a sandbox, and {fault}. Install bubblewrap (Linux), "
            "or pass --no-sandbox to let the model run any command with your own rights"
        )


def sandbox_fault() -> str:
    if not shutil.which("bwrap"):
        return "there is no bwrap on PATH"
    command = [*Sandbox().bubblewrap(), "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return f"bwrap does not work here ({one_line(tried.stderr, 200)})" if tried.returncode else ""
