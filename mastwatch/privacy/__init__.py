"""Remove secrets from text, and limit its length, before it is sent or stored.

`redact.py` is the entry point. `secrets.py` holds the rules that find credentials, and `markers.py` makes the text that
replaces them.
"""
