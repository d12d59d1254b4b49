"""Moved to `mastwatch.providers.messages`."""

from mastwatch.providers.messages import Message, arguments, is_message, read_message, result_text, standard_role

__all__ = ["Message", "arguments", "is_message", "read_message", "result_text", "standard_role"]
