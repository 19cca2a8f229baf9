# A StatefulSet, so that each ingest finds its own spool again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keylane-ingest
spec:
  replicas: 2
  serviceName: keylane-ingest
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels {app.kubernetes.io/name: keylane, app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7071"}
    spec:
      terminationGracePeriodSeconds: 45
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
        - name: ingest
          image: keylane
          args: [ingest, --log-format, json]
          env:
            - name: INGEST_TOKEN
              valueFrom: {secretKeyRef: {name: keylane, key: ingest-token}}
          ports:
            - {name: http, containerPort: 7070}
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
            - {name: spool, mountPath: /var/lib/keylane}
          lifecycle:
            # Takes requests until the Service has stopped sending them here.
            preStop: {exec: {command: [sleep, "5"]}}
      volumes:
        - {name: config, configMap: {name: keylane}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: keylane-ingest
spec:
  selector: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: ingest}
  ports:
    - {name: http, port: 7070, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keylane-ingest
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: ingest}
