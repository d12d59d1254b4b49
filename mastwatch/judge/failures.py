"""The ways in which a check gives no verdict. None of them means that the run is clean."""

from __future__ import annotations

from typing import Literal

Failure = Literal[
    "refusal",
    "cut_off",
    "bad_answer",
    "timeout",
    "rate_limited",
    "overloaded",
    "server_error",
    "unreachable",
    "unauthorized",
    "billing",
    "rejected",
    "unanswered",
    "internal",
]

# A provider's own error text is never kept: it may echo the key or the transcript.
EXPLANATIONS: dict[Failure, str] = {
    "refusal": "the model declined to answer",
    "cut_off": "the answer was cut off; raise judge.answer_tokens, or lower judge.transcript_tokens",
    "bad_answer": "the answer was not the JSON that was asked for",
    "timeout": "no answer came within judge.deadline_seconds",
    "rate_limited": "the provider's rate limit was reached",
    "overloaded": "the provider is overloaded",
    "server_error": "the provider failed",
    "unreachable": "the provider could not be reached",
    "unauthorized": "the provider refused the key or the account",
    "billing": "the provider's account is out of credit or has reached its spend limit",
    "rejected": "the provider rejected the request; check judge.model, judge.base_url and the model's context size",
    "unanswered": "the question is in judge.folder, and has no answer there yet",
    "internal": "mastwatch itself failed; see its log",
}

# These failures come from the provider and not from the run. So all checks pause, and the failed one is tried again.
OUTAGES: frozenset[Failure] = frozenset(
    {"timeout", "rate_limited", "overloaded", "server_error", "unreachable", "unauthorized", "billing"}
)

_BY_STATUS: dict[int, Failure] = {
    401: "unauthorized",
    402: "billing",
    403: "unauthorized",
    408: "timeout",
    429: "rate_limited",
    503: "overloaded",
    529: "overloaded",
}
# An account with no credit, or at its spend limit, gets status 400 or 429. Only the response body distinguishes that
# from a bad request or a rate limit.
_BILLING_PHRASES = ("credit balance", "API usage limits", "spend_limit", "insufficient_quota")


class CheckError(Exception):
    """A failed check. `free` means that the provider is known not to have charged for the call."""

    def __init__(self, cause: Failure, note: str = "", *, free: bool = False, retry_after: float = 0) -> None:
        super().__init__(EXPLANATIONS[cause] + (f" ({note})" if note else ""))
        self.cause = cause
        self.free = free
        self.retry_after = retry_after


def from_status(status: int, retry_after: str | None, body: str) -> CheckError:
    cause = _BY_STATUS.get(status, "server_error" if status >= 500 else "rejected")
    if status in (400, 429) and any(phrase in body for phrase in _BILLING_PHRASES):
        cause = "billing"
    wait = float(retry_after) if retry_after and retry_after.isdecimal() else 0
    # A gateway's 502 or 504 may follow work that the model did and billed.
    return CheckError(cause, f"HTTP {status}", free=cause not in ("server_error", "timeout"), retry_after=wait)


def from_transport(error: BaseException | None) -> CheckError:
    # The error is matched by class name, because the SDK has its own fork of httpx. Only a failure to connect is known
    # to be free: once connected, the request may have been billed.
    name = type(error).__name__
    return CheckError("unreachable", name, free=name in ("ConnectError", "ConnectTimeout"))
