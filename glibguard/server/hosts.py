"""Keeping web pages away from a server that has no key.

A page can point its own domain at this machine (DNS rebinding), and the browser then lets it read the replies. It
cannot hide that domain, which comes in `Host`. An IP address cannot be pointed elsewhere, so any is safe there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from glibguard.server.errors import ApiError

_FIX = "Start it with --allow-host NAME (allowed_hosts in create_app), or give it an API key."


def require_known_site(headers: Mapping[str, str], allowed: Sequence[str]) -> None:
    """Refuse a request that names another host, or that a page on another site sent."""
    if "*" in allowed:
        return
    names = {"localhost", *(name.lower().removesuffix(".") for name in allowed)}
    host, origin = headers.get("host", ""), headers.get("origin")
    if (name := _name_in(f"//{host}")) not in names and _address(name) is None:
        raise ApiError(403, "host_not_allowed", f"This server does not answer to that host name. {_FIX}")
    if origin is not None and origin.partition("://")[2].lower() != host.lower():
        address = _address(name := _name_in(origin))
        if name not in names and not (address and address.is_loopback):
            raise ApiError(403, "origin_not_allowed", f"This server does not answer pages from that site. {_FIX}")


def _name_in(url: str) -> str:
    with suppress(ValueError):
        return (urlsplit(url).hostname or "").removesuffix(".")
    return ""


def _address(name: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(name)
    return None
