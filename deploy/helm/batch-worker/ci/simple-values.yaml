# Give the gateway the same store.
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  payloads: {store: "s3://bucket/inferbus"}
