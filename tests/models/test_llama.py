"""Opt-in: a real, weak model in every role. Set ZICATO_TEST_LLAMA=1; see tests/support/llama.py.

It shows that poor replies break nothing, and not that the agent improves.
"""

import json
import os

import pytest

from tests.support.llama import llama_server
from tests.support.project import entry

pytestmark = pytest.mark.skipif(
    not os.environ.get("ZICATO_TEST_LLAMA"), reason="set ZICATO_TEST_LLAMA=1"
)

SETTINGS = """\
[harness]
prompt = "prompt.md"
examples = ["examples.jsonl"]
concurrency = 1

[models]
harness = {{ {model}, max_tokens = 8 }}
auxiliary = {{ {model}, max_tokens = 80 }}
proposer = {{ {model}, max_tokens = 120 }}
"""
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Egypt": "Cairo"}


@pytest.fixture(scope="module")
def url():
    with llama_server(os.environ.get("ZICATO_TEST_LLAMA_SIZE", "135M")) as address:
        yield address


@pytest.fixture(params=["openai", "anthropic"])
def local(request, project, url):
    base = url + "/v1" * (request.param == "openai")
    model = f'model = "{request.param}/smol", base_url = "{base}", timeout_seconds = 900'
    project.write("zicato.toml", SETTINGS.format(model=model))
    project.write("prompt.md", "You answer questions.\n")
    return project


def patiently(project, *arguments):
    """With no time limit, since a busy CPU makes the model very slow."""
    process = project.start(*arguments, "--json")
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return json.loads(stdout)


def test_evolve(local):
    exact = {"kind": "predicate", "spec": "zicato.predicates:exact"}
    local.board(
        *(
            entry(land, f"What is the capital of {land}?", expected=city, expectation=exact)
            for land, city in CAPITALS.items()
        )
    )
    settings = local.read("zicato.toml")
    for proposer in ("rewrite", "examples"):
        local.write("zicato.toml", f'{settings}[proposer]\nuse = ["{proposer}"]\n')
        result = patiently(local, "evolve", "--max-runs", 50, "--max-proposals", 1)
        assert (result["proposals"], result["unmeasured"], result["usd"]) == (1, 0, 0)
    assert all(loss["status"] == "completed" and loss["tokens_spent"] for loss in local.losses())
    assert local.journal("proposal_finished")[-1]["edits"]


def test_a_grader_that_babbles_is_never_the_agents_fault(local):
    rubric = {"kind": "rubric", "spec": {"rubric": "The reply is polite.", "threshold": 5}}
    judge = {"name": "polite", "mode": "inline", "body": "The agent is polite."}
    persona = {"goal": "Learn a capital.", "constraints": "Be brief.", "stop_when": "Answered."}
    local.board(
        entry("plain", "Hello"),
        entry("rubric", "Hello", expectation=rubric),
        entry("judged", "Hello", judges=[judge]),
        entry("emulated", None, kind="multi_turn_emulated", user_persona=persona, max_turns=2),
    )
    result = patiently(local, "run")
    assert result["aborted"] == 0
    for loss in local.losses():
        assert (loss["loss"] is None) == (loss["status"] == "unmeasured")
        assert loss["status"] == "completed" or "reply was" in loss["abort_reason"]
