"""Keep track of the clients whose spans this service cannot fully read, so that people can be told to upgrade.

Their spans are still accepted and analysed, because finding some loops is better than finding none.
"""

from __future__ import annotations

from dataclasses import dataclass

from mastwatch.bounded import Table
from mastwatch.compatibility import OLDEST_CLIENT, is_older
from mastwatch.conventions import VERSION
from mastwatch.ingest.otlp import Decoded
from mastwatch.privacy.redact import clean_name
from mastwatch.progress.fingerprint import is_other_version

_MAX_CLIENTS = 1_000
_MAX_VERSION_CHARS = 40
LISTED_SECONDS = 3_600
"""A client is listed for this long after its latest span, so that it disappears once it has been upgraded."""


@dataclass(frozen=True, slots=True)
class ClientRecord:
    service: str
    version: str
    problem: str
    spans: int
    last_seen: float

    @property
    def message(self) -> str:
        return (
            f"The service {self.service} uses mastwatch client {self.version}, {self.problem}. "
            f"Install mastwatch {VERSION} where its agents run."
        )


class OldClients:
    """Threads may share it, at the risk of a slightly low count."""

    def __init__(self) -> None:
        self._clients: Table[tuple[str, str], ClientRecord] = Table(_MAX_CLIENTS)

    def note(self, decoded: Decoded, now: float) -> None:
        """Record a request's old clients, count their spans as a blind spot, and set the warning for the sender."""
        for (service, version, fingerprint), spans in decoded.hook_spans.items():
            version = clean_name(version[:_MAX_VERSION_CHARS]) or "(unknown version)"
            if problem := _problem(version, fingerprint):
                key = clean_name(service), version
                earlier = self._clients.get(key)
                client = ClientRecord(*key, problem, spans + (earlier.spans if earlier else 0), now)
                self._clients.put(key, client)
                decoded.blind_spots["old_client"] += spans
                decoded.warning = client.message

    def recent(self, now: float) -> list[ClientRecord]:
        """Return the clients that have sent spans in the last hour, those with the most spans first."""
        listed = (client for client in self._clients.values() if now - client.last_seen < LISTED_SECONDS)
        return sorted(listed, key=lambda client: -client.spans)


def _problem(version: str, fingerprint: bytes) -> str | None:
    if is_older(version, OLDEST_CLIENT):
        return f"which is older than {OLDEST_CLIENT} and no longer supported, so some loops are missed"
    if is_other_version(fingerprint):
        return "whose fingerprints are in another format, so only exact repeats are found"
    return None
