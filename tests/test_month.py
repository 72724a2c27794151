"""Thirty mixed nights on one project. After each, the commands, the report and the files agree."""

import json
import re

import pytest
from click.testing import CliRunner

from tests.support.project import SETTINGS, entry
from zicato.cli import cli

# It solves a task once its prompt has the task's topic, for as long as its backend is well.
AGENT = """\
import os
from pathlib import Path

import zicato


def run(message, session):
    backend = Path(os.environ["ZICATO_PROJECT_ROOT"], "backend").read_text()
    if backend == "down":
        raise zicato.Unavailable("the backend is down")
    session.record_usage(100, 10, usd=0.001)
    topic = message.split()[0]
    if backend == "well" and f"Handle {topic} " in Path("prompt.md").read_text():
        return "solved"
    session.observe_tool("lookup", {"topic": topic}, error=f"no handler for {topic}")
    return "stuck"
"""

# It would write a rejected line again and again, if zicato let it.
PROPOSER = """\
import re

import zicato


def propose(request):
    text = request.texts["prompt.md"]
    topics = dict.fromkeys(re.findall(r"no handler for (\\w+)", request.evidence))
    new = [f"Handle {topic} with care.\\n" for topic in topics if f"Handle {topic} " not in text]
    if new:
        return zicato.Proposal({"prompt.md": text + "".join(new)}, "It lacks a rule.")
"""


class Month:
    def __init__(self, project):
        self.project = project
        self.entries = []
        self.refused = set()  # the topics whose line the user has turned down
        self.notes = []  # the user's own lines
        project.write(
            "zicato.toml", SETTINGS + "[budget]\nproposals = 2\nruns = 200\noutage_seconds = 0.05\n"
        )
        project.write("agent.py", AGENT)
        project.write("proposer.py", PROPOSER)
        self.backend("well")

    def zicato(self, *arguments, codes=(0,)):
        words = [*arguments, "--json", "--workspace", str(self.project.root / ".zicato")]
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        assert result.exit_code in codes, result.output
        return json.loads(result.stdout)

    @property
    def prompt(self):
        return self.project.read("prompt.md")

    def backend(self, state):
        self.state = state
        self.project.write("backend", state)

    def add(self, *topics):
        for topic in topics:
            self.entries += [entry(f"{topic}{n}", f"{topic} task {n}") for n in range(2)]
        self.project.board(*self.entries)

    def note(self, line):
        self.notes.append(line)
        self.project.write("prompt.md", f"{line}\n{self.prompt}")

    def id_of(self, topic):
        rows = self.zicato("report")["edits"]
        return next(row["id"] for row in rows if f"Handle {topic} " in row["diff"])

    def apply(self, *choice):
        """It writes just what `diff` showed."""
        shown = self.zicato("diff", *choice)
        before = set(self.prompt.splitlines())
        assert self.zicato("apply", *choice)["edits"] == shown["edits"]
        after = set(self.prompt.splitlines())
        assert (after - before, before - after) == (lines(shown, "+"), lines(shown, "-"))

    def reject(self, topic):
        self.zicato("reject", self.id_of(topic), "--why", "People handle those.")
        self.refused.add(topic)

    def delete(self, topic):
        assert f"Handle {topic} " in self.prompt
        self.project.write("prompt.md", self.prompt.replace(f"Handle {topic} with care.\n", ""))
        self.refused.add(topic)
        assert len(self.zicato("status")["deleted"]) == 1

    def roll_back(self, *topics):
        assert len(self.zicato("rollback")["banned"]) == len(topics)
        self.refused.update(topics)

    def night(self):
        before = self.prompt
        result = self.zicato("evolve", codes=(75,) if self.state == "down" else (0,))
        assert self.prompt == before
        return result

    def check(self, result):
        status = self.zicato("status")
        diff = self.zicato("diff")
        report = self.zicato("report")
        page = self.project.read(".zicato/report.html")
        offer = report["offer"]
        assert result["champion"] == status["champion"] == report["champion"]
        assert status["regressed"] == (self.state == "ill")
        assert status["alarm"] == report["verdict"]["alarm"]
        assert ids(status["unapplied"]) == ids(diff["edits"]) == ids(offer["edits"])
        assert ids(status["unwanted"]) == ids(diff["removed"]) == ids(offer["removed"])
        assert (diff["diff"], diff["conflicts"], status["deleted"]) == (offer["diff"], [], [])
        assert (status["gain"], status["commands"]) == (
            report["verdict"]["gain"],
            report["verdict"]["commands"],
        )
        assert ("apply" in status["commands"]) == bool(diff["diff"])
        assert all(f'value="{id}"' in page for id in ids(diff["edits"]))

        have = set(self.prompt.splitlines())
        listed = {line for edit in diff["edits"] for line in lines(edit, "+")}
        assert listed == lines(diff, "+") and not listed & have
        applied = (have | listed) - lines(diff, "-")
        assert applied.isdisjoint(f"Handle {topic} with care." for topic in self.refused)
        assert applied.issuperset(self.notes)
        assert report["nights"][-1]["usd"] == pytest.approx(result["usd"])
        return report


def ids(rows):
    return sorted(row["id"] for row in rows)


def lines(shown, sign):
    return set(re.findall(rf"^\{sign}(\w.*)", shown["diff"], re.M))


def test_a_month_of_nights(project, monkeypatch):
    monkeypatch.setattr("zicato.runner.budget.RESUME_SECONDS", 0)
    month = Month(project)
    days = {
        1: lambda: month.add("refunds", "invoices", "parcels", "vouchers"),
        3: lambda: month.reject("vouchers"),
        4: lambda: month.apply("--without", month.id_of("parcels")),
        5: lambda: month.note("Be polite."),
        6: month.apply,
        7: lambda: month.delete("invoices"),
        9: lambda: month.add("returns", "logins"),
        10: lambda: project.write("brief.md", "Keep the prompt short.\n"),
        11: lambda: month.apply("--only", month.id_of("logins")),
        12: month.apply,
        13: lambda: month.roll_back("returns", "logins"),
        14: lambda: month.note("Sign off with a name."),
        15: month.apply,
        16: lambda: month.backend("down"),
        17: lambda: month.backend("well"),
        19: lambda: month.add("repairs", "visas", "meals"),
        20: month.apply,
        21: lambda: month.reject("meals"),
        22: month.apply,
        24: lambda: month.backend("ill"),
        26: lambda: month.backend("well"),
        28: lambda: month.delete("refunds"),
    }
    results = {}
    for day in range(1, 31):
        days.get(day, lambda: None)()
        results[day] = month.night()
        report = month.check(results[day])

    assert [day for day in results if results[day]["promoted"]] == [1, 9, 19]
    assert [day for day in results if results[day]["regressed"]] == [24]
    assert results[16]["stop_reason"] == "outage"
    nights = dict(enumerate(report["nights"], 1))
    assert [nights[day]["outcome"] for day in (1, 16, 24)] == ["promoted", "cut short", "fell"]
    assert (len(nights), nights[24]["score"]) == (30, 0)
    kept = {f"Handle {topic} with care." for topic in ("parcels", "repairs", "visas")}
    assert set(month.prompt.splitlines()) == {"You are a support agent.", *month.notes, *kept}
