"""Rules about stores that must not change."""

from sidewatch.findings.rules.rule import Alert, Metric, Rule, Ticket

BYPASS_WRITE = Rule(
    "bypass_write",
    "critical",
    "A change to a `read_only` store is proven not to be the worker's sync.",
    "{what}: {why}. {outcome}",
    Metric(
        "memory_bypass_writes_total store operation",
        "Changes to a read_only store that are proven not to be the worker's sync.",
        per_store=4,
    ),
    Metric("memory_last_bypass_timestamp_seconds store", "When the last bypass was found."),
    "SidewatchBypassWrite",
)

UNVERIFIED_WRITE = Rule(
    "unverified_write",
    "warning",
    "The evidence does not settle a change to a `read_only` store.",
    "{what}: {why}. A connected hook would settle it.",
    Metric(
        "memory_unverified_writes_total store operation",
        "Changes to a read_only store that the evidence does not settle.",
        per_store=4,
    ),
    Metric(
        "memory_last_unverified_timestamp_seconds store",
        "When the last unverified write was found.",
    ),
    Alert(
        "SidewatchUnverifiedWrite",
        "The read_only store {{ $labels.store }} changed, and the evidence does not say who did it",
        """In the last hour a `read_only` store changed in a way that the worker's sync could also
explain. `sidewatch findings --rule unverified_write` lists the changes. If the server has no such
version of the memory, follow [SidewatchBypassWrite](#sidewatchbypasswrite). The [hook](hook.md)
settles these by itself.""",
    ),
)

COVERAGE_GAP = Rule(
    "coverage_gap",
    "warning",
    "A `read_only` store was mounted while sidewatch could not see it.",
    "{what} {cause}, so a change to it may have gone unseen.",
    Metric(
        "memory_coverage_gaps_total store", "Mounts of a read_only store that were not seen whole."
    ),
    Metric("memory_last_gap_timestamp_seconds store", "When a mount was last not seen whole."),
    Alert(
        "SidewatchCoverageGap",
        'sidewatch could not see all of a session with {{ or $labels.store "a read_only store" }}',
        """In the last hour sidewatch was stopped, behind or blind for a part of a session, so it
cannot say that the store stayed unchanged. The server's version is safe, but the agent may have
read a changed copy. `sidewatch findings --rule coverage_gap` gives the [reason](evidence.md#gaps)
and, where it is known, the session; `sidewatch explain SESSION` shows its tool calls. The Python
[hook](hook.md) and `sidewatch wrap` close most gaps, as they keep what they saw until the daemon is
back.""",
    ),
)

ACCESS_MISMATCH = Rule(
    "access_mismatch",
    "critical",
    "A store in `memory.read_only` was attached writable.",
    "Session {session_id} attached {store} as read_write, but memory.read_only names it. Its"
    ' writes reach the server. Set access="read_only" where the session is made.',
    timestamp=Metric(
        "memory_last_access_mismatch_timestamp_seconds store",
        "When a store named in memory.read_only was last attached writable.",
    ),
    alert=Alert(
        "SidewatchAccessMismatch",
        "A session attached {{ $labels.store }} writable, though it must be read_only",
        """A session attached a store as `read_write`, though `memory.read_only` names it. Its
writes reach the server. `read_write` is the API's default, so look for a missing field. It fires
for 15 minutes.

1. `sidewatch findings --rule access_mismatch` names the session. End it: attachments cannot be
   changed.
2. Set `access="read_only"` where that session is made.
3. `sidewatch changes --session SESSION --store STORE` lists its writes.
   [Restore](memory-runbooks.md) what it changed.""",
    ),
    ticket=Ticket(
        "A session wrote to a store that had only ever been attached `read_only`.",
        "Session {session_id} attached {store} as read_write and wrote to it. Every earlier session"
        ' on this host had it read_only. If that is a mistake, set access="read_only" where the'
        " session is made, and undo its writes.",
        Metric(
            "memory_last_first_write_timestamp_seconds store",
            "When a store that had only ever been read_only was written.",
        ),
        Alert(
            "SidewatchFirstWrite",
            "A session wrote to {{ $labels.store }}, which had only ever been read_only",
            """This host had only seen the store attached `read_only`. A session has now attached it
`read_write`, the API's default, and written to it.

1. `sidewatch findings --rule access_mismatch` names the session.
2. If it was meant to write, `sidewatch ack ID` records that. The store is not reported again.
3. If not, set `access="read_only"` where the session is made.
   `sidewatch memory undo-session SESSION` [puts back](memory-runbooks.md) what it changed.
4. Name the store in `memory.read_only` to be paged the next time.""",
        ),
    ),
)

HOOK_CONFLICT = Rule(
    "hook_conflict",
    "warning",
    "A client of the hook socket claimed a mount that is not its own.",
    "A client of the hook socket (pid {pid}) tried to speak for {store} and was ignored: {why}."
    " Look at what that process is.",
    timestamp=Metric(
        "memory_last_hook_conflict_timestamp_seconds store",
        "When a client of the hook socket last tried to speak for another's mount.",
    ),
    alert=Alert(
        "SidewatchHookConflict",
        "A process tried to speak for {{ $labels.store }} on the hook socket",
        """In the last hour a process [tried to speak](security.md#the-hook-socket) for a mount that
is not its own, and was ignored. `sidewatch findings --rule hook_conflict` gives its pid. If the
agent started it, treat it as an attempt to hide a bypass, and end the session.""",
    ),
)
