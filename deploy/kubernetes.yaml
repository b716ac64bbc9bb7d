# One consumer, `billing:app`, on Kafka. docs/how-to/deploying.md gives the reason for each setting.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  # A bad release turns unready only after its first messages have failed, so the rollout waits for them.
  minReadySeconds: 30
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      terminationGracePeriodSeconds: 75
      # The pod's own first process then reaps what a crashed worker leaves behind.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: billing
          image: registry.example/billing:1.0
          args: [run, "billing:app", --workers, "1", --http, "0.0.0.0:8080"]
          # Options are here and not in `args`, so that commands under `kubectl exec` get them too.
          env:
            - {name: REDRIVE_BROKER, value: "kafka://kafka.example:9093"}
            - {name: REDRIVE_RELEASE, value: "1.0"}
            - {name: REDRIVE_OPTION_PROTOCOL, value: security.protocol=SASL_SSL}
            - {name: REDRIVE_OPTION_MECHANISM, value: sasl.mechanism=PLAIN}
            - {name: REDRIVE_OPTION_USERNAME, value: sasl.username=billing}
            - name: KAFKA_PASSWORD
              valueFrom:
                secretKeyRef: {name: billing, key: kafka-password}
            - {name: REDRIVE_OPTION_PASSWORD, value: sasl.password=$(KAFKA_PASSWORD)}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
