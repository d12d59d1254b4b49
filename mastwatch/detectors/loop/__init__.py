"""Find the steps that keep coming back and lead nowhere (MAST 1.3 and 1.5).

`docs/reference/detectors.md` explains the method. Read the modules in this order:

- `model.py` turns a step's features into a score.
- `waits.py` lists the reasons for which a repeated step counts as less than a full round.
- `streak.py` counts the repeats on one route.
- `decision.py` turns the score and the counts into a verdict.
- `description.py` says what a loop consists of.
- `detector.py` calls them for each step.
"""
