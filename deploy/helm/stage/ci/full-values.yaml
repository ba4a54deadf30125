# The first stage has its model in its pods. The second is scaled on its own topic's lag.
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092", prefix: ml}
  pipelines:
    review:
      deadline: 500ms
      group: reviewers
      topics: {requests: reviews}
      stages:
        - {name: embed, url: "http://127.0.0.1:8080", protocol: v1, max_batch: 8}
        - {name: Rank_2, url: "http://rank-predictor", protocol: v1, drain_timeout: 500ms}
stages:
  embed:
    replicas: 4
    modelServer: {image: "example.com/embed:1", resources: {limits: {nvidia.com/gpu: 1}}}
  Rank_2:
    keda: {enabled: true, minReplicas: 1}
serviceMonitor: {enabled: true}
strimzi: {enabled: true}
