# A pod's ordinal is its slot. The autoscaler sets the number of replicas.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keylane-executor
spec:
  serviceName: keylane-executor
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: keylane, app.kubernetes.io/component: executor}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7071"}
    spec:
      # Longer than the longest `timeout` in the config, so that no action is cut short.
      terminationGracePeriodSeconds: 360
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: executor
          image: keylane
          args: [executor, --log-format, json]
          env:
            - name: KEYLANE_EXECUTOR_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: KEYLANE_EXECUTOR_SLOT
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - {name: admin, containerPort: 7071}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/keylane, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: keylane}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: keylane-executor
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: executor}
  ports:
    - {name: admin, port: 7071, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keylane-executor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: executor}
