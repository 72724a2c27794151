"""Every command's help, and the manual page that lists them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from zicato.cli import cli
from zicato.contract.settings import Settings

MANUAL = (Path(__file__).parents[2] / "docs/cli-and-settings.md").read_text(encoding="utf-8")
EVERYWHERE = {"--workspace", "--json"}


def walk(group, path=()):
    for name, command in group.commands.items():
        yield " ".join((*path, name)), command
        if isinstance(command, click.Group):
            yield from walk(command, (*path, name))


COMMANDS = dict(walk(cli))
LEAVES = {name: c for name, c in COMMANDS.items() if not isinstance(c, click.Group)}


def flags(command):
    return {opt for param in command.params for opt in param.opts if opt.startswith("--")}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_a_whole_summary_and_an_example_that_parses(name):
    command, words = COMMANDS[name], name.split()
    listing = CliRunner().invoke(cli, [*words[:-1], "--help"]).output
    assert command.short_help in " ".join(listing.split())
    assert command.short_help[-1] in ".?"
    assert all(p.help for p in command.params if isinstance(p, click.Option))

    text = CliRunner().invoke(cli, [*words, "--help"]).output
    example = shlex.split(re.search(r"Example: .*?\bzicato ([^)|>\n]*)", text)[1])
    assert example[: len(words)] == words
    leaf = next(leaf for leaf in LEAVES if example[: len(leaf.split())] == leaf.split())
    parser = LEAVES[leaf].make_parser(click.Context(LEAVES[leaf]))
    assert parser.parse_args(example[len(leaf.split()) :])[1] == []


def test_every_command_takes_a_workspace():
    assert [name for name, command in LEAVES.items() if "--workspace" not in flags(command)] == []


def test_help_loads_no_engine():
    code = "import sys, zicato.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "numpy", "git", "rich", "structlog", "jinja2", "asyncio"} & set(loaded)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_and_flags():
    script = """
        eval "$(zicato completion bash)"
        COMP_WORDS=(zicato ev) COMP_CWORD=1; _zicato_completion zicato
        COMP_WORDS=(zicato report --format m) COMP_CWORD=3; _zicato_completion zicato
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offered = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert offered.split() == [b"evolve", b"markdown"]


def test_the_manual_has_each_command_with_exactly_its_flags():
    sections = dict(
        re.findall(r"^### `zicato ([a-z -]*[a-z])[^\n]*\n(.*?)(?=^#)", MANUAL, re.M | re.S)
    )
    assert sections.keys() == LEAVES.keys()
    for name, command in LEAVES.items():
        cells = "".join(re.findall(r"^\| `[^|]*", sections[name], re.M))
        assert set(re.findall(r"--[a-z-]+", cells)) == flags(command) - EVERYWHERE, name


def test_the_manual_has_every_setting():
    def keys(model):
        for name, field in model.model_fields.items():
            yield name
            for kind in (field.annotation, *typing.get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    yield from keys(kind)

    named = set(re.findall(r"`\[?(\w+)\]?`", MANUAL.partition("## zicato.toml")[2]))
    assert set(keys(Settings)) - named == set()
