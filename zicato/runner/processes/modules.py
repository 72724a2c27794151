"""Which modules are the agent's own, and which the template may import once for all runs."""

import ast
import re
from collections.abc import Iterator, Mapping
from posixpath import basename, dirname

from zicato.base.imports import module_of
from zicato.surface.snapshot import Tree

# Code that changes the path or the environment may do so for the sake of its later imports.
_PREPARES_IMPORTS = re.compile(
    rb"sys\.path|putenv|environ\.(?:set|update|pop)|environ *\|=|del (?:os\.)?environ"
    rb"|environ\[.*\] *\+?=(?!=)"
)


class SourceModules:
    """The Python modules in a tree, by the names that import them."""

    def __init__(self, tree: Tree, entrypoint: str | None) -> None:
        self.tree = tree
        self.entry = module_of(entrypoint) if entrypoint else ""
        files = [path for path in tree if path.endswith(".py")]
        packages = {dirname(file) for file in files if basename(file) == "__init__.py"}
        # A folder that holds the entrypoint's package is a root too.
        wanted = self.entry.split(".")[0]
        tops = {dirname(p) for p in packages if basename(p) == wanted} - packages
        self.roots = [".", *sorted({"src", *tops} - {""})]
        self.paths: dict[str, str] = {}
        for root in reversed(self.roots):
            prefix = "" if root == "." else f"{root}/"
            for file in (file for file in files if file.startswith(prefix)):
                name = file.removeprefix(prefix).removesuffix(".py").replace("/", ".")
                self.paths[name.removesuffix(".__init__")] = file
        self.own = [name for name in self.paths if "." not in name and name != "zicato"]

    def misplaced(self, imported: Mapping[str, str], workdir: str) -> str | None:
        """Where a run got one of the agent's modules from, if from an installed copy."""
        for name, file in imported.items():
            if file and name in self.paths and not file.startswith(workdir + "/"):
                return f"loaded {file}"
        return None

    def shareable(self, imported: Mapping[str, str], workdir: str, root: str) -> list[str]:
        """Of the modules that a run imported, those that belong to neither tree nor project."""
        return [
            name
            for name, file in imported.items()
            if file.endswith((".py", ".so"))
            and not file.startswith(workdir.rpartition("/")[0])
            and not (file.startswith(root + "/") and "site-packages" not in file)
        ]

    def first_imports(self) -> list[str]:
        """The outside modules that importing the entrypoint is sure to load."""
        own = {name.split(".")[0] for name in self.paths}
        parts = self.entry.split(".")
        waiting = [".".join(parts[: n + 1]) for n in range(len(parts))] if self.entry else []
        seen: set[str] = set()
        outside = []
        while waiting:
            if (name := waiting.pop(0)) in seen:
                continue
            seen.add(name)
            if name in self.paths:
                source = self.tree[self.paths[name]].data
                if _PREPARES_IMPORTS.search(source):
                    return []  # they are learnt from the first run instead
                waiting += _top_imports(name, self.paths[name], source)
            elif name.split(".")[0] not in own:
                outside.append(name)
        return outside


def _top_imports(name: str, path: str, source: bytes) -> Iterator[str]:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return
    package = name.split(".") if path.endswith("__init__.py") else name.split(".")[:-1]
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) - node.level + 1] if node.level else []
            base = ".".join([*above, *filter(None, [node.module])])
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
