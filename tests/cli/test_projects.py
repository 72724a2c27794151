"""`init` and `demo`, as a new user meets them."""

import json
import sys
import tomllib

import pytest
from click.testing import CliRunner

from tests.support.project import Project
from tests.support.server import NO_CERTIFICATES
from zicato.cli import cli


@pytest.fixture
def empty(tmp_path, monkeypatch):
    project = Project(tmp_path / "a folder")
    for path in project.root.iterdir():
        path.unlink()
    monkeypatch.chdir(project.root)
    return project


def invoke(*arguments, code=0):
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == code, result.output
    return result.output


def test_init_overwrites_nothing(empty):
    empty.write("agent.py", "mine")
    assert json.loads(invoke("init", "--example", "--json"))["kept"] == ["agent.py"]
    empty.write("zicato.toml", "mine too")
    assert "already" in invoke("init", code=2)
    assert (empty.read("agent.py"), empty.read("zicato.toml")) == ("mine", "mine too")


def test_init_takes_the_folder_from_the_workspace(empty):
    invoke("init", "--workspace", "deep/er/.zicato")
    assert (empty.root / "deep/er/board.jsonl").exists()
    assert "only one" in invoke("init", "here", "--workspace", "there/.zicato", code=2)


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("absent.md", None, "No such file"),
        ("blank.md", b" \n", "is empty"),
        ("wide.md", "Be kind.".encode("utf-16"), "UTF-8"),
        ("brief.md", b"Be kind.", "rename"),
    ],
)
def test_an_unusable_prompt_is_refused_before_anything_is_written(empty, name, data, complaint):
    if data:
        (empty.root / name).write_bytes(data)
    assert complaint in invoke("init", "new", "--prompt", name, code=2)
    assert not (empty.root / "new").exists()


def test_a_prompt_from_elsewhere_is_copied_in_but_never_over_another(empty):
    name = 'the "é" $prompt [2].md'
    empty.write(name, "Be kind.\n")
    empty.write(f"taken/{name}", "Be brief.\n")
    assert "differs" in invoke("init", "taken", "--prompt", name, code=2)
    invoke("init", "new", "--prompt", name)
    assert "Be kind." in invoke("mutations", "--workspace", "new/.zicato")


def test_from_a_prompt_and_a_spreadsheet_to_a_better_prompt(empty, server):
    rule = "Reply with the animal alone."

    def model(body):
        if "output_config" in body:
            change = {"point": "prompts/system.md", "find": "", "replace": rule}
            return {"hypothesis": "It is wordy.", "changes": [change]}
        animal = body["messages"][-1]["content"].split()[-1]
        return animal if rule in body["system"] else f"I think it is a {animal}"

    server.script = model
    empty.write(".env", f"ANTHROPIC_API_KEY={server.env['ANTHROPIC_API_KEY']}\n")
    empty.env["ANTHROPIC_BASE_URL"] = server.url
    empty.env |= NO_CERTIFICATES
    empty.write("prompts/system.md", "Name the animal.\n")
    rows = [f"it looks like a {animal};{animal}\n" for animal in ("cat", "dog", "owl", "eel")]
    empty.write("sheet.csv", "Question;Answer\n" + "".join(rows))
    invoke("init", "--prompt", "prompts/system.md")
    invoke("board", "import", "sheet.csv")
    assert empty.json("evolve")["promoted"]
    invoke("apply")
    assert empty.read("prompts/system.md") == f"Name the animal.\n{rule}\n"


def test_the_prompt_harness_sends_examples_and_history_as_turns(empty, server):
    empty.write("prompt.md", "Be kind.\n")
    invoke("init", "--prompt", "prompt.md")
    empty.write("worked-examples.jsonl", '{"input": "shown", "output": "answer"}\n')
    turns = [{"user": "one"}, {"user": "two"}]
    empty.board({"id": "chat", "kind": "multi_turn_scripted", "budget_s": 60, "turns": turns})
    empty.env |= server.env
    assert empty.json("run")["usd"] > 0
    last = server.requests[-1]
    assert (last["model"], last["system"].strip()) == ("claude-haiku-5-5", "Be kind.")
    assert [turn["content"] for turn in last["messages"]] == ["shown", "answer", "one", "ok", "two"]


def test_the_demo_names_its_missing_extra(empty, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'zicato[demo]'" in invoke("demo", code=2)
    assert not any(empty.root.iterdir())


def test_the_demo_leaves_another_project_alone(empty):
    pytest.importorskip("onnxruntime")
    invoke("init", "mine")
    assert "other files" in invoke("demo", "mine", code=2)
    assert not (empty.root / "mine/.zicato").exists()


def test_the_demo_without_its_model_says_so_and_writes_nothing(empty, tmp_path):
    pytest.importorskip("onnxruntime")
    empty.env |= {"HF_HUB_CACHE": str(tmp_path / "no models"), "HF_HUB_OFFLINE": "1"}
    assert "could not be downloaded" in empty.zicato("demo", code=75).stderr
    assert not any(empty.root.iterdir())


def test_the_demo_gains_on_held_out_messages_and_can_be_run_again(empty):
    pytest.importorskip("onnxruntime")
    champion = empty.json("demo", ".")["champion"]
    before = empty.json("run", "--tag", "holdout")
    after = empty.json("run", "--tag", "holdout", "--generation", champion)
    assert after["score"]["value"] - before["score"]["value"] >= 0.15
    kinds = {drift["kind"] for loss in empty.losses() for drift in loss["drift_counts"]}
    assert kinds >= {"tool_error", "custom:acts_on_a_guess"}

    settings = empty.read("zicato.toml").replace("runs = 2400", "runs = 60")
    empty.write("zicato.toml", settings)
    again = empty.json("demo", ".")
    assert (again["rolled"], empty.read("zicato.toml")) == ([], settings)
    assert again["champion"] != "v0"


def test_init_says_when_a_key_in_dotenv_would_be_committed(project):
    project.write("new/.gitignore", "dist\n")
    assert "add .env to it" in project.zicato("init", "new").stdout
    assert project.read("new/.gitignore") == "dist\n"


def test_a_repository_starts_from_its_own_agent(empty):
    empty.write("src/shop/__init__.py", "")
    empty.write("src/shop/prompts/system.md", "Say yes.")
    empty.write(
        "rules.py", 'TONE = "Be kind to each and every one who writes to us, at all times."'
    )
    empty.write("unused.py", "def add(a, b): ...")
    empty.write(
        "src/shop/bot.py",
        """\
        from pathlib import Path
        import rules

        def answer(question):
            assert Path(".env").name and rules.TONE
            return (Path(__file__).parent / "prompts" / "system.md").read_text()[4:]
        """,
    )
    empty.write(".env", "ANTHROPIC_API_KEY=dummy\n")
    before = set(empty.root.iterdir())
    assert "zicato init --entrypoint shop.bot:answer\n" in invoke("init", code=2)
    assert "did you mean 'answer'" in invoke("init", "--entrypoint", "shop.bot:anser", code=2)
    assert "takes (a, b)" in invoke("init", "--entrypoint", "unused:add", code=2)
    assert "rules.py:1" in invoke("init", "--entrypoint", "src/shop/bot.py:answer")
    written = {path.name for path in set(empty.root.iterdir()) - before}
    assert written == {".gitignore", "board.jsonl", "brief.md", "zicato.toml"}
    harness = tomllib.loads(empty.read("zicato.toml"))["harness"]
    assert harness["source"] == ["rules.py", "src/shop"]
    assert harness["mutable"] == ["src/shop/prompts/system.md"]
    empty.write("cases.csv", "question,answer\nOpen?,yes\n")
    assert "Check for 1 entry: exact" in invoke("board", "import", "cases.csv")
    assert empty.json("run")["score"]["value"] == 1


def test_a_template_is_filled_from_the_entry_or_stops_every_run(empty, server):
    empty.write("p.md", "Translate into {{language}}: {{question}}")
    assert "language, question" in invoke("init", "--prompt", "p.md")
    empty.env |= server.env
    empty.write("bare.csv", "question,answer\ngood day,x\n")
    assert "'language' is undefined" in invoke("board", "import", "bare.csv")
    assert "'language' is undefined for 1 entry" in invoke("run", code=2)
    empty.board()
    empty.write("rows.csv", "Language,question,answer\nSpanish,good day,x\nDutch,good day,y\n")
    invoke("board", "import", "rows.csv")
    empty.zicato("run")
    sent = sorted([turn["content"] for turn in body["messages"]] for body in server.requests)
    assert sent == [["Translate into Dutch: good day"], ["Translate into Spanish: good day"]]


def test_rubrics_are_drafted_for_a_log_and_none_is_paid_for_twice(empty, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    empty.write("p.md", "Be kind.")
    invoke("init", "--prompt", "p.md")
    empty.write("brief.md", "Never promise a refund.")
    rows = [f"about {topic},said of {topic},up\n" for topic in "abcdefg"]
    empty.write("log.csv", "question,response,feedback\n" + "".join(rows) + "cash?,Sure,down\n")
    server.script = lambda body: {"rubric": "Promises no refund."}
    assert "--max-usd was reached" in invoke("board", "import", "log.csv", "--max-usd", "1e-9")
    assert "cash?" in empty.read("board.jsonl")
    assert "tagged model-written" in invoke("board", "import", "log.csv")
    entries = [json.loads(line) for line in empty.read("board.jsonl").splitlines()]
    assert len(entries) == len(server.requests) == 8
    for entry in entries:
        assert "model-written" in entry["tags"]
        assert "expected" not in entry
        assert entry["expectation"]["spec"]["rubric"] == "Promises no refund."
    asked = json.dumps(server.requests)
    assert asked.count("Never promise a refund.") == 8
    assert "Sure" in asked
    assert "said of" not in asked
