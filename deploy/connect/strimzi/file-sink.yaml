# Made from ../file-sink.properties by `make generate`.
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnector
metadata:
  name: inferbus-file
  labels:
    strimzi.io/cluster: connect
spec:
  class: org.apache.kafka.connect.file.FileStreamSinkConnector
  tasksMax: 1
  config:
    topics: inferbus.digits.results
    file: /tmp/digits.jsonl
    consumer.override.isolation.level: read_committed
    key.converter: org.apache.kafka.connect.converters.ByteArrayConverter
    value.converter: org.apache.kafka.connect.storage.StringConverter
