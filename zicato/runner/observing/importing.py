"""Acting on a library only if the agent imports it."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

Action = Callable[[ModuleType], object]


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = defaultdict(list)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.actions else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in self.actions.pop(module.__name__, ()):
                action(module)

        vars(spec.loader)["exec_module"] = execute_and_act
        return spec


@functools.cache
def _finder() -> _Finder:
    sys.meta_path.insert(0, finder := _Finder())
    return finder


def when_imported(name: str, action: Action) -> None:
    """Act now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _finder().actions[name].append(action)
