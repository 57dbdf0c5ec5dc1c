"""What an answer covers and what it may miss, so that an empty one is never a false all-clear."""

import time
from typing import NamedTuple

from sidewatch.journal.queries import Host, Records
from sidewatch.review import words
from sidewatch.text import first_few, plural

BEHIND_RECORDS = 1000
"""A running host is always a few records ahead of the fleet's database."""


class Scope(NamedTuple):
    """The hosts and the period that an answer covers, and the gaps in it."""

    hosts: list[Host]
    covers: str | None
    """A sentence on what is covered. None for a journal, whose host and period the user knows."""
    gaps: list[str]


def scope(records: Records, since: float | None = None, until: float | None = None) -> Scope:
    start = max(since or 0, records.kept_since)
    known = records.hosts()
    # One that fell silent before the period may have gone on working in it, unseen.
    hosts = [
        host
        for host in known
        if not ((host.state == "stopped" or host.retired) and (host.last_seen or start) < start)
        and not (records.is_fleet and (host.first_seen or 0) >= (until or float("inf")))
    ]
    gaps = [*_unsaved(hosts, start), *_unsent(hosts, until)]
    if records.unreadable:
        left_out = plural(records.unreadable, "record")
        gaps.append(f"{left_out} could not be read. Try a newer sidewatch.")
    if not records.is_fleet:
        if not known and records.is_hub():
            gaps.append("No sandbox of that name has told this hub of a store.")
        elif not known:
            gaps.append("This journal has only what that host forwarded. --fleet has all of it.")
        return Scope(hosts, None, gaps)
    names = sorted({host.name for host in hosts})
    if not names:
        gaps.append("No such host has reported in this period, so this answer covers nothing.")
        return Scope(hosts, None, gaps)
    start = max(start, min(host.first_seen or 0 for host in hosts))
    period = f"from {words.moment(start)} to {words.moment(min(until or time.time(), time.time()))}"
    covered = f"{plural(len(names), 'host')} ({first_few(names)})"
    return Scope(hosts, f"This covers {covered} {period}.", gaps)


def of_journal(records: Records, since: float | None, until: float | None) -> list[str]:
    """Return the sentences on what a journal covers, for an answer that reads as all clear.

    A fleet gets none here, since all of its answers say what they cover.
    """
    if records.is_fleet:
        return []
    sentences = []
    for host in records.hosts():
        start = max(since or 0, records.kept_since, host.first_seen or 0)
        end = words.moment(until) if until else "now"
        who = host.name + " and what its sandboxes sent" * records.is_hub()
        sentences.append(f"This covers only the host {who}, from {words.moment(start)} to {end}.")
        if host.state != "running":
            sentences.append("sidewatch is not running there, so nothing new is seen.")
    return sentences


def _unsaved(hosts: list[Host], start: float) -> list[str]:
    gaps = []
    for host in hosts:
        short = host.shortfall
        if short.since and host.state == "running":
            waiting = f" Not in it yet: {_counted(short.unsaved)}." if short.unsaved else ""
            gaps.append(
                f"The journal is behind on {host.name}: it could not be written since"
                f" {words.moment(short.since)}.{waiting} Free space in state_dir."
            )
        stopped = (short.since, short.unsaved) if host.state != "running" else (None, {})
        for when, lost in (stopped, (short.lost_at, short.lost)):
            if when and lost and when >= start:
                gaps.append(
                    f"The journal is behind on {host.name}: sidewatch could not save"
                    f" {_counted(lost)} from {words.moment(when)} on, and has stopped."
                )
    return gaps


def _unsent(hosts: list[Host], until: float | None) -> list[str]:
    latest_first = sorted(hosts, key=lambda host: -(host.last_seen or 0))
    silent = [
        f"{host.name} at {words.moment(host.last_seen or 0)}"
        for host in latest_first
        if host.state == "silent" and (host.last_seen or 0) < (until or float("inf"))
    ]
    behind = [
        f"{host.name} ({plural(host.unsent, 'record')}, {host.state})"
        for host in latest_first
        if host.unsent > (BEHIND_RECORDS if host.state == "running" else 0)
    ]
    return [
        f"{what}: {first_few(names)}.{so}"
        for what, names, so in (
            ("Went silent without a clean stop", silent, " What happened there since is missing."),
            ("Has records that it has not sent", behind, ""),
        )
        if names
    ]


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(plural(count, kind.removesuffix("s")) for kind, count in counts.items())
