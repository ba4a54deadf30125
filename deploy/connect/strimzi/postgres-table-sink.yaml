# Made from ../postgres-table-sink.properties by `make generate`. It reads the Secret `inferbus-sink` through Strimzi's provider.
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnector
metadata:
  name: inferbus-postgres-table
  labels:
    strimzi.io/cluster: connect
spec:
  class: io.debezium.connector.jdbc.JdbcSinkConnector
  tasksMax: 1
  config:
    topics: customers.scored
    connection.url: ${secrets:inferbus-sink:POSTGRES_URL}
    connection.username: ${secrets:inferbus-sink:POSTGRES_USER}
    connection.password: ${secrets:inferbus-sink:POSTGRES_PASSWORD}
    collection.name.format: customer_scores
    insert.mode: upsert
    primary.key.mode: record_key
    primary.key.fields: id
    delete.enabled: 'true'
    schema.evolution: basic
    use.reduction.buffer: 'true'
    consumer.override.isolation.level: read_committed
    key.converter: org.apache.kafka.connect.storage.StringConverter
    transforms: name-key
    transforms.name-key.type: org.apache.kafka.connect.transforms.HoistField$Key
    transforms.name-key.field: id
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: 'true'
    value.converter.schema.content: '{"type": "struct", "optional": true, "fields":
      [{"field": "score", "type": "double"}]}'
