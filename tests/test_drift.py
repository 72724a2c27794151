import pytest

from zicato.base.drift import failure_in

FAILURES = [
    "Error: no such user",
    "error: pathspec 'x' did not match",
    " ERROR - quota used up",
    "ERROR connection lost",
    "[ERROR] disk full",
    "**Error:** no seats",
    "Error 404: no such page",
    "Error code: 429 - slow down",
    "Error executing tool search: timed out",
    "Error fetching the weather for Oslo",
    "Tool error: bad date",
    "An error occurred while running the tool. Please try again.",
    "ValueError: bad date",
    "requests.exceptions.ConnectionError: refused",
    'Traceback (most recent call last):\n  File "a.py"',
    "<tool_use_error>No such file</tool_use_error>",
    "Failed to book the room",
    "HTTP 503 from the warehouse",
    "404 Not Found",
    "错误\uff1a用户不存在",
    '"Error: no such user"',
    ' {"error": {"code": 7}}',
    {"result": "Error: no such user"},
    {"isError": True, "content": []},
    [{"type": "text", "text": "Error: no such user"}],
]
RESULTS = [
    "Error handling in Python\n\nUse try and except.",
    "Error codes: 404 means not found.",
    "Error rates fell by 3%.",
    "Errors: 0",
    "Error: none",
    "Failed: 0, passed: 12",
    "Error-correcting codes add redundancy.",
    "ERROR CODES\nE1 is a jam.",
    "ValueError is raised when a value is wrong.",
    "Exceptions to the refund policy: none.",
    "An error occurred in the 1998 census, historians say.",
    "Unable to sleep? Try these.\n\n1. Read a book.",
    "Unable to log in to my account",
    "The log says:\nError: disk full",
    "No errors found.",
    "404",
    "",
    None,
    {"error": None, "text": "Error: this is the ticket's title"},
    ["Error: one line of a log", "and another"],
]


@pytest.mark.parametrize("result", FAILURES, ids=str)
def test_an_error_in_words_is_a_failure(result):
    assert failure_in(result)


@pytest.mark.parametrize("result", RESULTS, ids=str)
def test_a_result_that_only_mentions_an_error_is_none(result):
    assert failure_in(result) == ""
