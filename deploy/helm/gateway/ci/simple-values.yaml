config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
tokensSecret: gateway-tokens
