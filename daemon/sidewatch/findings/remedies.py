"""What to do about a finding: commands that are ready to paste into a shell, and its runbook."""

import shlex
from typing import NamedTuple

from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES, content, guards, losses, read_only, spans

_ABOUT_TEXT = {
    rule.name
    for rule in (content.SECRET_IN_MEMORY, content.INSTRUCTION_IN_MEMORY, content.CONTENT_RULE)
}
_WORTH_INTERRUPTING = _ABOUT_TEXT - {content.CONTENT_RULE.name} | {
    read_only.BYPASS_WRITE.name,
    read_only.UNVERIFIED_WRITE.name,
    read_only.ACCESS_MISMATCH.name,
    read_only.HOOK_CONFLICT.name,
    guards.BYPASS_BLOCKED.name,
    spans.TOOL_LOOP.name,
}


class Remedy(NamedTuple):
    purpose: str
    command: str


def remedies(finding: Finding) -> list[Remedy]:
    """Return the commands for a finding, in the order to run them.

    None has --yes, so each that writes shows its plan and asks.
    """
    rule, session, path = finding.rule, finding.session_id, finding.path
    store = finding.store_id or finding.store
    found = []

    def add(purpose: str, command: str, *arguments: str | None) -> None:
        given = [argument for argument in arguments if argument]
        if len(given) == len(arguments):
            # The agent chooses names, and one that begins with a dash must not become an option.
            dashes = ["--"] if any(argument.startswith("-") for argument in given) else []
            words = ["sidewatch", command, *dashes, *map(quoted, given)]
            found.append(Remedy(purpose, " ".join(words)))

    if rule in _WORTH_INTERRUPTING and not finding.held:
        downloaded = rule in _ABOUT_TEXT and not finding.change_id
        whose = " that has it mounted" if downloaded else ""
        add(f"Interrupt the session{whose}", "memory interrupt", session)
    if rule in _ABOUT_TEXT and not finding.held and finding.reason != content.LOCAL_ONLY:
        add("See who wrote it", "memory history", store, path)
        if rule != content.INSTRUCTION_IN_MEMORY.name:
            add("Take it out of the store and its versions", _scrub_command(finding), store)
        elif session and finding.change_id:
            add("Put back all that the session wrote", "memory undo-session", session)
        elif finding.after_sha256 and finding.line and finding.kind:
            # It came with the download, so the session that has it mounted did not write it.
            place = place_name(finding.after_sha256, finding.line, finding.kind)
            add("Take back the change that added the line", "memory revert", store, place)
        else:
            add("Put the memory back", "memory rollback", store, path)
        add("See who has mounted or read it", "exposure", finding.id)
    elif rule == read_only.ACCESS_MISMATCH.name:
        add("Put back all that the session wrote", "memory undo-session", session)
    elif rule == read_only.UNVERIFIED_WRITE.name:
        add("See whether the server has this change", "memory history", store, path)
    elif rule in (losses.FILE_LOST.name, losses.FILE_UNSYNCABLE.name) and finding.after_sha256:
        add("Write out the journal's copy", "recover", finding.id)
    elif rule == guards.WRITE_HELD.name and finding.held and finding.after_sha256:
        add("Write out what was refused", "recover", finding.id)
    elif rule == losses.MEMORY_WIPED.name:
        back = f"memory rollback --to {(finding.before_sha256 or '')[:12]}"
        if finding.files and session:
            add("Put back all that the session changed", "memory undo-session", session)
        elif finding.files:
            add("Find the session, for `memory undo-session`", "memory history", store, path)
        else:
            add("Put the memory back as it was", back, store, path)
    if rule in _ABOUT_TEXT and rule != content.INSTRUCTION_IN_MEMORY.name:
        add("Erase it from its host's journal", "purge --finding", finding.id)
    if finding.reason == "store_full":
        add("Make a fresh store", "memory rotate", store)
    return found


def runbook(finding: Finding, base: str) -> str | None:
    """Return the link to the runbook of the alert that a finding raises, if it raises one."""
    if (rule := RULES.get(finding.rule)) is None:
        return None
    form = rule if finding.severity == rule.severity else rule.as_ticket()
    return runbook_url(form.alert_name, base) if form.alert_name else None


def runbook_url(alert_name: str, base: str) -> str:
    """Return the link to an alert's runbook. `base` is where the manual is published, or empty."""
    return f"{base}docs/alerts.md#{alert_name.lower()}"


def _scrub_command(finding: Finding) -> str:
    """The scrub of this finding's secret alone, or of all if the finding stands for many."""
    if finding.files or not finding.kind:
        return "memory scrub"
    if not finding.after_sha256:
        return f"memory scrub --kind {quoted(finding.kind)}"
    place = place_name(finding.after_sha256, finding.line or 0, finding.kind)
    return f"memory scrub --only {quoted(place)}"


def place_name(sha256: str, line: int, kind: str) -> str:
    """Names a match by the hash of its file, its line (0 for the path) and its kind.

    The server knows a version by the same hash, so the name outlasts edits, on any machine.
    """
    return f"{sha256[:12]}.{line}.{kind}"


def quoted(word: str) -> str:
    """One word for a shell. What a terminal would act on is spelled as bash and zsh read it."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="backslashreplace")
    plain = range(ord(" "), ord("~") + 1)
    return "$'{}'".format(
        "".join(chr(b) if b in plain and chr(b) not in "'\\" else f"\\x{b:02x}" for b in data)
    )
