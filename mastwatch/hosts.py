"""Whether a configured host is this machine, and how it is reached."""

from __future__ import annotations

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def http_proxy_for(scheme: str, host: str) -> str | None:
    """Return the HTTP proxy that the environment names for this host. Loopback never has one."""
    if is_loopback(host):
        return None
    # Imported here because every command loads the settings, and few of them need this.
    from urllib.request import getproxies, proxy_bypass

    return None if proxy_bypass(host) else getproxies().get(scheme)
