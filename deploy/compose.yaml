# docker compose -f deploy/compose.yaml up --build
# Kafka is then at 127.0.0.1:9092, the console at 127.0.0.1:8700, Prometheus at 127.0.0.1:9090 and Grafana at 127.0.0.1:3000.
name: inferbus

x-service: &service
  depends_on: {kafka: {condition: service_healthy}}
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 40s
  volumes: ["../examples/cascade:/example:ro"]
  environment:
    INFERBUS_BOOTSTRAP: kafka:29092
    INFERBUS_CONFIG: /example/inferbus.yaml
    INFERBUS_HTTP_HOST: 0.0.0.0
    INFERBUS_HTTP_PORT: "9464"
    MODELS: http://models:8080

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:29092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server localhost:29092
      interval: 5s
      retries: 30

  models:
    build: {context: .., dockerfile: deploy/Dockerfile, target: example}
    entrypoint: [python, /example/models.py, "8080", 0.0.0.0]
    volumes: ["../examples/cascade:/example:ro"]

  forwarder:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile, target: forwarder}
    command: [forwarder, quick, "--url=http://models:8080", --protocol=v1, --max-batch=64]

  quick: &stage
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile, target: stage}
    command: [stage, digits, quick]

  careful:
    <<: *stage
    command: [stage, digits, careful]

  # docker compose -f deploy/compose.yaml run batch
  batch:
    <<: *service
    profiles: [batch]
    build: {context: .., dockerfile: deploy/Dockerfile, target: batch}
    command: [batch, digits, -i, /example/eight.json, -o, "-"]

  reloader:
    <<: *service
    profiles: [reloader]
    build: {context: .., dockerfile: deploy/Dockerfile, target: reloader}
    command: [reloader, --set=reloader.http_host=0.0.0.0]

  gateway:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile, target: gateway}
    command: [gateway, --host=0.0.0.0, --no-auth, --set=gateway.http_host=0.0.0.0, --set=batches.folder=/files]
    ports: ["127.0.0.1:8700:8700"]
    volumes: &with-files ["../examples/cascade:/example:ro", "files:/files"]

  batch-worker:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile, target: batch-worker}
    command: [batch-worker, --set=batches.http_host=0.0.0.0, --set=batches.folder=/files]
    volumes: *with-files

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./monitoring:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment: {GF_AUTH_ANONYMOUS_ENABLED: "true"}
    volumes: ["./monitoring/dashboard.json:/dashboards/inferbus.json:ro"]
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/prometheus.yaml}
      - {source: dashboards, target: /etc/grafana/provisioning/dashboards/inferbus.yaml}

volumes:
  files: {}

configs:
  datasource:
    content: '{apiVersion: 1, datasources: [{name: Prometheus, type: prometheus, url: "http://prometheus:9090"}]}'
  dashboards:
    content: "{apiVersion: 1, providers: [{name: inferbus, options: {path: /dashboards}}]}"
