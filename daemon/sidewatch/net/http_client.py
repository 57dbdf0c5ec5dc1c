"""Call a configured server from any thread. Retries are the caller's business."""

import asyncio
import contextlib
import email.utils
import os
import re
import threading
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple, TypeVar

import aiohttp
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from yarl import URL

from sidewatch import __version__, proxies
from sidewatch.config import credentials
from sidewatch.config.export import Remote
from sidewatch.config.tables import Address
from sidewatch.text import shorten

MAX_RESPONSE_BYTES = 4 * 1024 * 1024
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")

T = TypeVar("T")


class Reply(NamedTuple):
    """What came of one call: the server's answer, or why there was none."""

    status: int | None
    """The HTTP status. None if no answer came, or only a web page such as a proxy's login."""
    detail: str
    body: bytes = b""
    content_type: str = ""
    retry_after: float = 0
    clock_ahead: float = 0
    """The seconds by which the server's clock is ahead of this host's, if it is."""

    @property
    def ok(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


def proxy_for(endpoint: str) -> URL | None:
    """Return the proxy for one of the daemon's servers. Plain text to loopback never takes one."""
    url = URL(endpoint)
    stays_here = url.scheme == "http" and Address(url.host or "", 0).is_loopback
    return None if stays_here else proxies.proxy_for(url)


class Client:
    """Blocking calls to one URL, which share their connections. Close it after use.

    The calls run on an event loop of its own, so that a slow server holds up no other work.
    """

    def __init__(
        self, remote: Remote, path: str, headers: dict[str, str], *, direct: bool = False
    ) -> None:
        """`path` is added to the endpoint, unless it is there already. `direct` skips any proxy."""
        url = URL(remote.endpoint)
        joined = url.raw_path.rstrip("/").removesuffix(path) + path
        self._url = url.with_path(joined, encoded=True, keep_query=True)
        own = credentials.headers(remote)
        self._secrets = [word for text in own.values() for word in text.split() if len(word) >= 8]
        self._timeout = remote.timeout_seconds
        # Given with each request: aiohttp also sends a session's headers to the proxy.
        self._options: dict[str, Any] = {
            "headers": {"user-agent": f"sidewatch/{__version__}"} | own | headers,
            "ssl": credentials.client_context(remote) or True,
            "proxy": None if direct else proxy_for(remote.endpoint),
            "allow_redirects": False,
        }
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="http", daemon=True).start()
        self._session = self._run(_session())

    def post(self, body: bytes) -> Reply:
        return self._run(self._request("POST", self._url, body))

    def get(self, query: list[tuple[str, str]]) -> Reply:
        return self._run(self._request("GET", self._url.extend_query(query), None))

    def close(self) -> None:
        """Close the connections. A call that is still under way gets no answer."""
        self._run(self._session.close())
        asyncio.run_coroutine_threadsafe(self._stop_when_idle(), self._loop)

    async def _stop_when_idle(self) -> None:
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(calls)
        self._loop.call_soon(self._loop.stop)

    def _serve(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_forever()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _request(self, method: str, url: URL, body: bytes | None) -> Reply:
        data = bytearray()
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.request(method, url, data=body, **self._options) as response,
            ):
                while chunk := await response.content.read(MAX_RESPONSE_BYTES - len(data)):
                    data += chunk
        except TimeoutError:
            return Reply(None, f"no answer within {self._timeout:g} s")
        except (aiohttp.ClientError, OSError) as error:
            return Reply(None, self._quoted(_why(error)))
        wait = _seconds_to_wait(response.headers.get("Retry-After", ""))
        status, detail = response.status, f"HTTP {response.status}"
        ahead = _seconds_until(response.headers.get("Date", ""))
        reply = Reply(status, detail, bytes(data), response.content_type, wait, ahead)
        if _WEB_PAGE.match(data):
            detail = f"{detail} with a web page, so the endpoint or a proxy is wrong"
            return Reply(None if reply.ok else status, detail, retry_after=wait)
        if not reply.ok and (said := self._quoted(_complaint(reply))):
            return reply._replace(detail=f"{detail}: {said}")
        return reply

    def _quoted(self, text: str) -> str:
        """Make a server's words one short line, without any credential that they repeat."""
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return shorten(" ".join(text.split(maxsplit=200)[:200]), 200)


async def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None), cookie_jar=aiohttp.DummyCookieJar()
    )


def _why(error: Exception) -> str:
    """Say why a call got no answer. aiohttp's own words can quote a proxy's password."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return f"the answer is not HTTP: {error.message}"
        case aiohttp.ClientConnectorError(os_error=ConnectionError(errno=int(number))):
            return f"cannot connect to {error.host}:{error.port}: {os.strerror(number)}"
    return str(error)


def _complaint(reply: Reply) -> str:
    """Return what the server says is wrong."""
    if "protobuf" in reply.content_type:
        with contextlib.suppress(DecodeError):
            return str(Status.FromString(reply.body).message)
    return reply.body.decode(errors="replace")


def _seconds_to_wait(retry_after: str) -> float:
    """Read a `Retry-After` header, which has seconds or a date. Anything else is 0."""
    return float(retry_after) if retry_after.isdecimal() else _seconds_until(retry_after)


def _seconds_until(http_date: str) -> float:
    """Return the seconds until an HTTP date, or 0 if it has passed or is no date."""
    try:
        return max(0, email.utils.parsedate_to_datetime(http_date).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
