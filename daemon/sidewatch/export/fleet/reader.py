"""The questions of the commands, put to the fleet's database."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
import psycopg

from sidewatch.errors import SidewatchError
from sidewatch.export.fleet import connection
from sidewatch.export.fleet.conditions import Conditions, literal
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.acks import RETIRED, Ack
from sidewatch.journal.queries import Filter, Host, Kind, Records, Slots, Tally, by_key
from sidewatch.journal.shortfall import Shortfall
from sidewatch.stores.mounts import MountRecord, latest_of_each_store
from sidewatch.traces.runs import Run

T = TypeVar("T")

FIRST_ROWS, MOST_ROWS = 64, 4096
ARRIVAL_OVERLAP = "2 minutes"
"""A row shows only when its transaction ends, which is after the time that it was received."""
_BEGIN = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off;"
    " SET LOCAL work_mem = '64MB'; SET LOCAL random_page_cost = 1.1;"
    " SET LOCAL standard_conforming_strings = on"
)
_NOW = "extract(epoch FROM now())::float8"
_RECEIVED = "extract(epoch FROM received)::float8"


class _State(msgspec.Struct):
    """What a sidecar says of itself."""

    stopped: bool = False
    unsent: int = 0
    silent_after: float = 0
    shortfall: Shortfall = Shortfall()
    open_traces: list[str] = []


class FleetRecords(Records):
    """The fleet's database, opened for reading. All of a command's answers are of one moment."""

    is_fleet = True

    def __init__(self, url: str, hosts: str | None = None) -> None:
        self._address = connection.parse(url)
        with connection.explained():
            self._db = connection.connect(self._address)
        self._cursors, self._fetcher = itertools.count(), ThreadPoolExecutor(1)
        self.place = "the fleet's database" + (f", for host {hosts}," if hosts else "")
        try:
            self._run(_BEGIN)
            self._conditions = Conditions(hosts, self._rows)
            self._on_host = self._conditions.on_host
            kept = f"SELECT {_NOW} - keep_days * 86400 FROM sidewatch.settings"
            [(self.kept_since,)] = self._rows(kept)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._fetcher.shutdown()
        self._db.close()

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def runs(self, wanted: Filter) -> Iterator[Run]:
        return self._list("runs", Run, wanted)

    def findings(self, wanted: Filter) -> Iterator[Finding]:
        return self._list("findings", Finding, wanted)

    def changes(self, wanted: Filter) -> Iterator[Change]:
        return self._list("changes", Change, wanted)

    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        return self._list("mounts", MountRecord, wanted)

    def latest_mounts(self) -> list[MountRecord]:
        """Return each store's last mount. One on a lost host ends when that was last seen."""
        query = f"""
            WITH RECURSIVE stores AS (
                SELECT min(store) AS name FROM sidewatch.mounts UNION ALL
                SELECT (SELECT min(store) FROM sidewatch.mounts WHERE store > name) FROM stores
                WHERE name IS NOT NULL)
            SELECT {_BODY} FROM stores, LATERAL (
                SELECT DISTINCT ON (body -> 'store_id') * FROM (
                    SELECT * FROM sidewatch.mounts WHERE store = name AND {self._on_host}
                    ORDER BY time DESC LIMIT 20) recent
                ORDER BY body -> 'store_id', body -> 'updated' DESC NULLS LAST) latest"""
        mounts = latest_of_each_store(self._decoded(MountRecord, self._rows(query)))
        hosts = {host.name: host for host in self.hosts()}
        for mount in mounts:
            if (
                not mount.ended
                and (host := hosts.get(mount.host or ""))
                and host.state != "running"
            ):
                mount.ended = host.last_seen
        return mounts

    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        keys = ", ".join(
            f"to_jsonb(trunc((time - {literal(each.start)}) / {literal(each.seconds)})::bigint)"
            if isinstance(each, Slots)
            else "to_jsonb(host)"
            if each == "host"
            else f"body -> {literal(each)}"
            for each in by
        )
        totals = [f"coalesce(sum((body -> {literal(name)})::float8), 0)" for name in sums]
        columns = ", ".join(filter(None, ["count(*)", "max(time)", keys, *totals]))
        rows = self._rows(
            f"SELECT {columns} FROM sidewatch.{kind} WHERE {self._conditions.where(kind, wanted)}"
            f" GROUP BY {keys or '()'} HAVING count(*) > 0"
        )
        groups = (Tally(row[2 : 2 + len(by)], row[0], row[2 + len(by) :], row[1]) for row in rows)
        return sorted(groups, key=by_key)

    def content(self, sha256: str | None) -> bytes | None:
        if not (start := bytes.fromhex(sha256 or "")):
            return None
        first, last = literal(start), literal(start.ljust(32, b"\xff"))
        # One that has the hash that it claims comes before any that a writer has made up.
        rows = self._rows(
            f"SELECT data FROM sidewatch.copies WHERE sha256 BETWEEN {first} AND {last}"
            " ORDER BY digest = sha256 DESC, received LIMIT 1"
        )
        return bytes(rows[0][0]) if rows else None

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        return self._rows(
            f"SELECT hour, files, bytes FROM sidewatch.growth WHERE store = {literal(store)}"
            f" AND hour > {int(time.time() // 3600 - hours)} ORDER BY hour"
        )

    def payloads(self, *trace_ids: bytes) -> Iterator[bytes]:
        among = ", ".join(map(literal, trace_ids)) or "NULL"
        query = f"SELECT payload FROM sidewatch.spans WHERE trace_id IN ({among}) ORDER BY position"
        return (bytes(payload) for (payload,) in self._rows(query))

    def open_traces(self) -> list[bytes]:
        ids = (each for _, state in self._hosts() for each in state.open_traces)
        return [bytes.fromhex(each) for each in dict.fromkeys(ids) if _is_trace_id(each)]

    def hosts(self) -> list[Host]:
        """The one that was heard from last comes last."""
        return [host for host, _ in self._hosts()]

    def acks(self) -> dict[str, Ack]:
        rows = self._rows("SELECT body::text FROM sidewatch.acks_in_force")
        return {ack.id: ack for ack in self._decoded(Ack, rows)}

    def acknowledge(self, seen: list[Ack]) -> None:
        acks = literal(msgspec.json.encode(seen).decode())
        self._run("COMMIT")
        self._run(f"SELECT sidewatch.acknowledge({acks})")
        self._run(_BEGIN)

    def arrivals(self) -> Iterator[list[str]]:
        """Each `next` also moves the moment that answers come from, or tries to reconnect."""
        query = f"SELECT now(), ARRAY(SELECT id FROM sidewatch.findings WHERE {self._on_host}"

        def since(last: str) -> tuple[str, list[str]]:
            recent = f"received > {last} - interval '{ARRIVAL_OVERLAP}'"
            [(now, ids)] = self._rows(f"{query} AND {recent} ORDER BY time)")
            return literal(now), ids

        (last, ids), new = since("now()"), list[str]()
        while True:
            yield new
            known, new = set(ids), []
            with contextlib.suppress(SidewatchError, psycopg.Error):  # The next question tells.
                if self._db.closed:
                    self._db = connection.connect(self._address)
                self._run(f"ROLLBACK; {_BEGIN}")
                last, ids = since(last)
                new = [each for each in ids if each not in known]

    def _hosts(self) -> Iterator[tuple[Host, _State]]:
        retired = (
            f"SELECT FROM sidewatch.acks WHERE id = {literal(RETIRED)} || host"
            " AND acks.received > hosts.received"
        )
        # A sandbox is no host of its own: its hub answers for it.
        hubs = f"SELECT body ->> 'hub' FROM sidewatch.mounts WHERE {self._on_host}"
        hubs = "NULL" if self._on_host == "true" else hubs
        for name, first, last, now, is_retired, body in self._rows(
            f"SELECT host, first_seen, {_RECEIVED}, {_NOW}, EXISTS ({retired}), body::text"
            f" FROM sidewatch.hosts WHERE {self._on_host} OR host IN ({hubs}) ORDER BY received"
        ):
            state = next(self._decoded(_State, [(body,)]), _State())
            alive = now - last <= state.silent_after
            host = Host(
                name=name,
                state="stopped" if state.stopped else "running" if alive else "silent",
                retired=is_retired and not (alive or state.stopped),
                first_seen=first,
                last_seen=last,
                unsent=state.unsent,
                shortfall=state.shortfall,
            )
            yield host, state

    def _list(self, kind: Kind, record: type[T], wanted: Filter) -> Iterator[T]:
        where = self._conditions.where(kind, wanted)
        # With few matches, the planner must not be tempted to walk all of time for the first.
        few = wanted.id or wanted.trace or wanted.task or wanted.session
        order = f"time{' + 0' if few else ''} DESC, body -> 'position' DESC"
        query = f"SELECT {_BODY} FROM sidewatch.{kind} WHERE {where} ORDER BY {order}"
        cursor, count = f"rows_{next(self._cursors)}", FIRST_ROWS
        self._run(f"DECLARE {cursor} NO SCROLL CURSOR FOR {query}")
        rows = self._rows(f"FETCH {count} FROM {cursor}")
        while len(rows) == count:
            count = min(count * 4, MOST_ROWS)
            fetch = f"FETCH {count} FROM {cursor}"
            # On a long list, the server makes the next rows while these are used.
            ahead = self._fetcher.submit(self._rows, fetch) if count == MOST_ROWS else None
            yield from self._decoded(record, rows)
            rows = ahead.result() if ahead else self._rows(fetch)
        self._run(f"CLOSE {cursor}")
        yield from self._decoded(record, rows)

    def _decoded(self, record: type[T], rows: list[Any]) -> Iterator[T]:
        decode = msgspec.json.Decoder(record).decode
        for (body,) in rows:
            try:
                yield decode(body)
            except msgspec.DecodeError:
                self.unreadable += 1

    def _rows(self, query: str) -> list[Any]:
        return self._run(query).fetchall()

    def _run(self, query: str) -> psycopg.Cursor[tuple[Any, ...]]:
        with connection.explained():
            return self._db.execute(query.encode())


_BODY = "CASE WHEN body ? 'host' THEN body ELSE body || jsonb_build_object('host', host) END::text"
"""A record from before hosts were recorded is its sender's."""


def _is_trace_id(text: str) -> bool:
    return len(text) == 32 and set(text) <= set("0123456789abcdef")
