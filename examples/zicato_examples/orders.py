"""What the framework examples share, so that they run with no key: a shop, a script, a proposer.

The script plays a model that gets order ids wrong until the tool's description shows their form.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import zicato

ORDERS = {"A-1001": "shipped", "A-1002": "packed", "A-1003": "delivered"}
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20  # of every scripted reply


@dataclass(frozen=True)
class Call:
    name: str
    args: dict[str, str]


def order_status(order_id: str) -> str:
    if order_id not in ORDERS:
        raise LookupError(f"no order has the id {order_id}")
    return ORDERS[order_id]


def next_step(question: str, description: str, results: Sequence[str]) -> Call | str:
    """The scripted model's move, given the tool's description and its results so far."""
    if known := [status for status in ORDERS.values() if status in "".join(results)]:
        return f"Your order is {known[0]}."
    order = re.findall(r"[A-Z-]*\d+", question)[0]
    if "cancel" in question.lower():
        return "Please call us." if results else Call("cancel_order", {"order_id": order})
    if len(results) == 3:
        return "Sorry, that order is not in our system."
    if "A-" in description and order.isdigit():
        order = f"A-{order}"
    return Call("find_order", {"order_id": order})


def propose(request: zicato.ProposalRequest) -> zicato.Proposal | None:
    """Stands in for the `rewrite` proposer, which needs a model."""
    description = request.texts["find_order"]
    if "no order has the id" not in request.evidence or "A-" in description:
        return None
    better = f"{description} An id is A- and four digits."
    return zicato.Proposal({"find_order": better}, "The model leaves the prefix out of ids.")
