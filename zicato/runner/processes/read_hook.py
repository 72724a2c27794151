"""In a run's processes: noting when they open a watched file, or name the project in a command.

A copy of this file is the `sitecustomize` of every Python that a run starts. That may be an
older Python without zicato, so this uses the standard library alone.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of each such Python
if TYPE_CHECKING:
    from typing import Any

ROOT_VARIABLE = "ZICATO_PROJECT_ROOT"
OPENED = "opened "
COMMAND = "command "

_OPENING = ("open", "os.link", "os.rename", "sqlite3.connect")
# For each audit event that starts a program, which argument is the command.
_STARTING = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.system": 0}
_LIBRARY = os.path.dirname(os.__file__) + "/"


def watch(root: str, watched: dict[str, str], log: str) -> None:
    """`watched` has a name for the real path of each file and folder.

    Notes go to the file `log` at once, so they outlast a run that crashes or is killed.
    """
    noted = set()

    def note(text: str) -> None:
        if text not in noted:
            noted.add(text)
            with open(log, "ab") as file:
                file.write(os.fsencode(text) + b"\0")

    def on_open(path: str) -> None:
        if (path.startswith(_LIBRARY) or "/site-packages/" in path) and ".." not in path:
            return
        folder, cached, file = path.rpartition("__pycache__/")
        if cached:  # an import reads the bytecode in place of the source
            path = folder + file.partition(".")[0] + ".py"
        real = os.path.realpath(path) + "/"
        for place, name in watched.items():
            if real.startswith(place + "/"):
                note(OPENED + name)

    def on_start(command: Any, folder: Any) -> None:
        words = command if isinstance(command, (list, tuple)) else [command]
        text = " ".join(map(os.fsdecode, ["cd", folder or os.getcwd(), *words]))
        if root in text or ROOT_VARIABLE in text:
            note(COMMAND + text)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event in _OPENING and not isinstance(arguments[0], int):
                on_open(os.fsdecode(arguments[0]))
            elif event in _STARTING:
                folder = arguments[2] if event == "subprocess.Popen" else None
                on_start(arguments[_STARTING[event]], folder)
        except (OSError, ValueError, TypeError):
            pass  # it would become the error of the agent's own call

    sys.addaudithook(audit)


def run_next_sitecustomize() -> None:
    """The one that this Python would have run, had this file not come first on its path."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)
