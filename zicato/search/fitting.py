"""Fitting remedies and harms together, starting from where the last fit ended."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from zicato.search import harms, remedies
from zicato.search.arrays import Ints, Observations
from zicato.search.evidence import Evidence
from zicato.search.harms import Harms
from zicato.search.modes import Mode
from zicato.search.remedies import Cover, Remedies
from zicato.stats import Floats
from zicato.workspace.records import EditRecord

MANY_RUNS = 3000

Factor = tuple[int, ...]  # one edit, or a pair


@dataclass(frozen=True)
class Fit:
    data: Observations
    modes: list[Mode]
    unit: float  # the loss of a whole failure
    aim: Ints  # by edit: the mode that it was written for
    factors: list[Factor]
    remedies: Remedies
    harms: Harms


def fit(
    evidence: Evidence, records: Sequence[EditRecord], pairs: Sequence[Factor], last: Fit | None
) -> Fit:
    """The two models take turns, each explaining the failures that the other does not."""
    targets = [evidence.target(record.id, record.symptoms) for record in records]
    data, modes, unit = evidence.observations(targets)
    column = {mode: index for index, mode in enumerate(modes)}
    aim, entries = np.array([column[mode] for mode in targets], np.intp), len(data.weights)
    plenty = len(data.entry) >= MANY_RUNS
    pairs = [] if plenty else pairs
    factors = [*((index,) for index in range(len(records))), *pairs]
    sorts = [harms.EXAMPLE if record.example else harms.EDIT for record in records]
    sort = np.array(sorts + [harms.PAIR] * len(pairs), np.intp)
    type_prior = np.array(list(map(_type_prior, records, targets))).reshape(-1, len(remedies.TYPES))

    usual = np.tile(type_prior @ remedies.TYPES @ remedies.LEFT, (entries, 1))
    cover = Cover(np.arange(len(records)), aim, usual)
    levels = np.tile(remedies.HAZARD_PRIOR[:, None], len(modes))
    faces = np.full(len(modes), 1 / len(modes))
    priors = last.harms.priors if last else harms.PRIORS
    added = np.tile((priors @ harms.TYPES @ harms.ADDED)[sort], (entries, 1))
    background = last.harms.background if last else np.full(entries, 0.06)
    if last:
        cover = _carried(last.remedies.cover, [column.get(m, -1) for m in last.modes], cover)
        new, old = _shared(modes, last.modes)
        levels[:, new], faces[new] = last.remedies.prior[:, old], last.harms.faces[old]
        new, old = _shared(factors, last.factors)
        added[:, new] = last.harms.added[:, old]

    present = data.edits[:, [f[0] for f in factors]] * data.edits[:, [f[-1] for f in factors]]
    run_hazard = np.full(len(data.entry), 0.4)
    turns = 1 if plenty else 2  # so much evidence moves little from one fit to the next
    for _ in range(turns if last or not records else 4 * turns):
        stray = harms.accidents(data, present, added, background, run_hazard)
        accident = stray * faces[data.failures.mode]
        helps = remedies.fit_remedies(data, aim, type_prior, cover, levels, accident)
        if plenty:
            hurts = harms.regress_harms(data, sort, helps, faces)
        else:
            hurts = harms.fit_harms(data, present, sort, helps, added, priors, faces)
        cover, levels, run_hazard = helps.cover, helps.prior, helps.run_hazard
        added, priors, faces, background = hurts.added, hurts.priors, hurts.faces, hurts.background
    return Fit(data, modes, unit, aim, factors, helps, hurts)


def _type_prior(record: EditRecord, mode: Mode) -> Floats:
    if record.example:
        return remedies.EXAMPLE
    odds = remedies.FIX_RATE / (1 - remedies.FIX_RATE) * (1 if record.edit.added else 0.3)
    if prior := record.prior:  # from an earlier epoch
        odds *= np.exp(np.clip(6 * prior.value / max(prior.high - prior.low, 1e-9), -3, 3))
    works = remedies.WORKS if mode.has_code else remedies.WORKS_IN_PART
    return np.asarray((odds * works + remedies.IDLE) / (odds + 1))


def _carried(old: Cover, columns: Sequence[int], fresh: Cover) -> Cover:
    """The old rows whose modes still exist, and the fresh ones that they lack."""
    mode = np.array(columns, np.intp)[old.mode]
    kept = mode >= 0
    known = set(zip(old.edit.tolist(), mode.tolist(), strict=True))
    rows = zip(fresh.edit.tolist(), fresh.mode.tolist(), strict=True)
    lacking = np.array([row not in known for row in rows], bool)
    return Cover(
        np.append(old.edit[kept], fresh.edit[lacking]),
        np.append(mode[kept], fresh.mode[lacking]),
        np.column_stack([old.left[:, kept], fresh.left[:, lacking]]),
    )


def _shared(now: Sequence[Hashable], then: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The positions, in each sequence, of what both hold."""
    known = {item: position for position, item in enumerate(then)}
    kept = [position for position, item in enumerate(now) if item in known]
    return kept, [known[now[position]] for position in kept]
