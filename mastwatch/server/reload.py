"""Apply a changed `[detection]` table, and overrides from the API, without a restart."""

from __future__ import annotations

import logging
from collections.abc import Callable

from mastwatch.config import ConfigError, Settings
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.suite import detector_names
from mastwatch.server.context import Context
from mastwatch.store.overrides import AppliedOverrides

logger = logging.getLogger("mastwatch")


def check_detectors(config: DetectionConfig) -> None:
    try:
        detector_names(config)
    except ValueError as error:
        raise ConfigError(str(error)) from None


class Reloader:
    def __init__(self, context: Context, load: Callable[[], Settings]) -> None:
        self._context = context
        self._load = load
        self._from_file = context.settings.detection
        self._overrides = AppliedOverrides(context.store)
        self._applied = self._seen = self._content()

    def check(self) -> None:
        """Reload once the file has changed and then stopped changing, since a half-written file may be valid too."""
        previous, self._seen = self._seen, self._content()
        if self._seen == previous != self._applied:
            self._applied = self._seen
            self._reload()
        self._context.detection = self._overrides.over(self._from_file)

    def _reload(self) -> None:
        context = self._context
        try:
            settings = self._load()
            check_detectors(settings.detection)
        except ConfigError as error:
            context.metrics.config_ok.set(0)
            logger.error("the config file was refused, and the old settings stay: %s", error)
            return
        self._from_file = settings.detection
        context.metrics.config_ok.set(1)
        logger.info("reloaded the detection settings")
        others = [name for name, value in settings if name != "detection" and value != getattr(context.settings, name)]
        if others:
            logger.warning("these settings change only with a restart: %s", ", ".join(others))

    def _content(self) -> bytes | None:
        # Compare the content and not the modification time, because Kubernetes replaces a link and editors replace the
        # file.
        path = self._context.settings.config
        try:
            return path.read_bytes() if path else None
        except OSError:
            return None
