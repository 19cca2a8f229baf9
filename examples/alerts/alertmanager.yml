route:
  receiver: keylane
  group_by: [alertname]
  group_wait: 1s
  group_interval: 1s
  repeat_interval: 1s

receivers:
  - name: keylane
    webhook_configs:
      - url: http://127.0.0.1:7070/in/alerts
        send_resolved: true
