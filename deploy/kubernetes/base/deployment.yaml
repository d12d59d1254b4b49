apiVersion: apps/v1
kind: Deployment
metadata:
  name: mastwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mastwatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mastwatch
    spec:
      # A Service called mastwatch would otherwise set MASTWATCH_PORT to "tcp://...".
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mastwatch
          image: mastwatch:0.3.0
          env:
            - name: MASTWATCH_CONFIG
              value: /etc/mastwatch/mastwatch.toml
          envFrom:
            - secretRef:
                name: mastwatch
          ports:
            - {name: http, containerPort: 4318}
            - {name: grpc, containerPort: 4317}
          # Migrations run before the port answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # There is no CPU limit, because throttling would delay alerts.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # No subPath, or edits would not reach the running process.
            - {name: config, mountPath: /etc/mastwatch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: mastwatch
        - name: tmp
          emptyDir: {}
