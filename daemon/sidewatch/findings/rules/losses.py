"""Rules about memory that is, or is about to be, lost."""

from sidewatch.findings.rules.rule import Alert, Metric, Rule

FILE_UNSYNCABLE = Rule(
    "file_unsyncable",
    "warning",
    "A file in a writable store cannot be saved to the server.",
    "{path} in {store} cannot be saved to the server, and will be lost when its session ends:"
    " {cause}. {remedy}.",
    alert="SidewatchFileUnsyncable",
)

UPLOAD_REFUSED = Rule(
    "upload_refused",
    "warning",
    "The server refused a memory.",
    "{path} was not saved to {store}: {cause}. {remedy}.",
)

FILE_LOST = Rule(
    "file_lost",
    "warning",
    "A session ended with a file unsaved, or the server's version replaced an edit.",
    "{path} in {store} was lost{when}: {cause}.{recovery}",
    Metric(
        "memory_lost_files_total store reason",
        "Files that teardown deleted before they synced, and edits that a pull replaced.",
        per_store=9,
    ),
    Metric("memory_last_loss_timestamp_seconds store", "When a file was last lost."),
    Alert(
        "SidewatchFileLost",
        "A file in {{ $labels.store }} was lost before it reached the server",
        "`sidewatch recover ID` writes out the copy that sidewatch kept, if it has one.",
        """In the last hour, teardown deleted a file that had never synced, or a newer version from
the server replaced an edit. `sidewatch findings --rule file_lost` lists them, and
`sidewatch recover ID` writes out the journal's copy. Mend it, and save it through the API.""",
    ),
)

MEMORY_WIPED = Rule(
    "memory_wiped",
    "warning",
    "A session removed most of a sizeable memory, or many memories, and the text is nowhere else.",
    "A session {what} in {store}, and that text is nowhere else in the store. Put it back if that"
    " was not meant.",
    Metric("memory_wipes_total store", "Times that a session wiped a memory, or many at once."),
    Metric("memory_last_wipe_timestamp_seconds store", "When a memory was last wiped."),
    Alert(
        "SidewatchMemoryWiped",
        "A session wiped memories in {{ $labels.store }}",
        "If that was not meant, put the text back within 30 days. The finding gives the command.",
        """In the last hour a session ended that had [wiped](stores.md#wiped-memories) a memory, or
many. `sidewatch findings --rule memory_wiped` lists them. `sidewatch findings ID` gives the call,
the diff and the command that puts the text back, which works for 30 days. If it was meant,
`sidewatch ack ID` records that. A [write rule](guards.md#write-rules) stops the next one.""",
    ),
)

MOUNT_STUCK = Rule(
    "mount_stuck",
    "critical",
    "A folder that was left behind blocks the store's next session.",
    "{root}/{store} {cause}. The next session with this store will fail. Once no session is using"
    " it, copy out what is worth keeping and delete the folder.",
    alert="SidewatchMountStuck",
)

MOUNT_FAILED = Rule(
    "mount_failed",
    "critical",
    "A worker refused a session, since it could not make a store's folder.",
    "The worker refused session {session_id}, since it could not mount {store}: {cause}. {remedy}.",
    Metric("memory_mount_failures_total store", "Sessions refused for want of a store's folder."),
    Metric("memory_last_mount_failure_timestamp_seconds store", "When a mount last failed."),
    Alert(
        "SidewatchMountFailed",
        "A worker refuses sessions, since it cannot mount {{ $labels.store }}",
        "Sessions on this host will fail until the store's folder can be made. The finding says"
        " how to mend it.",
        """A session has just failed before its first tool call. The fault is the host's, so
later sessions will fail too. `sidewatch findings --rule mount_failed` names the folder and what to
do: it cannot be written, its disk is full, or the store's folder is already there.""",
    ),
)
