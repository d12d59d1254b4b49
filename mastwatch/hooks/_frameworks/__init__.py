"""The list of frameworks, how their hooks are attached, and the helpers that those hooks use."""
