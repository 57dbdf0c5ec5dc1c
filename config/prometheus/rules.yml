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
          description: "`sidewatch findings` on {{ $labels.instance }} names the path and the tool call."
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
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_secret_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchsecretinmemory"

      - alert: SidewatchSecretToReview
        expr: time() - last_over_time(sidewatch_memory_last_secret_to_review_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A possible or held credential in {{ $labels.store }} needs a review"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchsecrettoreview"

      - alert: SidewatchInstructionInMemory
        expr: time() - last_over_time(sidewatch_memory_last_instruction_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A line in {{ $labels.store }} looks like a planted instruction"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchinstructioninmemory"

      - alert: SidewatchContentRule
        expr: time() - last_over_time(sidewatch_memory_last_content_match_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A memory in {{ $labels.store }} matches one of your content rules"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchcontentrule"

      - alert: SidewatchBypassBlocked
        expr: time() - last_over_time(sidewatch_memory_last_blocked_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "An agent tried to change the read_only store {{ $labels.store }}, and was stopped"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchbypassblocked"

      - alert: SidewatchWriteHeld
        expr: time() - last_over_time(sidewatch_memory_last_held_write_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A write to {{ $labels.store }} broke a write rule"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchwriteheld"

      - alert: SidewatchConfinementFailed
        expr: time() - last_over_time(sidewatch_memory_last_confinement_failure_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "The shell of a session with {{ $labels.store }} could not be confined"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchconfinementfailed"

      - alert: SidewatchFileLost
        expr: time() - last_over_time(sidewatch_memory_last_loss_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A file in {{ $labels.store }} was lost before it reached the server"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfilelost"

      - alert: SidewatchMemoryWiped
        expr: time() - last_over_time(sidewatch_memory_last_wipe_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A session wiped memories in {{ $labels.store }}"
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
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_mount_failure_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchmountfailed"

      - alert: SidewatchUnverifiedWrite
        expr: time() - last_over_time(sidewatch_memory_last_unverified_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "The read_only store {{ $labels.store }} changed, and the evidence does not say who did it"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchunverifiedwrite"

      - alert: SidewatchCoverageGap
        expr: time() - last_over_time(sidewatch_memory_last_gap_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch could not see all of a session with {{ or $labels.store \"a read_only store\" }}"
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
          hosts: >-
            {{ range $n, $each := printf "store:sidewatch_memory_last_access_mismatch_timestamp_seconds:last15m{store=%q}" $labels.store
            | query | sortByLabel "instance" }}{{ if $n }}, {{ end }}{{ $each.Labels.instance }}{{ end }}
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchaccessmismatch"

      - alert: SidewatchFirstWrite
        expr: time() - last_over_time(sidewatch_memory_last_first_write_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A session wrote to {{ $labels.store }}, which had only ever been read_only"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfirstwrite"

      - alert: SidewatchHookConflict
        expr: time() - last_over_time(sidewatch_memory_last_hook_conflict_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A process tried to speak for {{ $labels.store }} on the hook socket"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchhookconflict"

      - alert: SidewatchToolLoop
        expr: time() - last_over_time(sidewatch_last_loop_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run is looping in the tool {{ $labels.tool }}"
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
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchdown"

      - alert: SidewatchStalled
        expr: sidewatch_loop_up{loop=~"memory|alertmanager"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.loop }} thread of sidewatch on {{ $labels.instance }} has stopped advancing"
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
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchblind"

      - alert: SidewatchRootUnreadable
        expr: sidewatch_memory_roots{state="unreadable"} > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} cannot read a memory root"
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
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstoreunwatched"

      - alert: SidewatchWeakEvidence
        expr: |
          max_over_time((
            sidewatch_memory_blind{reason=~"weak_evidence|events_lost|watch_limit"} == 1
            and sidewatch_memory_blind{reason=~"weak_evidence|events_lost|watch_limit"} offset 15s == 1
          )[1h:15s])
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch has too little evidence for {{ $labels.store }} ({{ $labels.reason }})"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchweakevidence"

      # The worker makes the root, so on an idle host a missing one is no fault.
      - alert: SidewatchRootMissing
        expr: |
          sidewatch_memory_roots{state="missing"} > 0
          and on (job, instance) max_over_time(sidewatch_memory_roots{state="watched"}[1h]) == 0
          and on (job, instance) increase(sidewatch_tool_calls_total[30m]) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Tools run beside sidewatch on {{ $labels.instance }}, but no memory root exists"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrootmissing"

      - alert: SidewatchFileUnsyncable
        expr: sidewatch_memory_unsyncable_files > 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "A file in {{ $labels.store }} cannot sync ({{ $labels.reason }}), and teardown will delete it"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchfileunsyncable"

      - alert: SidewatchMountStuck
        expr: sidewatch_memory_stuck_mounts == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A folder left behind will fail the next session with {{ $labels.store }}"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchmountstuck"

      # A store's gauges go at teardown, so these look back to its last mount.
      - alert: SidewatchStoreNearLimit
        expr: last_over_time(sidewatch_memory_limit_ratio[1h]) >= 0.9
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.store }} is at 90% or more of its limit on {{ $labels.limit }}"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstorenearlimit"

      - alert: SidewatchStoreFillingUp
        expr: last_over_time(sidewatch_memory_time_until_full_seconds[1h]) < 7 * 86400
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.store }} will reach its file limit within a week"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchstorefillingup"

      - alert: SidewatchSessionAtStoreLimit
        expr: max_over_time(sidewatch_memory_stores_limit_ratio[1h]) >= 1
        labels: {severity: ticket}
        annotations:
          summary: "A session on {{ $labels.instance }} has all the stores that it can take"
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
          description: "`sidewatch summary --by version` says since when, and quotes the error."
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchtoolfailing"

      - alert: SidewatchRunsFailingWithBugs
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{disposition="bug"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run failed with {{ $labels.failure_class }}, which no retry will mend"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingwithbugs"

      - alert: SidewatchRunsFailingTransiently
        expr: |
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="retry"}[30m])) >= 5
          and
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="retry"}[30m]))
            / sum by (job, instance) (increase(sidewatch_runs_total{status=~"success|failure"}[30m])) > 0.2
        labels: {severity: ticket}
        annotations:
          summary: "Over 20% of the runs on {{ $labels.instance }} fail for reasons worth a retry"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingtransiently"

      - alert: SidewatchRunsFailingForUsers
        expr: |
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="user"}[30m])) >= 5
          and
          sum by (job, instance) (increase(sidewatch_runs_total{disposition="user"}[30m]))
            / sum by (job, instance) (increase(sidewatch_runs_total{status=~"success|failure"}[30m])) > 0.2
        labels: {severity: ticket}
        annotations:
          summary: "Over 20% of the runs on {{ $labels.instance }} fail for reasons that their users must hear"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunsfailingforusers"

      - alert: SidewatchCycleBudgetExceeded
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{failure_class="cycle_budget_exceeded"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run on {{ $labels.instance }} ran out of cycles"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchcyclebudgetexceeded"

      - alert: SidewatchRunAbandoned
        expr: |
          time() - max_over_time(sidewatch_last_run_timestamp_seconds{status="abandoned"}[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "A run on {{ $labels.instance }} went silent and never ended"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrunabandoned"

      - alert: SidewatchConventionViolated
        expr: time() - max_over_time(sidewatch_last_violation_timestamp_seconds[1h]) < 3600
        labels: {severity: ticket}
        annotations:
          summary: "Spans on {{ $labels.instance }} break the convention ({{ $labels.rule }})"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchconventionviolated"

      - alert: SidewatchWorkerNotPolling
        expr: time() - sidewatch_worker_last_activity_timestamp_seconds > 300
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The worker on {{ $labels.instance }} has stopped polling for work"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchworkernotpolling"

  - name: sidewatch-itself
    rules:
      - alert: SidewatchIntakeStalled
        expr: min without (loop) (sidewatch_loop_up{loop=~"intake|grpc"}) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} has stopped taking spans"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchintakestalled"

      - alert: SidewatchForwardBacklog
        expr: time() - (sidewatch_forward_oldest_timestamp_seconds > 0) > 600
        labels: {severity: ticket}
        annotations:
          summary: "Spans have waited over 10 minutes for {{ $labels.destination }}"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchforwardbacklog"

      - alert: SidewatchFleetBacklog
        expr: time() - (sidewatch_fleet_behind_since_timestamp_seconds > 0) > 300
        labels: {severity: ticket}
        annotations:
          summary: "Records on {{ $labels.instance }} have waited over 5 minutes for the fleet's database"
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
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchspansdropped"

      - alert: SidewatchRequestsRefused
        expr: |
          increase(sidewatch_requests_refused_total{reason!~"wrong_signal|wrong_route"}[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} refuses requests with spans ({{ $labels.reason }})"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchrequestsrefused"

      # A busy journal lives at its limit. That costs spans only while a back end is behind.
      - alert: SidewatchJournalNearFull
        expr: |
          sidewatch_journal_bytes{database="spans"} / ignoring (database) sidewatch_journal_limit_bytes > 0.9
          and on (job, instance) time() - (sidewatch_forward_oldest_timestamp_seconds > 0) > 120
        labels: {severity: ticket}
        annotations:
          summary: "The journal on {{ $labels.instance }} is near its limit, and holds spans that are not forwarded yet"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchjournalnearfull"

      - alert: SidewatchDiskNearFull
        expr: sidewatch_journal_disk_free_bytes < 128 * 1024 * 1024
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The journal's disk on {{ $labels.instance }} has under 128 MiB free"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchdisknearfull"

      - alert: SidewatchJournalUnwritable
        expr: sidewatch_journal_writable == 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "sidewatch on {{ $labels.instance }} cannot write {{ $labels.database }}.db"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchjournalunwritable"

      - alert: SidewatchPushFailing
        expr: increase(sidewatch_alertmanager_pushes_total{status="error"}[2m]) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Alertmanager does not take the pushes of sidewatch on {{ $labels.instance }}"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchpushfailing"

      - alert: SidewatchReloadFailed
        expr: sidewatch_config_last_reload_successful == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The settings on {{ $labels.instance }} are bad, and sidewatch would not start with them"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchreloadfailed"

      - alert: SidewatchSeriesOverflow
        expr: sidewatch_series_overflowed == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.metric }} on {{ $labels.instance }} has reached metrics.max_series"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchseriesoverflow"

      - alert: SidewatchClockSkew
        expr: |
          abs(sidewatch_clock_timestamp_seconds - timestamp(sidewatch_clock_timestamp_seconds)) > 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The clocks of {{ $labels.instance }} and Prometheus differ by over a minute"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchclockskew"

      - alert: SidewatchNotScraped
        expr: absent(up{job="sidewatch"})
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Prometheus has no target in the job sidewatch"
          runbook_url: "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#sidewatchnotscraped"
