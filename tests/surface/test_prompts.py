import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato.base.errors import InvalidInput
from zicato.surface.documents import parse_yaml
from zicato.surface.prompts import Unfilled, read_prompt

PROMPTY = """\
---
name: shop
inputs:
  shop: {type: string, default: Oslo}
sample: {customer: {name: Sample}}
---
system:
You work in {{shop}}, for {{customer.name}}.
{% for turn in history %}
{{turn.role}}:
{{turn.content}}
{% endfor %}
user:
Q: {{question}}
"""
CUSTOMER = {"customer": {"name": "Ann"}}
LIST = [
    {"role": "developer", "content": "Speak {{ language }}."},
    {"role": "user", "content": "One"},
    {"role": "assistant", "content": [{"type": "text", "text": "Uno"}]},
    {"role": "user", "content": "Say {{input}}"},
]
HISTORY = [{"role": "user", "content": "first"}, {"role": "assistant", "content": "reply"}]


def sent(path, text, context, message="hi", **more):
    system, turns = read_prompt(path, text).request(message, context, **more)
    return [system, *(f"{turn['role']}> {turn['content']}" for turn in turns)]


@pytest.mark.parametrize(
    "text",
    [
        'Reply as {"a": {"b": 1}} or {{"c": 2}}.\n',
        r"End with \boxed{answer}, not \frac{input}{b}.",
        "Reply as {label}: {history}, from ${HOME}.",
        "---\nname: notes\n---\nuser:\nList them.",
    ],
)
def test_a_plain_prompt_is_the_system_prompt_as_it_stands(text):
    assert sent("p.md", text, {"other": 1}) == [text, "user> hi"]


@pytest.mark.parametrize(
    ("text", "context", "wanted"),
    [
        ("Into {{language}}: {{question}}", {"language": "Dutch"}, ["", "user> Into Dutch: hi"]),
        ("Into {language}: {body}", {"language": "D", "body": "hi"}, ["", "user> Into D: hi"]),
        ("Into ${language}.", {"language": "Dutch"}, ["Into Dutch.", "user> hi"]),
        (r"{question} \boxed{{answer}} {{}}", {}, ["", r"user> hi \boxed{answer} {}"]),
        ("{{n + 1}} of {{items}}", {"n": 2, "items": ["é"]}, ['3 of ["é"]', "user> hi"]),
        ("{% if notes %}{{notes}}{% endif %}Go.", {}, ["Go.", "user> hi"]),
        ("{{ (style | load).tone }}", {"style": '{"tone": "dry"}'}, ["dry", "user> hi"]),
    ],
)
def test_a_template_that_holds_the_message_is_the_users_turn(text, context, wanted):
    assert sent("p.md", text, context) == wanted


@pytest.mark.parametrize(
    ("text", "context", "reason"),
    [
        ("Into {{language}}: {{question}}", {}, "'language' is undefined"),
        ("Into {language}: {question}", {}, "'language' is undefined"),
        ("Read {{text}} and answer {{question}}", {}, "'text' is undefined"),
        ("{% for item in items %}x{% endfor %}", {}, "'items' is undefined"),
        ("{{customer.age}}", CUSTOMER, "no attribute 'age'"),
        ("{{customer.__class__.__mro__}}", CUSTOMER, "unsafe"),
    ],
)
def test_an_unfilled_variable_is_an_error(text, context, reason):
    with pytest.raises(Unfilled, match=reason):
        sent("p.md", text, context)


@pytest.mark.parametrize(("path", "value"), [("p.json", LIST), ("p.yml", {"messages": LIST})])
def test_a_list_of_messages_keeps_its_roles(path, value):
    assert sent(path, json.dumps(value), {"language": "Spanish"}, history=HISTORY) == [
        *("Speak Spanish.", "user> One", "assistant> Uno"),
        *("user> first", "assistant> reply", "user> Say hi"),
    ]


def test_a_prompty_file_has_roles_defaults_and_the_history_once():
    assert sent("a.prompty", PROMPTY, CUSTOMER, history=HISTORY) == [
        *("You work in Oslo, for Ann.", "user> first", "assistant> reply", "user> Q: hi")
    ]
    with pytest.raises(Unfilled, match="customer"):
        sent("a.prompty", PROMPTY, {})


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["\nsystem:\n", "{{shop}}", "{shop}", "{% x %}", '"', "\\1"])))
def test_a_message_stays_text(pieces):
    message = f"a{''.join(pieces)}b"
    assert sent("a.prompty", PROMPTY, CUSTOMER, message)[1:] == [f"user> Q: {message}"]
    assert sent("p.md", "{shop} {input}", {"shop": 1}, message) == ["", f"user> 1 {message}"]


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("p.md", "{{#each items}}{{name}}{{/each}}", "p.md: not a valid Jinja template: line 1"),
        ("a.prompty", "---\nname: a: b\n---\nHi", "a.prompty: line 2"),
        ("a.prompty", "---\nname: a\nHi", "closing ---"),
        ("p.json", '[{"role": "user", "content": {{q}}}]', "not a valid list of messages"),
        ("p.yaml", "- role: user\n  content: {{q}}\n", "put quotes"),
    ],
)
def test_a_broken_prompt_file_is_named(path, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_prompt(path, text)


def test_yaml_values_stay_as_they_were_typed():
    text = "[no, 007, 1.10, 12:30, 2024-01-02, 1e3, '5', 5, -2.5, true, null]"
    typed = ["no", "007", "1.10", "12:30", "2024-01-02", "1e3", "5", 5, -2.5, True, None]
    assert parse_yaml(text) == [typed]
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")[0]["b"] == {"x": 1, "y": 3}
