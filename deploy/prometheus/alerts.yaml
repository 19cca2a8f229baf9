# A pipeline is the services of one `job` and `namespace`, so scrape them all as one job.
# docs/operating.md says what to do for each alert.
#
# `increase` misses what a counter reached before its first scrape, as when a service finds lost
# writes at its start. So where a series is new, its whole value counts.
groups:
  - name: keylane
    rules:
      - alert: KeylaneServiceDown
        expr: >-
          up == 0 and on (job, instance) (up{job=~"keylane.*"}
          or up{app_kubernetes_io_name="keylane"} or last_over_time(keylane_build_info[1h]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: KeylaneNoActiveCoordinator
        expr: >-
          count by (job, namespace) (up{job=~"keylane.*"}
          or up{app_kubernetes_io_name="keylane"} or last_over_time(keylane_build_info[1h]))
          unless max by (job, namespace) (keylane_coordinator_active) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No coordinator is active, so nothing new starts."
      - alert: KeylaneCommitStalled
        expr: max by (job, namespace, reason) (keylane_stalled{kind="commit"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The coordinator cannot commit ({{ $labels.reason }}), so nothing starts or ends."
          description: "Raise the cap of the stream that is full, or repair the broker. `keylane status` has the details."
      - alert: KeylaneIntakeStalled
        expr: max by (job, namespace, reason) (keylane_stalled{kind="intake"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No event is admitted ({{ $labels.reason }})."
          description: "Let waiting events run or cancel them, or raise the cap of the stream that is full. `keylane status` has the details."
      - alert: KeylaneOutboxStalled
        expr: max by (job, namespace, reason) (keylane_stalled{kind=~"dispatch|history"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Tasks or outcomes cannot be stored ({{ $labels.reason }})."
          description: "Raise the cap of the stream that is full, or repair the broker. `keylane status` has the details."
      - alert: KeylaneSpoolStalled
        expr: max by (job, namespace, instance, reason) (keylane_stalled{kind="spool"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.instance }} does not drain ({{ $labels.reason }})."
          description: "Bring the broker back, or make room in the stream that is full. `keylane status` has the details."
      - alert: KeylaneNoExecutor
        expr: >-
          max by (job, namespace, pool) (keylane_runnable) > 0
          and max by (job, namespace, pool) (keylane_executors) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Events wait for the pool {{ $labels.pool }}, which has no executor."
      - alert: KeylaneExecutorsBehind
        expr: >-
          max by (job, namespace, pool) (keylane_runnable) > 0
          and max by (job, namespace, pool) (keylane_executors) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has had no room for 15 minutes."
      - alert: KeylaneIntakeBehind
        expr: max by (job, namespace) (keylane_unread_messages) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events arrive faster than the coordinator admits them."
      - alert: KeylaneEventWaitsLong
        expr: max by (job, namespace) (keylane_oldest_waiting_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has waited for {{ $value | humanizeDuration }}."
      - alert: KeylaneKeyHeld
        expr: max by (job, namespace) (keylane_held_events) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The end of an action that is not idempotent is unknown, and its key is held."
      - alert: KeylaneKeyBlocked
        expr: max by (job, namespace) (keylane_blocked_events) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An event failed its last attempt, and blocks its key."
      - alert: KeylaneApprovalWaiting
        expr: max by (job, namespace) (keylane_unapproved_events) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Events have awaited approval for an hour, and hold their keys."
      - alert: KeylaneDeadLetters
        expr: max by (job, namespace) (keylane_dead_letters) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} dead letters wait to be replayed or dropped."
      - alert: KeylaneBreakerOpen
        expr: max by (job, namespace, kind, limit) (keylane_limit_open_breakers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A breaker of the {{ $labels.kind }} {{ $labels.limit }} is open, and its events wait."
      - alert: KeylaneContention
        expr: >-
          sum by (job, namespace, route) (max_over_time(keylane_outcomes_total{reason="contended"}[10m])
          unless last_over_time(keylane_outcomes_total{reason="contended"}[1d] offset 10m)
          or increase(keylane_outcomes_total{reason="contended"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Writers fight over keys of the route {{ $labels.route }}."
      - alert: KeylaneGroupHalted
        expr: max by (job, namespace, group) (keylane_group_halted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A failure has halted the group {{ $labels.group }}."
      - alert: KeylaneGroupUnhealthy
        expr: max by (job, namespace, group) (keylane_group_failing_members) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Members of the group {{ $labels.group }} keep failing their checks."
      - alert: KeylaneLeasesLost
        expr: >-
          sum by (job, namespace) (max_over_time(keylane_incidents_total{kind="lease_lost"}[15m])
          unless last_over_time(keylane_incidents_total{kind="lease_lost"}[1d] offset 15m)
          or increase(keylane_incidents_total{kind="lease_lost"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Executors keep losing their leases, and their actions run again."
      - alert: KeylaneTakeovers
        expr: >-
          sum by (job, namespace) (max_over_time(keylane_takeovers_total[15m])
          unless last_over_time(keylane_takeovers_total[1d] offset 15m)
          or increase(keylane_takeovers_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "The coordinators keep taking over from each other."
      - alert: KeylaneWritesLost
        expr: >-
          sum by (job, namespace) (max_over_time(keylane_incidents_total{kind="writes_lost"}[1h])
          unless last_over_time(keylane_incidents_total{kind="writes_lost"}[1d] offset 1h)
          or increase(keylane_incidents_total{kind="writes_lost"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker has lost writes that it had acknowledged."
      - alert: KeylaneMemoryCapHit
        expr: >-
          sum by (job, namespace) (max_over_time(keylane_incidents_total{kind="cap"}[1h])
          unless last_over_time(keylane_incidents_total{kind="cap"}[1d] offset 1h)
          or increase(keylane_incidents_total{kind="cap"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Ids, versions or dead letters were dropped at their cap."
      - alert: KeylaneStreamFilling
        expr: >-
          max by (job, namespace, stream) (keylane_storage_bytes{stream!~".*HISTORY"}
          / (keylane_storage_cap_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The stream {{ $labels.stream }} is {{ $value | humanizePercentage }} full."
      - alert: KeylaneSpooling
        expr: rate(keylane_spooled_total[2m]) > 0 or keylane_spool_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps events on its disk that the broker has not taken."
      - alert: KeylaneSpoolFilling
        expr: keylane_spool_bytes / (keylane_spool_cap_bytes > 0) > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
      - alert: KeylaneSendersRefused
        expr: >-
          (max_over_time(keylane_refused_total{status="503"}[5m])
          unless last_over_time(keylane_refused_total{status="503"}[1d] offset 5m)
          or increase(keylane_refused_total{status="503"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} turns senders away: it cannot store events, or lacks a source's secret."
      - alert: KeylaneSourceRefused
        expr: sum by (job, source) (increase(keylane_source_refused_total{source!="_unknown"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests to the source {{ $labels.source }} are refused. `keylane status` says why."
      - alert: KeylaneSpoolDamaged
        expr: keylane_spool_damaged_files > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has set a damaged spool file aside."
      - alert: KeylaneBridgeDown
        expr: >-
          max by (job, namespace, source) (keylane_bridge_held) == 0
          or sum by (job, namespace, source) (increase(keylane_bridge_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The bridge {{ $labels.source }} is not held, or keeps failing."
      - alert: KeylaneBridgeMissed
        expr: >-
          sum by (job, namespace, source) (max_over_time(keylane_bridge_missed_total[1h])
          unless last_over_time(keylane_bridge_missed_total[1d] offset 1h)
          or increase(keylane_bridge_missed_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The bridge {{ $labels.source }} has missed messages or ticks."
      - alert: KeylaneConfigRefused
        expr: keylane_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its config file, and runs on an older one."
      - alert: KeylaneSecretMissing
        expr: keylane_missing_secrets > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the secret of a {{ $labels.kind }}. `keylane status` names it."
