# For `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: a former leader's zeros and a full HISTORY raise nothing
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
    input_series:
      - {series: 'up{job="keylane", instance="ingest"}', values: 1x20}
    alert_rule_test:
      - alertname: KeylaneNoActiveCoordinator
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keylane, severity: critical}
            exp_annotations: {summary: "No coordinator is active, so nothing new starts."}

  - name: a pool with work and no executor is named
    input_series:
      - {series: 'keylane_runnable{job="keylane", pool="gpu"}', values: 5x20}
      - {series: 'keylane_executors{job="keylane", pool="gpu"}', values: 0x20}
    alert_rule_test:
      - alertname: KeylaneNoExecutor
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: keylane, pool: gpu, severity: critical}
            exp_annotations: {summary: "Events wait for the pool gpu, which has no executor."}
