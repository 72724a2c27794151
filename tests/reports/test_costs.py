from tests.reports.nights import Night
from zicato.contract.settings import NO_CAP
from zicato.reports.costs import cap_text, cost_text
from zicato.reports.journal import journal_text
from zicato.workspace.records import Caps, EvolveFinished, EvolveStarted


def test_no_cost_or_cap_is_shown_without_what_it_leaves_out():
    assert cost_text(1.2, []) == "$1.20"
    assert cost_text(0, ["m (no price)"]) == "no cost counted for m (no price)"
    assert cost_text(1.2, ["a", "b\x1b"]) == "$1.20 without a or b\\x1b"
    assert cap_text(10, []) == "$10.00"
    assert cap_text(10, ["a"]) == "a cap of $10.00 that does not cover a"
    assert cap_text(NO_CAP, ["a"]) == "no dollar cap"


def test_the_journal_says_what_a_nights_cap_did_not_cover(project):
    night = Night(project.root)
    night.record(EvolveStarted(caps=Caps(runs=9, usd=10)))
    night.record(EvolveFinished(stop_reason="max_runs", uncounted=("m (no price)",)))
    text = journal_text(night.epoch)
    assert "does not cover m (no price)" in text and "no cost counted for m (no price)" in text
