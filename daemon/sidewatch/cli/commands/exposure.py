import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Records
from sidewatch.review import exposure as exposures
from sidewatch.review import tracing, words
from sidewatch.review.exposure import Session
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
        author, sessions = exposures.exposure(records, subject)
    if as_json:
        for session in sessions:
            output.record(session)
    else:
        _introduce(subject, author, sessions)
    if not sessions:
        output.note(f"No {'other ' * bool(author)}session in {records.place} has mounted it.")
    elif not as_json:
        _print_sessions(sessions)


def _introduce(subject: Finding | Change, author: Change | None, sessions: list[Session]) -> None:
    line = f"Line {subject.line} of " if isinstance(subject, Finding) and subject.line else ""
    read, unknown = (sum(session.read is value for session in sessions) for value in (True, None))
    counts = {
        "read it": read,
        "may have read it": unknown,
        "still running": sum(session.running for session in sessions),
    }
    details = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    total = plural(len(sessions), "other session" if author else "session")
    output.line(f"{line}{subject.path} in {subject.store}: {total} had it{details}", bold=True)
    output.line()
    if not author:
        output.line("  No change that sidewatch saw wrote it.")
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


def _print_sessions(sessions: list[Session]) -> None:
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


def _reading(session: Session) -> str:
    if session.read:
        return f"yes: {session.read_tool} {session.read_call_id}"
    return "not known" if session.read is None else "no"
