"""Compiling a slot's modules once, even where PYTHONDONTWRITEBYTECODE is set, as in most images."""

import sys
from importlib import machinery
from types import CodeType
from typing import Any


class _CachingLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        sys.dont_write_bytecode = False
        try:
            return super().get_code(fullname)
        finally:
            sys.dont_write_bytecode = True


def cache_bytecode(tree: str) -> None:
    """Only inside the tree, which is zicato's own copy."""

    def finder(path: str) -> Any:
        if not f"{path}/".startswith(f"{tree}/"):
            raise ImportError(path)
        return _FIND(path)

    if sys.dont_write_bytecode:
        sys.path_hooks.insert(0, finder)


_FIND = machinery.FileFinder.path_hook(
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (_CachingLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
