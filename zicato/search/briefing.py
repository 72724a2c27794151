"""What a proposer is shown: raw runs of one failure mode, the profile, and what was tried."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence

from zicato.events import Checked, Ended, last
from zicato.grading.detectors import detect
from zicato.redact import redact
from zicato.search.beliefs import Beliefs
from zicato.search.evidence import Evidence, Sighting
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.profile import profile
from zicato.text import clip, count, narrate, quote
from zicato.workspace.records import Estimate, ProposalFinished, RunFinished

EXCERPTS = 3
EXCERPT_LENGTH = 6000
TRIED = 24  # edits
REFUSED = 6


class Briefing:
    def __init__(self, lab: Lab, evidence: Evidence) -> None:
        self.lab, self.evidence = lab, evidence
        self.quoted = Counter(id for edit in lab.history.edits.values() for id in edit.quoted)
        self._profile: tuple[int, Mapping[str, object]] = 0, {}

    def sample(self, mode: Mode, beliefs: Beliefs) -> list[Sighting]:
        """Runs that show a mode, from few entries: the gate needs some that were never quoted."""
        column, rng = beliefs.modes.index(mode), self.lab.rng
        aimed = set(beliefs.named(c for c in beliefs.best if beliefs.target[c] == column))
        recent = self.evidence.sightings[mode][-400:]
        # What still fails despite the edits so far is what the next one has to address.
        despite = [seen for seen in recent if aimed.issubset(self.evidence.edits_in(seen.run))]
        latest: dict[str, list[Sighting]] = {}
        for sighting in reversed(despite or recent):
            latest.setdefault(sighting.run.entry_id, []).append(sighting)
        rate = {id: beliefs.prone[self.evidence.rows[id], column] for id in latest}
        rank = {id: rate[id] * (1 + bool(self.quoted[id])) * rng.uniform(0.4, 1) for id in latest}
        least = 0.3 * max(rate.values())
        spare = max(1, sum(r > least for r in rate.values()) // 3) if self.lab.holdout else EXCERPTS
        chosen = sorted(latest, key=lambda id: -rank[id])[: min(EXCERPTS, spare)]
        first, second = ([s for id in chosen for s in latest[id][n : n + 1]] for n in (0, 1))
        return (first + second)[:EXCERPTS]

    def tell(self, mode: Mode, sightings: Sequence[Sighting]) -> tuple[str, set[str]]:
        """The evidence as text, and the entries that it quotes."""
        failing = [sighting.run for sighting in sightings]
        parts = [f"Failure mode:\n{quote('mode', mode.label)}"]
        parts.append(f"{count(len(failing), 'run')} with this failure:")
        parts += [quote("failing-run", self._excerpt(run)) for run in failing]
        quoted = {run.entry_id for run in failing}
        if passing := self._passing(failing):
            parts.append("A run that went well, for comparison:")
            parts.append(quote("passing-run", self._excerpt(passing)))
            quoted.add(passing.entry_id)
        self.quoted.update(quoted)
        return "\n\n".join(parts), quoted

    def overview(self) -> Mapping[str, object]:
        runs = self.evidence.runs
        if len(runs) > 1.5 * self._profile[0]:
            found = profile(runs[-2000:], self.lab.board.by_id, self.evidence.grouping)
            self._profile = len(runs), dataclasses.asdict(found)
        return self._profile[1]

    def tried(self, mode: Mode, beliefs: Beliefs) -> list[dict[str, object]]:
        """The edits for this mode, the latest of the others, and the latest refusals."""
        history = self.lab.history
        promoted = history.lineage(history.champion)
        records = [record for record in history.edits.values() if not record.example]
        records.sort(key=lambda record: self.evidence.target(record.id, record.symptoms) == mode)
        items = []
        for record in records[-TRIED:]:
            effect = beliefs.estimates.get(record.id, history.effects.get(record.id, record.prior))
            outcome = "promoted" if record.id in promoted else _outcome(effect)
            outcome = "rolled back by the user" if record.id in history.banned else outcome
            items.append(_item(record.id, record.hypothesis, record.edit.diff(), outcome, effect))
        refused = []
        for proposal in history.all(ProposalFinished)[-REFUSED:]:
            reasons = [(r.id, r.diff, r.why) for r in proposal.refused]
            for id, diff, why in reasons or [("", "", proposal.error)] * bool(proposal.error):
                refused.append(_item(id, proposal.hypothesis, diff, f"refused: {why}", None))
        return items + refused[-REFUSED:]

    def _passing(self, failing: Sequence[RunFinished]) -> RunFinished | None:
        """One good run to compare with: of the same task, or else of one quoted before."""
        by_entry = self.evidence.by_entry
        for id in [*(run.entry_id for run in failing), *self.quoted, *by_entry]:
            if good := [run for run in by_entry.get(id, ()) if not run.symptoms]:
                return good[-1]
        return None

    def _excerpt(self, run: RunFinished) -> str:
        events, entry = self.lab.bench.events(run), self.lab.board.by_id[run.entry_id]
        lines = [clip(narrate(events, 2000), EXCERPT_LENGTH)]
        if (ended := last(Ended, events)) and run.status == "aborted":
            lines.append(f"aborted: {ended.traceback[-1500:] or ended.reason}")
        if (checked := last(Checked, events)) and run.symptoms:
            lines.append(f"score: {checked.score:g} of 1. {clip(checked.detail, 600)}".rstrip())
            if checked.metrics:
                lines.append(f"metrics: {clip(json.dumps(checked.metrics), 400)}")
            if entry.expected is not None and checked.score < 1:
                lines.append(f"reference answer: {clip(entry.answer or '', 1000)}")
        rules = {f"custom:{j.name}": f" ({j.body})" for j in entry.judges if j.mode == "inline"}
        notes = dict.fromkeys(
            f"drift: {drift.kind}{rules.get(drift.kind, '')}: {clip(drift.detail, 400)}"
            for drift in detect(events)
            if drift.kind not in ("tool_error", *self.lab.board.disable_drift)
        )
        return redact("\n".join([*lines, *list(notes)[:8]]))


def _item(
    id: str, hypothesis: str, diff: str, outcome: str, effect: Estimate | None
) -> dict[str, object]:
    about = {"id": id, "hypothesis": hypothesis, "diff": redact(clip(diff, 800))}
    return {**about, "outcome": outcome, "effect": effect.value if effect else None}


def _outcome(effect: Estimate | None) -> str:
    if effect and effect.value > 0.5 * (effect.high - effect.value):
        return "helps"
    if effect and effect.high < -effect.value:
        return "hurts or does nothing"
    return "no sign that it helps" if effect and effect.value <= 0 else "still being tested"
