"""`init` and `demo`: the commands that write a project."""

import importlib
import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from zicato.cli.common import command_line, json_option, print_json, say
from zicato.cli.evolve import evolve_and_tell
from zicato.errors import InvalidInput, TryLater, missing_extra
from zicato.files import read_bytes, read_text, write_atomic
from zicato.text import one_line

DEMO = "zicato_examples.support_demo"

FOLDER = click.Path(file_okay=False, path_type=Path)

directory_argument = click.argument("directory", metavar="[DIR]", type=FOLDER, required=False)
workspace_option = click.option(
    "--workspace", type=FOLDER, help="The workspace; its parent is the project, in place of DIR."
)


@click.command(epilog="Example: zicato init --prompt prompt.md")
@directory_argument
@click.option(
    "--prompt",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Evolve this system prompt, with no code.",
)
@workspace_option
@json_option
def init(
    directory: Path | None, prompt: Path | None, workspace: Path | None, as_json: bool
) -> None:
    """Write a starter project to DIR (here). Overwrites nothing."""
    workspace = _workspace(directory, workspace, Path())
    root = workspace.parent
    if (root / "zicato.toml").exists():
        raise InvalidInput(f"{root / 'zicato.toml'} exists: this is a zicato project already")
    files = _prompt_project(root, prompt) if prompt else _read_folder(_template())
    written = _write_missing(root, files)
    kept = [name for name in files if name not in written]
    if as_json:
        print_json({"project": str(root.resolve()), "written": written, "kept": kept})
        return
    say(f"Wrote {', '.join(written)} in {root.resolve()}")
    if own := [name for name in kept if name != ".gitignore"]:
        say(f"Kept your own {', '.join(own)}; check that zicato.toml and the board fit them.")
    if ".gitignore" in kept and b".env" not in read_bytes(root / ".gitignore"):
        say("Kept your own .gitignore; add .env to it before you put a key there.")
    steps = ["board import FILE" if prompt else "run", "evolve"]
    say("Next: " + ", then ".join(f"`{command_line(step, workspace)}`" for step in steps))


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
    # Anyone else's project must not be evolved by mistake, since that may cost money.
    readme, title = root / "README.md", files["README.md"].splitlines()[0]
    again = readme.is_file() and read_bytes(readme).startswith(title)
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


def _write_missing(root: Path, files: Mapping[str, bytes]) -> list[str]:
    missing = [name for name in files if not os.path.lexists(root / name)]
    for name in missing:
        write_atomic(root / name, files[name])
    return missing


def _template() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "template"
    return inside if inside.is_dir() else package.parent / ".zicato-template"


def _prompt_project(root: Path, prompt: Path) -> dict[str, bytes]:
    """A prompt inside the project is used where it is; one from elsewhere is copied in."""
    if not read_text(prompt).strip():
        raise InvalidInput(f"{prompt} is empty; write the agent's instructions in it")
    files = _read_folder(_template() / "no-code")
    files |= {".gitignore": b".env\n", "board.jsonl": b""}
    inside = prompt.resolve().is_relative_to(root.resolve())
    name = prompt.resolve().relative_to(root.resolve()).as_posix() if inside else prompt.name
    if name.lower() in (*files, "scoring.json"):
        raise InvalidInput(f"zicato keeps a file of its own as {name}; rename the prompt")
    if not inside:
        files[name] = read_bytes(prompt)
        if (root / name).exists() and read_bytes(root / name) != files[name]:
            raise InvalidInput(f"{root / name} exists and differs from {prompt}; rename one")
    # Not examples.jsonl, which may well be the user's data set, answers and all.
    files["worked-examples.jsonl"] = b""
    settings = Template(files.pop("zicato.toml").decode())
    quoted = json.dumps(name, ensure_ascii=False)
    return files | {"zicato.toml": settings.substitute(prompt=quoted).encode()}


COMMANDS = [demo, init]
