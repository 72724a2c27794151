"""What a report says, and its Markdown."""

import json
import random
import re

import pytest
from markdown_it import MarkdownIt

from tests.reports.conftest import IDS
from tests.reports.nights import Night, ledger
from tests.support.project import entry
from zicato.base import events


def test_the_report_has_the_nights_figures(zicato, night):
    report = zicato(night, "report", "--json")
    gain = report["verdict"]["gain"]
    assert report["verdict"]["title"] == "v1 is better, and was promoted"
    assert gain["score_gain"] == pytest.approx(report["gates"][0]["score_gain"])
    assert gain["holdout_score_gain"]["value"] == pytest.approx(0.5)
    assert report["evolve"]["usd"] == pytest.approx(121 * 0.002)
    (tonight,) = report["nights"]
    assert (tonight["champion"], tonight["outcome"]) == ("v1", "promoted")
    assert (tonight["score"], tonight["usd"]) == pytest.approx((0.8, 121 * 0.002))
    assert "+Check twice." in report["diff"]
    assert [edit["effect"]["value"] for edit in report["edits"]] == [0.4]
    assert [edit["fate"][:15] for edit in report["dropped"]] == ["it hurt", "v2 was rejected"]
    assert report["refused"][0]["why"].startswith("copies an entry")

    comparison = report["comparison"]
    trends = {row["id"]: row["trend"] for row in comparison["entries"]}
    assert [trends[id] for id in IDS] == [*["improved"] * 5, "failing", "regressed", *["clean"] * 3]
    (mode,) = comparison["modes"]
    assert (mode["before"]["entries"], mode["after"]["entries"]) == (6, 2)
    plain = next(tag for tag in comparison["tags"] if tag["tag"] == "plain")
    assert (plain["before"]["score"], plain["after"]["score"]) == pytest.approx((3 / 7, 5 / 7))


def test_a_rollback_takes_back_the_verdict(zicato, night):
    zicato(night, "rollback")
    report = zicato(night, "report", "--json")
    assert (report["verdict"]["title"], report["verdict"]["gain"]) == ("Rolled back to v0", None)
    assert (report["edits"], report["dropped"][0]["fate"]) == ([], "rolled back")


def test_promotions_add_up_and_wait_through_an_idle_night(zicato, project):
    def behave(id, generation):
        return ledger(passed=int(id[1:]) < 2 + 2 * int(generation[1:]))

    night, ids = Night(project.root), tuple(f"t{n}" for n in range(6)) * 6
    night.start()
    gates = [night.gate([night.propose(line)], ids, behave) for line in ("One.", "Two.")]
    night.finish()
    total = zicato(project.root, "report", "--json")["verdict"]["gain"]
    assert (total["champion"], total["challenger"], total["pairs"]) == ("v0", "v2", 72)
    assert total["gain"]["value"] == pytest.approx(4 / 6)
    assert sum(gate.gain.low for gate in gates) < total["gain"]["low"] < 4 / 6

    night.start()
    night.finish("no_gain", detail="no edit was found that helps")
    verdict = zicato(project.root, "report", "--json")["verdict"]
    assert verdict["title"] == "v2 is better than your files, and waits to be applied"
    assert verdict["why"].endswith("promoted nothing more. No edit was found that helps.")
    assert verdict["gain"] == total == zicato(project.root, "status", "--json")["gain"]
    assert (total["score_before"], total["score_after"]) == pytest.approx((2 / 6, 1))
    assert total["score_gain"]["high"] <= 4 / 6 + 1e-9

    zicato(project.root, "apply", "v1")
    assert zicato(project.root, "status", "--json")["gain"]["champion"] == "v1"
    zicato(project.root, "apply")
    verdict = zicato(project.root, "report", "--json")["verdict"]
    assert verdict["title"] == "Nothing promoted; v2 stays champion"
    assert verdict["commands"] == ["profile", "doctor"]


def test_an_entry_that_the_second_promotion_breaks_has_regressed(zicato, project):
    ids = tuple(f"t{n}" for n in range(20))
    project.board(*(entry(id, f"task {id}") for id in ids))
    passing = {"v0": (), "v1": ids[:9], "v2": ids[2:19]}
    night = Night(project.root)
    for line in ("One.", "Two."):
        night.start()
        night.gate([night.propose(line)], ids * 2, lambda id, g: ledger(passed=id in passing[g]))
        night.finish()
    rows = zicato(project.root, "report", "--json")["comparison"]["entries"]
    told = {row["id"]: (row["trend"], row["against"]) for row in rows if row["trend"] != "improved"}
    assert told == {"t0": ("regressed", "v1"), "t1": ("regressed", "v1"), "t19": ("failing", "v0")}


def test_a_night_with_nothing_promoted_gives_its_cause_and_the_next_command(zicato, project):
    night = Night(project.root)
    night.start(runs=40)
    night.run("t0", [events.Ended(outcome="unavailable", reason="the database is down")])
    night.finish("max_runs", detail="max_runs left no room to try an edit", unmeasured=1)
    report = zicato(project.root, "report", "--json")
    assert report["verdict"]["why"] == "max_runs left no room to try an edit."
    assert report["verdict"]["commands"] == ["evolve --max-runs 80"]
    assert "the database is down" in zicato(project.root, "report", "--format", "markdown")

    night.start()
    night.finish("error", detail="it crashed:\n" + "  File agent.py\n" * 200 + "KeyError: 'city'")
    report = zicato(project.root, "report", "--json")
    assert [each["outcome"] for each in report["nights"]] == ["unchanged", "failed"]
    assert "KeyError: 'city'" in report["verdict"]["why"]
    assert "KeyError: 'city'" in zicato(project.root, "status")


def test_a_new_epoch_shows_carried_edits_and_earlier_nights(zicato, night):
    zicato(night, "epoch", "new")
    report = zicato(night, "report", "--json")
    assert [edit["fate"] for edit in report["edits"]] == ["carried"]
    assert (len(report["nights"]), report["dropped"], report["comparison"]) == (1, [], None)
    assert report["verdict"]["gain"]["challenger"].endswith("_e0/v1")


def test_recorded_text_stays_text_in_markdown(zicato, night):
    zicato(night, "epoch", "close")
    (folder,) = night.glob(".zicato/epochs/*")
    texts = [zicato(night, "report", "--format", "markdown")]
    texts += [(folder / name).read_text() for name in ("journal.md", "analysis.md")]
    for text in texts:
        html = MarkdownIt("commonmark").enable("table").render(text)
        assert "+40.0 points (95% interval" in html
        assert "It is hasty. &lt;/script&gt;" in html
        for escaped in ("<img", "<a ", "</script>", "<h1>Heading", "\x1b", "\u202e"):
            assert escaped not in html
    assert "@someone" not in re.sub(r"(?s)````.*?````", "", texts[1])
    assert "| t6 | 0.000 in 5 runs | 1.231 in 6 runs |" in texts[0]
    assert "| v2 | v1 |" in texts[2]


def test_a_key_in_the_source_stays_out_of_reports(zicato, project):
    key = "sk-" + "a1b2" * 8
    project.write(".env", f"SERVICE_KEY={key}\n")
    project.write("prompt.md", f"Sign in with {key}.\n")
    night = Night(project.root)
    night.start()
    ids = ("t0",) * 20
    night.gate([night.propose("More.")], ids, lambda _, name: ledger(passed=name == "v1"))
    zicato(project.root, "report")
    texts = [project.read(".zicato/report.html"), str(zicato(project.root, "report", "--json"))]
    for text in [*texts, zicato(project.root, "report", "--format", "markdown")]:
        assert "Sign in with [redacted]" in text


def test_reports_stay_small_when_every_text_is_long(zicato, project):
    rng = random.Random(0)

    def long():
        return "".join(rng.choices("<&'\"|字", k=4000))

    ids = tuple(f"t{n}" for n in range(150))
    project.board(*(entry(id, tags=[long()[:200]]) for id in ids))
    night = Night(project.root)
    night.start()
    edits = [night.propose(long(), long(), 0.1) for _ in range(60)]
    night.gate(edits[:30], ids, lambda _, name: ledger(long(), long(), passed=name == "v1"))
    night.finish()
    zicato(project.root, "report")
    page = project.read(".zicato/report.html")
    assert 1e6 < len(page.encode()) < 5e6
    held = json.loads(re.search(r'id="runs">(.*?)</script>', page, re.S)[1])
    assert len(held) >= 2 * len(ids)
    assert set(re.findall(r'data-run="(r\d+)"', page)) == held.keys()
    assert len(zicato(project.root, "report", "--format", "markdown")) < 65_536
