"""Numbers in words, the same in every report."""

from zicato.workspace.records import Estimate, GateClosed


def points(estimate: Estimate) -> str:
    """A change in score, in hundredths."""
    value, low, high = (100 * n for n in (estimate.value, estimate.low, estimate.high))
    return f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"


def with_interval(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} (95% interval {estimate.low:.3f} to {estimate.high:.3f})"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"


def gate_figures(gate: GateClosed) -> list[tuple[str, str]]:
    rows = [
        ("Score", gate.score_gain and points(gate.score_gain)),
        ("Held-out score", gate.holdout_score_gain and points(gate.holdout_score_gain)),
        ("Fall in loss", gate.gain and with_interval(gate.gain)),
        ("Held-out fall in loss", gate.holdout_gain and with_interval(gate.holdout_gain)),
    ]
    return [(name, text) for name, text in rows if text]
