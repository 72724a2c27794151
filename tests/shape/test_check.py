import subprocess

import pytest

from tests.shape.support import EXAMPLE, task
from zicato.base.errors import InvalidInput
from zicato.shape.battery import read_battery
from zicato.shape.check import check


def test_the_example_is_in_order():
    found = check(read_battery(EXAMPLE / "agent-shape.toml"))
    assert not found.problems and found.commands == ["add", "archive", "list", "search", "tag"]


def test_check_fails_on_drift_from_the_tool_and_the_tag(notes):
    notes.battery(task("h", "notes list", section="holdout"))
    for step in ("init -q", "add .", "commit -qm sealed", "tag notes-v1.0.0"):
        git = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *step.split()]
        subprocess.run(git, cwd=notes.root, check=True)
    notes.battery(
        task("h", "notes search", section="holdout"),
        task("t", sealed_against_tag="notes-v2", sucess_criteria=[]),
        subject={"version_pin": "1.0.1"},
        commands={"top_level": ["add", "list", "search", "tag", "show"]},
    )
    found = notes.json("shape", "check", "--binary", "bin/notes", code=1)
    assert found["problems"] == [
        "sealed_against_tag: there is no git tag 'notes-v2' (for t)",
        "the prompt of h has changed since it was sealed at notes-v1.0.0",
        "subject.version_pin: '1.0.1', but the tool is 'notes 1.0.0'",
        "commands.top_level: the tool has no command 'show'",
        "commands.top_level: 'archive' is missing, and the tool has it",
    ]
    assert "tuning[0].sucess_criteria: unknown key, ignored; did you mean" in found["warnings"][0]


def test_a_battery_is_checked_without_its_tool(notes):
    found = check(read_battery(notes.battery(task("a"), subject={"binary": "no-such-tool"})))
    assert not found.problems and "no executable 'no-such-tool'" in found.warnings[-1]


@pytest.mark.parametrize(
    ("tasks", "changes", "message"),
    [
        ([task("a"), task("a", section="holdout")], {}, "the id 'a' is a duplicate"),
        ([task("a")], {"run": {"n": 0}}, "run.n: must be greater than 0"),
        ([task("a")], {"run": {"n": 10**8}}, "over the limit of 100,000 trials"),
        ([task("a")], {"run": {"models": []}}, "run.models"),
        ([task("a", prompt="")], {}, r"tasks.tuning\[0\].prompt"),
        ([], {"tasks": {}}, "there are none"),
    ],
)
def test_a_bad_battery_is_refused(notes, tasks, changes, message):
    with pytest.raises(InvalidInput, match=message):
        read_battery(notes.battery(*tasks, **changes))


def test_a_battery_as_people_save_it(notes):
    path = notes.battery(task("a"))
    clean = read_battery(path).config
    typed = path.read_text().replace('"2027-01-01"', "2027-01-01").replace("\n", "\r\n")
    path.write_bytes(typed.encode("utf-8-sig"))
    assert read_battery(path).config == clean
