"""Rules about the guards on the worker's side."""

from sidewatch.findings.rules.rule import Alert, Metric, Rule

BYPASS_BLOCKED = Rule(
    "bypass_blocked",
    "warning",
    "A confined tool call seems to have tried to change a `read_only` store.",
    "A {tool} call seems to have tried to change {target}the read_only store {store}. The kernel"
    " refused it.",
    Metric(
        "memory_blocked_writes_total store",
        "Confined tool calls whose result shows a refused write to a read_only store.",
    ),
    Metric("memory_last_blocked_timestamp_seconds store", "When a write was last blocked."),
    Alert(
        "SidewatchBypassBlocked",
        "An agent tried to change the read_only store {{ $labels.store }}, and was stopped",
        "The store is unchanged. Look for a page or a memory that told the agent to do it.",
        """In the last hour the result of a [confined](guards.md) call showed a refused write to a
`read_only` store. The store is unchanged, but an agent that tries may have been told to.
`sidewatch findings --rule bypass_blocked` names the call, and `sidewatch explain SESSION` shows
what came before it. Look for a page or a memory that gave the instruction.""",
    ),
)

WRITE_HELD = Rule(
    "write_held",
    "warning",
    "A write rule kept something from the server, or would have if it did not only report.",
    "The write rule {kind} {verb} {what} in {store}{why}. {outcome}.",
    Metric("memory_held_writes_total store", "Writes that broke a write rule."),
    Metric("memory_last_held_write_timestamp_seconds store", "When a write rule was last broken."),
    Alert(
        "SidewatchWriteHeld",
        "A write to {{ $labels.store }} broke a write rule",
        "Unless the rule only reports, the server never got that part. If the write was honest,"
        " recover it and narrow the rule.",
        """In the last hour an agent broke a [write rule](guards.md#write-rules). Unless the rule
only reports, the server never got that part. `sidewatch findings --rule write_held` names the rule
and the path, and `sidewatch findings ID` gives the call and the diff. If the write was honest,
`sidewatch recover ID` writes it out: save it through the API, and narrow the rule. If not,
`sidewatch explain SESSION` shows what led to it.""",
    ),
)

CONFINEMENT_FAILED = Rule(
    "confinement_failed",
    "warning",
    "This host could not keep a session's shell from writing to a `read_only` store.",
    "Nothing keeps the shell of session {session_id} from writing to the read_only store {store}:"
    " confinement does not work on this host. The worker's log says why.",
    Metric(
        "memory_confinement_failures_total store",
        "Sessions whose shell was to be confined and could not be.",
    ),
    Metric(
        "memory_last_confinement_failure_timestamp_seconds store",
        "When a shell last could not be confined.",
    ),
    Alert(
        "SidewatchConfinementFailed",
        "The shell of a session with {{ $labels.store }} could not be confined",
        "It can write to its copy of the store. The worker's log says what the host lacks.",
        """In the last hour a worker was asked to confine its shell, and the probe could still write
to a `read_only` store. The worker's log says why each mechanism failed, and [Guards](guards.md)
says what each needs from the host. Undo and the watching go on without it.""",
    ),
)
