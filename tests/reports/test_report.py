"""What a report says, and its Markdown."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from tests.reports.conftest import IDS
from tests.reports.nights import Night, ledger
from tests.support.project import entry


def test_the_report_has_the_nights_figures(zicato, night):
    report = zicato(night, "report", "--json")
    gain = report["verdict"]["gain"]
    assert report["verdict"]["title"] == "v1 is better, and was promoted"
    assert gain["score_gain"] == pytest.approx(report["gates"][0]["score_gain"])
    assert gain["holdout_score_gain"]["value"] == pytest.approx(0.4)
    assert report["evolve"]["usd"] == pytest.approx(121 * 0.002)
    standings = [(point["generation"], point["decision"]) for point in report["losses"]]
    assert standings == [("v0", "baseline"), ("v1", "promoted"), ("v2", "rejected")]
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


def test_promotions_add_up_and_a_later_idle_night_claims_none(zicato, project):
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
    assert verdict["title"] == "Nothing promoted; v2 stays champion"
    assert verdict["why"].startswith("No edit was found that helps.")
    assert "earlier" in verdict["why"]


def test_a_new_epoch_shows_carried_edits_and_earlier_losses(zicato, night):
    zicato(night, "epoch", "new")
    report = zicato(night, "report", "--json")
    assert [edit["fate"] for edit in report["edits"]] == ["carried"]
    assert (len(report["losses"]), report["dropped"], report["comparison"]) == (3, [], None)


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
    assert 1e6 < (project.root / ".zicato/report.html").stat().st_size < 5e6
    assert len(zicato(project.root, "report", "--format", "markdown")) < 65_536
