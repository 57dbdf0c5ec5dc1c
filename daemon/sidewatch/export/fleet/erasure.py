"""Remove content from the fleet's database, as its owner."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sidewatch.errors import SidewatchError
from sidewatch.export.fleet import connection
from sidewatch.journal.erasure import Body, RewriteBody, RewritePayload, Storage, StoredCopy

LOCK_SECONDS = 30
ROUNDS = 3
"""How often to go through a table, for the rows that a sidecar changed meanwhile."""
_WITH_HISTORY = ("runs", "findings", "changes", "mounts")
"""An update of one of these leaves the row as it was in `earlier_versions`."""
_TABLES = ("acks", *_WITH_HISTORY, "earlier_versions")
"""In this order, no update by a sidecar can put a row into a table that has been gone through."""


class FleetStorage(Storage):
    """The fleet's database, opened for a purge.

    Sidecars may go on sending. They wait only while a table is changed or written anew.
    """

    place = "the fleet's database"

    def __init__(self, url: str) -> None:
        with connection.explained():
            self._db = connection.connect(connection.parse(url))
        self._to_compact: set[str] = set()
        """Each table gone through, changed or not: updates and retention leave dead rows too."""
        owner = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = %s::regclass"
        try:
            if not self._run(owner, "sidewatch.mounts").fetchone()[0]:
                raise SidewatchError(
                    "only the owner can erase from the fleet's database; give --fleet the URL that"
                    " `sidewatch fleet init` was given"
                )
            self._run(f"SET lock_timeout = '{LOCK_SECONDS}s'")
        except SidewatchError:
            self.close()
            raise

    def bodies(self) -> Iterator[tuple[str, Body]]:
        for table in _TABLES:
            for _, kind, body in self._records(table):
                yield kind, body

    def copies(self) -> Iterator[StoredCopy]:
        query = "SELECT encode(sha256, 'hex'), store, data FROM sidewatch.copies"
        return (StoredCopy(*row) for row in self._stream(query))

    def payloads(self) -> Iterator[bytes]:
        return (payload for [payload] in self._stream("SELECT payload FROM sidewatch.spans"))

    def rewrite_bodies(self, rewrite: RewriteBody) -> None:
        self._to_compact.update(_TABLES)
        for table in _TABLES:
            for _ in range(ROUNDS):
                if not self._rewrite_table(table, rewrite):
                    break
            else:
                raise SidewatchError(
                    f"a host keeps sending the fleet such {table}; purge there, and run this again"
                )

    def rewrite_payloads(self, rewrite: RewritePayload) -> None:
        self._to_compact.add("spans")
        row = "sidewatch.spans WHERE trace_id = %s AND digest"
        for trace_id, digest, payload in self._stream(
            "SELECT trace_id, digest, payload FROM sidewatch.spans"
        ):
            if not (new := rewrite(payload)):
                continue
            if self._run(f"SELECT FROM {row} = sha256(%s)", trace_id, new[0]).rowcount:
                self._run(f"DELETE FROM {row} = %s", trace_id, digest)
            else:
                update = "UPDATE sidewatch.spans SET payload = %s WHERE trace_id = %s AND digest"
                self._run(f"{update} = %s", new[0], trace_id, digest)

    def erase_copies(self, hashes: Collection[str]) -> int:
        return self._delete("copies", "sha256 = ANY (%s)", list(map(bytes.fromhex, hashes)))

    def hand_over_copies(self, stores: Mapping[str, str]) -> None:
        update = "UPDATE sidewatch.copies SET store = %s WHERE sha256 = %s"
        for sha256, store in stores.items():
            self._run(update, store, bytes.fromhex(sha256))

    def erase_history(self, keys: Collection[str]) -> None:
        self._delete("growth", "store = ANY (%s)", list(keys))

    def erase_spans(self) -> int:
        return self._delete("spans", "true")

    def compact(self) -> None:
        """Write the tables anew, and their statistics, which quote the commonest values."""
        if not (tables := ", ".join(f"sidewatch.{table}" for table in sorted(self._to_compact))):
            return
        try:
            self._run(vacuum := f"VACUUM (FULL, ANALYZE) {tables}")
        except SidewatchError as error:
            raise SidewatchError(
                f"{error}. The rows are gone, but their bytes are not. As the owner, run: {vacuum}"
            ) from error

    def close(self) -> None:
        self._db.close()

    def _rewrite_table(self, table: str, rewrite: RewriteBody) -> bool:
        """Change the rows that need it, and return whether there were any."""
        changed = [
            (place, body, new)
            for place, kind, body in self._records(table)
            if (new := rewrite(kind, body)) != body
        ]
        if not changed:
            return False
        row = "WHERE ctid = %s::tid AND body = %s::jsonb"
        with connection.explained(), self._db.transaction():
            if table in _WITH_HISTORY:
                self._run(f"ALTER TABLE sidewatch.{table} DISABLE TRIGGER later")
            for place, body, new in changed:
                if new is None:
                    self._run(f"DELETE FROM sidewatch.{table} {row}", place, json.dumps(body))
                else:
                    update = f"UPDATE sidewatch.{table} SET body = %s::jsonb {row}"
                    self._run(update, json.dumps(new), place, json.dumps(body))
            if table in _WITH_HISTORY:
                self._run(f"ALTER TABLE sidewatch.{table} ENABLE TRIGGER later")
        return True

    def _records(self, table: str) -> Iterator[tuple[Any, ...]]:
        """Yield each row's place in its table, its kind, and its body."""
        kind = "kind" if table == "earlier_versions" else f"'{table}'"
        return self._stream(f"SELECT ctid::text, {kind}, body FROM sidewatch.{table}")

    def _delete(self, table: str, where: str, *values: object) -> int:
        self._to_compact.add(table)
        return int(self._run(f"DELETE FROM sidewatch.{table} WHERE {where}", *values).rowcount)

    def _stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        with connection.explained(), self._db.transaction(), self._db.cursor("rows") as cursor:
            yield from cursor.execute(query.encode())

    def _run(self, query: str, *values: object) -> Any:
        with connection.explained():
            return self._db.execute(query.encode(), values or None)
