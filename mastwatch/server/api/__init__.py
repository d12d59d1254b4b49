"""The JSON API under `/api/v1`. Its routes and fields are public."""

from fastapi import APIRouter, Depends

from mastwatch.server.api import (
    audit,
    comparison,
    erasures,
    findings,
    issues,
    notes,
    overrides,
    recordings,
    reviews,
    runs,
    silences,
    status,
    tokens,
)
from mastwatch.server.api.dependencies import refuse_unknown_parameters

router = APIRouter(prefix="/api/v1", dependencies=[Depends(refuse_unknown_parameters)])
for module in (
    runs,
    issues,
    comparison,
    notes,
    findings,
    overrides,
    silences,
    status,
    tokens,
    audit,
    erasures,
    reviews,
    recordings,
):
    router.include_router(module.router)
