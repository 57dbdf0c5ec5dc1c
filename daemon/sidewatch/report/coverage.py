"""What is being watched now, so that an empty report is not taken for a healthy one."""

import glob
import math
import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.config.tables import Address
from sidewatch.doctor import running
from sidewatch.journal.archive import Archive, daemon_runs
from sidewatch.journal.queries import Records
from sidewatch.memory.mounts.roots import expand
from sidewatch.report import charts
from sidewatch.review.narrowed import Narrowed, OneStore
from sidewatch.review.survey import StoreFacts, Survey, of_fleet
from sidewatch.stores import limits
from sidewatch.text import from_path

SOON_DAYS = 7


class CoveredStore(NamedTuple):
    """One store as the report shows it: its facts, its growth, and whether it is watched."""

    facts: StoreFacts
    growth: charts.Growth | None
    blind: list[str]
    """The daemon's own reasons for not seeing all of it."""
    in_use: bool
    """Mounted now, or at some time in the period."""
    may_be_unseen: bool
    """Whether the report's user cannot read the store, and no daemon says it is watched."""

    @property
    def is_filling(self) -> bool:
        days = self.facts.days_left
        return self.facts.fill >= limits.NEAR or (days is not None and days < SOON_DAYS)

    @property
    def is_unwatched(self) -> bool:
        return self.facts.mounted and not self.facts.evidence

    @property
    def is_troubled(self) -> bool:
        facts = self.facts
        is_unseen = self.blind or self.may_be_unseen or self.is_unwatched
        is_unguarded = self.in_use and facts.access == "unknown"
        return bool(is_unseen or is_unguarded or self.is_filling or facts.at_risk or facts.stuck)


class Coverage(msgspec.Struct, kw_only=True):
    """Whether the daemon runs, and which roots and stores it can see."""

    daemon_runs: bool
    is_fleet: bool = False
    """Then no daemon is asked and no folder is read."""
    daemon_fault: str | None = None
    daemon_answered: bool = False
    blind: dict[str, list[str]] = {}
    """The reasons for which each store is not fully seen, even one outside `stores`."""
    missing_roots: list[str] = []
    unreadable_roots: list[str] = []
    stores: list[CoveredStore] = []
    """The stores, with those in trouble first."""

    @property
    def in_use(self) -> list[CoveredStore]:
        return [store for store in self.stores if store.in_use]

    def sort_stores(self, with_findings: Container[str | None]) -> None:
        """Put first the stores that need attention, and then those that will be full soonest."""

        def urgency(store: CoveredStore) -> tuple[bool, float, bool, str]:
            facts = store.facts
            is_fine = not (store.is_troubled or facts.store in with_findings)
            days = math.inf if facts.forecast_days is None else facts.forecast_days
            return is_fine, days, not facts.mounted, facts.store

        self.stores.sort(key=urgency)


def check(settings: Settings, records: Records, since: float) -> Coverage:
    whole = records.whole if isinstance(records, Narrowed) else records
    if not isinstance(whole, Archive):
        stores = _as_recorded(settings, records, since)
        coverage = Coverage(daemon_runs=True, is_fleet=True, stores=stores)
    else:
        coverage = _of_this_host(settings, whole, since)
        if isinstance(records, Narrowed):
            _leave_out_others(coverage, settings, records, since)
    return coverage


def _as_recorded(settings: Settings, records: Records, since: float) -> list[CoveredStore]:
    """Return each store as its last mount was recorded, without reading its folder."""
    stores = []
    for facts in of_fleet(settings.memory, records):
        history = records.growth(facts.store_id or facts.store, limits.GROWTH_WINDOW_HOURS)
        stores.append(_store(facts, history, since, daemon_answered=False, blind=[]))
    return stores


def _leave_out_others(
    coverage: Coverage, settings: Settings, records: Narrowed, since: float
) -> None:
    """Keep the subject's stores alone, and no root, since its path may name a customer."""
    if isinstance(records, OneStore):
        stores = [s for s in coverage.stores if records.is_named(s.facts.store, s.facts.store_id)]
    else:  # What is in a session's folders now may be a later session's.
        stores = _as_recorded(settings, records, since)
    mounted = {store.facts.store for store in stores if store.facts.mounted}
    coverage.stores, coverage.missing_roots, coverage.unreadable_roots = stores, [], []
    coverage.blind = {name: why for name, why in coverage.blind.items() if name in mounted}


def _store(
    facts: StoreFacts,
    history: list[tuple[int, int, int]],
    since: float,
    *,
    daemon_answered: bool,
    blind: list[str],
) -> CoveredStore:
    """Return a store's entry in the report: its growth, its use, and whether it is fully seen.

    `blind` lists the reasons that the running daemon gave for not seeing all of the store.
    """
    is_watched = daemon_answered and bool(facts.evidence)
    return CoveredStore(
        facts,
        charts.growth(history, facts.max_files),
        blind,
        in_use=facts.mounted or (facts.last_seen or 0) >= since,
        may_be_unseen=bool(facts.unreadable) and not is_watched,
    )


def _of_this_host(settings: Settings, archive: Archive, since: float) -> Coverage:
    coverage = Coverage(daemon_runs=bool(daemon_runs(Path(settings.state_dir))))
    states: dict[str, str] = {}
    # With port 0 the daemon chose its own, and cannot be asked.
    if coverage.daemon_runs and Address.parse("metrics.listen", settings.metrics.listen).port:
        states = _ask_daemon(coverage, settings)
    survey = Survey(settings.memory, archive.memory, coverage.daemon_runs)
    for facts in survey.stores():
        history, blind = survey.history(facts), coverage.blind.get(facts.store, [])
        coverage.stores.append(
            _store(facts, history, since, daemon_answered=coverage.daemon_answered, blind=blind)
        )
    # The daemon may read by a capability that this command lacks, so its word comes first.
    watched = {path for path in states if states[path] == "watched"}
    unreadable = {path for path in states if states[path] == "unreadable"}
    unreadable |= set(map(from_path, survey.unreadable_roots)) - watched
    coverage.unreadable_roots = sorted(unreadable)
    roots = [path for path in states or expand(settings.memory.roots)[0] if path not in watched]
    # A glob that matches nothing is a host between sessions.
    absent = [path for path in roots if not (os.path.isdir(path) or glob.has_magic(path))]
    coverage.missing_roots = [path for path in map(from_path, absent) if path not in unreadable]
    return coverage


def _ask_daemon(coverage: Coverage, settings: Settings) -> dict[str, str]:
    """Ask the running daemon what it cannot see, and add that to `coverage`. No journal has it.

    Returns each memory root's state: watched, missing or unreadable. Empty if there is no answer.
    """
    daemon = running.find(settings)
    if daemon.report is None:
        coverage.daemon_fault = daemon.state.message
        return {}
    coverage.daemon_answered = True
    for labels in daemon.report.labels("memory_blind"):
        coverage.blind.setdefault(labels["store"], []).append(labels["reason"])
    return daemon.report.roots
