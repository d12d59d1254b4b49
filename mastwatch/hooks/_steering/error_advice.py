"""Add advice to the message of an exception, because an agent's loop passes that message to its model."""

from __future__ import annotations

from contextlib import suppress

from mastwatch.providers.advice import append


def append_to_error(error: Exception, advice: str) -> None:
    """Change the exception in place, so that it is still caught by the same handlers."""
    before = str(error)
    # Some frameworks read this attribute, and some exceptions make their text from it.
    if isinstance(message := vars(error).get("message"), str):
        vars(error)["message"] = append(message, advice)
    for change in (_append_to_standard_text, _override_text):
        if str(error) == before:
            change(error, advice)
    if str(error) == before:
        error.add_note(advice)


def _append_to_standard_text(error: Exception, advice: str) -> None:
    if isinstance(error, OSError) and error.strerror:
        error.strerror = append(error.strerror, advice)
    elif not error.args or isinstance(error.args[0], str):
        before, args = str(error), error.args
        error.args = (append(args[0] if args else "", advice), *args[1:])
        if str(error) == before:
            error.args = args


def _override_text(error: Exception, advice: str) -> None:
    """Give an exception that makes its own text a subclass of the same name, which adds the advice to that text."""
    kind = type(error)
    namespace = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__slots__": (),
        "__str__": lambda self: append(kind.__str__(self), advice),
        # The subclass cannot be imported, so it is pickled as the class that it stands in for.
        "__reduce_ex__": lambda self, _: tuple(kind if part is type(self) else part for part in self.__reduce__()),
    }
    # A class that is written in C or Rust may allow neither a subclass nor a change of class.
    with suppress(TypeError):
        error.__class__ = type(kind.__name__, (kind,), namespace)
