"""The parameter types and FastAPI dependencies that the routes share."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, HTTPException, Request, params
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_flat_params
from pydantic import Field
from pydantic.fields import FieldInfo

from mastwatch.engine.record import RunRecord
from mastwatch.server.context import Context
from mastwatch.store import runs
from mastwatch.wording import cut

MAX_LIMIT = 1_000
MAX_TEXT_CHARS = 500
# PostgreSQL cannot hold NUL in text, nor compare with it.
_NO_NUL = r"^[^\x00]*$"


async def _context(request: Request) -> Context:
    """Return the context that `AccessControl` made for the caller. Its store shows only the caller's services."""
    context: Context = request.state.context
    return context


ContextDep = Annotated[Context, Depends(_context)]
Limit = Annotated[int, Field(ge=1, le=MAX_LIMIT)]
Position = Annotated[int, Field(ge=0, lt=2**62)]
Seconds = Annotated[float, Field(allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARS, pattern=_NO_NUL)]
RunId = Text
# An empty filter is refused, so that an unset variable in a script does not select everything.
Name = Annotated[Text, Field(min_length=1)]


def query_parameters(route: Dependant) -> dict[str, FieldInfo]:
    """Return a route's query parameters by name.

    They are found by excluding the other kinds, because those declared in a model are plain fields and not `Query`.
    """
    elsewhere = (params.Path, params.Header, params.Cookie)
    return {one.alias: one.field_info for one in get_flat_params(route) if not isinstance(one.field_info, elsewhere)}


async def refuse_unknown_parameters(request: Request) -> None:
    """Refuse unknown and repeated query parameters.

    Ignoring a misspelt filter would widen the result, and a script may go on to delete everything that it lists.
    """
    if not request.query_params:
        return
    known = query_parameters(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            choices = f"it takes {', '.join(sorted(known))}" if known else "it takes none"
            raise HTTPException(422, f"this route has no query parameter {cut(name, 80)!r}; {choices}")
        if len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"the query parameter {name!r} is given more than once")


def stored_run(run_id: RunId, context: ContextDep) -> RunRecord:
    with context.store.read() as connection:
        record = runs.get(connection, run_id)
    if record is None:
        raise HTTPException(404, "no run has this id")
    return record


RunDep = Annotated[RunRecord, Depends(stored_run)]
