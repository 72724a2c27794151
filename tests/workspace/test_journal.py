import pytest

from zicato.errors import ZicatoError
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import Caps, EpochClosed, EvolveStarted, RunFinished, Spent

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
        assert list(journal.read()) == whole
        assert list(journal.tail()) == whole[{0: 0, 1: 0, 4: 3}.get(len(whole), 1) :]
        journal.append(closed)
        journal.close()
        assert list(journal.read()) == [*whole, closed]


def test_reading_only_some_types(journal):
    assert list(journal.read(runs=False)) == [*RECORDS[:2], RECORDS[3]]
    assert list(journal.read(Spent, RunFinished)) == [RECORDS[0], RECORDS[2]]


def test_damage_is_reported_with_its_line(journal):
    journal.file.path.write_bytes(journal.file.path.read_bytes().replace(b'"r0"', b"r0"))
    with pytest.raises(ZicatoError, match=r"journal.jsonl:3: damaged"):
        list(journal.read())


def test_runs_that_share_their_values_in_memory_are_unchanged(journal):
    first, second = History([*journal.read(), *journal.read()]).runs
    assert first.model_dump() == second.model_dump() == RECORDS[2].model_dump()
    assert first.reply is second.reply
    assert (first.model_copy(update={"loss": 1}).loss, second.loss) == (1, None)
