"""Rules about stores that must not change."""

from sidewatch.findings.rules.rule import Alert, Metric, Rule, Ticket

BYPASS_WRITE = Rule(
    "bypass_write",
    "critical",
    "Something other than the worker's sync changed a `read_only` store.",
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
    "A `read_only` store changed, and sidewatch cannot tell who did it.",
    "{what}: {why}. To tell the two apart, run the worker under `sidewatch wrap` or give it"
    " the hook.",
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
        "The read_only store {{ $labels.store }} changed, and sidewatch cannot tell who did it",
        "It is the worker's own sync, or a bypass. Check whether the server has the same change.",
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
    "{what} {cause}, so a change to it may have gone unseen. The server's copy is safe; check"
    " the tool calls of sessions that had it.",
    Metric(
        "memory_coverage_gaps_total store", "Mounts of a read_only store that were not seen whole."
    ),
    Metric("memory_last_gap_timestamp_seconds store", "When a mount was last not seen whole."),
    Alert(
        "SidewatchCoverageGap",
        'sidewatch could not see all of a session with {{ or $labels.store "a read_only store" }}',
        "The server's copy is safe, but the agent may have read a changed one. Check the"
        " session's tool calls.",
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
        "Its writes reach the server. Interrupt the session, undo its writes, and attach the"
        " store read_only.",
        """A session attached a store as `read_write`, though `memory.read_only` names it. Its
writes reach the server. `read_write` is the API's default, so look for a missing field. It fires
for 15 minutes.

1. `sidewatch findings --rule access_mismatch` names the session. Its access cannot be changed, so
   stop it with `sidewatch memory interrupt SESSION`.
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
            "If that was not meant, undo the session's writes and attach the store read_only.",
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
    "A process posed as the hook of a store's worker.",
    "Process {pid} posed as the hook of the worker that has {store}, and was ignored: {why}."
    " If the agent started it, interrupt the session: it may be hiding a write.",
    timestamp=Metric(
        "memory_last_hook_conflict_timestamp_seconds store",
        "When a client of the hook socket last tried to speak for another's mount.",
    ),
    alert=Alert(
        "SidewatchHookConflict",
        "A process posed as the hook of the worker that has {{ $labels.store }}",
        "It was ignored. If the agent started it, interrupt the session: it may be hiding a write.",
        """In the last hour a process [posed as a worker's hook](security.md#the-hook-socket),
and was ignored. `sidewatch findings --rule hook_conflict` gives its pid. If the
agent started it, it may be hiding a bypass: run `sidewatch memory interrupt SESSION`.""",
    ),
)
