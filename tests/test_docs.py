"""The manual and the skills say only what is true of the program."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import yaml

from tests.support.project import clean_environment
from zicato.cli import cli
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.contract.settings import Settings

ROOT = Path(__file__).parents[1]
SKILLS = sorted(ROOT.glob("skills/*/SKILL.md"))
PAGES = [
    *SKILLS,
    *(
        page
        for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "examples/**/README.md")
        for page in sorted(ROOT.glob(pattern))
    ),
]
FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.M | re.S)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def flags_of(command):
    options = [name for param in command.params for name in param.opts + param.secondary_opts]
    below = getattr(command, "commands", {}).values()
    return {"--help", *options}.union(*map(flags_of, below))


def unknown_in(line):
    """What a command line names that does not exist."""
    command, words = cli, line.split()
    while words and isinstance(command, click.Group) and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if words[0] not in command.commands:
            return {words[0]}
        command = command.commands[words.pop(0)]
    return set(FLAG.findall(line)) - flags_of(command)


def test_the_check_notices_a_wrong_command_or_flag():
    assert unknown_in("board import FILE --match exact") == set()
    assert unknown_in("board clear") == {"clear"}
    assert unknown_in("run --max-proposals 3") == {"--max-proposals"}


@each_page
def test_commands_and_flags_exist(page):
    code = "\n".join(blocks(page, "sh", "bash", "console", "yaml", "cron") + spans(page))
    code = re.sub(r"(^| )#.*", "", code.replace("\\\n", " "), flags=re.M)
    lines = re.findall(r"(?:^|[:&;|$(] *|run |-m |bin/)zicato ([^\n|;&>)]+)", code, re.M)
    assert {line: unknown for line in lines if (unknown := unknown_in(line))} == {}


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`]+`", "", prose(page))):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@each_page
def test_sample_files_are_valid(page):
    for code in blocks(page, "python"):
        ast.parse(code)
    for settings in map(tomllib.loads, blocks(page, "toml")):
        if settings.keys() <= Settings.model_fields.keys():
            harness = settings.setdefault("harness", {})
            if not harness.keys() & {"entrypoint", "command", "prompt"}:
                harness["entrypoint"] = "agent:run"
            Settings.model_validate(settings)
    for value in (value for code in blocks(page, "json", "jsonl") for value in json_values(code)):
        if isinstance(value, dict) and value.keys() >= {"id", "kind"}:
            Entry.model_validate(value)
        elif isinstance(value, dict) and value.keys() & Scoring.model_fields.keys():
            Scoring.model_validate(value)


def json_values(text):
    while text := text.strip():
        value, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield value


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_skills_have_valid_front_matter_and_name_real_flags_and_skills():
    names = {skill.parent.name for skill in SKILLS}
    assert len(names) == 6
    for skill in SKILLS:
        before, front, _ = skill.read_text().split("---\n", 2)
        fields = yaml.safe_load(front)
        assert (before, fields["name"]) == ("", skill.parent.name)
        assert 0 < len(fields["description"]) <= 1024
        assert set(FLAG.findall(" ".join(spans(skill)))) <= flags_of(cli)
        assert set(re.findall(r"zicato(?:-\w+)+", skill.read_text())) <= names


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_pull_request_workflow_is_valid():
    (workflow,) = blocks(ROOT / "docs/guard-a-pull-request.md", "yaml")
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)


def follow(page, folder, **variables):
    """Run a page's shell blocks in order, and return what they print."""
    environment = clean_environment() | variables
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "\n".join(blocks(ROOT / "docs" / page, "sh"))
    done = subprocess.run(
        ["sh", "-exc", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_the_tutorial_works_as_written(tmp_path):
    assert "Promoted v1" in follow("tutorial.md", tmp_path)


def test_the_prompt_guide_works_as_written(tmp_path, server):
    rule = "Reply with one word: billing, technical or account."

    def model(body):
        if "output_config" in body:
            change = {"point": "prompt.md", "find": "", "replace": rule}
            return {"hypothesis": "It does not know the queues.", "changes": [change]}
        if rule not in body["system"]:
            return "Support."
        return "technical" if "crashes" in body["messages"][-1]["content"] else "billing"

    server.script = model
    (cases,) = blocks(ROOT / "docs/improve-a-prompt.md", "csv")
    (tmp_path / "cases.csv").write_text(cases)
    (tmp_path / "prompt.md").write_text("Say which team should handle this support ticket.\n")
    assert "Promoted v1" in follow("improve-a-prompt.md", tmp_path, **server.env)
    assert rule in (tmp_path / "prompt.md").read_text()
