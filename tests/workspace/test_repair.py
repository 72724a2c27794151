"""Damage to an epoch's files loses what was damaged, and nothing else."""

import shutil

import pytest

import zicato
from tests.reports.nights import Night, ledger
from zicato.reports.journal import close_epoch
from zicato.workspace.records import Caps, EvolveStarted
from zicato.workspace.store import Workspace


@pytest.fixture
def night(project):
    """Two promotions in a row, with a run of the search before each."""
    night = Night(project.root)
    night.start()
    for name in ("v1", "v2"):
        edit = night.propose(f"A line of {name}.", effect=0.5)
        night.run("t3", ledger(), edits=(edit.id,))
        entries = tuple(f"t{n % 6}" for n in range(18))
        night.gate([edit], entries, lambda _, who, name=name: ledger(passed=who == name))
    night.finish()
    night.epoch.journal.close()
    assert night.history.champion == "v2"
    return night


def test_any_one_line_can_be_lost(project, night):
    path = night.epoch.journal.file.path
    lines = path.read_bytes().splitlines(True)
    records = project.journal()
    last_gate = max(n for n, record in enumerate(records) if record["type"] == "gate_closed")
    for number, record in enumerate(records):
        if record.get("pair") and number != last_gate - 2:
            continue  # the runs of a gate are much alike
        garbled = lines[number][:30] + b"\0" * 40 + b"\n"
        path.write_bytes(b"".join([*lines[:number], garbled, *lines[number + 1 :]]))
        epoch = Workspace(project.root / ".zicato").epoch()
        history = epoch.history
        assert list(history.generations) == ["v0", "v1", "v2"]
        assert history.counter == night.history.counter
        if number == last_gate:  # the next evolve decides it again, from its runs
            assert history.open_gate.challenger == "v2"
        else:
            assert history.champion == "v2"
        close_epoch(epoch, "by a test")
        assert not epoch.history.unfinished
        assert garbled in (epoch.folder / "journal.damaged").read_bytes()


def test_a_run_that_is_damaged_behind_the_index_comes_back(project, night, monkeypatch):
    monkeypatch.setattr("zicato.workspace.index.SAVE_BYTES", 0)
    night.epoch.journal.close()
    path = night.epoch.journal.file.path
    path.write_bytes(path.read_bytes().replace(b'"run_finished"', bytes(14), 1))
    first, *rest = night.history.runs
    epoch = Workspace(project.root / ".zicato").epoch()
    assert epoch.history.runs == rest
    epoch.record(EvolveStarted(caps=Caps(runs=1, usd=1)))
    epoch = Workspace(project.root / ".zicato").epoch()
    close_epoch(epoch, "by a test")
    assert (epoch.history.runs[-1].run_id, epoch.history.runs[-1].loss) == (first.run_id, 0)


def test_a_lost_promotion_is_known_from_the_end_of_its_evolve(project, night):
    night.start()
    entries = tuple(f"t{n % 6}" for n in range(18))
    night.gate([night.propose("A third.")], entries, lambda _, who: ledger(passed=who == "v3"))
    night.finish(promoted=True)
    path = night.epoch.journal.file.path
    path.write_bytes(b"\0".join(path.read_bytes().rsplit(b"gate_closed", 1)))
    assert Workspace(project.root / ".zicato").epoch().history.champion == "v3"


def test_an_evolve_goes_on_after_a_block_of_lines_is_lost(project, night, capsys):
    path = night.epoch.journal.file.path
    data = path.read_bytes()
    path.write_bytes(data[:50] + bytes(4096) + data[50 + 4096 :])
    folders = len(project.losses())
    result = zicato.evolve(project.root / ".zicato", max_runs=30)
    assert "journal.jsonl:1 is damaged" in capsys.readouterr().err
    assert len({loss["run_id"] for loss in project.losses()}) == folders + result.runs > folders


def test_an_empty_journal_keeps_its_generations(project, night):
    night.epoch.journal.file.path.write_bytes(b"")
    assert "has lost its first records" in project.zicato("apply", "v2").stderr
    assert "A line of v2." in project.read("prompt.md")


def test_an_empty_epoch_file_is_rebuilt_and_the_champion_is_carried(project, night):
    (night.epoch.folder / "epoch.json").write_bytes(b"")
    (night.workspace.path / "format").write_bytes(b"")
    assert "epoch.json was damaged" in project.zicato("epoch", "new").stderr
    old, new = Workspace(project.root / ".zicato").epochs()
    assert len(old.history.runs) == len(night.history.runs)
    assert "A line of v2." in new.surface("v0").texts["prompt.md"]


def test_an_epoch_that_cannot_be_rebuilt_is_moved_aside_whole(night):
    (night.epoch.folder / "epoch.json").write_bytes(b"{")
    shutil.rmtree(night.workspace.generations.path)
    assert night.workspace.epochs() == []
    assert (night.workspace.path / "damaged" / night.epoch.id / "journal.jsonl").stat().st_size


def test_a_run_s_events_end_at_a_damaged_line(night):
    run = night.history.runs[0]
    path = night.epoch.journal.event_file(run).path
    path.write_bytes(path.read_bytes().replace(b'"reply"', b"\0"))
    assert [e.kind for e in night.epoch.journal.events(run)] == ["user_turn", "tool_observed"]


def test_edits_that_were_carried_from_a_lost_journal_can_still_be_applied(project):
    project.zicato("evolve")
    project.zicato("epoch", "new")
    min(project.root.glob(".zicato/epochs/*/journal.jsonl")).write_bytes(b"")
    project.zicato("status")
    project.zicato("apply")
    assert "Handle refunds with care." in project.read("prompt.md")
