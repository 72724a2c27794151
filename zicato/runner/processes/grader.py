"""The grader process: users' predicates, patterns and judges, away from harness and coordinator."""

import importlib.abc
import importlib.util
import sys
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from zicato.base.errors import InvalidInput
from zicato.base.events import Ended, Event, GradingFailed, parse_event
from zicato.base.imports import import_roots, load
from zicato.grading.expectations import check
from zicato.grading.python_judges import Follower, replay
from zicato.runner.processes.wire import Channel

TRIES = 3


class FrozenCode(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves the epoch's copy of each module under its live path, so its data files are found."""

    def __init__(self, modules: Mapping[str, Mapping[str, str]], root: Path) -> None:
        self.modules = modules
        self.root = root

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            is_parent = any(other.startswith(f"{name}.") for other in self.modules)
            if is_parent and not self._live(name, path):
                return ModuleSpec(name, None, is_package=True)
            return None
        file = self.root / self.modules[name]["path"]
        folders = [str(file.parent)] if file.name == "__init__.py" else None
        return importlib.util.spec_from_file_location(
            name, file, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        source = self.modules[module.__name__]["source"]
        exec(compile(source, str(module.__file__), "exec", dont_inherit=True), vars(module))

    @staticmethod
    def _live(name: str, path: Sequence[str] | None) -> bool:
        return importlib.machinery.PathFinder.find_spec(name, path) is not None


def serve(job: Mapping[str, Any], channel: Channel) -> None:
    root = Path(job["root"])
    sys.path[:0] = import_roots(root)
    sys.meta_path.insert(0, FrozenCode(job["code"], root))
    for name in job["code"]:  # a preloaded module is the live one
        sys.modules.pop(name, None)
    problems = []
    for spec in job["specs"]:
        try:
            load(spec)
        except InvalidInput as error:
            problems.append(f"board.jsonl: {error}")
    channel.send({"problems": problems})
    while True:
        channel.send({"events": _grade(channel.receive(), channel)})


def _grade(run: Mapping[str, Any], channel: Channel) -> list[Event]:
    events: list[Event] = []
    followers: dict[str, Follower] = {}
    broken: set[str] = set()
    while not (events and isinstance(events[-1], Ended)):
        events.append(parse_event(channel.receive()))
        for judge in run["judges"]:
            if judge["name"] not in broken:
                try:
                    if judge["name"] not in followers:
                        followers[judge["name"]] = Follower(judge)
                    followers[judge["name"]].see(events[-1])
                except (Exception, SystemExit):
                    broken.add(judge["name"])
    found: list[Event] = []
    for judge in run["judges"]:
        name = judge["name"]
        if name in broken:
            found += _again(judge, events)
        else:
            found += followers[name].violations.values()
    if run["expectation"] and vars(events[-1])["outcome"] == "completed":
        try:
            found.append(check(run["expectation"], events, run["about"]))
        except Exception as error:
            found.append(GradingFailed(detail=f"the expectation cannot be checked: {error}"))
    return found


def _again(judge: Mapping[str, Any], events: Sequence[Event]) -> Sequence[Event]:
    for _ in range(TRIES - 1):
        try:
            return replay(judge, events)
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            fault = f"the judge {judge['name']} raised {type(error).__name__}: {error} ({where})"
    return [GradingFailed(detail=fault)]
