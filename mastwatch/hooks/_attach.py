"""Attach to the frameworks that allow a global hook: now if they are loaded, else when the host imports them.

Importing every installed framework would cost a host seconds for ones that it never uses.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import wrapt

from mastwatch.compatibility import is_older
from mastwatch.hooks import _adopt
from mastwatch.hooks._frameworks import FRAMEWORKS, Framework
from mastwatch.hooks._shield import log_once, shielded

_OTHER_INSTRUMENTORS = "opentelemetry"

_attached: set[str] = set()
# An import hook cannot be removed, so it checks whether the latest `watch()` still wants it.
_attach_on_import = False


def installed_version(framework: Framework) -> str | None:
    try:
        return version(framework.distribution)
    except PackageNotFoundError:
        return None


def problem(framework: Framework) -> str | None:
    """Say why the framework cannot be hooked, if it cannot."""
    found = installed_version(framework)
    if found and not is_older(found, framework.minimum):
        return None
    wanted = f"{framework.distribution}>={framework.minimum}"
    return f"the {framework.name} hook needs `pip install '{wanted}'`" + (f"; {found} is installed" if found else "")


def attach(names: Sequence[str] | None) -> None:
    """Attach to the frameworks named, or raise. Given `None`, attach quietly to whichever the host uses."""
    global _attach_on_import
    _attach_on_import = names is None
    automatic = {framework.name: framework for framework in FRAMEWORKS if not framework.manual}
    for framework in automatic.values() if names is None else ():
        # If our own module is what imports the framework, it has no `attach` until its own import ends.
        for module in (framework.package, f"{__package__}.{framework.name}"):
            wrapt.register_post_import_hook(partial(_on_import, framework), module)
    _adopt.enable(names is None or _OTHER_INSTRUMENTORS in names)
    for name in names or ():
        if name == _OTHER_INSTRUMENTORS:
            continue
        if name not in automatic:
            raise ValueError(f"frameworks: {name!r} is not one of {', '.join([*automatic, _OTHER_INSTRUMENTORS])}")
        if why := problem(automatic[name]):
            raise ImportError(why)
        _attach(automatic[name])


def _attach(framework: Framework) -> None:
    module = importlib.import_module(f"{__package__}.{framework.name}")
    if framework.name not in _attached and hasattr(module, "attach"):
        _attached.add(framework.name)
        module.attach()


@shielded
def _on_import(framework: Framework, _module: object) -> None:
    # With no such distribution, the import was a package of the host's own with the same name, such as `agents`.
    if not _attach_on_import or installed_version(framework) is None:
        return
    if why := problem(framework):
        log_once(why, "mastwatch is not watching a framework: %s", why)
    else:
        _attach(framework)
