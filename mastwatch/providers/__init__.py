"""Readers for the model providers' formats: messages, token counts, requests, replies and streams.

The hooks, the proxy, the span dialects and the file readers all use this package. It does no I/O and needs no SDK.
"""
