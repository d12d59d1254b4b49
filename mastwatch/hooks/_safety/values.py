"""Convert any value that the application passes into the fields of an event."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice

from mastwatch.events import MAX_TAGS, Event, canonical_args, object_as_text, stable_id

# A very long text keeps this many characters at each end. That is three times what is finally sent, so a secret that
# straddles the final cut is still whole when it is redacted.
_KEPT_CHARS = 24_000


def snapshot(value: object, *, as_args: bool = False) -> str | None:
    """Return a value as text, or `None` if it cannot be written.

    This is done at once, because the application may change the value before the event is sent.
    """
    try:
        if isinstance(value, str):
            # The encoders refuse a subclass of `str`.
            text = str.__str__(value)
            return canonical_args(text) if as_args else text
        if isinstance(value, BaseException):
            return f"{type(value).__name__}: {value}"
        return None if value is None else object_as_text(value)
    except Exception:
        return None


def as_name(value: object) -> str:
    return value if type(value) is str else "" if value is None else str.__str__(str(value))


def as_count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else None


def as_tags(tags: object) -> tuple[str, ...]:
    if isinstance(tags, Mapping):
        tags = [f"{key}={value}" for key, value in tags.items()]
    listed = tags if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    return tuple(dict.fromkeys(filter(None, map(as_name, islice(listed, MAX_TAGS)))))


def failure(error: BaseException | None) -> BaseException | None:
    """Return `error` if it is a failure. Cancellation, Ctrl-C and a closed generator are not."""
    return error if isinstance(error, Exception) else None


def is_failure(error: object) -> bool:
    return isinstance(error, BaseException) or bool(error)


def outcome_of(result: object, error: object) -> str | None:
    """Return the result as text or, if there is none, the text of the error."""
    return snapshot(error if result is None and isinstance(error, BaseException | str) and error != "" else result)


def text_size(event: Event) -> int:
    return len(event.text or "") + len(event.args or "") + len(event.result or "")


def shorten(event: Event, keep: int = _KEPT_CHARS) -> None:
    """Drop the middle of a very long text, which would only fill the queue until the redactor cut it."""
    if text_size(event) > 2 * keep:
        event.text, event.args, event.result = (_ends(text, keep) for text in (event.text, event.args, event.result))


def _ends(text: str | None, keep: int) -> str | None:
    if text is None or len(text) <= 2 * keep:
        return text
    # The hash keeps two texts distinct if they differ only in the part that is dropped.
    return f"{text[:keep]} {stable_id(text)} {text[-keep:]}"
