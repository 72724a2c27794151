"""What a gate should expect to see of a set of edits."""

from collections.abc import Sequence

import numpy as np

from zicato.search.beliefs import Beliefs
from zicato.search.power import Outlook
from zicato.stats import Floats

HOPE = 0.85  # edits are chosen for looking good, so their gain shrinks on fresh runs
UNFORESEEN = 0.12  # of the gain: the doubt that the model does not know it has


def foresee(beliefs: Beliefs, chosen: Sequence[int]) -> Outlook:
    evidence, fit, weights, chosen = beliefs.evidence, beliefs.fit, beliefs.weights, list(chosen)
    held_out, rows = evidence.lab.holdout_share, evidence.rows
    # Entries that search has never run are as good as luck, however steady the agent is.
    flaky = 1.0 if held_out else evidence.flakiness
    records = [beliefs.records[column] for column in chosen]
    counted, fresh = np.ones(len(rows)), np.ones(len(rows))
    counted[[rows[r.example] for r in records if r.example in rows]] = 0
    fresh[[rows[id] for r in records for id in r.quoted if id in rows]] = 0
    # Held-out entries are taken to be like the others, and never quoted.
    counting = weights * (held_out + (1 - held_out) * counted)
    unquoted = weights * (held_out + (1 - held_out) * fresh)

    before, after = _failing(beliefs, []), _failing(beliefs, chosen)
    by_entry = (before - after) * (1 - (1 - HOPE) * flaky)
    gain = float(counting @ by_entry)
    luck = (
        float(counting @ (before * (1 - before) + after * (1 - after)))
        * fit.data.steadiness
        / fit.data.sharpness
    )
    inside = [set(factor) <= set(chosen) for factor in fit.factors]
    spread = (beliefs.benefit[:, chosen].sum(axis=1) - beliefs.harm[:, inside].sum(axis=1)).var()
    # A steady agent's luck does not average out over repeats: it is fixed for each entry.
    fixed_luck = (1 - evidence.flakiness) * luck * float(weights @ weights) * held_out
    doubt = flaky * (float(spread) + (UNFORESEEN * gain) ** 2) + fixed_luck
    return Outlook(
        gain=fit.unit * gain,
        doubt=fit.unit * doubt**0.5,
        scatter=fit.unit**2 * luck * flaky,
        square=fit.unit**2 * (luck * (1 + flaky) / 2 + float(counting @ (before - after) ** 2)),
        unquoted_share=float(unquoted.sum()),
        unquoted_gain=fit.unit * float(unquoted @ by_entry / max(unquoted.sum(), 1e-9)),
    )


def _failing(beliefs: Beliefs, edits: Sequence[int]) -> Floats:
    """By entry: the model's chance of a failure, corrected by runs of these very edits."""
    fit, data, inside = beliefs.fit, beliefs.fit.data, {*beliefs.promoted, *edits}
    spared = (fit.remedies.levels * np.exp(-beliefs.hazards(edits))).sum(axis=0).prod(axis=1)
    harm = fit.harms.added[:, [set(factor) <= inside for factor in fit.factors]].sum(axis=1)
    clutter = beliefs.clutter * (~beliefs.is_example[list(inside)]).sum()
    expected = 1 - spared * np.exp(-fit.harms.background - harm - clutter)

    wanted = np.zeros(len(beliefs.ids), np.float32)
    wanted[list(inside)] = 1
    differences = np.abs(data.edits - wanted)
    examples = beliefs.is_example.astype(np.float32)
    same = (differences @ (1 - examples) == 0) & (
        differences @ examples <= np.ceil(wanted @ examples / 5)
    )
    runs, failures = (np.bincount(data.entry, same * w, len(expected)) for w in (1.0, data.failure))
    trust = 0.1 + 6 * beliefs.evidence.flakiness / data.sharpness  # in runs
    return np.asarray((failures + trust * expected) / (runs + trust))
