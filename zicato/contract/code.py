"""The project code that grades runs, found without running any of it."""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, resolve_name
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.base.imports import import_roots, is_project_file, module_of
from zicato.surface.literals import parse_python


@dataclass(frozen=True)
class Module:
    path: str  # from the project root
    source: str


def locate(module: str, root: Path) -> Path | None:
    """The file that importing a module from this project would run."""
    folders = [*import_roots(root), *sys.path]
    spec: ModuleSpec | None = None
    for name in module.split("."):
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            return None
        homes = [Path(folder, name) for folder in folders]
        is_package = spec.submodule_search_locations is not None
        folders = [str(home) for home in homes if is_package and home.is_dir()]
    return Path(spec.origin).absolute() if spec and spec.origin else None


def project_path(module: str, root: Path) -> str | None:
    file = locate(module, root)
    return file.relative_to(root).as_posix() if file and is_project_file(file, root) else None


def collect_code(specs: Iterable[str], root: Path) -> dict[str, Module]:
    """The modules that hold these callables, and the project modules that they import."""
    PathFinder.invalidate_caches()
    found: dict[str, Module] = {}
    waiting = list({module_of(spec) for spec in specs})
    seen = set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        path = project_path(name, root)
        if path and path.endswith(".py"):
            try:
                found[name] = Module(path, decode_source((root / path).read_bytes()))
                waiting += _imports(name, found[name])
            except (SyntaxError, ValueError, ImportError) as error:
                raise InvalidInput(f"{path}: not valid Python: {error}") from None
    return found


def _imports(name: str, module: Module) -> Iterator[str]:
    package = name if module.path.endswith("__init__.py") else name.rpartition(".")[0]
    for node in ast.walk(parse_python(module.source, module.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
