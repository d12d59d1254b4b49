"""The features of a step: all that the loop model knows about it.

A *step* is a tool call, a message or a handoff. Its *action* is the call's arguments, or the text of the message or
handoff. Only a call has a *result*. Its *route* is the tool that it calls or, for the other kinds, its speaker.

A *word* is a token of letters, and a *value* is a token with a digit, such as a number, an id or a time. Two texts
have the same *shape* if they have the same words, whatever their values.

To add a feature, add a field to `Features`, set it in `extractor.py`, and refit the model with `make fit`.
"""

from __future__ import annotations

import msgspec


class Features(msgspec.Struct, gc=False):
    # What kind of step it is.
    is_call: bool = False
    is_handoff: bool = False
    from_user: bool = False
    failed: bool = False
    action_size: int = 0
    """Tokens in the action."""
    result_words: int = 0
    """Different words in the result, boilerplate aside."""
    boilerplate_words: int = 0
    """Words that all the run's results have in common, such as the field names of a gateway's envelope."""
    argument_count: int = 0
    """Fields in the call's arguments. -1 if the arguments were not captured."""

    # How much of it is new to the run.
    new_action_words: int = 0
    new_action_share: float = 0.0
    """The share of the action's words that are new."""
    new_action_values: int = 0
    supplied_words: int = 0
    """Words that a result or a user gave earlier and that are used now for the first time, like a list's next item."""
    supplied_values: int = 0
    """The same for values, like an id or a cursor."""
    new_pair_share: float = 0.0
    """The share of a message's pairs of neighbouring tokens that are new."""
    overlap: float = 0.0
    """The share of words that the action has in common with the previous one on its route."""
    reused_words: int = 0
    """Words that the previous action on the route lacks, but that are not new. Rewording reuses words, and working
    through a list does not."""
    new_result_words: int = 0
    new_result_share: float = 0.0
    """The share of the result's words that are new."""
    new_result_values: int = 0
    new_value_share: float = 0.0
    """New values, as a share of all the result's words and values."""

    # How often it has occurred in the last 128 steps.
    same_action: int = 0
    same_action_shape: int = 0
    same_but_one_field: int = 0
    """Calls whose arguments were equal to these but for one of several fields."""
    changed_field_use: float = -1.0
    """The share of the run's other calls that have that field too. It is 1 for a field that is put on every call, such
    as a request id or an explanation, and -1 if there is no such field or no other call."""
    changed_field_evenness: float = -1.0
    """The length of that field's shortest value so far, divided by that of its longest. It is near 1 for an id."""
    same_result: int = 0
    same_result_shape: int = 0
    same_step: int = 0
    """Steps with the same action and the same result: exact repeats."""
    same_step_shape: int = 0
    """Steps with the same shape of action and of result."""

    # How the numbers in its result or message have moved since the last time. Clocks and run-wide counters are left
    # out. A trend is from 0 to 1, and is high if a number keeps moving in one direction.
    changed_numbers: int = 0
    advancing_trend: float = 0.0
    """Of a number that does not merely count the calls, such as a job's rows or percentage."""
    trend_to_an_end: float = 0.0
    """Of a number that counts the calls, but towards zero or towards a stated total."""
    counting_trend: float = 0.0
    """Of a number that counts the calls with no end in sight, as a count of attempts does."""
    changed_argument_numbers: int = 0
    """Numbers that differ from those of the previous call to the tool. An id does not count, but a page number does."""
    argument_trend: float = 0.0
    """The strongest trend among them."""
    numbers_hidden: bool = False
    """The step came as a fingerprint, which shows that a number changed but not in which direction."""

    # What the run has done since this action last came or, if it is new, since the previous step on its route.
    steps_between: int = 0
    action_words_between: int = 0
    """New and supplied words in the actions of those steps."""
    result_words_between: int = 0
    """New words in their results."""
    new_calls_between: int = 0
    """Successful calls whose arguments had not come before, not even with one field changed that all calls have."""
    numbered_calls_between: int = 0
    """Those of them in which a number keeps moving one way, as in a series of pages or of checkpoints."""
    trend_between: float = 0.0
    """The sum of their `advancing_trend` and `trend_to_an_end`."""
    other_agents_between: bool = False
    route_steps: int = 0
    """Earlier steps on this route, up to 12."""
    steps_since_plainly_new: int = 0
    """Up to 24."""
    steps_since_call: int = 0
    """Messages and handoffs since the run's last call, up to 24."""


AVERAGED = (
    "failed",
    "new_action_words",
    "new_action_share",
    "new_action_values",
    "supplied_words",
    "supplied_values",
    "new_pair_share",
    "overlap",
    "reused_words",
    "new_result_words",
    "new_result_share",
    "new_result_values",
    "same_action",
    "same_result_shape",
    "same_step_shape",
    "advancing_trend",
    "trend_to_an_end",
    "action_words_between",
    "result_words_between",
)
"""The features that also have moving averages. Each is averaged as log(1 + x), so that no one step dominates.
A plainly new step counts as 0 in all of them, and the share of such steps has a moving average of its own."""

ROUTE_RATE, RECENT_RATE, LONG_RATE = 0.3, 0.25, 0.08
"""The weight of the newest step in the average over its route, and in the two averages over the whole run."""

INPUT_NAMES = (
    *Features.__struct_fields__,
    *(f"{average}_{name}" for average in ("route", "recent", "long") for name in (*AVERAGED, "plainly_new")),
)
"""The model's inputs in order: the features, then their three moving averages."""


COMMON_FIELD_USE = 0.9
"""From this `changed_field_use` on, the field is taken to say nothing about what the call does."""


def is_plainly_new(step: Features) -> bool:
    """Whether a step brings so much that is new that the model need not be asked. About 60% of real steps do."""
    if not step.is_call:
        return not step.same_action_shape and (step.new_action_words >= 10 or not step.route_steps)
    if not (step.same_action_shape or step.changed_field_use >= COMMON_FIELD_USE or step.same_result_shape):
        return True
    # The same call may return plenty of new data, as a crawler's or a query's does, even with no new word in it.
    plenty = step.new_result_words + step.new_result_values >= 20
    return plenty and not step.failed and max(step.new_result_share, step.new_value_share) >= 0.3
