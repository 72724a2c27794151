import json

import pytest
import yaml

from zicato.base.errors import InvalidInput
from zicato.contract.board import read_board
from zicato.contract.importing import import_entries

ROWS = [("Où est ma carte?", "card_arrival"), ('Two\nlines, "quoted"; yes', "7")]
CELL = '"Two\nlines, ""quoted""; yes"'
CLEAN = f"question,answer\nOù est ma carte?,card_arrival\n{CELL},7\n"
RECORDS = [
    {"Question": ROWS[0][0], "answer": "card_arrival"},
    {"question": ROWS[1][0], "answer": 7},
]


def imported(folder, name, text, **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return import_entries(folder / "board.jsonl", folder / name, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r").rstrip()),
        ("a.csv", "Tickets, March\n,\n\n" + CLEAN + ",\n\n"),
        ("a.csv", "Question\n" + CLEAN + "question,answer\n"),
        ("a.csv", f"sep=;\nQUESTION ; Answer;;\nOù est ma carte? ; card_arrival;;\n;\n{CELL};7;;"),
        ("a.csv", f",answer,question\n0,card_arrival,Où est ma carte?\n1, 7, {CELL}\n"),
        ("a.tsv", f"question\tanswer\nOù est ma carte?\tcard_arrival\n{CELL}\t7\n"),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.txt", "\n".join(json.dumps({"item": record}) for record in RECORDS)),
        ("a.yaml", yaml.safe_dump({"version": 1, "examples": RECORDS})),
        ("a.yml", yaml.safe_dump_all(RECORDS)),
    ],
)
def test_every_export_gives_the_same_board(tmp_path, name, text):
    imported(tmp_path, "clean.csv", CLEAN)
    clean = (tmp_path / "board.jsonl").read_bytes()
    (tmp_path / "board.jsonl").unlink()
    assert not imported(tmp_path, name, text).skipped
    assert (tmp_path / "board.jsonl").read_bytes() == clean
    assert [(e.input, e.expected) for e in read_board(tmp_path / "board.jsonl").entries] == ROWS


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.csv", CLEAN.encode("utf-16"), {}, "UTF-16"),
        ("a.csv", CLEAN.encode("cp1252"), {}, "save it as UTF-8"),
        ("a.xlsx", b"PK", {}, "not a readable spreadsheet"),
        ("a.parquet", b"PAR1", {}, "save it as CSV"),
        ("a.yaml", "- input: a\n  input: b\n", {}, "line 2: duplicate key"),
        ("a.yaml", "&a [*a]", {}, "nested too deeply"),
        ("a.csv", CLEAN, {"trust_replies": True}, "is for logs"),
        ("a.csv", CLEAN, {"template": "{{nothing}}"}, "'nothing' is undefined"),
        ("a.csv", "\n", {}, "empty"),
        ("a.csv", "question,answer\n", {}, "no rows"),
        ("a.csv", "question,answer\nyes, please,a\n", {}, "a.csv:2: more cells"),
        ("a.csv", 'question,answer\na,b\n"open,c\nd,e\n', {}, "a.csv:3: a quoted cell"),
        ("a.csv", "question,answer\na,b\na,c\n", {}, "a.csv:3: the same task as a.csv:2"),
        ("a.csv", "Title\nfoo;bar\na;b\n", {}, "--input, .* columns are 'foo', 'bar'"),
        ("a.csv", "question,bar\na,b\n", {}, "--expected"),
        ("a.csv", "question,answer,label\na,b,c\n", {}, "choose one with --expected"),
        ("a.csv", "q,q,answer\na,b,c\n", {"input": "q"}, "rename one"),
        ("a.csv", CLEAN, {"input": "questoin"}, "did you mean 'question'"),
        ("a.json", '[{"input": [{"role": "system"}]}, {}]', {}, "no message from the user"),
        ("a.json", '[["a", "b"]]', {}, "item 1: write each row as an object"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b",}\n', {}, "a.jsonl:2: .*last comma"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, name, text, options, message):
    with pytest.raises(InvalidInput, match=message):
        imported(tmp_path, name, text, **options)
    assert not (tmp_path / "board.jsonl").exists()


@pytest.mark.parametrize("match", ["exact", "meaning"])
def test_importing_again_adds_only_what_is_new(tmp_path, match):
    imported(tmp_path, "a.csv", CLEAN, match=match)
    grown = CLEAN.replace("card_arrival", "card") + "new,x\nnew,X\nunlabelled,\n"
    result = imported(tmp_path, "a.csv", grown, match=match)
    assert (len(result.added), result.known) == (1, 2)
    assert "a.csv:2: the board has this task with another answer" in result.skipped[1]
    assert result.skipped[0] == "a.csv:7: 'answer' is empty"


def test_named_columns_and_tags(tmp_path):
    text = "Customer Text,Right Intent,Team,Lang\nhello,greet,a; b,en\n"
    options = {"input": "customer_text", "expected": "right intent", "tags": ["team,lang"]}
    imported(tmp_path, "a.csv", text, **options)
    imported(tmp_path, "b.csv", "input,notes\nbye,x\n", expected="")
    tagged, bare = read_board(tmp_path / "board.jsonl").entries
    assert (tagged.input, tagged.expected, tagged.tags) == ("hello", "greet", ("a", "b", "en"))
    assert (bare.input, bare.expectation) == ("bye", None)


def test_the_examples_proposer_repairs_an_imported_board(project):
    settings = '[harness]\nentrypoint = "agent:run"\nexamples = ["examples.jsonl"]\n'
    project.write("zicato.toml", settings)
    project.write(
        "agent.py",
        """\
        import json, os

        def run(message):
            lines = open("examples.jsonl") if os.path.exists("examples.jsonl") else ()
            for example in map(json.loads, lines):
                if example["input"].split()[0] == message.split()[0]:
                    return example["output"].upper() + "."
            return "card_arrival"
        """,
    )
    project.board()
    project.write("t.csv", "text;label\n" + "".join(f"lost number {n};card\n" for n in range(8)))
    assert len(project.json("board", "import", "t.csv")["added"]) == 8
    assert project.json("evolve", "--max-runs", 120)["promoted"]
    # In a process of its own, this needs the pydantic that pyproject.toml asks for.
    failed = next(run for run in project.journal("run_finished") if run["symptoms"])
    assert project.json("show", failed["run_id"])["run_id"] == failed["run_id"]
    project.zicato("apply")
    assert json.loads(project.read("examples.jsonl").split("\n")[0])["output"] == "card"


@pytest.mark.parametrize("column", ["Ideal Answer", "correct_reply", "Answers (EN)", "goldLabel"])
def test_a_usual_column_is_not_taken_over_a_likelier_one(tmp_path, column):
    text = f"Question,{column},Category\nDogs?,Yes,pets\n"
    with pytest.raises(InvalidInput, match="choose one with --expected"):
        imported(tmp_path, "a.csv", text)
    assert imported(tmp_path, "a.csv", text, tags=[column]).expected_column == "Category"


def test_update_regrades_entries_and_keeps_what_the_user_added(tmp_path):
    board = tmp_path / "board.jsonl"
    imported(tmp_path, "a.csv", "question,answer,tags\none,1,holdout\ntwo,2,\n")
    lines = board.read_bytes().replace(b'"kind": "single', b'"weight": 3, "kind": "single')
    board.write_bytes(lines.replace(b"\n", b"\r\n"))
    before = board.read_bytes().splitlines(keepends=True)
    text = "question,answer,tags\none,uno,es\ntwo,2,\nthree,3,\n"
    result = imported(tmp_path, "a.csv", text, update=True)
    assert (len(result.updated), result.known, len(result.added)) == (1, 1, 1)
    one = read_board(board).entries[0]
    assert (one.expected, one.weight, one.tags) == ("uno", 3, ("holdout", "es"))
    after = board.read_bytes().splitlines(keepends=True)
    assert after[1] == before[1]
    assert after[0].endswith(b"\r\n")
    assert len(imported(tmp_path, "a.csv", text, match="meaning", update=True).updated) == 3
    assert imported(tmp_path, "a.csv", text, match="meaning").known == 3
    with pytest.raises(InvalidInput, match="the same task"):
        imported(tmp_path, "a.csv", text + "one,eins,\n", update=True)


@pytest.mark.parametrize(
    ("answer", "match", "wordy"),
    [
        ("We are open from nine to five on weekdays.", "exact", True),
        ("We are open from nine to five on weekdays.", "meaning", False),
        ("我们的营业时间是每个工作日的上午九点到下午五点。", "exact", True),
        ("营业时间", "exact", False),
        ("opening hours", "exact", False),
        (list("abcdefghij"), "exact", False),
    ],
)
def test_sentences_that_must_match_word_for_word_are_noticed(tmp_path, answer, match, wordy):
    text = json.dumps({"question": "When?", "answer": answer})
    assert imported(tmp_path, "a.jsonl", text, match=match).wordy == wordy
