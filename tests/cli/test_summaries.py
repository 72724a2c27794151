"""What `evolve` and `run` say, and the files that an evolve leaves to read."""

import json
import re


def test_an_evolve_says_what_changed_by_how_much_and_what_comes_next(project):
    plan = project.zicato("evolve", "--dry-run").stdout
    for part in ("6 to learn from, 0 unseen", "200 runs, $10.00", "Can detect  a fall in loss"):
        assert part in plan

    done = project.zicato("evolve")
    summary = done.stdout
    proposed = [json.dumps(record["edits"]) for record in project.journal("proposal_finished")]
    assert done.stderr.count("trying a revision") == len(set(proposed) - {"[]"})
    gate = project.journal("gate_closed")[-1]
    value, low, high = (100 * gate["score_gain"][key] for key in ("value", "low", "high"))
    gain = f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
    assert summary.startswith("Promoted v1")
    assert "prompt.md: +Handle refunds with care." in summary
    assert f"Spent {len(project.losses())} runs" in summary
    assert summary.endswith(
        "Report: .zicato/report.html\nNext: `zicato diff`, then `zicato apply`\n"
    )
    assert "v1 is better" in project.read(".zicato/report.html")
    (journal,) = project.root.glob(".zicato/epochs/*/journal.md")
    assert gain in summary
    assert gain in journal.read_text()


def test_a_run_names_its_failures_and_how_to_read_one(project):
    summary = project.zicato("run").stdout
    assert "t5  tool_error: lookup no handler for invoices" in summary
    assert "Score  50.0% (95% interval" in summary
    run_id = re.search(r"`zicato show (\w+)`", summary)[1]
    assert "no handler for" in project.zicato("show", run_id).stdout
