"""The presentation example, through the real anthropic SDK. The model is scripted."""

import json
import re
import shutil
from importlib.resources import files

import pytest
from zicato_examples.target_1_presentation.predicates import addressed_picky_feedback

import zicato
from tests.support.project import entry
from tests.support.server import Say

PACKAGE = "zicato_examples.target_1_presentation"
ADVICE = "Open a deck by its file name, as list_decks gives it."
DECK = "".join(f"# Slide {n}: Title\n" for n in range(1, 6))


def use(tool, **arguments):
    block = {"type": "tool_use", "id": "call_1", "name": tool, "input": arguments}
    return Say(f"I will use {tool}.", "tool_use", [block])


def agent(body):
    """Until a description tells it how, it opens a deck by its title, fails, and gives up."""
    turns = [turn["content"] for turn in body["messages"] if turn["role"] == "user"]
    asked = [turn for turn in turns if isinstance(turn, str)]
    if isinstance(turns[-1], list):
        failed = turns[-1][0].get("is_error")
        return "Something went wrong." if failed else f"Here is the deck. {asked[-1]}"
    if len(asked) == 1:
        return use("save_deck", title="My Deck", markdown=DECK)
    return use("open_deck", name="my-deck.md" if ADVICE in str(body["tools"]) else "My Deck")


def model(body):
    if "tools" in body:
        return agent(body)
    asked = body["messages"][0]["content"]
    if "output_config" not in body:
        return ["I need slides.", "Show the deficit.", "<<END>>"][asked.count("\nagent: ")]
    fields = body["output_config"]["format"]["schema"]["properties"]
    if "hypothesis" in fields:
        change = {"point": "open_deck_description", "find": "Open a deck.", "replace": ADVICE}
        return {"hypothesis": "It passes a title for a file name.", "changes": [change]}
    if "score" in fields:
        return {"evidence": "It covers the loan.", "score": 8}
    verdict = "fail" if "Something went wrong" in asked else "pass"
    numbers = map(int, re.findall(r"^Question (\d+)", asked, re.M))
    return {"answers": [{"question": n, "evidence": "seen", "verdict": verdict} for n in numbers]}


@pytest.fixture
def example(project, server):
    shutil.copytree(
        files("zicato_examples") / "target_1_presentation", project.root, dirs_exist_ok=True
    )
    project.env |= server.env
    server.script = model
    return project


def test_rewrite_repairs_a_tool_description(example, server):
    assert example.json("evolve", "--max-runs", 120)["promoted"]
    assert ADVICE in example.zicato("diff").stdout

    losses = example.losses()
    assert {loss["status"] for loss in losses} == {"completed"}
    assert all(loss["tokens_spent"] for loss in losses)
    drifts = {drift["kind"] for loss in losses for drift in loss["drift_counts"]}
    assert drifts >= {"tool_error", "custom:file_findability", "custom:invents_no_figures"}
    repaired = [loss for loss in losses if loss["edits"] or loss["candidate"] == "v1"]
    assert {loss["loss"] for loss in repaired} == {0}
    assert len({loss["entry_id"] for loss in losses}) == 6
    proposals = [body for body in server.requests if body["model"] == "claude-opus-5-6"]
    assert "cache_control" in proposals[0]["system"][0]
    assert "no deck file named" in str(proposals)


def test_any_board_can_name_the_installed_checks(example):
    added = entry(
        "by_package",
        input=None,
        kind="multi_turn_scripted",
        turns=[{"user": "Slides on waffles."}, {"user": "More waffles."}],
        expectation={"kind": "predicate", "spec": f"{PACKAGE}.predicates:mentions_waffles"},
        judges=[{"name": "finds", "mode": "python", "body": f"{PACKAGE}.judges:file_findability"}],
    )
    example.zicato("board", "add", example.write("entry.json", json.dumps(added)))
    example.zicato("run", "--entry", "by_package")
    (loss,) = example.losses()
    assert (loss["score"], list(loss["per_judge_loss"])) == (0, ["finds"])


@pytest.mark.parametrize(
    ("revision", "addressed"),
    [("Now with churn.", True), ("Up 4%.", True), ("A deck.", False), ("Sure thing!", False)],
)
def test_feedback_is_addressed_only_by_something_new(revision, addressed):
    messages = [{"role": "user", "content": "Where is churn in this deck?"}]
    result = zicato.RunResult(transcript=["A deck.", revision], messages=messages)
    assert addressed_picky_feedback(result) is addressed
