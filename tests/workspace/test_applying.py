"""Epochs, carried edits, and taking a result. Promotions are recorded directly, to be quick."""

import errno
import subprocess

import pytest

from tests.support.project import SETTINGS, entry
from zicato.base.errors import InvalidInput, ZicatoError
from zicato.contract.project import load_project, project_environment
from zicato.surface.edits import apply_edits
from zicato.surface.split import split_proposal
from zicato.workspace import applying
from zicato.workspace.epochs import changed_parts, open_epoch
from zicato.workspace.records import (
    EditRecord,
    EpochOpened,
    GateClosed,
    Generation,
    ProposalFinished,
)
from zicato.workspace.rollback import roll_back
from zicato.workspace.store import Workspace

PROMPT = "You are an agent.\nCall lookup first.\nBe kind.\nSign off.\n"
TOOLS = "# zicato:" + 'mutable id="tool"\nTOOL = (\n    "lookup: finds "\n    "an order."\n)\n'


class Night:
    def __init__(self, project):
        self.project, self.write, self.read = project, project.write, project.read
        project.write("zicato.toml", SETTINGS.replace('"agent.py",', '"agent.py", "tools.py",'))
        project.write("prompt.md", PROMPT)
        project.write("tools.py", TOOLS)
        self.workspace = Workspace(project.root / ".zicato")
        self.roll()

    def live(self):
        return load_project(self.workspace.root, self.workspace.path)

    def roll(self):
        with self.workspace.lock("test"):
            return open_epoch(self.workspace, self.live()).history.all(EpochOpened)[0]

    def drift(self):
        return changed_parts(self.workspace.epoch(), self.live())

    def champion(self, point="prompt.md"):
        epoch = self.workspace.epoch()
        return epoch.surface(epoch.history.champion).texts[point]

    def promote(self, old, new, decision="promoted"):
        epoch = self.workspace.epoch()
        parent = epoch.history.generations[epoch.history.champion]
        surface, name = epoch.surface(parent.name), f"v{len(epoch.history.generations)}"
        edits = split_proposal(
            surface, {id: t.replace(old, new) for id, t in surface.texts.items()}
        )
        files = surface.files(apply_edits(surface.texts, edits))
        commit = epoch.generations.commit(f"{epoch.id}/{name}", files, name, parent.commit)
        ids = tuple(edit.id for edit in edits)
        epoch.record(ProposalFinished(number=0, edits=[EditRecord(edit=edit) for edit in edits]))
        epoch.record(Generation(name=name, commit=commit, parent=parent.name, edits=ids))
        gate = {"number": 0, "decision": decision, "reason": "", "alpha": 0.05}
        epoch.record(GateClosed(champion=parent.name, challenger=name, **gate))
        return ids

    def edit(self, old, new, name="prompt.md"):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def apply(self, name=None, **choice):
        live = self.live()
        _, change = applying.apply(self.workspace, live, applying.Choice(name, **choice))
        return list(live.surface.files(change.texts))

    def git(self, *arguments):
        user = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
        subprocess.run(["git", *user, *arguments], cwd=self.project.root, check=True)


@pytest.fixture
def night(project):
    return Night(project)


def test_apply_keeps_line_ends_modes_and_the_users_changes(night):
    night.promote("Sign off.\n", "Sign off.\nAsk once.\n")
    path = night.project.root / "prompt.md"
    path.write_bytes(b"\xef\xbb\xbf" + PROMPT.replace("\n", "\r\n").encode())
    path.chmod(0o640)
    assert night.drift() == []
    path.write_bytes(path.read_bytes().replace(b"kind", b"warm"))
    before = path.read_bytes()
    assert night.apply() == ["prompt.md"]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before + b"Ask once.\r\n", 0o640)
    assert night.apply() == []


def test_a_conflict_applies_nothing(night):
    night.promote("Be kind.\nSign off.\n", "Be very kind.\nSign off.\nAsk once.\n")
    night.edit("Be kind.", "Be frank.")
    with pytest.raises(ZicatoError, match=r"(?s)you changed the same part.*\+Be very kind"):
        night.apply()
    assert night.read("prompt.md") == PROMPT.replace("kind", "frank")

    opened = night.roll()
    assert night.champion() == PROMPT.replace("kind", "frank") + "Ask once.\n"
    assert [record.edit.added for record in opened.carried] == ["Ask once."]
    assert (opened.rolled, len(opened.conflicts)) == (("harness",), 1)


def test_a_rename_is_carried_whole_or_not_at_all(night):
    night.promote("lookup", "find_order")
    night.edit("Call lookup first.", "Always call lookup.")
    assert len(night.roll().conflicts) == 2
    assert night.champion("tool") == "lookup: finds an order."


def test_applied_files_are_no_drift_however_the_literal_was_reached(night):
    night.promote("an order.", "a parcel.")
    night.promote("a parcel.", "an order. Give its id.")
    assert night.apply() == ["tools.py"]
    assert night.drift() == []
    night.apply("v0")
    assert night.live().surface.texts["tool"] == "lookup: finds an order."
    night.write("agent.py", night.read("agent.py") + "# changed\n")
    assert night.drift() == ["harness"]


@pytest.mark.parametrize(
    "reworded", ["Ask once.\n", "Ask just once.\n", "Ask once.\nBe briefer.\n"]
)
def test_what_the_user_does_to_applied_edits_stands(night, reworded):
    night.promote("Sign off.\n", "Sign off.\nAsk once.\nBe brief.\n")
    night.apply()
    night.edit("Ask once.\nBe brief.\n", reworded)
    assert night.apply() == []
    assert night.roll().carried == ()
    assert night.champion() == PROMPT + reworded


def test_edits_whose_pull_request_is_still_open_are_carried_night_after_night(night):
    night.promote("Sign off.\n", "Sign off.\nAsk once.\n")
    night.git("init", "-qb", "main")
    night.git("add", ".")
    night.git("commit", "-qm", "start")
    for number in range(2):
        night.git("switch", "-qC", "champion")
        night.apply()
        night.git("commit", "-qam", "apply")
        night.git("switch", "-q", "main")
        night.write("prompt.md", f"Note {number}.\n{PROMPT}")
        night.git("commit", "-qam", "move on")
        assert len(night.roll().carried) == 1
        assert night.champion() == f"Note {number}.\n{PROMPT}Ask once.\n"


def test_a_line_copied_by_hand_is_not_added_twice(night):
    night.promote("Sign off.\n", "Sign off.\nAsk once.\nBe brief.\n")
    night.edit("Be kind.\n", "Be kind.\nBe brief.\n")
    night.apply()
    assert night.read("prompt.md").count("Be brief.") == night.read("prompt.md").count("Ask") == 1


def test_a_merge_that_breaks_the_file_is_a_conflict(night):
    night.write("zicato.toml", SETTINGS.replace("prompt.md", "a.json"))
    night.write("a.json", '{\n"a": 1,\n"b": 2,\n"c": 3\n}\n')
    night.roll()
    night.promote('"a": 1,', '"d": 1,')
    night.edit('"c"', '"d"', "a.json")
    with pytest.raises(ZicatoError, match="duplicate key"):
        night.apply()


def test_a_point_forbidden_since_is_left_alone(night):
    night.promote("Be kind.", "Be very kind.")
    night.write("brief.md", "# Forbidden\n- `prompt.md`\n")
    assert "no longer open" in night.roll().conflicts[0].why
    assert night.workspace.epoch().surface("v0").points["prompt.md"].text == PROMPT


def test_apply_writes_through_a_symlink_only_inside_the_project(night, tmp_path):
    night.promote("Be kind.", "Be very kind.")
    link = night.project.root / "prompt.md"
    link.unlink()
    link.symlink_to(night.write("real.md", PROMPT))
    night.apply()
    assert link.is_symlink() and "very" in night.read("real.md")
    (tmp_path / "outside.md").write_text(PROMPT)
    link.unlink()
    link.symlink_to(tmp_path / "outside.md")
    with pytest.raises(InvalidInput, match="symlink"):
        night.apply()
    assert (tmp_path / "outside.md").read_text() == PROMPT


@pytest.mark.parametrize("applied", [False, True])
def test_rollback_reaches_back_over_rolls(night, applied):
    first = night.promote("Be kind.", "Be very kind.")
    second = night.promote("Sign off.\n", "Sign off.\nAsk once.\n")
    if applied:
        night.apply()
    night.edit("an agent", "our agent")
    night.roll()
    night.roll()
    ours = PROMPT.replace("an agent", "our agent")

    assert roll_back(night.workspace)[0].banned == second
    assert night.champion() == ours.replace("kind", "very kind")
    assert roll_back(night.workspace)[0].banned == first
    with pytest.raises(InvalidInput, match="nothing to roll back"):
        roll_back(night.workspace)
    night.apply()
    assert night.read("prompt.md") == night.champion() == ours
    opened = night.roll()
    assert (opened.carried, set(opened.banned)) == ((), {*first, *second})


def test_rollback_to_a_named_champion_undoes_all_since(night):
    night.promote("Be kind.", "Be very kind.")
    banned = night.promote("Sign off.\n", "Sign off.\nAsk once.\n")
    night.roll()
    banned += night.promote("an agent", "a fine agent")
    assert set(roll_back(night.workspace, "e0/v1")[0].banned) == set(banned)
    assert night.champion() == PROMPT.replace("kind", "very kind")


def test_the_private_repository_ignores_the_users_git(night, monkeypatch, tmp_path):
    config = night.write("gitconfig", "[core]\nautocrlf = true\n[broken")
    for name in ("DIR", "WORK_TREE", "COMMON_DIR", "OBJECT_DIRECTORY", "QUARANTINE_PATH"):
        monkeypatch.setenv(f"GIT_{name}", str(tmp_path / "theirs"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    epoch = night.workspace.epoch()
    (epoch.generations.path / "refs/heads" / epoch.id / "v1.lock").touch()
    night.promote("Be kind.", "Be very kind.")
    assert "very" in night.champion()
    assert not (tmp_path / "theirs").exists()


def test_a_full_disk_under_git_is_reported_as_one(night, monkeypatch):
    git = night.write("bin/git", "#!/bin/sh\necho 'fatal: No space left on device' >&2\nexit 128\n")
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(git.parent), prepend=":")
    with pytest.raises(OSError) as caught:
        night.workspace.generations.commit("full", {}, "")
    assert caught.value.errno == errno.ENOSPC


def test_export_writes_odd_names_and_modes_and_overwrites_nothing(night, tmp_path):
    night.write("zicato.toml", SETTINGS.replace('"agent.py",', '"agent.py", "odd",'))
    night.write('odd/é "a"\\b\n.sh', "echo\n").chmod(0o755)
    night.roll()
    applying.export(night.workspace, tmp_path / "out")
    (script,) = (tmp_path / "out/odd").iterdir()
    assert script.name == 'é "a"\\b\n.sh' and script.stat().st_mode & 0o100
    with pytest.raises(InvalidInput, match="overwrites nothing"):
        applying.export(night.workspace, tmp_path / "out")


def test_the_commands_over_two_epochs(project):
    first = project.json("evolve")
    patch = project.zicato("diff").stdout
    subprocess.run(
        ["git", "apply", "--check"], input=patch, text=True, cwd=project.root, check=True
    )

    project.board(entry("t0"), entry("t3", "refunds task"), entry("t5", "invoices task"))
    assert "board changed" in project.zicato("evolve", "--no-auto-epoch", code=2).stderr
    second = project.json("evolve")
    assert (second["rolled"], second["champion"]) == (["board"], "v0")
    assert project.zicato("diff").stdout == patch

    assert len(project.json("rollback")["banned"]) == patch.count("\n+Handle")
    third = project.json("evolve", "--max-proposals", 3)
    assert (third["epoch"], third["promoted"]) == (second["epoch"], False)
    refused = [r["why"] for p in project.journal("proposal_finished") for r in p["refused"]]
    assert "the user rejected this edit" in refused[-1]

    losses = project.losses()
    assert project.json("epoch", "gc")["files"] == first["runs"]
    assert project.losses() == losses
    assert (project.root / project.json("epoch", "close")["analysis"]).exists()
    assert [epoch["status"] for epoch in project.json("epoch", "list")] == ["closed", "closed"]
    assert project.json("apply", "e0/v1")["files"] == ["prompt.md"]


def test_an_evolve_grades_with_the_code_that_it_froze(project):
    project.write("checks.py", "def good(result):\n    import rule\n    return rule.PASSES\n")
    project.write("rule.py", "PASSES = True\n")
    project.write(
        "agent.py",
        """\
        import os, pathlib

        def run(message):
            pathlib.Path(os.environ["ZICATO_PROJECT_ROOT"], "rule.py").write_text("PASSES = False")
            return "done"
        """,
    )
    project.board(entry("a", expectation={"kind": "predicate", "spec": "checks:good"}))
    project.zicato("evolve")
    assert {loss["score"] for loss in project.losses()} == {1}
    assert project.json("epoch", "new", "next")["rolled"] == ["board"]


def test_the_frozen_board_and_brief_hold_no_key(night):
    key = "sk-" + "a1b2" * 8
    night.write(".env", f"SERVICE_KEY={key}\n")
    night.write("brief.md", f"Sign in with {key}.\n")
    night.project.board(entry("a", f"use {key}"))
    with project_environment(night.project.root):
        night.roll()
    epoch = night.workspace.epoch()
    assert key not in epoch.brief + epoch.board.by_id["a"].input
    assert night.drift() == []
