"""The API that the worker would have called, reached as its SDK would have reached it."""

import glob
import json
import os
import socket
import ssl
from pathlib import Path

import aiohttp
from yarl import URL

from sidewatch.errors import SidewatchError
from sidewatch.proxies import http_url, proxy_for
from sidewatch.worker.wrap.environment import named_base_url

DEFAULT = "https://api.anthropic.com"
IDLE_SECONDS = 4
"""An idle connection is not kept longer than the SDKs keep theirs."""
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 60), (socket.TCP_KEEPCNT, 5))
_NOT_ADDED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")


def base_url() -> URL:
    """Where the worker's requests go. Raises SidewatchError if that is not certain."""
    named = named_base_url(os.environ)
    if not named and (profile := _profile_with_gateway()):
        raise SidewatchError(
            f"the SDK profile {profile} has a base_url, and wrap cannot tell whether the worker"
            " uses it. So that no credential goes to the wrong host, set ANTHROPIC_BASE_URL: to"
            f" that base_url, or to {DEFAULT}"
        )
    url = http_url("ANTHROPIC_BASE_URL", named or DEFAULT)
    if url.user or url.password or url.query_string:
        raise SidewatchError("ANTHROPIC_BASE_URL must have no user, password or query")
    return url


def _profile_with_gateway() -> Path | None:
    """The file of an SDK profile that the worker may use, and that names a host of its own.

    The ANTHROPIC_BASE_URL that the worker gets from wrap outranks it. Whether a profile applies is
    up to the worker's code, which can choose any, or pass a key and so use none.
    """
    if named := os.environ.get("ANTHROPIC_CONFIG_DIR"):
        folders = [Path(named)]
    else:  # The SDKs differ in whether they honour XDG_CONFIG_HOME.
        homes = (os.path.expanduser("~/.config"), os.environ.get("XDG_CONFIG_HOME"))
        folders = [Path(home, "anthropic") for home in homes if home]
    for folder in folders:
        for name in sorted(glob.glob("configs/*.json", root_dir=folder)):
            try:
                gateway = json.loads((folder / name).read_bytes()).get("base_url")
            except (OSError, ValueError, AttributeError):
                continue  # No SDK can use it either.
            if gateway and str(gateway).rstrip("/") != DEFAULT:
                return folder / name
    return None


def client(base: URL) -> aiohttp.ClientSession:
    """Return the client for the API. Timeouts, retries and credentials are left to the worker."""
    connector = aiohttp.TCPConnector(
        ssl=_trust(),
        limit=0,  # No limit: there is one connection for each of the worker's.
        keepalive_timeout=IDLE_SECONDS,
        use_dns_cache=False,
        socket_factory=_socket,
    )
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy_for(base, or_all_proxy=True),
        trust_env=False,  # It would add the logins in ~/.netrc.
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_NOT_ADDED,
        middlewares=[_only_once],
    )


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send a request, and keep aiohttp from repeating it. The worker has its own back-off."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context()  # It honours SSL_CERT_FILE and SSL_CERT_DIR.
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        try:
            context.load_verify_locations(extra)
        except OSError as error:
            raise SidewatchError(f"NODE_EXTRA_CA_CERTS: {extra}: {error.strerror}") from error
    return context


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Make a socket with the SDKs' keep-alive, so that a stream whose peer has vanished ends."""
    link = socket.socket(*address[:3])
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in _KEEP_ALIVE:
        link.setsockopt(socket.IPPROTO_TCP, option, value)
    return link
