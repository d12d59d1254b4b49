"""Say in plain words what is wrong with a request. People read this in the web pages and in the commands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError

# The keys are Pydantic's error types. The placeholders are filled from the error's context.
_COMPLAINTS = {
    "missing": "is missing",
    "extra_forbidden": "is not known here",
    "literal_error": "must be {expected}",
    "greater_than": "must be more than {gt:,.0f}",
    "greater_than_equal": "must be at least {ge:,.0f}",
    "less_than": "is too large",
    "less_than_equal": "must be at most {le:,.0f}",
    "finite_number": "must be a number",
    "string_too_short": "is empty",
    "string_too_long": "is longer than {max_length:,} characters",
    "too_long": "has more than {max_length:,} items",
    "string_pattern_mismatch": "has a character that cannot be used",
    "string_unicode": "has a character that cannot be used",
    "value_error": "is not valid: {error}",
}
# The other types begin with the kind of value that was wanted, as in `int_parsing` and `list_type`.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "datetime": "a date and time, such as 2026-03-01T14:30",
    **dict.fromkeys(("list", "tuple"), "a list"),
    **dict.fromkeys(("dict", "model"), "a JSON object"),
}


def explain(error: RequestValidationError) -> str:
    """Describe what is wrong with each field. The input is never repeated, since it may be large or secret."""
    by_field: dict[str, list[Mapping[str, Any]]] = {}
    for problem in error.errors():
        # A field that may have one of several types gets an error for each, with the type's name added to its location.
        names = [part for part in problem["loc"][1:] if isinstance(part, str) and not _names_a_type(part, problem)]
        by_field.setdefault(".".join(names), []).append(problem)
    sentences = (
        f"{f'“{name}”' if name else 'the request body'} {_complaint(found)}" for name, found in by_field.items()
    )
    return "; ".join(sentences).encode(errors="replace").decode()


def _names_a_type(part: str, problem: Mapping[str, Any]) -> bool:
    return problem["type"] != "extra_forbidden" and not part.isidentifier()


def _complaint(problems: list[Mapping[str, Any]]) -> str:
    kind, context = problems[0]["type"], dict(problems[0].get("ctx", {}))
    if kind == "json_invalid":
        return "is not valid JSON"
    if kind == "literal_error":
        listed = ", ".join(one["ctx"]["expected"] for one in problems if one["type"] == kind).replace(" or ", ", ")
        *others, last = filter(None, listed.replace("'", "").split(", "))
        context["expected"] = f"{', '.join(others)} or {last}" if others else last
    if kind in _COMPLAINTS:
        return _COMPLAINTS[kind].format(**context)
    wanted = _WANTED.get(kind.partition("_")[0])
    return f"must be {wanted}" if wanted else "has a value that cannot be used"
