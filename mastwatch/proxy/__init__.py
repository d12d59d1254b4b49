"""Forward any program's model traffic, and report it through the hooks' core.

The contract with the program: its requests and their responses pass unchanged, but for an opted-in nudge or stop. If
a request cannot be read or reported, it is still forwarded.
"""
