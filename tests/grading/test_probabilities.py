import math

import pytest

from zicato.grading.probabilities import verdict_probabilities
from zicato.models.calls import Token

BINARY = ["pass", "fail"]


def tokens(*pieces):
    """A piece is certain text, or chances by text with the chosen one first."""
    tables = [{piece: 1} if isinstance(piece, str) else piece for piece in pieces]
    return [Token(next(iter(t)), {text: math.log(p) for text, p in t.items()}) for t in tables]


@pytest.mark.parametrize(
    ("pieces", "names", "wanted"),
    [
        (['{"verdict": "', {"pass": 0.6, "fail": 0.2, "The": 0.2}], BINARY, [0.75, 0.25]),
        (['{"verdict":', {' "f': 0.7, ' "pass': 0.3}, "ail"], BINARY, [0.3, 0.7]),
        (['{"verdict":"', {"pass": 0.5, "Pass": 0.25, "fail": 0.25}], BINARY, [0.75, 0.25]),
        (['{"verdict":"', {"pass": 0.999}], BINARY, [1, 0]),
        (
            ['{"verdict":"', {"over": 0.8, "fine": 0.2}, {"due": 0.75, "done": 0.25}],
            ["overdue", "overdone", "fine"],
            [0.6, 0.2, 0.2],
        ),
        (['{"verdict":"', "ok", {'"}': 0.9, "ay": 0.1}], ["ok", "okay"], [0.9, 0.1]),
        ([r'{"evidence":"\"verdict\": \"fail', '","verdict":"', "pass"], BINARY, [1, 0]),
    ],
)
def test_a_distribution_is_read_however_the_reply_is_split(pieces, names, wanted):
    (found,) = verdict_probabilities(tokens(*pieces), [names])
    assert list(found.values()) == pytest.approx(wanted)


def test_tokens_that_do_not_tell_give_no_distribution():
    forced = tokens('{"verdict":"', {"fail": 0.001, "The": 0.6, "A": 0.2})
    assert verdict_probabilities(forced, [BINARY]) == [None]
    assert verdict_probabilities([], [BINARY, BINARY]) == [None, None]
