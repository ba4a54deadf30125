# Made from ../s3-sink.properties by `make generate`. It reads the Secret `inferbus-sink` through Strimzi's provider.
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnector
metadata:
  name: inferbus-s3
  labels:
    strimzi.io/cluster: connect
spec:
  class: io.confluent.connect.s3.S3SinkConnector
  tasksMax: 1
  config:
    topics: inferbus.digits.results
    s3.bucket.name: ${secrets:inferbus-sink:S3_BUCKET}
    s3.region: ${secrets:inferbus-sink:S3_REGION}
    storage.class: io.confluent.connect.s3.storage.S3Storage
    format.class: io.confluent.connect.s3.format.bytearray.ByteArrayFormat
    format.bytearray.extension: .jsonl
    flush.size: '10000'
    rotate.schedule.interval.ms: '60000'
    timezone: UTC
    consumer.override.isolation.level: read_committed
    key.converter: org.apache.kafka.connect.converters.ByteArrayConverter
    value.converter: org.apache.kafka.connect.converters.ByteArrayConverter
