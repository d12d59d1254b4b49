"""Forward any program's model traffic, and report it through the hooks' core.

The program's requests and their responses pass unchanged, except for a nudge or a stop that the user has enabled. If a
request cannot be read or reported, it is still forwarded.
"""
