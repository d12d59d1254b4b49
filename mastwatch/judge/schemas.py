"""The JSON schemas that a model's answers must fit, and a reader for such answers.

One struct both describes an answer to the model and reads it back. The schema is stricter than the reader, because not
every server enforces a schema, and a small deviation must not throw a paid answer away.

No field is called `reasoning`: the provider may take that as a request for the model's hidden thinking, and refuse.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")
Schema = dict[str, Any]
# The reader checks these bounds too, because providers do not enforce them.
Confidence = Annotated[float, msgspec.Meta(ge=0, le=1)]

# These keywords are meant for people who read the struct. They would only add tokens to every call.
_ANNOTATIONS = ("title", "description", "default")


def one_of(values: Iterable[str]) -> msgspec.Meta:
    """Offer the model these values. The reader takes any text, which `chosen` then normalises."""
    return msgspec.Meta(extra_json_schema={"type": "string", "enum": list(values)})


def at_most(items: int) -> msgspec.Meta:
    """Ask the model for a list of at most this length. The reader takes a longer one too."""
    return msgspec.Meta(extra_json_schema={"maxItems": items})


def schema_of(answer: type) -> Schema:
    """Return the struct's schema as providers' strict modes need it: with every field required, and no references.

    A model writes the fields in the struct's order, so put an explanation before the verdict that it leads to.
    """
    schema = msgspec.json.schema(answer, ref_template="{name}")
    return _strict(schema, schema.pop("$defs"))


def _strict(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    if "$ref" in schema:
        return _strict(definitions[schema["$ref"]], definitions)
    strict = {keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATIONS}
    if "properties" in schema:
        properties = {name: _strict(field, definitions) for name, field in schema["properties"].items()}
        strict |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    if "items" in schema:
        strict["items"] = _strict(schema["items"], definitions)
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(option, definitions) for option in schema["anyOf"]]
    return strict


def decoded(text: str | msgspec.Raw, kind: type[T]) -> T | None:
    """Return the value, or `None` if the text is no JSON of that shape."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def chosen(value: str) -> str:
    """Normalise a value from `one_of`, since providers do not promise to keep its capitalisation."""
    return value.strip().lower()
