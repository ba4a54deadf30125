config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  models:
    digits: {url: "http://digits-predictor", protocol: v1, max_batch: 64}
