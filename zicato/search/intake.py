"""Turning a proposal into edits that are worth a run, and reasons for the rest."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from zicato.errors import nearest
from zicato.files import unix_lines
from zicato.plugins import Proposal
from zicato.redact import redact
from zicato.search.copying import CopyCheck
from zicato.surface.checks import problem, whole_problem
from zicato.surface.edits import Conflict, Edit, apply_edits
from zicato.surface.points import Surface
from zicato.surface.split import split_proposal
from zicato.text import clip, one_line
from zicato.workspace.history import History
from zicato.workspace.records import Refusal

MAX_EDITS = 12  # from one proposal


@dataclass(frozen=True)
class Intake:
    champion: Surface
    first: Mapping[str, str]
    history: History
    copies: CopyCheck

    def take(
        self, proposal: Proposal, shown: Mapping[str, str], included: Collection[str], evidence: str
    ) -> tuple[list[Edit], list[Refusal]]:
        """`shown` has the texts that the proposer saw, with the `included` edits in them."""
        texts, refused = {}, []
        for id, text in proposal.texts.items():
            text = redact(unix_lines(text).encode(errors="replace").decode())
            point = self.champion.points.get(id)
            if point is None:
                why = f"there is no mutation point {one_line(id)!r}{nearest(id, shown)}"
                refused.append(Refusal(why=redact(why)))
            elif point.locked:
                if text != point.text:
                    refused.append(Refusal(why=f"{id} may not be edited: {point.locked}"))
            elif text != redact(shown[id]):
                if fault := whole_problem(point, shown[id], text):
                    refused.append(Refusal(why=f"{id}: {fault}"))
                else:
                    texts[id] = text
        kept: list[Edit] = []
        for edit in split_proposal(
            self.champion,
            texts,
            known=evidence,
            settled=included,
            passes=lambda e: not self._broken(e),
        ):
            if fault := self._repeat(edit) or self._broken(edit) or self._copy(edit):
                refused.append(Refusal(id=edit.id, diff=clip(edit.diff(), 2000), why=fault))
            elif edit.id not in (other.id for other in kept):
                kept.append(edit)
        if len(kept) > MAX_EDITS:  # too many to tell apart, so they stand or fall together
            whole = Edit(tuple(r for edit in kept for r in edit.replacements))
            kept = kept[:MAX_EDITS] if self._broken(whole) else [whole]
        return kept, refused

    def _repeat(self, edit: Edit) -> str | None:
        if edit.id in self.history.banned:
            return "the user rolled this edit back"
        adds_only = all(not replacement.old for replacement in edit.replacements)
        if edit.id in self.history.edits or (adds_only and edit.is_in(self.champion.texts)):
            return "repeats an earlier edit"
        return None

    def _broken(self, edit: Edit) -> str | None:
        try:
            return problem(self.champion, apply_edits(self.champion.texts, [edit]), self.first)
        except Conflict as error:
            return str(error)

    def _copy(self, edit: Edit) -> str | None:
        points = self.champion.points
        added = ["".join(r.new) for r in edit.replacements if points[r.point].sort != "examples"]
        if passage := self.copies.copied(" ".join(added)):
            return f"copies {one_line(passage)!r} from the board; state a general rule instead"
        return None
