"""What shows only over many runs: loops across runs, shared budgets, and what is normal for a service.

Each engine keeps a `Notebook`. One `Fleet` reads the notes of them all, and its findings go back through
`Engine.report`.
"""
