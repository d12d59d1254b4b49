"""Find the budgets and overrides that apply to no service, since a misspelt name would silently switch one off."""

from __future__ import annotations

from collections.abc import Callable, Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase

from mastwatch.config.detection import DetectionConfig


def unmatched_settings(
    config: DetectionConfig, services: Collection[str], may_show: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """Return a sentence for each budget and override whose pattern matches none of these services.

    Nothing is reported until some service has been seen. `may_show` says whether the caller may see a given pattern.
    """
    settings = [(f"The budget of ${each.dollars:g} per {each.per}", each.service) for each in config.budgets]
    settings += [("An override", each.service) for each in config.overrides]
    sentences = []
    for setting, pattern in dict.fromkeys(settings) if services else ():
        if may_show(pattern) and not any(fnmatchcase(service, pattern) for service in services):
            suggestion = "".join(f" Did you mean “{name}”?" for name in get_close_matches(pattern, services, n=1))
            sentences.append(f"{setting} for “{pattern}” has matched no service.{suggestion}")
    return sentences
