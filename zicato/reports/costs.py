"""A job's cost and its dollar cap in words, which never imply more than was counted."""

from collections.abc import Sequence

from zicato.base.text import one_line
from zicato.contract.settings import NO_CAP
from zicato.reports.figures import dollars


def cost_text(usd: float, uncounted: Sequence[str]) -> str:
    """`uncounted` is `Budget.uncounted`."""
    if not uncounted:
        return dollars(usd)
    if not usd:
        return f"no cost counted for {_listed(uncounted)}"
    return f"{dollars(usd)} without {_listed(uncounted)}"


def cap_text(cap: float, uncounted: Sequence[str]) -> str:
    if cap >= NO_CAP:
        return "no dollar cap"
    if not uncounted:
        return dollars(cap)
    return f"a cap of {dollars(cap)} that does not cover {_listed(uncounted)}"


def _listed(names: Sequence[str]) -> str:
    return " or ".join(map(one_line, names))  # a server chooses the name of its model
