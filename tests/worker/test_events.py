"""The hook reads a session's events as the service sends them."""

import asyncio
import gzip

import anthropic
import httpx2
import pytest

from sidewatch.worker import events

GOOD = b'event: message\ndata: {"type": "session.status_running", "id": "sevt_1"}\n\n'
BAD = [b"not JSON", b"[1]", b'{"type": 1}', b'{"type": "other"}', b"\xff", b"[" * 100_000]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_events_are_read_however_the_stream_is_cut(line_end, size, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 100)
    frames = [
        '\ufeffdata:{"type": "span.model_request_start", "n": 1}',
        ": connected",
        'event: ping\ndata: {"type": "ping"}',
        'event: message\ndata: {"type": "session.usage", "n":\n: comment\ndata: "é"}',
        f'event: message\ndata: {{"type": "agent.tool_result", "n": "{"x" * 200}"}}',
        "event: session.error\ndata: not JSON",
        'data: {"type": "agent.tool_use", "n": 2}\nid: 7\nevent: agent.tool_use',
    ]
    data = "".join(f"{frame}\n\n" for frame in frames).replace("\n", line_end).encode()
    stream = events.EventStream()

    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    assert [event["n"] for chunk in chunks for event in stream.feed(chunk)] == [1, "é", 2]
    assert stream.counts == events.FrameCounts(understood=3, unreadable=2)


@pytest.mark.parametrize(("first", "warnings"), [(b"", 1), (GOOD, 0)])
def test_a_stream_of_which_nothing_is_understood_is_logged_once(first, warnings, caplog):
    stream = events.EventStream()
    list(stream.feed(first + b"".join(b"data: %s\n\n" % data for data in BAD)))

    assert stream.counts.unreadable == len(BAD)
    assert caplog.text.count("understood none") == warnings
    assert [event["id"] for event in stream.feed(GOOD)] == ["sevt_1"]


def test_the_hook_and_the_sdk_both_read_a_compressed_stream_and_close_it(hooked, listener):
    class Body(httpx2.AsyncByteStream):
        is_closed = False

        async def __aiter__(self):
            yield gzip.compress(GOOD)
            await asyncio.Event().wait()

        async def aclose(self):
            self.is_closed = True

    async def first_event():
        headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
        transport = httpx2.MockTransport(
            lambda _: httpx2.Response(200, headers=headers, stream=body)
        )
        http = httpx2.AsyncClient(transport=transport)
        client = anthropic.AsyncAnthropic(
            api_key="none", http_client=http, middleware=[worker.hook]
        )
        async with await client.beta.sessions.events.stream(worker.session_id) as stream:
            event = await anext(stream)
        assert body.is_closed
        return event

    worker, body = hooked().start({}), Body()

    assert asyncio.run(first_event()).id == "sevt_1"
    worker.call("GET", "sessions/sesn_1/events", {"data": []})
    worker.stop()
    assert [entry["type"] for entry in listener.entries()] == ["status"]


def test_frames_that_cannot_be_read_are_reported_and_cost_no_other(hooked, listener):
    worker = hooked().start({})
    worker.stream.streamed(GOOD + b"".join(b"data: %s\n\n" % data for data in BAD))
    assert listener.heard("session")[-1]["report"]["unreadable"] == len(BAD)

    worker.tool()
    assert [entry["type"] for entry in listener.entries()] == ["call", "result"]
