"""The frameworks that have a hook, and the oldest version of each that it works with."""

from __future__ import annotations

from typing import NamedTuple


class Framework(NamedTuple):
    name: str
    """Also the name of its module in `mastwatch.hooks`."""
    package: str
    """The top-level import that shows the framework is in use."""
    distribution: str
    minimum: str
    manual: str = ""
    """The code that the user must add. It is empty if `watch()` attaches the hook, by calling the module's `attach()`.
    """


FRAMEWORKS = (
    Framework("langgraph", "langchain_core", "langchain-core", "1.0"),
    Framework("openai_agents", "agents", "openai-agents", "0.28"),
    Framework("crewai", "crewai", "crewai", "1.15"),
    Framework("llama_index", "llama_index.core", "llama-index-core", "0.14.26"),
    Framework(
        "autogen",
        "autogen_agentchat",
        "autogen-agentchat",
        "0.7.5",
        "from mastwatch.hooks.autogen import watched; watched(model_client); watched(team)",
    ),
    Framework("ag2", "ag2", "ag2", "1.2", "from mastwatch.hooks.ag2 import Hook; Agent(..., middleware=[Hook()])"),
    Framework(
        "pydantic_ai",
        "pydantic_ai",
        "pydantic-ai-slim",
        "2.82",
        "from mastwatch.hooks.pydantic_ai import Hook; Agent(..., capabilities=[Hook()])",
    ),
    Framework(
        "google_adk",
        "google.adk",
        "google-adk",
        "2.17",
        "from mastwatch.hooks.google_adk import Hook; App(..., plugins=[Hook()])",
    ),
    Framework(
        "claude_agent_sdk",
        "claude_agent_sdk",
        "claude-agent-sdk",
        "0.2.205",
        "from mastwatch.hooks.claude_agent_sdk import ClaudeSDKClient, query",
    ),
    Framework(
        "smolagents",
        "smolagents",
        "smolagents",
        "1.26",
        "from mastwatch.hooks.smolagents import watched; watched(agent)",
    ),
    Framework(
        "strands",
        "strands",
        "strands-agents",
        "1.70",
        "from mastwatch.hooks.strands import Hook; Agent(..., hooks=[Hook()])",
    ),
    Framework(
        "agent_framework",
        "agent_framework",
        "agent-framework-core",
        "1.26",
        "from mastwatch.hooks.agent_framework import Hook; Agent(..., middleware=[Hook()])",
    ),
    Framework("openai", "openai", "openai", "3.76", "from mastwatch.hooks.openai import watched; watched(OpenAI())"),
    Framework(
        "anthropic",
        "anthropic",
        "anthropic",
        "2.25",
        "from mastwatch.hooks.anthropic import Hook; Anthropic(middleware=[Hook()])",
    ),
)
