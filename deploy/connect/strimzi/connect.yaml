# A Connect cluster for the connectors beside this file, and its right to read their Secret.
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnect
metadata:
  name: connect
  annotations: {strimzi.io/use-connector-resources: "true"}
spec:
  replicas: 1
  bootstrapServers: kafka-kafka-bootstrap:9092
  groupId: connect
  configStorageTopic: connect-configs
  offsetStorageTopic: connect-offsets
  statusStorageTopic: connect-status
  config:
    config.providers: secrets
    config.providers.secrets.class: io.strimzi.kafka.KubernetesSecretConfigProvider
  build:
    output: {type: docker, image: example.com/inferbus-connect:1}
    plugins:
      - name: file
        artifacts: [{type: maven, group: org.apache.kafka, artifact: connect-file, version: 4.3.1}]
      - name: jdbc
        artifacts:
          - {type: maven, group: io.debezium, artifact: debezium-connector-jdbc, version: 3.3.1.Final}
          # Or the plugin's Jackson finds the worker's copies of these, and fails.
          - {type: maven, group: com.fasterxml.jackson.module, artifact: jackson-module-blackbird, version: 2.19.0}
          - {type: maven, group: com.fasterxml.jackson.module, artifact: jackson-module-jakarta-xmlbind-annotations, version: 2.19.0}
          - {type: maven, group: com.fasterxml.jackson.datatype, artifact: jackson-datatype-jdk8, version: 2.19.0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: inferbus-sink}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [inferbus-sink], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: inferbus-sink}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: inferbus-sink}
subjects: [{kind: ServiceAccount, name: connect-connect}]
