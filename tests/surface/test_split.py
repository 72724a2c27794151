import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato.surface.checks import problem
from zicato.surface.edits import Conflict, Edit, apply_edits, replacements
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import File
from zicato.surface.split import split_proposal

PROMPT = """\
# Support agent

You answer questions for {shop}. Be brief. Never guess.

When a customer asks about an order, look it up with `lookup` before you say
anything about its state, since the customer's own account is often wrong and
an apology for a delay that never happened confuses them.

## Rules

- Quote prices in euros.
- Offer a refund only after delivery.

## Steps

1. Greet the customer.
2. Find the order.
3. Answer.
"""
TOOLS = """\
tools:
  - name: lookup
    description: Finds an order.
  - name: refund
    description: Pays money back.
system: |
  Help the customer.
"""
PAGE = "<ul>\n  <li>Be kind.</li>\n</ul>\n<p>One.</p>\n<p>Two.</p>\n<p>Three.</p>\n"
CODE = "def lookup(id):\n    return db[id]\n\n\nTOOLS = [lookup]\n"
FILES = {"p.md": PROMPT, "t.yaml": TOOLS, "h.html": PAGE, "c.py": CODE}


def surface_of(files):
    tree = {path: File(text.encode()) for path, text in files.items()}
    return Surface(tree, Rules(mutable=tuple(files)))


SURFACE = surface_of(FILES)


def changed(*swaps):
    texts = {}
    for path, old, new in swaps:
        assert old in FILES[path]
        texts[path] = texts.get(path, FILES[path]).replace(old, new)
    return texts


def split(texts, surface=SURFACE, **options):
    def passes(edit):
        return not problem(surface, apply_edits(surface.texts, [edit]), {})

    return split_proposal(surface, texts, passes=passes, **options)


def md(old, new):
    return "p.md", old, new


def after_rules(text):
    return md("delivery.\n", "delivery.\n" + text)


CASES = {
    "added bullets": (3, after_rules("- Be calm.\n- Ask once\n- Use ISO dates.\n")),
    "added sentences": (2, md("Answer.\n", "Answer.\n\nSign your name.\nUse ISO dates.\n")),
    "unpunctuated lines": (
        3,
        md("Answer.\n", "Answer.\n\ncite your sources\nrule: use tool x\nrule: be calm\n"),
    ),
    "labelled pairs": (
        2,
        after_rules("\nTask: Hi there\nLabel: greet\nTask: Bye now\nLabel: part\n"),
    ),
    "a title and its text": (1, after_rules("\nTone\nBe warm to all.\nUse no emoji.\n")),
    "first in a list": (2, md("- Quote", "- Be calm.\n- Ask once.\n- Quote")),
    "a rule and its detail": (
        3,
        after_rules("- Dates:\n  - ISO\n  - UTC\n- Be calm.\n"),
        md("# Support", "# Shop"),
    ),
    "a rule and its sequel": (1, after_rules("- Check the stock.\n- Otherwise apologise.\n")),
    "a wrapped rule": (
        2,
        after_rules(
            "- When two orders match what they said, ask which\n  one is meant.\n- Be calm.\n"
        ),
    ),
    "a new section": (2, after_rules("- Be calm.\n\n## Tone\n\n- Be warm.\n- Use no emoji.\n")),
    "a worked example": (1, after_rules("\nUser: Where is it?\nAssistant: Let me look.\n")),
    "a fenced example": (1, after_rules("\nReply so:\n```\nDone.\nThanks.\n```\n")),
    "neighbours reworded": (2, md("euros", "euros, net"), md("only after", "only well after")),
    "reworded, with a line before and after": (
        3,
        md("- Offer a refund only", "- Be calm.\n- Offer a refund or swap only"),
        after_rules("- Ask once.\n"),
    ),
    "one line rewritten twice": (1, md("You answer", "You take"), md("Never guess", "Ask first")),
    "a wrapped paragraph": (1, md("asks about", "mentions"), md("confuses", "annoys")),
    "a line broken in two": (
        1,
        md(
            "You answer questions for {shop}. Be brief. Never",
            "Be brief.\nYou answer for {shop}.\nNever",
        ),
    ),
    "a renumbered list": (
        1,
        md(
            "1. Greet the customer.\n2. Find the order.\n3.",
            "1. Wait.\n2. Greet the customer.\n3. Find the order.\n4.",
        ),
    ),
    "a moved rule": (
        1,
        md("- Quote prices in euros.\n", ""),
        md("Answer.\n", "Answer.\n\nQuote all prices in euros.\n"),
    ),
    "a moved placeholder": (
        2,
        md(" for {shop}", ""),
        after_rules("- Sign as {shop}.\n- Be calm.\n"),
    ),
    "tags around a section": (1, md("## Rules", "<rules>\n## Rules"), after_rules("</rules>\n")),
    "a tool renamed everywhere": (
        2,
        *((path, "lookup", "search") for path in ("p.md", "t.yaml", "c.py")),
        after_rules("- Call search once.\n- Be calm.\n"),
    ),
    "a new name in two files": (
        1,
        ("t.yaml", "system:", "  - name: track_parcel\n    description: Tracks.\nsystem:"),
        after_rules("- Call track_parcel for delays.\n"),
    ),
    "two descriptions": (2, ("t.yaml", "an order", "an order by id"), ("t.yaml", "money", "euros")),
    "lines of a YAML prompt": (
        2,
        ("t.yaml", "customer.\n", "customer.\n  Be calm.\n  Ask once.\n"),
    ),
    "two paragraphs of HTML": (2, ("h.html", "One", "First"), ("h.html", "Three", "Last")),
    "an element around others": (
        1,
        ("h.html", "<p>One", "<div>\n<p>One"),
        ("h.html", "Three.</p>", "Three.</p>\n</div>"),
    ),
    "code": (1, ("c.py", "db[id]", "db.get(id)"), ("c.py", "[lookup]", "[lookup, len]")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_proposal_splits_into_edits_that_add_up_to_it(name):
    count, *swaps = CASES[name]
    texts = changed(*swaps)
    edits = split(texts)
    assert len(edits) == count, "\n\n".join(edit.diff() for edit in edits)
    assert apply_edits(SURFACE.texts, edits) == texts
    for edit in edits:
        assert problem(SURFACE, apply_edits(SURFACE.texts, [edit]), {}) is None
        assert edit.is_in(SURFACE.texts | texts) and not edit.is_in(SURFACE.texts)


@pytest.mark.parametrize(
    ("place", "one", "other", "both"),
    [
        ("- Quote", "- A b.\n- Quote", "- C d.\n- Quote", "- A b.\n- C d.\n- Quote"),
        ("You answer", "Hi. You answer", "Ho. You answer", "Hi. Ho. You answer"),
        ("# Sup", "Hi.\n\n# Sup", "Ho.\n\n# Sup", "Hi.\n\nHo.\n\n# Sup"),
        ("Answer.\n", "Answer.\nHi.", "Answer.\nHo.\n\n\n", "Answer.\nHi.\nHo.\n"),
        ("guess.", "guess.\nHi.", "guess. Ho.", "guess. Ho.\nHi."),
        ("- Quote", "- A b.\n- Quote", "- Give", "- A b.\n- Give"),
    ],
)
def test_insertions_never_conflict(place, one, other, both):
    (first,), (second,) = split(changed(md(place, one))), split(changed(md(place, other)))
    wanted = changed(md(place, both))
    assert apply_edits(SURFACE.texts, [first, second]) == wanted
    later = apply_edits(apply_edits(SURFACE.texts, [first]), [second])
    assert sorted(later["p.md"].split()) == sorted(wanted["p.md"].split())


def test_changes_to_one_passage_are_alternatives():
    (one,), (other,) = (split(changed(md("Be brief.", new))) for new in ("Be terse.", "Be full."))
    with pytest.raises(Conflict):
        apply_edits(SURFACE.texts, [one, other])
    with pytest.raises(Conflict):
        apply_edits(apply_edits(SURFACE.texts, [one]), [other])


def test_an_edit_keeps_its_name_when_its_neighbours_change():
    moved_on = surface_of(changed(md("euros", "pounds")))
    (here,) = split(changed(md("after delivery", "on request")))
    (there,) = split(changed(md("euros", "pounds"), md("after delivery", "on request")), moved_on)
    assert here.id == there.id


def test_an_edit_of_a_repeated_line_never_lands_on_the_other_copy():
    surface = surface_of({"a.md": "# A\nNone.\n# B\nNone.\n# C\n"})
    (edit,) = split({"a.md": "# A\nNone.\n# B\nSome.\n# C\n"}, surface)
    with pytest.raises(Conflict):
        apply_edits({"a.md": "# A\nNone.\n# X\n# B\nAll.\n# C\n"}, [edit])


def test_settled_edits_and_names_from_the_evidence_tie_nothing():
    (settled,) = split(changed(after_rules("- Be calm.\n")))
    texts = changed(after_rules("- Be calm.\n- Send order_id as text.\n- Never invent order_id.\n"))
    assert len(split(texts, settled=[settled.id], known="missing order_id")) == 2
    assert len(split(texts, settled=[settled.id])) == 1


def test_spacing_alone_is_no_edit():
    assert split(changed(md("say\nanything", "say anything"), md("Answer.\n", "Answer."))) == []


@pytest.mark.parametrize("start", ["", '{"input": "a", "output": "b"}', "\n"])
def test_each_worked_example_is_an_edit(start):
    surface = Surface({"e.jsonl": File(start.encode())}, Rules(examples=("e.jsonl",)))
    lines = [json.dumps({"input": f"same_name {n}", "output": "b"}) for n in range(3)]
    edits = split(
        {"e.jsonl": "\n".join([*start.split("\n")[: bool(start.strip())], *lines]) + "\n"}, surface
    )
    assert [edit.added for edit in edits] == lines
    written = surface.files(apply_edits(surface.texts, edits[::2]))["e.jsonl"].data.decode()
    assert written.rstrip().split("\n")[-2:] == lines[::2]


WORDS = ["Be calm.", "Ask.", "be", "- x", "é", "}", " ", "  ", "\n", "\n", "\n\n", "\u2028", "。"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=14).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TEXTS, TEXTS, st.booleans())
def test_the_replacements_between_two_texts_turn_one_into_the_other(old, new, prose):
    edit = Edit(tuple(replacements("p", old, new, prose)))
    assert apply_edits({"p": old}, [edit]).get("p", old) == new


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS, TEXTS, st.randoms())
def test_any_mixture_of_one_proposals_edits_applies(old, new, rng):
    surface = surface_of({"p.md": old})
    edits = split_proposal(surface, {"p.md": new})
    whole = apply_edits(surface.texts, edits).get("p.md", old)
    assert sorted("".join(whole.split())) == sorted("".join(new.split()))
    apply_edits(surface.texts, [edit for edit in edits if rng.random() < 0.5])
