"""The web pages."""

from mastwatch.server.web import audit, comparison, profile
from mastwatch.server.web.routes import router

router.include_router(comparison.router)
router.include_router(profile.router)
router.include_router(audit.router)

__all__ = ["router"]
