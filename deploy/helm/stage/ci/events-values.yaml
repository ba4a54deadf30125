# The first stage is a function in an image of its own, and reads another team's topic. The last calls back.
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  pipelines:
    review:
      source: {topic: shop.reviews}
      stages:
        - {name: embed, function: "embedder:Embedder", workers: 2}
        - {name: rank, url: "http://rank-predictor", protocol: v1}
      emit: [{topic: shop.ranked}]
      track_started: true
      hooks: {callback: {url: "https://shop.example.com/ranked"}}
stages:
  embed:
    image: {repository: example.com/embedder, tag: "1"}
    resources: {requests: {cpu: 2, memory: 4Gi}, limits: {memory: 4Gi}}
keda: {enabled: true}
strimzi: {enabled: true}
