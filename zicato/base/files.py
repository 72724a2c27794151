"""Reading what users write, and writing without ever leaving half a file."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput

MAX_FILE_BYTES = 256 * 2**20
MAX_SMALL_FILE_BYTES = 2**20  # settings, scoring, the brief and .env
MAX_NESTING = 64


def decode(data: bytes, name: object) -> str:
    """UTF-8 text with its line ends as saved."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "not UTF-8 text (UTF-16 or a Windows code page?)"
        raise InvalidInput(f"{name}:{line}: {cause}; save it as UTF-8") from None
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InvalidInput(f"{name}:{line}: holds a NUL character (UTF-16?); save it as UTF-8 text")
    return text


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InvalidInput(f"{path}: over the limit of {limit >> 20} MB for this file")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from error


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return unix_lines(decode(read_bytes(path, limit), path.name))


def parse_json(text: str) -> Any:
    """JSON with no room for doubt: a repeated key, NaN or extreme nesting is a ValueError."""
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") <= MAX_NESTING or _depth(value) <= MAX_NESTING:
            return value
    except RecursionError:
        pass
    raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")


def json_value_end(text: str, start: int = 0) -> int | None:
    """Where the JSON value at this place ends, if there is one."""
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def parse_json_file(text: str, name: str) -> Any:
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"{name}:{error.lineno}: {json_fault(error)}") from error
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from error


def parse_json_line(line: str, where: str) -> Any:
    try:
        return parse_json(line.rstrip("\r\n"))
    except json.JSONDecodeError as error:
        advice = "write one whole JSON object on each line"
        raise InvalidInput(f"{where}: {json_fault(error)}; {advice}") from None
    except ValueError as error:
        raise InvalidInput(f"{where}: {error}") from None


def read_json(path: Path) -> Any:
    return parse_json_file(read_text(path), path.name)


def json_fault(error: json.JSONDecodeError) -> str:
    """The parser's complaint, with the fix for the slips that people make."""
    before = error.doc[: error.pos].rstrip()
    rest = error.doc[error.pos :].lstrip()
    fix = ""
    if rest.startswith(("//", "/*", "#")):
        fix = "; JSON has no comments, so remove it"
    elif rest.startswith(("'", "\u201c", "\u201d", "\u2018")):
        fix = '; use straight double quotes (")'
    elif re.match(r",\s*(?:[\]}]|\Z)", "," + rest if before.endswith(",") else rest):
        fix = "; remove the last comma"
    elif rest.startswith(("True", "False", "None")):
        fix = "; write true, false or null"
    elif rest.startswith("```"):
        fix = "; remove the Markdown fence"
    elif "escape" in error.msg:
        fix = "; write a backslash as two"
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}{fix}"


def write_atomic(path: Path, data: bytes) -> None:
    """Replace a file whole, keeping its mode and, if we have the right to, its owner."""
    with _staged(path, data) as temporary:
        os.replace(temporary, path)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Change no file until all are written, so that a full disk changes none.

    Each keeps its owner, mode, extended attributes and other hard links.
    """
    with contextlib.ExitStack() as stack:
        staged = {path: stack.enter_context(_staged(path, data)) for path, data in files.items()}
        in_place = {
            path: stack.enter_context(path.open("r+b"))
            for path, temporary in staged.items()
            if not _can_stand_in(temporary, path)
        }
        for path, temporary in staged.items():
            if path in in_place:
                os.unlink(temporary)  # which frees the space that the file itself may need
                in_place[path].write(files[path])
                in_place[path].truncate()
            else:
                os.replace(temporary, path)


@contextlib.contextmanager
def _staged(path: Path, data: bytes) -> Iterator[str]:
    """A temporary file beside the path, with its new content."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{os.getpid()}.tmp")
    try:
        if not os.path.isdir(folder):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            if os.path.exists(path):  # first, so that private content is never open to others
                _copy_rights(path, temporary)
            file.write(data)
        yield temporary
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_rights(original: Path, copy: str) -> None:
    import shutil

    status = original.stat()
    # The group goes first, since anyone in it may set it, and only root may set the owner.
    with contextlib.suppress(OSError):
        os.chown(copy, -1, status.st_gid)
        os.chown(copy, status.st_uid, -1)
    shutil.copystat(original, copy)
    os.utime(copy)


def _can_stand_in(temporary: str, path: Path) -> bool:
    """Whether renaming it over the path would change nothing but the content."""
    if not path.exists():
        return True
    old = path.stat()
    new = os.stat(temporary)
    return old.st_nlink == 1 and (old.st_uid, old.st_gid) == (new.st_uid, new.st_gid)


def write_new(root: Path, texts: Mapping[str, str]) -> None:
    """Write all of these files or, if any of them exists, none."""
    if existing := [name for name in texts if (root / name).exists()]:
        raise InvalidInput(f"{root} already has {', '.join(existing)}; nothing was written")
    write_together({root / name: text.encode() for name, text in texts.items()})


def toml_value(value: object) -> str:
    """A setting as zicato.toml has it. A model with no options is written as its name."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if list(value) == ["model"]:
        return toml_value(value["model"])
    return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"duplicate key {key!r}; keep one")
        fields[key] = value
    return fields


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant)
