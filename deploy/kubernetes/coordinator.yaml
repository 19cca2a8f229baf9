# One is active, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keylane-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: keylane, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7071"}
    spec:
      terminationGracePeriodSeconds: 30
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
        - name: coordinator
          image: keylane
          args: [coordinator, --log-format, json]
          env:
            - name: KEYLANE_COORDINATOR_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: CONSOLE_TOKEN
              valueFrom: {secretKeyRef: {name: keylane, key: console-token}}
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
            requests: {cpu: 100m, memory: 512Mi}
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
  name: keylane-console
spec:
  selector: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: coordinator}
  ports:
    - {name: admin, port: 7071, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keylane-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: keylane, app.kubernetes.io/component: coordinator}
