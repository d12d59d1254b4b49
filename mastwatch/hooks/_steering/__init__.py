"""Nudge and stop runs: the guard, the requests of operators, and the text that a model is given."""
