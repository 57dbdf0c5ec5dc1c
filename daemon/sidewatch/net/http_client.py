"""Call a configured server. Retries are the caller's business."""

import contextlib
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import urllib3

from sidewatch import __version__
from sidewatch.config import credentials
from sidewatch.config.export import Remote
from sidewatch.text import shorten

MAX_RESPONSE_BYTES = 4 * 1024 * 1024


class Reply(NamedTuple):
    status: int | None
    """None if no answer came."""
    detail: str
    body: bytes = b""
    retry_after: float = 0

    @property
    def ok(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


class Client:
    def __init__(self, remote: Remote, path: str, headers: dict[str, str]) -> None:
        url = urlsplit(remote.endpoint)
        self._url = url._replace(path=url.path.rstrip("/").removesuffix(path) + path).geturl()
        self._pool = urllib3.PoolManager(
            headers={"user-agent": f"sidewatch/{__version__}"}
            | credentials.headers(remote)
            | headers,
            ssl_context=credentials.client_context(remote),
            timeout=urllib3.Timeout(total=remote.timeout_seconds),
            retries=False,
        )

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
        return Reply(response.status, f"HTTP {response.status}", data, wait)
