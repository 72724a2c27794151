"""wrapt's post-import hooks and wrappers, with wrapt itself imported only when one is needed.

It brings in asyncio and ssl. In the template they would add 8% to each run of an agent that
uses none of the watched libraries.
"""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], object]


class _Waiting:
    """Hands a module's actions to wrapt as the search for that module begins."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = defaultdict(list)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        import importlib.util

        import wrapt

        for action in self.actions.pop(name):
            wrapt.register_post_import_hook(action, name)
        return importlib.util.find_spec(name)  # a new search, which wrapt's finder now takes


@functools.cache
def _waiting() -> _Waiting:
    finder = _Waiting()
    sys.meta_path.insert(0, finder)
    return finder


def when_imported(name: str, action: Action) -> None:
    """Act now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _waiting().actions[name].append(action)


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original, its instance, and the call's args and kwargs."""
    import wrapt

    wrapt.wrap_function_wrapper(owner, name, wrapper)
