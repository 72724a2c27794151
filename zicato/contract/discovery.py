"""Finding an existing agent's entrypoint, source and prompts, without running any of it."""

import ast
import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from zicato.base.errors import InvalidInput, nearest
from zicato.base.text import word_count
from zicato.contract.code import collect_code
from zicato.contract.project import OWN_FILES
from zicato.contract.schema import check_spec
from zicato.surface.literals import parse_python
from zicato.surface.snapshot import snapshot

PROMPT_WORDS = 12  # a shorter string is more often a message or a label
MAX_FILES_SEARCHED = 2000  # keeps `init` quick in a large repository

_CODE = (".py", ".js", ".mjs", ".ts", ".go", ".rs", ".java", ".rb", ".cs")
_PROMPTS = (".md", ".txt", ".prompt", ".prompty", ".j2", ".jinja", ".jinja2")
_NOT_AGENTS = ("node_modules", "venv", "site-packages", "tests", "test", "build", "dist")
_MESSAGE = re.compile(r"message|msg|question|query|prompt|text|input|ticket|request|task")
_ANSWERING = re.compile(r"run|answer|reply|respond|chat|ask|handle|agent|classify|route|invoke")


@dataclass(frozen=True)
class Agent:
    entrypoint: str
    source: list[str]
    prompts: list[str]  # files that its code names
    strings: list[str]  # where its code holds a long text, as file:line


def holds_code(root: Path) -> bool:
    return any(path.suffix in _CODE for path in _files(root))


def likely_entrypoints(root: Path) -> list[str]:
    """Functions that take a message and need no more than a session, the likeliest first."""
    found = []
    for path in _files(root):
        if path.suffix != ".py":
            continue
        with contextlib.suppress(SyntaxError, ValueError, OSError):
            for node in parse_python((root / path).read_bytes()).body:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _takes_message(
                    node
                ):
                    found_signs = [
                        _ANSWERING.search(node.name),
                        _MESSAGE.search(_parameters(node)[0]),
                    ]
                    signs = sum(map(bool, found_signs))
                    if signs and not node.name.startswith("_"):
                        found.append((-signs, f"{_module(path.as_posix())}:{node.name}"))
    return [spec for _, spec in sorted(found)]


def find_agent(root: Path, entrypoint: str) -> Agent:
    """`entrypoint` is module:function or file.py:function."""
    module, _, function = entrypoint.rpartition(":")
    spec = f"{_module(module)}:{function}"
    try:
        check_spec(spec)
    except ValueError:
        raise InvalidInput(f"--entrypoint: write {entrypoint!r} as module:function") from None
    module = _module(module)
    code = collect_code([spec], root)
    if module not in code:
        hint = nearest(spec, likely_entrypoints(root), 0)
        raise InvalidInput(f"--entrypoint: there is no module {module!r} in {root}{hint}")
    trees = {found.path: parse_python(found.source) for found in code.values()}
    _check_function(trees[code[module].path], function, code[module].path)
    # A package is taken whole, for its data and for what it imports by name.
    source = {_package_or_file(name, found.path) for name, found in code.items()}
    named = sorted({file for path, tree in trees.items() for file in _named(root, path, tree)})
    named = [file for file in named if _can_be_source(root, file)]
    source |= {file for file in named if not any(file.startswith(f"{s}/") for s in source)}
    prompts = [
        file
        for file in named
        if file.endswith(_PROMPTS) and not re.search(r"(?i)readme|licen[cs]e|requirements", file)
    ]
    strings = [f"{path}:{line}" for path, tree in sorted(trees.items()) for line in _texts(tree)]
    return Agent(spec, sorted(source), prompts, strings)


def _files(root: Path) -> Iterator[Path]:
    def walk() -> Iterator[Path]:
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(n for n in inner if not n.startswith(".") and n not in _NOT_AGENTS)
            # An environment is no agent, and nor is another zicato project.
            if {"pyvenv.cfg", "zicato.toml"}.intersection(names):
                inner.clear()
                continue
            yield from (Path(folder, name).relative_to(root) for name in sorted(names))

    return itertools.islice(walk(), MAX_FILES_SEARCHED)


def _module(name: str) -> str:
    if not name.endswith(".py"):
        return name
    path = PurePosixPath(name).as_posix().removeprefix("src/").removesuffix(".py")
    return path.removesuffix("/__init__").replace("/", ".")


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str]:
    return [argument.arg for argument in [*function.args.posonlyargs, *function.args.args]]


def _takes_message(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    names = _parameters(function)
    required = names[: len(names) - len(function.args.defaults)]
    return bool(names) and required[1:] in ([], ["session"])


def _check_function(tree: ast.Module, function: str, path: str) -> None:
    defined = {}
    bound = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node in tree.body:
            defined[node.name] = node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    name = function.partition(".")[0]
    if name not in bound and "*" not in bound:
        raise InvalidInput(f"--entrypoint: {path} has no {name!r}{nearest(name, defined, 0)}")
    found = defined.get(function)
    if found and not (found.decorator_list or found.args.vararg or _takes_message(found)):
        raise InvalidInput(
            f"--entrypoint: {function} takes ({', '.join(_parameters(found))}); zicato calls it "
            "with the user's message, and with `session` if it asks. Name a function that wraps it"
        )


def _package_or_file(module: str, path: str) -> str:
    prefix = "src/" if path.startswith("src/") and module.partition(".")[0] != "src" else ""
    top = path.removeprefix(prefix).partition("/")[0]
    return prefix + top


def _named(root: Path, path: str, tree: ast.Module) -> Iterator[str]:
    """The files that a module's strings name, from the root or from the module's own folders."""
    texts = [n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    names = {
        text for text in texts if isinstance(text, str) and re.fullmatch(r"\w[\w./-]{,99}", text)
    }
    names = {name for name in names if ".." not in name}
    homes = [root / parent for parent in PurePosixPath(path).parents]
    # As in Path(__file__).parent / "prompts" / "system.md".
    homes += [home / name for home in homes for name in names if (home / name).is_dir()]
    for home, name in itertools.product(homes, names):
        if (home / name).is_file() and name not in OWN_FILES:
            yield (home / name).relative_to(root).as_posix()


def _can_be_source(root: Path, file: str) -> bool:
    try:
        return bool(snapshot(root, [file]))
    except InvalidInput:  # a secret, or ignored by git
        return False


def _texts(tree: ast.Module) -> list[int]:
    """The lines of the long strings that are not docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    strings = [n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docstrings]
    long = [n for n in strings if isinstance(n.value, str) and word_count(n.value) >= PROMPT_WORDS]
    return sorted({node.lineno for node in long})
