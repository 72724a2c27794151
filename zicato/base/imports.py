"""Loading and calling the code that users name as `module:callable`."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput


def module_of(spec: str) -> str:
    return spec.split(":")[0] if ":" in spec else spec.rpartition(".")[0]


def import_roots(root: Path) -> list[str]:
    return [str(root), str(root / "src")]


def is_project_file(path: Path, root: Path) -> bool:
    """Under the root, and neither an installed package nor zicato itself."""
    return (
        path.is_relative_to(root)
        and "site-packages" not in path.relative_to(root).parts
        and not path.is_relative_to(Path(__file__).parents[1])
    )


@contextlib.contextmanager
def project_imports(root: Path) -> Iterator[None]:
    """Import from a project for a while, then forget its modules: a notebook may edit them."""
    before = set(sys.modules)
    roots = import_roots(root)
    sys.path[:0] = roots
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in roots:
            sys.path.remove(folder)
        for name in set(sys.modules) - before:
            file = vars(sys.modules[name]).get("__file__")
            if file and is_project_file(Path(file), root):
                del sys.modules[name]


def load(spec: str) -> Any:
    try:
        found = pkgutil.resolve_name(spec)
    except (Exception, SystemExit) as error:
        raise InvalidInput(f"cannot load {spec!r}: {type(error).__name__}: {error}") from error
    if not callable(found) and not hasattr(found, "evaluate"):
        raise InvalidInput(f"{spec!r} is not callable")
    return found


def call_sync(function: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async function from a thread that has no running loop."""
    result = function(*args)
    if inspect.isawaitable(result):
        return _loop().run_until_complete(result)
    return result


async def call_async(function: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async function without blocking the loop, or the program's exit."""
    import asyncio
    import concurrent.futures
    import threading

    if inspect.iscoroutinefunction(function):
        return await function(*args)
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        except SystemExit as error:
            future.set_exception(RuntimeError(f"called sys.exit({error.code!r})"))

    threading.Thread(target=work, daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result


@functools.cache
def _loop() -> Any:
    """One for the whole process, since async clients bind to the loop that first used them."""
    import asyncio  # not at the top: it would make every fork slower, also of a sync harness

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop
