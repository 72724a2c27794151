"""Asking for edits: what a proposer is shown, and what becomes of its answer."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence

from zicato.errors import ZicatoError
from zicato.events import Checked, Ended, last
from zicato.grading.detectors import detect
from zicato.logs import log
from zicato.plugins import Proposal, ProposalRequest
from zicato.redact import redact
from zicato.search.beliefs import Beliefs
from zicato.search.candidates import Candidates
from zicato.search.copying import CopyCheck
from zicato.search.evidence import Evidence, Sighting
from zicato.search.intake import Intake
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.profile import profile
from zicato.text import clip, count, narrate, one_line, quote
from zicato.workspace.records import (
    EditRecord,
    Estimate,
    ProposalFinished,
    ProposalStarted,
    RunFinished,
)

EXCERPTS = 3
EXCERPT_LENGTH = 6000
HISTORY = 24


class Proposing:
    def __init__(self, lab: Lab, evidence: Evidence, candidates: Candidates) -> None:
        self.lab, self.evidence, self.candidates = lab, evidence, candidates
        copies = CopyCheck(lab.board, [*candidates.first.values(), lab.brief])
        self.intake = Intake(lab.champion, candidates.first, lab.history, copies)
        self.quoted = Counter(id for edit in lab.history.edits.values() for id in edit.quoted)
        self._profile: tuple[int, Mapping[str, object]] = 0, {}

    def start(self, proposer: str, mode: Mode, sightings: Sequence[Sighting]) -> ProposalStarted:
        started = ProposalStarted(
            number=self.lab.history.counter,
            proposer=proposer,
            mode=mode.label,
            symptoms=tuple(sighting.symptom for sighting in sightings),
            seed=self.lab.next_seed(),
        )
        self.lab.bench.record(started)
        return started

    def sample(self, mode: Mode, beliefs: Beliefs) -> list[Sighting]:
        """Runs that show a mode, from few entries: the gate needs some that were never quoted."""
        column, rows = beliefs.modes.index(mode), self.evidence.rows
        latest: dict[str, list[Sighting]] = {}
        aimed = set(beliefs.named([c for c in beliefs.best if beliefs.target[c] == column]))
        recent = self.evidence.sightings[mode][-400:]
        # What still fails despite the edits so far is what the next one has to address.
        despite = [seen for seen in recent if aimed.issubset(seen.run.edits)]
        for sighting in reversed(despite or recent):
            latest.setdefault(sighting.run.entry_id, []).append(sighting)
        typical = {id: beliefs.prone[rows[id], column] for id in latest}
        ranks = {
            id: typical[id] * (2 if self.quoted[id] else 1) * self.lab.rng.uniform(0.6, 1)
            for id in latest
        }
        prone = sum(rate > 0.3 * max(typical.values()) for rate in typical.values())
        spare = max(1, prone // 3) if self.lab.holdout else EXCERPTS
        chosen = sorted(latest, key=lambda id: -ranks[id])[: min(EXCERPTS, spare)]
        return [
            latest[id][depth] for depth in range(2) for id in chosen if depth < len(latest[id])
        ][:EXCERPTS]

    async def ask(
        self, started: ProposalStarted, sightings: Sequence[Sighting], beliefs: Beliefs
    ) -> ProposalFinished:
        lab = self.lab
        runs = [sighting.run for sighting in sightings]
        passing = self._passing(runs)
        evidence = self._evidence(started.mode, runs, passing)
        quoted = tuple(sorted({run.entry_id for run in [*runs, *passing]}))
        self.quoted.update(quoted)
        sure = [c for c in beliefs.best if beliefs.regret[c] < 0.002 and not beliefs.is_example[c]]
        included, changed = self.candidates.build(beliefs.named(sure))
        shown = lab.champion.texts | changed
        request = ProposalRequest(
            brief=redact(lab.brief),
            texts=redact(shown),
            evidence=evidence,
            profile=self._overview(),
            history=self._history(started.mode, beliefs),
            seed=started.seed,
        )
        try:
            proposal = await lab.proposers[started.proposer](request)
        except ZicatoError:
            raise
        except Exception as error:
            fault = redact(one_line(f"{type(error).__name__}: {error}", 500))
            log.warning("the proposer failed", proposer=started.proposer, error=fault)
            return self._finish(ProposalFinished(number=started.number, error=fault))
        return self._take(
            started, proposal or Proposal({}), shown, included, evidence, quoted=quoted
        )

    def add_example(self, mode: Mode, sighting: Sighting, proposal: Proposal) -> ProposalFinished:
        started, id = self.start("examples", mode, [sighting]), sighting.run.entry_id
        return self._take(
            started, proposal, self.lab.champion.texts, (), "", quoted=(id,), example=id
        )

    def _take(
        self,
        started: ProposalStarted,
        proposal: Proposal,
        shown: Mapping[str, str],
        included: Sequence[str],
        evidence: str,
        *,
        quoted: tuple[str, ...],
        example: str = "",
    ) -> ProposalFinished:
        edits, refused = self.intake.take(proposal, shown, included, evidence)
        hypothesis = redact(one_line(str(proposal.hypothesis), 1000))
        seen = [self.lab.history.edits[id] for id in included]
        reworded = [old for old in seen if not old.edit.is_in({**shown, **proposal.texts})]
        records = []
        for edit in edits:
            # An edit that grew out of another has seen whatever that one was shown.
            roots = [old for old in seen if _grew_from(edit.added, old.edit.added)]
            records.append(
                EditRecord(
                    edit=edit,
                    hypothesis=hypothesis,
                    mode=started.mode,
                    symptoms=started.symptoms,
                    quoted=tuple(sorted({*quoted, *(id for old in roots for id in old.quoted)})),
                    example=example,
                    supersedes=tuple(
                        old.id for old in roots if old in reworded or old.edit.added in edit.added
                    ),
                )
            )
        finished = ProposalFinished(
            number=started.number,
            hypothesis=hypothesis,
            edits=tuple(records),
            refused=tuple(refused),
        )
        return self._finish(finished)

    def _finish(self, finished: ProposalFinished) -> ProposalFinished:
        self.lab.bench.record(finished)
        for record in finished.edits:
            self.candidates.offer(record)
        return finished

    def _passing(self, failing: Sequence[RunFinished]) -> list[RunFinished]:
        """One good run to compare with: of the same task, or else of one quoted before."""
        by_entry = self.evidence.by_entry
        for id in [*(run.entry_id for run in failing), *dict(self.quoted.most_common()), *by_entry]:
            if good := [run for run in by_entry.get(id, ()) if not run.symptoms]:
                return good[-1:]
        return []

    def _evidence(
        self, mode: str, failing: Sequence[RunFinished], passing: Sequence[RunFinished]
    ) -> str:
        parts = [
            f"Failure mode:\n{quote('mode', mode)}",
            f"{count(len(failing), 'run')} with this failure:",
        ]
        parts += [quote("failing-run", self._excerpt(run)) for run in failing]
        for run in passing:
            parts += [
                "A run that went well, for comparison:",
                quote("passing-run", self._excerpt(run)),
            ]
        return "\n\n".join(parts)

    def _excerpt(self, run: RunFinished) -> str:
        events, entry = self.lab.bench.events(run), self.lab.board.by_id[run.entry_id]
        lines = [clip(narrate(events, 2000), EXCERPT_LENGTH)]
        if (ended := last(Ended, events)) and run.status == "aborted":
            lines.append(f"aborted: {ended.traceback[-1500:] or ended.reason}")
        if (checked := last(Checked, events)) and run.symptoms:
            lines.append(f"score: {checked.score:g} of 1. {clip(checked.detail, 600)}".rstrip())
            lines += [f"metrics: {clip(json.dumps(checked.metrics), 400)}"] * bool(checked.metrics)
            if entry.expected is not None and checked.score < 1:
                lines.append(f"reference answer: {clip(entry.answer or '', 1000)}")
        rules = {f"custom:{j.name}": f" ({j.body})" for j in entry.judges if j.mode == "inline"}
        notes = {
            f"drift: {drift.kind}{rules.get(drift.kind, '')}: {clip(drift.detail, 400)}": None
            for drift in detect(events)
            if drift.kind not in ("tool_error", *self.lab.board.disable_drift)
        }
        return redact("\n".join([*lines, *list(notes)[:8]]))

    def _overview(self) -> Mapping[str, object]:
        runs = self.evidence.runs
        if len(runs) > 1.5 * self._profile[0]:
            found = profile(runs[-2000:], self.lab.board.by_id, self.evidence.grouping)
            self._profile = len(runs), dataclasses.asdict(found)
        return self._profile[1]

    def _history(self, mode: str, beliefs: Beliefs) -> list[dict[str, object]]:
        """What was tried on this mode, and the latest of the rest."""
        history, effects = self.lab.history, beliefs.estimates()
        promoted = history.lineage(history.champion)
        items: list[dict[str, object]] = []
        for id, record in history.edits.items():
            if record.example:
                continue
            effect = effects.get(id) or history.effects.get(id) or record.prior
            outcome = "promoted" if id in promoted else _outcome(effect)
            items.append(
                {
                    "id": id,
                    "mode": record.mode,
                    "hypothesis": record.hypothesis,
                    "diff": clip(record.edit.diff(), 800),
                    "outcome": "rolled back by the user" if id in history.banned else outcome,
                    "effect": effect.value if effect else None,
                }
            )
        items.sort(key=lambda item: item["mode"] == mode)
        recent = history.all(ProposalFinished)[-8:]
        refusals = [(p, r.id, r.diff, r.why) for p in recent for r in p.refused]
        refusals += [(p, "", "", p.error) for p in recent if p.error]
        return items[-HISTORY:] + [
            {
                "id": id,
                "mode": "",
                "hypothesis": p.hypothesis,
                "diff": clip(diff, 800),
                "outcome": f"refused: {why}",
                "effect": None,
            }
            for p, id, diff, why in refusals[-6:]
        ]


def _outcome(effect: Estimate | None) -> str:
    if effect and effect.value > 0.5 * (effect.high - effect.value):
        return "helps"
    if effect and effect.high < 0:
        return "hurts or does nothing"
    return "no sign that it helps" if effect and effect.value <= 0 else "still being tested"


def _grew_from(new: str, old: str) -> bool:
    words = set(old.split())
    return bool(words) and len(words & set(new.split())) > 0.8 * len(words)
