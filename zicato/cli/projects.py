"""`init` and `demo`: the commands that write a project."""

import importlib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import click

from zicato.cli.common import json_option, say
from zicato.cli.evolve import evolve_and_tell
from zicato.errors import InvalidInput, TryLater, missing_extra
from zicato.files import write_atomic
from zicato.text import one_line

DEMO = "zicato_examples.support_demo"

FOLDER = click.Path(file_okay=False, path_type=Path)

directory_argument = click.argument("directory", metavar="[DIR]", type=FOLDER, required=False)
workspace_option = click.option(
    "--workspace", type=FOLDER, help="The workspace; its parent is the project, in place of DIR."
)


@click.command(epilog="Example: zicato demo my-demo")
@directory_argument
@workspace_option
@json_option
def demo(directory: Path | None, workspace: Path | None, as_json: bool) -> None:
    """Write an example to DIR (zicato-demo) and evolve it. Needs no key."""
    workspace = _workspace(directory, workspace, Path("zicato-demo"))
    root = workspace.parent
    if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
        raise missing_extra("demo", "the demo")
    files = _read_folder(Path(importlib.import_module(DEMO).__path__[0]))
    again = (root / "encoder.py").exists() and (root / "zicato.toml").exists()
    if not again and root.exists() and any(root.iterdir()):
        raise InvalidInput(f"{root} holds other files; give the demo a new or empty folder")
    say("Loading all-MiniLM-L6-v2 (a 21 MB download, the first time)", err=True)
    try:
        importlib.import_module(f"{DEMO}.encoder")
    except OSError as error:
        raise TryLater(f"the model could not be downloaded: {one_line(str(error), 300)}") from error
    _write_missing(root, files)
    say(f"{'Going on with the' if again else 'Evolving a'} support agent in {root}", err=True)
    evolve_and_tell(workspace, as_json)


def _workspace(directory: Path | None, workspace: Path | None, default: Path) -> Path:
    if directory and workspace and directory.resolve() != workspace.parent.resolve():
        raise InvalidInput(f"the workspace {workspace} is not in {directory}; give only one")
    return workspace or (directory or default) / ".zicato"


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}


def _write_missing(root: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        if not (root / name).exists():
            write_atomic(root / name, data)


COMMANDS = [demo]
