"""Taking some edits and not others: `--only`, `--without`, `reject`, and deleting by hand."""

import json
import random
import shutil

import pytest
from click.testing import CliRunner

from tests.workspace.test_applying import PROMPT, Night
from zicato.base.errors import InvalidInput
from zicato.cli import cli
from zicato.reports.figures import gist
from zicato.surface.edits import Edit, replacements
from zicato.workspace.rejecting import follow_files, reject
from zicato.workspace.rollback import roll_back
from zicato.workspace.user_files import DELETED, UserFiles

RULES = ["Ask for the order once.\n", "Quote the price in euros.\n", "Never promise a date.\n"]
A, B, C = RULES


class Chooser(Night):
    def add(self, *rules):
        text = self.champion()
        return self.promote(text, text + "".join(rules))

    def reject(self, *ids, why=""):
        return [record.id for record in reject(self.workspace, self.live(), ids, why)]

    def follow(self):
        return [record.id for record in follow_files(self.workspace, self.live())]

    def files(self):
        return UserFiles(self.workspace.epoch(), self.live().surface)

    def pending(self):
        return [record.id for record in self.files().pending]

    def zicato(self, *arguments, code=0, **options):
        where = ["--workspace", str(self.workspace.path)]
        result = CliRunner().invoke(cli, [*arguments, *where], catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result.stdout if not code else result.stderr

    @property
    def prompt(self):
        return self.read("prompt.md")

    @property
    def history(self):
        return self.workspace.epoch().history


@pytest.fixture
def night(project):
    return Chooser(project)


def test_edits_that_are_left_out_wait_and_roll_no_epoch(night):
    a, b, c = night.add(*RULES)
    night.apply(only=[b[:5]])
    assert (night.prompt, night.pending(), night.drift()) == (PROMPT + B, [a, c], [])
    night.apply(without=[c])
    assert (night.prompt, night.follow()) == (PROMPT + A + B, [])
    assert [record.id for record in night.roll().carried] == [c]
    night.apply()
    assert night.prompt == PROMPT + A + B + C


@pytest.mark.parametrize(("applied", "rolls"), [(False, 1), (True, 0), (True, 1)])
def test_a_rejected_edit_leaves_the_champion_and_the_files(night, applied, rolls):
    _, b, _ = night.add(*RULES)
    if applied:
        night.apply()
    for _ in range(rolls):
        night.roll()
    assert night.reject(b, why="We sell in pounds.") == [b]
    assert night.champion() == PROMPT + A + C
    assert [record.id for record in night.files().unwanted] == ([b] if applied else [])
    opened = night.roll()
    assert (opened.rejections, night.champion()) == ({b: "We sell in pounds."}, PROMPT + A + C)
    assert night.history.edits[b].edit.added == B.strip()
    night.apply()
    assert night.prompt == PROMPT + A + C


@pytest.mark.parametrize(
    ("way", "kept"),
    [
        ("applied here", A + C),
        ("applied on a copy", B),
        ("applied an epoch ago", A + "Quote the price in pounds.\n" + C),
    ],
)
def test_an_edit_that_the_user_deletes_is_rejected(night, way, kept, tmp_path):
    ids = night.add(*RULES)
    gone = [id for id, rule in zip(ids, RULES, strict=True) if rule not in kept]
    saved = shutil.copytree(night.workspace.path, tmp_path / "saved")
    night.apply()
    if way == "applied on a copy":
        shutil.rmtree(night.workspace.path)
        saved.rename(night.workspace.path)
    elif way == "applied an epoch ago":
        night.roll()
    night.write("prompt.md", PROMPT + kept)
    assert (night.pending(), night.files().change().texts) == ([], {})
    assert night.follow() == gone
    assert night.history.rejections == dict.fromkeys(gone, DELETED)
    assert (night.follow(), night.apply()) == ([], [])
    assert night.drift() == (["harness"] if "pounds" in kept else [])
    assert (night.roll().carried, night.champion()) == ((), PROMPT + kept)

    roll_back(night.workspace)
    night.apply()
    assert not any(rule in night.prompt for rule in RULES)


def test_a_line_of_ones_own_inside_an_edit_does_not_reject_it(night):
    night.add("\n## Prices\n", B)
    night.apply()
    night.edit(B, f"Round them down.\n{B}")
    assert (night.follow(), night.pending()) == ([], [])


def test_the_only_edit_can_be_deleted_and_put_back(night):
    (a,) = night.add(A)
    night.apply()
    night.write("prompt.md", PROMPT)
    assert (night.follow(), night.history.champion) == ([a], "v0")
    night.write("prompt.md", PROMPT + A)
    assert (night.apply(), night.history.banned) == ([], set())
    night.roll()
    assert night.champion() == PROMPT + A


def test_a_merged_pull_request_is_noted_and_says_nothing_of_later_edits(night):
    (a,) = night.add(A)
    (b,) = night.add(B)
    night.write("prompt.md", PROMPT + A)
    assert (night.follow(), night.pending()) == ([], [b])
    night.write("prompt.md", PROMPT)
    assert (night.follow(), night.champion()) == ([a], PROMPT + B)


def test_only_brings_a_rejected_edit_back(night):
    a, _, _ = night.add(*RULES)
    night.reject(a)
    night.apply("v1")
    assert night.prompt == PROMPT + B + C
    night.apply(only=[a])
    assert (night.prompt, night.history.banned, night.apply()) == (PROMPT + A + B + C, set(), [])
    night.roll()
    assert night.champion() == night.prompt


def test_an_edit_that_rewrites_another_goes_with_it(night):
    a, _ = night.add(A, B)
    (later,) = night.promote("order once", "order twice")
    night.apply(only=[later])
    assert night.prompt == PROMPT + A.replace("once", "twice")
    assert night.reject(a) == [a, later]
    night.apply()
    assert night.prompt == PROMPT + B


def test_rollback_after_a_rejection_undoes_one_promotion_and_revives_nothing(night):
    a, _ = night.add(A, B)
    (c,) = night.add(C)
    night.reject(a)
    assert roll_back(night.workspace)[0].banned == (c,)
    assert night.champion() == PROMPT + B
    with pytest.raises(InvalidInput, match="nothing to roll back"):
        roll_back(night.workspace, "v1")


def test_to_lose_a_carried_edit_makes_a_new_root(night):
    (a,) = night.add(A)
    night.roll()
    night.add(B)
    night.reject(a)
    epoch = night.workspace.epoch()
    root = night.history.generations[night.history.champion].parent
    assert (epoch.surface(root).texts["prompt.md"], night.champion()) == (PROMPT, PROMPT + B)


def test_an_unproven_generation_that_the_user_applies_stays(night):
    night.add(A)
    text = night.champion()
    night.promote(text, text + B, decision="deferred")
    night.apply("v2")
    assert (night.apply(), night.drift()) == ([], ["harness"])
    night.roll()
    assert night.champion() == PROMPT + A + B


def test_an_edit_that_only_moves_a_line_is_applied_once(night):
    moved = "Be kind.\nYou are an agent.\nCall lookup first.\nSign off.\n"
    night.promote(PROMPT, moved)
    assert night.pending()
    night.apply()
    assert (night.prompt, night.pending(), night.follow()) == (moved, [], [])


@pytest.mark.parametrize("seed", range(2))
def test_any_part_of_a_revision_can_be_taken_and_then_the_rest(night, seed):
    rng = random.Random(seed)
    words = iter(rng.sample(range(1000), 200))

    def sentence():
        return f"Rule w{next(words)} holds for w{next(words)} and w{next(words)}."

    old = [sentence() for _ in range(12)]
    new = [
        line
        for own in old
        for line in rng.choice([[own], [], [own, sentence()], [own.replace("holds", "is meant")]])
    ]
    night.write("prompt.md", "\n".join(old) + "\n")
    night.roll()
    ids = night.promote(night.prompt, "\n".join(new) + "\n")
    chosen = rng.sample(ids, len(ids) // 2)
    night.apply(only=chosen)
    assert (set(night.pending()), night.follow()) == (set(ids) - set(chosen), [])
    night.apply()
    assert night.prompt == night.champion()


def test_the_commands(night):
    a, b, c = night.add(*RULES)
    patch = night.zicato("diff")
    assert f"{b}  prompt.md: +Quote the price in euros." in patch
    night.git("init", "-q")
    night.git("apply", "--check", night.write("../patch", patch))
    assert "no edit has the id 'ffff'" in night.zicato("apply", "--only", "ffff", code=2)
    night.zicato("apply", "-i", input="y\n", code=1)
    assert night.prompt == PROMPT
    night.zicato("apply", "-i", input="y\nr\nWe sell in pounds.\nn\n")
    assert (night.prompt, night.history.rejections) == (PROMPT + A, {b: "We sell in pounds."})
    told = json.loads(night.zicato("reject", a, c, "0123456789", "--unless-applied", "--json"))
    assert (told["rejected"], told["in_files"]) == ([c], [])
    assert "takes 1 barred edit out" in night.zicato("reject", a, "--why", "No.")


@pytest.mark.parametrize(
    ("new", "told"),
    [
        ("Route it.\nRules:\n", "-Think hard first."),
        ("Route it.\n\nThink twice first.\nRules:\n", "-hard +twice"),
        ("Route it.\n\nThink hard first.\nRules:\nBe kind.\n", "+Be kind."),
        ("Route it.\n\nRules:\n", "-Think hard first."),
    ],
)
def test_an_edit_in_one_line(new, told):
    edit = Edit(tuple(replacements("p", "Route it.\n\nThink hard first.\nRules:\n", new, True)))
    assert gist(edit.diff()) == f"p: {told}"
