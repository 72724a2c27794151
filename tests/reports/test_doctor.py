import os

import pytest

from tests.reports.nights import Night, ledger
from tests.support.project import AGENT, SETTINGS, entry
from zicato.base.events import ToolObserved, Usage, only
from zicato.contract.project import load_project
from zicato.reports.doctor.points import unread_points
from zicato.workspace.records import MeasureStarted

MARKED = '# zicato:mutable id="tone"\nTONE = "Be brief."\n'
REGION = 'def helper():\n    # zicato:mutable:code id="tone"\n    pass\n    # zicato:mutable:end\n'


def found(result, level):
    return [finding for finding in result["findings"] if finding["level"] == level]


def test_a_sound_project_has_no_complaint_and_nothing_is_written(zicato, project):
    project.board(*(entry(f"t{n}", f"easy task {n}") for n in range(300)))
    project.write("proposer.py", "print('loading')\ndef propose(request): ...")
    project.write("shared.py", "")
    project.write("agent.py", f"import shared\nprint('loading')\n{AGENT}")
    project.write("zicato.toml", SETTINGS.replace("mutable", 'preload = ["shared"]\nmutable'))
    result = zicato(project.root, "doctor", "--json")
    assert (result["ok"], found(result, "warning")) == (True, [])
    assert not (project.root / ".zicato").exists()

    smaller = found(zicato(project.root, "doctor", "--gain", "0.01", "--json"), "warning")
    assert smaller[0]["message"].startswith("150 unseen entries cannot show")
    assert "grow the board to 1,000, of which 500 stay unseen" in smaller[0]["advice"]
    assert "raise budget.runs" in smaller[1]["advice"]


def test_every_fault_of_a_project_is_named_at_once(zicato, project, monkeypatch):
    monkeypatch.delenv("UNSET_KEY", raising=False)
    model = '{ model = "anthropic/m", base_url = "http://127.0.0.1:9", api_key_env = "UNSET_KEY" }'
    settings = SETTINGS.replace('mutable = ["prompt.md"]', 'setup = ["./reset"]')
    project.write("zicato.toml", f"{settings}[models]\nharness = {model}\n")
    project.write("left_out.py", "")
    project.write("agent.py", f"import left_out\n{AGENT}")
    project.board(entry("t", expectation={"kind": "predicate", "spec": "proposer:absent"}))
    errors = found(zicato(project.root, "doctor", "--json", code=2), "error")
    causes = ["proposer:absent", "./reset", "'left_out'", "nothing to evolve", "UNSET_KEY"]
    assert len(errors) == len(causes)
    for error, cause in zip(errors, causes, strict=True):
        assert cause in error["message"]

    project.write("scoring.json", '{"pass_wieght": 1}')
    project.write("board.jsonl", "{}\n")
    text = zicato(project.root, "doctor", code=2)
    assert "board.jsonl:1" in text
    assert "pass_weight" in text


@pytest.mark.parametrize(
    ("files", "unread"),
    [
        ({"agent.py": "prompt = 'fixed'", "p/prompt.md": "Hello."}, ["p/prompt.md"]),
        ({"agent.py": "# open('p/prompt.md')", "p/prompt.md": "Hello."}, ["p/prompt.md"]),
        ({"agent.py": "open('p/prompt.md')", "p/prompt.md": "Hello."}, []),
        ({"agent.py": "load('prompt')", "p/prompt.md": "Hello."}, []),
        ({"agent.py": "Path('p').glob('*')", "p/prompt.md": "Hello."}, []),
        ({"agent.py": "open(f'p/{name}.md')", "p/prompt.md": "Hello."}, []),
        ({"agent.py": MARKED}, ["tone"]),
        ({"agent.py": MARKED + "def run(message): return TONE"}, []),
        ({"agent.py": "", "texts.py": MARKED + "print(TONE)"}, ["tone"]),
        ({"agent.py": "from texts import TONE", "texts.py": MARKED}, []),
        ({"agent.py": REGION}, ["tone"]),
        ({"agent.py": "@tool\n" + REGION}, []),
        ({"agent.py": REGION.replace("helper", "run")}, []),
        ({"agent.py": "open('ROOT/p/prompt.md')", "p/prompt.md": "Hello."}, ["agent.py"]),
    ],
)
def test_points_that_the_source_never_names(project, files, unread):
    for name, text in files.items():
        project.write(name, text.replace("ROOT", str(project.root)))
    mutable = [name for name in files if name.endswith(".md")]
    keys = f'entrypoint = "agent:run"\nsource = {list(files)}\nmutable = {mutable}'
    project.write("zicato.toml", f"[harness]\n{keys}\n")
    findings = list(unread_points(load_project(project.root, project.root / ".zicato")))
    assert [id for f in findings if f.level == "warning" for id in f.subjects] == unread
    assert "Nothing was run" in findings[-1].advice


def test_entries_and_judges_are_judged_from_the_records(zicato, project):
    def judged(id, name):
        return entry(id, judges=[{"name": name, "mode": "python", "body": "proposer:propose"}])

    board = [judged("sure", "mute"), judged("lost", "shrill"), judged("coin", "fair")]
    project.board(*board, entry("mended"), entry("reworded"), entry("rare"))
    night = Night(project.root)
    for version in range(2):
        night.record(MeasureStarted(candidate="live"))
        for n in range(5):
            runs = {
                "sure": ledger(),
                "lost": ledger(passed=False, judge="shrill"),
                "coin": ledger(passed=n > 1, judge="fair" if n else None),
                "mended": ledger(passed=bool(version)),
                "reworded": ledger(passed=False),
            }
            for id, happened in runs.items():
                night.run(id, happened, "live", "measure")
    night.run("rare", ledger(passed=False), "live", "measure")
    project.board(*board, entry("mended"), entry("reworded", "another task"), entry("rare"))
    os.utime(project.root / "board.jsonl", (0, night.history.runs[-1].at))

    findings = zicato(project.root, "doctor", "--json")["findings"]
    said = {tuple(finding["subjects"]): finding["message"] for finding in findings}
    assert said.pop(()).startswith("4 of 6 have the 3 scored runs")
    assert said == {
        ("lost",): "1 entry failed every run",
        ("sure",): "1 entry passed every run",
        ("coin",): "1 entry both passed and failed with the same agent, and may be flaky",
        ("fair",): "fair fired in 8 of 10 runs",
        ("mute",): "mute fired in 0 of 10 runs: it never fires",
        ("shrill",): "shrill fired in 10 of 10 runs: it always fires",
    }

    for _ in range(3):
        night.run("reworded", ledger(), "live", "measure")
    notes = found(zicato(project.root, "doctor", "--json"), "note")
    assert notes[0]["subjects"] == ["reworded", "sure"]


def test_tools_that_are_offered_and_never_seen_to_be_called(zicato, project):
    def warnings():
        findings = found(zicato(project.root, "doctor", "--json"), "warning")
        return [finding["message"] for finding in findings if finding["check"] == "tools"]

    night = Night(project.root)
    night.record(MeasureStarted(candidate="live"))
    unseen = [event for event in ledger() if not isinstance(event, ToolObserved)]
    only(Usage, unseen)[0].tools_offered = 2
    night.run("t0", unseen, "live", "measure")
    assert warnings() == ["the agent offered its model tools in 1 run, but no call was seen"]
    night.run("t1", ledger(), "live", "measure")
    assert warnings() == []
