"""The shop's back office. The descriptions are in its words, which are seldom the customers'."""

from collections.abc import Sequence
from dataclasses import dataclass

import zicato

PAID = ["packing", "shipped", "delivered"]


class ToolError(Exception):
    """The tool does not apply to this customer's order."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    reply: str
    needs: Sequence[str] = ()  # the states of an order that it applies to; none: it needs no order

    def __call__(self, order: str) -> str:
        @zicato.tool(name=self.name)
        def call(order: str) -> str:
            if self.needs and order not in self.needs:
                raise ToolError(f"needs an order that is {' or '.join(self.needs)}; found: {order}")
            return self.reply

        return call(order)


TOOLS = [
    Tool("track_parcel", "Query carrier tracking", "It is due tomorrow.", ["shipped"]),
    Tool("cancel_order", "Void order before fulfilment", "It is cancelled.", ["packing"]),
    Tool("change_address", "Amend consignee details", "I have sent a form.", ["packing"]),
    Tool("apply_voucher", "Apply promotion to order", "The discount is on.", ["packing"]),
    Tool("start_return", "Create return authorisation", "Here is your label.", ["delivered"]),
    Tool("replace_damaged", "File transit damage claim", "A new one is coming.", ["delivered"]),
    Tool("ship_missing_item", "Resolve short shipment", "The rest is coming.", ["delivered"]),
    Tool("book_repair", "Open warranty case", "Your repair is booked.", ["delivered"]),
    Tool("refund_status", "Look up credit note status", "It has been paid.", ["returned"]),
    Tool("send_invoice", "Issue billing document", "I have emailed it.", PAID),
    Tool("reverse_charge", "Reverse erroneous transaction", "Reversed.", PAID),
    Tool("check_stock", "Query inventory levels", "More are due next week."),
    Tool("reset_password", "Reset customer credentials", "I have emailed you a link."),
    Tool("stop_marketing", "Revoke marketing consent", "You will get no more offers."),
    Tool("hand_to_person", "Escalate to tier two", "A colleague will be with you shortly."),
]
