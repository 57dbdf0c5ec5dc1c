"""Erase one customer from a journal and a fleet's database: content, paths and names."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sidewatch.config.settings import Settings
from sidewatch.journal import purges
from sidewatch.journal.archive import Archive, daemon_runs
from sidewatch.journal.erasure import Body, JournalStorage, Storage
from sidewatch.metrics.families import label_value
from sidewatch.otlp.reader import Reader
from sidewatch.pipeline import linking
from sidewatch.review.customer import Customer
from sidewatch.review.customer_spans import CustomerSpans
from sidewatch.review.customer_texts import CustomerTexts
from sidewatch.review.mentions import Mentions
from sidewatch.review.purging import Erased, erase_copies, without_error_texts
from sidewatch.stores import versions
from sidewatch.text import plural
from sidewatch.traces import convention

_FREE_TEXT = (
    *("message", "reason", "command", "note", "cause", "error_texts", "mount_failure"),
    *("task_id", "task_kind", "agent", "service", "store_ids"),
)
"""The fields, at any depth of a record, whose text may name or quote a customer."""

SETTLE_SECONDS = 15.0
"""How long to wait for the daemon to close the customer's last runs, and pass on their findings."""


class PurgeResult(NamedTuple):
    """What the purge of a customer has erased, and what it had to leave."""

    erased: list[Erased]
    """What was erased from each storage."""
    left: list[str]
    """What needs a second run, each as a sentence."""
    shared_sessions: set[str]
    naming_copies: int


def purge_customer(
    settings: Settings, storages: Sequence[Storage], customer: Customer, lost_files: bool
) -> PurgeResult:
    """Erase from the journal, have its daemon forget, and only then erase from the fleet.

    In that order, nothing that the daemon had yet to send reaches the fleet afterwards.
    """
    state, erased, left = Path(settings.state_dir), [], []
    purge = CustomerPurge(settings, customer, storages, lost_files)
    if isinstance(storages[0], JournalStorage):
        open_runs = 0 if customer.live_mounts else _open_runs(state, purge.spans)
        left += [
            f"{mount.root}/{mount.store}, which is still mounted: run this again when the daemon"
            " has seen its session end"
            for mount in customer.live_mounts.values()
        ]
        if open_runs:
            left.append(f"{plural(open_runs, 'open run')}: run this again once they have closed")
        if daemon_runs(state):  # Again, for what it has saved meanwhile.
            customer = Customer(storages, customer.name, customer.prefix)
            purge = CustomerPurge(settings, customer, storages, lost_files)
        if not customer.prefix:
            purges.remember(state, customer.folders | customer.store_ids | customer.display_names)
    for storage in storages:
        erased.append(purge.erase(storage, keep_mounts=bool(left)))
        is_watched = isinstance(storage, JournalStorage) and daemon_runs(state)
        if is_watched and not purges.ask_daemon(state, _to_forget(customer)):
            left.append("the daemon's metrics and queues, as it did not answer: restart it")
        storage.compact()
    return PurgeResult(erased, left, purge.spans.shared_sessions, purge.naming_copies)


def _open_runs(state: Path, spans: CustomerSpans) -> int:
    """Wait until the daemon has saved what it has of the customer. Returns the open runs."""
    deadline = time.monotonic() + SETTLE_SECONDS
    with contextlib.closing(Archive(state)) as archive:
        last_finding = archive.memory.last_finding()
        while True:
            count = sum(spans.served_customer(trace.hex()) for trace in archive.open_traces())
            is_passed_on = archive.spans.cursors().get(linking.CURSOR, 0) >= last_finding
            if not daemon_runs(state):
                return 0  # Its next start reads them from the journal.
            if (is_passed_on and not count) or time.monotonic() > deadline:
                return count
            time.sleep(0.1)


def _to_forget(customer: Customer) -> purges.Forget:
    folders = set() if customer.prefix else customer.folders - customer.shared_folders
    return purges.Forget(
        stores=frozenset(purges.digest(label_value(folder)) for folder in folders),
        findings=frozenset(customer.own.ids),
    )


class CustomerPurge:
    """Erases one customer. Their findings, changes and mounts go; runs stay, without names."""

    def __init__(
        self, settings: Settings, customer: Customer, storages: Sequence[Storage], lost_files: bool
    ) -> None:
        """With `lost_files`, the only copy of a file that never reached the server goes too."""
        self._customer, self._lost_files = customer, lost_files
        self._texts = CustomerTexts(customer, storages)
        reader = Reader(convention.load(settings.conventions))
        self.spans = CustomerSpans(customer, self._texts, reader, storages)
        self.naming_copies = 0
        """How many of others' notes name the customer."""

    def erase(self, storage: Storage, keep_mounts: bool) -> Erased:
        """Erase in an order that lets a second run find what an interrupted one has left.

        `keep_mounts` is for a purge that is known to need a second run.
        """
        customer, spans_before = self._customer, self.spans.changed
        storage.rewrite_payloads(self.spans.rewrite)
        copies = erase_copies(storage, self._sort_copies(storage), self._lost_files)
        kept = {finding.id for finding in copies.kept}
        deleted: set[tuple[str, str]] = set()

        def rewrite(table: str, record: Body) -> Body | None:
            key = record.get("id", "")
            if key in kept or (table == "mounts" and (keep_mounts or kept) and not customer.prefix):
                return record
            if key in customer.own.ids and table == "acks":
                return None
            if customer.owns(record):
                deleted.add((table, key))
                return None
            return self._without_customer(table, record)

        if not customer.prefix:
            storage.erase_history(customer.store_ids | (customer.folders - customer.shared_folders))
        storage.rewrite_bodies(rewrite)
        return Erased(copies, self.spans.changed - spans_before, len(deleted))

    def _sort_copies(self, storage: Storage) -> set[str]:
        """Return the copies to erase. One that somebody else has too is filed under their store."""
        customer, chosen, handed_over = self._customer, set(), {}
        own_folders = customer.folders - customer.shared_folders
        for sha256, store, data in storage.copies():
            key = versions.short(sha256)
            other_store = customer.others.contents.get(key)
            if other_store is None and store not in customer.folders:
                other_store = store
            # A copy in the store that no record names may be anybody's, and no command shows it.
            if other_store is None and (key in customer.own.contents or store in own_folders):
                chosen.add(sha256)
                continue
            self.naming_copies += self._texts.in_others.are_in(data.decode(errors="replace"))
            if other_store and store in own_folders and other_store != store:
                handed_over[sha256] = other_store
        storage.hand_over_copies(handed_over)
        return chosen

    def _without_customer(self, table: str, record: Body) -> Body:
        customer, session = self._customer, record.get("session_id") or record.get("trace_id")
        mentions = self.spans.mentions_in(session)
        if customer.is_in_store(record):
            record = self._without_paths(record)
        is_nearby = "store" in record and mentions is not self._texts.anywhere
        if table == "acks" or customer.is_in_store(record) or is_nearby:
            mentions = self._texts.in_others
        elif self.spans.is_customers_alone(session):
            record = without_error_texts(record)
            if table == "findings":  # One about a span may quote a value of it.
                record["message"] = f"The text of this {record['rule']} finding was purged."
        cleaned: Body = _cleaned(record, mentions, is_free=False)
        return cleaned

    def _without_paths(self, record: Body) -> Body:
        """Return a shared store's record without the customer's files among its paths."""
        if not any(map(self._customer.has_path, record.get("paths", ()))):
            return record
        others = [path for path in record["paths"] if not self._customer.has_path(path)]
        record = record | {"paths": others}
        if "path" in record and self._customer.has_path(record["path"]):
            record["path"] = others[0]
        return record


def _cleaned(value: Any, mentions: Mentions, is_free: bool) -> Any:
    """Return a JSON value without the mentions in its free text."""
    match value:
        case str() if is_free:
            return mentions.without(value)
        case list():
            return [_cleaned(item, mentions, is_free) for item in value]
        case dict():
            cleaned = {}
            for key, item in value.items():
                is_counted_text = is_free and isinstance(item, int)
                is_code = is_free and key == "reason"
                cleaned[mentions.without(key) if is_counted_text else key] = _cleaned(
                    item, mentions, not is_code and (is_free or key in _FREE_TEXT)
                )
            return cleaned
    return value
