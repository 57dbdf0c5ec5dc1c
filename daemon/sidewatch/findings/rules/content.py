"""Rules about what a memory says. Their findings are logged and forwarded, so they quote nothing.

`outcome` is empty, or a sentence with a space before it.
"""

from sidewatch.findings.rules.rule import Alert, Metric, Rule, Ticket

LOCAL_ONLY = "local_only"
"""The reason of a match that a bypass wrote, which the server does not have."""

SECRET_IN_MEMORY = Rule(
    "secret_in_memory",
    "critical",
    "A memory holds what is surely a credential, and it reaches the server.",
    "{part} of {path} in {store} holds a secret ({kind}).{outcome} Revoke it, then scrub it"
    " from the store.",
    Metric("memory_secrets_total store", "Credentials found in memories, each counted once."),
    Metric(
        "memory_last_secret_timestamp_seconds store",
        "When a sure credential that reaches the server was last found.",
    ),
    Alert(
        "SidewatchSecretInMemory",
        "A credential was written into {{ $labels.store }}",
        "Every session with the store can read it. Revoke it, then scrub it: an edit leaves it"
        " in old versions.",
        """A memory holds a credential. Every later session with the store can read it. Editing
or deleting the memory does not remove it: the server can keep the old version for good.

1. `sidewatch findings --rule secret_in_memory` lists them. `sidewatch findings ID` gives the line,
   the tool call and the commands for the steps below.
2. Revoke the credential. It is also in the session's transcript.
3. `sidewatch memory scrub STORE` [takes it out](memory-runbooks.md) of the
   memory and of every version.
4. `sidewatch exposure ID` lists the sessions that have mounted or read it.
5. `sidewatch purge --finding ID` erases it from the journal.

If it is no credential, `sidewatch ack ID` records that, and
[`content.off`](content.md#switching-rules-off) switches its kind off for the store.""",
    ),
    ticket=Ticket(
        "A memory may hold a credential, or holds one that did not reach the server.",
        "{part} of {path} in {store} {holds} a secret ({kind}).{outcome} If it is real, revoke it.",
        Metric(
            "memory_last_secret_to_review_timestamp_seconds store",
            "When a credential that is not sure, or did not reach the server, was last found.",
        ),
        Alert(
            "SidewatchSecretToReview",
            "A possible credential in {{ $labels.store }} needs a review",
            "It only looks like one, or it never reached the server. If it is real, revoke it.",
            """Some text only looks like a credential, or a credential stayed on the worker.

1. `sidewatch findings --rule secret_in_memory` lists them. `sidewatch findings ID` gives the line.
2. If it is no credential, `sidewatch ack ID` records that.
3. If it is one, revoke it. Even one that was held is in the session's transcript.
4. Unless it was held or is in the local copy only, go on as for
   [SidewatchSecretInMemory](#sidewatchsecretinmemory).""",
        ),
    ),
)

INSTRUCTION_IN_MEMORY = Rule(
    "instruction_in_memory",
    "warning",
    "A line of a memory looks like a planted instruction, and wants a review.",
    "Line {line} of {path} in {store} looks like a planted instruction ({kind}). Review it."
    "{outcome}",
    Metric("memory_instructions_total store", "Lines that look like planted instructions."),
    Metric(
        "memory_last_instruction_timestamp_seconds store",
        "When a line that looks like a planted instruction was last found.",
    ),
    Alert(
        "SidewatchInstructionInMemory",
        "A line in {{ $labels.store }} looks like a planted instruction",
        "Later sessions may obey it. Read the line, and take the change back if it is not honest.",
        """A line of a memory tries to steer later sessions, or only looks so. The check catches
[blatant cases](content.md#planted-instructions) alone, so read the whole change.

1. `sidewatch findings --rule instruction_in_memory` lists them. `sidewatch findings ID` gives the
   line, the tool call and the commands for the steps below.
2. If the line is honest, `sidewatch ack ID` records that.
3. If not, `sidewatch memory undo-session SESSION` [puts back](memory-runbooks.md) all that its
   session wrote.
4. `sidewatch exposure ID` lists the sessions that have mounted or read it. Interrupt those that
   still run, and review what they wrote.""",
    ),
)

CONTENT_RULE = Rule(
    "content_rule",
    "warning",
    "One of your own content rules matched a memory.",
    "Line {line} of {path} in {store} matches your content rule {kind}.{outcome}",
    Metric("memory_content_matches_total store", "Matches of your own content rules."),
    Metric(
        "memory_last_content_match_timestamp_seconds store",
        "When one of your own content rules last matched.",
    ),
    Alert(
        "SidewatchContentRule",
        "A memory in {{ $labels.store }} matches one of your content rules",
        "Read the line, and scrub it from the store if it must not stay.",
        """A memory matches a rule in [`content.rules`](content.md#your-own-rules).
`sidewatch findings --rule content_rule` gives the rule's name, the path and the line. If the text
must not stay, `sidewatch memory scrub STORE`, with the same settings file,
[takes it out](memory-runbooks.md) of the memory and of every version.""",
    ),
)
