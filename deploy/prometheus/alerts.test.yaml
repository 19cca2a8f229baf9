# For `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: a former leader's zeros and a full HISTORY raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="keylane", instance="a"}', values: 1x20}
      - {series: 'keylane_coordinator_active{job="keylane", instance="a"}', values: 1x20}
      - {series: 'keylane_coordinator_active{job="keylane", instance="b"}', values: 0x20}
      - {series: 'keylane_runnable{job="keylane", instance="a", pool="p"}', values: 5x20}
      - {series: 'keylane_executors{job="keylane", instance="a", pool="p"}', values: 1x20}
      - {series: 'keylane_executors{job="keylane", instance="b", pool="p"}', values: 0x20}
      - {series: 'keylane_storage_bytes{job="keylane", stream="HISTORY"}', values: 9x20}
      - {series: 'keylane_storage_cap_bytes{job="keylane", stream="HISTORY"}', values: 9x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}

  - name: with every coordinator gone, their missing metric still raises the alert
    interval: 1m
    input_series:
      - {series: 'up{job="keylane", instance="ingest"}', values: 1x20}
    alert_rule_test:
      - alertname: KeylaneNoActiveCoordinator
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keylane, severity: critical}
            exp_annotations: {summary: "No coordinator is active, so nothing new starts."}

  - name: a source's first refusal is named, and strangers' guesses raise nothing
    interval: 1m
    input_series:
      - {series: 'keylane_source_refused_total{job="keylane", instance="a", source="github"}', values: 0x4 1x25}
      - {series: 'keylane_source_refused_total{job="keylane", instance="a", source="_unknown"}', values: 0+9x30}
    alert_rule_test:
      - alertname: KeylaneSourceRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: keylane, source: github, severity: warning}
            exp_annotations: {summary: "Requests to the source github are refused. `keylane status` says why."}
      - {alertname: KeylaneSourceRefused, eval_time: 25m, exp_alerts: []}

  - name: a pool with work and no executor is named
    interval: 1m
    input_series:
      - {series: 'keylane_runnable{job="keylane", pool="gpu"}', values: 5x20}
      - {series: 'keylane_executors{job="keylane", pool="gpu"}', values: 0x20}
    alert_rule_test:
      - alertname: KeylaneNoExecutor
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keylane, pool: gpu, severity: critical}
            exp_annotations: {summary: "Events wait for the pool gpu, which has no executor."}

  - name: a stall of the kind commit gives its reason, and ends
    interval: 1m
    input_series:
      - {series: 'keylane_stalled{job="keylane", instance="a", kind="commit", reason="snapshots_full"}', values: 1x5 0x5}
      - {series: 'keylane_stalled{job="keylane", instance="b", kind="commit", reason="broker_error"}', values: 0x11}
    alert_rule_test:
      - alertname: KeylaneCommitStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: keylane, reason: snapshots_full, severity: critical}
            exp_annotations:
              summary: "The coordinator cannot commit (snapshots_full), so nothing starts or ends."
              description: "Raise the cap of the stream that is full, or repair the broker. `keylane status` has the details."
      - {alertname: KeylaneCommitStalled, eval_time: 8m, exp_alerts: []}

  - name: a stall of the kind intake gives its reason, and ends
    interval: 1m
    input_series:
      - {series: 'keylane_stalled{job="keylane", instance="a", kind="intake", reason="too_many_waiting"}', values: 1x5 0x5}
      - {series: 'keylane_stalled{job="keylane", instance="b", kind="intake", reason="broker_error"}', values: 0x11}
    alert_rule_test:
      - alertname: KeylaneIntakeStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: keylane, reason: too_many_waiting, severity: critical}
            exp_annotations:
              summary: "No event is admitted (too_many_waiting)."
              description: "Let waiting events run or cancel them, or raise the cap of the stream that is full. `keylane status` has the details."
      - {alertname: KeylaneIntakeStalled, eval_time: 8m, exp_alerts: []}

  - name: a stall of the kind dispatch gives its reason, and ends
    interval: 1m
    input_series:
      - {series: 'keylane_stalled{job="keylane", instance="a", kind="dispatch", reason="work_full"}', values: 1x5 0x5}
      - {series: 'keylane_stalled{job="keylane", instance="b", kind="dispatch", reason="broker_error"}', values: 0x11}
    alert_rule_test:
      - alertname: KeylaneOutboxStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: keylane, reason: work_full, severity: critical}
            exp_annotations:
              summary: "Tasks or outcomes cannot be stored (work_full)."
              description: "Raise the cap of the stream that is full, or repair the broker. `keylane status` has the details."
      - {alertname: KeylaneOutboxStalled, eval_time: 8m, exp_alerts: []}

  - name: a stall of the kind spool gives its reason, and ends
    interval: 1m
    input_series:
      - {series: 'keylane_stalled{job="keylane", instance="a", kind="spool", reason="bodies_full"}', values: 1x5 0x5}
      - {series: 'keylane_stalled{job="keylane", instance="b", kind="spool", reason="broker_error"}', values: 0x11}
    alert_rule_test:
      - alertname: KeylaneSpoolStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: keylane, instance: a, reason: bodies_full, severity: warning}
            exp_annotations:
              summary: "The spool of a does not drain (bodies_full)."
              description: "Bring the broker back, or make room in the stream that is full. `keylane status` has the details."
      - {alertname: KeylaneSpoolStalled, eval_time: 8m, exp_alerts: []}

  - name: a breaker that stays open is named, and one that opens briefly is not
    interval: 1m
    input_series:
      - {series: 'keylane_limit_open_breakers{job="keylane", instance="a", kind="limit", limit="stripe"}', values: 0 2x10 0x10}
      - {series: 'keylane_limit_open_breakers{job="keylane", instance="b", kind="limit", limit="stripe"}', values: 0x22}
      - {series: 'keylane_limit_open_breakers{job="keylane", instance="a", kind="route", limit="mail"}', values: 0x4 1 1 1 0x15}
    alert_rule_test:
      - alertname: KeylaneBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: keylane, kind: limit, limit: stripe, severity: warning}
            exp_annotations: {summary: "A breaker of the limit stripe is open, and its events wait."}
      - {alertname: KeylaneBreakerOpen, eval_time: 13m, exp_alerts: []}

  - name: pods that are found by their annotations need no job of their own
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", namespace="shop", instance="a", app_kubernetes_io_name="keylane"}', values: 0x20}
      - {series: 'up{job="kubernetes-pods", namespace="bank", instance="b"}', values: 1x20}
      - {series: 'keylane_build_info{job="kubernetes-pods", namespace="bank", instance="b"}', values: 1x20}
      - {series: 'keylane_coordinator_active{job="kubernetes-pods", namespace="bank", instance="b"}', values: 1x20}
      - {series: 'keylane_build_info{job="kubernetes-pods", namespace="gone", instance="c"}', values: 1 1 stale}
      - {series: 'up{job="kubernetes-pods", namespace="other", instance="d"}', values: 0x20}
    alert_rule_test:
      - alertname: KeylaneNoActiveCoordinator
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: kubernetes-pods, namespace: shop, severity: critical}
            exp_annotations: {summary: "No coordinator is active, so nothing new starts."}
          - exp_labels: {job: kubernetes-pods, namespace: gone, severity: critical}
            exp_annotations: {summary: "No coordinator is active, so nothing new starts."}
      - alertname: KeylaneServiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: kubernetes-pods, namespace: shop, instance: a, app_kubernetes_io_name: keylane, severity: warning}
            exp_annotations: {summary: "a does not answer."}

  - name: what a counter reached before its first scrape raises its alert, which then ends
    interval: 1m
    input_series:
      - {series: 'keylane_outcomes_total{job="k", route="r", reason="contended"}', values: _x5 1x90}
      - {series: 'keylane_incidents_total{job="k", kind="writes_lost"}', values: _x5 1x90}
      - {series: 'keylane_incidents_total{job="k", kind="cap"}', values: _x5 1x90}
      - {series: 'keylane_incidents_total{job="k", kind="lease_lost"}', values: _x5 3x90}
      - {series: 'keylane_takeovers_total{job="k", instance="a"}', values: _x5 2 stale}
      - {series: 'keylane_takeovers_total{job="k", instance="b"}', values: _x6 2x90}
      - {series: 'keylane_refused_total{job="k", status="503"}', values: _x5 1x90}
      - {series: 'keylane_bridge_missed_total{job="k", source="s"}', values: _x5 1x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="KeylaneContention"}', value: 1}
          - {labels: '{alertname="KeylaneWritesLost"}', value: 1}
          - {labels: '{alertname="KeylaneMemoryCapHit"}', value: 1}
          - {labels: '{alertname="KeylaneLeasesLost"}', value: 1}
          - {labels: '{alertname="KeylaneTakeovers"}', value: 1}
          - {labels: '{alertname="KeylaneSendersRefused"}', value: 1}
          - {labels: '{alertname="KeylaneBridgeMissed"}', value: 1}
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}

  - name: an old count raises nothing after a gap in scraping, and a new one does
    interval: 1m
    input_series:
      - {series: 'keylane_outcomes_total{job="k", route="r", reason="contended"}', values: 4x20 stale _x20 4x20 5x20}
    alert_rule_test:
      - {alertname: KeylaneContention, eval_time: 45m, exp_alerts: []}
      - alertname: KeylaneContention
        eval_time: 66m
        exp_alerts:
          - exp_labels: {job: k, route: r, severity: warning}
            exp_annotations: {summary: "Writers fight over keys of the route r."}

  - name: an approval is overdue after an hour
    interval: 1m
    input_series:
      - {series: 'keylane_unapproved_events{job="k"}', values: 1x70}
    alert_rule_test:
      - {alertname: KeylaneApprovalWaiting, eval_time: 50m, exp_alerts: []}
      - alertname: KeylaneApprovalWaiting
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: k, severity: warning}
            exp_annotations: {summary: "Events have awaited approval for an hour, and hold their keys."}

  - name: members that keep failing raise an alert, and one that is soon replaced does not
    interval: 1m
    input_series:
      - {series: 'keylane_group_failing_members{job="k", group="db"}', values: 3x10}
      - {series: 'keylane_group_failing_members{job="k", group="web"}', values: 0x4 1x2 0x3}
    alert_rule_test:
      - {alertname: KeylaneGroupUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: KeylaneGroupUnhealthy
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: k, group: db, severity: warning}
            exp_annotations: {summary: "Members of the group db keep failing their checks."}

  - name: a secret that stays missing raises an alert, and one that soon appears does not
    interval: 1m
    input_series:
      - {series: 'keylane_missing_secrets{job="k", instance="a", kind="route"}', values: 2x9 0x5}
      - {series: 'keylane_missing_secrets{job="k", instance="b", kind="source"}', values: 0x4 1x2 0x7}
    alert_rule_test:
      - {alertname: KeylaneSecretMissing, eval_time: 4m, exp_alerts: []}
      - alertname: KeylaneSecretMissing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: k, instance: a, kind: route, severity: warning}
            exp_annotations: {summary: "a cannot read the secret of a route. `keylane status` names it."}
      - {alertname: KeylaneSecretMissing, eval_time: 12m, exp_alerts: []}
