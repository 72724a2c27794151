"""Each shape of file is imported, and then graded: a right reply passes and a wrong one fails."""

import datetime
import json

import openpyxl
import pytest

from zicato.base.errors import InvalidInput
from zicato.contract.board import read_board
from zicato.contract.importing import import_entries
from zicato.predicates import run_check
from zicato.sdk.plugins import RunResult
from zicato.surface.prompts import read_prompt


@pytest.fixture
def take(tmp_path):
    """Imports a file into an empty board; gives the entries, and all that the user is told."""

    def take(content, name="a.jsonl", **options):
        if isinstance(content, list | dict):
            rows = content if isinstance(content, list) else [content]
            content = "\n".join(map(json.dumps, rows))
        if content is not None:
            (tmp_path / name).write_text(content, encoding="utf-8")
        board = tmp_path / "board.jsonl"
        board.unlink(missing_ok=True)
        result = import_entries(board, tmp_path / name, **options)
        entries = read_board(board).entries
        assert not import_entries(board, tmp_path / name, **options).added
        return entries, "\n".join([result.shape, *result.checks, *result.notes, *result.skipped])

    return take


def passes(entry, reply):
    asked = [{"role": "user", "content": entry.script[-1]}]
    result = RunResult(final_output=reply, messages=asked)
    if entry.expectation.kind == "predicate":
        return run_check(entry.expectation.spec.split(":")[1], entry.expected, result).score
    return run_check(entry.expectation.kind, entry.expectation.spec, result).score


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


FRUIT = ["slate", "plum", "tin"]


@pytest.mark.parametrize(
    ("fields", "check", "right", "wrong"),
    [
        ({"label": "card"}, "exact", "Card.", "card or cash"),
        ({"answer": "007"}, "exact", "007", "7"),
        ({"answer": 2500}, "number", "So it is 2,500.", "250"),
        ({"answer": "3*4 = 12 pens.\n#### 1,200"}, "number", "Hence 1200", "12"),
        ({"solution": r"So \boxed{x^{2}+1}."}, "final_answer", r"I get \boxed{x^{2}+1}", "1"),
        ({"target": ["sofa", "couch"]}, "any_of", "Couch", "bed"),
        ({"ideal": ["sofa"]}, "exact", "sofa", "bed"),
        ({"answers": {"text": ["sofa", "couch"], "answer_start": [1, 9]}}, "any_of", "sofa", "1"),
        ({"expected": ["a", "b"]}, "json_equal", '["a", "b"]', "a"),
        ({"expected_output": '{"c": "Lima", "n": 2}'}, "json_equal", '{"n":2,"c":"Lima"}', "{}"),
        ({"outputs": {"answer": "sofa"}}, "exact", "sofa", "bed"),
        ({"target": "(B)"}, "letter", "The answer is B.", "It is a plum, (A)"),
        ({"choices": FRUIT, "target": "B"}, "letter", "plum", "A"),
        ({"choices": FRUIT, "answer": 1}, "letter", "(B)", "A"),
        ({"choices": FRUIT, "answer": 3}, "letter", "C", "B"),
        ({"choices": ["3", "1", "2"], "answer": "2"}, "letter", "C", "B"),
        ({"options": str(FRUIT), "answer": "Plum"}, "letter", "B", "tin"),
        ({"options": ["A) slate", "B) plum"], "answer": "B"}, "letter", "plum", "slate"),
        ({"choices": {"text": FRUIT, "label": [1, 2, 3]}, "answerKey": "2"}, "letter", "B", "C"),
        ({"A": "slate", "B": "plum", "answer": "B"}, "letter", "plum", "slate"),
        ({"option1": "slate", "option2": "plum", "answer": "2"}, "letter", "B", "A"),
        ({"__EXPECTED": "Paris"}, "exact", "Paris", "Rome"),
        ({"__expected": "Note: Paris"}, "exact", "Note: Paris", "Paris"),
        ({"__expected": "contains:Par"}, "expected_text", "In Paris", "in paris"),
        ({"__expected": "icontains: refund (a)"}, "regex", "No REFUND (A).", "refund a"),
        ({"__expected": "not-icontains:sorry"}, "all_of", "Yes", "Sorry!"),
        ({"__expected": 'contains-any:"a, b",c'}, "regex", "a, b", "a"),
        ({"__expected": "not-contains-all:x,y"}, "all_of", "x", "x y"),
        ({"__expected1": "starts-with:Hi", "__expected2": r"regex:\d"}, "all_of", "Hi 1", "1 Hi"),
        ({"__expected": "is-json"}, "json_schema", "[1]", "one"),
        ({"__expected": "is-json:{required: [a]}"}, "json_schema", '{"a": 1}', "{}"),
    ],
)
def test_the_check_fits_the_answer(take, fields, check, right, wrong):
    (entry,), said = take({"question": "Which?"} | fields)
    assert said.split("\n")[1] == check
    assert passes(entry, right)
    assert not passes(entry, wrong)


@pytest.mark.parametrize(
    "answer",
    [
        "We open at nine on every day but Sunday.",
        "我们的营业时间是每个工作日的上午九点到下午五点。",
    ],
)
def test_sentences_are_compared_by_meaning(take, answer):
    (entry,), _ = take({"question": "When?", "answer": answer})
    assert (entry.expectation.kind, entry.expected) == ("rubric", answer)


@pytest.mark.parametrize(
    ("fields", "options", "task"),
    [
        ({"input": "Fruit?", "choices": FRUIT[:2]}, {}, "Fruit?\n\n(A) slate\n(B) plum"),
        ({"question": "When?", "context": "At nine."}, {}, "context: At nine.\n\nquestion: When?"),
        ({"instruction": "In French.", "input": "good day"}, {}, "In French.\n\ngood day"),
        ({"instruction": "Say hi.", "input": ""}, {}, "Say hi."),
        ({"premise": "P.", "hypothesis": "H."}, {}, "premise: P.\n\nhypothesis: H."),
        ({"inputs": {"q": "When?", "n": 2}}, {}, "q: When?\n\nn: 2"),
        ({"inputs": {"q": "When?", "n": 2}}, {"input": "inputs.q"}, "When?"),
        ({"a": [{"b": "When?"}]}, {"input": "a[0].b"}, "When?"),
        ({"x": "1", "y": "long"}, {"input": ["x", "y"]}, "x: 1\n\ny: long"),
        ({"x": 1, "y": {"z": "b"}}, {"template": r"{{x}}\n{{y.z}}"}, "1\nb"),
        ({"x": 1, "y": "b"}, {"template": "{x} or {y}?"}, "1 or b?"),
        (
            {"input": [{"role": "system", "content": "One word."}, *chat("Hi")]},
            {},
            "One word.\n\nHi",
        ),
    ],
)
def test_the_columns_of_a_task_are_kept(take, fields, options, task):
    (entry,), _ = take(fields | {"target": "A"}, **options)
    assert entry.input == task


def test_a_column_that_is_left_out_is_named(take):
    row = {"inputs": {"q": "When?", "user": {"age": 7}, "day": 2}, "answer": "nine", "why": "So."}
    (entry,), said = take(row, input="inputs.q", context=["inputs.user"])
    assert entry.context == {"user": {"age": 7}}
    assert "Left out: 'inputs.day', 'why'" in said


def test_columns_fill_the_prompts_variables_but_the_answer_fills_none(take):
    prompt = read_prompt("p.md", "{{style.tone}} {{body}} {% if answer %}{{answer}}{% endif %}")
    row = {"style": '{"tone": "dry"}', "body": "Pick the fruit, please", "choices": FRUIT[:2]}
    (entry,), _ = take(row | {"answer": "B"}, prompt=prompt)
    _, (turn,) = prompt.request(entry.input, entry.context)
    assert turn["content"] == "dry Pick the fruit, please\n\n(A) slate\n(B) plum "


@pytest.mark.parametrize("prompt", [None, read_prompt("p.md", "{{city}} in {{month}}")])
def test_an_id_stays_as_its_file_grows(take, prompt):
    text = "city,month,__expected\nRome,September,warm\n"
    (first,), _ = take(text, "a.csv", prompt=prompt)
    grown, _ = take(f"{text}Santiago de Compostela,May,wet\n", "a.csv", prompt=prompt)
    assert grown[0].id == first.id


def test_a_tsv_need_not_quote(take):
    entries, _ = take('text\tlabel\n"Cosy means tiny\tneg\nso "lovely"\tpos\n', "a.tsv")
    assert [entry.input for entry in entries] == ['"Cosy means tiny', 'so "lovely"']


def test_a_spreadsheet_is_read_as_it_is_shown(take, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    answers = [7, 0.1 + 0.2, datetime.date(2025, 3, 1), True, "007"]
    for row in [["March"], [], ["Question", "Answer"], *enumerate(answers), ["open"]]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    entries, said = take(None, "a.xlsx")
    assert [entry.expected for entry in entries] == ["7", "0.3", "2025-03-01", "TRUE", "007"]
    assert "Only the sheet 'Cases' was read" in said
    assert "a.xlsx:9: 'Answer' is empty" in said
    with pytest.raises(InvalidInput, match="did you mean 'Cases'"):
        take(None, "a.xlsx", sheet="case")


@pytest.mark.parametrize(
    "cell",
    ["similar(0.8):Hi", "javascript:output.length", "fn:1", "file://c.py", "cost", "not-is-sql"],
)
def test_an_assertion_with_no_equivalent_is_named_and_is_no_answer(take, cell):
    (entry,), said = take(f"body,__expected\nHello,{cell}\n", "a.csv")
    assert (entry.expected, entry.expectation) == (None, None)
    assert "Skipped the assertion" in said


def test_a_promptfoo_config(take, tmp_path):
    (tmp_path / "more.csv").write_text("city,__expected\nOslo,grade:Is polite\n")
    (tmp_path / "city.txt").write_text("Lima\n")
    config = """
    prompts: ["Tell me about {{city}}"]
    assertionTemplates:
      short: {type: not-contains, value: "...", metric: style}
    defaultTest:
      assert: [{$ref: "#/assertionTemplates/short"}, {type: latency, threshold: 5}]
    tests:
      - vars: {city: [Rome, "file://city.txt"]}
        assert:
          - {type: icontains, value: "{{city}}"}
          - {type: equals, value: x, transform: output.name}
      - vars: {city: "file://../secret.txt"}
      - file://more.csv
    """
    (rome, lima, oslo), said = take(config, "promptfooconfig.yaml")
    assert [entry.input for entry in (rome, lima, oslo)] == ["Rome", "Lima", "Oslo"]
    assert [passes(lima, reply) for reply in ("LIMA", "Rome", "Lima...")] == [True, False, False]
    assert [judge.body for judge in oslo.judges] == ["Is polite"]
    for words in ("'latency'", "`transform`", "secret.txt' is not a data file"):
        assert words in said


def test_a_pydantic_evals_data_set(take):
    text = """
    cases:
    - {name: a, inputs: Colour of coal, expected_output: black, evaluators: [{IsInstance: str}]}
    - inputs: {prompt: Greet me, language: Dutch}
      evaluators: [{Contains: {value: hallo, case_sensitive: false}}]
    - {inputs: Sorry, expected_output: Never mind, evaluators: [{LLMJudge: Is warm}]}
    evaluators: [{MaxDuration: 2}]
    """
    (coal, greeting, sorry), said = take(text, "a.yaml")
    assert passes(coal, "Black")
    assert greeting.input == "language: Dutch\n\nprompt: Greet me"
    assert [passes(greeting, reply) for reply in ("Hallo!", "Hi")] == [True, False]
    assert "Is warm" in sorry.expectation.spec["rubric"]
    assert "'IsInstance'" in said
    assert "'MaxDuration'" in said


DIM = {"name": "dim", "args": {"room": "hall"}}
OLD_TURNS = [
    {"query": "Hello", "expected_tool_use": [], "reference": "Hi."},
    {
        "query": "Dim it",
        "expected_tool_use": [{"tool_name": "dim", "tool_input": DIM["args"]}],
        "reference": "Done.",
    },
]


def adk_case(data, user="user_content"):
    turns = [
        {user: {"parts": [{"text": turn["query"], "inline_data": None}]}} for turn in OLD_TURNS
    ]
    return {"eval_id": "a", "conversation": [turns[0], turns[1] | data]}


EVENTS = {"invocationEvents": [{"author": "a", "content": {"parts": [{"functionCall": DIM}]}}]}


@pytest.mark.parametrize(
    "content",
    [
        OLD_TURNS,
        [{"name": "a", "data": OLD_TURNS}],
        {"eval_cases": [adk_case({"intermediate_data": {"tool_uses": [DIM | {"id": None}]}})]},
        {"evalCases": [adk_case({"intermediateData": EVENTS}, "userContent")]},
    ],
)
def test_an_adk_eval_set_expects_its_tool_calls(take, content):
    (entry,), _ = take(json.dumps(content), "a.test.json")
    assert entry.script == ["Hello", "Dim it"]
    assert entry.expectation.spec == "zicato.predicates:tool_calls"
    assert entry.expected == {"calls": [DIM], "ordered": True}


def test_an_adk_scenario_gets_an_emulated_user(take):
    case = {
        "eval_id": "a",
        "conversation_scenario": {"starting_prompt": "Hi", "conversation_plan": "Book a room."},
        "session_input": {"state": {"nights": 2}},
        "rubrics": [{"rubric_id": "r", "rubric_content": {"text_property": "Confirms it."}}],
    }
    (entry,), _ = take({"eval_cases": [case]})
    assert (entry.user_persona.goal, entry.context) == ("Book a room.", {"nights": 2})
    assert (entry.expectation.reads, entry.expectation.spec["rubric"]) == (
        "conversation_end",
        "Confirms it.",
    )


def otlp(*traces):
    def span(trace, name, parent, attributes, **more):
        pairs = [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]
        return {
            "traceId": trace,
            "spanId": name,
            "parentSpanId": parent,
            "attributes": pairs,
        } | more

    spans = []
    for number, (attributes, failed) in enumerate(traces):
        tool = {"openinference.span.kind": "TOOL", "input.value": "not the user's"}
        spans += [
            span(f"t{number}", "tool", "root", tool, status={"code": 2 * failed}),
            span(f"t{number}", "llm", "root", attributes),
            span(f"t{number}", "root", "", {"http.route": "/chat"}),
        ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def gen_ai(question, reply):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    return {
        "gen_ai.input.messages": said("user", question),
        "gen_ai.output.messages": said("assistant", reply),
    }


def flattened(question, reply):
    return {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": question,
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.content": reply,
    }


def langsmith(question, reply, bad):
    human = {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": question}}
    run = {"run_type": "chain", "trace_id": question, "session_id": "the project"}
    return [
        run | {"id": "inner", "parent_run_id": question, "inputs": {"input": "rewritten"}},
        run
        | {
            "id": question,
            "inputs": {"messages": [[human]]},
            "outputs": {"generations": [[{"text": reply}]]},
            "feedback_stats": {"correct": {"n": 1, "avg": 1 - bad}},
        },
    ]


def langfuse(question, reply, bad):
    return {
        "id": question,
        "timestamp": "2025-01-01T00:00:00Z",
        "input": json.dumps({"args": [], "kwargs": {"question": question}}),
        "output": reply,
        "scores": [{"name": "stars", "value": 2 if bad else 5, "comment": None}],
    }


TRAFFIC = [("Open today?", "Yes", False), ("Refund?", "No idea", True), ("open  today", "Y", False)]
LOGS = {
    "gen_ai": otlp(*((gen_ai(q, r), bad) for q, r, bad in TRAFFIC)),
    "flattened": otlp(*((flattened(q, r), bad) for q, r, bad in TRAFFIC)),
    "langsmith": [run for row in TRAFFIC for run in langsmith(*row)],
    "langfuse": {"data": [langfuse(*row) for row in TRAFFIC], "meta": {"page": 1}},
    "observations": [
        {"id": n, "traceId": q, "startTime": "", "input": chat(q), "output": r}
        | {"level": "ERROR" if bad else "DEFAULT"}
        for n, (q, r, bad) in enumerate(TRAFFIC)
    ],
    "chat": [{"messages": chat(q, r), "thumbs_up": not bad} for q, r, bad in TRAFFIC],
    "sharegpt": [
        {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": r}]}
        | {"feedback": {"rating": "bad" if bad else "good"}}
        for q, r, bad in TRAFFIC
    ],
    "requests": [
        {"request": {"messages": chat(q)}, "status": 500 if bad else 200}
        | {"response": {"choices": [{"message": {"role": "assistant", "content": r}}]}}
        for q, r, bad in TRAFFIC
    ],
    "messages": [
        message | {"conversation_id": q, "error": "timeout" if bad else None}
        for q, r, bad in TRAFFIC
        for message in chat(q, r)
    ],
    "answers": [{"question": q, "answer": r, "feedback": -bad or 1} for q, r, bad in TRAFFIC],
    "columns": [{"input": q, "output": r, "timestamp": 1, "error": bad} for q, r, bad in TRAFFIC],
}


@pytest.mark.parametrize("log", LOGS)
def test_a_recorded_reply_is_an_answer_only_when_trusted(take, log):
    entries, said = take(LOGS[log])
    assert [(e.input, e.expected, e.expectation) for e in entries] == [
        ("Open today?", None, None),
        ("Refund?", None, None),
    ]
    assert "not taken for the right answer" in said
    entries, _ = take(LOGS[log], trust_replies=True)
    assert [entry.expected for entry in entries] == ["Yes", None]
    (first,), _ = take(LOGS[log], sample=1)
    assert first.input == "Refund?"
    assert {"had-error", "bad-feedback"} & set(first.tags)


def test_a_conversation_is_taken_once_and_whole(take):
    system = [{"role": "system", "content": "You book tables."}]
    result = {"role": "user", "content": [{"type": "tool_result", "content": "free"}]}
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    whole = [*chat("Book one", "Looking"), result, *chat("", "When?", "Friday", "Done")]
    chats = [chat("Book one", "When?"), whole, [picture]]
    (entry,), said = take([{"messages": system + messages} for messages in chats])
    assert entry.script == ["Book one", "Friday"]
    assert "own prompt" in said
    assert "a.jsonl:3: a message holds an image" in said
    traces = [
        langfuse(q, "ok", False) | {"sessionId": "s", "timestamp": t}
        for q, t in [("B", 10), ("A", 9)]
    ]
    assert [entry.script for entry in take(traces)[0]] == [["A", "B"]]


def test_single_messages_are_put_in_order_of_time(take):
    text = "chat_id,time,sender,text\n1,11,user,Friday\n1,10,bot,When?\n1,9,user,Book one\n"
    (entry,), _ = take(text, "a.csv")
    assert entry.script == ["Book one", "Friday"]


def test_a_sample_finds_the_rare_subjects(take):
    rare = ["Cancel the gift card", "Do you ship to Peru", "密码忘记了"]
    questions = [f"Where is my order {number}?" for number in range(300)]
    questions[150:150] = rare
    entries, said = take([{"messages": chat(question, "ok")} for question in questions], sample=4)
    assert [entry.input for entry in entries] == [questions[0], *rare]
    assert "Took 4 of 303" in said


def test_a_key_that_a_user_pasted_stays_off_the_board(take):
    key = "sk-ant-api03-" + "Ab3d" * 20
    (entry,), _ = take({"messages": chat(f"Why does {key} fail?", "It has expired.")})
    assert entry.input == "Why does [redacted] fail?"


def test_the_drafter_gets_the_replies_of_a_chat_that_ends_with_the_user(take):
    rows = []

    def draft(unlabelled):
        rows.extend(unlabelled)
        unlabelled[0].rubrics = ["Gives the limit."]

    take({"messages": chat("Bags?", "Nine", "Thanks"), "reward": 0}, draft=draft)
    assert [(row.went_wrong, row.recording.said) for row in rows] == [(True, ["Nine"])]
