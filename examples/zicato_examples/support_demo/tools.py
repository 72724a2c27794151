"""The shop's back office. Each tool is told the state of the customer's latest order.

The descriptions are in the back office's words, which are seldom the customers'.
"""

from collections.abc import Callable

import zicato

Tool = Callable[[str], str]

TOOLS: dict[str, Tool] = {}


class ToolError(Exception):
    """The tool does not apply to this customer's order."""


def tool(function: Tool) -> Tool:
    TOOLS[function.__name__] = zicato.tool(function)
    return function


def require(order: str, *states: str) -> None:
    if order not in states:
        raise ToolError(f"needs an order that is {' or '.join(states)}; found: {order}")


@tool
def track_parcel(order: str) -> str:
    """Query carrier tracking"""
    require(order, "shipped")
    return "Your parcel is with the courier, and is due tomorrow."


@tool
def cancel_order(order: str) -> str:
    """Void order before fulfilment"""
    require(order, "packing")
    return "Your order is cancelled."


@tool
def change_address(order: str) -> str:
    """Amend consignee details"""
    require(order, "packing")
    return "I have sent you a link to correct the address."


@tool
def apply_voucher(order: str) -> str:
    """Apply promotion to order"""
    require(order, "packing")
    return "The discount is now on your order."


@tool
def start_return(order: str) -> str:
    """Create return authorisation"""
    require(order, "delivered")
    return "A prepaid return label is on its way to you."


@tool
def replace_damaged(order: str) -> str:
    """File transit damage claim"""
    require(order, "delivered")
    return "We are sending you a replacement."


@tool
def ship_missing_item(order: str) -> str:
    """Resolve short shipment"""
    require(order, "delivered")
    return "The missing item will leave our warehouse today."


@tool
def book_repair(order: str) -> str:
    """Open warranty case"""
    require(order, "delivered")
    return "A repair is booked, free of charge."


@tool
def refund_status(order: str) -> str:
    """Look up credit note status"""
    require(order, "returned")
    return "Your refund has been issued, and takes up to five days to show."


@tool
def send_invoice(order: str) -> str:
    """Issue billing document"""
    require(order, "shipped", "delivered")
    return "I have emailed you the invoice."


@tool
def reverse_charge(order: str) -> str:
    """Reverse erroneous transaction"""
    require(order, "packing", "shipped", "delivered")
    return "The extra charge has been reversed."


@tool
def check_stock(order: str) -> str:
    """Query inventory levels"""
    return "More are due next week. I will let you know when they arrive."


@tool
def reset_password(order: str) -> str:
    """Reset customer credentials"""
    return "I have emailed you a link to sign in."


@tool
def stop_marketing(order: str) -> str:
    """Revoke marketing consent"""
    return "You will get no more offers from us."


@tool
def hand_to_person(order: str) -> str:
    """Escalate to tier two"""
    return "A colleague will be with you shortly."
