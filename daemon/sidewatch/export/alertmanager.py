"""Push each finding that pages to Alertmanager, with what a metric cannot carry, until it is taken.

https://prometheus.io/docs/alerting/latest/alerts_api/
"""

import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Set
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from sidewatch.backoff import Backoff
from sidewatch.config.export import Alertmanager
from sidewatch.export.cluster import Cluster
from sidewatch.export.courier import Courier
from sidewatch.export.store_pages import ALERTS, MAX_WAITING_PER_STORE, StorePages
from sidewatch.findings.records import Finding
from sidewatch.findings.remedies import remedies, runbook_url
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanReader
from sidewatch.metrics.catalog import Catalog
from sidewatch.metrics.families import label_value
from sidewatch.net.http_client import Client, Reply
from sidewatch.runtime.reporter import Reporter
from sidewatch.text import printable

CURSOR, STORE_PAGES_CURSOR = "alertmanager", "alertmanager store pages"
ALERT_NAME = "SidewatchBypassWrite"
ALERT_SECONDS = 16 * 60
"""A minute longer than the shipped Prometheus rule fires, so as to inhibit it to its end."""
RESEND_SECONDS = 60.0
"""Alertmanager forgets its alerts when it restarts, and counts on clients to repeat them."""
MAX_RESENT = 200
SLOW_CLOCK_SECONDS = 60
"""If Alertmanager's clock is further ahead than this, alerts are dated by its clock."""
LOOK_SECONDS, LONGEST_PAUSE = 0.25, 5.0
HURRIED_LINK_WAIT = 0.5

Alert = dict[str, Any]


class Pusher(Courier):
    """The thread that pushes pages to Alertmanager, and repeats them while they fire.

    The shipped rule stays quiet while `push_covers` is current, so a bypass pages once.
    """

    def __init__(
        self,
        settings: Alertmanager,
        spans: SpanReader,
        memory: MemoryReader,
        metrics: Catalog,
        reporter: Reporter,
        host: str = "",
    ) -> None:
        super().__init__("alertmanager", metrics)
        self.patience += 2 * settings.timeout_seconds
        self.link_wait = settings.link_wait_seconds
        self._spans, self._reporter = spans, reporter
        self._cluster = Cluster(settings)
        host = host or socket.gethostname()
        self._labels = {"instance": host, "host": host, "severity": "page"} | settings.labels
        self._store_labels = {"severity": "page"} | settings.labels
        self._runbook_base = settings.runbook_base
        self._lock, self._news = threading.Lock(), threading.Event()
        self._waiting: list[tuple[float, Finding]] = []
        self._per_store: Counter[str] = Counter()
        self._latest: dict[str, float] = {}
        self._offered: dict[str, Finding] = {}
        self._purged: set[str] = set()
        """The ids of findings that are to be dropped at the next step."""
        self._firing: deque[tuple[Finding, Alert]] = deque(maxlen=MAX_RESENT)
        self._backoff, self._next_resend = Backoff(longest_seconds=LONGEST_PAUSE), 0.0
        self._late_before = time.time()
        """A bypass older than this was, for a while, left to the Prometheus rule."""
        self.position = spans.cursors().get(CURSOR, time.time())
        """The time of the last bypass that was taken."""
        pushed_until = spans.cursors().get(STORE_PAGES_CURSOR, time.time())
        self.store_pages = StorePages(metrics, pushed_until)
        for finding in memory.latest_findings(pushed_until):
            self.store_pages.offer(finding)
        for status in ("ok", "error"):
            metrics.pushes.add((status,), 0)
        reporter.listeners.append(self.offer)
        if CURSOR in spans.cursors():
            self._resume(memory)

    @property
    def settled(self) -> bool:
        return not (self.unsent() or self._cluster.busy) or self._backoff.failing

    @property
    def cargo(self) -> str:
        return "alerts"

    def unsent(self) -> int:
        with self._lock:
            bypasses = sum(finding.id not in self._purged for _, finding in self._waiting)
        return bypasses + len(self.store_pages)

    def hurry(self) -> None:
        self.link_wait = min(self.link_wait, HURRIED_LINK_WAIT)

    def offer(self, finding: Finding) -> None:
        if finding.rule != "bypass_write" or (store := finding.store) is None:
            self.store_pages.offer(finding)
            self._news.set()
            return
        with self._lock:
            self._latest[store] = max(finding.time, self._latest.get(store, 0))
            if not self._backoff.failing and finding.time >= self._late_before:
                self._metrics.push_covers.raise_to((store,), finding.time)
            if self._per_store[store] < MAX_WAITING_PER_STORE:
                self._per_store[store] += 1
                self._waiting.append((time.monotonic(), finding))
                self._name(finding)
            else:  # The store is being paged for, and the journal has them all.
                self._metrics.dropped.add(("alert",))
        self._news.set()

    def forget(self, finding_ids: Set[str]) -> None:
        self.store_pages.forget(finding_ids)
        with self._lock:
            self._purged |= finding_ids
            self._offered = {s: f for s, f in self._offered.items() if f.id not in finding_ids}
            # At once, or a push that is under way would bring the store's series back.
            left = {f.store for _, f in self._waiting if f.id not in self._purged}
            self._latest = {s: at for s, at in self._latest.items() if s in left}
        self._news.set()

    def wake(self) -> None:
        self._news.set()

    def recover(self) -> None:
        self._failed("an error in sidewatch")

    def finish(self) -> None:
        self._cluster.close()

    def step(self) -> None:
        self._news.clear()
        if self._purged:
            self._drop_purged()
        if due := self.store_pages.due():
            self._push_store_pages(due)
        with self._lock:
            waiting = list(self._waiting)
        if not waiting:
            self._end_acknowledged()
            self._resend()
            self._news.wait(LOOK_SECONDS if self.store_pages else RESEND_SECONDS / 4)
            return
        findings = [finding.linked(self._spans.link(finding.change_id)) for _, finding in waiting]
        if time.monotonic() - waiting[0][0] < self.link_wait and not all(f.link for f in findings):
            self.stopping.wait(LOOK_SECONDS)
            return
        is_late = self._backoff.failing or findings[0].time < self._late_before
        paged = self._paged_by_rule() if is_late else ()
        if self._push(
            [(f, self._bypass(f, label_value(f.store or "") in paged)) for f in findings]
        ):
            self._taken(findings, paged)

    def _drop_purged(self) -> None:
        with self._lock:
            purged, self._purged = self._purged, set()
            self._waiting = [(since, f) for since, f in self._waiting if f.id not in purged]
            self._per_store = Counter(finding.store or "" for _, finding in self._waiting)
        kept = (each for each in self._firing if each[0].id not in purged)
        self._firing = deque(kept, MAX_RESENT)

    def _push_store_pages(self, findings: list[Finding]) -> None:
        linked = (finding.linked(self._spans.link(finding.change_id)) for finding in findings)
        if self._push([(finding, self._store_page(finding)) for finding in linked]):
            self.store_pages.remove(findings)
            with self._lock:
                if not self._waiting:  # A waiting bypass is known as late by the back-off.
                    self._backoff.reset()

    def _push(self, alerts: list[tuple[Finding, Alert]]) -> bool:
        """Post new alerts, and return whether they were taken. If not, it first pauses."""
        if not (reply := self._post([alert for _, alert in alerts])).ok:
            self.stopping.wait(self._failed(reply.detail))
            return False
        if not self._firing:
            self._next_resend = time.monotonic() + RESEND_SECONDS
        self._firing += alerts
        return True

    def _resume(self, memory: MemoryReader) -> None:
        for finding in memory.bypasses_after(min(self.position, time.time() - ALERT_SECONDS)):
            if finding.time > self.position:
                self.offer(finding)
            else:
                self._cover(finding.store or "", finding.time)
                self._name(finding)

    def _name(self, finding: Finding) -> None:
        """Tell the rule which bypass it stands in for. Only the push of that one inhibits it."""
        recent = time.time() - ALERT_SECONDS
        self._offered = {store: f for store, f in self._offered.items() if f.time > recent}
        self._offered[finding.store or ""] = finding
        host = self._labels["host"]
        self._metrics.push_latest.replace(
            ((store, f.id, host), f.time) for store, f in reversed(self._offered.items())
        )

    def _post(self, alerts: list[Alert]) -> Reply:
        """Post alerts to every member. One that takes them is enough; a resend tells the rest."""

        def post(client: Client) -> Reply:
            reply = client.post(msgspec.json.encode(alerts))
            if reply.ok and reply.clock_ahead > SLOW_CLOCK_SECONDS:  # By its clock they are over.
                reply = client.post(msgspec.json.encode(_later(alerts, reply.clock_ahead)))
            self._metrics.pushes.add(("ok" if reply.ok else "error",))
            return reply

        return _first_good(self._cluster.ask(post))

    def _end_acknowledged(self) -> None:
        """Tell Alertmanager that these alerts are over. If that fails, it is tried again."""
        is_acknowledged, now = self._metrics.content_alerts.is_acknowledged, datetime.now(UTC)
        over = [each for each in self._firing if is_acknowledged(each[0])]
        if over and self._post([alert | {"endsAt": now} for _, alert in over]).ok:
            self._firing = deque((each for each in self._firing if each not in over), MAX_RESENT)

    def _resend(self) -> None:
        if time.monotonic() >= self._next_resend:
            now = datetime.now(UTC)
            while self._firing and self._firing[0][1]["endsAt"] <= now:
                self._firing.popleft()
            if self._firing:
                self._post([alert for _, alert in self._firing])
            self._next_resend = time.monotonic() + RESEND_SECONDS

    def _paged_by_rule(self) -> tuple[str, ...]:
        """The stores that Prometheus has raised the alert for. In doubt, none: better twice."""
        matchers = [("filter", f'alertname="{ALERT_NAME}"'), ("filter", 'source="rule"')]
        query = [*matchers, ("inhibited", "false"), ("silenced", "false")]
        reply = _first_good(self._cluster.ask(lambda client: client.get(query)))
        try:
            alerts = msgspec.json.decode(reply.body, type=list[_Listed]) if reply.ok else []
        except msgspec.DecodeError:
            return ()
        # Another host's alert for the same store is about another bypass.
        own = (alert.labels for alert in alerts if alert.labels.get("host") == self._labels["host"])
        return tuple(labels.get("store", "") for labels in own)

    def _taken(self, findings: list[Finding], paged: tuple[str, ...]) -> None:
        with self._lock:
            del self._waiting[: len(findings)]
            self._per_store -= Counter(finding.store or "" for finding in findings)
            for store, latest in self._latest.items():
                if store in self._per_store:  # More came during the push.
                    self._metrics.push_covers.raise_to((store,), latest)
                elif label_value(store) not in paged:  # A cover could end the rule's page unsent.
                    self._cover(store, latest)
            pushed = findings[-1].time
            self.position = pushed if self._waiting else max([pushed, *self._latest.values()])
            self._latest = {s: at for s, at in self._latest.items() if s in self._per_store}
            self._backoff.reset()

    def _cover(self, store: str, until: float) -> None:
        self._metrics.push_covers.raise_to((store,), until)
        self._metrics.push_taken.raise_to((store,), until)

    def _failed(self, why: str) -> float:
        """Note that a push failed, and return the seconds to wait before the next."""
        with self._lock:
            pause = self._backoff.fail()
            for store in self._latest:  # Hand the page back to Prometheus.
                self._metrics.push_covers.set((store,), 0)
        message = f"Alertmanager did not take an alert, and will be tried again: {why}"
        self._reporter.notice("push_failed", message)
        return pause

    def _bypass(self, finding: Finding, already_paged: bool) -> Alert:
        labels = self._labels | {"alertname": ALERT_NAME, "finding": finding.id}
        if already_paged:
            labels["severity"] = "ticket"
        summary = f"Bypass write to the read_only store {label_value(finding.store or '')}"
        return self._alert(finding, labels, {"summary": summary, "scope": "local copy only"})

    def _store_page(self, finding: Finding) -> Alert:
        alert = ALERTS[finding.rule]
        labels = self._store_labels | {"alertname": alert.name}
        if finding.fingerprint:  # Another secret is news. Another refused session is not.
            labels["finding"] = finding.id
        summary = alert.summary.replace("{{ $labels.store }}", label_value(finding.store or ""))
        return self._alert(finding, labels, {"summary": summary})

    def _alert(self, finding: Finding, labels: dict[str, str], heading: dict[str, str]) -> Alert:
        annotations = heading | {
            "hosts": finding.host or self._labels["host"],  # At a hub, the sandbox.
            "description": finding.message,
            "path": finding.path,
            "session_id": finding.session_id,
            "tool": finding.tool,
            "tool_call_id": finding.tool_call_id,
            "candidates": ", ".join(c.tool_call_id or c.span_id for c in finding.candidates),
            "details": f"sidewatch findings {finding.id}",
            "remedies": "; ".join(remedy.command for remedy in remedies(finding)),
            "runbook_url": runbook_url(labels["alertname"], self._runbook_base),
        }
        return {
            "labels": labels | {"source": "push", "store": label_value(finding.store or "")},
            "annotations": {name: printable(text) for name, text in annotations.items() if text},
            "startsAt": datetime.fromtimestamp(min(finding.time, time.time()), UTC),
            "endsAt": datetime.fromtimestamp(time.time() + ALERT_SECONDS, UTC),
        }


def _later(alerts: list[Alert], seconds: float) -> list[Alert]:
    shift = timedelta(seconds=seconds)
    return [each | {end: each[end] + shift for end in ("startsAt", "endsAt")} for each in alerts]


def _first_good(replies: Iterator[Reply]) -> Reply:
    failures = []
    for reply in replies:
        if reply.ok:
            return reply
        failures.append(reply.detail)
    return Reply(None, "; ".join(failures))


class _Listed(msgspec.Struct):
    labels: dict[str, str]
