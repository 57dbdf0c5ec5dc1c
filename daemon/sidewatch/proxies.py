"""Choose the proxy for a server from the environment, for the daemon and for `wrap`."""

import urllib.request

from yarl import URL

from sidewatch.errors import SidewatchError


def proxy_for(server: URL, *, or_all_proxy: bool = False) -> URL | None:
    """Return what HTTPS_PROXY or HTTP_PROXY names, unless NO_PROXY has the server.

    Anthropic's SDKs fall back on ALL_PROXY, and OTLP exporters do not.
    """
    proxies = urllib.request.getproxies()
    scheme = "all" if or_all_proxy and server.scheme not in proxies else server.scheme
    if scheme not in proxies or urllib.request.proxy_bypass(f"{server.host}:{server.port}"):
        return None
    named = proxies[scheme]
    return http_url(f"{scheme.upper()}_PROXY", named if "://" in named else f"http://{named}")


def http_url(variable: str, text: str) -> URL:
    """Parse the URL in a variable. An error leaves the text out, since it may hold a password."""
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise SidewatchError(f"{variable} must be a URL that starts with http:// or https://")
