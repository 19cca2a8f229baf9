# Values for the prometheus-adapter chart, which serves ../kubernetes/autoscaler.yaml its metrics.
# Prometheus must label the series with `namespace` and `pod`.
rules:
  external:
    # The maximum, since a coordinator that stands by reports 0 or nothing.
    - seriesQuery: keylane_runnable{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      metricsQuery: max by (pool) (<<.Series>>{<<.LabelMatchers>>})
  custom:
    - seriesQuery: keylane_executor_tasks{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
