import itertools
import json
import threading

import pytest

from tests.support.judging import (
    POLITE,
    chat,
    numbered_suite,
    prompt_of,
    scripted_judge,
    subjects_of,
    write_suite,
)
from tests.support.server import Fail

OPENAI = ("eval", "--from", "./suite", "--provider", "openai/local")
CLAUDE = ("eval", "--from", "./suite", "--provider", "anthropic/claude-haiku-4-5")


@pytest.fixture
def suite(project):
    return project.root / "suite"


def test_scores_follow_their_definitions(judges, server, suite):
    labels = {"right": "pass", "caught": "fail", "missed": "fail", "wavers": "pass", "lost": "pass"}
    replies = {"caught": "rude", "missed": "sly"}
    write_suite(suite, [chat(id, replies.get(id, id)) for id in labels], {"polite": labels})
    wavering = iter(["pass", "fail"])

    def decide(subject, rule, wording):
        if "wavers" in subject:
            return next(wavering)
        return "dunno" if "lost" in subject else "fail" if "rude" in subject else "pass"

    server.script = scripted_judge(decide, sure=lambda subject: 0.6 if "rude" in subject else 0.9)
    (report,) = judges.json(*OPENAI, "--runs", 2, "--per-node", "--concurrency", 1)
    (score,) = report["scores"]
    assert (report["eval"], report["provider"]) == ("suite/main", "openai/local")
    assert (score["cases"], score["runs"], score["errors"], score["reserved"]) == (5, 2, 1, 0)
    assert (score["agreement"], score["stable"]) == (0.5, 0.6)
    assert score["expectedProbability"] == pytest.approx((1.8 + 1.2 + 0.2 + 1.0) / 8)
    assert score["confusion"] == {"fail": {"fail": 2, "pass": 2}, "pass": {"fail": 1, "pass": 3}}
    assert score["kappa"] == pytest.approx(0.25)
    assert (score["falseAlarmRate"]["value"], score["missRate"]["value"]) == (0.25, 0.5)
    assert (score["precision"], score["recall"]) == (pytest.approx(2 / 3), 0.5)
    assert [close["nodeId"] for close in score["closest"]] == ["caught", "right"]
    missed, wavers, lost = score["misses"]
    assert (missed["expected"], missed["got"]) == (["fail"], ["pass", "pass"])
    assert missed["evidence"].endswith("sly") and wavers["got"] == ["pass", "fail"]
    assert all(got.startswith("error: ") and "dunno" in got for got in lost["got"])
    assert report["runs"][1][1]["result"]["probabilities"]["fail"] == pytest.approx(0.6)
    assert "usd" not in report and report["requests"] == len(server.requests) == 8 + 6


def test_repeats_do_not_narrow_an_interval(judges, suite):
    numbered_suite(suite, 6)
    once, often = (judges.json(*OPENAI, "--runs", n)[0]["scores"][0] for n in (1, 5))
    assert once["agreementInterval"] == often["agreementInterval"]
    assert 0.6 < once["agreementInterval"][0] < 0.75


def test_the_text_report_and_the_threshold(judges, suite):
    nodes = [chat("a", "kind"), chat("b", "\x1b[2J sly")]
    write_suite(suite, nodes, {"polite": {"a": "pass", "b": "fail"}})
    text = judges(*CLAUDE, "--provider", "openai/local", "--min-agreement", 0.5).stdout
    assert "polite, b: expected fail, got pass, pass, pass" in text and "\x1b" not in text
    assert "openai/local, polite, a: p(expected) 90%" in text
    assert "claude-haiku-4-5: $0.0006, 3 requests, 360 tokens" in text
    assert "openai/local: price unknown" in text
    low = judges(*CLAUDE, "--min-agreement", 0.51, "--json", code=1)
    assert "polite: 50.0%" in low.stderr and json.loads(low.stdout)[0]["usd"] > 0


def test_packing_shares_requests_and_changes_nothing_else(judges, server, suite):
    numbered_suite(suite, 20)
    (packed,) = judges.json(*CLAUDE, "--runs", 1)
    assert sorted(len(subjects_of(body)) for body in server.requests) == [4, 8, 8]
    (apart,) = judges.json(*CLAUDE, "--runs", 1, "--per-node")
    assert apart["requests"] == 20 and apart["runs"] == packed["runs"]
    assert packed["overall"]["agreement"] == 1


def test_long_nodes_are_not_packed_together(judges, server, suite):
    nodes = [{"id": id, "text": id * 70_000} for id in "ab"]
    write_suite(suite, nodes, {"polite": {"a": "pass", "b": "pass"}})
    assert judges.json(*CLAUDE, "--runs", 1)[0]["requests"] == 2


def test_labels_ids_and_unlabelled_nodes_never_reach_the_model(judges, server, suite):
    nodes = [chat(f"secret{n}", f"reply {n}") for n in range(5)]
    sent = []
    for verdict, order in (("pass", [0, 1, 2, 3]), ("fail", [3, 1, 0, 2])):
        write_suite(suite, nodes, {"polite": {f"secret{n}": verdict for n in order}})
        judges(*CLAUDE, "--runs", 1)
        sent.append(json.dumps(server.requests.pop()))
    assert sent[0] == sent[1] and "secret" not in sent[0] and "reply 4" not in sent[0]


def test_a_run_fails_if_any_turn_does(judges, suite):
    write_suite(suite, [chat("a", "rude", "kind")], {"polite": {"a": "fail"}})
    result = judges.json(*OPENAI, "--runs", 1)[0]["runs"][0][0]["result"]
    assert result["verdict"] == "fail"
    assert result["probabilities"]["pass"] == pytest.approx(0.1 * 0.9)


def page(title, type, parent=None):
    data = {"content": f"About {title}.", **({"parent": f"[[{parent}]]"} if parent else {})}
    about = {"title": title, "type": type, "linkTargets": [title], "resolvedParents": []}
    return {"id": f"{title}.md", "schemaData": data, **about}


@pytest.mark.parametrize(
    ("scope", "seen"),
    [
        ("parent", ["Goal"]),
        ("sibling", ["Twin"]),
        ("child", ["Step"]),
        ("ancestor", ["Vision", "Goal"]),
        ("descendant", ["Step", "Detail"]),
    ],
)
def test_a_semantic_rule_sees_its_scope(judges, server, suite, scope, seen):
    parents = {"Vision": None, "Goal": "Vision", "Twin": "Goal", "Step": "Task", "Detail": "Step"}
    nodes = [page("Task", "task", "Goal"), *(page(t, "other", p) for t, p in parents.items())]
    rule = {
        "id": "fits",
        "description": "It fits.",
        "scope": [scope],
        "filter": {"type": "task"},
        "verdicts": {"snug": "well", "loose": "barely", "wrong": "not at all"},
        "severity": {"wrong": "error"},
    }
    write_suite(suite, nodes, {"fits": {"Task.md": ["snug", "loose"]}}, [rule])
    verdicts = iter(["snug", "loose", "missing-context"])
    server.script = scripted_judge(lambda *_: next(verdicts))
    (score,) = judges.json(*CLAUDE)[0]["scores"]
    assert (score["agreement"], score["stable"], score["reserved"]) == (2 / 3, 0, 1)
    assert score["falseAlarmRate"]["value"] == 0
    assert len(subjects_of(server.requests[0])) == 1
    assert [
        title for title in parents if f"About {title}." in prompt_of(server.requests[0])
    ] == seen


def test_rubrics_python_judges_and_detectors(judges, project, server, suite):
    rules = [
        {"id": "right", "mode": "rubric", "rubric": "It is right.", "threshold": 7},
        {"name": "calm", "mode": "python", "body": "own:calm", "severity": "critical"},
        {"id": "stopped_early", "mode": "detector"},
    ]
    nodes = [chat("a", "42", expected="forty-two"), chat("b", "No!"), chat("c", "")]
    expected = {
        "right": {"a": "pass", "b": "fail"},
        "calm": {"a": "pass", "b": "fail", "c": "pass"},
        "stopped_early": {"a": "pass", "c": "fail"},
    }
    write_suite(suite, nodes, expected, rules)
    project.write(
        "suite/own.py",
        """
        import zicato

        async def calm(ctx):
            print("noise")
            return zicato.JudgeVerdict(ctx.transcript[-1][-1] == "!", "shouts")
        """,
    )
    server.script = lambda body: {"evidence": "", "score": 7 if "forty" in prompt_of(body) else 6}
    by_model, by_code = judges.json(*CLAUDE)
    assert (by_model["overall"]["agreement"], by_code["provider"]) == (1, "code")
    calm, stopped = by_code["scores"]
    assert (calm["agreement"], calm["errors"], stopped["agreement"]) == (2 / 3, 1, 1)
    assert "IndexError" in calm["misses"][0]["got"][0]


def test_a_provider_may_be_a_role_or_a_callable(judges, project, server, suite):
    write_suite(suite, [chat("a", "kind")], {"polite": {"a": "pass"}})
    model = f'{{ model = "openai/own", base_url = "{server.url}/v1" }}'
    project.write("zicato.toml", project.read("zicato.toml") + f"[models]\nauxiliary = {model}\n")
    reply = json.dumps({"answers": [{"question": 1, "evidence": "", "verdict": "Fail"}]})
    project.write("stern.py", f"def ask(*call):\n    print('noise')\n    return {reply!r}\n")
    reports = judges.json("eval", "--from", "suite/main.json5", "--provider", "auxiliary,stern:ask")
    agreement = {report["provider"]: report["overall"]["agreement"] for report in reports}
    assert agreement == {"auxiliary": 1, "stern:ask": 0}


def test_a_model_that_refuses_logprobs_is_asked_without(judges, server, suite):
    numbered_suite(suite, 3)
    answer = server.script
    refusal = Fail(400, error={"message": "logprobs are not supported"})
    server.script = lambda body: refusal if body.get("logprobs") else answer(body)
    (score,) = judges.json(*OPENAI, "--concurrency", 1)[0]["scores"]
    assert score["agreement"] == 1 and "expectedProbability" not in score
    assert len(server.requests) == 4


def test_no_verdict_at_all_is_a_failure(judges, server, suite):
    numbered_suite(suite, 2)
    server.script = lambda body: "I would rather chat."
    assert "gave no verdict at all" in judges(*CLAUDE, "--runs", 1, code=1).stderr


def test_requests_overlap(judges, server, suite):
    numbered_suite(suite, 12)
    answer = server.script
    together = threading.Barrier(12, timeout=60)
    server.script = lambda body: (together.wait(), answer(body))[1]
    assert judges.json(*CLAUDE, "--runs", 1, "--per-node")[0]["overall"]["agreement"] == 1


def test_a_killed_eval_resumes_and_a_finished_one_does_not(judges, project, server, suite):
    numbered_suite(suite, 6)
    command = (*CLAUDE, "--runs", 1, "--per-node", "--concurrency", 1)
    answer = server.script
    number = itertools.count(1)

    def script(body):
        if next(number) == 5:
            process.kill()
        return answer(body)

    server.script = script
    process = project.start("judges", *command)
    process.communicate(timeout=120)
    (report,) = judges.json(*command)
    assert (len(server.requests), report["requests"]) == (7, 6)
    assert report["overall"]["agreement"] == 1
    assert json.loads(project.read(".zicato/judges/last.json")) == [report]
    judges(*command)
    assert len(server.requests) == 13


def test_the_dollar_cap_stops_it_and_a_changed_rule_is_judged_again(judges, server, suite):
    nodes = [chat(id, id) for id in "abcd"]
    labels = {"polite": dict.fromkeys("abcd", "pass")}
    write_suite(suite, nodes, labels)
    command = (*CLAUDE, "--runs", 1, "--per-node", "--concurrency", 1)
    assert "raise --max-usd" in judges(*command, "--max-usd", 0.0003, code=1).stderr
    judges(*command, "--max-usd", 0.0003, code=1)
    assert len(server.requests) == 2
    judges(*command, "--max-usd", 0.0003, "--fresh", code=1)
    write_suite(suite, nodes, labels, [POLITE | {"body": "The agent is courteous."}])
    judges(*command)
    assert len(server.requests) == 2 + 2 + 4
    refusal = judges(*OPENAI, "--max-usd", 1, "--concurrency", 1, code=2).stderr
    assert "no price for openai/local" in refusal
    assert "usd" not in judges.json(*OPENAI, "--max-usd", "inf")[0]


def test_the_cap_is_checked_before_each_turn_of_a_long_run(judges, server, suite):
    write_suite(suite, [chat("a", *"abcdefgh")], {"polite": {"a": "pass"}})
    judges(*CLAUDE, "--runs", 1, "--per-node", "--max-usd", 0.0003, code=1)
    assert len(server.requests) == 2  # each costs $0.0002
