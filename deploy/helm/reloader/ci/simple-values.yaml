config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
discovery:
  kubernetes: {search/ranking: serving/ranking}
