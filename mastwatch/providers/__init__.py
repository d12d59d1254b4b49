"""The one reader of the model providers' formats: messages, token counts, requests, replies and streams.

The hooks, the proxy, the span dialects and the file readers all read through it. It does no I/O and needs no SDK.
"""
