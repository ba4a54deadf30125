# A fleet of each kind. The forwarder chart's example of this name calls them.
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  reloader:
    fleets:
      risk/fraud: {server: triton}
      risk/credit: {server: mlserver}
      search/ranking: {server: tfserving}
# Triton and MLServer are found on the Service's port named `http`, and TensorFlow Serving on the one named `grpc`.
discovery:
  kubernetes: {risk/fraud: serving/triton, risk/credit: serving/mlserver, search/ranking: serving/ranking}
