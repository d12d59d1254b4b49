"""The ways to reach a model: one module for each back end, and `base` for what they share."""

from __future__ import annotations

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backends.base import Backend


def open_backend(config: JudgeConfig) -> Backend:
    """Return the configured back end, or raise `ConfigError`."""
    if config.backend == "openai":
        from mastwatch.judge.backends.openai import OpenAIBackend

        return OpenAIBackend(config)
    if config.backend == "files":
        from mastwatch.judge.backends.files import FilesBackend

        return FilesBackend(config)
    # The SDK takes a second to import, so it is imported only when it is used.
    from mastwatch.judge.backends.anthropic import AnthropicBackend

    return AnthropicBackend(config)
