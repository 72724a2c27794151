"""The JSON5 files of a suite: reading them, and adding to them without losing a comment."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zicato.errors import InvalidInput
from zicato.files import decode, parse_json, read_bytes, read_text, write_atomic


def read_json5(path: Path) -> Any:
    text = read_text(path)
    try:
        return _parse(text)
    except (ValueError, RecursionError) as error:
        line, reason = re.findall(r"(?s)\A(?:<string>(:\d+) )?(.*)", str(error))[0]
        raise InvalidInput(f"{path.name}{line}: not valid JSON5: {reason}") from None


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return parse_json(text)  # hundreds of times quicker, where it is enough
    import json5

    return json5.loads(text, allow_duplicate_keys=False)


def add_to(path: Path, keys: Sequence[str], item: object, name: str | None = None) -> None:
    """Put an item first in the list at these keys or, with a name, in the object there."""
    text = decode(read_bytes(path), path.name)
    wanted = place = read_json5(path)
    for key in keys:
        place = place[key]
    if name is None:
        place.insert(0, item)
    else:
        place[name] = item
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = newline + "  " * len(keys)
    shown = "{" + indent + "  }" if item == {} else json.dumps(item)
    line = f"{indent}  {'' if name is None else json.dumps(name) + ': '}{shown},"
    # A comment or a string may look like the place, so each edit is read back.
    for found in re.finditer(re.escape(keys[-1]) + r"""["']?\s*:\s*[\[{]( *//[^\r\n]*)?""", text):
        edited = text[: found.end()] + line + text[found.end() :]
        with contextlib.suppress(ValueError):
            if _parse(edited) == wanted:
                write_atomic(path.resolve(), edited.encode())
                return
    raise InvalidInput(f"{path.name}: cannot find where {keys[-1]!r} opens; add{line} there")
