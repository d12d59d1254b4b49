"""Find what shows only over many runs: loops across runs, shared budgets, and what is usual for a service.

Each engine has a `FleetRecorder`, which writes a small record for each finished run and each model call under a shared
budget. One `Fleet` reads the records of all engines, and its findings go back through `Engine.report`.
"""
