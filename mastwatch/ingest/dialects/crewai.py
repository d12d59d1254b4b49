"""CrewAI's own spans. They follow the GenAI conventions, but their agent is a hash and their conversation is a task."""

from __future__ import annotations

from mastwatch.ingest.dialects import genai
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Span
from mastwatch.values import label

MARKERS = ("crewai.execution_uuid", "crewai.event_name")


def observe(span: Span) -> Observation | None:
    get = span.attributes.get
    if get("crewai.event_name") == "tool_failure_detected":
        # This is a second span for a call that already has one.
        return None
    who = genai.identity(span.attributes)
    who.agent, who.run = label(get("crewai.agent.role")), label(get("crewai.execution_uuid"))
    who.conversation = label(get("session.id"))
    return genai.observe(span, who)
