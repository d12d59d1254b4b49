"""Attach to each framework that allows a global hook, now if it is loaded, or else when the application imports it.

Importing every installed framework would add seconds to start-up, for frameworks that the application never uses.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import partial

import wrapt

from mastwatch.hooks._frameworks.registry import FRAMEWORKS, Framework
from mastwatch.hooks._recording import third_party_spans
from mastwatch.hooks._safety.faults import catches_faults, log_once

_OTHER_INSTRUMENTORS = "opentelemetry"

_attached: set[str] = set()
# An import hook cannot be removed, so it checks whether the latest `watch()` still wants it.
_attach_on_import = False


def installed_version(framework: Framework) -> str | None:
    # Imported here because it is slow to load, and a process with no framework never needs it.
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(framework.distribution)
    except PackageNotFoundError:
        return None


def problem(framework: Framework) -> str | None:
    """Say why the framework cannot be hooked, if it cannot."""
    from mastwatch.compatibility import is_older

    found = installed_version(framework)
    if found and not is_older(found, framework.minimum):
        return None
    wanted = f"{framework.distribution}>={framework.minimum}"
    return f"the {framework.name} hook needs `pip install '{wanted}'`" + (f"; {found} is installed" if found else "")


def attach(names: Sequence[str] | None) -> None:
    """Attach to the frameworks named, or raise. Given `None`, attach quietly to whichever the application uses."""
    global _attach_on_import
    _attach_on_import = names is None
    automatic = {framework.name: framework for framework in FRAMEWORKS if not framework.manual}
    for framework in automatic.values() if names is None else ():
        # If the application imports our hook module first, the framework loads before that module has defined `attach`.
        # So try again once the hook module has loaded.
        for module in (framework.package, f"mastwatch.hooks.{framework.name}"):
            wrapt.register_post_import_hook(partial(_on_import, framework), module)
    third_party_spans.enable(names is None or _OTHER_INSTRUMENTORS in names)
    for name in names or ():
        if name == _OTHER_INSTRUMENTORS:
            continue
        if name not in automatic:
            raise ValueError(f"frameworks: {name!r} is not one of {', '.join([*automatic, _OTHER_INSTRUMENTORS])}")
        if why := problem(automatic[name]):
            raise ImportError(why)
        _attach(automatic[name])


def _attach(framework: Framework) -> None:
    module = importlib.import_module(f"mastwatch.hooks.{framework.name}")
    if framework.name not in _attached and hasattr(module, "attach"):
        _attached.add(framework.name)
        module.attach()


@catches_faults
def _on_import(framework: Framework, _module: object) -> None:
    # If the framework is not installed, the import was of the application's own package with the same name, such as
    # `agents`.
    if not _attach_on_import or installed_version(framework) is None:
        return
    if why := problem(framework):
        log_once(why, "mastwatch is not watching a framework: %s", why)
    else:
        _attach(framework)
