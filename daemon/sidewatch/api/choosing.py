"""Which of a store's secrets a scrub takes: those asked for, and none that was accepted."""

import contextlib
from collections.abc import Callable, Collection
from pathlib import Path

from sidewatch.api.records import Store
from sidewatch.api.scanning import Secret
from sidewatch.config import credentials, fingerprints
from sidewatch.config.settings import Settings
from sidewatch.content import Match
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding, stable_id
from sidewatch.journal import acks, tables
from sidewatch.journal.database import NoJournal
from sidewatch.journal.memory import MemoryReader


def chosen(
    store: Store, secrets: list[Secret], kinds: Collection[str], places: Collection[str]
) -> list[Secret]:
    """The secrets at `places` and of `kinds`. Either may be empty, and then allows all."""
    if places:
        secrets = list(dict.fromkeys(_at(store, secrets, place) for place in places))
    of_kind = [secret for secret in secrets if not kinds or secret.match.kind in kinds]
    if secrets and not of_kind:
        held = ", ".join(sorted({secret.match.kind for secret in secrets}))
        raise SidewatchError(f"{store} holds no {' or '.join(kinds)}, but it holds: {held}")
    return of_kind


def _at(store: Store, secrets: list[Secret], place: str) -> Secret:
    """The one secret at a place. A finding's place does not say which of several on a line."""
    found = {s: p for s in secrets for p in s.places if place in (p, p.rpartition(".")[0])}
    if not found:
        raise SidewatchError(
            f"{store} has no secret at {place}. It was scrubbed already, or the worker did not"
            " upload that version of the file. Run this without --only and --yes to list the"
            " secrets that the store holds, each with its place"
        )
    if len(found) > 1:
        listed = " or ".join(sorted(found.values()))
        raise SidewatchError(f"that line has several secrets; from left to right, give {listed}")
    return next(iter(found))


def acceptance(settings: Settings, store: Store) -> Callable[[Match], bool]:
    """Tells whether a match was accepted, with `ack` on this host or in `content.accepted`."""
    marks = acks.read(Path(settings.state_dir)).values()
    ids = {*settings.content.accepted, *(mark.id for mark in marks if mark.for_good)}
    if not ids:
        return lambda _: False
    keys = [fingerprints.load(settings)]
    # At a hub the findings are its sandboxes', whose key is made of the token.
    with contextlib.suppress(SidewatchError):
        if token := credentials.receiver_token(settings.otlp):
            keys.append(fingerprints.Fingerprints(fingerprints.key_of_sandboxes(token.encode())))
    of_findings = _fingerprints(Path(settings.state_dir), store, ids)

    def is_accepted(match: Match) -> bool:
        own = {key.of(match.fingerprint(b"")) for key in keys}
        # A mark outlasts its finding, whose id is usually made of the store and the fingerprint.
        usual_ids = (stable_id(name, fingerprint) for name in store.names for fingerprint in own)
        return not (own.isdisjoint(of_findings) and ids.isdisjoint(usual_ids))

    return is_accepted


def _fingerprints(state_dir: Path, store: Store, finding_ids: set[str]) -> set[str | None]:
    """The fingerprints of these findings, where the journal has them and they name the store."""
    try:
        journal = MemoryReader.open(state_dir, leave_no_files=True)
    except NoJournal:
        return set()
    query = "SELECT body FROM findings WHERE id = ?"
    with contextlib.closing(journal):
        found = (
            f for each in finding_ids for f in tables.records(journal.db, Finding, query, each)
        )
        return {f.fingerprint for f in found if (f.store_id or f.store) in store.names}
