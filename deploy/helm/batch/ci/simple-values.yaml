name: digits
input: /data/digits.jsonl
output: /data/$(JOB_NAME).jsonl
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
volumes: [{name: data, persistentVolumeClaim: {claimName: digits}}]
volumeMounts: [{name: data, mountPath: /data}]
