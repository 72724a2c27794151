"""Finding the tool under test, and what it needs to be able to see in order to run."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zicato.errors import InvalidInput

_ASK_PYTHON = """\
import importlib.util, json, sys
spec = importlib.util.find_spec(sys.argv[1]) if sys.argv[1] else None
code = spec and (list(spec.submodule_search_locations or ()) or [spec.origin])[0]
sites = [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sys.executable, [sys.prefix, sys.base_prefix, *sites], code]))
"""


@dataclass(frozen=True)
class Tool:
    name: str
    program: str
    interpreter: str = ""
    code: str = ""  # the package that the program only launches
    readable: Sequence[str] = ()


def locate(binary: str, root: Path, readable: Sequence[str] = ()) -> Tool:
    """A path starts at the battery's folder. A name is sought there, in its `bin`, then on PATH."""
    beside = os.pathsep.join([str(root / "bin"), str(root)])
    found = shutil.which(full_path(binary, root) if "/" in binary else binary, path=beside)
    if not (found := found or (None if "/" in binary else shutil.which(binary))):
        raise InvalidInput(
            f"subject.binary: no executable {binary!r} in {root}, in its bin folder or on PATH; "
            "install it, or pass --binary PATH"
        )
    program, name = os.path.abspath(found), os.path.basename(binary)
    needs = [program, *(str(full_path(path, root)) for path in readable)]
    with open(program, errors="replace") as file:
        head = file.read(4096)
    if not (words := head.partition("\n")[0][2:].split() if head.startswith("#!") else []):
        return Tool(name, program, readable=needs)
    if words[0].endswith("/env"):
        words = [word for word in words[1:] if not word.startswith("-")]
    interpreter = shutil.which(words[0]) or "" if words else ""
    # npm installs a link to a file of the package, whose dependencies lie in or beside it.
    packages = re.match(r"(.*?/node_modules)/(?:@[^/]+/)?[^/]+", os.path.realpath(program))
    code = packages[0] if packages else ""
    needs += [packages[1]] if packages else []
    if os.path.basename(interpreter).startswith("python"):
        interpreter, folders, code = _python(interpreter, head)
        needs += folders
    return Tool(name, program, interpreter, code, list(filter(None, [*needs, interpreter, code])))


def full_path(path: str, root: Path) -> Path:
    return Path(os.path.normpath(root / os.path.expanduser(os.path.expandvars(path))))


def _python(interpreter: str, script: str) -> tuple[str, list[str], str]:
    launched = re.search(r"^\s*from (\w+)\S* import (\w+).*sys\.exit\(\2\b", script, re.M | re.S)
    command = [interpreter, "-c", _ASK_PYTHON, launched[1] if launched else ""]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=60, cwd="/")
        executable, folders, code = json.loads(answer.stdout)
    except (subprocess.SubprocessError, ValueError) as error:
        raise InvalidInput(f"the tool's interpreter, {interpreter}, does not run") from error
    return executable, folders, code or ""
