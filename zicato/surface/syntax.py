"""Whether a file still parses, in the languages for which a parser is at hand."""

import functools
import shutil
import subprocess
import tomllib
import warnings
from pathlib import PurePosixPath

from zicato.base.files import parse_json
from zicato.surface.documents import parse_yaml

CHECK_SECONDS = 60  # for another language's own syntax check


@functools.lru_cache(maxsize=256)
def syntax_error(path: str, data: bytes) -> str:
    """The parser's complaint, or nothing. None of the file's code is run."""
    try:
        text = data.decode("utf-8-sig")
        match PurePosixPath(path).suffix.lower():
            case ".py":
                with warnings.catch_warnings(action="ignore"):
                    compile(data, path, "exec", dont_inherit=True)
            case ".json":
                parse_json(text)
            case ".toml":
                tomllib.loads(text)
            case ".yaml" | ".yml":
                parse_yaml(text)
            case ".j2" | ".jinja" | ".jinja2":
                import jinja2

                jinja2.Environment().parse(text)
            case ".xml":
                from xml.etree import ElementTree

                ElementTree.fromstring(data)
            case ".js" | ".mjs" | ".cjs":
                as_module = _complaint(data, "node", "--check", "--input-type=module")
                return as_module and _complaint(data, "node", "--check", "--input-type=commonjs")
            case ".sh" | ".bash":
                return _complaint(data, "bash", "-n")
    except Exception as error:  # each parser has errors of its own
        return str(error)
    return ""


def _complaint(data: bytes, program: str, *arguments: str) -> str:
    if not (found := shutil.which(program)):
        return ""
    done = subprocess.run(
        [found, *arguments], input=data, capture_output=True, timeout=CHECK_SECONDS
    )
    lines = done.stderr.decode(errors="replace").splitlines()
    said = next((line for line in lines if "error" in line.lower()), f"{program} refuses it")
    return said if done.returncode else ""
