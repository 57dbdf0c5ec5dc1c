"""The proxy that the environment names, as OTLP exporters take it."""

import urllib.request
from urllib.parse import urlsplit

from sidewatch.config.tables import Address


def proxy_for(endpoint: str) -> str | None:
    """HTTPS_PROXY or HTTP_PROXY, unless NO_PROXY has the host or it is plain text to loopback."""
    url = urlsplit(endpoint)
    proxy = urllib.request.getproxies().get(url.scheme)
    stays_here = url.scheme == "http" and Address(url.hostname or "", 0).is_loopback
    if not proxy or stays_here or urllib.request.proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
