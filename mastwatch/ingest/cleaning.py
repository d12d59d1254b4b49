"""Redact a request's observations before they are stored, and drop instructions that an earlier request brought."""

from __future__ import annotations

from collections.abc import Sequence

from mastwatch.bounded import Table
from mastwatch.ingest.observation import Observation
from mastwatch.privacy.redact import Redactor

_MAX_AGENTS = 50_000


class Cleaner:
    """Thread-safe."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._instructed: Table[int, tuple[int, float]] = Table(_MAX_AGENTS)
        """For each agent in a trace: a hash of its latest instructions, and the end of the span that brought them."""

    def clean(self, observations: Sequence[Observation]) -> None:
        for observed in observations:
            if observed.kind == "model" and observed.events[0].kind == "instructions":
                self._drop_known_instructions(observed)
        self._redactor.clean_all([event for observed in observations for event in observed.events])

    def _drop_known_instructions(self, observed: Observation) -> None:
        """Drop instructions that every model call repeats. The first span to bring them keeps them if it is resent."""
        told = observed.events[0]
        agent = hash((observed.trace, observed.emitter, told.run, told.agent))
        content = hash((told.text, told.args))
        known, since = self._instructed.get(agent) or (None, 0.0)
        if known == content and observed.end > since:
            del observed.events[0]
            head = observed.events[0]
            head.conversation, head.user, head.tags = told.conversation, told.user, told.tags
        else:
            self._instructed.put(agent, (content, observed.end))
