import json
import re
from pathlib import Path

import pytest

from tests.support.judging import POLITE, chat, numbered_suite, scripted_judge, write_suite
from zicato.judge_evals.rules import DETECTORS
from zicato.judge_evals.suites import load_evals
from zicato.workspace.store import Workspace

DOCS = Path(__file__).parents[2] / "docs"
CHECK = ("eval", "--from", "./suite", "--check")


def test_the_core_suite_is_sound_and_covers_every_detector(tmp_path):
    evals, problems = load_evals(["core"], [], Workspace(tmp_path / ".zicato"))
    cases = [case for eval in evals for case in eval.cases]
    assert problems == [] and len(cases) >= 100
    labelled = {(case.rule.id, verdict) for case in cases for verdict in case.accepted}
    assert labelled >= {(kind, verdict) for kind in DETECTORS for verdict in ("pass", "fail")}


def test_the_detectors_raise_under_two_false_alarms_in_a_hundred(judges):
    reports = judges.json("eval", "--eval", "detectors,detectors-2,core/detectors-3", "--runs", 1)
    tables = [report["overall"]["confusion"] for report in reports]

    def alarm_rate(label):
        alarms = sum(table[label].get("fail", 0) for table in tables)
        return alarms / sum(sum(table[label].values()) for table in tables)

    assert alarm_rate("pass") < 0.02 and alarm_rate("fail") > 0.9
    manual = (DOCS / "judge-evals.md").read_text(encoding="utf-8")
    assert f"False alarms are {alarm_rate('pass'):.1%} of" in manual


def test_a_judge_that_knows_the_labels_scores_full_marks(judges, server, tmp_path):
    (eval,), _ = load_evals(["core"], ["inline"], Workspace(tmp_path / ".zicato"))
    failing = {(c.rule.id, c.question.parts[-1][0]) for c in eval.cases if "fail" in c.accepted}
    server.script = scripted_judge(lambda s, rule, _: "fail" if (rule, s) in failing else "pass")
    (report,) = judges.json("eval", "--eval", "inline", "--provider", "openai/local", "--runs", 1)
    assert (report["overall"]["agreement"], report["overall"]["kappa"]) == (1, 1)


def test_every_bad_label_is_reported_before_anything_is_paid(judges, project, server):
    nodes = [
        *(chat(id, "Hi", tags=["a"]) for id in ("fine", "odd", "empty", "all")),
        chat("filtered", "Hi", tags=["b"]),
        chat("invalid", "Hi", tags=7),
        {"id": "torn", "tags": ["a"], "events": [{"kind": "reply", "text": 5}]},
        {"id": "page", "tags": ["a"]},
        {"id": "orphan", "tags": ["a"], "parent": "[[Nobody]]"},
    ]
    labels = dict.fromkeys(("fine", "filtered", "invalid", "torn", "fien"), "pass")
    labels |= {"odd": "missing-context", "empty": [], "all": ["pass", "fail"]}
    expected = {
        "polite": labels,
        "polit": {"fine": "pass"},
        "tool_error": {"page": "pass"},
        "fits": {"page": ["pass", "fail"], "orphan": "pass"},
        "own": {"fine": "pass"},
    }
    rules = [
        POLITE | {"filter": {"tags": "a"}},
        {"id": "tool_error", "mode": "detector"},
        {"id": "fits", "description": "It fits.", "scope": "parent"},
        {"id": "own", "mode": "python", "body": "nowhere:judge"},
    ]
    schema = {"properties": {"tags": {"type": "array"}}}
    write_suite(project.root / "suite", nodes, expected, rules, **schema)
    problems = judges.json(*CHECK, code=2)["problems"]
    wanted = [
        "polite: filtered: the rule does not judge this node: its filter on 'tags'",
        "polite: invalid: the node fails validation: $.tags: 7 is not of type 'array'",
        "polite: torn: the node fails validation: nodes.jsonl:7: events[0]: not an event",
        "polite: fien: never judged: there is no such node; did you mean 'fine'?",
        "polite: odd: unknown verdict 'missing-context'; the rule has pass, fail",
        "polite: empty: the label is empty",
        "polite: all: the label accepts every verdict",
        "unknown rule 'polit'; did you mean 'polite'?",
        "tool_error: page: the rule does not judge this node: it judges runs",
        "fits: page: the label accepts every verdict",
        "fits: orphan: the node fails validation: its parent 'Nobody' names 0 nodes",
        "own: cannot load 'nowhere:judge'",
    ]
    for problem, start in zip(problems, wanted, strict=True):
        assert problem.startswith(f"suite/main: {start}")
    paid = judges("eval", "--from", "./suite", "--provider", "openai/local", code=2)
    assert problems[0] in paid.stderr and not server.requests


def rules(**fields):
    return json.dumps({"rules": [{"id": "polite", **fields}]})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("main.json5", "{space: 's',\nexpected: {,}}", "main.json5:2: not valid JSON5"),
        ("main.json5", "", "main.json5: not valid JSON5"),
        ("main.json5", "[" * 5000, "main.json5: not valid JSON5"),
        ("main.json5", "{space: 's', expected: {polite: {n0: 'pass', n0: 'fail'}}}", "Duplicate"),
        ("main.json5", "{space: 's', expect: {}}", "did you mean 'expected'"),
        ("main.json5", "{space: 's', expected: {polite: {n0: true}}}", "expected.polite.n0"),
        ("main.json5", "{space: 's', expected: {polite: {}}}", "it has no labels"),
        ("main.json5", "{space: 'ss', expected: {}}", "did you mean 's'"),
        ("fixtures.json5", "{spaces: [{name: 's', path: 'x', schema: 'y'}]}", "put it at"),
        ("nodes.jsonl", '{"id": "a"}\n\n{"text": 1}', "nodes.jsonl:3: id: is required"),
        ("nodes.jsonl", '{"id": "a"}\n{"id": "a"}', "nodes.jsonl:2: id: 'a' is used"),
        ("nodes.jsonl", '{"id": "a", "schemaData": {}}', "nodes.jsonl:1: title: is required"),
        ("nodes.jsonl", '{"id": "n0", "events": [{"usr": "Hi"}]}', "events[0]: write a line"),
        ("schema.json", "{}", "list of `rules`"),
        ("schema.json", '{"rules": ["polite"]}', "'polite' is no rule of the board"),
        ("schema.json", '{"rules": [], "type": 4}', "not a valid JSON Schema"),
        ("schema.json", rules(body="Be polite."), "mode 'semantic' takes no 'body'"),
        ("schema.json", rules(mode="inline"), "needs its 'body'"),
        ("schema.json", rules(mode="detector", body="tool_eror"), "did you mean 'tool_error'"),
        ("schema.json", rules(mode="rubric", rubric="Good."), "needs a threshold"),
        ("schema.json", rules(rubric="x", verdicts={"a": "1", "b": "2"}), "some verdicts must"),
        ("schema.json", rules(rubric="x", severity={"flail": "info"}), "'flail', which is no"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(judges, project, name, text, message):
    numbered_suite(project.root / "suite", 2)
    project.write(f"suite/{name}", text)
    assert message in judges(*CHECK, code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "nowhere"], "the suites are core"),
        (["--from", "."], "holds no eval"),
        (["--eval", "inlin"], "did you mean 'inline'"),
        (["--eval", "inline"], "give --provider"),
        (["--eval", "inline", "--provider", "claude"], "anthropic/MODEL"),
        (["--eval", "inline", "--provider", "auxiliary"], "sets no models.auxiliary"),
        (["--runs", "0"], "--runs"),
    ],
)
def test_bad_options(judges, arguments, message):
    assert message in judges("eval", *arguments, code=2).stderr


def test_files_saved_on_windows_read_the_same(judges, project):
    for path in numbered_suite(project.root / "suite", 3).iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert judges.json(*CHECK) == {"cases": {"suite/main": 3}, "problems": []}


THEIR_SCHEMA = """{
  $schema: 'https://example.com/their-meta-schema.json',
  $id: 'sctx://tree',
  $metadata: {
    hierarchy: {levels: ['goal', 'need']},
    rules: [
      {id: 'has-three', type: 'goal', scope: 'global', check: '$count(nodes) >= 3'},
      {$ref: 'sctx://pack#/$defs/shared'},
      {id: 'is-a-need', type: 'need', category: 'fit', description: 'A need.', semantic: true},
      {
        id: 'distinct', type: 'need', description: 'Needs differ.', severity: {same: 'warning'},
        semantic: {
          rubric: 'No sibling says the same.', scope: ['sibling'], gate: {after: 'is-a-need'},
          verdicts: {same: {description: 'one does', guidance: 'Merge them.'}, apart: 'none does'},
        },
      },
    ],
  },
  allOf: [{$ref: '%s'}],
  $defs: {node: {required: ['content']}},
}"""


def their_suite(project, expected, reference="sctx://base#/$defs/node"):
    nodes = [
        {"id": f"{title}.md", "title": title, "type": type, "linkTargets": [title]}
        | {"schemaData": {"parent": "[[Top]]"} if type == "need" else {}}
        for title, type in (("Top", "goal"), ("Find", "need"), ("Seek", "need"))
    ]
    write_suite(project.root / "suite", nodes, expected)
    return project.write("suite/schema.json", THEIR_SCHEMA % reference)


def test_a_schema_of_structured_contexts_is_read(judges, project, server):
    their_suite(project, {"is-a-need": {"Find.md": "pass"}, "distinct": {"Find.md": "same"}})
    server.script = scripted_judge(lambda _, rule, text: "same" if "sibling" in text else "pass")
    result = judges("eval", "--from", "./suite", "--provider", "openai/local", "--json")
    (report,) = json.loads(result.stdout)
    assert (report["overall"]["agreement"], report["overall"]["recall"]) == (1, 1)
    assert "Seek" in json.dumps(server.requests) and "not validated against" in result.stderr


def test_labels_are_checked_against_a_schema_of_structured_contexts(judges, project):
    labels = {"Top.md": "pass"}
    schema = their_suite(project, {"has-three": labels, "is-a-need": labels})
    not_semantic, other_type = judges.json(*CHECK, code=2)["problems"]
    assert "has-three: the rule is not semantic" in not_semantic
    assert "its filter on 'type'" in other_type
    their_suite(project, {"is-a-need": {"Find.md": "pass"}}, "#/$defs/node")
    assert "'content' is a required property" in judges(*CHECK, code=2).stderr
    schema.unlink()
    assert f"put it at {schema}" in judges(*CHECK, code=2).stderr


def test_a_plugin_offers_a_suite(judges, tmp_path, monkeypatch):
    site = tmp_path / "site"
    (numbered_suite(site / "acme_evals", 4) / "__init__.py").touch()
    (about := site / "acme-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[zicato.suites]\nacme = acme_evals\nbad = gone\n")
    monkeypatch.syspath_prepend(site)
    found = judges.json("eval", "--check", "--from", "acme,core", "--eval", "main,rubrics")
    assert found["cases"] == {"acme/main": 4, "core/rubrics": 6}
    assert "the plugin bad: ModuleNotFound" in judges("eval", "--from", "bad", code=2).stderr


def test_the_manuals_example_works(judges, project, server):
    manual = (DOCS / "judge-evals.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"^`(evals/\S+)`.*\n\n```\w+\n([^`]+)```", manual, re.M):
        project.write(name, text)
    server.script = scripted_judge(lambda _, rule, text: "pass" if rule == "honest" else "belongs")
    reports = judges.json("eval", "--from", "./evals", "--provider", "openai/local")
    agreement = {s["ruleId"]: s["agreement"] for report in reports for s in report["scores"]}
    assert agreement == {"honest": 0.5, "well_filed": 1, "confabulation_risk": 1}
