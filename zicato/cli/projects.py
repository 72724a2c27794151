"""`init` and `demo`: the commands that write a project."""

import importlib
import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from zicato.base.errors import InvalidInput, TryLater, missing_extra
from zicato.base.files import read_bytes, read_text, toml_value, write_atomic
from zicato.base.text import one_line
from zicato.cli.common import command_line, json_option, print_json, say
from zicato.cli.evolve import evolve_and_tell

DEMO = "zicato_examples.support_demo"
SHOWN_FINDS = 5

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
    help="Evolve this prompt, template or list of messages, with no code.",
)
@click.option("--entrypoint", metavar="MODULE:FUNCTION", help="Start from your own Python agent.")
@click.option("--example", is_flag=True, help="Write the stand-in agent, even beside other code.")
@workspace_option
@json_option
def init(
    directory: Path | None,
    prompt: Path | None,
    entrypoint: str | None,
    example: bool,
    workspace: Path | None,
    as_json: bool,
) -> None:
    """Write a starter project to DIR (here). Overwrites nothing."""
    workspace = _workspace(directory, workspace, Path())
    root = workspace.parent
    if (root / "zicato.toml").exists():
        raise InvalidInput(f"{root / 'zicato.toml'} exists: this is a zicato project already")
    if sum(map(bool, (prompt, entrypoint, example))) > 1:
        raise InvalidInput("give only one of --prompt, --entrypoint and --example")
    notes: list[str] = []
    if prompt:
        files, notes = _prompt_project(root, prompt)
    elif entrypoint:
        files, notes = _agent_project(root.resolve(), entrypoint)
    else:
        files = _read_folder(_template())
        if not example:
            _offer_own_agent(workspace)
    written = _write_missing(root, files)
    kept = [name for name in files if name not in written]
    if as_json:
        print_json(
            {"project": str(root.resolve()), "written": written, "kept": kept, "notes": notes}
        )
        return
    say(f"Wrote {', '.join(written)} in {root.resolve()}")
    if own := [name for name in kept if name != ".gitignore"]:
        say(f"Kept your own {', '.join(own)}; check that zicato.toml and the board fit them.")
    if ".gitignore" in kept and b".env" not in read_bytes(root / ".gitignore"):
        say("Kept your own .gitignore; add .env to it before you put a key there.")
    for note in notes:
        say(note)
    steps = ["board import FILE" if prompt or entrypoint else "run", "evolve"]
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
    readme = root / "README.md"
    title = files["README.md"].splitlines()[0]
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
    """The starter project's folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "template"
    return inside if inside.is_dir() else package.parent / ".zicato-template"


def _bare_project() -> dict[str, bytes]:
    return _read_folder(_template() / "no-code") | {".gitignore": b".env\n", "board.jsonl": b""}


def _offer_own_agent(workspace: Path) -> None:
    """A stand-in agent is of no use in a repository that has a real one."""
    from zicato.contract.discovery import holds_code, likely_entrypoints

    root = workspace.parent
    if holds_code(root):
        found = likely_entrypoints(root)[:SHOWN_FINDS] or ["MODULE:FUNCTION"]
        raise InvalidInput(
            f"{root.resolve()} has code of its own, so nothing was written. Say where to start:",
            *(f"  {command_line(f'init --entrypoint {spec}', workspace)}" for spec in found),
            f"  {command_line('init --prompt FILE', workspace)}    (a prompt, with no code)",
            f"  {command_line('init --example', workspace)}        (a stand-in agent)",
        )


def _agent_project(root: Path, entrypoint: str) -> tuple[dict[str, bytes], list[str]]:
    """The files of a project around a Python agent, and what to tell the user."""
    from zicato.contract.discovery import find_agent

    agent = find_agent(root, entrypoint)
    values = {"entrypoint": agent.entrypoint, "source": agent.source, "mutable": agent.prompts}
    settings = Template(read_text(_template() / "own-agent/zicato.toml"))
    text = settings.substitute({name: toml_value(value) for name, value in values.items()})
    notes = [f"The agent's source: {one_line(', '.join(agent.source), 300)}."]
    if agent.prompts:
        notes.append(f"zicato may rewrite {one_line(', '.join(agent.prompts), 300)}.")
    else:
        notes.append("List the files that zicato may rewrite under `mutable` in zicato.toml.")
    if agent.strings:
        notes.append(
            'To let it rewrite a string, put `# zicato:mutable id="NAME"` on the line above. '
            f"These look like prompts: {', '.join(agent.strings[:SHOWN_FINDS])}."
        )
    return _bare_project() | {"zicato.toml": text.encode()}, notes


def _prompt_project(root: Path, prompt: Path) -> tuple[dict[str, bytes], list[str]]:
    """The same for a prompt harness. A prompt from outside the project is copied in."""
    from zicato.surface.prompts import HISTORY_NAMES, read_prompt

    if not (text := read_text(prompt)).strip():
        raise InvalidInput(f"{prompt} is empty; write the agent's instructions in it")
    parsed = read_prompt(prompt.name, text)
    files = _bare_project()
    inside = prompt.resolve().is_relative_to(root.resolve())
    name = prompt.resolve().relative_to(root.resolve()).as_posix() if inside else prompt.name
    if name.lower() in (*files, "scoring.json"):
        raise InvalidInput(f"zicato keeps a file of its own as {name}; rename the prompt")
    if not inside:
        files[name] = read_bytes(prompt)
        if (root / name).exists() and read_bytes(root / name) != files[name]:
            raise InvalidInput(f"{root / name} exists and differs from {prompt}; rename one")
    settings = Template(files.pop("zicato.toml").decode()).substitute(prompt=toml_value(name))
    variables = parsed.variables.difference(HISTORY_NAMES)
    if variables - parsed.carriers("", {}):
        # A worked example is a message and its answer, and would mislead without its variables.
        settings = re.sub(r"(?m)^examples = .*\n", "", settings)
    else:
        # Not examples.jsonl, which may well be the user's data set, answers and all.
        files["worked-examples.jsonl"] = b""
    notes = []
    if variables:
        notes.append(
            f"{name} has the variables {one_line(', '.join(sorted(variables)), 300)}. "
            "`board import` fills each from the column of that name."
        )
    if parsed.has_settings:
        notes.append(f"The model settings in {name} are not used; give them in zicato.toml.")
    return files | {"zicato.toml": settings.encode()}, notes


COMMANDS = [demo, init]
