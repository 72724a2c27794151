import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato.base.errors import InvalidInput
from zicato.surface.checks import problem, whole_problem
from zicato.surface.edits import apply_edits
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import File
from zicato.surface.split import split_proposal

MARK = "zicato:" + "mutable"


def surface_of(files, **rules):
    tree = {p: File(t.replace("MARK", MARK).encode()) for p, t in files.items()}
    return Surface(tree, Rules(**rules))


def literal(source):
    return surface_of({"a.py": f'name = "Ann"\n# MARK id="x"\nX = {source}\n'})


def written(surface, text):
    return surface.files({"x": text})["a.py"].data.decode().partition("X = ")[2].removesuffix("\n")


def test_all_four_sorts_are_found():
    surface = surface_of(
        {
            "a.py": 'T = {\n  # MARK id="d"\n  "description": "é" " b",\n}\n',
            "quoted.py": 'S = """\n# MARK id="no"\n"""\n',
            "b.js": '// MARK:code id="js"\nlet a = 1;\n// MARK:end\n',
            "c.html": '<!-- MARK:file id="page" -->\n<p>Hi</p>\n',
            "README.md": '```\n# MARK id="only shown"\n```\n',
            "p/deep/one.md": "One\r\n",
            "p/logo.png": "\0PNG",
        },
        mutable=("p",),
        examples=("e.jsonl",),
    )
    assert surface.texts == {
        "d": "é b",
        "js": "let a = 1;\n",
        "page": "<p>Hi</p>\n",
        "p/deep/one.md": "One\n",
        "e.jsonl": "",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# MARK\nX = ""\n', "a.py:1: this marker needs an id"),
        ('X = "a"  # MARK id="x"\n', "a.py:1: put this marker on a line of its own"),
        ('\n# MARK id="x"\nX = 1\n', "a.py:2: no Python string follows"),
        ('# MARK:code id="x"\n', "close this region"),
        ("# MARK:end\n", "closes no"),
        ('# MARK:block id="x"\n', "unknown marker"),
        ('# MARK id="x"\n"a"\n# MARK id="x"\n"b"\n', "rename one"),
        ('# MARK id="x"\nX = (\n', "a.py:2: not valid Python"),
    ],
)
def test_a_bad_marker_is_named(text, message):
    with pytest.raises(InvalidInput, match=message):
        surface_of({"a.py": text})


@pytest.mark.parametrize("forbidden", ["p/a.md", "p/", "p/*.md", "p/[!b].md"])
def test_forbidden_and_protected_points_are_locked(forbidden):
    files = {"p/a.md": "A", "b.md": "B", "c.py": ""}
    surface = surface_of(
        files, mutable=(".",), forbidden=(forbidden, "[user-name]"), protected=("c.py",)
    )
    assert list(surface.texts) == ["b.md"]


def test_a_file_keeps_its_bom_line_ends_and_mode():
    tree = {"a.md": File(b"\xef\xbb\xbfa\r\nb\nc\r\n", True)}
    files = Surface(tree, Rules(mutable=("a.md",))).files({"a.md": "a\nb\nc\nd\n"})
    assert files == {"a.md": File(b"\xef\xbb\xbfa\r\nb\nc\r\nd\r\n", True)}


def test_equal_lines_each_keep_their_own_end():
    surface = Surface({"a.md": File(b"a\r\n\r\nb\n\nc\r\n")}, Rules(mutable=("a.md",)))
    assert surface.files({"a.md": "a\n\nb\n\nd\n"})["a.md"].data == b"a\r\n\r\nb\n\nd\r\n"


@pytest.mark.parametrize(
    ("source", "text", "wanted"),
    [
        ("'a'", 'say "b"', """'say "b"'"""),
        ('"a"', 'say "b"', r'"say \"b\""'),
        (r'r"\d"', r"\d+", r'r"\d+"'),
        ('"""\\\nA.\n"""', "A.\nB.\n", '"""\\\nA.\nB.\n"""'),
        (
            '(\n    "A. "  # why\n    # more\n    "B."\n)',
            "A. B.\nC.",
            '(\n    "A. "  # why\n    # more\n    "B."\n    "\\nC."\n)',
        ),
        ('(\n    "A. "\n    f"{name}."\n)', "Z. {name}.", '(\n    "Z. "\n    f"{name}."\n)'),
    ],
)
def test_a_literal_keeps_its_layout(source, text, wanted):
    assert written(literal(source), text) == wanted


AWKWARD = [
    '"',
    "'",
    '"""',
    "'''",
    "\\",
    "\n",
    "\r",
    "\t",
    "a",
    "A. ",
    " ",
    "é",
    "#",
    "\u2028",
    "\0",
]
SOURCES = ['"a"', "r'a'", "'''a\nb'''", '("A. "  # c\n "b")', '"a" \\\n "b"']


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*AWKWARD, "{", "}"])).map("".join), st.sampled_from(SOURCES))
def test_any_text_survives_quoting(text, source):
    surface, names = literal(source), {}
    exec(surface.with_texts({"x": text}).tree["a.py"].data, names)
    assert names["X"] == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from([*AWKWARD, "{{", "}}", "{name!r:>7}"])).map("".join),
    st.sampled_from(['f"{name!r:>7}"', '("A. {}"\n f"{name!r:>7}")']),
)
def test_an_f_string_keeps_its_fields(text, source):
    text, names = text + " {name!r:>7}", {}
    exec(literal(source).with_texts({"x": text}).tree["a.py"].data, names)
    assert names["X"] == text.format(name="Ann")


def proposed(surface, text):
    return apply_edits(surface.texts, split_proposal(surface, {"x": text}))


def test_an_f_string_takes_json_but_no_field():
    surface = literal('f"Hi {name}."')
    texts = proposed(surface, 'Hi {name}. Say {"a": {"b": {}}} or {{"c": 1}}.')
    assert problem(surface, texts, {}) is None
    assert eval(written(surface, texts["x"]), {"name": "Ann"}) == (
        'Hi Ann. Say {"a": {"b": {}}} or {"c": 1}.'
    )
    assert "adds a field" in problem(surface, proposed(surface, "Hi {name} {exit()}."), {})
    assert "drops the f-string field" in problem(surface, proposed(surface, "Hi."), {})


def test_a_line_added_to_an_indented_literal_is_indented():
    surface = literal('"""\n    Be kind.\n    """')
    assert proposed(surface, "\n    Be kind.\nBe brief.") == {
        "x": "\n    Be kind.\n    Be brief.\n    "
    }


def verdict(old, new, path="p.md", code=""):
    surface = surface_of({path: old, "agent.py": code}, mutable=(path,))
    return whole_problem(surface.points[path], old, new) or problem(surface, {path: new}, {})


@pytest.mark.parametrize("old", ["Be kind.\n", "Hi {name}.\n", "Hi {{ name }}.\n", "Hi ${name}.\n"])
@pytest.mark.parametrize(
    "added",
    [
        'Reply as {"items": [...], "args": {}, "to": {"city": "Oslo"}}',
        '```json\n{\n  "$ref": "#/a",\n  "a": {"b":{}}\n}\n```',
        "Refund up to $50, or 20% of the price in $USD.",
        r"Ids match \d{4}, and a state is one of {open, closed}.",
        "Never do that",
        "Leave the rest unchanged.",
    ],
)
def test_good_additions_pass(old, added):
    assert verdict(old, f"{old}{added}\n") is None


FORMATS = "prompt.format(name=name)"
LOOPS = "{% for p in parts %}{{p}}{% endfor %}\nName it.\n{% for o in orders %}{{o}}{% endfor %}\n"
SKILL = "---\nname: notes\ndescription: Writes notes.\n---\n\nList the decisions.\n"
TASKS = "plan:\n  text: Go to {city}.\npack:\n  text: |\n    Pack for {city}.\n"
CHAT = '[{"role": "system", "content": "On {{q}}."}, {"role": "user", "content": "Ask {{q}}"}]'
YAML = {"path": "p.yaml"}
TOOLS = "".join(f"tool_{n}: does thing {n}\n" for n in range(400))


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("Solve it.", r"Solve it. End with \boxed{answer}, or \frac{a}{b} for x_{i}^{n}.", {}),
        ("Solve it.", r"Solve it. End with \boxed{answer}.", {"code": FORMATS}),
        (r"End with \boxed{answer}.", "End with the number.", {"code": FORMATS}),
        ("Solve {{ q }}.", r"Solve {{q | trim}}. End with \boxed{\text{answer}}.", {}),
        ("Solve {q}.", r"Solve {q}. End with \boxed{{answer}}.", {"code": FORMATS}),
        ("Let $x$ be real.", "Let $y + 1$ be whole.", {}),
        ("Route it.", "Route it, as {queue}: {reason}. Files are in ${HOME}.", {}),
        ("Be brief.", "Be brief, and write no ``` fence.", {}),
        ("Say it.\nAnswer: a word.\n", "Say it well.\nAnswer:", {}),
        (LOOPS, "{% if parts %}Parts:{% endif %}\n" + LOOPS, {"path": "a.prompty"}),
        (SKILL, SKILL.replace("Writes notes.", ">\n  Use when: notes."), {"path": "SKILL.md"}),
        (TASKS, TASKS.replace("Go to {city}.", "|\n    Rules:\n    - See {city}."), YAML),
        ("a:\n  b: c\n", "a:\n  b: c\n  d: e\n", YAML),
        (CHAT, CHAT.replace("}, {", '}, {"role": "user", "content": "Hi"}, {'), {"path": "p.json"}),
        (TOOLS, TOOLS.replace("\n", ", and says what happened, where and when" * 4 + "\n"), {}),
        ("def f(x):\n    pass\n", "def f(x):\n" + f"    x += {'1' * 60}\n" * 300, {"path": "p.py"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bold_rewrite_that_breaks_nothing_passes(old, new, options):
    assert verdict(old, new, **options) is None


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("Hi {name}.", "Hi.", {}, "drops the placeholder {name}"),
        ("Hi {a}.", "Hi {a} {name}.", {}, "adds the placeholder {name}"),
        ("Hi.", "Hi {{ name }}.", {}, "adds the placeholder {{name}}"),
        ("Answer.", "Answer {question}.", {}, "adds the placeholder {question}"),
        ("Hi {a}.", r"Hi {a}. \boxed{answer}", {"code": FORMATS}, "literal braces doubled"),
        (LOOPS, LOOPS.replace("{% endfor %}", "", 1), {}, "breaks its template"),
        (LOOPS, LOOPS + "{{ p }}", {}, "adds the placeholder {{p}}"),
        (LOOPS, LOOPS.replace("{{p}}", "{{p}}{{p.price}}"), {}, "adds the placeholder"),
        ("{{#a}}x{{/a}} {{#a}}y{{/a}}", "{{#a}}x {{#a}}y{{/a}}", {}, "unclosed"),
        (SKILL, "Be terse.\n" + SKILL, {"path": "SKILL.md"}, "at the very top"),
        ("system:\nHi.\nuser:\n{{q}}\n", "system:\nHi.\n{{q}}\n", {"path": "a.prompty"}, "user:"),
        (SKILL, "\n" + SKILL, {"path": "a.prompty"}, "at the very top"),
        (SKILL, SKILL.replace("\n---\n", "\n"), {}, "at the very top"),
        (SKILL, SKILL.replace("Writes", "Terse: writes"), {"path": "a.prompty"}, "the syntax"),
        (SKILL, SKILL.replace("name: notes\n", ""), {}, "drops the key name"),
        (SKILL, SKILL.replace("name: notes", "name: n"), {"path": "SKILL.md"}, "renames"),
        (SKILL, SKILL.replace("Writes", "x" * 1024), {"path": "SKILL.md"}, "longer than"),
        (TASKS, TASKS.replace("Pack for {city}", "Pack"), YAML, "{city} from pack.text"),
        (TASKS, TASKS + "Note: be terse\n", YAML, "adds the key Note"),
        (TASKS, TASKS + "  note: be terse\n", YAML, "adds the key pack.note"),
        (TASKS, TASKS + "plan: again\n", YAML, "duplicate key"),
        (TASKS, TASKS.replace("Go to {city}.", "\n    - Go to {city}."), YAML, "into a list"),
        (CHAT, CHAT.replace("Ask {{q}}", "Ask"), {"path": "p.json"}, "{{q}} from [1].content"),
        ('a = "{x}."\nb = "{x}!"\n', 'a = "{x}."\nb = "!"\n', {"path": "p.toml"}, "{x} from b"),
        ("#!/bin/sh\necho\n", "# Hi\n#!/bin/sh\necho\n", {"path": "p.sh"}, "#! line"),
        ('Hi {{ a | default("b") }}.', "Hi.", {}, "drops the placeholder"),
        ("Hi $name.", "Hi $name of $town.", {}, "adds the placeholder $town"),
        ("Hi {} and {}.", "Hi {}.", {}, "drops the placeholder {}"),
        ("Hi %(a)s.", "Hi %(a)s, 5% off.", {}, "lone %"),
        ("Hi {name}.", 'Hi {name}. Say {"a": 1}.', {"code": FORMATS}, "write braces doubled"),
        ("a: Hi {name}\n", "a: Hi\n", {"path": "p.yaml"}, "drops the placeholder"),
        ("a: b\n", "a: b: c\n", {"path": "p.yaml"}, "breaks the syntax"),
        ("---\na: b\n---\nHi.\n", "---\na: b: c\n---\nHi.\n", {}, "breaks the syntax"),
        ("a = 1\n", "return 1\n", {"path": "p.py"}, "breaks the syntax"),
        ('{"a": 1}', '{"a": 1,}', {"path": "p.json"}, "breaks the syntax"),
        ("echo a\n", "if a; then\n", {"path": "p.sh"}, "breaks the syntax"),
        ("Hi.", "Hi." + " Ho." * 10_001, {}, "grows past its limit"),
        ("Hi.\n", f'Hi.\n<!-- {MARK}:file id="y" -->\n', {}, "marker"),
        ("Be kind. Be brief.\nAsk.\n", "New.\nBe kind. Be br", {}, "cut off"),
        ("Be kind.\n", "Be kind.\nAlways check the", {}, "cut off"),
        ("Be kind.\nAsk.\n", "Be calm.\n(rest of the prompt unchanged)\n", {}, "abridged"),
        ("Be kind.\n", " ", {}, "cut off"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_texts_are_refused(old, new, options, message):
    assert message in verdict(old, new, **options)


def test_braces_that_an_earlier_edit_wrote_may_go_again():
    surface = surface_of({"p.md": "Reply as {label}."}, mutable=("p.md",))
    assert problem(surface, {"p.md": "Reply as {queue}."}, {"p.md": "Reply."}) is None


def test_doubled_braces_pass_in_a_format_template():
    assert verdict("Hi {name}.", 'Hi {name}. Say {{"a": {{}}}}.', code=FORMATS) is None


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_javascript_is_parsed_but_not_run():
    old = "export const a = `b`;\n"
    assert verdict(old, old + "process.exit(1);\n", "a.js") is None
    assert "SyntaxError" in verdict(old, "export const a = `b `c` d`;\n", "a.js")
