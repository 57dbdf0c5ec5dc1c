"""The state of the stores, as metrics and as warnings of little room.

The memory thread leaves a view of each mount that changed. A scrape makes the series from them,
so that a write costs the same among any number of mounts.
"""

import threading
import time
from collections import Counter
from typing import NamedTuple, get_args

import msgspec
import structlog

from sidewatch.findings.records import Operation
from sidewatch.findings.rules.read_only import BYPASS_WRITE, UNVERIFIED_WRITE
from sidewatch.memory.mounts.watch import Watch
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores import limits
from sidewatch.stores.files import Problem
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal

log = structlog.get_logger()

TREND_SECONDS = 600
WARN_AGAIN_SECONDS = 3600
_TOLD_OTHERWISE = ("not_uploaded", "conflict")
_LASTING_PROBLEMS = [each for each in get_args(Problem) if each not in _TOLD_OTHERWISE]


class _View(NamedTuple):
    record: MountRecord
    blind: set[str]
    diverged: int
    problems: Counter[Problem]
    scanned_at: float
    uses: dict[str, tuple[int, int]]
    """What is used and what is allowed, for each limit."""
    days_left: float | None

    @property
    def is_read(self) -> bool:
        """No figures at all for a store that was not read in full, sooner than "0 files"."""
        return self.record.scanned and "unreadable" not in self.blind


class Host(NamedTuple):
    """What is true of the daemon as a whole."""

    roots: dict[str, str] = {}
    has_skipped: bool = False
    hooks: int = 0
    has_old_hook: bool = False


class Gauges:
    """Keeps the latest view of each mount, and makes the stores' series when they are scraped."""

    def __init__(self, metrics: Catalog, journal: StoreJournal) -> None:
        self._metrics, self._journal = metrics, journal
        self._views: dict[str, _View] = {}
        self._unpublished: dict[str, _View | None] = {}
        self._host = Host()
        self._lock, self._is_stale = threading.Lock(), True
        self._trends: dict[str, float | None] = {}
        self._trends_at = self._warned_at = time.monotonic()
        self._warned: set[tuple[str, str]] = set()
        metrics.before_scrape.append(self._make_series)

    @property
    def has_news(self) -> bool:
        return bool(self._unpublished)

    def note(self, mount: Mount, watch: Watch | None) -> None:
        record, settings = msgspec.structs.replace(mount.record), mount.trail.settings
        if record.ended:
            self._unpublished[record.id] = None
            return
        uses = {"files": (record.files, settings.max_files)}
        uses["file_bytes"] = record.largest, settings.max_file_bytes
        if record.session_stores:
            uses["instructions"] = record.instructions, limits.MAX_INSTRUCTIONS
        days_left = limits.days_left(record.files, settings.max_files, self._trend(record))
        ledger, blind = mount.trail.ledger, _blind_spots(mount, watch)
        scanned_at = watch.scanner.completed_at if watch else 0
        view = _View(record, blind, ledger.diverged, +ledger.problems, scanned_at, uses, days_left)
        if view != self._views.get(record.id) or record.id in self._unpublished:
            self._unpublished[record.id] = view

    def publish(self) -> None:
        """Call after a save, so that no metric is ahead of what the commands show."""
        views, self._unpublished = self._unpublished, {}
        for key, view in views.items():
            if view is None:
                self._views.pop(key, None)
                continue
            self._views[key] = view
            if view.is_read:
                self._warn_of_little_room(view)
            if view.is_read and view.record.access == "read_only":
                self._start_counters(view.record.store)
        self._is_stale |= bool(views)

    def publish_host(self, host: Host) -> None:
        if host != self._host:
            self._host, self._is_stale = host, True

    def _make_series(self) -> None:
        with self._lock:
            is_stale, self._is_stale = self._is_stale, False
            views = list(self._views.values())
            self._metrics.forget_stores({view.record.store for view in views})
            if is_stale:
                # Where not all fit, the series go to those that can page.
                views.sort(key=lambda view: view.record.access != "read_only")
                self._states(views)
                self._sizes([view for view in views if view.is_read])

    def _states(self, views: list[_View]) -> None:
        metrics, host, records = self._metrics, self._host, [view.record for view in views]
        blind = [(view.record.store, reason) for view in views for reason in sorted(view.blind)]
        if host.has_old_hook:  # It was refused before it could name its stores.
            stores = [each.store for each in records if each.evidence != "manifest"]
            blind += [(store, "old_hook") for store in stores or ["_unknown"]]
        blind += [("_overflow", "too_many_stores")] * host.has_skipped
        roots = Counter(host.roots.values())
        metrics.roots.replace(((s,), roots[s]) for s in ("watched", "missing", "unreadable"))
        metrics.hook_connections.set((), host.hooks)
        metrics.blind.replace((labels, 1) for labels in blind)
        metrics.store_info.keep_worst(((r.store, r.access, r.evidence), 1) for r in records)
        metrics.stuck.keep_worst(((r.store,), r.needs_clearing) for r in records)
        guards = [((r.store, name), 1) for r in records for name in r.guards_in_force.holding]
        guards += [((r.store, "confine"), 0) for r in records if r.guards.confine == "failed"]
        metrics.guards.keep_worst(guards, worst=min)

    def _sizes(self, views: list[_View]) -> None:
        metrics, records = self._metrics, [view.record for view in views]
        metrics.files.keep_worst(((r.store,), r.files) for r in records)
        metrics.bytes.keep_worst(((r.store,), r.bytes) for r in records)
        metrics.largest_file.keep_worst(((r.store,), r.largest) for r in records)
        scans = [((view.record.store,), view.scanned_at) for view in views if view.scanned_at]
        metrics.last_scan.keep_worst(scans, worst=min)
        read_only = [view for view in views if view.record.access == "read_only"]
        metrics.diverged.keep_worst(((v.record.store,), v.diverged) for v in read_only)
        metrics.unsyncable.keep_worst(
            ((view.record.store, problem), view.problems[problem])
            for view in views
            if view.record.access != "read_only"
            for problem in _LASTING_PROBLEMS
        )
        metrics.limit_ratio.keep_worst(
            ((view.record.store, limit), used / allowed)
            for view in views
            for limit, (used, allowed) in view.uses.items()
        )
        filling = [(v.record.store, v.days_left) for v in views if v.days_left is not None]
        metrics.time_until_full.keep_worst((((s,), d * 86_400) for s, d in filling), worst=min)
        per_root = Counter(record.root for record in records)
        fullest = max((r.session_stores or per_root[r.root] for r in records), default=0)
        metrics.stores_ratio.set((), fullest / limits.MAX_STORES)

    def _start_counters(self, store: str) -> None:
        """A counter must be scraped at zero for its first increase to show."""
        for metric in filter(None, (BYPASS_WRITE.counter, UNVERIFIED_WRITE.counter)):
            for operation in get_args(Operation):
                self._metrics.counters[metric].add((store, operation), 0)

    def _trend(self, record: MountRecord) -> float | None:
        if time.monotonic() - self._trends_at > TREND_SECONDS:
            self._trends, self._trends_at = {}, time.monotonic()
        if (key := record.identity.key) not in self._trends:
            history = self._journal.growth(key, limits.GROWTH_WINDOW_HOURS)
            self._trends[key] = limits.files_per_day([(hour, files) for hour, files, _ in history])
        return self._trends[key]

    def _warn_of_little_room(self, view: _View) -> None:
        record = view.record
        for limit, (used, allowed) in view.uses.items():
            if limit != "file_bytes" and used >= allowed * limits.NEAR:
                unit = "files" if limit == "files" else "characters of instructions"
                message = f"{record.store} has {used:,} of {allowed:,} {unit}. Remove some soon."
                self._warn(record.store, limit, message)
        if record.session_stores >= limits.MAX_STORES:
            message = (
                f"Session {record.session_id} has all {limits.MAX_STORES} stores it can"
                " take. Merge some before it needs another."
            )
            self._warn("", "stores", message)

    def _warn(self, store: str, limit: str, message: str) -> None:
        if time.monotonic() - self._warned_at > WARN_AGAIN_SECONDS:
            self._warned, self._warned_at = set(), time.monotonic()
        if (store, limit) not in self._warned:
            self._warned.add((store, limit))
            log.warning(
                "limit_near", message=message, limit=limit, **({"store": store} if store else {})
            )


def _blind_spots(mount: Mount, watch: Watch | None) -> set[str]:
    """Why less is seen of a mount than should be. A hook that reads the files makes up for much."""
    record, reasons = mount.record, set()
    if watch and not mount.has_comparing_hook:
        reasons = watch.faults()
    elif mount.unseen == "outside_root" and not mount.has_comparing_hook:
        reasons.add("outside_root")
    if mount.has_lost_hook and not record.stuck:
        reasons.add("hook_lost")
    if mount.trail.settings.require == "proof" and record.evidence == "shape":
        reasons.add("weak_evidence")
    return set() if record.is_canary else reasons
