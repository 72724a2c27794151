"""Reading what users write, and writing without ever leaving half a file."""

import json
import os
import stat
from pathlib import Path
from typing import Any

from zicato.errors import InvalidInput

MAX_FILE_BYTES = 256 * 2**20
MAX_NESTING = 64


def decode(data: bytes, name: object) -> str:
    """UTF-8 text with its line ends as saved."""
    try:
        text = data.decode("utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise InvalidInput(f"{name}: not UTF-8 text (UTF-16 or a Windows code page?); save it as UTF-8")


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInput(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MB for a file")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from error


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return unix_lines(decode(read_bytes(path), path.name))


def parse_json(text: str) -> Any:
    """JSON with no room for doubt: a repeated key, NaN or extreme nesting is a ValueError."""
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") <= MAX_NESTING or _depth(value) <= MAX_NESTING:
            return value
    except RecursionError:
        pass
    raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")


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
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    fix = ""
    if rest.startswith(("//", "/*", "#")):
        fix = "; JSON has no comments, so remove it"
    elif rest.startswith(("'", "\u201c", "\u201d", "\u2018")):
        fix = '; use straight double quotes (")'
    elif (before + rest[:2]).rstrip().endswith(",") or (before[-1:] == "," and rest[0] in "]}"):
        fix = "; remove the last comma"
    elif rest.startswith(("True", "False", "None")):
        fix = "; write true, false or null"
    elif "escape" in error.msg:
        fix = "; write a backslash as two"
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}{fix}"


def write_atomic(path: Path, data: bytes) -> None:
    """Replace a file whole, keeping its mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(data)
        if path.exists():
            temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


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
