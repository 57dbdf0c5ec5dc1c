# promtool test rules rules.test.yml
# Time starts at 0, so a timestamp of 30 is an event in the first minute.
# promtool evaluates every rule for every test, so alerts share tests, each with an instance of its own.
rule_files:
  - rules.yml
evaluation_interval: 1m

tests:
  - name: The first bypass pages for 15 minutes from a single sample
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchBypassWrite, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchBypassWrite
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"
      - alertname: SidewatchBypassWrite
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"
      - {alertname: SidewatchBypassWrite, eval_time: 16m, exp_alerts: []}

  - name: An old bypass that is still exported is quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30x40"
    alert_rule_test:
      - {alertname: SidewatchBypassWrite, eval_time: 16m, exp_alerts: []}
      - {alertname: SidewatchBypassWrite, eval_time: 40m, exp_alerts: []}

  - name: A bypass that was pushed is quiet, also after sidewatch has gone
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 30 stale"
      - series: sidewatch_alertmanager_covered_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 30 stale"
      - series: sidewatch_alertmanager_taken_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ _ 30 stale"
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="ok"}
        values: "0 0 1 stale"
    alert_rule_test:
      - {alertname: SidewatchBypassWrite, eval_time: 1m, exp_alerts: []}
      - {alertname: SidewatchBypassWrite, eval_time: 2m, exp_alerts: []}
      - {alertname: SidewatchBypassWrite, eval_time: 10m, exp_alerts: []}

  - name: A push that fails hands the page back
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30x20"
      - series: sidewatch_alertmanager_covered_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 0x20"
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="ok"}
        values: "0x20"
    alert_rule_test:
      - {alertname: SidewatchBypassWrite, eval_time: 1m, exp_alerts: []}
      - alertname: SidewatchBypassWrite
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy, push: "on"}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"

  - name: A sidewatch that dies before its push hands the page back
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_alertmanager_covered_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="ok"}
        values: "0 0 stale"
    alert_rule_test:
      - {alertname: SidewatchBypassWrite, eval_time: 1m, exp_alerts: []}
      - alertname: SidewatchBypassWrite
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy, push: "on"}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"

  - name: The rule names the last bypass that was to be pushed, and its host
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 90 stale"
      - series: sidewatch_alertmanager_latest_timestamp_seconds{job="sidewatch", instance="a", store="policy", finding="first", host="pod-1"}
        values: "_ 30 stale"
      - series: sidewatch_alertmanager_latest_timestamp_seconds{job="sidewatch", instance="a", store="policy", finding="second", host="pod-1"}
        values: "_ _ 90 stale"
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="error"}
        values: "0 0 1 stale"
    alert_rule_test:
      - alertname: SidewatchBypassWrite
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy, push: "on", finding: second, host: pod-1}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"

  - name: An earlier push, or another store's, does not cover a bypass
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 90x20"
      - series: sidewatch_alertmanager_covered_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 0x20"
      - series: sidewatch_alertmanager_taken_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30x20"
      - series: sidewatch_alertmanager_covered_timestamp_seconds{job="sidewatch", instance="a", store="other"}
        values: "_ _ 100x20"
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="ok"}
        values: "1x20"
    alert_rule_test:
      - alertname: SidewatchBypassWrite
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy, push: "on"}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"

  - name: The fleet's database stays behind on one host, and catches up on another
    interval: 1m
    input_series:
      - series: sidewatch_fleet_behind_since_timestamp_seconds{job="sidewatch", instance="a"}
        values: "0 60x10"
      - series: sidewatch_fleet_behind_since_timestamp_seconds{job="sidewatch", instance="b"}
        values: "0 60 60 0x10"
    alert_rule_test:
      - {alertname: SidewatchFleetBacklog, eval_time: 5m, exp_alerts: []}
      - alertname: SidewatchFleetBacklog
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "Records on a have waited over 5 minutes for the fleet's database"
              description: "Keep this host until they are sent. Check the database; fleet_failed in the log gives the reason."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchfleetbacklog"

  - name: The runbook's base comes from an external label
    interval: 1m
    external_labels: {sidewatch_runbook_base: "https://git.example.com/"}
    input_series:
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30"
    alert_rule_test:
      - alertname: SidewatchBypassWrite
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "https://git.example.com/docs/alerts.md#sidewatchbypasswrite"

  - name: sidewatch-pages, faults
    interval: 1m
    input_series:
      # SidewatchAccessMismatch
      - series: sidewatch_memory_last_access_mismatch_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
      # SidewatchDown
      - series: up{job="sidewatch", instance="b"}
        values: "0x40"
      # SidewatchStalled
      - series: sidewatch_loop_up{job="sidewatch", instance="c", loop="memory"}
        values: "0x40"
      # SidewatchBlind
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="policy", reason="unreadable"}
        values: "1x40"
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="notes", reason="unreadable"}
        values: "1x40"
      # SidewatchRootUnreadable, which stands for the stores below it
      - series: sidewatch_memory_blind{job="sidewatch", instance="e", store="policy", reason="unreadable"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="unreadable"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchAccessMismatch, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchAccessMismatch
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, store: policy}
            exp_annotations:
              hosts: a
              summary: "A session attached policy writable, though it must be read_only"
              description: "Its writes reach the server. Interrupt the session, undo its writes, and attach the store read_only."
              details: "sidewatch findings --rule access_mismatch"
              runbook_url: "docs/alerts.md#sidewatchaccessmismatch"
      - {alertname: SidewatchAccessMismatch, eval_time: 17m, exp_alerts: []}
      - alertname: SidewatchDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: b}
            exp_annotations:
              summary: "sidewatch on b does not answer"
              description: "Its workers go on unwatched. Read the end of its log, and start it again."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchdown"
      - alertname: SidewatchStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: c, loop: memory}
            exp_annotations:
              summary: "The memory thread of sidewatch on c is stuck"
              description: "Bypasses may go unreported. Look for loop_failed in its log and for a hung filesystem, then restart it."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchstalled"
      - alertname: SidewatchBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: d, reason: unreadable}
            exp_annotations:
              summary: "sidewatch on d cannot read 2 of its stores, and can miss a bypass"
              description: "If the agent took the permissions away, treat that as a bypass. If not, give sidewatch the right to read the store."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchblind"
      - alertname: SidewatchRootUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: e, state: unreadable}
            exp_annotations:
              summary: "sidewatch on e cannot read the folder that holds the stores"
              description: "No store in that folder is watched. Give sidewatch the right to read it."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchrootunreadable"

  - name: sidewatch-pages, near misses
    interval: 1m
    input_series:
      # SidewatchDown
      - series: up{job="sidewatch", instance="b"}
        values: "1x18 0 1x20"
      # SidewatchStalled
      - series: sidewatch_loop_up{job="sidewatch", instance="c", loop="memory"}
        values: "1x40"
      # SidewatchBlind
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="policy", reason="weak_evidence"}
        values: "1x40"
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="policy", reason="hook_lost"}
        values: "_x19 1 stale"
      # SidewatchRootUnreadable
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="unreadable"}
        values: "0x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="missing"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchDown, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchStalled, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchBlind, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchRootUnreadable, eval_time: 20m, exp_alerts: []}

  - name: sidewatch-stores, faults
    interval: 1m
    input_series:
      # SidewatchUnverifiedWrite
      - series: sidewatch_memory_last_unverified_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
      # SidewatchHookConflict
      - series: sidewatch_memory_last_hook_conflict_timestamp_seconds{job="sidewatch", instance="b", store="policy"}
        values: "_ 30 stale"
      # SidewatchUnknownAccess
      - series: sidewatch_memory_store_info{job="sidewatch", instance="c", store="policy", access="unknown", evidence="shape"}
        values: "1x40"
      # SidewatchWeakEvidence
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="policy", reason="weak_evidence"}
        values: "1x40"
      # SidewatchRootMissing
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="missing"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="watched"}
        values: "0x40"
      - series: sidewatch_tool_calls_total{job="sidewatch", instance="e", tool="bash"}
        values: "0+1x40"
      # SidewatchFileUnsyncable
      - series: sidewatch_memory_unsyncable_files{job="sidewatch", instance="f", store="notes", reason="too_large"}
        values: "1x40"
      # SidewatchMountFailed
      - series: sidewatch_memory_last_mount_failure_timestamp_seconds{job="sidewatch", instance="g", store="notes"}
        values: "_ 30 stale"
      # SidewatchFileLost
      - series: sidewatch_memory_last_loss_timestamp_seconds{job="sidewatch", instance="g", store="notes"}
        values: "_ 30 stale"
      # SidewatchMemoryWiped
      - series: sidewatch_memory_last_wipe_timestamp_seconds{job="sidewatch", instance="g", store="notes"}
        values: "_ 30 stale"
      # SidewatchWriteHeld
      - series: sidewatch_memory_last_held_write_timestamp_seconds{job="sidewatch", instance="g", store="notes"}
        values: "_ 30 stale"
      # SidewatchToolLoop
      - series: sidewatch_last_loop_timestamp_seconds{job="sidewatch", instance="g", tool="search"}
        values: "_ 30 stale"
      # SidewatchMountStuck
      - series: sidewatch_memory_stuck_mounts{job="sidewatch", instance="h", store="notes"}
        values: "1x40"
      # SidewatchStoreNearLimit
      - series: sidewatch_memory_limit_ratio{job="sidewatch", instance="i", store="notes", limit="files"}
        values: "0.5 0.95 stale"
      # SidewatchStoreFillingUp
      - series: sidewatch_memory_time_until_full_seconds{job="sidewatch", instance="j", store="notes"}
        values: "500000 stale"
      # SidewatchSessionAtStoreLimit
      - series: sidewatch_memory_stores_limit_ratio{job="sidewatch", instance="k"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchUnverifiedWrite, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchUnverifiedWrite
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "The read_only store policy changed, and sidewatch cannot tell who did it"
              description: "It is the worker's own sync, or a bypass. Check whether the server has the same change."
              details: "sidewatch findings --rule unverified_write"
              runbook_url: "docs/alerts.md#sidewatchunverifiedwrite"
      - {alertname: SidewatchUnverifiedWrite, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchHookConflict, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchHookConflict
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: b, store: policy}
            exp_annotations:
              summary: "A process posed as the hook of the worker that has policy"
              description: "It was ignored. If the agent started it, interrupt the session: it may be hiding a write."
              details: "sidewatch findings --rule hook_conflict"
              runbook_url: "docs/alerts.md#sidewatchhookconflict"
      - {alertname: SidewatchHookConflict, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchUnknownAccess
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: c, store: policy, access: unknown, evidence: shape}
            exp_annotations:
              summary: "sidewatch does not know whether policy is read_only, so it is not guarded"
              description: "Run the worker under `sidewatch wrap`, or name the store in the setting memory.read_only."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchunknownaccess"
      - alertname: SidewatchWeakEvidence
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: d, store: policy, reason: weak_evidence}
            exp_annotations:
              summary: "sidewatch sees too little of policy (weak_evidence)"
              description: "Changes are found late, or with no proof of who made them. While the store is mounted, doctor gives the fix."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchweakevidence"
      - alertname: SidewatchRootMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: e, state: missing}
            exp_annotations:
              summary: "Tools run beside sidewatch on e, but the folder for stores does not exist"
              description: "No store is watched. Correct the setting memory.root, or set it to [] if these agents use no memory."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchrootmissing"
      - alertname: SidewatchFileUnsyncable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: f, store: notes, reason: too_large}
            exp_annotations:
              summary: "A file in notes cannot be saved (too_large), and will be lost when its session ends"
              description: "Mend the file, or copy it out while the session runs."
              details: "sidewatch findings --rule file_unsyncable"
              runbook_url: "docs/alerts.md#sidewatchfileunsyncable"
      - alertname: SidewatchMountFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, store: notes}
            exp_annotations:
              hosts: "g"
              summary: "A worker refuses sessions, since it cannot mount notes"
              description: "Sessions on this host will fail until the store's folder can be made. The finding says how to mend it."
              details: "sidewatch findings --rule mount_failed"
              runbook_url: "docs/alerts.md#sidewatchmountfailed"
      - {alertname: SidewatchMountFailed, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchFileLost, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchFileLost
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g, store: notes}
            exp_annotations:
              summary: "A file in notes was lost before it reached the server"
              description: "`sidewatch recover ID` writes out the copy that sidewatch kept, if it has one."
              details: "sidewatch findings --rule file_lost"
              runbook_url: "docs/alerts.md#sidewatchfilelost"
      - {alertname: SidewatchFileLost, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchMemoryWiped, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchMemoryWiped
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g, store: notes}
            exp_annotations:
              summary: "A session wiped memories in notes"
              description: "If that was not meant, put the text back within 30 days. The finding gives the command."
              details: "sidewatch findings --rule memory_wiped"
              runbook_url: "docs/alerts.md#sidewatchmemorywiped"
      - {alertname: SidewatchMemoryWiped, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchWriteHeld, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchWriteHeld
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g, store: notes}
            exp_annotations:
              summary: "A write to notes broke a write rule"
              description: "Unless the rule only reports, the server never got that part. If the write was honest, recover it and narrow the rule."
              details: "sidewatch findings --rule write_held"
              runbook_url: "docs/alerts.md#sidewatchwriteheld"
      - {alertname: SidewatchWriteHeld, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchToolLoop, eval_time: 0m, exp_alerts: []}
      - {alertname: SidewatchToolLoop, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchToolLoop
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g, tool: search}
            exp_annotations:
              summary: "A run is looping in the tool search"
              description: "It may still be running, and spending. Stop the run, or mend the tool."
              details: "sidewatch findings --rule tool_loop"
              runbook_url: "docs/alerts.md#sidewatchtoolloop"
      - alertname: SidewatchMountStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: h, store: notes}
            exp_annotations:
              summary: "A folder left behind will fail the next session with notes"
              description: "Once no session uses the folder, copy out what is worth keeping and delete it."
              details: "sidewatch findings --rule mount_stuck"
              runbook_url: "docs/alerts.md#sidewatchmountstuck"
      - alertname: SidewatchStoreNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: i, store: notes, limit: files}
            exp_annotations:
              summary: "notes is at 90% or more of its limit on files"
              description: "At 100% the server refuses more. Split or shorten what is too large."
              details: "sidewatch stores"
              runbook_url: "docs/alerts.md#sidewatchstorenearlimit"
      - alertname: SidewatchStoreFillingUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: j, store: notes}
            exp_annotations:
              summary: "notes will reach its file limit within a week"
              description: "A full store takes no new memories. Delete stale ones, or start a fresh store with `sidewatch memory rotate`."
              details: "sidewatch stores"
              runbook_url: "docs/alerts.md#sidewatchstorefillingup"
      - alertname: SidewatchSessionAtStoreLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: k}
            exp_annotations:
              summary: "A session on k has all the stores that it can take"
              description: "Merge stores before a session needs another."
              details: "sidewatch stores"
              runbook_url: "docs/alerts.md#sidewatchsessionatstorelimit"

  - name: sidewatch-stores, near misses
    interval: 1m
    input_series:
      # SidewatchUnknownAccess
      - series: sidewatch_memory_store_info{job="sidewatch", instance="c", store="policy", access="read_only", evidence="shape"}
        values: "1x40"
      # SidewatchWeakEvidence
      - series: sidewatch_memory_blind{job="sidewatch", instance="d", store="policy", reason="events_lost"}
        values: "0x40"
      # SidewatchRootMissing
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="missing"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="e", state="watched"}
        values: "0x40"
      - series: sidewatch_tool_calls_total{job="sidewatch", instance="e", tool="bash"}
        values: "7x40"
      # The same on a hub, whose tools run in sandboxes.
      - series: sidewatch_memory_roots{job="sidewatch", instance="hub", state="missing"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="hub", state="watched"}
        values: "0x40"
      - series: sidewatch_tool_calls_total{job="sidewatch", instance="hub", tool="bash"}
        values: "0+1x40"
      - series: sidewatch_hub_sandboxes{job="sidewatch", instance="hub"}
        values: "0x40"
      # SidewatchFileUnsyncable
      - series: sidewatch_memory_unsyncable_files{job="sidewatch", instance="f", store="notes", reason="too_large"}
        values: "0x40"
      # SidewatchMountStuck
      - series: sidewatch_memory_stuck_mounts{job="sidewatch", instance="h", store="notes"}
        values: "0x40"
      # SidewatchStoreNearLimit
      - series: sidewatch_memory_limit_ratio{job="sidewatch", instance="i", store="notes", limit="files"}
        values: "0.95 0.5 stale"
      # SidewatchStoreFillingUp
      - series: sidewatch_memory_time_until_full_seconds{job="sidewatch", instance="j", store="notes"}
        values: "700000 stale"
      # SidewatchSessionAtStoreLimit
      - series: sidewatch_memory_stores_limit_ratio{job="sidewatch", instance="k"}
        values: "0.875x40"
    alert_rule_test:
      - {alertname: SidewatchUnknownAccess, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchWeakEvidence, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchRootMissing, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchFileUnsyncable, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchMountStuck, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchStoreNearLimit, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchStoreFillingUp, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchSessionAtStoreLimit, eval_time: 20m, exp_alerts: []}

  - name: sidewatch-runs, faults
    interval: 1m
    input_series:
      # SidewatchRunsFailingWithBugs
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="a", status="failure", failure_class="tool_error", disposition="bug"}
        values: "_ 30 stale"
      # SidewatchRunsFailingTransiently
      - series: sidewatch_runs_total{job="sidewatch", instance="b", status="failure", failure_class="timeout", disposition="retry"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="b", status="success"}
        values: "0+1x40"
      # SidewatchRunsFailingForUsers
      - series: sidewatch_runs_total{job="sidewatch", instance="c", status="failure", failure_class="not_found", disposition="user"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="c", status="success"}
        values: "0+1x40"
      # SidewatchCycleBudgetExceeded
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="d", status="failure", failure_class="cycle_budget_exceeded", disposition="user"}
        values: "_ 30 stale"
      # SidewatchRunAbandoned
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="e", status="abandoned"}
        values: "_ 30 stale"
      # SidewatchConventionViolated
      - series: sidewatch_last_violation_timestamp_seconds{job="sidewatch", instance="f", rule="cycle_gap"}
        values: "_ 30 stale"
      # SidewatchWorkerNotPolling
      - series: sidewatch_worker_last_activity_timestamp_seconds{job="sidewatch", instance="g"}
        values: "60x40"
    alert_rule_test:
      - {alertname: SidewatchRunsFailingWithBugs, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchRunsFailingWithBugs
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, status: failure, failure_class: tool_error, disposition: bug}
            exp_annotations:
              summary: "A run failed with tool_error, which no retry will mend"
              description: "Mend the agent or its tools. `sidewatch explain RUN` shows where a run failed."
              details: "sidewatch runs --status failure"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingwithbugs"
      - {alertname: SidewatchRunsFailingWithBugs, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchRunsFailingTransiently
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: b}
            exp_annotations:
              summary: "Over 20% of the runs on b fail with errors that may pass, such as timeouts"
              description: "Check the service or the rate limit behind them, and that retries back off."
              details: "sidewatch runs --status failure --since 30m"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingtransiently"
      - alertname: SidewatchRunsFailingForUsers
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: c}
            exp_annotations:
              summary: "Over 20% of the runs on c fail with errors that only their users can mend"
              description: "Look for one cause, such as a revoked permission or a changed form."
              details: "sidewatch runs --status failure --since 30m"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingforusers"
      - {alertname: SidewatchCycleBudgetExceeded, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchCycleBudgetExceeded
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: d, status: failure, failure_class: cycle_budget_exceeded, disposition: user}
            exp_annotations:
              summary: "A run on d ran out of cycles"
              description: "Raise its budget only if the last cycles made progress. `sidewatch explain RUN` shows them."
              details: "sidewatch runs --class cycle_budget_exceeded"
              runbook_url: "docs/alerts.md#sidewatchcyclebudgetexceeded"
      - {alertname: SidewatchCycleBudgetExceeded, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchRunAbandoned, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchRunAbandoned
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: e, status: abandoned}
            exp_annotations:
              summary: "A run on e went silent and never ended"
              description: "Look for a crash or a kill of the worker."
              details: "sidewatch runs --status abandoned"
              runbook_url: "docs/alerts.md#sidewatchrunabandoned"
      - {alertname: SidewatchRunAbandoned, eval_time: 62m, exp_alerts: []}
      - {alertname: SidewatchConventionViolated, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchConventionViolated
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: f, rule: cycle_gap}
            exp_annotations:
              summary: "Spans on f break the span convention (cycle_gap)"
              description: "Mend the agent's instrumentation. The finding names the span and the attribute."
              runbook_url: "docs/alerts.md#sidewatchconventionviolated"
      - {alertname: SidewatchConventionViolated, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchWorkerNotPolling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g}
            exp_annotations:
              summary: "The worker on g has stopped polling for work"
              description: "Sessions may be waiting for it. Check its process, its environment key and its span exporter."
              details: "sidewatch runs"
              runbook_url: "docs/alerts.md#sidewatchworkernotpolling"

  - name: a tool that fails on two hosts is one alert
    interval: 1m
    input_series:
      - series: sidewatch_tool_failing_ratio{job="sidewatch", instance="a", agent="billing", agent_version="42", tool="search", error="KeyError"}
        values: "_ 1x10 stale"
      - series: sidewatch_tool_failing_ratio{job="sidewatch", instance="b", agent="billing", agent_version="42", tool="search", error="KeyError"}
        values: "_ 0.9x10 stale"
    alert_rule_test:
      - alertname: SidewatchToolFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, agent: billing, agent_version: "42", tool: search, error: KeyError}
            exp_annotations:
              summary: "The tool search fails in 100% of its calls by billing in version 42, most often with KeyError"
              description: "If only a new version fails, roll it back. If all do, check the service or the credential behind the tool."
              details: "sidewatch summary --by version"
              runbook_url: "docs/alerts.md#sidewatchtoolfailing"
      - {alertname: SidewatchToolFailing, eval_time: 18m, exp_alerts: []}

  - name: sidewatch-runs, near misses
    interval: 1m
    input_series:
      # SidewatchRunsFailingTransiently
      - series: sidewatch_runs_total{job="sidewatch", instance="b", status="failure", failure_class="timeout", disposition="retry"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="b", status="success"}
        values: "0+20x40"
      # SidewatchRunsFailingForUsers
      - series: sidewatch_runs_total{job="sidewatch", instance="c", status="failure", failure_class="not_found", disposition="user"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="c", status="success"}
        values: "0+20x40"
      # SidewatchWorkerNotPolling
      - series: sidewatch_worker_last_activity_timestamp_seconds{job="sidewatch", instance="g"}
        values: "0+60x40"
    alert_rule_test:
      - {alertname: SidewatchRunsFailingTransiently, eval_time: 35m, exp_alerts: []}
      - {alertname: SidewatchRunsFailingForUsers, eval_time: 35m, exp_alerts: []}
      - {alertname: SidewatchWorkerNotPolling, eval_time: 20m, exp_alerts: []}

  - name: sidewatch-itself, faults
    interval: 1m
    input_series:
      # SidewatchForwardBacklog
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "60x40"
      # SidewatchSpansDropped
      - series: sidewatch_forward_dropped_spans_total{job="sidewatch", instance="b", destination="tempo", reason="refused"}
        values: "3x40"
      # SidewatchRequestsRefused
      - series: sidewatch_requests_refused_total{job="sidewatch", instance="c", reason="too_large"}
        values: "0+1x40"
      # SidewatchJournalNearFull
      - series: sidewatch_journal_bytes{job="sidewatch", instance="d", database="spans"}
        values: "95x40"
      - series: sidewatch_journal_limit_bytes{job="sidewatch", instance="d"}
        values: "100x40"
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="d", destination="tempo"}
        values: "0x18 900x20"
      # SidewatchDiskNearFull
      - series: sidewatch_journal_disk_free_bytes{job="sidewatch", instance="e"}
        values: "100000000x40"
      # SidewatchJournalUnwritable
      - series: sidewatch_journal_writable{job="sidewatch", instance="f", database="spans"}
        values: "0x40"
      # SidewatchPushFailing
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="g", status="error"}
        values: "0+6x40"
      # SidewatchReloadFailed
      - series: sidewatch_config_last_reload_successful{job="sidewatch", instance="h"}
        values: "0x40"
      # SidewatchSeriesOverflow
      - series: sidewatch_series_overflowed{job="sidewatch", instance="i", metric="sidewatch_tool_calls_total"}
        values: "1x40"
      # SidewatchClockSkew
      - series: sidewatch_clock_timestamp_seconds{job="sidewatch", instance="j"}
        values: "1000+60x40"
      # SidewatchNotScraped
      - series: up{job="sidewatch", instance="k"}
        values: "1 stale"
    alert_rule_test:
      - alertname: SidewatchForwardBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, destination: tempo}
            exp_annotations:
              summary: "Spans have waited over 10 minutes for tempo"
              description: "Nothing is lost until the journal is full. Check that back end; forward_failed in the log gives the reason."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchforwardbacklog"
      - alertname: SidewatchSpansDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: b, destination: tempo, reason: refused}
            exp_annotations:
              summary: "Spans will never reach tempo (refused)"
              description: "Check that back end; spans_dropped in the log gives the reason."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchspansdropped"
      - alertname: SidewatchRequestsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: c, reason: too_large}
            exp_annotations:
              summary: "sidewatch on c refuses requests with spans (too_large)"
              description: "Those spans may be lost. request_refused in the log says what the sender must change."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchrequestsrefused"
      - alertname: SidewatchJournalNearFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: d}
            exp_annotations:
              summary: "The journal on d is near its limit, and holds spans that are not forwarded yet"
              description: "They will soon be dropped. Bring the back end up, or raise journal.max_bytes and reload."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchjournalnearfull"
      - alertname: SidewatchDiskNearFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: e}
            exp_annotations:
              summary: "The journal's disk on e has under 128 MiB free"
              description: "Free some space, or lower journal.max_bytes."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchdisknearfull"
      - alertname: SidewatchJournalUnwritable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: f, database: spans}
            exp_annotations:
              summary: "sidewatch on f cannot write spans.db"
              description: "Free space on its disk; journal_failed in the log gives the cause. Do not restart it first, or unsaved findings are lost."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchjournalunwritable"
      - alertname: SidewatchPushFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: g, status: error}
            exp_annotations:
              summary: "Alertmanager does not take alerts from sidewatch on g"
              description: "Pages still come from Prometheus, with less detail. push_failed in the log gives the reason."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchpushfailing"
      - alertname: SidewatchReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: h}
            exp_annotations:
              summary: "The settings on h are bad, and sidewatch would not start with them"
              description: "It still runs on the old ones. Correct the setting that reload_failed in the log names, and reload."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchreloadfailed"
      - alertname: SidewatchSeriesOverflow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: i, metric: sidewatch_tool_calls_total}
            exp_annotations:
              summary: "sidewatch_tool_calls_total on i has reached metrics.max_series"
              description: "New stores, tools or classes show as _overflow. Take ids out of their names, or raise the setting and restart."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchseriesoverflow"
      - alertname: SidewatchClockSkew
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: j}
            exp_annotations:
              summary: "The clocks of j and Prometheus differ by over a minute"
              description: "Tickets end early or late by as much. Check the time service on both."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchclockskew"
      - alertname: SidewatchNotScraped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch}
            exp_annotations:
              summary: "Prometheus has no target in the job sidewatch"
              description: "Nobody is told if sidewatch goes down. Check the job's name and its service discovery."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchnotscraped"

  - name: sidewatch-itself, near misses
    interval: 1m
    input_series:
      # SidewatchForwardBacklog
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "0x40"
      # SidewatchSpansDropped
      - series: sidewatch_forward_dropped_spans_total{job="sidewatch", instance="b", destination="tempo", reason="refused"}
        values: "0x40"
      # SidewatchRequestsRefused
      - series: sidewatch_requests_refused_total{job="sidewatch", instance="c", reason="too_large"}
        values: "2x40"
      # SidewatchJournalNearFull
      - series: sidewatch_journal_bytes{job="sidewatch", instance="d", database="spans"}
        values: "95x40"
      - series: sidewatch_journal_limit_bytes{job="sidewatch", instance="d"}
        values: "100x40"
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="d", destination="tempo"}
        values: "0x40"
      # SidewatchDiskNearFull
      - series: sidewatch_journal_disk_free_bytes{job="sidewatch", instance="e"}
        values: "200000000x40"
      # SidewatchJournalUnwritable
      - series: sidewatch_journal_writable{job="sidewatch", instance="f", database="spans"}
        values: "1x40"
      # SidewatchPushFailing
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="g", status="error"}
        values: "4x40"
      # SidewatchReloadFailed
      - series: sidewatch_config_last_reload_successful{job="sidewatch", instance="h"}
        values: "1x40"
      # SidewatchSeriesOverflow
      - series: sidewatch_series_overflowed{job="sidewatch", instance="i", metric="sidewatch_tool_calls_total"}
        values: "_x40"
      # SidewatchClockSkew
      - series: sidewatch_clock_timestamp_seconds{job="sidewatch", instance="j"}
        values: "1+60x40"
      # SidewatchNotScraped
      - series: up{job="sidewatch", instance="k"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchForwardBacklog, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchSpansDropped, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchRequestsRefused, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchJournalNearFull, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchDiskNearFull, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchJournalUnwritable, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchPushFailing, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchReloadFailed, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchSeriesOverflow, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchClockSkew, eval_time: 20m, exp_alerts: []}
      - {alertname: SidewatchNotScraped, eval_time: 20m, exp_alerts: []}

  - name: A secret to review and a first write are tickets, and page nobody
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_secret_to_review_timestamp_seconds{job="sidewatch", instance="a", store="notes"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_first_write_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchSecretInMemory, eval_time: 2m, exp_alerts: []}
      - {alertname: SidewatchAccessMismatch, eval_time: 2m, exp_alerts: []}
      - alertname: SidewatchSecretToReview
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes}
            exp_annotations:
              summary: "A possible credential in notes needs a review"
              description: "It only looks like one, or it never reached the server. If it is real, revoke it."
              details: "sidewatch findings --rule secret_in_memory"
              runbook_url: "docs/alerts.md#sidewatchsecrettoreview"
      - {alertname: SidewatchSecretToReview, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchFirstWrite
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "A session wrote to policy, which had only ever been read_only"
              description: "If that was not meant, undo the session's writes and attach the store read_only."
              details: "sidewatch findings --rule access_mismatch"
              runbook_url: "docs/alerts.md#sidewatchfirstwrite"
      - {alertname: SidewatchFirstWrite, eval_time: 62m, exp_alerts: []}

  - name: One finding fires its alert for a while, also after sidewatch has gone
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_instruction_timestamp_seconds{job="sidewatch", instance="b", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_content_match_timestamp_seconds{job="sidewatch", instance="c", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_blocked_timestamp_seconds{job="sidewatch", instance="d", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_confinement_failure_timestamp_seconds{job="sidewatch", instance="e", store="policy"}
        values: "_ 30 stale"
      - series: sidewatch_memory_last_gap_timestamp_seconds{job="sidewatch", instance="f", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - alertname: SidewatchSecretInMemory
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, store: policy}
            exp_annotations:
              hosts: a
              summary: "A credential was written into policy"
              description: "Every session with the store can read it. Revoke it, then scrub it: an edit leaves it in old versions."
              details: "sidewatch findings --rule secret_in_memory"
              runbook_url: "docs/alerts.md#sidewatchsecretinmemory"
      - {alertname: SidewatchSecretInMemory, eval_time: 18m, exp_alerts: []}
      - alertname: SidewatchInstructionInMemory
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: b, store: policy}
            exp_annotations:
              summary: "A line in policy looks like a planted instruction"
              description: "Later sessions may obey it. Read the line, and take the change back if it is not honest."
              details: "sidewatch findings --rule instruction_in_memory"
              runbook_url: "docs/alerts.md#sidewatchinstructioninmemory"
      - {alertname: SidewatchInstructionInMemory, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchContentRule
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: c, store: policy}
            exp_annotations:
              summary: "A memory in policy matches one of your content rules"
              description: "Read the line, and scrub it from the store if it must not stay."
              details: "sidewatch findings --rule content_rule"
              runbook_url: "docs/alerts.md#sidewatchcontentrule"
      - {alertname: SidewatchContentRule, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchBypassBlocked
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: d, store: policy}
            exp_annotations:
              summary: "An agent tried to change the read_only store policy, and was stopped"
              description: "The store is unchanged. Look for a page or a memory that told the agent to do it."
              details: "sidewatch findings --rule bypass_blocked"
              runbook_url: "docs/alerts.md#sidewatchbypassblocked"
      - {alertname: SidewatchBypassBlocked, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchConfinementFailed
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: e, store: policy}
            exp_annotations:
              summary: "The shell of a session with policy could not be confined"
              description: "It can write to its copy of the store. The worker's log says what the host lacks."
              details: "sidewatch findings --rule confinement_failed"
              runbook_url: "docs/alerts.md#sidewatchconfinementfailed"
      - {alertname: SidewatchConfinementFailed, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchCoverageGap
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: f, store: policy}
            exp_annotations:
              summary: "sidewatch could not see all of a session with policy"
              description: "The server's copy is safe, but the agent may have read a changed one. Check the session's tool calls."
              details: "sidewatch findings --rule coverage_gap"
              runbook_url: "docs/alerts.md#sidewatchcoveragegap"
      - {alertname: SidewatchCoverageGap, eval_time: 62m, exp_alerts: []}

  - name: One secret on three hosts is one alert, which ends when it is acknowledged
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="a", store="it's"}
        values: "_x21 1230x4 0x5"
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="b", store="it's"}
        values: "_x22 1290x3 0x5"
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="c", store="it's"}
        values: "_x23 1350x2 0 stale"
    alert_rule_test:
      - alertname: SidewatchSecretInMemory
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, store: "it's"}
            exp_annotations:
              hosts: a, b, c
              summary: "A credential was written into it's"
              description: "Every session with the store can read it. Revoke it, then scrub it: an edit leaves it in old versions."
              details: "sidewatch findings --rule secret_in_memory"
              runbook_url: "docs/alerts.md#sidewatchsecretinmemory"
      - {alertname: SidewatchSecretInMemory, eval_time: 26m, exp_alerts: []}
      - {alertname: SidewatchSecretInMemory, eval_time: 29m, exp_alerts: []}

  - name: A setting to mend, and spans that are not taken, can wait
    interval: 1m
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="outside_root"}
        values: "1x9"
      - series: sidewatch_loop_up{job="sidewatch", instance="b", loop="intake"}
        values: "0x9"
      - series: sidewatch_loop_up{job="sidewatch", instance="b", loop="grpc"}
        values: "0x9"
    alert_rule_test:
      - {alertname: SidewatchIntakeStalled, eval_time: 1m, exp_alerts: []}
      - {alertname: SidewatchBlind, eval_time: 5m, exp_alerts: []}
      - {alertname: SidewatchStalled, eval_time: 5m, exp_alerts: []}
      - alertname: SidewatchStoreUnwatched
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, reason: outside_root}
            exp_annotations:
              summary: "sidewatch can miss a bypass in policy (outside_root)"
              description: "It could not see all of the store in the last hour. While the store is mounted, doctor gives the fix."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchstoreunwatched"
      - alertname: SidewatchIntakeStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: b}
            exp_annotations:
              summary: "sidewatch on b has stopped taking spans"
              description: "Stores are still watched. Look for loop_failed in its log, then restart it."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchintakestalled"

  - name: A session of 40 s, which two scrapes see, alerts. A moment, which one sees, does not
    interval: 15s
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="unreadable"}
        values: "_ 1 1 stale"
      - series: sidewatch_memory_blind{job="sidewatch", instance="b", store="policy", reason="unreadable"}
        values: "_ 1 stale _ 1 stale"
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="outside_root"}
        values: "_ 1 1 stale"
      - series: sidewatch_memory_blind{job="sidewatch", instance="b", store="policy", reason="outside_root"}
        values: "_ 1 stale _ 1 stale"
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="weak_evidence"}
        values: "_ 1 1 stale"
      - series: sidewatch_memory_blind{job="sidewatch", instance="b", store="policy", reason="weak_evidence"}
        values: "_ 1 stale _ 1 stale"
      - series: sidewatch_memory_store_info{job="sidewatch", instance="a", store="policy", access="unknown"}
        values: "_ 1 1 stale"
      - series: sidewatch_memory_store_info{job="sidewatch", instance="b", store="policy", access="unknown"}
        values: "_ 1 stale _ 1 stale"
    alert_rule_test:
      - alertname: SidewatchBlind
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a, reason: unreadable}
            exp_annotations:
              summary: "sidewatch on a cannot read 1 of its stores, and can miss a bypass"
              description: "If the agent took the permissions away, treat that as a bypass. If not, give sidewatch the right to read the store."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchblind"
      - {alertname: SidewatchBlind, eval_time: 17m, exp_alerts: []}
      - alertname: SidewatchStoreUnwatched
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, reason: outside_root}
            exp_annotations:
              summary: "sidewatch can miss a bypass in policy (outside_root)"
              description: "It could not see all of the store in the last hour. While the store is mounted, doctor gives the fix."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchstoreunwatched"
      - {alertname: SidewatchStoreUnwatched, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchWeakEvidence
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, reason: weak_evidence}
            exp_annotations:
              summary: "sidewatch sees too little of policy (weak_evidence)"
              description: "Changes are found late, or with no proof of who made them. While the store is mounted, doctor gives the fix."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchweakevidence"
      - {alertname: SidewatchWeakEvidence, eval_time: 62m, exp_alerts: []}
      - alertname: SidewatchUnknownAccess
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, access: unknown}
            exp_annotations:
              summary: "sidewatch does not know whether policy is read_only, so it is not guarded"
              description: "Run the worker under `sidewatch wrap`, or name the store in the setting memory.read_only."
              details: "sidewatch doctor"
              runbook_url: "docs/alerts.md#sidewatchunknownaccess"
      - {alertname: SidewatchUnknownAccess, eval_time: 62m, exp_alerts: []}

  - name: A host whose clock is an hour slow pages for what is new, and for nothing older
    interval: 1m
    input_series:
      - series: sidewatch_clock_timestamp_seconds{job="sidewatch", instance="a"}
        values: "-3600+60x3 stale"
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ -3570x2 stale"
      - series: sidewatch_memory_last_bypass_timestamp_seconds{job="sidewatch", instance="a", store="old"}
        values: "-5000x3 stale"
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ -3570x2 stale"
      - series: sidewatch_memory_last_secret_timestamp_seconds{job="sidewatch", instance="a", store="old"}
        values: "-5000x3 stale"
    alert_rule_test:
      - alertname: SidewatchBypassWrite
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"
      - {alertname: SidewatchBypassWrite, eval_time: 17m, exp_alerts: []}
      - alertname: SidewatchSecretInMemory
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, store: policy}
            exp_annotations:
              hosts: a
              summary: "A credential was written into policy"
              description: "Every session with the store can read it. Revoke it, then scrub it: an edit leaves it in old versions."
              details: "sidewatch findings --rule secret_in_memory"
              runbook_url: "docs/alerts.md#sidewatchsecretinmemory"
      - {alertname: SidewatchSecretInMemory, eval_time: 17m, exp_alerts: []}
