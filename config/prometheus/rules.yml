# Each alert has a runbook in docs/alerts.md, and cases in rules.test.yml.
#
# `make generate` writes the group sidewatch-findings from the rules in daemon/sidewatch/findings.
#
# Alerts about events go by the time of the last one, not by a counter: increase() misses a series
# that begins at 1. Looking back keeps them firing after the store, or sidewatch, has gone.
groups:
  - name: sidewatch-bypass
    rules:
      # A page goes by the host's own clock where that is slow, or it would seem to be over already.
      - record: instance:sidewatch_clock_lag_seconds:max15m
        expr: |
          max by (job, instance) (max_over_time(
            (timestamp(sidewatch_clock_timestamp_seconds) - sidewatch_clock_timestamp_seconds)[15m:15s]
          )) > 60

      - record: store:sidewatch_bypass_timestamp_seconds:max15m
        expr: |
          max_over_time(sidewatch_memory_last_bypass_timestamp_seconds[15m]) > time() - 900
          or max_over_time(sidewatch_memory_last_bypass_timestamp_seconds[15m])
            > on (job, instance) group_left () (time() - 900 - instance:sidewatch_clock_lag_seconds:max15m)

      # Leave out what sidewatch pages for itself. "Covered" is a promise, so it counts only while
      # sidewatch is there to keep it. "Taken" is a fact, and outlives sidewatch.
      - record: store:sidewatch_unpushed_bypass_timestamp_seconds:max15m
        expr: |
          store:sidewatch_bypass_timestamp_seconds:max15m
          unless store:sidewatch_bypass_timestamp_seconds:max15m
            <= sidewatch_alertmanager_covered_timestamp_seconds
          unless store:sidewatch_bypass_timestamp_seconds:max15m
            <= max_over_time(sidewatch_alertmanager_taken_timestamp_seconds[15m])

      # push="on" marks a sidewatch that also pushes. It also names the finding and the host, and
      # only the push of that very finding inhibits this alert.
      - alert: SidewatchBypassWrite
        expr: |
          label_replace(
            store:sidewatch_unpushed_bypass_timestamp_seconds:max15m
              + on (job, instance, store) group_left (finding, host) 0 * topk by (job, instance, store) (
                1, last_over_time(sidewatch_alertmanager_latest_timestamp_seconds[15m]))
            or on (job, instance, store) (store:sidewatch_unpushed_bypass_timestamp_seconds:max15m
              and on (job, instance) max_over_time(sidewatch_alertmanager_pushes_total[15m])),
            "push", "on", "", "")
          or on (job, instance, store) store:sidewatch_unpushed_bypass_timestamp_seconds:max15m
        labels: {severity: page, source: rule}
        annotations:
          summary: "Bypass write to the read_only store {{ $labels.store }}"
          description: "The server's copy is safe, but the session reads the changed one. Find the tool call, and interrupt its session."
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchbypasswrite"

  - name: sidewatch-findings
    rules:
      # generated: alerts
      - record: store:sidewatch_memory_last_secret_timestamp_seconds:last15m
        expr: |
          last_over_time(sidewatch_memory_last_secret_timestamp_seconds[15m]) > time() - 900
          or last_over_time(sidewatch_memory_last_secret_timestamp_seconds[15m])
            > on (job, instance) group_left () (time() - 900 - instance:sidewatch_clock_lag_seconds:max15m)

      - alert: SidewatchSecretInMemory
        expr: max without (instance, pod, node, host) (store:sidewatch_memory_last_secret_timestamp_seconds:last15m)
        labels: {severity: page}
        annotations:
          summary: "A credential was written into {{ $labels.store }}"
          description: "Every session with the store can read it. Revoke it, then scrub it: an edit leaves it in old versions."
          details: "sidewatch findings --rule secret_in_memory"
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_secret_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchsecretinmemory"

      - alert: SidewatchSecretToReview
        expr: time() - last_over_time(sidewatch_memory_last_secret_to_review_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A possible credential in {{ $labels.store }} needs a review"
          description: "It only looks like one, or it never reached the server. If it is real, revoke it."
          details: "sidewatch findings --rule secret_in_memory"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchsecrettoreview"

      - alert: SidewatchInstructionInMemory
        expr: time() - last_over_time(sidewatch_memory_last_instruction_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A line in {{ $labels.store }} looks like a planted instruction"
          description: "Later sessions may obey it. Read the line, and take the change back if it is not honest."
          details: "sidewatch findings --rule instruction_in_memory"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchinstructioninmemory"

      - alert: SidewatchContentRule
        expr: time() - last_over_time(sidewatch_memory_last_content_match_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A memory in {{ $labels.store }} matches one of your content rules"
          description: "Read the line, and scrub it from the store if it must not stay."
          details: "sidewatch findings --rule content_rule"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchcontentrule"

      - alert: SidewatchBypassBlocked
        expr: time() - last_over_time(sidewatch_memory_last_blocked_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "An agent tried to change the read_only store {{ $labels.store }}, and was stopped"
          description: "The store is unchanged. Look for a page or a memory that told the agent to do it."
          details: "sidewatch findings --rule bypass_blocked"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchbypassblocked"

      - alert: SidewatchWriteHeld
        expr: time() - last_over_time(sidewatch_memory_last_held_write_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A write to {{ $labels.store }} broke a write rule"
          description: "Unless the rule only reports, the server never got that part. If the write was honest, recover it and narrow the rule."
          details: "sidewatch findings --rule write_held"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchwriteheld"

      - alert: SidewatchConfinementFailed
        expr: time() - last_over_time(sidewatch_memory_last_confinement_failure_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "The shell of a session with {{ $labels.store }} could not be confined"
          description: "It can write to its copy of the store. The worker's log says what the host lacks."
          details: "sidewatch findings --rule confinement_failed"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchconfinementfailed"

      - alert: SidewatchFileLost
        expr: time() - last_over_time(sidewatch_memory_last_loss_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A file in {{ $labels.store }} was lost before it reached the server"
          description: "`sidewatch recover ID` writes out the copy that sidewatch kept, if it has one."
          details: "sidewatch findings --rule file_lost"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfilelost"

      - alert: SidewatchMemoryWiped
        expr: time() - last_over_time(sidewatch_memory_last_wipe_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A session wiped memories in {{ $labels.store }}"
          description: "If that was not meant, put the text back within 30 days. The finding gives the command."
          details: "sidewatch findings --rule memory_wiped"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchmemorywiped"

      - record: store:sidewatch_memory_last_mount_failure_timestamp_seconds:last15m
        expr: |
          last_over_time(sidewatch_memory_last_mount_failure_timestamp_seconds[15m]) > time() - 900
          or last_over_time(sidewatch_memory_last_mount_failure_timestamp_seconds[15m])
            > on (job, instance) group_left () (time() - 900 - instance:sidewatch_clock_lag_seconds:max15m)

      - alert: SidewatchMountFailed
        expr: max without (instance, pod, node, host) (store:sidewatch_memory_last_mount_failure_timestamp_seconds:last15m)
        labels: {severity: page}
        annotations:
          summary: "A worker refuses sessions, since it cannot mount {{ $labels.store }}"
          description: "Sessions on this host will fail until the store's folder can be made. The finding says how to mend it."
          details: "sidewatch findings --rule mount_failed"
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_mount_failure_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchmountfailed"

      - alert: SidewatchUnverifiedWrite
        expr: time() - last_over_time(sidewatch_memory_last_unverified_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "The read_only store {{ $labels.store }} changed, and sidewatch cannot tell who did it"
          description: "It is the worker's own sync, or a bypass. Check whether the server has the same change."
          details: "sidewatch findings --rule unverified_write"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchunverifiedwrite"

      - alert: SidewatchCoverageGap
        expr: time() - last_over_time(sidewatch_memory_last_gap_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch could not see all of a session with {{ or $labels.store \"a read_only store\" }}"
          description: "The server's copy is safe, but the agent may have read a changed one. Check the session's tool calls."
          details: "sidewatch findings --rule coverage_gap"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchcoveragegap"

      - record: store:sidewatch_memory_last_access_mismatch_timestamp_seconds:last15m
        expr: |
          last_over_time(sidewatch_memory_last_access_mismatch_timestamp_seconds[15m]) > time() - 900
          or last_over_time(sidewatch_memory_last_access_mismatch_timestamp_seconds[15m])
            > on (job, instance) group_left () (time() - 900 - instance:sidewatch_clock_lag_seconds:max15m)

      - alert: SidewatchAccessMismatch
        expr: max without (instance, pod, node, host) (store:sidewatch_memory_last_access_mismatch_timestamp_seconds:last15m)
        labels: {severity: page}
        annotations:
          summary: "A session attached {{ $labels.store }} writable, though it must be read_only"
          description: "Its writes reach the server. Interrupt the session, undo its writes, and attach the store read_only."
          details: "sidewatch findings --rule access_mismatch"
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_access_mismatch_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchaccessmismatch"

      - alert: SidewatchFirstWrite
        expr: time() - last_over_time(sidewatch_memory_last_first_write_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A session wrote to {{ $labels.store }}, which had only ever been read_only"
          description: "If that was not meant, undo the session's writes and attach the store read_only."
          details: "sidewatch findings --rule access_mismatch"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfirstwrite"

      - alert: SidewatchHookConflict
        expr: time() - last_over_time(sidewatch_memory_last_hook_conflict_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A process posed as the hook of the worker that has {{ $labels.store }}"
          description: "It was ignored. If the agent started it, interrupt the session: it may be hiding a write."
          details: "sidewatch findings --rule hook_conflict"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchhookconflict"

      - alert: SidewatchToolLoop
        expr: time() - last_over_time(sidewatch_last_loop_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run is looping in the tool {{ $labels.tool }}"
          description: "It may still be running, and spending. Stop the run, or mend the tool."
          details: "sidewatch findings --rule tool_loop"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchtoolloop"
      # end

  - name: sidewatch-pages
    rules:
      - alert: SidewatchDown
        expr: up{job="sidewatch"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} does not answer"
          description: "Its workers go on unwatched. Read the end of its log, and start it again."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchdown"

      - alert: SidewatchStalled
        expr: sidewatch_loop_up{loop=~"memory|alertmanager"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.loop }} thread of sidewatch on {{ $labels.instance }} is stuck"
          description: "Bypasses may go unreported. Look for loop_failed in its log and for a hung filesystem, then restart it."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstalled"

      # A session can be shorter than any useful `for`, and a store's state goes with it. So the
      # alerts on such a state look back for one that lasted 15 s, which a hook's reconnect does not.
      - alert: SidewatchBlind
        expr: |
          count without (store) (max_over_time((
            sidewatch_memory_blind{reason="unreadable"} == 1
            and sidewatch_memory_blind{reason="unreadable"} offset 15s == 1
          )[15m:15s]))
          unless on (job, instance) max_over_time(sidewatch_memory_roots{state="unreadable"}[15m]) > 0
        labels: {severity: page}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} cannot read {{ $value }} of its stores, and can miss a bypass"
          description: "If the agent took the permissions away, treat that as a bypass. If not, give sidewatch the right to read the store."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchblind"

      - alert: SidewatchRootUnreadable
        expr: sidewatch_memory_roots{state="unreadable"} > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} cannot read the folder that holds the stores"
          description: "No store in that folder is watched. Give sidewatch the right to read it."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrootunreadable"

  - name: sidewatch-stores
    rules:
      - alert: SidewatchUnknownAccess
        expr: |
          max_over_time((
            sidewatch_memory_store_info{access="unknown"} == 1
            and sidewatch_memory_store_info{access="unknown"} offset 15s == 1
          )[1h:15s])
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch does not know whether {{ $labels.store }} is read_only, so it is not guarded"
          description: "Run the worker under `sidewatch wrap`, or name the store in the setting memory.read_only."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchunknownaccess"

      - alert: SidewatchStoreUnwatched
        expr: |
          max_over_time((
            sidewatch_memory_blind{reason!~"unreadable|weak_evidence|events_lost|watch_limit"} == 1
            and sidewatch_memory_blind{reason!~"unreadable|weak_evidence|events_lost|watch_limit"} offset 15s == 1
          )[1h:15s])
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch can miss a bypass in {{ $labels.store }} ({{ $labels.reason }})"
          description: "It could not see all of the store in the last hour. While the store is mounted, doctor gives the fix."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstoreunwatched"

      - alert: SidewatchWeakEvidence
        expr: |
          max_over_time((
            sidewatch_memory_blind{reason=~"weak_evidence|events_lost|watch_limit"} == 1
            and sidewatch_memory_blind{reason=~"weak_evidence|events_lost|watch_limit"} offset 15s == 1
          )[1h:15s])
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch sees too little of {{ $labels.store }} ({{ $labels.reason }})"
          description: "Changes are found late, or with no proof of who made them. While the store is mounted, doctor gives the fix."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchweakevidence"

      # The worker makes the root, so on an idle host a missing one is no fault. Nor is it on a
      # hub, whose tools run in sandboxes. Only a hub has the last series.
      - alert: SidewatchRootMissing
        expr: |
          sidewatch_memory_roots{state="missing"} > 0
          and on (job, instance) max_over_time(sidewatch_memory_roots{state="watched"}[1h]) == 0
          and on (job, instance) increase(sidewatch_tool_calls_total[30m]) > 0
          unless on (job, instance) sidewatch_hub_sandboxes
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Tools run beside sidewatch on {{ $labels.instance }}, but the folder for stores does not exist"
          description: "No store is watched. Correct the setting memory.root, or set it to [] if these agents use no memory."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrootmissing"

      - alert: SidewatchFileUnsyncable
        expr: sidewatch_memory_unsyncable_files > 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "A file in {{ $labels.store }} cannot be saved ({{ $labels.reason }}), and will be lost when its session ends"
          description: "Mend the file, or copy it out while the session runs."
          details: "sidewatch findings --rule file_unsyncable"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfileunsyncable"

      - alert: SidewatchMountStuck
        expr: sidewatch_memory_stuck_mounts == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A folder left behind will fail the next session with {{ $labels.store }}"
          description: "Once no session uses the folder, copy out what is worth keeping and delete it."
          details: "sidewatch findings --rule mount_stuck"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchmountstuck"

      # A store's gauges go at teardown, so these look back to its last mount.
      - alert: SidewatchStoreNearLimit
        expr: last_over_time(sidewatch_memory_limit_ratio[1h]) >= 0.9
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.store }} is at 90% or more of its limit on {{ $labels.limit }}"
          description: "At 100% the server refuses more. Split or shorten what is too large."
          details: "sidewatch stores"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstorenearlimit"

      - alert: SidewatchStoreFillingUp
        expr: last_over_time(sidewatch_memory_time_until_full_seconds[1h]) < 7 * 86400
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.store }} will reach its file limit within a week"
          description: "A full store takes no new memories. Delete stale ones, or start a fresh store with `sidewatch memory rotate`."
          details: "sidewatch stores"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstorefillingup"

      - alert: SidewatchSessionAtStoreLimit
        expr: max_over_time(sidewatch_memory_stores_limit_ratio[1h]) >= 1
        labels: {severity: ticket}
        annotations:
          summary: "A session on {{ $labels.instance }} has all the stores that it can take"
          description: "Merge stores before a session needs another."
          details: "sidewatch stores"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchsessionatstorelimit"

  - name: sidewatch-runs
    rules:
      # The daemon decides, by runs and not by time. The window bridges a restart.
      - alert: SidewatchToolFailing
        expr: max without (instance, pod, node, host) (last_over_time(sidewatch_tool_failing_ratio[5m]))
        labels: {severity: ticket}
        annotations:
          summary: >-
            The tool {{ $labels.tool }} fails in {{ $value | humanizePercentage }} of its calls
            {{- with $labels.agent }} by {{ . }}{{ end }}
            {{- with $labels.agent_version }} in version {{ . }}{{ end }}
            {{- with $labels.error }}, most often with {{ . }}{{ end }}
          description: "If only a new version fails, roll it back. If all do, check the service or the credential behind the tool."
          details: "sidewatch summary --by version"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchtoolfailing"

      - alert: SidewatchRunsFailingWithBugs
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{disposition="bug"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run failed with {{ $labels.failure_class }}, which no retry will mend"
          description: "Mend the agent or its tools. `sidewatch explain RUN` shows where a run failed."
          details: "sidewatch runs --status failure"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingwithbugs"

      - alert: SidewatchRunsFailingTransiently
        expr: |
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="retry"}[30m])) >= 5
          and
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="retry"}[30m]))
            / sum by (job, instance) (increase(sidewatch_runs_total{status=~"success|failure"}[30m])) > 0.2
        labels: {severity: ticket}
        annotations:
          summary: "Over 20% of the runs on {{ $labels.instance }} fail with errors that may pass, such as timeouts"
          description: "Check the service or the rate limit behind them, and that retries back off."
          details: "sidewatch runs --status failure --since 30m"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingtransiently"

      - alert: SidewatchRunsFailingForUsers
        expr: |
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="user"}[30m])) >= 5
          and
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="user"}[30m]))
            / sum by (job, instance) (increase(sidewatch_runs_total{status=~"success|failure"}[30m])) > 0.2
        labels: {severity: ticket}
        annotations:
          summary: "Over 20% of the runs on {{ $labels.instance }} fail with errors that only their users can mend"
          description: "Look for one cause, such as a revoked permission or a changed form."
          details: "sidewatch runs --status failure --since 30m"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingforusers"

      - alert: SidewatchCycleBudgetExceeded
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{failure_class="cycle_budget_exceeded"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run on {{ $labels.instance }} ran out of cycles"
          description: "Raise its budget only if the last cycles made progress. `sidewatch explain RUN` shows them."
          details: "sidewatch runs --class cycle_budget_exceeded"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchcyclebudgetexceeded"

      - alert: SidewatchRunAbandoned
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{status="abandoned"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run on {{ $labels.instance }} went silent and never ended"
          description: "Look for a crash or a kill of the worker."
          details: "sidewatch runs --status abandoned"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunabandoned"

      - alert: SidewatchConventionViolated
        expr: time() - max_over_time(sidewatch_last_violation_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "Spans on {{ $labels.instance }} break the span convention ({{ $labels.rule }})"
          description: "Mend the agent's instrumentation. The finding names the span and the attribute."
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchconventionviolated"

      - alert: SidewatchWorkerNotPolling
        expr: time() - sidewatch_worker_last_activity_timestamp_seconds > 300
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The worker on {{ $labels.instance }} has stopped polling for work"
          description: "Sessions may be waiting for it. Check its process, its environment key and its span exporter."
          details: "sidewatch runs"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchworkernotpolling"

  - name: sidewatch-itself
    rules:
      - alert: SidewatchIntakeStalled
        expr: min without (loop) (sidewatch_loop_up{loop=~"intake|grpc"}) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} has stopped taking spans"
          description: "Stores are still watched. Look for loop_failed in its log, then restart it."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchintakestalled"

      - alert: SidewatchForwardBacklog
        expr: time() - (sidewatch_forward_oldest_timestamp_seconds > 0) > 600
        labels: {severity: ticket}
        annotations:
          summary: "Spans have waited over 10 minutes for {{ $labels.destination }}"
          description: "Nothing is lost until the journal is full. Check that back end; forward_failed in the log gives the reason."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchforwardbacklog"

      - alert: SidewatchFleetBacklog
        expr: time() - (sidewatch_fleet_behind_since_timestamp_seconds > 0) > 300
        labels: {severity: ticket}
        annotations:
          summary: "Records on {{ $labels.instance }} have waited over 5 minutes for the fleet's database"
          description: "Keep this host until they are sent. Check the database; fleet_failed in the log gives the reason."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfleetbacklog"

      # increase() misses what a counter held at its first scrape, hence the second half.
      - alert: SidewatchSpansDropped
        expr: |
          increase(sidewatch_forward_dropped_spans_total[30m]) > 0
          or (sidewatch_forward_dropped_spans_total > 0
            unless sidewatch_forward_dropped_spans_total offset 30m)
        labels: {severity: ticket}
        annotations:
          summary: "Spans will never reach {{ $labels.destination }} ({{ $labels.reason }})"
          description: "Check that back end; spans_dropped in the log gives the reason."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchspansdropped"

      - alert: SidewatchRequestsRefused
        expr: |
          increase(sidewatch_requests_refused_total{reason!~"wrong_signal|wrong_route"}[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} refuses requests with spans ({{ $labels.reason }})"
          description: "Those spans may be lost. request_refused in the log says what the sender must change."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrequestsrefused"

      # A busy journal lives at its limit. That costs spans only while a back end is behind.
      - alert: SidewatchJournalNearFull
        expr: |
          sidewatch_journal_bytes{database="spans"} / ignoring (database) sidewatch_journal_limit_bytes > 0.9
          and on (job, instance) time() - (sidewatch_forward_oldest_timestamp_seconds > 0) > 120
        labels: {severity: ticket}
        annotations:
          summary: "The journal on {{ $labels.instance }} is near its limit, and holds spans that are not forwarded yet"
          description: "They will soon be dropped. Bring the back end up, or raise journal.max_bytes and reload."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchjournalnearfull"

      - alert: SidewatchDiskNearFull
        expr: sidewatch_journal_disk_free_bytes < 128 * 1024 * 1024
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The journal's disk on {{ $labels.instance }} has under 128 MiB free"
          description: "Free some space, or lower journal.max_bytes."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchdisknearfull"

      - alert: SidewatchJournalUnwritable
        expr: sidewatch_journal_writable == 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} cannot write {{ $labels.database }}.db"
          description: "Free space on its disk; journal_failed in the log gives the cause. Do not restart it first, or unsaved findings are lost."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchjournalunwritable"

      - alert: SidewatchPushFailing
        expr: increase(sidewatch_alertmanager_pushes_total{status="error"}[2m]) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Alertmanager does not take alerts from sidewatch on {{ $labels.instance }}"
          description: "Pages still come from Prometheus, with less detail. push_failed in the log gives the reason."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchpushfailing"

      - alert: SidewatchReloadFailed
        expr: sidewatch_config_last_reload_successful == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The settings on {{ $labels.instance }} are bad, and sidewatch would not start with them"
          description: "It still runs on the old ones. Correct the setting that reload_failed in the log names, and reload."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchreloadfailed"

      - alert: SidewatchSeriesOverflow
        expr: sidewatch_series_overflowed == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.metric }} on {{ $labels.instance }} has reached metrics.max_series"
          description: "New stores, tools or classes show as _overflow. Take ids out of their names, or raise the setting and restart."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchseriesoverflow"

      - alert: SidewatchClockSkew
        expr: |
          abs(sidewatch_clock_timestamp_seconds - timestamp(sidewatch_clock_timestamp_seconds)) > 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and Prometheus differ by over a minute"
          description: "Tickets end early or late by as much. Check the time service on both."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchclockskew"

      - alert: SidewatchNotScraped
        expr: absent(up{job="sidewatch"})
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Prometheus has no target in the job sidewatch"
          description: "Nobody is told if sidewatch goes down. Check the job's name and its service discovery."
          details: "sidewatch doctor"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchnotscraped"
