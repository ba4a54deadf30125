config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  pipelines:
    review:
      stages:
        - {name: embed, url: "http://embed-predictor", protocol: v1, max_batch: 8}
        - {name: rank, url: "http://rank-predictor", protocol: v1}
