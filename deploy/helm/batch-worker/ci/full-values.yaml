config:
  batches: {max_jobs: 4}
  payloads: {store: "s3://bucket/inferbus"}
existingSecret: bucket-keys
kafkaSecret: {name: worker-kafka, propertiesKey: client.properties}
replicas: 3
reload: true
serviceMonitor: {enabled: true}
