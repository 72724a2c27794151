"""Turning a proposal into edits that are worth a run, and reasons for the rest."""

import difflib
import re
from collections.abc import Mapping, Sequence

from zicato.base.errors import nearest
from zicato.base.files import unix_lines
from zicato.base.redact import adds_key, redact, unmask
from zicato.base.text import clip, one_line
from zicato.experiment.candidates import Candidate
from zicato.experiment.context import Context
from zicato.proposing.copying import CopyCheck
from zicato.sdk.plugins import Proposal
from zicato.surface.checks import problem, whole_problem
from zicato.surface.edits import Conflict, Edit, apply_edits, replacements
from zicato.surface.points import Point
from zicato.surface.split import split_proposal
from zicato.workspace.records import Refusal

SMALL = 4  # sentences or lines; a revision that writes more is judged as a whole
LIST_ITEMS = 4  # commas, from which a line is taken for a list

_LABEL = re.compile(r"\s*(?:[-*+•] |\d+[.)] )?(?:\S+: )?")


class Intake:
    """One proposal, which revises the `leader`."""

    def __init__(
        self, context: Context, copies: CopyCheck, leader: Candidate, proposal: Proposal
    ) -> None:
        self.context = context
        self.champion = context.champion
        self.copies = copies
        self.leader = leader
        self.shown = {**self.champion.texts, **leader.texts}
        self.refused: list[Refusal] = []
        history = context.history
        rejected = [history.edits[id].edit for id in history.banned & history.edits.keys()]
        self._rejected = {line.strip() for edit in rejected for line in edit.added.split("\n")}
        self.texts: dict[str, str] = {}
        for id, proposed in proposal.texts.items():
            text = self._checked(id, proposed)
            if text is not None and text != self.shown[id]:
                self.texts[id] = text

    @property
    def is_small(self) -> bool:
        points = [self.champion.points[id] for id in self.texts]
        if any(point.is_code for point in points):
            return False
        changes = [
            change
            for point in points
            for change in replacements(
                point.id, self.shown[point.id], self.texts[point.id], point.is_prose
            )
        ]
        written = sum(bool(unit.strip()) for change in changes for unit in change.new)
        return written <= SMALL and len(changes) <= 2 * SMALL

    def whole(self) -> list[Edit]:
        """The edits that give the proposed texts from the champion's."""
        texts = {**self.leader.texts, **self.texts}
        refusals = len(self.refused)
        edits = self._sound(self._split(texts, settled=()))
        if len(self.refused) == refusals and not self._gives(edits, texts):
            edits = self._sound([self._as_one(texts)])  # its parts do not add up to it
        return edits

    def new_edits(self, evidence: str) -> list[Edit]:
        """What it adds to the leader. Too many to tell apart stand or fall together."""
        edits = self._sound(self._split(self.texts, self.leader.edits, evidence))
        if len(edits) <= SMALL:
            return edits
        return self._sound([Edit(tuple(r for edit in edits for r in edit.replacements))])

    def still_there(self) -> list[str]:
        """The leader's edits that the proposal keeps."""
        texts = self.shown | self.texts
        records = self.context.history.edits
        return [id for id in self.leader.edits if records[id].edit.is_in(texts)]

    def _split(
        self, texts: Mapping[str, str], settled: Sequence[str], evidence: str = ""
    ) -> list[Edit]:
        return split_proposal(
            self.champion,
            texts,
            known=evidence,
            settled=settled,
            passes=lambda edit: not self._broken([edit]),
        )

    def _sound(self, edits: Sequence[Edit]) -> list[Edit]:
        kept: dict[str, Edit] = {}
        for edit in edits:
            banned = edit.id in self.context.history.banned
            if fault := "the user rejected this edit" if banned else self._broken([edit]):
                self.refused.append(Refusal(id=edit.id, diff=clip(edit.diff(), 2000), why=fault))
            elif edit.replacements:
                kept.setdefault(edit.id, edit)
        return list(kept.values())

    def _broken(self, edits: Sequence[Edit]) -> str | None:
        first = self.context.backend.surface("v0").texts
        try:
            return problem(self.champion, apply_edits(self.champion.texts, edits), first)
        except Conflict as error:
            return str(error)

    def _gives(self, edits: Sequence[Edit], texts: Mapping[str, str]) -> bool:
        """An edit that is already on record keeps the place that it had then."""
        known = self.context.history.edits
        as_recorded = [known[edit.id].edit if edit.id in known else edit for edit in edits]
        try:
            given = self.champion.texts | apply_edits(self.champion.texts, as_recorded)
        except Conflict:
            return False
        prose = [id for id in texts if self.champion.points[id].sort == "file"]
        return all(given[id].split() == texts[id].split() for id in prose)

    def _as_one(self, texts: Mapping[str, str]) -> Edit:
        points = [self.champion.points[id] for id in texts]
        found = [replacements(p.id, p.text, texts[p.id], p.is_prose) for p in points]
        return Edit(tuple(change for changes in found for change in changes))

    def _checked(self, id: str, text: str) -> str | None:
        text = unmask(unix_lines(text).encode(errors="replace").decode(), self.shown)
        point = self.champion.points.get(id)
        if point is None:
            why = f"there is no mutation point {one_line(id)!r}{nearest(id, self.shown)}"
        elif point.locked:
            why = f"{id} may not be edited: {point.locked}" if text != point.text else ""
        elif text == self.shown[id]:
            return None
        elif adds_key(text, self.shown):
            why = f"{id}: it would write a key into the agent's files"
        elif fault := whole_problem(point, self.shown[id], text):
            why = f"{id}: {fault}"
        else:
            return text if point.sort == "examples" else self._without_copies(point, text)
        if why:
            self.refused.append(Refusal(why=redact(why)))
        return None

    def _without_copies(self, point: Point, text: str) -> str | None:
        """A copy costs its sentence or its line, and the rest of the draft stands."""
        old = self.shown[point.id].split("\n")
        new = text.split("\n")
        replaced = [line for line in old if line not in new]
        kept = []
        for line in new:
            fault = None if line in old else self._fault(point, line)
            if not fault:
                kept.append(line)
                continue
            self.refused.append(Refusal(diff=f"@@ {point.id}\n+{clip(line, 2000)}", why=fault))
            if point.is_code:  # it would not run with a line missing
                return None
            if point.is_prose and (rest := self._clean_part(point, line)):
                kept.append(rest)
            else:
                kept += _counterpart(line, replaced)
        return "\n".join(kept)

    def _fault(self, point: Point, text: str) -> str | None:
        if not point.is_code and text.strip() in self._rejected - {""}:
            return "the user rejected this edit"
        if passage := self.copies.copied(text, code=point.is_code):
            return f"copies {one_line(passage)!r} from the runs; state a general rule instead"
        return None

    def _clean_part(self, point: Point, line: str) -> str:
        label = "".join(_LABEL.findall(line)[:1])
        body = line[len(label) :]
        ends = ".?!;," if body.count(",") >= LIST_ITEMS else ".?!;"
        parts = re.split(rf"(?<=[{ends}]) +", body)
        kept = [part for part in parts if not self._fault(point, part)]
        rest = label + " ".join(kept).rstrip(",;")
        return rest if kept and not self._fault(point, rest) else ""


def _counterpart(line: str, replaced: Sequence[str]) -> list[str]:
    """The old line that a new one was to replace, if there is one."""
    label = "".join(_LABEL.findall(line)[:1])
    if label.endswith(": ") and (same := [old for old in replaced if old.startswith(label)]):
        return same[:1]
    return difflib.get_close_matches(line, replaced, 1, 0.5)
