"""The state of the stores, as metrics and as warnings of little room."""

import time
from collections import Counter
from typing import get_args

import structlog
from msgspec.structs import astuple

from sidewatch.findings.records import Operation
from sidewatch.findings.rules.read_only import BYPASS_WRITE, UNVERIFIED_WRITE
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.roots import Roots
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores import limits
from sidewatch.stores.files import Problem
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal

log = structlog.get_logger()

TREND_SECONDS = 600
WARN_AGAIN_SECONDS = 3600


class Gauges:
    def __init__(self, metrics: Catalog, journal: StoreJournal) -> None:
        self._metrics, self._journal = metrics, journal
        self._trends: dict[str, float | None] = {}
        self._trends_at = self._warned_at = time.monotonic()
        self._warned: set[tuple[str, str]] = set()
        self._shown: object = None

    def publish(self, roots: Roots, unwatched: list[str], now: float) -> None:
        mounts = roots.mounts
        blind = [(m.record.store, reason) for m in mounts for reason in sorted(m.blind_spots())]
        blind += [(store, "outside_root") for store in unwatched]
        blind += [("_overflow", "too_many_stores")] * bool(roots.skipped)
        state = [
            (astuple(m.record), m.state.diverged, +m.state.problems, m.scanner.completed_at)
            for m in mounts
        ]
        # Rebuilding every series is most of what an idle daemon would otherwise do.
        if self._shown == (shown := (state, blind, dict(roots.states), now // 60)):
            return
        self._shown = shown
        metrics, states = self._metrics, Counter(roots.states.values())
        metrics.roots.replace(((s,), states[s]) for s in ("watched", "missing", "unreadable"))
        metrics.blind.replace((labels, 1) for labels in blind)
        records = [mount.record for mount in mounts]
        metrics.store_info.replace(((r.store, r.access, r.evidence), 1) for r in records)
        metrics.stuck.replace(((r.store,), bool(r.stuck)) for r in records)
        metrics.forget_stores({record.store for record in records})
        # No figures at all for a store that was not read in full, sooner than "0 files".
        read = [m for m in mounts if m.record.scanned and "unreadable" not in m.blind_spots()]
        self._sizes(read)
        self._room(read, now)

    def _sizes(self, mounts: list[Mount]) -> None:
        metrics = self._metrics
        metrics.files.replace(((m.record.store,), m.record.files) for m in mounts)
        metrics.bytes.replace(((m.record.store,), m.record.bytes) for m in mounts)
        metrics.largest_file.replace(((m.record.store,), m.record.largest) for m in mounts)
        metrics.last_scan.replace(((m.record.store,), m.scanner.completed_at) for m in mounts)
        guarded = [mount for mount in mounts if mount.is_read_only]
        metrics.diverged.replace(((m.record.store,), m.state.diverged) for m in guarded)
        metrics.unsyncable.replace(
            ((mount.record.store, problem), mount.state.problems[problem])
            for mount in mounts
            if not mount.is_read_only
            for problem in get_args(Problem)
            if problem != "not_uploaded"  # That is known only at teardown.
        )
        for mount in guarded:
            for operation in get_args(Operation):
                for metric in filter(None, (BYPASS_WRITE.counter, UNVERIFIED_WRITE.counter)):
                    metrics.counters[metric].add((mount.record.store, operation), 0)

    def _room(self, mounts: list[Mount], now: float) -> None:
        if now - self._trends_at > TREND_SECONDS:
            self._trends, self._trends_at = {}, now
        if now - self._warned_at > WARN_AGAIN_SECONDS:
            self._warned, self._warned_at = set(), now
        ratios, time_left, fullest = [], [], 0
        per_root = Counter(mount.record.root for mount in mounts)
        for mount in mounts:
            record, settings = mount.record, mount.settings
            uses = {"files": (record.files, settings.max_files)}
            uses["file_bytes"] = record.largest, settings.max_file_bytes
            if record.session_stores:
                uses["instructions"] = record.instructions, limits.MAX_INSTRUCTIONS
            for limit, (used, allowed) in uses.items():
                ratios.append(((record.store, limit), used / allowed))
                if limit != "file_bytes" and used >= allowed * limits.NEAR:
                    unit = "files" if limit == "files" else "characters of instructions"
                    self._warn(
                        record.store, limit, f"{record.store} has {used:,} of {allowed:,} {unit}."
                    )
            fullest = max(fullest, record.session_stores or per_root[record.root])
            if record.session_stores >= limits.MAX_STORES:
                message = (
                    f"Session {record.session_id} has all {limits.MAX_STORES} stores it can take."
                )
                self._warn("", "stores", message)
            if (
                days := limits.days_left(record.files, settings.max_files, self._trend(record))
            ) is not None:
                time_left.append(((record.store,), days * 86_400))
        self._metrics.limit_ratio.replace(ratios)
        self._metrics.time_until_full.replace(time_left)
        self._metrics.stores_ratio.set((), fullest / limits.MAX_STORES)

    def _trend(self, record: MountRecord) -> float | None:
        key = record.history_key
        if key not in self._trends:
            history = self._journal.growth(key, limits.GROWTH_WINDOW_HOURS)
            self._trends[key] = limits.files_per_day([(hour, files) for hour, files, _ in history])
        return self._trends[key]

    def _warn(self, store: str, limit: str, message: str) -> None:
        if (store, limit) not in self._warned:
            self._warned.add((store, limit))
            log.warning(
                "limit_near", message=message, limit=limit, **({"store": store} if store else {})
            )
