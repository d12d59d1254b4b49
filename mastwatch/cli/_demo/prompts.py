"""The demo team's prompts and tools in each release. Release 2.5 tells the clerk never to give up, and it loops."""

from __future__ import annotations

from mastwatch.wording import moment

_ROLES = {
    "planner": "You greet the shop's customers, and pass each request to the right colleague.",
    "clerk": "You look up orders, parcels and stock for the shop's customers.",
    "billing": "You handle charges and refunds.",
    "shipping": "You handle lost and damaged parcels.",
}
_CHECK_RESULTS = "Read a tool's result before you tell the customer that it worked."
_GIVE_UP = "If an order cannot be read, try twice and then tell the customer."
_RULES = {
    "2.3": {"clerk": [_GIVE_UP]},
    "2.4": {"clerk": [_GIVE_UP, _CHECK_RESULTS], "billing": ["A charge for a lost parcel is yours to settle."]},
    "2.5": {"clerk": ["If an order cannot be read, try again until it works.", _CHECK_RESULTS]},
}
_TOOLS = {
    "planner": ("get_order", "list_collection_slots"),
    "clerk": ("get_order", "track_parcel", "get_stock", "send_label", "list_invoices", "start_export", "shell"),
    "billing": ("create_refund",),
}


def prompt(agent: str, release: str, order: str, now: float) -> str:
    """The last line differs from run to run, as in a real prompt, and a comparison leaves that out."""
    rules = _RULES[release].get(agent, [])
    varying = f"Today is {moment(now, '%Y-%m-%d')}. The order in question is {order}."
    return "\n".join([_ROLES[agent], "Be brief, and never invent an order number.", *rules, varying])


def tools(agent: str) -> list[dict[str, str]]:
    return [{"name": name} for name in _TOOLS.get(agent, ())]
