"""What the hook builds from the Anthropic SDK's public types, which include those of httpx2.

Only a worker that has the SDK imports this module. `sidewatch wrap` runs without it.
"""

import contextlib
from collections.abc import AsyncIterator, Callable

import anthropic
import httpx2

from sidewatch.worker.api_requests import Json


def bad_request(request: anthropic.APIRequest, body: Json) -> anthropic.BadRequestError:
    """The error that the SDK raises for an answer of 400 with this body.

    Only after a 400 does the worker tell the agent why, and not try the same content again.
    """
    sent = httpx2.Request(request.method, str(request.url))
    response = httpx2.Response(400, json=body, request=sent)
    return anthropic.BadRequestError(body["error"]["message"], response=response, body=body)


def copying(response: httpx2.Response, copy: Callable[[bytes], None]) -> httpx2.Response:
    """A response to read in place of this one, which gives `copy` each chunk before its reader."""
    headers = response.headers.copy()
    for name in "content-encoding", "content-length":  # The chunks are already decompressed.
        headers.pop(name, None)
    return httpx2.Response(
        response.status_code,
        headers=headers,
        stream=_CopiedBody(response, copy),
        request=response.request,
        extensions=response.extensions,
    )


class _CopiedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, copy: Callable[[bytes], None]) -> None:
        self._response, self._copy = response, copy

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with contextlib.aclosing(self._response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                self._copy(chunk)
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()
