"""The LLM judge: when to ask a model about a run, what to ask, and how to verify its answer.

A *check* is one assessment of one run. `schedule` picks the run, `transcript` writes it out in one or more parts,
`checker` asks the model about each part, `answer` verifies what comes back, and `conclusions` turns that into findings.
`worker` does all this for the live service, and `opinion` holds the second opinion.
"""
