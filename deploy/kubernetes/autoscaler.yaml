# Needs a metrics adapter that serves both metrics; ../prometheus/adapter-values.yaml sets one up.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: keylane-executor
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: keylane-executor}
  minReplicas: 1
  maxReplicas: 10
  metrics:
    # One executor for every 32 events that could start, which is its default concurrency.
    - type: External
      external:
        metric:
          name: keylane_runnable
          selector: {matchLabels: {pool: default}}
        target: {type: AverageValue, averageValue: "32"}
    # Busy executors that keep up leave nothing runnable. This keeps them from being removed.
    - type: Pods
      pods:
        metric: {name: keylane_executor_tasks}
        target: {type: AverageValue, averageValue: "24"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
