"""Who may hand in a parcel, how large and how often."""

import asyncio
import secrets
from unittest import mock

import pytest
from aiohttp.test_utils import make_mocked_request

from hub.by_hand import Sandbox
from sidewatch.hub import parcel, receiver
from sidewatch.hub.parcel import Receipt
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.gate import Gate
from sidewatch.runtime.reporter import Reporter

TOKEN, FAR = secrets.token_hex(), "192.0.2.1"
"""An address for examples. It is only what a made-up request says of itself."""


def new_receiver(token=""):
    gate = Gate(None, 2**26, token, metrics := Catalog(200), Reporter(metrics))
    return receiver.Receiver(gate, lambda delivery: delivery.answer(Receipt(0)))


def ask(hub, sandbox, token=None, peer="127.0.0.1", size=0, method="POST", certificate=None):
    facts = {"peername": (peer, 1), "peercert": certificate}
    transport = mock.Mock(get_extra_info=lambda name, default=None: facts.get(name))
    body = mock.MagicMock()  # It is empty, whatever the head says.
    headers = sandbox.headers(token) | {"content-length": str(size)}
    request = make_mocked_request(method, parcel.PATH, headers, transport=transport, payload=body)
    return asyncio.run(hub.handle(request))


@pytest.mark.parametrize(
    ("hubs_token", "request_has", "status", "says"),
    [
        ("", {}, 200, "left_out"),
        ("", {"peer": FAR}, 403, "otlp.token_file"),
        ("", {"peer": FAR, "certificate": {"subject": ()}}, 200, "left_out"),
        (TOKEN, {"peer": FAR, "token": TOKEN}, 200, "left_out"),
        (TOKEN, {"token": "another"}, 401, "Bearer"),
        ("", {"method": "GET"}, 405, "cannot read"),
        ("", {"size": parcel.MAX_BYTES + 1}, 413, "12,582,912 bytes"),
    ],
    ids=["loopback", "far", "certificate", "token", "wrong token", "reading", "too large"],
)
def test_the_head_of_a_request_decides(hubs_token, request_has, status, says):
    response = ask(new_receiver(hubs_token), Sandbox(), **request_has)

    assert response.status == status and says in response.text


def test_a_sender_that_is_too_fast_is_told_to_wait_and_holds_up_no_other():
    hub, fast = new_receiver(), Sandbox()
    answers = [ask(hub, fast, size=parcel.MAX_BYTES) for _ in range(3)]

    assert [each.status for each in answers] == [200, 200, 429]
    assert answers[-1].headers["Retry-After"] and ask(hub, Sandbox()).status == 200


def test_one_address_cannot_make_up_senders_without_end(monkeypatch):
    monkeypatch.setattr(receiver, "NEW_SENDERS_BURST", 2)
    monkeypatch.setattr(receiver, "NEW_SENDERS_PER_SECOND", 0)
    hub, known = new_receiver(TOKEN), Sandbox()
    senders = [known, Sandbox(), Sandbox(), known]

    assert [ask(hub, each, TOKEN, FAR).status for each in senders] == [200, 200, 429, 200]
    assert ask(hub, Sandbox(), TOKEN).status == 200
