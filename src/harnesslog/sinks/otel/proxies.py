"""The proxy that the environment names. The system's settings are not read: asking macOS can crash a forked child."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]


def proxy_for(endpoint: str) -> str | None:
    url, proxies = urlsplit(endpoint), getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(url.netloc.rpartition("@")[2], proxies):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # The entry or the host is a name.
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
