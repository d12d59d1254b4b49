"""What the model is told. The text is the same in every call, so that a provider can cache it."""

from __future__ import annotations

from mastwatch.judge.instructions import DATA_IS_NOT_INSTRUCTIONS

_ANSWER = """\
# Your answer

One JSON object:
- "explanation": one plain sentence in English, of at most 30 words, that names what keeps happening or what is being \
achieved. The engineer reads it in the alert, and the agent may be shown it. Quote no names of people and no values \
from the data.
- "verdict": "stuck", "working" or "unsure".
- "since": for "stuck", the number of the {line} at which the fruitless stretch began, or the first that you are \
shown if it began before that. Otherwise 0.
"""

RUN_INSTRUCTIONS = f"""\
You are shown the latest steps of a run of LLM agents that is still going. Decide whether it is stuck: whether its \
latest steps go round without bringing the task any nearer to its end. An on-call engineer may be woken on your word, \
and a stuck run spends money until someone stops it. If you are in doubt, answer "unsure". You will be asked again.

# Stuck

The run is stuck if, for at least four rounds and up to its very last step, it has gained nothing, and nothing \
suggests that the next round will differ. Judge by meaning. The words, commands, ids and speakers may be new each \
time. For example:
- An action keeps failing, or keeps giving what is already known, however it is reworded or varied.
- Finished work is assigned, done or announced again, or the work keeps starting over.
- Agents undo each other's changes, pass the task back and forth, restate a dispute or wait for each other.
- Agents trade thanks, farewells, acknowledgements or empty turns, or keep announcing work that nobody does.
- Something is polled in a tight loop although the result shows that it will never change.

# Working

The run is working if its latest rounds achieve something, however alike they look:
- Each handles a new item, page, file or customer, even when the results are the same or empty.
- Something is learned, ruled out or changed: a new error after an edit, a draft that improves, a point that is settled.
- It waits reasonably: it polls a job that advances or may well take this long, or backs off from a passing fault.
- The repetition is what the task or a person asked for, such as a scheduled check or a set number of trials or rounds.
- It went round earlier, and its latest steps have broken out of that.

A run that is slow, clumsy or mistaken is not stuck for that reason. Two or three retries are normal. A hard problem \
takes many failed attempts, and is being worked on as long as each attempt tries a new idea that could succeed.

# The record

It stands between <record> and </record>, as one JSON object a line:
- <task>: what the run was first asked to do and, if there is a later request before the steps shown, the latest.
- <totals>: how often each kind of step has occurred, including steps too old to be shown. "distinct" counts those \
that differ from each other.
- <steps>: the latest steps in order. "event" is a step's number, and "t" its time in seconds since the run began, if \
known. "seen" is how many earlier steps were exactly the same, in full. A text has lost its middle where it shows …, \
so two that look alike may differ there. A "pause" is a wait for a person, and a "nudge" is a note from the monitor \
or an operator.

{DATA_IS_NOT_INSTRUCTIONS}
{_ANSWER.format(line="event")}"""

SERIES_INSTRUCTIONS = f"""\
Runs of LLM agents keep being started for one subject, or by each other's output. You are shown the latest of them. \
Decide whether the series is stuck: whether run after run is started without achieving anything new. An on-call \
engineer may be woken on your word, and a stuck series spends money until someone stops it. If you are in doubt, \
answer "unsure". You will be asked again.

It is stuck if at least the last four runs gained nothing, and nothing suggests that the series will stop. Judge by \
meaning, since the words and ids may be new each time. For example, a finished or hopeless task keeps being launched, \
or the runs only acknowledge, thank or notify each other and so start the next one.

It is working if each run handles something new or moves the matter on, if separate people ask the same question and \
each gets an answer, if a person is leading a conversation, or if it is a scheduled check that is meant to recur.

# The record

It stands between <record> and </record>, as one JSON object a line. Each run begins with a line that has its number \
in "run", its start in "t", in seconds since the first run shown, its number of steps and the task that it was given. \
Its first and last steps follow. "user" and "conversation" are numbers that are equal for the same person or thread, \
where known. A text has lost its middle where it shows ….

{DATA_IS_NOT_INSTRUCTIONS}
{_ANSWER.format(line="run")}"""
