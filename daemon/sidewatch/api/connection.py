"""Requests through the SDK, with only the retries that are safe.

The SDK's own retries are off. They repeat a request that got 409, which here is an answer, and one
that creates a store or a dream, which could make two. Answers are decoded with msgspec, which
checks their types, and is quick over 100,000 versions.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anthropic
import httpx2
import msgspec

from sidewatch.api import pacing
from sidewatch.api.records import Failure
from sidewatch.backoff import Backoff
from sidewatch.errors import SidewatchError
from sidewatch.text import shorten

T = TypeVar("T")

TIMEOUT_SECONDS = 60
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60
THROTTLED_RETRIES = 8
FAILED_RETRIES = 3


class Connection:
    """The SDK's client, set up from the environment, with its requests paced and retried."""

    omit = anthropic.omit

    def __init__(self) -> None:
        key = _header_value("ANTHROPIC_API_KEY")
        if not key:
            raise SidewatchError("set ANTHROPIC_API_KEY to a key of the stores' workspace")
        if (url := os.environ.get("ANTHROPIC_BASE_URL")) is not None:
            _check_url(url)
        workspace_id = _header_value("ANTHROPIC_WORKSPACE_ID")
        self._reads, self._writes = (
            pacing.TokenBucket(pacing.READS),
            pacing.TokenBucket(pacing.WRITES),
        )
        self.client = anthropic.Anthropic(
            api_key=key,
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
            default_headers={"anthropic-workspace-id": workspace_id} if workspace_id else None,
            http_client=anthropic.DefaultHttpxClient(event_hooks={"request": [self._wait_turn]}),
        )

    def close(self) -> None:
        self.client.close()

    def ask(self, kind: type[T], request: Callable[[], Any], repeatable: bool = True) -> T:
        """Make a request, with retries, and return its answer as `kind`.

        `request` returns a raw response. It is `repeatable` if doing it twice does no harm.
        """
        backoff = Backoff(FIRST_WAIT_SECONDS, MAX_WAIT_SECONDS)
        for attempt in itertools.count():
            wait = backoff.fail()
            try:
                return msgspec.json.decode(request().read(), type=kind)
            except msgspec.DecodeError as error:
                raise Failure(f"the answer from {self._host} is not the API's: {error}") from error
            except anthropic.APIStatusError as error:
                failure, wait = _refusal(error), _wait_asked_for(error) or wait
            except anthropic.APIConnectionError as error:
                failure = Failure(f"no answer from {self._host}: {error.__cause__ or error}")
            if failure.status == 429:  # It was not carried out, so even a creation can be repeated.
                retries = THROTTLED_RETRIES
            else:
                retries = FAILED_RETRIES if repeatable and failure.may_have_landed else 0
            if attempt >= retries:
                break
            time.sleep(min(wait, MAX_WAIT_SECONDS))
        raise failure

    def _wait_turn(self, request: httpx2.Request) -> None:
        time.sleep((self._reads if request.method == "GET" else self._writes).next_wait())

    @property
    def _host(self) -> str:
        return self.client.base_url.netloc.decode()


def _header_value(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise SidewatchError(f"{variable} has a character that no key or id has")
    return value


def _check_url(url: str) -> None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if (
            url.isprintable()
            and parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
        ):
            return
    raise SidewatchError("ANTHROPIC_BASE_URL must be a URL, such as https://api.anthropic.com")


def _wait_asked_for(error: anthropic.APIStatusError) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if (seconds := float(error.response.headers[header]) * unit) >= 0:
                return max(seconds, 0.001)
    return None


def _refusal(error: anthropic.APIStatusError) -> Failure:
    match error.body:
        case {"error": {"message": str(said)}}:
            pass
        case _:
            said = error.response.reason_phrase
    advice = {
        401: "; ANTHROPIC_API_KEY must be a workspace's API key, not an environment key",
        429: "; run the command again later",
    }.get(error.status_code, "")
    message = f"the API answered {error.status_code}: {shorten(said.rstrip('.'), 2000)}{advice}"
    return Failure(message, error.status_code)
