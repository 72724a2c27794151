"""In a run's process: making sure that the agent which runs is the candidate, not the live one."""

import itertools
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

_LIBRARY = os.path.dirname(os.__file__) + "/"


def module_file(module: object) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def holds_agent(root: str, source: Collection[str], own: Collection[str]) -> bool:
    """Whether this process has imported the live agent, or an installed copy of it."""
    if any(top in sys.modules for top in set(own) - sys.stdlib_module_names):
        return True
    files = map(module_file, list(sys.modules.values()))
    return not {f"{root}/{path}" for path in source}.isdisjoint(files)


def forget_namesakes(own: Collection[str]) -> None:
    """An agent's `queue.py` comes before the one that the template happens to have imported."""
    for top in own:
        spec = getattr(sys.modules.get(top), "__spec__", None)
        if spec and spec.has_location:
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


class Origins:
    """Sees code as it is loaded, by whatever means, so a run need not end well to be checked."""

    def __init__(
        self, root: str, tree: str, edited: Collection[str], report: Callable[[str], None]
    ) -> None:
        self.root = root + "/"
        self.tree = tree + "/"
        self.report = report
        self.live = {self.root + path for path in edited}
        self.names = tuple({os.path.basename(path) for path in edited})
        self.opened: set[str] = set()
        self.variables: set[str] = set()  # set by the run; its imports may depend on them
        self.inherited = len(sys.modules)
        sys.addaudithook(self.audit)

    def imports(self) -> dict[str, str]:
        """The file of each module that the run has imported.

        Those from the template are not looked at, since the fork would then copy their memory.
        """
        new = max(0, len(sys.modules) - self.inherited)
        names = list(itertools.islice(reversed(sys.modules), new))
        return {name: module_file(sys.modules.get(name)) for name in reversed(names)}

    def environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in list(self.variables) if name in os.environ}

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self.check(getattr(arguments[0], "co_filename", ""))
        elif event == "open" and str(arguments[0]).endswith(self.names):
            self.opened.add(os.path.realpath(str(arguments[0])))
        elif event == "os.putenv":
            self.variables.add(os.fsdecode(arguments[0]))

    def check(self, file: str) -> None:
        if file.startswith(("<", self.tree, _LIBRARY)) or "site-packages" in file:
            return
        file = os.path.realpath(file)
        if file.startswith(self.root) and os.path.isfile(self.candidate_copy(file)):
            self.report(f"loaded {file}")

    def check_reads(self) -> None:
        """Reading a live file is a fault only if its edited copy went unread."""
        for file in sorted(self.opened & self.live):
            if self.candidate_copy(file) not in self.opened and not file.endswith(".py"):
                self.report(f"read {file}")

    def candidate_copy(self, file: str) -> str:
        """Where the candidate's copy of a live file is."""
        return self.tree + file.removeprefix(self.root)
