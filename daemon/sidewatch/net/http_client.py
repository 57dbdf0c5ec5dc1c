"""Call a configured server. Retries are the caller's business."""

import contextlib
import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

import urllib3
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from sidewatch import __version__
from sidewatch.config import credentials
from sidewatch.config.export import Remote
from sidewatch.errors import SidewatchError
from sidewatch.net import proxies
from sidewatch.text import shorten

MAX_RESPONSE_BYTES = 4 * 1024 * 1024
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")


class Reply(NamedTuple):
    status: int | None
    """None if no answer came, or only a web page that says 200, as a proxy's login does."""
    detail: str
    body: bytes = b""
    retry_after: float = 0
    is_web_page: bool = False

    @property
    def ok(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


class Client:
    def __init__(self, remote: Remote, path: str, headers: dict[str, str]) -> None:
        """`path` is added to the endpoint, unless it is empty or there already."""
        url = urlsplit(remote.endpoint)
        joined = url.path.rstrip("/").removesuffix(path) + path
        self._url = url._replace(path=joined).geturl()
        own = credentials.headers(remote)
        self._secrets = [word for text in own.values() for word in text.split() if len(word) >= 8]
        options: dict[str, Any] = {
            "headers": {"user-agent": f"sidewatch/{__version__}"} | own | headers,
            "ssl_context": credentials.client_context(remote),
            "timeout": urllib3.Timeout(total=remote.timeout_seconds),
            "retries": False,
        }
        proxy = proxies.proxy_for(remote.endpoint)
        self._pool = _through(proxy, options) if proxy else urllib3.PoolManager(**options)

    def post(self, body: bytes) -> Reply:
        return self._request("POST", self._url, body)

    def get(self, query: list[tuple[str, str]]) -> Reply:
        url = urlsplit(self._url)
        joined = "&".join(filter(None, (url.query, urlencode(query))))
        return self._request("GET", url._replace(query=joined).geturl(), None)

    def close(self) -> None:
        self._pool.clear()

    def _request(self, method: str, url: str, body: bytes | None) -> Reply:
        try:
            response = self._pool.request(method, url, body, preload_content=False)
            with contextlib.closing(response):
                data = response.read(MAX_RESPONSE_BYTES)
        except urllib3.exceptions.HTTPError as error:
            return Reply(None, shorten(str(error), 200))
        wait = 0.0
        with contextlib.suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            wait = urllib3.Retry().get_retry_after(response) or 0
        reply = Reply(response.status, f"HTTP {response.status}", data, wait)
        if _WEB_PAGE.match(data):
            detail = f"{reply.detail} with a web page, so the endpoint or a proxy is wrong"
            return Reply(None if reply.ok else reply.status, detail, b"", wait, is_web_page=True)
        if not reply.ok and (said := self._words(data, response.headers.get("content-type", ""))):
            return reply._replace(detail=f"{reply.detail}: {said}")
        return reply

    def _words(self, body: bytes, content_type: str) -> str:
        """What the server says is wrong, without any credential that it quotes."""
        text = body[:4096].decode(errors="replace")
        if "protobuf" in content_type:
            with contextlib.suppress(DecodeError):
                text = Status.FromString(body).message
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return shorten(" ".join(text.split()), 200)


def _through(proxy: str, options: dict[str, Any]) -> urllib3.ProxyManager:
    try:
        url = urllib3.util.parse_url(proxy)
        login = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
        return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=login, **options)
    except ValueError:  # Its text may have the password.
        raise SidewatchError(
            "HTTPS_PROXY or HTTP_PROXY is not an http:// or https:// URL"
        ) from None
