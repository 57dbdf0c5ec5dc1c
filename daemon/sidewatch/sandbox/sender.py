"""Carry a sandbox's parcels to its hub, one at a time, until each is taken."""

import contextlib
import re
import secrets
import threading
import time

import msgspec

from sidewatch.backoff import Backoff
from sidewatch.config.export import Remote
from sidewatch.hub import parcel
from sidewatch.hub.parcel import Parcel, Receipt
from sidewatch.metrics.catalog import Catalog
from sidewatch.net.http_client import Client, Reply
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop
from sidewatch.sandbox.packer import Packer

INTERVAL_SECONDS = 1.0
SAVE_SECONDS = 0.1
"""The time that a finding is given to be saved, since it is announced a moment earlier."""
LONGEST_PAUSE, HURRIED_PAUSE = 5.0, 0.25
_NEVER_FITS = (400, 413)
_NOT_WELCOME = (401, 403, 404)
_HUNG_UP = re.compile("disconnected|reset by peer|Broken pipe|_ALERT_|Can not write request")


class HubSender(Loop):
    """Sends findings at once, other records each second, and a heartbeat when there are none."""

    def __init__(
        self, remote: Remote, packer: Packer, metrics: Catalog, reporter: Reporter
    ) -> None:
        super().__init__("hub", metrics)
        self.is_done = False
        """The last parcel was taken, or a stop has nothing to gain by waiting."""
        self.trouble = ""
        """Why the last try failed."""
        self._packer, self._reporter = packer, reporter
        headers = {"content-type": parcel.MEDIA_TYPE, parcel.KEY_HEADER: secrets.token_hex(32)}
        self._client = Client(remote, parcel.PATH, headers)
        self._has_tls = remote.endpoint.lower().startswith("https:")
        self._in_hand: Parcel | None = None
        self._news, self._hurried = threading.Event(), False
        self._backoff, self._next_heartbeat = Backoff(longest_seconds=LONGEST_PAUSE), 0.0
        reporter.listeners.append(lambda _: self.nudge())

    def nudge(self) -> None:
        """Send what is new at once, unless the hub is failing."""
        if not self._backoff.failing:
            self.wake()

    def wake(self) -> None:
        self._news.set()

    def hurry(self) -> None:
        """Nothing more will be saved: send the rest, and say goodbye."""
        self._hurried = True
        self.wake()

    def unsent(self) -> int:
        """Count the records and batches of spans that the hub has not taken."""
        held = self._in_hand or Parcel(host="-", number=1)
        lists = held.findings, held.changes, held.mounts, held.runs
        return sum(map(len, lists)) + bool(held.spans) + self._packer.backlog()

    def finish(self) -> None:
        self._client.close()

    def step(self) -> None:
        self._news.clear()
        hurried = self._hurried
        is_due = hurried or time.monotonic() >= self._next_heartbeat
        self._in_hand = self._in_hand or self._packer.pack(is_due, may_be_last=hurried)
        if self._in_hand and not self._send(self._in_hand):
            pause = self._backoff.fail()
            self._news.wait(HURRIED_PAUSE if self._hurried else pause)
        elif not (self._hurried or self._packer.backlog()) and self._news.wait(INTERVAL_SECONDS):
            self.stopping.wait(0 if self._hurried else SAVE_SECONDS)
        if self.is_done:
            self.stopping.set()

    def _send(self, sent: Parcel) -> bool:
        """Post a parcel. Returns False if it has to be tried again."""
        reply = self._client.post(msgspec.msgpack.encode(sent))
        receipt = _receipt(reply)
        if receipt is None and reply.status not in _NEVER_FITS:
            self.trouble = _trouble(reply, self._has_tls)
            message = f"the hub did not take records, which wait here: {self.trouble}"
            self._reporter.notice("hub_failed", message)
            self.is_done = self._hurried and reply.status in _NOT_WELCOME
            return False
        if receipt is None or receipt.left_out:
            message = (
                f"the hub refused records for good: {receipt.why if receipt else reply.detail}"
            )
            self._reporter.notice("hub_refused", message)
        self._in_hand, self.trouble, self.is_done = None, "", sent.is_last
        self._backoff.reset()
        self._next_heartbeat = time.monotonic() + parcel.HEARTBEAT_SECONDS
        return True


def _trouble(reply: Reply, has_tls: bool) -> str:
    """Say why a parcel was not taken. A port that does not like a client's TLS just hangs up."""
    if reply.ok:
        return "its answer is not a hub's; check the URL of --hub"
    if reply.status is None and "CERTIFICATE_VERIFY_FAILED" in reply.detail:
        return f"{reply.detail}; check the name in the URL, and SIDEWATCH_HUB_CA_FILE"
    if reply.status is None and _HUNG_UP.search(reply.detail):
        if has_tls:
            return f"{reply.detail}; if it wants a certificate, check SIDEWATCH_HUB_CERT_FILE"
        return f"{reply.detail}; if it has TLS, its URL must start with https://"
    return reply.detail


def _receipt(reply: Reply) -> Receipt | None:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        if reply.ok:
            return msgspec.json.decode(reply.body, type=Receipt)
    return None
