"""`sidewatch exposure`: list the sessions that have had a text."""

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Records
from sidewatch.review import tracing, words
from sidewatch.review.exposure import ExposedSession, Exposure, add_writes, who_had
from sidewatch.text import plural

MAX_CHANGES_SHOWN = 10


@click.command()
@click.argument("record_id", metavar="ID")
@options.as_json
@options.records
def exposure(settings: Settings, records: Records, record_id: str, as_json: bool) -> None:
    """List the sessions that mounted or read what a finding or change wrote.

    A later version of the file counts for as long as it holds the text.
    """
    with records.snapshot():
        subject = tracing.finding_or_change(records, record_id)
        found = who_had(records, subject)
        add_writes(records, found)
    sessions = list(found.sessions.values())
    if as_json:
        for session in sessions:
            output.record(session)
    else:
        _introduce(subject, found)
    if not sessions:
        output.note(f"No {'other ' * bool(found.author)}session in {records.place} has mounted it.")
    elif not as_json:
        _print_sessions(sessions)


def _introduce(subject: Finding | Change, found: Exposure) -> None:
    line = f"Line {subject.line} of " if isinstance(subject, Finding) and subject.line else ""
    output.line(f"{line}{subject.path} in {subject.store}: {found.summary}", bold=True)
    output.line()
    if not (author := found.author):
        if isinstance(subject, Finding) and subject.held:
            held = "yes; it never reached the server"
            output.fields(
                {"by session": subject.session_id, "tool call": words.doer(subject), "held": held}
            )
        else:
            output.line("  sidewatch did not see who wrote it.")
        return
    output.fields(
        {
            "written": f"{words.moment(author.time)}, in change {author.id}",
            "by session": author.session_id,
            "tool call": words.doer(author),
            "copied from": tracing.origins(author),
            "uploaded": tracing.uploaded(author),
        }
    )


def _print_sessions(sessions: list[ExposedSession]) -> None:
    rows = [
        (
            words.moment(session.mounted),
            session.session_id or "not known",
            session.host,
            "yes" if session.certain else "perhaps",
            _reading(session),
            "running" if session.running else "ended",
            plural(len(session.wrote), "change") if session.wrote else None,
        )
        for session in sessions
    ]
    output.line()
    output.table(("MOUNTED", "SESSION ID", "HOST", "HAD IT", "READ", "STATE", "WROTE"), rows)
    for session in sessions:
        if session.wrote:
            output.line()
            output.line(f"Afterwards, {session.session_id or 'a session'} wrote:")
        for change in session.wrote[:MAX_CHANGES_SHOWN]:
            what = f"{change.operation} {change.path} in {change.store}"
            output.line(f"  {words.moment(change.time)}  {change.id}  {what}")
        if more := len(session.wrote[MAX_CHANGES_SHOWN:]):
            output.line(f"  and {more:,} more; --json lists all")


def _reading(session: ExposedSession) -> str:
    if session.read:
        return f"yes: {session.read_tool} {session.read_call_id}"
    return "not known" if session.read is None else "no"
