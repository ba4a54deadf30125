# Three models whose versions change with no `helm upgrade`. The reloader chart's example of this name keeps the fleets.
names: [scorer, ranker, churn]
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  models:
    # Triton or MLServer. `inferbus fleet label risk/fraud scorer 2 stable` promotes the canary.
    scorer: {fleet: risk/fraud, protocol: v2, variants: {next: {label: canary, share: 5%}}}
    # TensorFlow Serving, over REST, which needs no TensorFlow in the image.
    ranker: {fleet: search/ranking, protocol: tfserving, fleet_scheme: http, fleet_port: 8501}
    # MLflow. It follows the alias.
    churn: {mlflow: "models:/churn@champion", max_batch: 64}
# An image of your own, with the `mlflow` extra and the model's packages.
image: {repository: example.com/churn-forwarder}
env: [{name: MLFLOW_TRACKING_URI, value: "http://mlflow.mlflow:5000"}]
resources: {requests: {cpu: 1, memory: 2Gi}, limits: {memory: 2Gi}}
