import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.project import SETTINGS, entry
from zicato.base.errors import InvalidInput
from zicato.contract.brief import forbidden_points
from zicato.contract.project import load_project
from zicato.contract.scoring import Scoring

JUDGES = [{"name": name, "mode": "inline", "body": "Be so."} for name in ("honest", "kind")]
ENTRIES = [
    entry("a", "é\u2028中", tags=["x", "y"], judges=JUDGES),
    entry("b", expectation={"kind": "predicate", "spec": "checks:good"}),
    entry("c", expectation={"kind": "rubric", "spec": {"rubric": "Good?"}}),
]


def load(project):
    return load_project(project.root, project.root / ".zicato")


@pytest.fixture
def graded(project):
    project.board(*ENTRIES)
    project.write("checks.py", "from lib.rules import good\n")
    project.write("lib/rules.py", "def good(result):\n    return True\n")
    project.write("brief.md", "# Goal\nBe good.\n")
    return project


@pytest.fixture
def hashes(graded):
    return load(graded).hashes


@settings(
    derandomize=True,
    max_examples=25,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(rng=st.randoms(use_true_random=False))
def test_the_hash_covers_meaning_alone(graded, hashes, rng):
    def shuffled(items):
        return rng.sample(list(items), len(items))

    def respelled(fields):
        defaults = {"weight": 1, "tags": [], "context": {}, "judges": [], "max_turns": 1}
        fields = dict(rng.sample(list(defaults.items()), rng.randint(0, 5))) | fields
        fields |= {key: shuffled(fields[key]) for key in ("tags", "judges") if key in fields}
        if rng.random() < 0.5:
            fields["budget_s"] = float(fields.pop("wall_clock_budget_seconds"))
        if fields["id"] == "c":
            spec = '{"scale": [0, 10], "rubric": "Good?", "threshold": null}'
            fields["expectation"] = {"kind": "rubric", "spec": spec, "reads": "final_output"}
        return json.dumps(dict(shuffled(fields.items())), ensure_ascii=rng.random() < 0.5)

    header = rng.choice(["", '{"board_meta": true, "disable_drift": [], "judge_only": true}\n'])
    spelled_out = Scoring().model_dump(mode="json") | {"pass_weight": 1, "$schema": "s.json"}
    texts = {
        "board.jsonl": header + "\n\n".join(map(respelled, shuffled(ENTRIES))),
        "scoring.json": rng.choice(["", "{}", json.dumps(spelled_out, indent=2)]),
        "brief.md": "# Goal \n\nBe good.",
        "checks.py": "from lib.rules import good\n",
        "zicato.toml": SETTINGS + "\n[budget]\nruns = 50\n",
    }
    for name, text in texts.items():
        saved = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
        (graded.root / name).write_bytes(saved.encode())
    assert load(graded).hashes == hashes


def test_the_hash_does_not_depend_on_the_location(graded, hashes, tmp_path):
    graded.root = shutil.copytree(graded.root, tmp_path / "elsewhere é")
    assert load(graded).hashes == hashes


@pytest.mark.parametrize(
    ("name", "text", "part"),
    [
        ("board.jsonl", "\n".join(map(json.dumps, ENTRIES[1:])), "board"),
        ("lib/rules.py", "def good(result):\n    return False\n", "board"),
        ("brief.md", "Be better.", "brief"),
        ("scoring.json", '{"promote_margin": 0.1}', "scoring"),
        ("zicato.toml", SETTINGS + '[models]\nauxiliary = "openai/x"\n', "harness"),
    ],
)
def test_a_change_moves_its_own_part_alone(graded, hashes, name, text, part):
    graded.write(name, text)
    assert [key for key, value in load(graded).hashes.items() if value != hashes[key]] == [part]


def test_grading_code_and_proposers_are_never_open_to_edits(graded):
    graded.write("zicato.toml", SETTINGS.replace('mutable = ["prompt.md"]', 'mutable = ["."]'))
    assert set(load(graded).surface.texts) == {"agent.py", "prompt.md"}


def test_the_problems_of_all_files_come_together(project):
    project.write("zicato.toml", '[harness]\ncommand = "node a.js"\n[budgt]\n')
    project.write("scoring.json", '{"per_kind_weights": {"tool_eror": 1}, "pass_wieght": 1}')
    project.write("board.jsonl", "{}")
    (project.root / "brief.md").write_text("Hi", encoding="utf-16")
    with pytest.raises(InvalidInput) as caught:
        load(project)
    for message in (
        "zicato.toml: harness.command: must be a list",
        "did you mean 'budget'",
        "board.jsonl:1: id: is required",
        "brief.md:1: not UTF-8",
        "unknown drift kind 'tool_eror'",
        "did you mean 'pass_weight'",
    ):
        assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("scoring.json", '{"per_judge_weights": {"honnest": 2}}', "did you mean 'honest'"),
        ("scoring.json", '{\n"pass_weight": 1,\n}', "scoring.json:[23]: .*last comma"),
        ("brief.md", "x" * 2**21, "over the limit of 1 MB"),
        ("brief.md", "## Forbidden\n- `Prompt.md`\n", "did you mean 'prompt.md'"),
        ("brief.md", "## Forbidden\n- promt.md: agreed\n", "locks nothing.*mean 'prompt.md'"),
        ("brief.md", "## Forbidden\n- Changing the tone\n", "'Changing the tone' locks nothing"),
        ("zicato.toml", SETTINGS + "use = []\n", "duplicate key"),
        ("zicato.toml", SETTINGS.replace('"agent.py"', '"../a"'), "inside the project"),
        ("zicato.toml", SETTINGS.replace('"agent.py", ', ""), "add 'agent.py'"),
        ("zicato.toml", SETTINGS.replace("mutable", "examples"), "prompt.md: line 1 is not valid"),
        ("zicato.toml", SETTINGS.replace("prompt.md", "**.md"), "must stand alone"),
        ("lib/rules.py", "def (", "lib/rules.py: not valid Python"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named(graded, name, text, message):
    graded.write(name, text)
    with pytest.raises(InvalidInput, match=message):
        load(graded).check_forbidden()


@pytest.mark.parametrize(
    "heading",
    [
        "## Forbidden edits",
        "# FORBIDDEN:",
        "**Forbidden edits**",
        "Forbidden\n---",
        "## 3. Forbidden edits (hard)",
    ],
)
def test_forbidden_ids_come_from_the_bullets_under_their_heading(heading):
    brief = (
        f"- `before`\n\n{heading}\nNot `prose`.\n\n- `a` and `./b.md`,\n  as well as `c`\n\n"
        "```\n# a comment\n```\n1. `d`\n\n# Next\n- `after`\n"
    )
    assert forbidden_points(brief) == {"a", "b.md", "c", "d"}


@pytest.mark.parametrize(
    ("bullet", "locked"),
    [
        ("- texts/legal.md", {"texts/legal.md"}),
        ("* **Legal.md**: agreed with our lawyers.", {"texts/legal.md"}),
        ("1. Do not touch\n   ./texts/legal.md or prompt.md.", {"texts/legal.md", "prompt.md"}),
        ("- everything in texts/", {"texts/legal.md", "texts/tone.md"}),
        ("- texts/t*.md", {"texts/tone.md"}),
        ("- Files:\n  - `prompt.md`\n    - since it is agreed", {"prompt.md"}),
        ("- None yet.\n\n# Style\n- prompt.md is too long", set()),
    ],
)
def test_a_forbidden_bullet_needs_no_backticks(project, bullet, locked):
    project.write("zicato.toml", SETTINGS.replace('"prompt.md"', '"prompt.md", "texts"'))
    project.write("texts/legal.md", "Terms.")
    project.write("texts/tone.md", "Kind.")
    project.write("brief.md", f"# Forbidden\n{bullet}\n")
    loaded = load(project)
    loaded.check_forbidden()
    assert {id for id, point in loaded.surface.points.items() if point.locked} == locked


def test_a_change_to_the_built_in_checks_changes_the_contract(graded, hashes, monkeypatch):
    monkeypatch.setattr("zicato.predicates.VERSION", "another")
    assert load(graded).hashes["board"] != hashes["board"]
