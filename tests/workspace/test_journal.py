import pytest

from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import (
    Caps,
    Checkpoint,
    EpochClosed,
    EvolveStarted,
    RolledBack,
    RunFinished,
    RunStarted,
    Spending,
    Spent,
)

LABEL = {"entry_id": "e", "purpose": "search", "candidate": "v0", "status": "completed"}
RECORDS = [
    Spent(usd=1),
    EvolveStarted(caps=Caps(runs=1, usd=1)),
    RunFinished(run_id="r0", reply='é\u2028\n{"type":"evolve_started"', edits=("a",), **LABEL),
    EvolveStarted(caps=Caps(runs=2, usd=1)),
]


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path)
    for record in RECORDS:
        journal.append(record)
    journal.close()
    return journal


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines(journal):
    data, closed = journal.file.path.read_bytes(), EpochClosed()
    for size in range(len(data) + 1):
        journal.file.path.write_bytes(data[:size])
        whole = RECORDS[: data[:size].count(b"\n")]
        journal = Journal(journal.folder)
        assert list(journal.read()) == whole
        assert journal.runs_since_checkpoint() == (whole[2:] if len(whole) == 3 else [])
        journal.append(closed)
        journal.close()
        assert list(journal.read()) == [*whole, closed]


def test_reading_only_some_types(journal):
    assert journal.history().records == [*RECORDS[:2], RECORDS[3]]
    assert list(journal.read(Spent, RunFinished)) == [RECORDS[0], RECORDS[2]]


def test_a_damaged_line_is_told_of_until_a_writer_sets_it_aside(journal, capsys):
    journal.file.path.write_bytes(journal.file.path.read_bytes().replace(b'"r0"', b"r0"))
    for _ in range(2):
        reader = Journal(journal.folder)
        assert list(reader.read()) == [*RECORDS[:2], RECORDS[3]]
        assert "journal.jsonl:3 is damaged, and its run_finished record" in capsys.readouterr().err
    reader.append(EpochClosed())
    reader.close()
    line = journal.file.path.read_bytes().splitlines(True)[2]
    assert (journal.folder / "journal.damaged").read_bytes() == line
    assert len(list(Journal(journal.folder).read())) == 4
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("harm", ["none", "garbled", "cut short", "line removed"])
def test_the_index_never_changes_what_is_read(tmp_path, monkeypatch, harm):
    monkeypatch.setattr("zicato.workspace.index.SAVE_BYTES", 0)
    journal = Journal(tmp_path)
    for n in range(20):
        label = {"run_id": f"r{n}", "entry_id": "a", "purpose": "search", "candidate": "v0"}
        journal.append(RunStarted(**label))
        if n % 4:
            journal.append(RunFinished(**label, status="completed"))
        if n % 3 == 0:
            journal.append(Checkpoint(caps=Caps(runs=99, usd=1), spent=Spending(runs=n)))
        journal.append(RolledBack(to=f"v{n}"))
    journal.close()
    index, lines = tmp_path / "journal.index", journal.file.path.read_bytes().splitlines(True)
    assert index.exists()
    if harm == "garbled":
        index.write_text("[1, [[")
    kept = {"cut short": lines[:9], "line removed": lines[:3] + lines[4:]}.get(harm, lines)
    journal.file.path.write_bytes(b"".join(kept))
    journal = Journal(tmp_path)
    everything = list(journal.read())
    runs = [record for record in everything if isinstance(record, RunStarted)]
    history = History(everything)
    indexed = journal.history()
    late = RunFinished(run_id="r99", gate=0, **LABEL)  # added before the earlier runs are read
    for each in (journal.append, history.add, indexed.add):
        each(late)
    for part in ("records", "unfinished", "counter", "runs"):
        assert getattr(indexed, part) == getattr(history, part)
    assert indexed.unmeasured_run(0, None, None) == late
    for most in (1, 3, len(runs), 100):
        assert list(journal.last(RunStarted, most)) == runs[-most:]
