import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import entry
from zicato.base.errors import InvalidInput
from zicato.contract.board import MAX_ENTRIES, add_entries, parse_board, read_board, remove_entry

PERSONA = {"goal": "A deck.", "constraints": "Be exacting.", "stop_when": "it is done"}
JUDGE = {"name": "honest", "mode": "inline", "body": "No made-up numbers."}


def lines(*items):
    return "".join((i if isinstance(i, str) else json.dumps(i)) + "\n" for i in items).encode()


def problems(data):
    with pytest.raises(InvalidInput) as caught:
        parse_board(data)
    return caught.value.problems


def expecting(kind, spec, **more):
    return entry("a", expectation={"kind": kind, "spec": spec, **more})


def emulated(**persona):
    return entry("a", None, kind="multi_turn_emulated", user_persona=PERSONA | persona)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (entry("a", expectations=[]), "expectations: unknown key; write 'expectation'"),
        (entry("a", judges=[JUDGE | {"kind": "x"}]), "judges[0].kind: unknown key; write 'mode'"),
        (entry("a", judges=[JUDGE | {"criterion": "x"}]), "write 'body'"),
        (entry("a", judges=[JUDGE | {"name": "Be Good"}]), "judges[0].name: must be up to 128"),
        (entry("a", judges=[JUDGE, JUDGE]), "listed twice"),
        ({"board_meta": True, "disable_drift": ["DRIFT_KIND_USER_STEER"]}, "as 'user_steer'"),
        ({"board_meta": True, "disable_drift": ["nope"]}, "the valid ones are agent_refusal"),
        (emulated(constraints=["a"]), "user_persona.constraints: must be a single string"),
        (entry("a", wieght=2), "did you mean 'weight'"),
        (entry("a", weight="2"), "weight: must be a number"),
        (entry("a", weight=0), "weight: must be greater than 0"),
        (entry("a", tags="x"), "tags: must be a list"),
        (entry("a", context=["n"]), "context: must be an object"),
        (entry("a", budget_s=5), "keep one"),
        (entry("a", None), "input: is required in a single_turn entry"),
        (entry("a", "\ud800"), "input: must be whole Unicode text"),
        (entry("a", expected=10**30), "expected: holds"),
        *((entry(id), "id: must be safe") for id in ("../a", "a b", "a.", "", "-a", "é", "a\n")),
        (entry("NUL.txt"), "device on Windows"),
        (expecting("regex", "("), "not a valid regular expression"),
        (expecting("regex", "a", reads="conversation_end"), "cannot read conversation_end"),
        (expecting("predicate", "checks.py/f"), "write module:function"),
        (expecting("predicate", "zicato.predicates:exact"), "expected: a built-in"),
        (expecting("json_schema", {"type": "text"}), "not a valid JSON Schema"),
        (expecting("json_schema", {"$schema": []}), "not a valid JSON Schema"),
        (expecting("json_schema", {"items": {"$ref": "urn:other"}}), "fetches no schema"),
        (expecting("json_schema", {"$ref": "#/$defs/a", "$defs": {"b": {}}}), "leads nowhere"),
        (expecting("json_schema", {"required": ["a", "a"]}), "not a valid JSON Schema"),
        (expecting("rubric", "Is it good?"), 'write {"rubric"'),
        (expecting("rubric", '{"rubric": "x", "threshold": 11}'), "within the scale"),
        ('{"id": "a", "id": "b"}', "duplicate key 'id'"),
        ('{"weight": NaN}', "NaN is not a JSON number"),
        ('{"id": "a",}', "remove the last comma"),
        ('{"id": "a"},', "remove the last comma"),
        ("{'id': 'a'}", "double quotes"),
        ("// a note", "no comments"),
        ("[1]", "must be one JSON object"),
        ("[" * 100_000, "nested deeper"),
        (json.dumps(entry("a"), indent=2), "pretty-printed"),
        (json.dumps(entry("a")).replace("}", "}\n", 1), "pretty-printed"),
        ("x" * 5_000_000, "over the limit of 4 MB"),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode(),
)
def test_an_error_gives_the_line_the_field_and_the_fix(line, message):
    (problem,) = problems(lines("", line))
    assert problem.startswith("board.jsonl:2: ") and message in problem


def test_a_schema_may_refer_to_its_own_parts():
    schema = {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"const": {"$ref": "data"}}}}
    (parsed,) = parse_board(lines(expecting("json_schema", json.dumps(schema)))).entries
    assert parsed.expectation.spec == schema


def test_all_problems_come_at_once_and_in_order():
    other = entry("c", judges=[JUDGE | {"body": "Another."}])
    data = lines(entry("a", weight=-1, tag=[]), "{", entry("A", judges=[JUDGE]), other)
    found = problems(data + lines({"board_meta": True}))
    assert [problem.split(":")[1] for problem in found] == ["1", "1", "2", "3", "4", "5"]
    assert "duplicate of 'a' at board.jsonl:1" in found[3]


def test_other_encodings_and_oversized_boards_are_refused():
    assert "UTF-16" in problems(json.dumps(entry("a")).encode("utf-16"))[0]
    assert "UTF-16" in problems(json.dumps(entry("a")).encode("utf-16-le"))[0]
    assert "100,000 entries" in problems(b"{}\n" * (MAX_ENTRIES + 1))[0]


def test_an_entry_stays_on_its_side_as_the_board_grows():
    small, large = (
        parse_board(lines(*(entry(f"e{n}", f"task {n}") for n in range(k)))) for k in (40, 400)
    )
    assert small.holdout(0.2) == large.holdout(0.2) & small.by_id.keys()
    assert 60 < len(large.holdout(0.2)) < 100
    assert parse_board(lines(entry("a"), entry("b", "other", tags=["holdout"]))).holdout(0.2) == {
        "b"
    }


TEXT = st.text(st.sampled_from('aé中 "\\\n\r\u2028\x85\ufeff😀'), min_size=1, max_size=8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(TEXT, min_size=1, max_size=4), st.sampled_from([b"\n", b"\r\n"]), st.booleans())
def test_adding_and_removing_leaves_the_other_lines_as_they_were(texts, newline, bom):
    before = b"\xef\xbb\xbf" * bom + lines('{ "board_meta":true }', "", entry("kept"))
    before = before.replace(b"\n", newline)
    new = [("new", entry(f"e{n}", text, text, expected=[text])) for n, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "board.jsonl")
        path.write_bytes(before.rstrip())
        added = add_entries(path, new)
        assert list(read_board(path).entries[1:]) == added
        assert [item.input for item in added] == texts
        for item in added:
            remove_entry(path, item.id)
        assert path.read_bytes() == before


def test_additions_at_the_same_time_all_arrive(tmp_path):
    path = tmp_path / "board.jsonl"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: add_entries(path, [("new", entry(f"e{n}"))]), range(16)))
    assert len(read_board(path).entries) == 16


def test_list_add_and_remove(project):
    project.zicato("epoch", "new")
    project.write("checks.py", "open('imported', 'w')\nprint('noise')\ngood = bool\n")
    fine = expecting("predicate", "checks:good")
    broken = expecting("predicate", "checks:god") | {"id": "T0"}
    before = project.read("board.jsonl")
    project.write("new.json", json.dumps([fine, broken]))
    refusal = project.zicato("board", "add", "new.json", code=2).stderr
    assert "item 2: id: duplicate of 't0'" in refusal
    assert "item 2: expectation.spec: cannot load 'checks:god'" in refusal
    assert project.read("board.jsonl") == before

    project.write("new.json", "// a comment\n" + json.dumps(fine, indent=2))
    assert project.json("board", "add", "new.json") == {"added": ["a"], "differs_from_frozen": True}
    (project.root / "imported").unlink()
    listed = project.zicato("board", "list")
    assert "7 entries" in listed.stdout and "differs from the one frozen" in listed.stderr
    assert not (project.root / "imported").exists()
    assert not project.json("board", "remove", "a")["differs_from_frozen"]
