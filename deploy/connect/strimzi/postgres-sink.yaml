# Made from ../postgres-sink.properties by `make generate`. It reads the Secret `inferbus-sink` through Strimzi's provider.
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnector
metadata:
  name: inferbus-postgres
  labels:
    strimzi.io/cluster: connect
spec:
  class: io.debezium.connector.jdbc.JdbcSinkConnector
  tasksMax: 1
  config:
    topics: inferbus.digits.rows
    connection.url: ${secrets:inferbus-sink:POSTGRES_URL}
    connection.username: ${secrets:inferbus-sink:POSTGRES_USER}
    connection.password: ${secrets:inferbus-sink:POSTGRES_PASSWORD}
    collection.name.format: digits_results
    insert.mode: upsert
    primary.key.mode: record_value
    primary.key.fields: id
    schema.evolution: basic
    use.reduction.buffer: 'true'
    consumer.override.isolation.level: read_committed
    key.converter: org.apache.kafka.connect.converters.ByteArrayConverter
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: 'true'
