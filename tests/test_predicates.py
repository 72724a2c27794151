import hashlib
import inspect
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato import RunResult, Session, predicates
from zicato.base.events import tool_calls
from zicato.base.text import script_of, without_thinking
from zicato.predicates import check_expected, contains, exact, run_check


def found(check, expected, reply, question=""):
    messages = [{"role": "user", "content": question}]
    return run_check(check, expected, RunResult(final_output=reply, messages=messages))


@pytest.mark.parametrize(
    ("expected", "reply", "is_exact", "is_contained"),
    [
        ("card", "card", True, True),
        ("card", ' **"Card".**\n', True, True),
        ("card", "- `card`", True, True),
        ("card", "```\ncard\n```", True, True),
        ("card", "card_arrival", False, False),
        ("card", "card-arrival", False, False),
        ("card", "discard", False, False),
        ("card", "It is about a card, I think.", False, True),
        ("card", "", False, False),
        ("Paris.", "paris", True, True),
        ("New  York", "new\nyork", True, True),
        ("Straße", "STRASSE", True, True),
        ("caf\u00e9", "cafe\u0301", True, True),
        ("東京", "答えは東京です。", False, True),
        ("5", "-5", False, False),
        ("-5", "5", False, False),
        ("-5", "(-5)", True, True),
        ("5", ".5", False, False),
        ("4", "4.5", False, False),
        ("5", "4.5", False, False),
        ("4", "It is 4.", False, True),
        ("5%", "5", False, False),
        ("C", "C#", False, False),
        ("C", "C++", False, False),
        ("A-", "A", False, False),
        ("?", "!", False, False),
        ("?", "?", True, True),
        (42, "42.", True, True),
        (True, "True", True, True),
        ({"a": 1, "b": [2]}, '{"b":[2],"a":1}', True, True),
        ({"a": 1}, "no", False, False),
        ({"a": 1}, '{"a": true}', False, False),
        ({"a": 1}, 'It is {"a": 1.0}.', False, True),
        ('{"city": "Lima", "n": 2}', '```json\n{"n":2,"city":"Lima"}\n```', True, True),
        ("} ) >", ">", False, False),
        ("} ) >", "`} ) >`", True, True),
        (">", "} ) >", False, False),
        ("] ]", "They are: ] ]", False, True),
        ("[2, 7)", "(2, 7]", False, False),
        ("(2, 7)", "[2, 7]", False, False),
        ("[5]", "5", False, False),
        ("-y", "y", False, False),
        ("y", "-y", False, False),
        ("-y", "x-y", False, False),
        ("f'", "f", False, False),
        ("n!", "n", False, False),
        ("x²", "x2", False, False),
        ("__init__", "init", False, False),
        ("/usr", "usr", False, False),
        ("*.py", "py", False, False),
        (".env", "env", False, False),
        ("8", "\u20138", False, False),
        ("-8", "\u22128", True, True),
        ("2500", "2,500", True, True),
        ("2,500", "It costs $2500.00 in all", False, True),
        ("7", "7.0", True, True),
        (7.0, "\uff17", True, True),
        ("42", "४२", True, True),
        ("007", "7", False, False),
        ("02139", "zip 02139.", False, True),
        ("$5", "€5", False, False),
        ("4", "3/4", False, False),
        ("3", "3/4", False, False),
        ("4", "on 2024-01-4 at 4:30, v1.2.4, 2^4, the 4th", False, False),
        ("500", "2,500", False, False),
        ("4", "答案是4个", False, True),
        ("4 kg", "3/4 kg", False, False),
        ("(A)", "It is a bird, so (B).", False, False),
        ("(A)", "A", True, True),
        ("(A)", "I would pick A here.", False, True),
        ("A", "A bird is a guess.", False, False),
        ("a", "It is a bird, so b.", False, False),
        ("İzmir", "izmir", True, True),
        ("کتاب", "کتاب\u200c\u0647\u0627", False, False),
        ("can", "I can't", False, False),
        ("राम", "रामायण", False, False),
        ("कम", "कमी है", False, False),
        ("राम", "उत्तर राम है।", False, True),
        ("Hola", "¡Hola!", True, True),
        ("yes", "<think>Is it no?</think>\n\nYes.", True, True),
        ("no", "<think>Is it no?</think>\n\nYes.", False, False),
    ],
)
def test_matching(expected, reply, is_exact, is_contained):
    result = RunResult(final_output=reply, expected=expected)
    assert (exact(result), contains(result)) == (is_exact, is_contained)


@pytest.mark.parametrize(
    ("check", "expected", "right", "wrong"),
    [
        ("any_of", ["sofa", "couch"], ["Couch.", "sofa"], ["sofa bed", '["sofa", "couch"]']),
        ("contains_any", ["sofa", "couch"], ["a couch"], ["a chair"]),
        ("contains_all", ["red", 4], ["4 are red"], ["4 are blue"]),
        (
            "number",
            18,
            [
                *("18", "$18.00", "#### 18", "Eighteen.", "18kg", "9 * 2 = 18 dollars for 9 eggs"),
                "She has 16 eggs.\nShe makes **$18** from 9 of them.",
                "The answer is 18, because 9 * 2 makes that in 1 day.",
                "**Answer:**\n\n18\n\nThat took 3 steps.",
                r"So $\boxed{18}$ for 9 eggs.",
                "#### Step 1\nAdd 9 and 9.\n#### Step 2\nThat makes 18.",
                "She makes $18 (9 eggs at $2).",
                "It is 18, not 20. Tell me if you need one more.",
                "答案是\uff11\uff18。",
            ],
            [
                *("", "-18", "18.5", "180", "1/18", "18 or 19", "17 or 18", "18 million", "3-18"),
                "18 less 2 is 16.",
                "The answer is not 18.",
                "The answer is 18. Wait, the answer is 20.",
                "<think>18</think>I cannot say.",
            ],
        ),
        ("number", "3/4", ["0.75", r"\boxed{\dfrac{3}{4}}", "75%", "¾"], ["3", "4", "75"]),
        ("number", "-1,200", ["\u22121200", "-$1,200", "-1.2e3", r"-1{,}200"], ["1200"]),
        ("number", 1.5, ["1 1/2", "1½"], ["1,5", "11/2"]),
        ("number", 125, ["one hundred and twenty-five"], ["twenty-five"]),
        ("number", 1, ["One."], ["No one knows."]),
        ("number", 10**15, ["1000000000000000"], ["1000000000000001", "9" * 5000]),
        ("number", {"value": 3.14, "tolerance": 0.01}, ["3.1416", "3.15"], ["3.16"]),
        (
            "letter",
            "(B)",
            [
                *("B", "b", "(b)", "**B.**", "B) Bernard", "Option B", "B is correct.", "答案是B"),
                *("Bernard", "The answer is Bernard.", r"\boxed{\text{B}}", "ANSWER: B"),
                "A penguin of 5 is the youngest, so I pick B.",
                "(A) is wrong, so the answer is (B).",
                "The answer is B because A is older.",
                "B. Bernard\n\nA is older, and so is C.",
                "A. too old\nB. fits\nC. too old\nSo it is B, not C.",
            ],
            [
                *("", "A", "A or B", "(B) or (C)", "Louis", "Not B.", "B2", "Because."),
                "A. too old\nB. fits",
                "B is tempting. The answer is C.",
            ],
        ),
        ("letter", "A", ["A", "The answer is A because it is."], ["A cat.", "It is a cat."]),
        ("letter", "I", ["I", "(I) eight"], ["I think so.", "I'm unsure."]),
        (
            "final_answer",
            "New York",
            [
                *("New York", "Not Boston.\nNew York.", "<answer>new york</answer>"),
                "Boston is smaller. So the answer is **New York**. It is the largest.",
                "**Final answer: New York**",
                "Answer: New York, because it is larger.",
            ],
            ["New York is large. Answer: Boston", "The answer is New York or Boston.", "York"],
        ),
        ("final_answer", r"\frac{\pi}{2}", [r"So \boxed{\dfrac{ \pi }{2}}."], [r"\boxed{\pi}"]),
        ("final_answer", "[2, 7)", ["The answer is $[2, 7)$."], ["The answer is (2, 7]."]),
        ("final_answer", ["12", "(C)"], ["3 * 4 = 12 pens", "I choose C."], ["13"]),
        ("json_equal", [1, {"a": None}], ['Here:\n```\n[1.0,{"a":null}]\n```'], ["[true,{}]", "x"]),
        ("json_schema", {"type": "object"}, ['<think>[]</think>```json\n{"a":"```"}\n```'], ["[]"]),
        ("regex", "^yes$", ["<think>no</think>\nyes"], ["<think>\nyes\n</think>no"]),
        ("regex", "^<think>", ["<think>no</think>\nyes"], ["yes"]),
        (
            "all_of",
            [
                {"check": "contains", "expected": "hola"},
                {"check": "regex", "expected": r"\d", "not": True},
            ],
            ["¡Hola, Ana!"],
            ["hola 2", "adiós"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_right_replies_pass_and_wrong_ones_fail_with_feedback(check, expected, right, wrong):
    question = "Which is youngest?\n(A) Louis\n(B) Bernard\n(C) Vincent"
    assert [reply for reply in right if not found(check, expected, reply, question)] == []
    assert [reply for reply in wrong if found(check, expected, reply, question)] == []
    assert all(found(check, expected, reply, question).feedback for reply in wrong)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("aB1 -.,/()[]{}*`$\\\n<>é東"), min_size=1), st.text())
def test_an_answer_passes_as_its_own_reply_and_no_reply_breaks_a_check(answer, other):
    assert all(found(check, answer, answer) for check in ("exact", "contains", "final_answer"))
    for check, expected in [("number", 7), ("letter", "B"), ("contains", answer)]:
        assert found(check, expected, answer + other).score in (True, False)


@pytest.mark.parametrize(
    ("check", "expected", "complaint"),
    [
        ("numbr", 1, "number"),
        ("number", "many", "not a number"),
        ("number", {"value": 1, "tolerance": -1}, "tolerance"),
        ("letter", "AB", "not a letter"),
        ("any_of", [], "empty"),
        ("tool_calls", "pay", "list of calls"),
        ("tool_calls", [{"name": "pay", "kwargs": {}}], "each call"),
        ("tool_calls", {"calls": [], "orderd": True}, "ordered"),
        ("tool_calls", {"calls": [], "only": "pay"}, "only must"),
        ("all_of", [{"check": "regex", "expected": "("}], "regular expression"),
        ("all_of", ["contains"], "each part"),
    ],
)
def test_an_answer_that_a_check_cannot_use_is_refused(check, expected, complaint):
    with pytest.raises(ValueError, match=complaint):
        check_expected(check, expected)


FIND = {"name": "find", "args": {"id": 1}}
PAY = {"name": "pay", "args": {"id": 1, "usd": 5}}


def calls_found(expected, *made):
    events = []
    for call in made:
        Session(emit=events.append).observe_tool(**call)
    return run_check("tool_calls", expected, RunResult(tool_calls=tool_calls(events)))


@pytest.mark.parametrize(
    ("expected", "made", "causes"),
    [
        ([FIND, PAY], [PAY, FIND], []),
        ([], [], []),
        ([PAY], [PAY | {"error": "declined"}, PAY], []),
        ([PAY], [{"name": "pay", "args": {"usd": 5.0, "id": 1, "note": None}}], []),
        (["pay", PAY], [PAY, {"name": "pay", "args": {"id": 2}}], []),
        ({"calls": [FIND, PAY], "only": ["p*"]}, [PAY, {"name": "think"}], []),
        ({"calls": [FIND, PAY], "ordered": True, "extra_calls": True}, [PAY, FIND, PAY], []),
        ({"calls": [{"name": "pay", "args": {"id": 1}}], "extra_args": True}, [PAY], []),
        ([{"name": "pay", "args": {"id": 1}}], [PAY], ["pay was called with the wrong usd"]),
        ({"calls": [FIND, PAY], "ordered": True}, [PAY, FIND], ["pay was called too early"]),
        ([FIND, PAY], [FIND], ["a needed call of pay was not made"]),
        ([PAY], [PAY | {"error": "declined"}], ["a needed call of pay failed"]),
        ([PAY], [PAY, PAY], ["an unwanted call of pay was made"]),
    ],
)
def test_expected_tool_calls(expected, made, causes):
    finding = calls_found(expected, *made)
    assert (finding.score, finding.causes) == (not causes, causes)


def test_feedback_on_calls_compares_the_closest_ones():
    other = {"name": "pay", "args": {"id": 2, "usd": 9}}
    finding = calls_found([PAY, other], {"name": "pay", "args": {"id": 2, "usd": 8}}, FIND)
    assert finding.feedback.splitlines() == [
        "pay was called with the wrong usd: 8, not 9",
        'missing: pay({"id": 1, "usd": 5})',
        'unwanted: find({"id": 1})',
    ]


def test_whoever_changes_the_checks_decides_whether_they_need_a_new_version():
    files = sorted(Path(predicates.__file__).parent.glob("*.py"))
    sources = [file.read_text("utf-8") for file in files]
    sources += map(inspect.getsource, (without_thinking, script_of))
    digest = hashlib.sha256("".join(sources).encode()).hexdigest()[:16]
    advice = "if any reply is now graded differently, change predicates.VERSION; then update this"
    assert digest == "5ad9e5344085222d", advice
