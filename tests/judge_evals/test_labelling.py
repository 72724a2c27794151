import json
import shutil

import pytest

from tests.support.judging import scripted_judge
from tests.support.project import Project, entry
from tests.support.server import ScriptedServer
from zicato.judge_evals.labelling import add_to
from zicato.judge_evals.suites import read_json5

POLITE = {"name": "polite", "mode": "inline", "body": "The agent is polite."}
SHORT = {"name": "short", "mode": "python", "body": "checks:short"}
EVAL = ("eval", "--from", "./evals", "--provider", "auxiliary", "--runs", 1, "--per-node")

CHECKS = """
import zicato

def short(ctx):
    return zicato.JudgeVerdict(len(ctx.transcript[-1]) > 10, "too long")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A project after one night, and the requests that its judge made."""
    project = Project(tmp_path_factory.mktemp("recorded"))
    settings = project.read("zicato.toml") + '[models]\nauxiliary = "anthropic/claude-haiku-4-5"\n'
    project.write("zicato.toml", settings)
    project.write("agent.py", "def run(message):\n    return message\n")
    project.write("checks.py", CHECKS)
    project.board(
        entry("a", "kind words", None, judges=[POLITE]),
        entry("b", "rude words", None, judges=[POLITE]),
        entry("c", "very many words", None, judges=[SHORT]),
    )
    with ScriptedServer(scripted_judge()) as server:
        project.env |= server.env
        project.zicato("epoch", "new")
        project.zicato("run", "--generation", "v0", "--replicates", 2)
    return project, server.requests


@pytest.fixture
def runs(recorded, project):
    shutil.copytree(recorded[0].root, project.root, dirs_exist_ok=True)
    return {loss["entry_id"]: loss["run_id"] for loss in project.losses()}


def test_an_epoch_is_a_space_and_is_judged_as_it_was_live(judges, project, server, recorded, runs):
    expected = {"polite": {runs["a"]: "pass", runs["b"]: "fail"}, "short": {runs["c"]: "fail"}}
    project.write("evals/night.json5", json.dumps({"space": "e0", "expected": expected}))
    project.write("checks.py", "raise SystemExit('the epoch has its own copy')")
    assert [report["overall"]["agreement"] for report in judges.json(*EVAL)] == [1, 1]
    assert len(server.requests) == 2 and all(body in recorded[1] for body in server.requests)

    judges("label", "evals/night.json5", "--rule", "tool_error", "--limit", 1, input="p\n")
    assert len(read_json5(project.root / "evals/night.json5")["expected"]["tool_error"]) == 1
    assert [path.name for path in (project.root / "evals").iterdir()] == ["night.json5"]

    expected = {"polite": {runs["c"]: "pass"}}
    project.write("evals/night.json5", json.dumps({"space": "e0", "expected": expected}))
    assert "does not judge this node" in judges(*EVAL, code=2).stderr


def test_labels_are_saved_one_by_one_and_outlive_the_workspace(judges, project, server, runs):
    first = judges("label", input="what\nf\n").stdout  # the input ends at the second run
    assert "Added 1 label " in first and "agent: " in first
    path = project.root / "evals/labels.json5"
    path.write_text(path.read_text().replace("expected: {", "expected: { // mine"))
    assert "Added 1 label " in judges("label", input="skip\nF\nq\n").stdout
    assert "Added 1 label " in judges("label", input="f\n").stdout
    assert "Run " not in judges("label").stdout  # each run's twin reads the same
    assert "expected: { // mine" in path.read_text()

    shutil.rmtree(project.root / ".zicato")
    project.write("board.jsonl", project.read("board.jsonl").replace("is polite", "is courteous"))
    by_model, by_code = judges.json(*EVAL)
    assert (by_model["overall"]["agreement"], by_code["overall"]["agreement"]) == (0.5, 1)
    assert "is courteous" in json.dumps(server.requests)


def test_a_judge_that_has_left_the_board_is_copied_whole(judges, project, runs):
    project.board(entry("a"))
    judges("label", "--rule", "polite", input="p\np\n")
    assert judges.json(*EVAL)[0]["scores"][0]["agreement"] == 0.5


def test_label_needs_runs_and_rules(judges, project, runs):
    assert "did you mean 'polite'" in judges("label", "--rule", "polit", code=2).stderr
    assert "*.json5" in judges("label", "labels.txt", code=2).stderr
    shutil.rmtree(project.root / ".zicato")
    assert "no epoch yet" in judges("label", code=2).stderr


def test_an_addition_goes_to_the_real_place_and_keeps_the_rest(tmp_path):
    path = tmp_path / "eval.json5"
    text = "// polite: { is a decoy\r\n{expected: {impolite: {}, 'polite': {a: 'pass'}}}\r\n"
    path.write_bytes(text.encode())
    add_to(path, ["expected", "polite"], "fail", 'b"')
    assert read_json5(path)["expected"] == {"impolite": {}, "polite": {"a": "pass", 'b"': "fail"}}
    assert path.read_bytes().decode().replace('\r\n      "b\\"": "fail",', "") == text
