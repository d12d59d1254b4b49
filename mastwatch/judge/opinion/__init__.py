"""The second opinion: a model reads a run's latest steps, and says whether the run is stuck.

The engine decides when to ask and how far to believe an answer, in `engine/second_opinion.py`. This package writes the
question, calls the model and reads the answer.
"""
