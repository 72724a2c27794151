import pytest

from zicato import RunResult
from zicato.predicates import contains, exact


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
        ({"a": 1, "b": [2]}, '{"b":[2],"a":1}', True, False),
        ({"a": 1}, "no", False, False),
    ],
)
def test_matching(expected, reply, is_exact, is_contained):
    result = RunResult(final_output=reply, expected=expected)
    assert (exact(result), contains(result)) == (is_exact, is_contained)
