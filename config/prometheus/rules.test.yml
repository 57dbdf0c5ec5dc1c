# promtool test rules rules.test.yml
# Time starts at 0, so a timestamp of 30 is an event in the first minute.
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
              description: "`sidewatch findings` on a names the path and the tool call."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"
      - alertname: SidewatchBypassWrite
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page, source: rule, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "Bypass write to the read_only store policy"
              description: "`sidewatch findings` on a names the path and the tool call."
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
              description: "`sidewatch findings` on a names the path and the tool call."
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
              description: "`sidewatch findings` on a names the path and the tool call."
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
              description: "`sidewatch findings` on a names the path and the tool call."
              runbook_url: "docs/alerts.md#sidewatchbypasswrite"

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
              description: "`sidewatch findings` on a names the path and the tool call."
              runbook_url: "https://git.example.com/docs/alerts.md#sidewatchbypasswrite"

  - name: SidewatchAccessMismatch fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_access_mismatch_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchAccessMismatch, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchAccessMismatch
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "A session attached policy writable, though it must be read_only"
              runbook_url: "docs/alerts.md#sidewatchaccessmismatch"
      - {alertname: SidewatchAccessMismatch, eval_time: 17m, exp_alerts: []}

  - name: SidewatchDown fires
    interval: 1m
    input_series:
      - series: up{job="sidewatch", instance="a"}
        values: "0x40"
    alert_rule_test:
      - alertname: SidewatchDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a}
            exp_annotations:
              summary: "sidewatch on a does not answer"
              runbook_url: "docs/alerts.md#sidewatchdown"

  - name: SidewatchDown stays quiet
    interval: 1m
    input_series:
      - series: up{job="sidewatch", instance="a"}
        values: "1x18 0 1x20"
    alert_rule_test:
      - {alertname: SidewatchDown, eval_time: 20m, exp_alerts: []}

  - name: SidewatchStalled fires
    interval: 1m
    input_series:
      - series: sidewatch_loop_up{job="sidewatch", instance="a", loop="memory"}
        values: "0x40"
    alert_rule_test:
      - alertname: SidewatchStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a, loop: memory}
            exp_annotations:
              summary: "The memory thread of sidewatch on a has stopped advancing"
              runbook_url: "docs/alerts.md#sidewatchstalled"

  - name: SidewatchStalled stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_loop_up{job="sidewatch", instance="a", loop="memory"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchStalled, eval_time: 20m, exp_alerts: []}

  - name: SidewatchBlind fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="unreadable"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a, store: policy, reason: unreadable}
            exp_annotations:
              summary: "sidewatch can miss a bypass in policy (unreadable)"
              runbook_url: "docs/alerts.md#sidewatchblind"

  - name: SidewatchBlind stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="weak_evidence"}
        values: "1x40"
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="hook_lost"}
        values: "_x19 1 stale"
    alert_rule_test:
      - {alertname: SidewatchBlind, eval_time: 20m, exp_alerts: []}

  - name: SidewatchRootUnreadable fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="unreadable"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchRootUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, job: sidewatch, instance: a, state: unreadable}
            exp_annotations:
              summary: "sidewatch on a cannot read a memory root"
              runbook_url: "docs/alerts.md#sidewatchrootunreadable"

  - name: SidewatchRootUnreadable stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="unreadable"}
        values: "0x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="missing"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchRootUnreadable, eval_time: 20m, exp_alerts: []}

  - name: SidewatchUnverifiedWrite fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_unverified_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchUnverifiedWrite, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchUnverifiedWrite
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "The read_only store policy changed, and the evidence does not say who did it"
              runbook_url: "docs/alerts.md#sidewatchunverifiedwrite"
      - {alertname: SidewatchUnverifiedWrite, eval_time: 62m, exp_alerts: []}

  - name: SidewatchHookConflict fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_hook_conflict_timestamp_seconds{job="sidewatch", instance="a", store="policy"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchHookConflict, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchHookConflict
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy}
            exp_annotations:
              summary: "A process tried to speak for policy on the hook socket"
              runbook_url: "docs/alerts.md#sidewatchhookconflict"
      - {alertname: SidewatchHookConflict, eval_time: 62m, exp_alerts: []}

  - name: SidewatchUnknownAccess fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_store_info{job="sidewatch", instance="a", store="policy", access="unknown", evidence="shape"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchUnknownAccess
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, access: unknown, evidence: shape}
            exp_annotations:
              summary: "sidewatch does not know whether policy is read_only, so it is not guarded"
              runbook_url: "docs/alerts.md#sidewatchunknownaccess"

  - name: SidewatchUnknownAccess stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_store_info{job="sidewatch", instance="a", store="policy", access="read_only", evidence="shape"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchUnknownAccess, eval_time: 20m, exp_alerts: []}

  - name: SidewatchWeakEvidence fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="weak_evidence"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchWeakEvidence
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: policy, reason: weak_evidence}
            exp_annotations:
              summary: "sidewatch has too little evidence for policy (weak_evidence)"
              runbook_url: "docs/alerts.md#sidewatchweakevidence"

  - name: SidewatchWeakEvidence stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_blind{job="sidewatch", instance="a", store="policy", reason="events_lost"}
        values: "_x18 1 1 stale"
    alert_rule_test:
      - {alertname: SidewatchWeakEvidence, eval_time: 20m, exp_alerts: []}

  - name: SidewatchRootMissing fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="missing"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="watched"}
        values: "0x40"
      - series: sidewatch_tool_calls_total{job="sidewatch", instance="a", tool="bash"}
        values: "0+1x40"
    alert_rule_test:
      - alertname: SidewatchRootMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, state: missing}
            exp_annotations:
              summary: "Tools run beside sidewatch on a, but no memory root exists"
              runbook_url: "docs/alerts.md#sidewatchrootmissing"

  - name: SidewatchRootMissing stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="missing"}
        values: "1x40"
      - series: sidewatch_memory_roots{job="sidewatch", instance="a", state="watched"}
        values: "0x40"
      - series: sidewatch_tool_calls_total{job="sidewatch", instance="a", tool="bash"}
        values: "7x40"
    alert_rule_test:
      - {alertname: SidewatchRootMissing, eval_time: 20m, exp_alerts: []}

  - name: SidewatchFileUnsyncable fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_unsyncable_files{job="sidewatch", instance="a", store="notes", reason="too_large"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchFileUnsyncable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes, reason: too_large}
            exp_annotations:
              summary: "A file in notes cannot sync (too_large), and teardown will delete it"
              runbook_url: "docs/alerts.md#sidewatchfileunsyncable"

  - name: SidewatchFileUnsyncable stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_unsyncable_files{job="sidewatch", instance="a", store="notes", reason="too_large"}
        values: "0x40"
    alert_rule_test:
      - {alertname: SidewatchFileUnsyncable, eval_time: 20m, exp_alerts: []}

  - name: SidewatchFileLost fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_memory_last_loss_timestamp_seconds{job="sidewatch", instance="a", store="notes"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchFileLost, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchFileLost
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes}
            exp_annotations:
              summary: "A file in notes was lost at teardown"
              runbook_url: "docs/alerts.md#sidewatchfilelost"
      - {alertname: SidewatchFileLost, eval_time: 62m, exp_alerts: []}

  - name: SidewatchMountStuck fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_stuck_mounts{job="sidewatch", instance="a", store="notes"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchMountStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes}
            exp_annotations:
              summary: "A folder left behind will fail the next session with notes"
              runbook_url: "docs/alerts.md#sidewatchmountstuck"

  - name: SidewatchMountStuck stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_stuck_mounts{job="sidewatch", instance="a", store="notes"}
        values: "0x40"
    alert_rule_test:
      - {alertname: SidewatchMountStuck, eval_time: 20m, exp_alerts: []}

  - name: SidewatchStoreNearLimit fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_limit_ratio{job="sidewatch", instance="a", store="notes", limit="files"}
        values: "0.5 0.95 stale"
    alert_rule_test:
      - alertname: SidewatchStoreNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes, limit: files}
            exp_annotations:
              summary: "notes is at 90% or more of its limit on files"
              runbook_url: "docs/alerts.md#sidewatchstorenearlimit"

  - name: SidewatchStoreNearLimit stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_limit_ratio{job="sidewatch", instance="a", store="notes", limit="files"}
        values: "0.95 0.5 stale"
    alert_rule_test:
      - {alertname: SidewatchStoreNearLimit, eval_time: 20m, exp_alerts: []}

  - name: SidewatchStoreFillingUp fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_time_until_full_seconds{job="sidewatch", instance="a", store="notes"}
        values: "500000 stale"
    alert_rule_test:
      - alertname: SidewatchStoreFillingUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, store: notes}
            exp_annotations:
              summary: "notes will reach its file limit within a week"
              runbook_url: "docs/alerts.md#sidewatchstorefillingup"

  - name: SidewatchStoreFillingUp stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_time_until_full_seconds{job="sidewatch", instance="a", store="notes"}
        values: "700000 stale"
    alert_rule_test:
      - {alertname: SidewatchStoreFillingUp, eval_time: 20m, exp_alerts: []}

  - name: SidewatchSessionAtStoreLimit fires
    interval: 1m
    input_series:
      - series: sidewatch_memory_stores_limit_ratio{job="sidewatch", instance="a"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchSessionAtStoreLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "A session on a has all the stores that it can take"
              runbook_url: "docs/alerts.md#sidewatchsessionatstorelimit"

  - name: SidewatchSessionAtStoreLimit stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_memory_stores_limit_ratio{job="sidewatch", instance="a"}
        values: "0.875x40"
    alert_rule_test:
      - {alertname: SidewatchSessionAtStoreLimit, eval_time: 20m, exp_alerts: []}

  - name: SidewatchRunsFailingWithBugs fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="a", status="failure", failure_class="tool_error", disposition="bug"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchRunsFailingWithBugs, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchRunsFailingWithBugs
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, status: failure, failure_class: tool_error, disposition: bug}
            exp_annotations:
              summary: "A run failed with tool_error, which no retry will mend"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingwithbugs"
      - {alertname: SidewatchRunsFailingWithBugs, eval_time: 62m, exp_alerts: []}

  - name: SidewatchRunsFailingTransiently fires
    interval: 1m
    input_series:
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="failure", failure_class="timeout", disposition="retry"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="success"}
        values: "0+1x40"
    alert_rule_test:
      - alertname: SidewatchRunsFailingTransiently
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "Over 20% of the runs on a fail for reasons worth a retry"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingtransiently"

  - name: SidewatchRunsFailingTransiently stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="failure", failure_class="timeout", disposition="retry"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="success"}
        values: "0+20x40"
    alert_rule_test:
      - {alertname: SidewatchRunsFailingTransiently, eval_time: 35m, exp_alerts: []}

  - name: SidewatchRunsFailingForUsers fires
    interval: 1m
    input_series:
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="failure", failure_class="not_found", disposition="user"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="success"}
        values: "0+1x40"
    alert_rule_test:
      - alertname: SidewatchRunsFailingForUsers
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "Over 20% of the runs on a fail for reasons that their users must hear"
              runbook_url: "docs/alerts.md#sidewatchrunsfailingforusers"

  - name: SidewatchRunsFailingForUsers stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="failure", failure_class="not_found", disposition="user"}
        values: "0+1x40"
      - series: sidewatch_runs_total{job="sidewatch", instance="a", status="success"}
        values: "0+20x40"
    alert_rule_test:
      - {alertname: SidewatchRunsFailingForUsers, eval_time: 35m, exp_alerts: []}

  - name: SidewatchCycleBudgetExceeded fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="a", status="failure", failure_class="cycle_budget_exceeded", disposition="user"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchCycleBudgetExceeded, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchCycleBudgetExceeded
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, status: failure, failure_class: cycle_budget_exceeded, disposition: user}
            exp_annotations:
              summary: "A run on a ran out of cycles"
              runbook_url: "docs/alerts.md#sidewatchcyclebudgetexceeded"
      - {alertname: SidewatchCycleBudgetExceeded, eval_time: 62m, exp_alerts: []}

  - name: SidewatchRunAbandoned fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_last_run_timestamp_seconds{job="sidewatch", instance="a", status="abandoned"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchRunAbandoned, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchRunAbandoned
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, status: abandoned}
            exp_annotations:
              summary: "A run on a went silent and never ended"
              runbook_url: "docs/alerts.md#sidewatchrunabandoned"
      - {alertname: SidewatchRunAbandoned, eval_time: 62m, exp_alerts: []}

  - name: SidewatchConventionViolated fires from a single sample, and ends
    interval: 1m
    input_series:
      - series: sidewatch_last_violation_timestamp_seconds{job="sidewatch", instance="a", rule="cycle_gap"}
        values: "_ 30 stale"
    alert_rule_test:
      - {alertname: SidewatchConventionViolated, eval_time: 0m, exp_alerts: []}
      - alertname: SidewatchConventionViolated
        eval_time: 59m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, rule: cycle_gap}
            exp_annotations:
              summary: "Spans on a break the convention (cycle_gap)"
              runbook_url: "docs/alerts.md#sidewatchconventionviolated"
      - {alertname: SidewatchConventionViolated, eval_time: 62m, exp_alerts: []}

  - name: SidewatchWorkerNotPolling fires
    interval: 1m
    input_series:
      - series: sidewatch_worker_last_activity_timestamp_seconds{job="sidewatch", instance="a"}
        values: "60x40"
    alert_rule_test:
      - alertname: SidewatchWorkerNotPolling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "The worker on a has stopped polling for work"
              runbook_url: "docs/alerts.md#sidewatchworkernotpolling"

  - name: SidewatchWorkerNotPolling stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_worker_last_activity_timestamp_seconds{job="sidewatch", instance="a"}
        values: "0+60x40"
    alert_rule_test:
      - {alertname: SidewatchWorkerNotPolling, eval_time: 20m, exp_alerts: []}

  - name: SidewatchForwardBacklog fires
    interval: 1m
    input_series:
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "60x40"
    alert_rule_test:
      - alertname: SidewatchForwardBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, destination: tempo}
            exp_annotations:
              summary: "Spans have waited over 10 minutes for tempo"
              runbook_url: "docs/alerts.md#sidewatchforwardbacklog"

  - name: SidewatchForwardBacklog stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "0x40"
    alert_rule_test:
      - {alertname: SidewatchForwardBacklog, eval_time: 20m, exp_alerts: []}

  - name: SidewatchSpansDropped fires
    interval: 1m
    input_series:
      - series: sidewatch_forward_dropped_spans_total{job="sidewatch", instance="a", destination="tempo", reason="refused"}
        values: "3x40"
    alert_rule_test:
      - alertname: SidewatchSpansDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, destination: tempo, reason: refused}
            exp_annotations:
              summary: "Spans will never reach tempo (refused)"
              runbook_url: "docs/alerts.md#sidewatchspansdropped"

  - name: SidewatchSpansDropped stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_forward_dropped_spans_total{job="sidewatch", instance="a", destination="tempo", reason="refused"}
        values: "0x40"
    alert_rule_test:
      - {alertname: SidewatchSpansDropped, eval_time: 20m, exp_alerts: []}

  - name: SidewatchRequestsRefused fires
    interval: 1m
    input_series:
      - series: sidewatch_requests_refused_total{job="sidewatch", instance="a", reason="too_large"}
        values: "0+1x40"
    alert_rule_test:
      - alertname: SidewatchRequestsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, reason: too_large}
            exp_annotations:
              summary: "sidewatch on a refuses requests with spans (too_large)"
              runbook_url: "docs/alerts.md#sidewatchrequestsrefused"

  - name: SidewatchRequestsRefused stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_requests_refused_total{job="sidewatch", instance="a", reason="too_large"}
        values: "2x40"
    alert_rule_test:
      - {alertname: SidewatchRequestsRefused, eval_time: 20m, exp_alerts: []}

  - name: SidewatchJournalNearFull fires
    interval: 1m
    input_series:
      - series: sidewatch_journal_bytes{job="sidewatch", instance="a", database="spans"}
        values: "95x40"
      - series: sidewatch_journal_limit_bytes{job="sidewatch", instance="a"}
        values: "100x40"
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "60x40"
    alert_rule_test:
      - alertname: SidewatchJournalNearFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "The journal on a is near its limit, and holds spans that are not forwarded yet"
              runbook_url: "docs/alerts.md#sidewatchjournalnearfull"

  - name: SidewatchJournalNearFull stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_journal_bytes{job="sidewatch", instance="a", database="spans"}
        values: "95x40"
      - series: sidewatch_journal_limit_bytes{job="sidewatch", instance="a"}
        values: "100x40"
      - series: sidewatch_forward_oldest_timestamp_seconds{job="sidewatch", instance="a", destination="tempo"}
        values: "0x40"
    alert_rule_test:
      - {alertname: SidewatchJournalNearFull, eval_time: 20m, exp_alerts: []}

  - name: SidewatchDiskNearFull fires
    interval: 1m
    input_series:
      - series: sidewatch_journal_disk_free_bytes{job="sidewatch", instance="a"}
        values: "100000000x40"
    alert_rule_test:
      - alertname: SidewatchDiskNearFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "The journal's disk on a has under 128 MiB free"
              runbook_url: "docs/alerts.md#sidewatchdisknearfull"

  - name: SidewatchDiskNearFull stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_journal_disk_free_bytes{job="sidewatch", instance="a"}
        values: "200000000x40"
    alert_rule_test:
      - {alertname: SidewatchDiskNearFull, eval_time: 20m, exp_alerts: []}

  - name: SidewatchJournalUnwritable fires
    interval: 1m
    input_series:
      - series: sidewatch_journal_writable{job="sidewatch", instance="a", database="spans"}
        values: "0x40"
    alert_rule_test:
      - alertname: SidewatchJournalUnwritable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, database: spans}
            exp_annotations:
              summary: "sidewatch on a cannot write spans.db"
              runbook_url: "docs/alerts.md#sidewatchjournalunwritable"

  - name: SidewatchJournalUnwritable stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_journal_writable{job="sidewatch", instance="a", database="spans"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchJournalUnwritable, eval_time: 20m, exp_alerts: []}

  - name: SidewatchPushFailing fires
    interval: 1m
    input_series:
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="error"}
        values: "0+6x40"
    alert_rule_test:
      - alertname: SidewatchPushFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, status: error}
            exp_annotations:
              summary: "Alertmanager does not take the pushes of sidewatch on a"
              runbook_url: "docs/alerts.md#sidewatchpushfailing"

  - name: SidewatchPushFailing stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_alertmanager_pushes_total{job="sidewatch", instance="a", status="error"}
        values: "4x40"
    alert_rule_test:
      - {alertname: SidewatchPushFailing, eval_time: 20m, exp_alerts: []}

  - name: SidewatchReloadFailed fires
    interval: 1m
    input_series:
      - series: sidewatch_config_last_reload_successful{job="sidewatch", instance="a"}
        values: "0x40"
    alert_rule_test:
      - alertname: SidewatchReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "The settings on a are bad, and sidewatch would not start with them"
              runbook_url: "docs/alerts.md#sidewatchreloadfailed"

  - name: SidewatchReloadFailed stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_config_last_reload_successful{job="sidewatch", instance="a"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchReloadFailed, eval_time: 20m, exp_alerts: []}

  - name: SidewatchSeriesOverflow fires
    interval: 1m
    input_series:
      - series: sidewatch_series_overflowed{job="sidewatch", instance="a", metric="sidewatch_tool_calls_total"}
        values: "1x40"
    alert_rule_test:
      - alertname: SidewatchSeriesOverflow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a, metric: sidewatch_tool_calls_total}
            exp_annotations:
              summary: "sidewatch_tool_calls_total on a has reached metrics.max_series"
              runbook_url: "docs/alerts.md#sidewatchseriesoverflow"

  - name: SidewatchSeriesOverflow stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_series_overflowed{job="sidewatch", instance="a", metric="sidewatch_tool_calls_total"}
        values: "_x40"
    alert_rule_test:
      - {alertname: SidewatchSeriesOverflow, eval_time: 20m, exp_alerts: []}

  - name: SidewatchClockSkew fires
    interval: 1m
    input_series:
      - series: sidewatch_clock_timestamp_seconds{job="sidewatch", instance="a"}
        values: "1000+60x40"
    alert_rule_test:
      - alertname: SidewatchClockSkew
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch, instance: a}
            exp_annotations:
              summary: "The clocks of a and Prometheus differ by over a minute"
              runbook_url: "docs/alerts.md#sidewatchclockskew"

  - name: SidewatchClockSkew stays quiet
    interval: 1m
    input_series:
      - series: sidewatch_clock_timestamp_seconds{job="sidewatch", instance="a"}
        values: "1+60x40"
    alert_rule_test:
      - {alertname: SidewatchClockSkew, eval_time: 20m, exp_alerts: []}

  - name: SidewatchNotScraped fires
    interval: 1m
    input_series:
      - series: up{job="sidewatch", instance="a"}
        values: "1 stale"
    alert_rule_test:
      - alertname: SidewatchNotScraped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, job: sidewatch}
            exp_annotations:
              summary: "Prometheus has no target in the job sidewatch"
              runbook_url: "docs/alerts.md#sidewatchnotscraped"

  - name: SidewatchNotScraped stays quiet
    interval: 1m
    input_series:
      - series: up{job="sidewatch", instance="a"}
        values: "1x40"
    alert_rule_test:
      - {alertname: SidewatchNotScraped, eval_time: 20m, exp_alerts: []}
