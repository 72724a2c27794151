import json
import random
from statistics import fmean, stdev

import pytest

from zicato.shape.compare import GATED, compare
from zicato.shape.markdown import render_comparison, render_report
from zicato.shape.report import ShapeReport


def jig_report(scores, **fields):
    """As jig writes one. `scores` has each trial's, by section and task."""
    cells = [
        {"section": section, "task_id": id, "model": "m", "n": len(values)}
        | {"mean_score": fmean(values), "score_stddev": stdev(values) if values[1:] else 0}
        | {"mean_tokens": 500.0, "mean_turns": 2.0, "invented_commands": ["notes <b>|ls"]}
        | {"fallback_count": 0, "mean_irr_delta": None}
        for (section, id), values in scores.items()
    ]

    def battery(name):
        values = [v for (section, _), group in scores.items() for v in group if section == name]
        means = [fmean(values), fmean(map(bool, values)), 500.0, 2.0] if values else [None] * 4
        names = ("mean_score", "completion_rate", "mean_tokens", "mean_turns")
        totals = {"n_trials": len(values), "total_invented_commands": 1, "total_fallback_to_sql": 0}
        return totals | dict(zip(names, means, strict=True))

    about = {"subject": "notes", "version_pin": None, "run_timestamp": "unix:1767225600"}
    batteries = {"tuning": battery("tuning"), "holdout": battery("holdout")}
    return about | batteries | {"judge_model": "j", "cells": cells} | fields


def compared(before, after, **fields):
    return compare(ShapeReport(**jig_report(before)), ShapeReport(**jig_report(after, **fields)))


GOOD = {("tuning", "a"): [1] * 9 + [0.5], ("holdout", "h"): [1] * 10}
WORSE = GOOD | {("holdout", "h"): [0] * 8 + [1, 0.5]}


def test_the_command_fails_only_when_asked_and_on_a_regression(notes):
    for name, scores in (("good", GOOD), ("worse", WORSE)):
        notes.write(f"{name}.json", json.dumps(jig_report(scores)))
    notes.write("other.json", json.dumps(jig_report(WORSE, judge_model="k")))
    found = notes.json("shape", "compare", "good.json", "worse.json")
    change = found["holdout"]["score"]
    assert change["low"] < change["value"] == pytest.approx(-0.85) and change["high"] < 0
    assert found["tuning"]["score"]["low"] < 0 < found["tuning"]["score"]["high"]
    gate = ("shape", "compare", "--fail-on-regression", "good.json")
    assert "holdout score fell by 0.85" in notes.zicato(*gate, "worse.json", code=1).stderr
    assert "judge model differs" in notes.zicato(*gate, "other.json", code=2).stdout


def test_a_missing_cell_is_left_out_and_is_no_regression():
    found = compared(GOOD | {("tuning", "b"): [1] * 10}, {("tuning", "a"): GOOD["tuning", "a"]})
    assert found.comparable and not found.regressions and not found.holdout
    assert found.tuning["score"].value == 0 and "completion" not in found.tuning
    assert "only BEFORE measured b on m" in render_comparison(found)


def test_reports_with_nothing_in_common_are_not_comparable():
    assert not compared(GOOD, {("tuning", "z"): [1]}).comparable
    assert not compared(GOOD, GOOD, subject="other").comparable


def test_a_report_of_jigs_is_rendered_as_text():
    page = render_report(ShapeReport(**jig_report(GOOD)))
    assert (
        "2026-01-01" in page and r"| a | m | 10 | 0.95 | 0.16 | 500 | 2.0 | notes \<b\>\|ls" in page
    )
    assert "| h |" not in page and "| h |" in render_report(ShapeReport(**jig_report(GOOD)), True)


def simulated(rng, rates, n):
    scores = {key: [float(rng.random() < rate) for _ in range(n)] for key, rate in rates.items()}
    cells = []
    for cell in jig_report(scores)["cells"]:
        cell["metrics"] = {}
        for name in GATED:  # independent figures are the worst case for false alarms
            rate = rates[cell["section"], cell["task_id"]]
            values = [float(rng.random() < rate) for _ in range(n)]
            mean = fmean(values)
            spread = (mean * (1 - mean) * n / max(n - 1, 1)) ** 0.5
            cell["metrics"][name] = {"value": mean, "low": 0, "high": 1, "n": n, "stddev": spread}
        cells.append(cell)
    return ShapeReport(**jig_report(scores, cells=cells))


@pytest.mark.parametrize(
    ("n", "fall", "low", "high"), [(1, 0, 0, 0.07), (4, 0, 0, 0.07), (10, 0.4, 0.9, 1)]
)
def test_noise_seldom_fails_the_gate_and_a_real_fall_does(n, fall, low, high):
    rng = random.Random(n)
    rates = {(s, id): r for s in ("tuning", "holdout") for id, r in (("a", 0.5), ("b", 0.9))}
    fallen = {key: rate - fall for key, rate in rates.items()}
    pairs = [(simulated(rng, rates, n), simulated(rng, fallen, n)) for _ in range(150)]
    assert low <= fmean(bool(compare(*pair).regressions) for pair in pairs) <= high
