# Exactly-once on a secured Kafka, with the model in the same pod, scaled from zero.
config:
  log: {format: json}
  models:
    fraud:
      url: grpc://127.0.0.1:8081
      protocol: v2
      delivery: exactly-once
      drain_timeout: 1.5m
      max_pending_bytes: 64000000
      flat_rows: true
      track_started: true
      hooks:
        request_log: Fraud_Audit
        callback: {url: "https://alerts.example.com/fraud", secret: "${CALLBACK_SECRET}"}
existingSecret: fraud-secrets
kafkaSecret: {name: fraud-kafka, propertiesKey: client.properties}
modelServer:
  image: seldonio/mlserver:1.7.1-sklearn
  args: [mlserver, start, /mnt/models]
  volumeMounts: [{name: models, mountPath: /mnt/models}]
volumes: [{name: models, persistentVolumeClaim: {claimName: fraud-models}}]
nodeSelector: {pool: inference}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
strimzi: {enabled: true, namespace: kafka, partitions: 8}
keda:
  enabled: true
  maxReplicas: 8
  bootstrapServers: kafka-kafka-bootstrap.kafka:9093
  metadata: {sasl: scram_sha512, tls: enable}
  secretTargetRef:
    - {parameter: username, name: fraud-kafka, key: username}
    - {parameter: password, name: fraud-kafka, key: password}
